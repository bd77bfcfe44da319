"""Matching the operators, collectives and host spans of two records."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from math import hypot

import msgspec

from msprof_py.history.changes import TimeChange, WorkChange
from msprof_py.history.noise import SMALLEST_CHANGE, between_samples
from msprof_py.history.record import Record
from msprof_py.results.per_step import Cost
from msprof_py.vocabulary.op_types import plain_type

Key = tuple[str, str]


def work_changes(a: Record, b: Record, step_noise_ns: float) -> dict[str, list[WorkChange]]:
    """The lists of `Changes`, by their names there."""

    def of(
        kind: str, key: Callable[[Cost], Key] = lambda cost: (cost.name, ""), *, needs_both: bool = False
    ) -> list[WorkChange]:
        if needs_both and not (a.costs(kind) and b.costs(kind)):
            return []
        return _changes(a, b, kind, key, step_noise_ns)

    # By type, since a compiler renumbers names from run to run; by name where one of the runs has no types.
    by_name = all(record.costs("kernel") for record in (a, b)) and not (_has_types(a) and _has_types(b))
    operators = of("kernel" if by_name else "operator")
    if not by_name and _has_types(a) and _has_types(b):
        _name_the_mover(operators, a, b)
    return {
        "blocks": of("block", needs_both=True),
        "operators": operators,
        "shapes": of("shape", _with_shape, needs_both=True) or of("framework_shape", _with_shape, needs_both=True),
        "framework_operators": of("framework_operator", needs_both=True),
        "modules": of("module", needs_both=True),
        "collectives": of("collective", lambda cost: (plain_type(cost.name), "")),
        "host_calls": of("host_call", needs_both=bool(a.phase or b.phase)),
    }


def _with_shape(cost: Cost) -> Key:
    return cost.name, cost.detail


def _for_each_call(cost: Cost) -> int | None:
    """A collective takes as long whether it is hidden or not."""
    return round((cost.total_ns if cost.kind == "collective" else cost.time_ns) / cost.count) if cost.count else None


def _has_types(record: Record) -> bool:
    return any(cost.detail for cost in record.costs("kernel"))


def _changes(a: Record, b: Record, kind: str, key: Callable[[Cost], Key], step_noise_ns: float) -> list[WorkChange]:
    before, after = (_by_key(record.costs(kind), key) for record in (a, b))
    changes = []
    for at, named in (after | before).items():
        old, new = (side.get(at) or Cost(kind, named.name, spread_ns=0) for side in (before, after))
        # A list that was cut short does not tell whether a small row is absent or merely left out.
        unsure_below_ns = 2 * (a if at not in before else b).left_out_below_ns.get(kind, 0)
        if (at not in before or at not in after) and named.time_ns < unsure_below_ns:
            continue
        time = TimeChange.of(named.name, old.time_ns, new.time_ns)
        if not time.change_ns and round(old.total_ns) == round(new.total_ns):
            continue
        known = named.spread_ns is not None
        noise_ns = between_samples((old.spread_ns, a.steps), (new.spread_ns, b.steps)) if known else step_noise_ns
        changes.append(
            WorkChange(
                **msgspec.structs.asdict(time),
                share=0.0,
                a_count=old.count,
                b_count=new.count,
                a_total_ns=round(old.total_ns),
                b_total_ns=round(new.total_ns),
                shape=at[1] or None,
                a_mean_ns=_for_each_call(old),
                b_mean_ns=_for_each_call(new),
                beyond_noise=abs(time.change_ns) > max(noise_ns or 0, SMALLEST_CHANGE * old.time_ns),
            )
        )
    movement = sum(abs(change.change_ns) for change in changes)
    for change in changes:
        change.share = abs(change.change_ns) / (movement or 1)
    return sorted(changes, key=lambda row: (-abs(row.change_ns), -abs(row.b_total_ns - row.a_total_ns), row.name))


def _by_key(costs: Iterable[Cost], key: Callable[[Cost], Key]) -> dict[Key, Cost]:
    """Rows with one key are added up, under the first one's name."""
    sums: dict[Key, Cost] = {}
    for cost in costs:
        if (first := sums.setdefault(key(cost), cost)) is not cost:
            figures = {name: getattr(first, name) + getattr(cost, name) for name in ("count", "time_ns", "total_ns")}
            spread_ns = None if first.spread_ns is None else hypot(first.spread_ns, cost.spread_ns or 0)
            sums[key(cost)] = msgspec.structs.replace(first, **figures, spread_ns=spread_ns)
    return sums


def _name_the_mover(operators: list[WorkChange], a: Record, b: Record) -> None:
    by_type: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for record, sign in ((a, -1), (b, 1)):
        for kernel in record.costs("kernel"):
            by_type[kernel.detail][kernel.name] += sign * kernel.time_ns
    for change in operators:
        sizes = {name: abs(move) for name, move in by_type[change.name].items()}
        if len(sizes) > 1 and 2 * max(sizes.values()) > sum(sizes.values()):
            change.mostly = max(sizes, key=sizes.__getitem__)
