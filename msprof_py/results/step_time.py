"""The typical step, by a stopwatch."""

from collections.abc import Iterable
from statistics import median
from typing import TYPE_CHECKING

import msgspec

from msprof_py.shown import Rows

if TYPE_CHECKING:
    from msprof_py.results.model import Job

_PARTS = (
    "compute_ns",
    "exposed_communication_ns",
    "communication_ns",
    "memory_ns",
    "launch_wait_ns",
    "bubble_ns",
    "margin_ns",
)
_MAD_TO_DEVIATION = 1.4826


class Period(msgspec.Struct):
    """One step, as a mean over the ranks. Compute, exposed communication and free time add up to `period_ns`."""

    model_id: int
    index_id: int
    period_ns: int
    compute_ns: int
    exposed_communication_ns: int
    communication_ns: int
    memory_ns: int
    launch_wait_ns: int
    bubble_ns: int
    margin_ns: int
    free_ns: int = 0

    def __post_init__(self) -> None:
        self.free_ns = max(self.period_ns - self.compute_ns - self.exposed_communication_ns, 0)


class StepTime(Period, kw_only=True):
    """The step of median length; of an even number, the mean of the middle two."""

    steps: int
    damaged_steps: int
    """How many of them lost records on some rank. Unless most did, the median is of the others."""
    marked: bool
    """False if the capture has no steps, so that the whole run stands for one."""
    min_ns: int
    max_ns: int
    spread_ns: int
    """How far steps usually lie from the median: a standard deviation that outliers do not move."""


def periods(job: "Job") -> Rows[Period]:
    """The chosen steps, in order. Where several graphs run, those of the graph that takes the most time."""
    means = ", ".join(f"sum({name}) / count(*) AS {name}" for name in _PARTS)
    chosen = "job_id = :job AND chosen_step(index_id) AND chosen_rank(rank_id)"
    return job.select(
        Period,
        f"""SELECT model_id, index_id, sum(span_ns) / count(*) AS period_ns, {means} FROM period_breakdown
            WHERE {chosen} AND model_id = (
                SELECT model_id FROM period_breakdown WHERE {chosen} GROUP BY 1 ORDER BY sum(span_ns) DESC LIMIT 1)
            GROUP BY index_id ORDER BY index_id""",
    )


def typical_step(job: "Job") -> StepTime | None:
    if not (every := sorted(periods(job), key=lambda step: step.period_ns)):
        return None
    rows = job.query(
        "SELECT DISTINCT model_id, index_id FROM damaged_steps WHERE job_id = :job AND chosen_rank(rank_id)"
    )
    damaged = {(row["model_id"], row["index_id"]) for row in rows}
    sound = [step for step in every if (step.model_id, step.index_id) not in damaged]
    steps = sound if 2 * len(sound) >= len(every) else every
    low = steps[(len(steps) - 1) // 2]
    return StepTime(
        model_id=low.model_id,
        index_id=low.index_id,
        **median_figures(steps),
        steps=len(every),
        damaged_steps=len(every) - len(sound),
        marked=len(every) > 1 or low.index_id != 0 or _is_marked(job),
        min_ns=every[0].period_ns,
        max_ns=every[-1].period_ns,
    )


def median_figures(steps: Iterable[Period]) -> dict[str, int]:
    """The period and the parts of the median step, and the `spread_ns` of the steps around it."""
    ordered = sorted(steps, key=lambda step: step.period_ns)
    low, high = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    middle = {name: (getattr(low, name) + getattr(high, name)) // 2 for name in ("period_ns", *_PARTS)}
    deviation = median(abs(step.period_ns - middle["period_ns"]) for step in ordered)
    return middle | {"spread_ns": round(_MAD_TO_DEVIATION * deviation)}


def _is_marked(job: "Job") -> bool:
    """A lone step 0 may be a real one."""
    marks = "SELECT 1 FROM host_steps UNION ALL SELECT 1 FROM iterations LIMIT 1"
    return any(rank.database.is_file() and rank.query(marks) for rank in job.ranks[:1])
