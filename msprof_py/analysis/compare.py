"""What changed between two runs. Every figure is a mean for one step of one device."""

import math
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from msprof_py.analysis.results import PathArgument, locate
from msprof_py.analysis.workload import PARTS, Cost, Workload, workload
from msprof_py.errors import UsageError
from msprof_py.op_types import plain_type
from msprof_py.selection import StepRange, Steps


class Run(msgspec.Struct):
    database: str
    devices: int
    steps: float
    """Steps compared, on average over the devices."""


class TimeChange(msgspec.Struct):
    """`percent` is the change over `a_ns`; null where that is 0."""

    name: str
    a_ns: int
    b_ns: int
    change_ns: int
    percent: float | None


class WorkChange(TimeChange):
    """The times are an operator's duration, a collective's exposed time or a host span's self time.

    `share` is this change over the sum of all changes in its list, whatever their sign. `mostly` names the one operator
    of a type that accounts for more than half of the type's change.
    """

    share: float
    a_count: float
    b_count: float
    a_total_ns: int
    b_total_ns: int
    mostly: str | None = None


class Comparison(msgspec.Struct):
    """Each list is sorted by the size of the change, and leaves out what did not change.

    `slowdown_percent` is the growth of the step, or of the step and the gap to the next one if that is larger.
    `regression` tells whether it exceeds `fail_over`.
    """

    a: Run
    b: Run
    steps: str | None
    step: TimeChange
    between_steps: TimeChange | None
    breakdown: list[TimeChange]
    operators: list[WorkChange]
    framework_operators: list[WorkChange]
    collectives: list[WorkChange]
    host_calls: list[WorkChange]
    rank_compute: list[TimeChange]
    slowdown_percent: float
    fail_over: float | None
    regression: bool
    notes: list[str]


def diff(
    a: PathArgument, b: PathArgument, *, steps: Steps = None, top: int = 10, fail_over: float | None = None
) -> Comparison:
    """Compare run `b` with the baseline `a`. Each list holds its `top` largest changes, or all if `top` is negative."""
    if fail_over is not None and not 0 <= fail_over < math.inf:
        raise UsageError(f"--fail-over must be a percentage of 0 or more, not {fail_over:g}.")
    chosen, limit = StepRange.parse(steps), top if top >= 0 else None
    old, new = (workload(database, chosen) for database in (locate(a), locate(b)))
    if not old.step_ns:
        raise UsageError(f"{old.database}: its steps take no time, so it cannot be the baseline.")
    step_ns = [load.step_ns / load.step_count for load in (old, new)]
    gap_ns = [load.gap_ns / load.gap_count for load in (old, new) if old.gap_count and new.gap_count]
    slowdown = _percent(*step_ns) or 0.0
    if gap_ns and (with_gap := _percent(step_ns[0] + gap_ns[0], step_ns[1] + gap_ns[1])) is not None:
        slowdown = max(slowdown, with_gap)
    ranks = (
        _change(label, time_ns, new.compute_by_rank[label])
        for label, time_ns in old.compute_by_rank.items()
        if label in new.compute_by_rank
    )
    return Comparison(
        a=_run(old),
        b=_run(new),
        steps=None if chosen is None else str(chosen),
        step=_change("step", *step_ns),
        between_steps=_change("between_steps", *gap_ns) if gap_ns else None,
        breakdown=[
            _change(part, old.parts[part] / old.step_count, new.parts[part] / new.step_count)
            for part in (PARTS if old.parts and new.parts else ())
        ],
        operators=_operator_changes(old, new)[:limit],
        framework_operators=_changes(old, old.framework_operators, new, new.framework_operators)[:limit]
        if old.framework_operators and new.framework_operators
        else [],
        collectives=_collective_changes(old, new)[:limit],
        host_calls=_changes(old, old.host_calls, new, new.host_calls)[:limit],
        rank_compute=sorted((rank for rank in ranks if rank.change_ns), key=lambda rank: -abs(rank.change_ns))[:limit],
        slowdown_percent=slowdown,
        fail_over=fail_over,
        regression=fail_over is not None and slowdown > fail_over,
        notes=_notes(old, new),
    )


