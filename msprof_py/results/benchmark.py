"""A capture of a few kernels as a benchmark: the median call of each kernel and shape."""

from collections import defaultdict
from typing import Any, NamedTuple

from msprof_py.arrays import median, robust_spread
from msprof_py.results import program
from msprof_py.results.model import Job
from msprof_py.results.serving import has_found_steps
from msprof_py.vocabulary.kernel_names import makes_inputs

_FEW_NAMES, _MOST_NAMES = 3, 12
"""A program with more kinds of kernel than the first is a benchmark only if it makes up its inputs."""
_MOST_CALLS = 50_000
_PIPES = {
    "cube": "mac",
    "vector": "vec",
    "scalar": "scalar",
    "mte1": "mte1",
    "mte2": "mte2",
    "mte3": "mte3",
    "fixpipe": "fixpipe",
}


class Calls(NamedTuple):
    name: str
    shapes: str | None
    calls: int
    median_ns: float
    spread_ns: float
    pipes_ns: dict[str, float]
    """For how long each pipe is busy in a median call."""


def benchmark_calls(job: Job) -> list[Calls]:
    """In the order of their first calls. Empty unless the job is one device that runs a few kernels, with no step
    marks."""
    step = job.step
    if len(job.readable_ranks) != 1 or not step or step.communication_ns or (step.marked and not has_found_steps(job)):
        return []
    [rank] = job.readable_ranks
    sql = (
        "SELECT DISTINCT name FROM name_times JOIN operators o ON o.id = operator_id WHERE category = 'compute' "
        "LIMIT 100"
    )
    names = [row["name"] for row in rank.query(sql)]
    own = [name for name in names if not makes_inputs(name)] or names
    is_model = program.has_backward(rank) and program.has_framework(rank)
    if is_model or len(own) > (_FEW_NAMES if own == names else _MOST_NAMES) or job.window:
        return []
    runs: dict[Any, list[Any]] = defaultdict(list)
    ratios = ", ".join(f"{column}_ratio" for column in _PIPES.values())
    chosen = "chosen_step(index_id)" if job.asked_steps else "1"
    sql = (
        f"SELECT name, input_shapes, duration_ns, {ratios} FROM kernels WHERE own_device(device_id) AND {chosen} "
        "LIMIT :most"
    )
    for name, shapes, *figures in (row.values() for row in rank.query(sql, most=_MOST_CALLS)):
        if name in own:
            runs[name, shapes].append(figures)
    return [_calls(name, shapes, rows) for (name, shapes), rows in runs.items()]


def _calls(name: str, shapes: str | None, rows: list[list[float]]) -> Calls:
    times, *ratios = zip(*(rows[1:] if len(rows) > 2 else rows), strict=True)  # the first is warm-up
    pipes = {pipe: median(own) * median(times) for pipe, own in zip(_PIPES, ratios, strict=True) if None not in own}
    return Calls(name, shapes, len(rows), median(times), robust_spread(times), pipes)
