"""Byte layouts of the records. All are little-endian and packed; bytes that nothing reads are left out."""

from typing import NamedTuple

import numpy as np

NONE = 0xFFFFFFFF
"""What a 32-bit field holds when it does not apply."""


class Layout(NamedTuple):
    dtype: np.dtype[np.void]
    magic: int | None
    """What the field `magic` of a sound record holds. A field `time` is its counter stamp."""


def layout(size: int, expected_magic: int | None, /, **fields: tuple[int, str]) -> Layout:
    offsets, formats = zip(*fields.values(), strict=True)
    description = {"names": list(fields), "formats": [f"<{form}" for form in formats], "offsets": offsets}
    return Layout(np.dtype({**description, "itemsize": size}), expected_magic)  # type: ignore[call-overload]


def host_layout(size: int, /, **fields: tuple[int, str]) -> Layout:
    return layout(size, 0x5A5A, magic=(0, "u2"), level=(2, "u2"), type=(4, "u4"), thread=(8, "u4"), **fields)


def compact(**fields: tuple[int, str]) -> Layout:
    return host_layout(64, length=(12, "u4"), time=(16, "u8"), **fields)


def additional(**fields: tuple[int, str]) -> Layout:
    return host_layout(256, length=(12, "u4"), time=(16, "u8"), **fields)


def device_layout(size: int, /, **fields: tuple[int, str]) -> Layout:
    return layout(size, 0x6BD3, magic=(2, "u2"), **fields)


API = host_layout(40, request=(12, "u4"), begin=(16, "u8"), end=(24, "u8"), item=(32, "u8"))
EVENT_END = 2**64 - 1
"""An API record with this end is one edge of a span."""

NODE_BASIC = compact(
    op_name=(24, "u8"), task_type=(32, "u4"), op_type=(36, "u8"), blocks=(44, "u2"), ratio=(46, "u2"), flag=(48, "u4")
)
NODE_ATTRIBUTES = compact(op_name=(24, "u8"), text=(36, "u8"))
TASK_TRACK = compact(
    device=(24, "u2"),
    stream=(26, "u2"),
    task=(28, "u2"),
    batch=(30, "u2"),
    task_type=(32, "u8"),
    kernel=(40, "u8"),
    blocks=(48, "u2"),
    schedule=(52, "u1"),
)
TASK_TRACK_LENGTH_WITH_BLOCKS = 40
HCCL_OP = compact(flags=(24, "u1"), data_type=(25, "u1"), algorithm=(26, "u8"), count=(34, "u8"), group=(42, "u8"))
OLD_HCCL_OP = compact(flags=(24, "u1"), data_type=(25, "u1"), algorithm=(26, "u2"), count=(28, "u8"), group=(36, "u8"))
"""As CANN wrote it in 2024. The algorithm is not a hash: it has four bits for each phase."""
OLD_HCCL_OP_LENGTH = 20
CAPTURE_STREAM = compact(
    status=(24, "u2"), stream=(26, "u2"), original_stream=(28, "u2"), model=(30, "u2"), device=(32, "u2")
)
COPY = compact(size=(24, "u8"), limit=(32, "u8"), direction=(40, "u2"))
STREAM_SPEC = host_layout(64, expanded=(24, "u1"))

