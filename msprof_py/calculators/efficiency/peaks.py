"""What each chip can do. docs/efficiency.md names the sources."""

import math
import re
from dataclasses import dataclass, field, replace
from statistics import median
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Frame

FLOPS_PER_CYCLE = {"fp16": 8192, "bf16": 8192, "hf32": 4096, "fp32": 2048}
FLOPS_PER_CYCLE |= {"int8": 16384, "fp8": 16384, "int4": 32768, "fp4": 32768}
"""Of one cube unit, whose tiles hold twice as many values of a type half as wide."""
_PLATFORMS_WITHOUT_FP32_CUBE = (1, 2, 3, 4)
_FEWEST_CORES = 20
"""No training chip has fewer. If no kernel uses this many, the capture does not show how many the chip has."""
_SLOWEST_TRAINING_GBPS = 600
_FAST_CHIP_MHZ, _FAST_CHIP_GBPS = 1750, 1150
"""Copies were measured at this rate on a 910B3, which runs at 1,800 MHz. Chips with a lower clock reach less."""
LARGER_THAN_CACHE = 400e6
_LOWEST_MHZ = 500
"""A lower figure comes from a kernel whose blocks ran in several rounds."""
_WELL_TIMED_US = 5
"""Core times are rounded, so those of shorter kernels are used only if there are no others."""
_REACHABLE_BANDWIDTH = 0.85


@dataclass(frozen=True)
class Limits:
    """A row of `device_limits`, with its rows of `device_peaks`."""

    vendor: str | None = None
    source: str | None = None
    tflops: dict[str, float] = field(default_factory=dict)
    bandwidth_gbps: float = math.nan
    reachable_gbps: float = math.nan
    product_reach: float = 0.7
    attention_reach: float = 0.35
    cube_cores: int = -1
    vector_cores: int = -1
    core_mhz: float = math.nan

    def overridden(self, tflops: float | None, bandwidth_gbps: float | None, flops: dict[str, float]) -> "Limits":
        """`tflops` is for the type with the most `flops`. The other types keep their ratio to it, if that is known."""
        limits = self
        if tflops:
            main = max(flops, key=flops.__getitem__, default="bf16")
            ratios = {name: peak / self.tflops[main] for name, peak in self.tflops.items() if main in self.tflops}
            peaks = {name: tflops * ratios.get(name, 1) for name in (main, *flops, *ratios)}
            limits = replace(limits, tflops=peaks, source="--peak-tflops")
        if bandwidth_gbps:
            reachable = _REACHABLE_BANDWIDTH * bandwidth_gbps
            limits = replace(limits, bandwidth_gbps=bandwidth_gbps, reachable_gbps=reachable)
        return limits


class Gpu(NamedTuple):
    """Dense TFLOPS of the matrix units, or of the vector units for a type that those do not take."""

    model: str
    pattern: str
    """Searched for in the device's name, followed by its capability, multiprocessors and GiB, as in `|9.0|132|79`."""
    bandwidth_gbps: float
    tflops: dict[str, float]
    product_reach: float = Limits.product_reach
    attention_reach: float = Limits.attention_reach


def _peaks(fp16: float, **others: float) -> dict[str, float]:
    return {"fp16": fp16, "bf16": fp16, **others}


