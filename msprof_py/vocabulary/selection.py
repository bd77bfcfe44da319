"""The part of a result that a user asks about: some steps, some ranks, a window of time."""

import re
from decimal import Decimal
from typing import NamedTuple

from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.ranks import RankList, Ranks

FOREVER = 2**62
_LAST_POSSIBLE = 2**63 - 1
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_TIME = r"\s*(?:(\d+\.?\d*|\.\d+)\s*(ns|us|ms|s)?)?\s*"
Steps = str | int | tuple[int | None, int | None] | range | None


class StepRange(NamedTuple):
    """Both ends are included. They are values of `index_id`."""

    first: int
    last: int

    @staticmethod
    def parse(steps: Steps) -> "StepRange | None":
        """From `3`, `2-5`, `2-` or `-5` (`:` and `..` may stand for the dash), a number, a range or a pair of ends."""
        if steps is None:
            return None
        ends: tuple[object, ...] = (steps, steps)
        if isinstance(steps, str):
            found = re.fullmatch(r"\s*(\d{1,18})?\s*(-|:|\.\.)?\s*(\d{1,18})?\s*", steps)
            if found and (found[1] or found[3]) and (found[2] or not found[3]):
                ends = tuple(end and int(end) for end in (found[1], found[3] if found[2] else found[1]))
        elif isinstance(steps, range) and steps.step == 1:
            ends = steps.start, steps.stop - 1
        elif isinstance(steps, tuple | list):
            ends = tuple(steps)
        if len(ends) == 2 and all(end is None or hasattr(end, "__index__") for end in ends):
            first, last = (int(str(limit if end is None else end)) for end, limit in zip(ends, _ALL, strict=True))
            if 0 <= first <= last <= _LAST_POSSIBLE:
                return StepRange(first, last)
        raise UsageError(f"{steps!r} is not a range of steps. Write it as 3, 2-5 or 2-; steps are numbered from 0 up.")

    def __str__(self) -> str:
        if self.first == self.last:
            return str(self.first)
        return f"{self.first}-{'' if self.last == _LAST_POSSIBLE else self.last}"


_ALL = StepRange(0, _LAST_POSSIBLE)


class Window(NamedTuple):
    start_ns: int
    end_ns: int

    @staticmethod
    def parse(window: "str | tuple[int, int] | None") -> "Window | None":
        """From `10ms-25ms`, `10-25ms`, `1.5s-` or `-200us`, or from a pair of nanoseconds."""
        if window is None:
            return None
        text = "{}ns-{}ns".format(*window) if isinstance(window, tuple) and len(window) == 2 else str(window)
        found = re.fullmatch(rf"{_TIME}(?:-|:|\.\.){_TIME}", text)
        if found and (unit := found[4] or found[2]):
            start = int(Decimal(found[1] or 0) * _UNITS[found[2] or unit])
            end = min(int(Decimal(found[3]) * _UNITS[unit]), FOREVER) if found[3] else FOREVER
            if start < end:
                return Window(start, end)
        raise UsageError(f"{window!r} is not a window of time. Write it as 10ms-25ms or 1.5s-, in ns, us, ms or s.")

    def within(self, other: "Window | None") -> "Window":
        return self if other is None else Window(max(self.start_ns, other.start_ns), min(self.end_ns, other.end_ns))

    def __str__(self) -> str:
        return "-".join("" if edge == FOREVER else f"{Decimal(edge) / 10**6:f}ms" for edge in self)


class Selection(NamedTuple):
    """None stands for all. The window counts from the start of the capture."""

    steps: StepRange | None = None
    ranks: RankList | None = None
    window: Window | None = None

    @staticmethod
    def parse(steps: Steps = None, ranks: Ranks = None, window: str | tuple[int, int] | None = None) -> "Selection":
        return Selection(StepRange.parse(steps), RankList.parse(ranks), Window.parse(window))

    def __str__(self) -> str:
        parts = (self.steps and f"steps {self.steps}", self.ranks and self.ranks.in_words(), self.window)
        return ", ".join(str(part) for part in parts if part)


def condition(steps: StepRange | None, column: str = "index_id") -> str:
    """SQL that is true for the chosen steps; with no choice, for everything, time outside the steps included."""
    return "1" if steps is None else f"{column} BETWEEN {steps.first:d} AND {steps.last:d}"
