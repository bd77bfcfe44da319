"""What each chip can do. docs/efficiency.md gives the source of every figure."""

import math
import re
from dataclasses import dataclass, field, replace
from statistics import median
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Frame

FLOPS_PER_CYCLE = {"fp16": 8192, "bf16": 8192, "int8": 16384, "hf32": 4096, "fp32": 2048}
"""Of one cube unit."""
_PLATFORMS_WITHOUT_FP32_CUBE = (1, 2, 3, 4)
_FEWEST_CORES = 20
"""No training chip has fewer. If no kernel uses this many, the capture does not show how many the chip has."""
_SLOWEST_TRAINING_GBPS = 600
_LARGER_THAN_CACHE = 400e6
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
    model: str
    pattern: str
    """Searched for in the device's name, followed by its capability, multiprocessors and GiB, as in `|9.0|132|79`."""
    fp32: float | None
    tf32: float | None
    fp16: float
    fp8: float | None
    bandwidth_gbps: float
    product_reach: float = Limits.product_reach
    attention_reach: float = Limits.attention_reach


GPUS = (
    Gpu("NVIDIA V100 SXM2", r"V100-SXM2", 15.7, None, 125, None, 900),
    Gpu("NVIDIA A100 40 GB", r"A[18]00.*\|8\.0\|108\|(39|40)$", 19.5, 156, 312, None, 1600, 0.8, 0.5),
    Gpu("NVIDIA A100 80 GB", r"A[18]00.*\|8\.0\|108\|(79|80)$", 19.5, 156, 312, None, 2000, 0.8, 0.5),
    Gpu("NVIDIA H100 PCIe", r"H[18]00.*\|9\.0\|114\|", 51, 378, 756, 1513, 2000),
    Gpu("NVIDIA H100 SXM", r"H[18]00(?! NVL).*\|9\.0\|132\|", 67, 494.5, 989, 1979, 3350, 0.77, 0.42),
    Gpu("NVIDIA H200 SXM", r"\bH200(?! NVL)", 67, 494.5, 989, 1979, 4800, 0.77, 0.42),
    Gpu("NVIDIA B200", r"\bB200", None, 1125, 2250, 4500, 8000),
    Gpu("NVIDIA GB200", r"\bGB200", None, 1250, 2500, 5000, 8000),
    Gpu("NVIDIA L40S", r"\bL40S", 91.6, 183, 362, 733, 860),
    Gpu("AMD MI250, one die", r"^(?!NVIDIA).*\|9\.0\|104\|", 22.65, None, 181, None, 1640),
    Gpu("AMD MI250X, one die", r"^(?!NVIDIA).*\|9\.0\|110\|", 23.95, None, 191.5, None, 1640),
    Gpu("AMD MI300X", r"MI300X|^(AMD Radeon Graphics)?\|9\.4\|304\|19\d$", 163.4, 653.7, 1300, 2600, 5300, 0.5, 0.22),
)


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
    peaks = {"fp32": gpu.fp32, "tf32": gpu.tf32, "fp16": gpu.fp16, "fp8": gpu.fp8}
    if "V100" not in gpu.model:
        peaks |= {"bf16": gpu.fp16, "int8": gpu.fp16 * (1 if "MI250" in gpu.model else 2)}
    known = {name: peak for name, peak in peaks.items() if peak}
    limits = Limits(vendor, f"the published peaks of the {gpu.model}", known)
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
    limits = replace(limits, reachable_gbps=_streaming_gbps(work, cube_cores))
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
    """The vendor's core time is cycles / frequency / blocks x rounds of blocks, so one round gives the frequency."""
    is_vector = work.cube_cycles <= 0
    cycles, core_us = (np.where(is_vector, work[f"vector_{n}"], work[f"cube_{n}"]) for n in ("cycles", "core_us"))
    is_timed = (core_us >= 5 * work.runs) & (work.block_num > 0) & (is_vector == (work.core == "vector"))
    if not is_timed.any():
        return -1, -1, 0.0
    rate = np.where(is_timed, cycles / np.maximum(core_us * work.block_num, 1), 0)
    in_one_round = rate > 0.75 * rate.max()
    mhz = round(median(rate[in_one_round].tolist()))
    cube, vector = (int(work.block_num[in_one_round & (is_vector == side)].max(initial=0)) for side in (False, True))
    cores = max(cube, math.ceil(vector / 2))  # a chip that counts them apart has two vector cores for each cube
    return (cores, 2 * cores if work.vector_cycles.any() else -1, mhz) if cores >= _FEWEST_CORES else (-1, -1, mhz)


def _streaming_gbps(work: Frame, cube_cores: int) -> float:
    """Huawei publishes no bandwidth. So take what this capture's large elementwise kernels reach."""
    is_large = (work.kind == "elementwise") & (work.bytes > _LARGER_THAN_CACHE * work.runs) & (work.total_ns > 0)
    measured = median((work.bytes[is_large] / work.total_ns[is_large]).tolist()) if is_large.any() else math.nan
    return float(np.fmax(measured, _SLOWEST_TRAINING_GBPS if cube_cores >= _FEWEST_CORES else math.nan))