_A100 = _peaks(312, fp32=19.5, tf32=156, int8=624, int4=1248)
_HOPPER_SXM = _peaks(989, fp32=67, tf32=494.5, fp8=1979, int8=1979)
_HOPPER_NVL = _peaks(835.5, fp32=60, tf32=417.5, fp8=1670.5, int8=1670.5)
_H20 = _peaks(148, fp32=44, tf32=74, fp8=296, int8=296)
_MI300X = _peaks(1300, fp32=163.4, tf32=653.7, fp8=2600, int8=2600)
GPUS = (
    Gpu("NVIDIA V100 SXM2", r"V100-SXM2", 900, {"fp32": 15.7, "fp16": 125}),
    Gpu("NVIDIA A100 40 GB", r"A[18]00.*\|8\.0\|108\|(39|40)$", 1600, _A100, 0.8, 0.5),
    Gpu("NVIDIA A100 80 GB", r"A[18]00.*\|8\.0\|108\|(79|80)$", 2000, _A100, 0.8, 0.5),
    Gpu("NVIDIA H100 NVL", r"H[18]00 NVL", 3900, _HOPPER_NVL),
    Gpu("NVIDIA H100 PCIe", r"H[18]00.*\|9\.0\|114\|", 2000, _peaks(756, fp32=51, tf32=378, fp8=1513, int8=1513)),
    Gpu("NVIDIA H100 SXM", r"H[18]00.*\|9\.0\|132\|", 3350, _HOPPER_SXM, 0.77, 0.42),
    Gpu("NVIDIA H200 NVL", r"\bH200 NVL", 4800, _HOPPER_NVL),
    Gpu("NVIDIA H200 SXM", r"\bH200", 4800, _HOPPER_SXM, 0.77, 0.42),
    Gpu("NVIDIA H20 141 GB", r"\bH20-3e", 4800, _H20),
    Gpu("NVIDIA H20", r"\bH20\b", 4000, _H20),
    Gpu("NVIDIA B200", r"\bB200", 8000, _peaks(2250, tf32=1125, fp8=4500, int8=4500, fp6=4500, fp4=9000)),
    Gpu("NVIDIA GB200", r"\bGB200", 8000, _peaks(2500, tf32=1250, fp8=5000, int8=5000, fp6=5000, fp4=10000)),
    Gpu("NVIDIA B300", r"\bB300", 8000, _peaks(2250, tf32=1125, fp8=4500, fp6=4500, fp4=13500)),
    Gpu("NVIDIA GB300", r"\bGB300", 8000, _peaks(2500, tf32=1250, fp8=5000, fp6=5000, fp4=15000)),
    Gpu("NVIDIA L40S", r"\bL40S", 860, _peaks(362, fp32=91.6, tf32=183, fp8=733, int8=733)),
    Gpu("AMD MI250, one die", r"^(?!NVIDIA).*\|9\.0\|104\|", 1640, _peaks(181, fp32=45.3, int8=181)),
    Gpu("AMD MI250X, one die", r"^(?!NVIDIA).*\|9\.0\|110\|", 1640, _peaks(191.5, fp32=47.9, int8=191.5)),
    Gpu("AMD MI300X", r"MI300X|^(AMD Radeon Graphics)?\|9\.4\|304\|19\d$", 5300, _MI300X, 0.5, 0.22),
)
"""The first that matches applies."""


def gpu_limits(name: str | None, properties: SimpleNamespace | None) -> Limits:
    """ROCm often gives no useful name, so a chip is also known by its properties."""
    text = name or ""
    if properties:
        gib = round(properties.memory_bytes / 2**30)
        text += f"|{properties.compute_major}.{properties.compute_minor}|{properties.multiprocessors}|{gib}"
    gpu = next((gpu for gpu in GPUS if re.search(gpu.pattern, text)), None)
    vendor = "nvidia" if re.search("NVIDIA|Tesla", gpu.model if gpu else text) else None
    vendor = "amd" if "AMD" in (gpu.model if gpu else text) else vendor
    if gpu is None:
        return Limits(vendor)
    limits = Limits(vendor, f"the published peaks of the {gpu.model}", gpu.tflops)
    limits = replace(limits, product_reach=gpu.product_reach, attention_reach=gpu.attention_reach)
    return limits.overridden(None, gpu.bandwidth_gbps, {})