TENSOR_WORDS = 11
"""A tensor is its kind (0 input, 1 output), format, data type and eight dimensions."""
TENSORS = additional(op_name=(24, "u8"), count=(32, "u4"), tensors=(36, f"(5,{TENSOR_WORDS})u4"))
CONTEXT_IDS = additional(op_name=(24, "u8"), count=(32, "u4"), ids=(36, "(55,)u4"))
HCCL_TASK = additional(
    name=(24, "u8"),
    group=(40, "u8"),
    local_rank=(48, "u4"),
    remote_rank=(52, "u4"),
    group_size=(56, "u4"),
    plane=(64, "u4"),
    context=(68, "u4"),
    notify=(72, "u8"),
    size=(112, "u8"),
    data_type=(124, "u4"),
    link=(128, "u4"),
    transport=(132, "u4"),
    rdma=(136, "u4"),
)
CAPTURE_OP = additional(
    model=(24, "u4"),
    device=(28, "u4"),
    stream=(32, "u4"),
    task=(36, "u4"),
    task_type=(40, "u4"),
    blocks=(44, "u2"),
    ratio=(46, "u2"),
    op_name=(48, "u8"),
    op_type=(56, "u8"),
    text=(64, "u8"),
    flag=(80, "u4"),
    count=(84, "u4"),
    tensors=(88, f"(3,{TENSOR_WORDS})u4"),
)
CAPTURE_OP_HEAD_BYTES = 88
AI_CPU_STREAMS = host_layout(
    256,
    group=(24, "u8"),
    group_size=(32, "u4"),
    rank=(36, "u4"),
    kernel_stream=(44, "u4"),
    count=(48, "u4"),
    streams=(52, "(8,)u4"),
)
FUSION = additional(op_name=(24, "u8"), count=(32, "u4"), sizes=(36, "(5,)u8"), originals=(76, "(8,)u8"))
MODEL_NAME = host_layout(256, name=(24, "u8"), graph=(32, "u4"), model=(36, "u4"))
OPERATOR_MEMORY = additional(
    address=(24, "u8"),
    size=(32, "i8"),
    op_name=(40, "u8"),
    allocated=(48, "u8"),
    reserved=(56, "u8"),
    device=(64, "u4"),
)
USER_MARK = host_layout(
    256,
    is_extended=(24, "u2"),
    segment=(26, "u2"),
    process=(36, "u4"),
    marking_thread=(40, "u4"),
    event=(48, "u4"),
    start=(64, "u8"),
    end=(72, "u8"),
    mark=(80, "u8"),
    domain=(88, "u8"),
    message=(100, "S156"),
)

HWTS_LOG = device_layout(64, head=(0, "u1"), type=(1, "u1"), task=(6, "u2"), time=(8, "u8"), stream=(16, "u4"))
STARS_LOG = device_layout(
    64,
    head=(0, "u2"),
    stream=(4, "u2"),
    task=(6, "u2"),
    time=(8, "u8"),
    subtask_type=(16, "u1"),
    context=(18, "u2"),
    ffts=(20, "u2"),
    thread=(22, "u2"),
)
WIDE_STARS_LOG = device_layout(32, head=(0, "u2"), stream=(4, "u2"), task=(6, "u2"), time=(8, "u8"))
"""The `WIDE_` layouts are those of the chips with 32-bit task ids, which `stream` and `task` then hold between them."""
WIDE_PMU = device_layout(
    128,
    head=(0, "u2"),
    stream=(4, "u2"),
    task=(6, "u2"),
    cycles=(8, "u8"),
    flags=(17, "u1"),
    core=(20, "u1"),
    counters=(32, "(10,)u8"),
    start=(112, "u8"),
    end=(120, "u8"),
)
FFTS_PMU = device_layout(
    128,
    head=(0, "u2"),
    stream=(4, "u2"),
    task=(6, "u2"),
    subtask=(16, "u2"),
    context=(18, "u2"),
    ffts=(20, "u2"),
    cycles=(32, "u8"),
    counters=(48, "(8,)u8"),
    start=(112, "u8"),
    end=(120, "u8"),
)
AI_CORE_PMU = layout(128, None, task=(6, "u2"), cycles=(16, "u8"), counters=(32, "(8,)u8"), stream=(96, "u4"))
FREQUENCIES = layout(888, None, count=(0, "u4"), type=(4, "u4"), slots=(8, "(55,2)u8"))
"""A slot is a counter stamp, then the value in the low half of the second word."""


def ts_layout(**fields: tuple[int, str]) -> Layout:
    return layout(40, 40, mode=(0, "u1"), tag=(1, "u1"), magic=(2, "u2"), time=(8, "u8"), **fields)  # the size


TS_HEADER = ts_layout()
STEP_MARK = ts_layout(index=(16, "u8"), model=(24, "u8"), stream=(32, "u2"), task=(34, "u2"), mark=(36, "u2"))
WIDE_STEP_MARK = ts_layout(index=(16, "u8"), model=(24, "u8"), mark=(32, "u2"), stream=(34, "u2"), task=(36, "u4"))
TASK_STATE = ts_layout(stream=(16, "u2"), task=(18, "u2"), task_type=(20, "u2"), state=(22, "u1"))
TASK_FLIP = ts_layout(stream=(16, "u2"), flip=(18, "u2"), task=(22, "u2"))
BLOCK_DIM = ts_layout(stream=(16, "u2"), task=(18, "u2"), blocks=(20, "u2"), ratio=(22, "u2"))


def _kernel_fields(at: int) -> dict[str, tuple[int, str]]:
    """`start`, `end`, `submitted` and `finished` are counter stamps; the others are in microseconds."""
    offsets = {"start": 8, "computing": 16, "copying": 24, "copied": 32, "end": 48, "submitted": 64, "finished": 88}
    return {name: (at + offset, "u8") for name, offset in offsets.items()} | {"dispatch": (at + 100, "u4")}


