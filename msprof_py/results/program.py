"""What kind of program a rank ran, and on what."""

import re
from typing import Literal

import numpy as np

from msprof_py.arrays import Array, pick
from msprof_py.results.capture import capture
from msprof_py.results.model import Rank
from msprof_py.vocabulary.op_types import ASCEND_PRODUCER

Platform = Literal["ascend", "cuda", "rocm", "other"]
_PLATFORMS: dict[Platform, str] = {
    "ascend": rf"{ASCEND_PRODUCER}|\bacl",
    "rocm": r"\bhip",
    "cuda": r"\bcu",
}


def platform(rank: Rank) -> Platform:
    """By the producer of the capture, and by the names of the calls that launch kernels."""
    calls = rank.query("SELECT name FROM span_kinds WHERE name LIKE '%Launch%' LIMIT 20")
    words = " ".join([capture(rank).producer, *(row["name"] for row in calls)])
    return next((name for name, pattern in _PLATFORMS.items() if re.search(pattern, words)), "other")


def has_framework(rank: Rank) -> bool:
    """Whether PyTorch's operators were recorded. Without them the program may as well be C++."""
    return bool(rank.query("SELECT 1 FROM span_kinds WHERE layer = 'framework' LIMIT 1"))


def has_backward(rank: Rank) -> bool:
    """Whether the capture shows a backward pass, by its operators or by the names of its kernels."""
    return bool(
        rank.query(
            """SELECT 1 FROM framework_times WHERE is_backward UNION ALL
               SELECT 1 FROM iterations WHERE backward_end_ns IS NOT NULL UNION ALL
               SELECT 1 FROM operators WHERE id IN (SELECT operator_id FROM name_times)
                   AND category = 'compute' AND (ifnull(op_type, name) GLOB '*Grad*'
                   OR name LIKE '%backward%' OR name LIKE '%backprop%' OR name LIKE '%_wgrad%') LIMIT 1"""
        )
    )


def has_16_bit_units(rank: Rank) -> bool:
    """NVIDIA's chips have had them since Volta, which has compute capability 7."""
    return not rank.query("SELECT 1 FROM device_properties WHERE compute_major BETWEEN 1 AND 6")


def core_mhz_at(rank: Rank, times: Array) -> Array:
    """The frequency of an Ascend device's AI Cores at these times; NaN where it is not on record."""
    rows = rank.query(
        """SELECT time_ns, value FROM counter_samples WHERE device_id = :device AND value > 0 AND kind_id IN
               (SELECT id FROM counter_kinds WHERE component = 'AI Core' AND name = 'freq') ORDER BY time_ns"""
    )
    changes = np.array([row["time_ns"] for row in rows], np.int64)
    return pick(np.array([row["value"] for row in rows], float), np.searchsorted(changes, times, "right") - 1, np.nan)