def _run(load: Workload) -> Run:
    return Run(str(load.database), load.devices, load.step_count / load.devices)


def _percent(before: float, after: float) -> float | None:
    return round(100 * (after - before) / before, 6) if before > 0 else None


def _change(name: str, before: float, after: float) -> TimeChange:
    return TimeChange(name, round(before), round(after), round(after) - round(before), _percent(before, after))


def _changes(old: Workload, before: Mapping[str, Cost], new: Workload, after: Mapping[str, Cost]) -> list[WorkChange]:
    changes = []
    for name in {*before, *after}:
        a, b = before.get(name, Cost()), after.get(name, Cost())
        time = _change(name, a.time_ns / old.step_count, b.time_ns / new.step_count)
        totals = round(a.total_ns / old.step_count), round(b.total_ns / new.step_count)
        if time.change_ns or totals[0] != totals[1]:
            counts = a.count / old.step_count, b.count / new.step_count
            changes.append(WorkChange(name, time.a_ns, time.b_ns, time.change_ns, time.percent, 0.0, *counts, *totals))
    movement = sum(abs(change.change_ns) for change in changes)
    for change in changes:
        change.share = abs(change.change_ns) / (movement or 1)
    return sorted(changes, key=lambda row: (-abs(row.change_ns), -abs(row.b_total_ns - row.a_total_ns), row.name))


def _operator_changes(old: Workload, new: Workload) -> list[WorkChange]:
    """By type, since a compiler renumbers names from run to run; by name where one of the runs has no types."""
    by_type = all(any(op_type for op_type, _ in load.operators) for load in (old, new))
    sides: list[dict[str, Cost]] = [defaultdict(Cost), defaultdict(Cost)]
    by_name: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for load, side, sign in zip((old, new), sides, (-1, 1), strict=True):
        for (op_type, name), cost in load.operators.items():
            key = op_type if by_type and op_type else name
            side[key].add(cost.count, cost.time_ns, cost.total_ns)
            by_name[key][name] += sign * cost.time_ns / load.step_count
    changes = _changes(old, sides[0], new, sides[1])
    for change in changes:
        moves = by_name[change.name]
        name = max(moves, key=lambda name: abs(moves[name]))
        if len(moves) > 1 and 2 * abs(moves[name]) > sum(map(abs, moves.values())):
            change.mostly = name
    return changes


def _collective_changes(old: Workload, new: Workload) -> list[WorkChange]:
    """Sources spell one type in their own ways: `all_reduce`, `AllReduce`, `hcom_allReduce_`. The first one stands."""
    sides: list[dict[str, Cost]] = [defaultdict(Cost), defaultdict(Cost)]
    spellings: dict[str, str] = {}
    for load, side in zip((old, new), sides, strict=True):
        for name, cost in load.collectives.items():
            spelling = spellings.setdefault(plain_type(name), name)
            side[spelling].add(cost.count, cost.time_ns, cost.total_ns)
    return _changes(old, sides[0], new, sides[1])


def _notes(old: Workload, new: Workload) -> list[str]:
    notes = []
    if old.has_marks != new.has_marks:
        notes.append(f"{'B' if old.has_marks else 'A'} has no step marks, so its whole run is set against one step.")
    elif not old.has_marks:
        notes.append("Neither run has step marks, so the whole runs are compared.")
    if old.devices != new.devices:
        notes.append("The runs have different numbers of devices. Each figure is a mean over a run's devices.")
    names = [{name for key in load.operators for name in key if name} for load in (old, new)]
    if any(names) and not names[0] & names[1]:
        notes.append("The runs have no device operator in common, so each is listed as new or gone.")
    for side, load in (("A", old), ("B", new)):
        if load.jobs > 1:
            notes.append(f"{side} holds {load.jobs} jobs, and its figures are means over them all.")
        if load.has_warnings:
            notes.append(f"{side} was parsed with warnings, so its figures may be affected. `summary` lists them.")
    return notes
