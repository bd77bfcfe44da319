"""Task ids have 16 bits and wrap. A batch id counts the wraps, from the flip records of the same side."""

from collections.abc import Iterable
from itertools import chain
from typing import Literal

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, neighbours, occurrence, pick
from msprof_py.calculators.ascend.ai_cpu_streams import IDS
from msprof_py.stages import Calculator
from msprof_py.store.schema import ascend, hardware
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_STREAM_DESTROYED = 0xFFFF


class Batches(Calculator):
    """Works out when each batch began. That is at its flip record, or a little before."""

    reads = (ascend.task_flips, ascend.host_tasks, hardware.device_tasks, hardware.ai_cpu_tasks)
    writes = (ascend.batch_starts,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        flips = view.columns(ascend.task_flips)
        host, device = flips.take(flips.side == "host"), flips.take(flips.side == "device")
        host["time_ns"] += 1  # a host task at the very time of a flip came before it
        runs = chain(*(view.blocks(table, *IDS, "start_ns") for table in self.reads[2:]))
        for own, tasks in (
            (host, view.blocks(ascend.host_tasks, *IDS, "time_ns")),
            (device, (Frame(block, time_ns=block.start_ns) for block in runs)),
        ):
            out.write(ascend.batch_starts, **own.only("side", "device_id", "stream_id"), time_ns=_starts(own, tasks))


def _starts(flips: Frame, blocks: Iterable[Frame]) -> Ints:
    """Other threads may take the first new ids before the flip is logged: the run of low ids just before it."""
    flip_id = np.where(flips.flip_num == _STREAM_DESTROYED, 0, flips.task_id)
    if not flip_id.any():
        return flips.time_ns
    streams = [flips.device_id, flips.stream_id]
    after_last_high = pick(flips.time_ns, neighbours(streams, flips.time_ns, streams, flips.time_ns, "left")[0], 0)
    for tasks in blocks:
        _, flip = neighbours(streams, flips.time_ns, [tasks.device_id, tasks.stream_id], tasks.time_ns)
        is_high = (flip != NULL) & (tasks.task_id >= flip_id[flip])
        np.maximum.at(after_last_high, flip[is_high], tasks.time_ns[is_high] + 1)
    return np.where(flip_id > 0, after_last_high, flips.time_ns)


def number_batches(tasks: Frame, time: Ints, view: ViewModel, side: Literal["host", "device"]) -> Ints:
    starts = view.columns(ascend.batch_starts, mask=view.column(ascend.batch_starts, "side") == side)
    streams = [starts.device_id, starts.stream_id]
    latest, _ = neighbours(streams, starts.time_ns, [tasks.device_id, tasks.stream_id], time)
    return pick(occurrence(streams, starts.time_ns) + 1, latest, 0)
