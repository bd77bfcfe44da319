"""Where the time of a run, or of the chosen part of it, went."""

import msgspec
import numpy as np

from msprof_py.arrays import Frame, order_by, run_starts
from msprof_py.intervals import Intervals, merge
from msprof_py.results.model import Device, Job, Rank
from msprof_py.shown import Rows
from msprof_py.store.schema import analysed, cluster

FIGURES = tuple(column.name for column in analysed.breakdown_columns())


class Breakdown(msgspec.Struct):
    """The whole run, or the windows of the chosen steps. Time that several steps share counts once."""

    steps: int
    mean_step_ns: int
    """The mean length of a step's window, which leaves out the time between steps."""
    span_ns: int
    compute_ns: int
    communication_ns: int
    overlap_ns: int
    exposed_communication_ns: int
    free_ns: int
    margin_ns: int
    memory_ns: int
    launch_wait_ns: int


class DeviceTime(Breakdown):
    """Device -1 is the host."""

    device_id: int
    name: str | None


class RankTime(Breakdown):
    """A rank's busiest device. `wait_ns` and `delay_ns` are None if no collective was matched."""

    rank_id: int
    hostname: str | None
    bubble_ns: int
    wait_ns: int | None
    """How long it waited in collectives for the last rank to arrive."""
    delay_ns: int | None
    """How long it kept a peer waiting through its own fault."""


def device_times(rank: Rank) -> Rows[DeviceTime]:
    runs, steps = rank.columns(analysed.run_breakdown), rank.columns(analysed.step_breakdown)
    return Rows(
        DeviceTime(
            **_figures(rank, device, runs.take(runs.device_id == device.device_id), own),
            device_id=device.device_id,
            name=device.name,
        )
        for device in rank.devices
        if (own := steps.take(steps.device_id == device.device_id)).length
    )


def rank_times(job: Job) -> Rows[RankTime]:
    """From the job tables, so that a thousand ranks do not mean a thousand files."""
    runs, steps = _by_rank(job.columns(cluster.rank_breakdown)), _by_rank(job.columns(cluster.step_breakdown))
    waits = {
        row["rank_id"]: (row["wait_ns"], row["delay_ns"])
        for row in job.query(
            """SELECT rank_id, sum(wait_ns) AS wait_ns, sum(delay_ns) AS delay_ns FROM step_delays
               WHERE job_id = :job AND chosen_step(index_id) GROUP BY rank_id"""
        )
    }
    times: Rows[RankTime] = Rows()
    for rank in (rank for rank in job.ranks if rank.rank_id in steps):
        run, own = runs[rank.rank_id], steps[rank.rank_id]
        figures = _figures(rank, None, run, own)
        bubble_ns = min(int((own if job.step_range else run).bubble_ns.sum()), figures["exposed_communication_ns"])
        wait_ns, delay_ns = waits.get(rank.rank_id, (None, None))
        ids = {"rank_id": rank.rank_id, "bubble_ns": bubble_ns}
        times.append(RankTime(**figures, **ids, hostname=rank.hostname, wait_ns=wait_ns, delay_ns=delay_ns))
    return times


def _by_rank(rows: Frame) -> dict[int, Frame]:
    order = order_by(rows.rank_id)
    parts = np.split(order, np.flatnonzero(run_starts(rows.rank_id[order])))[1:]
    return {int(rows.rank_id[part[0]]): rows.take(part) for part in parts}


def _figures(rank: Rank, device: Device | None, run: Frame, steps: Frame) -> dict[str, int]:
    """Stored figures add up unless steps overlap or a window cuts them. Only then are the tasks read."""
    rows, window = steps if rank.job.selection.steps else run, rank.job.window
    if window or rows.length > 1:
        edges = (rows.start_ns, rows.end_ns)
        union = merge(Intervals(*(np.clip(edge, *window) if window else edge for edge in edges)))
        if union.total != rows.span_ns.sum() and (device := device or rank.device):
            rows = device.lanes().breakdown(*union)
    sums = {name: int(rows[name].sum()) for name in FIGURES}
    return {"steps": steps.length, "mean_step_ns": int(steps.span_ns.sum()) // steps.length, **sums}
