"""One capture of a rank that lies in its job's folder more than once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msprof_py.cluster.numbering import Rank
from msprof_py.parsers.text_stream import EPOCH_LIKE_NS
from msprof_py.pipeline.duplicates import MERGED_NAME
from msprof_py.pipeline.sources import SOURCES

_ROUNDING_NS = 1000
_CSV = "ascend-csv"
_BEST_FIRST = [*(source.name for source in SOURCES if source.name != _CSV), _CSV]
"""A timeline on its own is a Chrome trace, and holds more than its CSV file does."""
_MARK_OF_A_COPY = re.compile(r"( - | |[-_])(copy|\u526f\u672c)( \d+)?(?=[. ]|$)| ?\(\d+\)|\.gz$", re.IGNORECASE)


def ignore_copies(ranks: Sequence[Rank]) -> None:
    """Of the projects that hold one capture, the best evidence counts.

    Ranks of one job may have the very same times, so two projects of one form are copies only if their names say so.
    """
    read = [rank for rank in ranks if rank.status == "ok" and rank.identity.source in _BEST_FIRST]
    namesakes: dict[object, list[Rank]] = defaultdict(list)
    for rank in sorted(read, key=lambda rank: len(rank.entry.project.name)):
        same = namesakes[rank.entry.project.parent, _MARK_OF_A_COPY.sub("", rank.entry.project.name), rank.rank_id]
        _ignore_if_among(rank, same)
        same.append(rank)

    _ignore_mixed_traces([rank for rank in read if rank.status == "ok" and rank.identity.source == "chrome-trace"])
    better = _Originals()
    for form in _by_form([rank for rank in read if rank.status == "ok"]):
        for rank in form:
            _ignore_if_among(rank, better.near(rank))
        better.add(rank for rank in form if rank.status == "ok")


class _Originals:
    """Ranks by their compute time and their stated number, so that each is compared with few."""

    def __init__(self) -> None:
        self._ranks: dict[int, dict[int | None, list[Rank]]] = defaultdict(lambda: defaultdict(list))

    def add(self, ranks: Iterable[Rank]) -> None:
        for rank in ranks:
            number = rank.rank_id if _states_rank(rank) else None
            self._ranks[rank.device.compute_ns // _ROUNDING_NS][number].append(rank)

    def near(self, rank: Rank) -> Iterator[Rank]:
        for step in (0, -1, 1):
            by_number = self._ranks[rank.device.compute_ns // _ROUNDING_NS + step]
            for number in (rank.rank_id, None) if _states_rank(rank) else by_number:
                yield from by_number.get(number, ())


def _ignore_mixed_traces(traces: Sequence[Rank]) -> None:
    """A merged trace whose ranks cannot be told apart equals none of its parts, and would count as a further rank."""
    mixed = [rank for rank in traces if _is_mixed(rank)]
    own = [rank for rank in traces if not _is_mixed(rank) and not _is_merged(rank)] if mixed else []
    numbers = {rank.rank_id for rank in own}
    for rank in mixed:
        # Damage can make a rank's own trace look mixed.
        is_own = _states_rank(rank) and rank.rank_id not in numbers and not MERGED_NAME.search(rank.entry.project.name)
        if not is_own and sum(_may_be_at_once(rank, other) for other in own) > 1:
            rank.ignore("This trace merges ranks that cannot be told apart, so the traces beside it are read instead.")


def _by_form(ranks: Sequence[Rank]) -> list[list[Rank]]:
    """The best form first. A rank's own file goes before a merged trace.

    But a merge often drops the wall clock. If such a trace has ranks with no file of their own, it is read whole, so
    that the job has one clock.
    """
    own = {rank.rank_id for rank in ranks if not _is_merged(rank)}
    whole = {r.entry.project for r in ranks if _is_merged(r) and not _has_clock(r) and r.rank_id not in own}
    forms = defaultdict(list)
    for rank in ranks:
        source = rank.identity.source
        merged = -1 if rank.entry.project in whole else int(_is_merged(rank))
        is_stray = source == _CSV and rank.rank_source == "default"
        forms[_BEST_FIRST.index(source), not rank.device.has_kernels, merged, is_stray].append(rank)
    return [forms[form] for form in sorted(forms)]


def _is_merged(rank: Rank) -> bool:
    numbers = {device.rank_id for device in rank.identity.devices[:2]} - {None}
    return rank.identity.source == "chrome-trace" and len(numbers) > 1


def _is_mixed(rank: Rank) -> bool:
    is_named = bool(MERGED_NAME.search(rank.entry.project.name)) and rank.rank_source != "name"
    return (is_named or rank.identity.warns_of("merged_ranks_mixed")) and not _is_merged(rank)


def _may_be_at_once(rank: Rank, other: Rank) -> bool:
    return _has_clock(rank) != _has_clock(other) or not rank.device.end_ns or rank.overlaps(other)


def _has_clock(rank: Rank) -> bool:
    return rank.device.start_ns >= EPOCH_LIKE_NS


def _states_rank(rank: Rank) -> bool:
    return rank.rank_source != "default" and not rank.identity.warns_of("merged_ranks_numbered")


def _ignore_if_among(rank: Rank, better: Iterable[Rank]) -> None:
    if original := next((other for other in better if _repeats(rank, other)), None):
        if original.rank_source == "default" and rank.rank_source != "default":
            original.rank_id, original.rank_source = rank.rank_id, rank.rank_source
        original.world_size = max(original.world_size, rank.world_size)
        rank.ignore(f"This repeats the capture in {original.entry.project}, so it is counted once.")


def _repeats(rank: Rank, original: Rank) -> bool:
    """The forms of a capture begin and end at different times, since only some have the host. They share the work."""
    ours, theirs = rank.device, original.device
    if are_numbered := _states_rank(rank) and _states_rank(original):
        if rank.rank_id != original.rank_id:
            return False
    elif ours.device_id != theirs.device_id and (rank.identity.source, ours.device_id) != (_CSV, 0):
        return False  # older CSV files name no device
    if not _may_be_at_once(rank, original):
        return False
    if not ours.compute_ns:
        return _is_close(ours.start_ns, theirs.start_ns) and _is_close(ours.end_ns, theirs.end_ns)
    is_as_busy = _is_close(ours.busy_ns, theirs.busy_ns) or not ours.communication_ns  # task_time lists none
    return _is_close(ours.compute_ns, theirs.compute_ns) and (are_numbered or is_as_busy)


def _is_close(ours: int, theirs: int) -> bool:
    return abs(ours - theirs) <= _ROUNDING_NS
