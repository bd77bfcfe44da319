"""Which jobs of a history belong together."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msprof_py.history.database import Entry
from msprof_py.history.record import Record
from msprof_py.units import counted

_SAME_TIME, _SAME_CALLS = 0.6, 0.9
"""The share of the device time that must go to the same operators, and how alike the numbers of their calls must be."""
_JOBS_TRIED = 3
"""A job is held against so many of the latest jobs of a series, since one of them may be odd."""
_NUMBER_OR_HASH = re.compile(r"(?<![A-Za-z\d])(\d+(?:T\d+)?Z?|(?=[a-f]*\d)[\da-f]{7,})(?![A-Za-z\d])")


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


def folder_pattern(folder: str) -> str:
    """Dates, numbers and commit hashes become `*`: `llama-7b/2026-12-01` is `llama-7b/*`, and `run12` is `run*`."""
    pattern = re.sub(r"\*(?:[-_.: ]\*)+", "*", _NUMBER_OR_HASH.sub("*", folder))
    return pattern if "*" in pattern else re.sub(r"\d+$", "*", pattern)


def by_folder(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    series = defaultdict(list)
    for entry in entries:
        series[_with_phase(folder_pattern(entry.origin.folder), entry.record)].append(entry)
    return dict(series)


def by_workload(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """A series is named after its first job, so that it keeps its name as it grows."""
    series: dict[str, list[Entry]] = {}
    latest: dict[tuple[object, ...], dict[str, list[_Workload]]] = defaultdict(dict)
    names: Counter[str] = Counter()
    for entry in entries:
        record, workload = entry.record, _Workload.of(entry)
        candidates = latest[record.world_size, record.chip, record.marked, record.phase]
        scores = {name: max(map(workload.likeness, jobs[-_JOBS_TRIED:])) for name, jobs in candidates.items()}
        if any(scores.values()):
            name = max(scores, key=scores.__getitem__)
        else:
            name = _with_phase(_name(workload.folders, record), record)
            names[name] += 1
            name += f" #{names[name]}" * (names[name] > 1)
        series.setdefault(name, []).append(entry)
        candidates.setdefault(name, []).append(workload)
    return series


def _with_phase(name: str, record: Record) -> str:
    return f"{name}, {record.phase}" if record.phase else name


def _name(folders: str, record: Record) -> str:
    devices = f"{record.world_size} x {record.chip}" if record.chip else counted(record.world_size, "rank")
    return f"{folders} on {devices}" if re.search(r"\w", folders) else devices
