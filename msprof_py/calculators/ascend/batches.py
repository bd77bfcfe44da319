"""Task ids have 16 bits and wrap. A batch id counts the wraps, from the flip records of the same side."""

from typing import Literal

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, neighbours, occurrence, pick

_STREAM_DESTROYED = 0xFFFF


def number_batches(tasks: Frame, time: Ints, flips: Frame, side: Literal["host", "device"]) -> Ints:
    flips = flips.take(flips.side == side)
    if not flips.length:
        return np.zeros(len(time), np.int64)
    streams = [flips.device_id, flips.stream_id]
    before, after = neighbours(
        streams, flips.time_ns, [tasks.device_id, tasks.stream_id], time, "left" if side == "host" else "right"
    )
    batch = pick(occurrence(streams, flips.time_ns) + 1, before, 0)
    # Other threads may take the first new ids before the flip is logged: the unbroken run of low ids just before it.
    is_low = tasks.task_id < pick(np.where(flips.flip_num == _STREAM_DESTROYED, 0, flips.task_id), after, 0)
    if is_low.any():
        last_high = np.full(flips.length + 1, NULL)
        np.maximum.at(last_high, after[~is_low], time[~is_low])
        batch += is_low & (time > last_high[after])
    return batch
