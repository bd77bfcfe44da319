"""Rates that exceed what the chip can do. Each gets a diagnostic, since a count or a peak must be wrong."""

import numpy as np

from msprof_py.arrays import Array, Frame, Mask
from msprof_py.calculators.efficiency.peaks import LARGER_THAN_CACHE, Limits
from msprof_py.store.writer import Writer
from msprof_py.units import listed, shortened

_CACHE_SPEED = 4
"""The L2 cache is at most this many times as fast as the memory."""
_ASCEND_GBPS, _ASCEND_950_GBPS = 1600, 4000
_MOST_910_CORES = 25
"""Huawei publishes no bandwidth for a chip, so these are the highest that are reported for its family."""


def check_rates(work: Frame, peak_tflops: Array, limits: Limits, out: Writer) -> None:
    """Bytes that not even the cache could have served are dropped, so that no rate or saving rests on them."""

    def note(rows: Mask, text: str) -> None:
        names = listed([shortened(name, 50) for name in sorted(set(work.name[rows].tolist()))])
        out.inform("rate_above_peak", "operator_efficiency", work["count"][rows].sum(), f"{names}: {text}")

    too_many_flops = work.flops > 1000 * peak_tflops * work.total_ns
    note(too_many_flops, "by their shapes these calls ran faster than the peak, so they have no share of it.")
    memory_gbps = limits.bandwidth_gbps
    if limits.vendor == "ascend":
        memory_gbps = _ASCEND_GBPS if 0 < limits.cube_cores <= _MOST_910_CORES else _ASCEND_950_GBPS
    from_memory = memory_gbps * work.total_ns
    is_impossible = work.bytes > np.minimum(_CACHE_SPEED * from_memory, from_memory + LARGER_THAN_CACHE * work["count"])
    note(is_impossible, "these calls were too quick to have moved their whole tensors, so they have no bandwidth.")
    work.bytes[is_impossible] = np.nan
    note(work.bytes > from_memory, "these calls moved data faster than the memory can, so some came from the cache.")
