"""The PMU metrics of each group, as weights on the events that they add up."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple

from msprof_py.store.schema.hardware import WEIGHTS

WIDE_PLATFORMS = (15, 16)
"""The 950 has ten counters and other events, and its records say how long the cores ran."""
_SPLIT_CORE_PLATFORMS = (5, *WIDE_PLATFORMS)
"""They have cube and vector cores apart, and a set of columns for each."""
_UNUSED_ON_ONE_CORE = ("l2_read_bw(GB/s)", "l2_write_bw(GB/s)", "ub_read_bw_mte(GB/s)", "ub_write_bw_mte(GB/s)")
_OWN_WEIGHTS = {
    **{platform: {"vector_fops": {0x4E: 16, 0x4F: 16}} for platform in (2, 3, 4)},
    5: {
        "l1_write_bw(GB/s)": {0x32: 128},
        "l0b_read_bw(GB/s)": {0x21: 512},
        "l0c_read_bw_cube(GB/s)": {0x28: 1024},
        "l0c_write_bw_cube(GB/s)": {0x2A: 1024},
    },
}
"""By platform, where its units are narrower or wider than those of GROUPS."""


class Metric(NamedTuple):
    name: str
    kind: str
    weights: dict[int, float]
    cores: str = "cv"
    """The cores that have the unit, where they are apart: `c` for cube, `v` for vector."""
    divisor: int | None = None
    is_bandwidth: bool = False


def ratio(name: str, cores: str, *events: int) -> list[Metric]:
    return [Metric(f"{name}_ratio", "ratio", dict.fromkeys(events, 1), cores)]


def pipe(name: str, cores: str, *events: int) -> list[Metric]:
    return [Metric(f"{name}_time(us)", "time", dict.fromkeys(events, 1), cores), *ratio(name, cores, *events)]


def bandwidth(name: str, cores: str, bytes_per_count: int, *events: int) -> list[Metric]:
    return [Metric(f"{name}(GB/s)", "ratio", dict.fromkeys(events, bytes_per_count), cores, is_bandwidth=True)]


def count(name: str, weights: dict[int, float], cores: str = "cv") -> list[Metric]:
    return [Metric(name, "count", weights, cores)]


_ICACHE = [Metric("icache_miss_rate", "rate", {0x55: 1}, divisor=0x54)]
_L2_EVENTS = ("write_cache", "r0_read_cache", "r1_read_cache")
GROUPS = {
    "PipeUtilization": [
        *pipe("vec", "v", 0x8),
        *pipe("mac", "c", 0xA),
        *pipe("scalar", "cv", 0x9),
        *pipe("mte1", "c", 0xB),
        *pipe("mte2", "cv", 0xC),
        *pipe("mte3", "cv", 0xD),
        *_ICACHE,
    ],
    "PipeUtilizationExct": [
        *pipe("mac", "c", 0x416, 0x417),
        *pipe("scalar", "cv", 0x9),
        *pipe("mte1", "c", 0x302),
        *pipe("mte2", "cv", 0xC),
        *pipe("fixpipe", "c", 0x303),
        *_ICACHE,
    ],
    "PipelineExecuteUtilization": [
        *pipe("vec_exe", "v", 0x12C),
        *pipe("mac_exe", "c", 0x49, 0x4A),
        *pipe("scalar_exe", "cv", 0x9),
        *pipe("mte1_exe", "c", 0x302),
        *pipe("mte2_exe", "cv", 0xC),
        *pipe("mte3_exe", "cv", 0xD),
        *pipe("fixpipe_exe", "c", 0x303),
    ],
    "ArithmeticUtilization": [
        *ratio("mac_fp16", "c", 0x49),
        *ratio("mac_int8", "c", 0x4A),
        *ratio("vec_fp32", "v", 0x4B),
        *ratio("vec_fp16", "v", 0x4C, 0x4D),
        *ratio("vec_int32", "v", 0x4E),
        *ratio("vec_misc", "v", 0x4F),
        *count("cube_fops", {0x49: 8192, 0x4A: 16384}, "c"),
        *count("vector_fops", {0x4C: 128, 0x4D: 64, 0x4B: 64, 0x4E: 64, 0x4F: 32}, "v"),
    ],
    "ResourceConflictRatio": [
        *ratio("vec_bankgroup_cflt", "v", 0x64),
        *ratio("vec_bank_cflt", "v", 0x65),
        *ratio("vec_resc_cflt", "v", 0x66),
    ],
    "Memory": [
        *bandwidth("ub_read_bw", "v", 128, 0x15),
        *bandwidth("ub_write_bw", "v", 128, 0x16),
        *bandwidth("l1_read_bw", "c", 512, 0x31),
        *bandwidth("l1_write_bw", "c", 256, 0x32),
        *bandwidth("main_mem_read_bw", "cv", 8, 0x12),
        *bandwidth("main_mem_write_bw", "cv", 8, 0x13),
        *bandwidth("l2_read_bw", "cv", 256, 0xF),
        *bandwidth("l2_write_bw", "cv", 256, 0x10),
    ],
    "MemoryL0": [
        *bandwidth("l0a_read_bw", "c", 512, 0x1B),
        *bandwidth("l0a_write_bw", "c", 512, 0x1C),
        *bandwidth("l0b_read_bw", "c", 256, 0x21),
        *bandwidth("l0b_write_bw", "c", 256, 0x22),
        *bandwidth("l0c_read_bw", "v", 256, 0x27),
        *bandwidth("l0c_write_bw", "v", 256, 0x29),
        *bandwidth("l0c_read_bw_cube", "c", 256, 0x28),
        *bandwidth("l0c_write_bw_cube", "c", 256, 0x2A),
    ],
    "MemoryUB": [
        *bandwidth("ub_read_bw_mte", "", 16, 0x3D, 0x1A5),
        *bandwidth("ub_write_bw_mte", "", 16, 0x3E, 0x1A6),
        *bandwidth("ub_read_bw_vector", "v", 32, 0x43, 0x17F, 0x180),
        *bandwidth("ub_write_bw_vector", "v", 32, 0x44, 0x191),
        *bandwidth("ub_read_bw_scalar", "cv", 16, 0x37),
        *bandwidth("ub_write_bw_scalar", "cv", 16, 0x38),
    ],
    "L2Cache": [
        Metric(f"{access}_{outcome}", "count", {0x500 + 4 * row + 2 * column: 1})
        for row, access in enumerate(_L2_EVENTS)
        for column, outcome in enumerate(("hit", "miss_allocate"))
    ],
    "MemoryAccess": [
        *count("read_main_memory_datas(KB)", {0x50D: 1 / 8, 0x50E: 1 / 8}),
        *count("write_main_memory_datas(KB)", {0x50C: 1 / 8}),
        *count("GM_to_L1_datas(KB)", {0x32: 1 / 4, 0x206: -1 / 4}),
        *count("L0C_to_L1_datas(KB)", {0x206: 1 / 8}),
        *count("L0C_to_GM_datas(KB)", {0x20C: 1 / 8, 0x206: -1 / 8}),
        *count("GM_to_UB_datas(KB)", {0x3E: 1 / 8}),
        *count("UB_to_GM_datas(KB)", {0x3D: 1 / 8}),
    ],
}
WIDE_GROUPS = {
    "PipeUtilization": [
        *pipe("vec", "v", 0x501),
        *pipe("mac", "c", 0x301),
        *pipe("scalar", "cv", 0x1),
        *pipe("mte1", "c", 0x701),
        *pipe("mte2", "cv", 0x202),
        *pipe("mte3", "cv", 0x203),
        *pipe("fixpipe", "c", 0x714),
        Metric("icache_miss_rate", "rate", {0x35: 1}, divisor=0x34),
    ],
    "ArithmeticUtilization": [
        *ratio("mac_fp16", "c", 0x323),
        *ratio("mac_int8", "c", 0x324),
        *count("cube_fops", {0x323: 8192, 0x324: 16384}, "c"),
    ],
    "ResourceConflictRatio": [
        *ratio("vec_bank_cflt", "v", 0x540, 0x556),
        Metric("vec_resc_cflt_ratio", "rate", {0x528: 1}, "v", divisor=0x502),
    ],
    "Memory": [
        Metric("ub_read_bw(GB/s)", "ratio", {0x56F: 128, 0x571: 32}, "v", is_bandwidth=True),
        *bandwidth("ub_write_bw", "v", 128, 0x570),
        *bandwidth("l1_read_bw", "c", 512, 0x707),
        *bandwidth("l1_write_bw", "c", 256, 0x709),
        *bandwidth("main_mem_read_bw", "cv", 8, 0x400),
        *bandwidth("main_mem_write_bw", "cv", 8, 0x401),
    ],
    "MemoryL0": [
        *bandwidth("l0a_read_bw", "c", 512, 0x304),
        *bandwidth("l0a_write_bw", "c", 512, 0x703),
        *bandwidth("l0b_read_bw", "c", 256, 0x306),
        *bandwidth("l0b_write_bw", "c", 256, 0x705),
        *bandwidth("l0c_read_bw", "v", 256, 0x712),
        *bandwidth("l0c_read_bw_cube", "c", 256, 0x30A),
        *bandwidth("l0c_write_bw_cube", "c", 256, 0x308),
    ],
    "MemoryUB": [
        *bandwidth("ub_read_bw_mte", "", 16, 0x204),
        *bandwidth("ub_write_bw_mte", "", 16, 0x206),
        *bandwidth("ub_read_bw_vector", "v", 32, 0x571),
        *bandwidth("ub_write_bw_vector", "v", 32, 0x572),
        *bandwidth("ub_read_bw_scalar", "cv", 16, 0x3),
        *bandwidth("ub_write_bw_scalar", "cv", 16, 0x5),
        *bandwidth("fixp2ub_write_bw", "cv", 256, 0x70C),
    ],
    "L2Cache": [
        Metric(f"{access}_local_l2_{outcome}", "count", {first + offset: 1})
        for access, first in (("read", 0x424), ("write", 0x42A))
        for offset, outcome in enumerate(("hit", "miss", "victim"))
    ],
}


def formulas(device: SimpleNamespace, is_vector: bool) -> Iterator[dict[str, object]]:
    """The rows of `pmu_formulas` for one kind of core. A custom or unknown group gives the raw counts."""
    group, listed = (
        (device.vector_group, device.vector_events) if is_vector else (device.cube_group, device.cube_events)
    )
    events = _event_ids(listed or "")
    is_split = device.platform in _SPLIT_CORE_PLATFORMS
    prefix = ("aiv_" if is_vector else "aic_") if is_split else ""
    core = {"device_id": device.device_id, "is_vector": is_vector, **dict.fromkeys(WEIGHTS, 0.0), "w_cycles": 0.0}
    time_name = "aiv_time(us)" if is_split and is_vector else "aicore_time(us)"
    yield core | {"metric": time_name, "kind": "time", "w_cycles": 1.0}
    yield core | {"metric": f"{prefix}total_cycles", "kind": "count", "w_cycles": 1.0}
    groups = WIDE_GROUPS if device.platform in WIDE_PLATFORMS else GROUPS
    for metric in groups.get(group) or [Metric(f"r{event:x}", "count", {event: 1}) for event in events]:
        weights = metric.weights | _OWN_WEIGHTS.get(device.platform, {}).get(metric.name, {})
        has_unit = "cv"[is_vector] in metric.cores if is_split else metric.name not in _UNUSED_ON_ONE_CORE
        if has_unit and weights.keys() & set(events) and metric.divisor in (None, *events):
            scale = (
                device.core_mhz * 1e6 / 2**30
                if metric.is_bandwidth and device.core_mhz > 0
                else not metric.is_bandwidth
            )
            yield core | {
                "metric": prefix + metric.name,
                "kind": metric.kind,
                "divisor": None if metric.divisor is None else events.index(metric.divisor),
                **{name: float(weights.get(event, 0) * scale) for name, event in zip(WEIGHTS, events, strict=False)},
            }


def _event_ids(listed: str) -> list[int]:
    try:
        return [int(word, 16) for word in listed.split(",")][: len(WEIGHTS)]
    except ValueError:
        return []
