"""Lists of ranks, as users write and read them: `0,4-7`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from msprof_py.vocabulary.errors import UsageError

Ranks = str | int | Iterable[int | str] | None
_LONGEST_TEXT = 60


@dataclass(frozen=True)
class RankList:
    """Held as sorted, disjoint ranges, so that `0-999999999` costs nothing. Test with `rank in ranks`."""

    ranges: tuple[range, ...]

    @staticmethod
    def parse(ranks: Ranks) -> "RankList | None":
        """None, which stands for all ranks, stays None."""
        if ranks is None:
            return None
        if not isinstance(ranks, str | int):
            lists = filter(None, (RankList.parse(str(each)) for each in ranks))
            return RankList._merged(span for each in lists for span in each.ranges)
        parts = [re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", part) for part in str(ranks).split(",")]
        ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part]
        if len(ranges) < len(parts) or not all(ranges):
            raise UsageError(f"{ranks!r} is not a list of ranks. Write it as 3 or 0,4-7.")
        return RankList._merged(ranges)

    @staticmethod
    def of(ranks: Iterable[int]) -> "RankList":
        return RankList._merged(range(rank, rank + 1) for rank in ranks)

    @staticmethod
    def _merged(ranges: Iterable[range]) -> "RankList":
        merged: list[range] = []
        for span in sorted(filter(None, ranges), key=lambda span: span.start):
            if merged and span.start <= merged[-1].stop:
                merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
            else:
                merged.append(span)
        return RankList(tuple(merged))

    def absent(self, world_size: int, among: "RankList | None" = None) -> "RankList":
        """The ranks below `world_size` that are not in this list."""
        starts, stops = [0, *(span.stop for span in self.ranges)], [*(span.start for span in self.ranges), world_size]
        return RankList._merged(
            range(max(start, wanted.start), min(stop, wanted.stop, world_size))
            for start, stop in zip(starts, stops, strict=True)
            for wanted in (among.ranges if among else [range(world_size)])
        )

    def in_words(self) -> str:
        text = str(self)
        if len(text) > _LONGEST_TEXT:
            text = f"{text[:_LONGEST_TEXT].rpartition(',')[0]},... ({len(self):,} in all)"
        return f"rank{'s' * (len(self) > 1)} {text}"

    def __contains__(self, rank: object) -> bool:
        return isinstance(rank, int) and any(rank in span for span in self.ranges)

    def __len__(self) -> int:
        return sum(map(len, self.ranges))

    def __str__(self) -> str:
        return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in self.ranges)
