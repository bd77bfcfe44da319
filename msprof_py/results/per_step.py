"""What each piece of work costs in one step of one device, and how much that varies from step to step."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from math import sqrt
from typing import Any

import msgspec
import numpy as np

from msprof_py.arrays import NULL
from msprof_py.results.model import Job, Rank
from msprof_py.results.work import host_times
from msprof_py.selection import Window

_MOST_SHAPES = 50_000
"""A rank with more descriptions than this has new shapes at each launch, and those match nothing."""
_VARYING = re.compile(r"#\d+$|(?<= at )0x[0-9a-fA-F]+")
_STEPS = "SELECT id FROM steps WHERE own_device(device_id) AND chosen_step(index_id)"


class Cost(msgspec.Struct):
    """Means for one step of one device."""

    kind: str
    """One of `KINDS`."""
    name: str
    detail: str = ""
    """For a `kernel`, its operator type. For a `shape` or a `framework_shape`, the shapes of the inputs."""
    count: float = 0
    time_ns: float = 0
    """What counts towards the step: an operator's duration, a collective's exposed time, a span's self time."""
    total_ns: float = 0
    spread_ns: float | None = None
    """The standard deviation of `time_ns` over the steps, where it is known."""


def costs(ranks: Sequence[Rank], kinds: Iterable[str]) -> list[Cost]:
    """Means over `ranks`, the largest first. Step numbers and addresses in names are dropped, so that runs match."""
    step_count, sums = 0, defaultdict[tuple[str, str, str], list[float]](lambda: [0, 0, 0, 0])
    for rank in ranks:
        if not (steps := _device_steps(rank)):
            continue
        step_count += steps
        for kind in kinds:
            for name, detail, count, time_ns, total_ns, squares in _KINDS[kind](rank):
                figures = count, time_ns, total_ns, max(squares - time_ns**2 / steps, 0)
                key = kind, _VARYING.sub("", name), detail
                sums[key] = [so_far + figure for so_far, figure in zip(sums[key], figures, strict=True)]
    degrees = step_count - len(ranks)
    found = [
        Cost(*key, count / step_count, time_ns / step_count, total_ns / step_count, spread_ns)
        for key, (count, time_ns, total_ns, deviations) in sums.items()
        for spread_ns in [sqrt(deviations / degrees) if degrees > 0 and key[0] != "host_call" else None]
    ]
    return sorted(found, key=lambda cost: (-cost.time_ns, -cost.total_ns, cost.name, cost.detail))


def _model(job: Job) -> int | None:
    return job.step.model_id if job.step else None


def _device_steps(rank: Rank) -> int:
    """Collectives that run on the host do not make the host one more device."""
    [row] = rank.query(
        """SELECT count(*) AS steps FROM steps WHERE own_device(device_id) AND chosen_step(index_id)
           AND (device_id < 0) = (:device < 0) AND model_id = :model""",
        model=_model(rank.job),
    )
    return int(row["steps"])


def _over_steps(rank: Rank, by_step: str) -> Iterator[tuple[Any, ...]]:
    """`by_step` gives name, detail, count, time and total, with a row for each step."""
    rows = rank.query(
        f"""WITH by_step(name, detail, count, time_ns, total_ns) AS ({by_step})
            SELECT name, ifnull(detail, ''), total(count), total(time_ns), total(total_ns),
                total(1.0 * time_ns * time_ns) FROM by_step GROUP BY 1, 2"""
    )
    return (tuple(row.values()) for row in rows)


def _in_window(rank: Rank, start: str) -> str | None:
    """A window chooses whole steps. Only in a capture without steps does it choose the work that begins within it."""
    window, step = rank.job.window, rank.job.step
    if window and step and not step.marked:
        return f"{start} >= {window.start_ns:d} AND {start} < {window.end_ns:d}"
    return None


def _tasks(rank: Rank, table: str, name: str, detail: str, where: str = "1") -> Iterator[tuple[Any, ...]]:
    if window := _in_window(rank, "t.start_ns"):
        table = f"""(SELECT r.step_id, t.operator_id, 1 AS count, t.end_ns - t.start_ns AS total_ns
            FROM task_steps r JOIN task_records t ON t.id BETWEEN r.first_id AND r.id WHERE {window})"""
    return _over_steps(
        rank,
        f"""SELECT {name}, {detail}, sum(t.count), sum(t.total_ns), sum(t.total_ns)
            FROM {table} t JOIN operators o ON o.id = t.operator_id
            WHERE o.category IN ('compute', 'memory') AND {where} AND t.step_id IN ({_STEPS})
            GROUP BY 1, 2, t.step_id""",
    )


def _has_shapes(rank: Rank, table: str, column: str) -> bool:
    too_many = rank.query(f"SELECT 1 FROM {table} LIMIT 1 OFFSET {_MOST_SHAPES}")
    return not too_many and bool(rank.query(f"SELECT 1 FROM {table} WHERE {column} != '' LIMIT 1"))


