"""Which jobs of a history belong together."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msprof_py.history.database import SAME_MOMENT_NS, Entry
from msprof_py.history.record import Record
from msprof_py.history.variants import folder_pattern, usual_pause_ns, variants
from msprof_py.units import counted

_SAME_TIME, _SAME_CALLS = 0.6, 0.9
"""The share of the device time that must go to the same operators, and how alike the numbers of their calls must be."""
_JOBS_TRIED = 3
"""A job is held against so many of the latest jobs of a series, since one of them may be odd."""


class _Workload(NamedTuple):
    folders: str
    is_marked: bool
    operators: dict[str, dict[str, tuple[float, float]]]
    """By kind and name, the share of the time and the calls in a step."""

    @staticmethod
    def of(entry: Entry) -> "_Workload":
        operators = {}
        for kind in ("operator", "framework_operator"):
            costs = entry.record.costs(kind)
            total = sum(cost.time_ns for cost in costs) or 1
            operators[kind] = {cost.name: (cost.time_ns / total, cost.count) for cost in costs}
        return _Workload(folder_pattern(entry.origin.folder), entry.record.marked, operators)

    def likeness(self, other: "_Workload") -> float:
        """0 for another workload. Kernels change their names with a library, so the framework's operators count too."""
        is_neighbour, best = self.folders == other.folders, 0.0
        if not self.operators["operator"] and not other.operators["operator"]:
            return float(is_neighbour)
        for kind, own in self.operators.items():
            shared = [(own[name], theirs) for name, theirs in other.operators[kind].items() if name in own]
            time = sum(min(a[0], b[0]) for a, b in shared)
            calls = sum(min(a[0], b[0]) * min(a[1], b[1]) / (max(a[1], b[1]) or 1) for a, b in shared)
            # Models of two sizes differ only in their calls. So does a regression, but that keeps its folder.
            if time >= _SAME_TIME and (is_neighbour or not self.is_marked or calls >= _SAME_CALLS * time):
                best = max(best, calls + is_neighbour)
        return best


def by_folder(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    series = defaultdict(list)
    for entry in entries:
        series[_with_phase(folder_pattern(entry.origin.folder), entry.record)].append(entry)
    return dict(series)


def by_workload(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """A series is named after its first job, so that it keeps its name as it grows."""
    place = {entry.job_id: at for at, entry in enumerate(entries)}
    groups = [variant for group in _alike(entries) for variant in variants(group)]
    groups = _with_successors(sorted(groups, key=lambda group: place[group[0].job_id]), place)
    series, names = {}, Counter[str]()
    for group in groups:
        record = group[0].record
        name = _with_phase(_name(folder_pattern(group[0].origin.folder), record), record)
        names[name] += 1
        series[f"{name} #{names[name]}" if names[name] > 1 else name] = group
    return series


def _alike(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Jobs that run the same operators on the same devices."""
    groups: list[list[Entry]] = []
    latest: dict[tuple[object, ...], dict[int, list[_Workload]]] = defaultdict(dict)
    for entry in entries:
        record, workload = entry.record, _Workload.of(entry)
        candidates = latest[record.world_size, record.chip, record.marked, record.phase]
        scores = {at: max(map(workload.likeness, jobs[-_JOBS_TRIED:])) for at, jobs in candidates.items()}
        at = max(scores, key=scores.__getitem__) if any(scores.values()) else len(groups)
        if at == len(groups):
            groups.append([])
        groups[at].append(entry)
        candidates.setdefault(at, []).append(workload)
    return groups


def _with_successors(groups: list[list[Entry]], place: Mapping[int, int]) -> list[list[Entry]]:
    """Whatever takes a series' place in its folder goes on with that series, however much has changed."""

    def comes_after(entry: Entry, old: list[Entry]) -> bool:
        return place[old[-1].job_id] < place[entry.job_id] and _replaces(entry, old)

    def is_back(group: list[Entry], old: list[Entry]) -> bool:
        """A fault that came for a night or two, was fixed, and has come again."""
        return len(group) <= _JOBS_TRIED and len(old) > 2 * len(group) and comes_after(group[-1], old)

    joined: list[list[Entry]] = []
    for group in groups:
        ended = [old for old in joined if comes_after(group[0], old) or is_back(group, old)]
        if ended:
            old = max(ended, key=lambda old: (_shared_time(old[-1], group[0]), place[old[-1].job_id]))
            old[:] = sorted([*old, *group], key=lambda entry: place[entry.job_id])
        else:
            joined.append(group)
    return joined


def _replaces(entry: Entry, series: Sequence[Entry]) -> bool:
    """It lies where the series did, and came when the series' next job was due rather than beside its last."""
    last = series[-1]
    pause_ns = entry.origin.start_ns - last.origin.start_ns
    is_due = pause_ns >= usual_pause_ns(series) / 2 and (len(series) > 1 or pause_ns > SAME_MOMENT_NS)
    return is_due and entry.record.phase == last.record.phase and bool(patterns_of(entry) & patterns_of(last))


def patterns_of(entry: Entry) -> set[str]:
    return {folder_pattern(folder) for folder in (entry.origin.folder, entry.origin.first_folder) if folder}


def _shared_time(a: Entry, b: Entry) -> float:
    ours, theirs = ({cost.name: cost.time_ns for cost in each.record.costs("operator")} for each in (a, b))
    return sum(min(time_ns, theirs.get(name, 0)) for name, time_ns in ours.items()) / (sum(ours.values()) or 1)


def _with_phase(name: str, record: Record) -> str:
    return f"{name}, {record.phase}" if record.phase else name


def _name(folders: str, record: Record) -> str:
    devices = f"{record.world_size} x {record.chip}" if record.chip else counted(record.world_size, "rank")
    return f"{folders} on {devices}" if re.search(r"\w", folders) else devices