def _queued_task(at: int) -> Layout:
    fields = {"name": (0, "u8"), "group": (16, "u8"), "local_rank": (24, "u4"), "remote_rank": (28, "u4")}
    fields |= {"group_size": (32, "u4"), "notify": (40, "u8"), "time": (48, "u8"), "size": (80, "u8")}
    fields |= {"task": (88, "u4"), "stream": (96, "u2"), "plane": (98, "u2"), "data_type": (101, "u1")}
    fields |= {"link": (102, "u1"), "transport": (103, "u1"), "rdma": (104, "u1")}
    return host_layout(256, **{name: (at + offset, form) for name, (offset, form) in fields.items()})


AI_CPU_HEADER = host_layout(256)
AI_CPU_KERNEL = host_layout(256, stream=(24, "u2"), task=(26, "u2"), **_kernel_fields(32))
AI_CPU_MARK = additional(index=(24, "u8"), model=(32, "u4"), mark=(36, "u2"))
AI_CPU_OP = additional(
    flags=(24, "u1"),
    data_type=(25, "u1"),
    algorithm=(26, "u8"),
    count=(34, "u8"),
    group=(42, "u8"),
    group_size=(50, "u4"),
    stream=(54, "u2"),
    task=(56, "u4"),
)
AI_CPU_FLIP = additional(stream=(24, "u2"), task=(26, "u2"), flip=(28, "u4"))
AI_CPU_EDGE = additional(
    kernel_stream=(24, "u2"), kernel_task=(26, "u2"), stream=(28, "u2"), task=(30, "u2"), edge=(32, "u2")
)
AI_CPU_TASKS = _queued_task(24), _queued_task(140)
"""A record has two slots. One whose group is 0 is empty."""
AI_CPU_TYPES = {"kernel": 0, "mark": 2, "op": 10, "flip": 11, "edge": 12, "tasks": 13}
OLD_AI_CPU_KERNEL = layout(
    128, 0x5A5A, magic=(0, "u2"), tag=(2, "u2"), stream=(4, "u2"), task=(6, "u2"), **_kernel_fields(8)
)
OLD_AI_CPU_MARK = layout(
    64, 0x5A5A, magic=(0, "u2"), tag=(2, "u2"), time=(8, "u8"), index=(16, "u8"), model=(24, "u4"), mark=(28, "u2")
)

# Sampled data. `elapsed` is microseconds from the clock's anchor, `uptime` nanoseconds of the device's own monotonic
# clock, and `wall` nanoseconds of the wall clock. Of a pair of layouts, the second is for `version` 2.0.
DEVICE_MEMORY = (
    layout(32, None, elapsed=(0, "u4"), event=(4, "u4"), ddr=(16, "u8"), hbm=(24, "u8")),
    layout(32, None, event=(4, "u4"), elapsed=(8, "u8"), ddr=(16, "u8"), hbm=(24, "u8")),
)
MODULE_MEMORY = layout(24, None, module=(0, "u4"), host_time=(8, "u8"), size=(16, "u8"))
HBM = (
    layout(24, None, elapsed=(0, "u8"), count=(8, "u8"), event=(16, "u4"), unit=(20, "u4")),
    layout(32, None, event=(8, "u4"), unit=(12, "u4"), count=(16, "u8"), wall=(24, "u8")),
)
LLC = HBM[0], layout(24, None, count=(4, "u4"), event=(8, "u4"), unit=(12, "u4"), wall=(16, "u8"))
DDR = layout(20, None, elapsed=(0, "u4"), count=(4, "u4"), event=(8, "u4"), unit=(12, "u4"), master=(16, "u4"))
PCIE = layout(96, None, uptime=(0, "u8"), figures=(12, "(7,3)u4"))
CORE_SAMPLE = layout(
    96,
    None,
    mode=(0, "u1"),
    counters=(8, "(8,)u8"),
    cycles=(72, "u8"),
    uptime=(80, "u8"),
    count=(88, "u1"),
    core=(89, "u1"),
)
WIDE_CORE_SAMPLE = layout(
    112,
    None,
    mode=(0, "u1"),
    counters=(8, "(10,)u8"),
    cycles=(88, "u8"),
    time=(96, "u8"),
    count=(104, "u1"),
    core=(105, "u1"),
)
L2_CACHE = layout(72, None, stream=(2, "u2"), task=(4, "u2"), counters=(8, "(8,)u8"))