def ascend_limits(device: SimpleNamespace | None, work: Frame, highest_mhz: float) -> Limits:
    """From the dump's own description of the chip or, where an export has none, from the counters of `work`."""
    if device and device.cube_cores > 0 and device.core_mhz > 0:
        cube_cores, vector_cores, mhz = device.cube_cores, device.vector_cores, max(device.core_mhz, highest_mhz)
        origin = "the dump"
    else:
        cube_cores, vector_cores, mhz = _chip_from_counters(work)
        mhz, origin = max(mhz, highest_mhz) or math.nan, "the counters"
    limits = Limits("ascend", product_reach=0.8, attention_reach=0.3, core_mhz=mhz)
    limits = replace(limits, reachable_gbps=_streaming_gbps(work, cube_cores, mhz))
    if cube_cores <= 0:
        return limits
    is_old = device is not None and device.platform in _PLATFORMS_WITHOUT_FP32_CUBE
    rates = {name: rate for name, rate in FLOPS_PER_CYCLE.items() if not is_old or name in ("fp16", "int8")}
    return replace(
        limits,
        source=f"{cube_cores} AI Core{'s' * (cube_cores > 1)} at {mhz:,.0f} MHz, according to {origin}",
        tflops={name: cube_cores * mhz * rate / 1e6 for name, rate in rates.items()},
        cube_cores=cube_cores,
        vector_cores=vector_cores,
    )


def _chip_from_counters(work: Frame) -> tuple[int, int, float]:
    """The vendor's core time is cycles / frequency / blocks x rounds of blocks, so one round gives the frequency.

    The number of cores follows from `cube_utilization`. Without it, the most blocks that ran in one round stand for it.
    """
    is_vector = work.cube_cycles <= 0
    cycles, core_us = (np.where(is_vector, work[f"vector_{n}"], work[f"cube_{n}"]) for n in ("cycles", "core_us"))
    rate = cycles / np.maximum(core_us * work.block_num, 1e-3)
    is_timed = (work.block_num > 0) & (is_vector == (work.core == "vector")) & (rate > _LOWEST_MHZ) & (core_us > 0)
    if not is_timed.any():
        return -1, -1, 0.0
    call_us = core_us / work.runs
    is_timed &= call_us >= min(_WELL_TIMED_US, call_us[is_timed].max())
    in_one_round = is_timed & (rate > 0.75 * rate[is_timed].max())
    mhz = round(median(rate[in_one_round].tolist()))
    cube, vector = (int(work.block_num[in_one_round & (is_vector == side)].max(initial=0)) for side in (False, True))
    cores = max(cube, math.ceil(vector / 2))  # a chip that counts them apart has two vector cores for each cube
    if (stated := _cores_by_utilisation(work, mhz)) >= cores:
        cores = stated
    elif cores < _FEWEST_CORES:
        return -1, -1, mhz
    return cores, 2 * cores if work.vector_cycles.any() else -1, mhz


def _cores_by_utilisation(work: Frame, mhz: float) -> int:
    """0 if the capture has no `cube_utilization`, or if it does not come to a whole number of cores."""
    is_stated = work.all_cores_ns > 0
    cores = 1000 * work.cube_cycles[is_stated].sum() / max(mhz * work.all_cores_ns[is_stated].sum(), 1)
    return round(cores) if abs(cores - round(cores)) < 0.25 else 0


def _streaming_gbps(work: Frame, cube_cores: int, mhz: float) -> float:
    """Huawei publishes no bandwidth. So take what this capture's large elementwise kernels reach, or such a chip's."""
    is_large = (work.kind == "elementwise") & (work.bytes > LARGER_THAN_CACHE * work.runs) & (work.total_ns > 0)
    measured = median((work.bytes[is_large] / work.total_ns[is_large]).tolist()) if is_large.any() else math.nan
    usual = _FAST_CHIP_GBPS if mhz >= _FAST_CHIP_MHZ else _SLOWEST_TRAINING_GBPS
    return float(np.fmax(measured, usual if cube_cores >= _FEWEST_CORES else math.nan))
