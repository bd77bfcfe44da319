"""Where the time of a run, or of the chosen part of it, went."""

from collections.abc import Sequence

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Frame, split_by
from msprof_py.arrays.intervals import Intervals, merge
from msprof_py.results.model import Device, Job, Rank
from msprof_py.results.steps import main_phase
from msprof_py.store.schema import analysed, cluster
from msprof_py.vocabulary.rows import Rows

FIGURES = tuple(column.name for column in analysed.breakdown_columns())


class Breakdown(msgspec.Struct):
    """The whole run, or the chosen steps by a stopwatch, or the chosen window."""

    steps: int
    mean_step_ns: int
    """By a stopwatch, and of the phase that the typical step is of."""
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
    """A rank's busiest device. `wait_ns` and `delay_ns` are of whole steps, and None where they are not known."""

    rank_id: int
    hostname: str | None
    bubble_ns: int
    wait_ns: int | None
    """How long it waited in collectives for the last rank to arrive."""
    delay_ns: int | None
    """How long it kept a peer waiting through its own fault."""


def device_times(rank: Rank) -> Rows[DeviceTime]:
    runs, steps = rank.columns(analysed.run_breakdown), rank.columns(analysed.period_breakdown)
    times: Rows[DeviceTime] = Rows()
    for device in rank.devices:
        run, own = (rows.take(rows.device_id == device.device_id) for rows in (runs, steps))
        counted = rank.job.step_table.take(rank.job.step_table.rank_id == rank.rank_id)
        counted = counted if device is rank.device else Frame(own, period_ns=own.span_ns, phase=np.zeros(own.length))
        if figures := _figures(rank, device, run, own, counted):
            times.append(DeviceTime(**figures, device_id=device.device_id, name=device.name))
    return times


def rank_times(job: Job) -> Rows[RankTime]:
    """From the job tables, so that a thousand ranks do not mean a thousand files."""
    runs, steps = _by_rank(job.columns(cluster.rank_breakdown)), _by_rank(job.step_table)
    times: Rows[RankTime] = Rows()
    for rank in (rank for rank in job.ranks if rank.rank_id in runs):
        run, own = runs[rank.rank_id], steps.get(rank.rank_id) or job.step_table.take(slice(0))
        chosen = Frame(own, span_ns=own.period_ns, overlap_ns=own.communication_ns - own.exposed_communication_ns)
        if not (figures := _figures(rank, None, run, chosen, own)):
            continue
        bubble_ns = min(int((own if job.step_range else run).bubble_ns.sum()), figures["exposed_communication_ns"])
        is_known = bool((own.wait_ns != NULL).any())
        times.append(
            RankTime(
                **figures,
                rank_id=rank.rank_id,
                hostname=rank.hostname,
                bubble_ns=bubble_ns,
                wait_ns=min(int(own.wait_ns.clip(0).sum()), figures["communication_ns"]) if is_known else None,
                delay_ns=int(own.delay_ns.sum()) if is_known else None,
            )
        )
    return times


def mean_breakdown(times: Sequence[Breakdown]) -> Breakdown:
    mean = Breakdown(
        *(sum(getattr(time, name) for time in times) // len(times) for name in Breakdown.__struct_fields__)
    )
    mean.free_ns = mean.span_ns - mean.compute_ns - mean.exposed_communication_ns
    return mean


def _by_rank(rows: Frame) -> dict[int, Frame]:
    return {int(rows.rank_id[part[0]]): rows.take(part) for part in split_by(rows.rank_id)}


def _figures(rank: Rank, device: Device | None, run: Frame, steps: Frame, counted: Frame) -> dict[str, int] | None:
    """Stored figures add up unless a window cuts them. Only then are the tasks read."""
    job = rank.job
    rows = steps if job.asked_steps else run
    if job.window:
        rows = (
            Frame(start_ns=rank.steps.period_start_ns, end_ns=rank.steps.period_start_ns + rank.steps.period_ns)
            if job.asked_steps
            else run
        )
        union = merge(Intervals(*(np.clip(edge, *job.window) for edge in (rows.start_ns, rows.end_ns))))
        if not len(union.start) or not rank.has_kernels or not (device := device or rank.device):
            return None
        rows = device.breakdown(*union)
    if not rows.length:
        return None
    usual = main_phase(counted)
    mean_ns = int(usual.period_ns.sum()) // usual.length if usual.length else 0
    sums = {name: int(rows[name].sum()) for name in FIGURES}
    sums["free_ns"] = max(
        sums["span_ns"] - sums["compute_ns"] - sums["exposed_communication_ns"], 0
    )  # totals are rounded
    return {"steps": counted.length, "mean_step_ns": mean_ns, **sums}
