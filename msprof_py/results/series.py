"""Figures that are drawn rather than listed: every rank in every step, the links, and memory over time."""

import msgspec
import numpy as np

from msprof_py.arrays import Frame, match, order_by, pick, run_starts
from msprof_py.results.model import Job, Rank
from msprof_py.shown import Rows
from msprof_py.store.schema import cluster, resources

_MEMORY_BINS = 600


class Link(msgspec.Struct):
    """Over the whole run. Where the receiver is not known, `dst_group_rank` is its number within the group."""

    src_rank: int
    dst_rank: int | None
    dst_group_rank: int | None
    group_id: str | None
    transport: str
    transfers: int
    bytes: int
    duration_ns: int
    bandwidth_gbps: float | None
    typical_gbps: float | None
    slow: bool


def rank_steps(job: Job) -> Frame:
    """A row for each chosen rank in each chosen step of the job's main graph.

    `wait_ns` is how long the rank waited for its peers, and `delay_ns` how long it kept them waiting.
    """
    graph, keys = f"model_id = {job.step.model_id:d}" if job.step else "0", ("rank_id", "index_id")
    times = ("start_ns", "end_ns", "span_ns", "compute_ns", "exposed_communication_ns", "free_ns")
    steps = job.columns(cluster.period_breakdown, *keys, *times, where=graph)
    delays = job.columns(cluster.step_delays, *keys, "wait_ns", "delay_ns", where=graph)
    rows = match([delays[key] for key in keys], [steps[key] for key in keys])
    return Frame(steps, **{name: pick(delays[name], rows, 0).clip(0) for name in ("wait_ns", "delay_ns")})


def links(job: Job) -> Rows[Link]:
    """Between devices. The slow ones come first, then those that moved the most."""
    return job.select(
        Link,
        f"""SELECT {", ".join(Link.__struct_fields__)} FROM links WHERE job_id = :job AND chosen_rank(src_rank)
            AND transport != 'LOCAL' AND bytes > 0 ORDER BY slow DESC, bytes DESC, src_rank, dst_rank""",
    )


def memory_over_time(rank: Rank, device_id: int, kind: str) -> Frame:
    """time_ns and bytes. Of each stretch of time only the highest and the last sample stay, so no peak is lost."""
    memory = resources.memory
    chosen = (memory.c.device_id == device_id) & (memory.c.kind == kind)
    if rank.host_window:
        chosen &= memory.c.time_ns.between(*rank.host_window)
    samples = rank.view.columns(memory, "time_ns", "bytes", where=chosen)
    samples = samples.take(np.argsort(samples.time_ns, kind="stable"))
    elapsed = samples.time_ns - samples.time_ns[0]
    stretch = elapsed // (elapsed[-1] // _MEMORY_BINS + 1)
    ends = np.roll(run_starts(stretch), -1)
    highest = order_by(stretch, then=samples.bytes)[ends]
    return samples.take(np.union1d(np.append(0, highest), np.flatnonzero(ends)))
