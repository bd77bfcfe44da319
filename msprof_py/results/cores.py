"""What `msprof op` says of a kernel: its pipes, the load of its cores, and its paths to memory."""

import re
from collections import defaultdict

import msgspec
import numpy as np

from msprof_py.arrays import Array
from msprof_py.calculators.efficiency.counters import SATURATED
from msprof_py.results.model import Job, Rank
from msprof_py.vocabulary.rows import Rows

_MOST_KERNELS = 8
_NANOSECOND = 0.001
_SIDES = {"cube": "aic", "vector": "aiv"}
_PIPES = {
    "cube": "cube",
    "vec": "vector",
    "scalar": "scalar",
    "mte1": "mte1",
    "mte2": "mte2",
    "mte3": "mte3",
    "fixpipe": "fixpipe",
}
_SCALAR_BOUND = 0.5
"""With no other pipe saturated, a scalar unit this busy is what keeps them waiting."""
_AT_WORK = 0.05
"""Of the slowest core's time. A core that takes less was given nothing to do."""
_PATH = re.compile(r"ai[cv]_(?!\w*active)(\w*_bw\w*)\(GB/s\)")


class Cores(msgspec.Struct):
    """A kernel's cores of one kind. Ratios are means by the cores' times."""

    kind: str
    """`cube` or `vector`."""
    times_ns: list[int]
    working: int
    """How many of them were given work."""
    pipes: dict[str, float]
    """For how much of its time a core's pipe is busy."""
    bandwidth_gbps: dict[str, float]
    """On each path, summed over the cores."""
    l2_hit_rate: float | None
    conflict_share: float | None
    """Of the time, how much the vector unit loses to conflicts between its banks and resources."""


class KernelCores(msgspec.Struct):
    name: str
    task: int
    duration_ns: int
    cores: list[Cores]
    bound: str | None
    """A pipe, or `none` if no pipe is near its limit. None if the pipes were not measured."""
    bound_cores: str | None
    savings_ns: dict[str, int]
    """What each change would gain: `pipes`, `balance`, `l2` and `conflicts`. They do not add up."""


def kernels_by_core(job: Job) -> Rows[KernelCores]:
    """The longest first. Of a kernel that ran several times, the median run."""
    found = Rows[KernelCores]()
    for rank in job.readable_ranks[:1]:
        runs = defaultdict(list)
        sql = "SELECT id, name, duration_ns FROM tasks WHERE id IN (SELECT task FROM core_metrics) ORDER BY duration_ns"
        for row in rank.query(sql) if rank.query("SELECT 1 FROM core_metrics LIMIT 1") else ():
            runs[row["name"]].append(row)
        typical = sorted((own[len(own) // 2] for own in runs.values()), key=lambda row: -row["duration_ns"])
        found += [_kernel(rank, *row.values()) for row in typical[:_MOST_KERNELS]]
    return found


def _kernel(rank: Rank, task: int, name: str, duration_ns: int) -> KernelCores:
    figures: dict[str, dict[tuple[int, str], float]] = defaultdict(dict)
    for row in rank.query("SELECT * FROM core_metrics WHERE task = :task ORDER BY block_id, sub_block", task=task):
        figures[row["metric"]][row["block_id"], row["sub_block"]] = row["value"]
    sides = [cores for kind in _SIDES if (cores := _cores(kind, figures))]
    # A core that waits for the other kind shows a busy scalar unit, so the kind that does the most work counts.
    main = max(sides, key=_busiest_working_pipe, default=None)
    if main is None:
        return KernelCores(name, task, duration_ns, sides, None, None, {})
    working, bound = _busiest_working_pipe(main), None
    if main.pipes:
        bound = "scalar" if main.pipes.get("scalar", 0) >= _SCALAR_BOUND else "none"
        bound = max(main.pipes.keys() - {"scalar"}, key=main.pipes.__getitem__) if working >= SATURATED else bound
    shares = {
        "pipes": max(1 - working / SATURATED, main.pipes["scalar"] if bound == "scalar" else 0) if main.pipes else 0,
        "balance": 1 - np.mean(main.times_ns) / max(main.times_ns),
        "l2": main.pipes.get("mte2", 0) * (1 - (1 if main.l2_hit_rate is None else main.l2_hit_rate)),
        "conflicts": main.conflict_share or 0,
    }
    savings = {change: round(duration_ns * float(np.clip(share, 0, 1))) for change, share in shares.items()}
    return KernelCores(name, task, duration_ns, sides, bound, main.kind, savings)


def _busiest_working_pipe(cores: Cores) -> float:
    return max((ratio for pipe, ratio in cores.pipes.items() if pipe != "scalar"), default=0)


def _cores(kind: str, figures: dict[str, dict[tuple[int, str], float]]) -> Cores | None:
    side = _SIDES[kind]
    times = {core: time for core, time in figures.get(f"{side}_time(us)", {}).items() if time >= _NANOSECOND}
    if not times:
        return None
    weights: Array = np.array(list(times.values()))

    def mean(metric: str, scale: float = 1) -> float | None:
        values = figures.get(f"{side}_{metric}")
        return (
            round(scale * float(np.average([values.get(core, 0) for core in times], weights=weights)), 4)
            if values
            else None
        )

    paths = {
        found[1].replace("_bw", ""): metric
        for metric in figures
        if metric.startswith(side) and (found := _PATH.fullmatch(metric))
    }
    return Cores(
        kind=kind,
        times_ns=[round(1000 * time) for time in times.values()],
        working=int(np.count_nonzero(weights >= _AT_WORK * weights.max())),
        pipes={pipe: ratio for name, pipe in _PIPES.items() if (ratio := mean(f"{name}_ratio")) is not None},
        # Each core's rate is over its own time.
        bandwidth_gbps={
            path: round((mean(metric[4:]) or 0) * weights.sum() / weights.max(), 1) for path, metric in paths.items()
        },
        l2_hit_rate=mean("total_hit_rate(%)", 0.01),
        conflict_share=mean("vec_total_cflt_ratio"),
    )
