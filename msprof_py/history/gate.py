"""What the gate must look at beyond the last job of each series: wrong clocks, and runs that have no record."""

from collections.abc import Sequence

from msprof_py.history.database import Entry, Unrecorded, by_numbers, is_from_the_future
from msprof_py.history.levels import LEAST_JOBS
from msprof_py.history.series import patterns_of
from msprof_py.history.variants import folder_pattern, usual_pause_ns

_DAY_NS = 86_400 * 10**9
_DORMANT_NS = 14 * _DAY_NS
_WITNESSES = 2
"""The history has gone on without a series if it has later jobs from so many days. One clock may be wrong."""


def is_dormant(series: Sequence[Entry], everything: Sequence[Entry]) -> bool:
    last = series[-1].origin
    due_ns = last.start_ns + max(_DORMANT_NS, 3 * usual_pause_ns(series))
    arrived_ns = max(entry.origin.recorded_ns or 0 for entry in series)
    later = [
        origin.start_ns
        for origin in (entry.origin for entry in everything)
        if origin.start_ns > due_ns and (origin.recorded_ns or 0) >= arrived_ns
        if not is_from_the_future(origin.start_ns, origin.recorded_ns)
    ]
    return len({start_ns // _DAY_NS for start_ns in later}) >= _WITNESSES


def newest_out_of_order(series: Sequence[Entry]) -> list[list[Entry]]:
    """The jobs that may be the newest although the clocks do not put them last, each after those to judge it by."""
    arrived_ns = max(entry.origin.recorded_ns or 0 for entry in series)
    arrivals = [at for at, entry in enumerate(series) if (entry.origin.recorded_ns or 0) == arrived_ns]
    odd = [at for at in arrivals if is_from_the_future(series[at].origin.start_ns, arrived_ns)]
    sane = [at for at in arrivals if at not in odd]
    found = []
    for at in (*odd[-LEAST_JOBS:], *sane[-1:]):
        others = [*series[:at], *series[at + 1 :]]
        found += [[*others[: max(at, LEAST_JOBS - 1)], series[at]]] if at < len(series) - 1 else []
    return found


def unjudged(lacking: Sequence[Unrecorded], entries: Sequence[Entry]) -> list[Unrecorded]:
    """Those that no later job has followed, in their folder or, if that never had a job, anywhere."""

    def is_followed(run: Unrecorded) -> bool:
        pattern = folder_pattern(run.folder or run.name)
        neighbours = [entry for entry in entries if pattern in patterns_of(entry)] or entries
        place = run.recorded_ns or 0, run.written_ns or 0, by_numbers(run.name)
        return any(
            (entry.origin.recorded_ns or 0, entry.origin.written_ns or 0, by_numbers(entry.record.name)) > place
            for entry in neighbours
        )

    return [run for run in lacking if not is_followed(run)]