def _shapes(rank: Rank) -> Iterator[tuple[Any, ...]]:
    """Ascend describes the inputs of each kernel."""
    if not _has_shapes(rank, "operators", "input_shapes"):
        return iter(())
    return _tasks(rank, "operator_times", "ifnull(o.op_type, o.name)", "o.input_shapes", "o.input_shapes != ''")


def _framework_shapes(rank: Rank) -> Iterator[tuple[Any, ...]]:
    """PyTorch describes the inputs of the operator that launched a kernel. Finding it reads every task."""
    if not _has_shapes(rank, "span_kinds", "shape") or _has_shapes(rank, "operators", "input_shapes"):
        return iter(())
    return _over_steps(
        rank,
        f"""SELECT k.name, k.shape, count(DISTINCT s.id), sum(t.end_ns - t.start_ns), sum(t.end_ns - t.start_ns)
            FROM task_steps r JOIN task_records t ON t.id BETWEEN r.first_id AND r.id
            JOIN operators o ON o.id = t.operator_id JOIN span_origins g ON g.id = t.span_id
            JOIN span_records s ON s.id = g.operator_span JOIN span_kinds k ON k.id = s.kind_id
            WHERE o.category IN ('compute', 'memory') AND k.shape != '' AND r.step_id IN ({_STEPS})
            AND {_in_window(rank, "t.start_ns") or 1} GROUP BY 1, 2, r.step_id""",
    )


def _framework(rank: Rank, role: str) -> Iterator[tuple[Any, ...]]:
    """These are summed by step, so that a window cannot cut them."""
    return _over_steps(
        rank,
        f"""SELECT name, NULL, sum(count), sum(self_ns), sum(self_ns) FROM framework_times
            WHERE role = '{role}' AND name IS NOT NULL AND category != 'communication' AND count > 0
            AND step_id IN ({_STEPS}) AND {not _in_window(rank, ""):d} GROUP BY name, step_id""",
    )


def _collectives(rank: Rank) -> Iterator[tuple[Any, ...]]:
    """At level 0 the Ascend profiler gives no type, and the name is the type followed by counters."""
    return _over_steps(
        rank,
        f"""SELECT ifnull(op_type, rtrim(op_name, '_0123456789')), NULL, count(*),
                sum(end_time - start_time - overlap_time), sum(end_time - start_time)
            FROM HcclOperatorOverlap WHERE own_device(device_id) AND index_id IS NOT NULL AND chosen_step(index_id)
            AND {_in_window(rank, "start_time") or 1} GROUP BY 1, device_id, index_id""",
    )


def _host_calls(rank: Rank) -> Iterator[tuple[Any, ...]]:
    """One host drives all the devices of a rank, so its time is not divided among them."""
    steps = rank.steps
    devices, window = _device_steps(rank) / max((steps.model_id == _model(rank.job)).sum(), 1), rank.host_window
    # Only marks on the host tell which of its calls came before the first step or after the last.
    if steps.length and (steps.host_start_ns != NULL).all():
        window = Window(int(steps.host_start_ns.min()), int(steps.host_end_ns.max()))
    in_steps = copy(rank)
    in_steps.host_window = window
    for call in host_times(in_steps):
        yield call.name, "", call.count * devices, call.self_ns * devices, call.total_ns * devices, 0


_KINDS: Mapping[str, Callable[[Rank], Iterator[tuple[Any, ...]]]] = {
    "operator": lambda rank: _tasks(rank, "name_times", "ifnull(o.op_type, o.name)", "NULL"),
    "kernel": lambda rank: _tasks(rank, "name_times", "o.name", "o.op_type"),
    "shape": _shapes,
    "framework_shape": _framework_shapes,
    "framework_operator": lambda rank: _framework(rank, "operator"),
    "module": lambda rank: _framework(rank, "module"),
    "collective": _collectives,
    "host_call": _host_calls,
}
KINDS = tuple(_KINDS)


def gap_ns(ranks: Sequence[Rank]) -> int | None:
    """The mean time from the last task of one step to the first of the next. None if no step follows another."""
    gaps = [np.empty(0, np.int64)]
    for steps in (rank.steps for rank in ranks):
        between = np.maximum(steps.start_ns[1:] - np.maximum.accumulate(steps.end_ns)[:-1], 0)
        gaps.append(between[(np.diff(steps.index_id) == 1) & (np.diff(steps.model_id) == 0)])
    return round(every.mean()) if len(every := np.concatenate(gaps)) else None


def compute_by_rank(job: Job) -> dict[int, int]:
    rows = job.query(
        """SELECT rank_id, sum(compute_ns) / count(*) AS compute_ns FROM period_breakdown WHERE job_id = :job
           AND model_id = :model AND chosen_step(index_id) AND chosen_rank(rank_id) GROUP BY 1""",
        model=_model(job),
    )
    return {row["rank_id"]: row["compute_ns"] for row in rows}
