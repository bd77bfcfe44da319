"""What each piece of work costs in one step of one device, and how much that varies from step to step."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import sqrt
from typing import Any

import msgspec
import numpy as np

from msprof_py.arrays import NULL, group_by
from msprof_py.cluster.jobs import digest
from msprof_py.results import work_rows
from msprof_py.results.model import Job, Rank
from msprof_py.results.work import host_times
from msprof_py.results.work_rows import CHOSEN_STEPS
from msprof_py.units import stable_name
from msprof_py.vocabulary.selection import Window

_MOST_SHAPES = 50_000
"""A rank with more descriptions than this has new shapes at each launch, and those match nothing."""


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
                key = kind, stable_name(name), detail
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
    if rank.job.is_within_a_step:
        return 1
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


def _in_a_step(rank: Rank, column: str = "t.step_id") -> str:
    """Work outside the chosen steps is no part of any, unless a window stands for the step."""
    return "1" if rank.job.is_within_a_step else f"{column} IN ({CHOSEN_STEPS})"


def _step(rank: Rank, column: str = "t.step_id") -> str:
    return "NULL" if rank.job.is_within_a_step else column


def _tasks(rank: Rank, name: str, detail: str, *, by_shape: bool = False) -> Iterator[tuple[Any, ...]]:
    return _over_steps(
        rank,
        f"""SELECT {name}, {detail}, sum(t.count), sum(t.total_ns), sum(t.total_ns)
            FROM ({work_rows.tasks(rank, by_shape=by_shape)}) t JOIN operators o ON o.id = t.operator_id
            WHERE o.category IN ('compute', 'memory') AND {"o.input_shapes != ''" if by_shape else 1}
            AND {_in_a_step(rank)} GROUP BY 1, 2, {_step(rank)}""",
    )


def _has_shapes(rank: Rank, table: str, column: str) -> bool:
    too_many = rank.query(f"SELECT 1 FROM {table} LIMIT 1 OFFSET {_MOST_SHAPES}")
    return not too_many and bool(rank.query(f"SELECT 1 FROM {table} WHERE {column} != '' LIMIT 1"))


def _shapes(rank: Rank) -> Iterator[tuple[Any, ...]]:
    """Ascend describes the inputs of each kernel."""
    if not _has_shapes(rank, "operators", "input_shapes"):
        return iter(())
    return _tasks(rank, "ifnull(o.op_type, o.name)", "o.input_shapes", by_shape=True)


def _framework_shapes(rank: Rank) -> Iterator[tuple[Any, ...]]:
    """PyTorch describes the inputs of the operator that launched a kernel. Finding it reads every task."""
    if not _has_shapes(rank, "span_kinds", "shape") or _has_shapes(rank, "operators", "input_shapes"):
        return iter(())
    return _over_steps(
        rank,
        f"""SELECT k.name, k.shape, count(DISTINCT s.id), sum(t.total_ns), sum(t.total_ns)
            FROM ({work_rows.single_tasks(rank)}) t
            JOIN operators o ON o.id = t.operator_id JOIN span_origins g ON g.id = t.span_id
            JOIN span_records s ON s.id = g.operator_span JOIN span_kinds k ON k.id = s.kind_id
            WHERE o.category IN ('compute', 'memory') AND k.shape != '' AND {_in_a_step(rank)}
            GROUP BY 1, 2, {_step(rank)}""",
    )


def shape_key(rank: Rank) -> str | None:
    """A digest of the input shapes of the heaviest operator, if it has the same ones in every step."""
    rows = rank.query(
        f"""SELECT ifnull(o.op_type, o.name) AS name, o.input_shapes AS shape, sum(count) AS count, sum(total_ns) AS ns
            FROM operator_times t JOIN operators o ON o.id = t.operator_id
            WHERE o.category = 'compute' AND o.input_shapes != '' AND t.step_id IN ({CHOSEN_STEPS})
            AND {_has_shapes(rank, "operators", "input_shapes"):d} GROUP BY 1, 2
            UNION ALL SELECT k.name, k.shape, sum(count), sum(total_ns)
            FROM work_records t JOIN span_kinds k ON k.id = t.kind_id
            WHERE k.shape != '' AND t.step_id IN ({CHOSEN_STEPS})
            AND {_has_shapes(rank, "span_kinds", "shape"):d} GROUP BY 1, 2 ORDER BY ns DESC"""
    )
    own = [row for row in rows if row["name"] == rows[0]["name"]]
    steps = _device_steps(rank)
    if not own or not steps or any(row["count"] % steps for row in own):
        return None
    return digest(sorted({row["shape"] for row in own}))


def _framework(rank: Rank, role: str) -> Iterator[tuple[Any, ...]]:
    return _over_steps(
        rank,
        f"""SELECT name, NULL, sum(calls), sum(self_ns), sum(self_ns) FROM ({work_rows.framework(rank, role)}) t
            WHERE name IS NOT NULL AND category != 'communication' AND count > 0 AND {_in_a_step(rank)}
            GROUP BY name, {_step(rank)}""",
    )


def _blocks(rank: Rank) -> Iterator[tuple[Any, ...]]:
    """Compute alone. The name is the pass and the block, as in `forward attention`."""
    return _over_steps(
        rank,
        f"""SELECT model_pass || replace(' ' || block, ' other', ''), NULL, sum(count),
                sum(total_ns - communication_ns), sum(total_ns) FROM layer_times JOIN model_labels m ON m.id = label_id
            WHERE step_id IN ({CHOSEN_STEPS}) AND EXISTS (SELECT 1 FROM model_labels WHERE model_pass != 'other')
            GROUP BY 1, step_id""",
    )


def _collectives(rank: Rank) -> Iterator[tuple[Any, ...]]:
    in_a_step = "1" if rank.job.is_within_a_step else "index_id NOTNULL AND chosen_step(index_id)"
    return _over_steps(
        rank,
        f"""SELECT op_type, NULL, count(*), sum(exposed_ns), sum(duration_ns) FROM ({work_rows.collectives(rank)})
            WHERE {in_a_step} GROUP BY 1, device_id, {_step(rank, "index_id")}""",
    )


def _host_calls(rank: Rank) -> Iterator[tuple[Any, ...]]:
    """One host drives all the devices of a rank, so its time is not divided among them."""
    steps = rank.steps
    devices, window = _device_steps(rank) / max((steps.model_id == _model(rank.job)).sum(), 1), rank.host_window
    # Only marks on the host tell which of its calls came before the first step or after the last.
    if steps.length and (steps.host_start_ns != NULL).all():
        window = Window(int(steps.host_start_ns.min()), int(steps.host_end_ns.max()))
    for call in host_times(rank, window=window):
        yield call.name, "", call.count * devices, call.self_ns * devices, call.total_ns * devices, 0


_KINDS: Mapping[str, Callable[[Rank], Iterator[tuple[Any, ...]]]] = {
    "operator": lambda rank: _tasks(rank, "ifnull(o.op_type, o.name)", "NULL"),
    "kernel": lambda rank: _tasks(rank, "o.name", "o.op_type"),
    "shape": _shapes,
    "framework_shape": _framework_shapes,
    "framework_operator": lambda rank: _framework(rank, "operator"),
    "module": lambda rank: _framework(rank, "module"),
    "block": _blocks,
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
    steps = job.step_table
    ranks = group_by(steps.rank_id)
    means = ranks.sum(steps.compute_ns) // ranks.sizes()
    return dict(zip(steps.rank_id[ranks.first].tolist(), means.tolist(), strict=True))
