"""Small dumps, one for each family of records, for the tests and for the comparison with the official parser."""

from collections.abc import Callable
from typing import Any

import numpy as np

from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.enums import ACL, MODEL, NODE, RUNTIME
from msprof_py.parsers.ascend.layouts import NONE
from msprof_py.synthetic.dump import COMPUTE_STREAM, Dump, Group, Op, Primitive, times
from msprof_py.synthetic.records import DEVICE_UPTIME_NS
from tests.made_up import communication as hccl

MS = 1_000_000
STEPS = times([10 * MS, 20 * MS, 30 * MS])
"""Most scenes repeat at these times."""
MATMUL = Op("MatMul", "AI_CORE", 24, ((64, 32), (32, 16)), ((64, 16),))
ADD, ATTENTION = Op("Add", "AI_VECTOR_CORE", 40, ((8,), (8,)), ((8,),)), Op("Attention", "MIX_AIC", 4)
GROUP = Group("group_a", 16, 3, 7)
MEGABYTE = 10**6


def kernels(dump: Dump) -> None:
    dump.host_ns = STEPS - MS
    dump.mark(60000, [1, 2, 3], STEPS)
    for index, op in enumerate((MATMUL, ADD, ATTENTION, Op("Unique", "AI_CPU", 1))):
        dump.kernel(op, STEPS + 100_000 * index + 1000, STEPS + 100_000 * index + 51_000)
    dump.mark(60001, [1, 2, 3], STEPS + 5 * MS)


def one_kind_of_core(dump: Dump) -> None:
    """For the chips before the 910B."""
    dump.host_ns = STEPS - MS
    for index, op in enumerate((MATMUL, ADD._replace(core="AI_CORE"))):
        dump.kernel(op, STEPS + 100_000 * index, STEPS + 100_000 * index + 50_000)


def rdma(dump: Dump) -> None:
    """An all-reduce on two planes, a send, a receive, and an op in which one run of payloads begins inside another."""
    kernels(dump)
    first = hccl.rdma_primitives("wppnwnwpnwnw", STEPS + 20_000, 11, MEGABYTE)
    second = hccl.rdma_primitives("pnwnw", STEPS + 30_000, 12, MEGABYTE // 10, plane=1)
    hccl.plain_collective(dump, "allReduce", GROUP, 3 * MEGABYTE, [*first, *second])
    for kind, steps, start in (("send", "wpnw", MS), ("receive", "nwn", 2 * MS), ("broadcast", "pnwpppnwnwpn", 3 * MS)):
        hccl.plain_collective(dump, kind, GROUP, MEGABYTE, hccl.rdma_primitives(steps, STEPS + start, 11, MEGABYTE))
    hccl.vector_collective(dump, "allGather", GROUP, 1024, STEPS + 4 * MS, STEPS + 4 * MS + 30_000)


def ai_cpu_collectives(dump: Dump) -> None:
    kernels(dump)
    hccl.announce_streams(dump, GROUP)
    dump.run(hccl.launch_driver(dump, "hcomAicpuInit", GROUP), STEPS + 2000, STEPS + 9000, "KERNEL_AICPU")
    start = STEPS + 30_000
    primitives = [
        Primitive("Notify_Wait", start, start + 2000, 4),
        Primitive("Reduce_Inline", start + 2000, start + 42_000, 4, MEGABYTE),
        Primitive("Memcpy", start + 4000, start + 24_000, 5, MEGABYTE // 2, "SIO", plane=1),
        *hccl.rdma_primitives("pnwnw", start + 42_000, 11, 2 * MEGABYTE),
    ]
    hccl.ai_cpu_collective(dump, "allReduce", GROUP, MEGABYTE, primitives)


def fused_communication(dump: Dump) -> None:
    dump.host_ns = STEPS - MS
    hccl.announce_streams(dump, GROUP)
    primitives = [
        Primitive("CCore_Wait", STEPS + 10_000, STEPS + 60_000),
        Primitive("Reduce_Inline", STEPS + 60_000, STEPS + 140_000, 4, 2 * MEGABYTE),
        Primitive("Memcpy", STEPS + 70_000, STEPS + 90_000, 5, MEGABYTE, plane=1),
        Primitive("Notify_Wait", STEPS + 140_000, STEPS + 150_000, 4),
    ]
    hccl.fused_collective(dump, Op("MatmulAllReduce", "MIX_AIC", 4), GROUP, STEPS, STEPS + 100_000, primitives)


def ai_cpu_records(dump: Dump, old_files: bool = False) -> None:
    """A graph whose iterations the AI CPU marks, and its account of a kernel."""
    op, dump.host_ns = Op("Unique", "AI_CPU", 1), times(8 * MS)
    with dump.call(MODEL, "ModelLoad", 5):
        task = dump.launch(op)
    dump.execute(task, op, STEPS + 1000, STEPS + 51_000)
    stamps = {"start": STEPS + 2000, "end": STEPS + 50_000, "submitted": STEPS + 1000, "finished": STEPS + 51_000}
    kernel = {"task": task, "computing": 100, "copying": 130, "copied": 142, "dispatch": 3, **stamps}
    marks = [{"time": STEPS + tag * MS, "index": [1, 2, 3], "model": 5, "mark": tag} for tag in (0, 1)]
    if old_files:
        dump.on_device("DATA_PREPROCESS.AICPU", layouts.OLD_AI_CPU_KERNEL, tag=60, **kernel)
        for mark in marks:
            dump.on_device("DATA_PREPROCESS.AICPU_MODEL", layouts.OLD_AI_CPU_MARK, tag=61, **mark)
        return
    hccl.on_ai_cpu(dump, "kernel", layouts.AI_CPU_KERNEL, **kernel)
    for mark in marks:
        hccl.on_ai_cpu(dump, "mark", layouts.AI_CPU_MARK, **mark)
    hccl.on_ai_cpu(dump, "flip", layouts.AI_CPU_FLIP, time=STEPS[:1], stream=9, task=0, flip=1)


def old_ai_cpu_records(dump: Dump) -> None:
    ai_cpu_records(dump, old_files=True)


def memory(dump: Dump) -> None:
    kernels(dump)
    layout = layouts.DEVICE_MEMORY[dump.info.get("version") == "2.0"]
    dump.samples("npu_mem.app", layout, STEPS, event=0, ddr=1000, hbm=[2**30, 2**32, 2**31])
    dump.samples("npu_mem.data", layout, STEPS, event=1, hbm=2**33)
    for module, size in ((3, [4096, 8192, 0]), (7, 0), (33, 2**30)):
        dump.samples("npu_module_mem.data", layouts.MODULE_MEMORY, STEPS, module=module, size=size)
    for name, address, size, total in (("Conv", 64, 512, 512), ("Relu", [1, 2, 3], 256, 768), ("Conv", 64, -512, 256)):
        fields: dict[str, Any] = {
            "op_name": dump.hash(name),
            "address": address,
            "size": size,
            "allocated": total,
            "reserved": 4096,
        }
        dump.record("additional.task_memory_info", layouts.OPERATOR_MEMORY, NODE, 6, device=dump.device, **fields)
    with dump.call(ACL, "aclrtMemcpyAsync"), dump.call(RUNTIME, "MemcpyAsync"):
        for part in range(3):  # one copy in three tasks, all with the stamp of its record
            task = dump.new_task(COMPUTE_STREAM, dump.host_ns)
            fields = {"device": dump.device, "task": task, "task_type": dump.type(RUNTIME, "MEMCPY_ASYNC")}
            dump.record("compact.task_track", layouts.TASK_TRACK, RUNTIME, 802, length=24, **fields)
            dump.run(task, STEPS + (6 + part) * MS, STEPS + (6 + part) * MS + 5000, "MEMCPY_ASYNC")
            dump.host_ns = dump.host_ns - 10
        dump.record("compact.memcpy_info", layouts.COPY, RUNTIME, 801, size=2500, limit=1000, direction=1)


def user_marks(dump: Dump) -> None:
    """A plain range; an mstx range with a long message, and an mstx mark, both on a stream too. Then a fused graph."""

    def mark(message: bytes, event: int, start: int, end: int, **more: object) -> None:
        fields = {"process": dump.pid, "marking_thread": dump.thread, "message": message, "event": event, **more}
        stamps = {"start": STEPS + start, "end": STEPS + end}
        dump.on_host("aging.additional.msproftx", layouts.USER_MARK, level=20500, **fields, **stamps)

    kernels(dump)
    mark(b"forward", 1, -MS, -MS // 2)
    for segment, text in enumerate((b"x" * 155, b"y")):
        mark(text, 2, MS, 2 * MS, is_extended=1, segment=segment, mark=[1, 2, 3], domain=dump.hash("serving"))
    mark(b"token", 0, 3 * MS, 3 * MS, is_extended=1, mark=[4, 5, 6], domain=dump.hash("default"))
    range_tag = 12 if "cannVersion" in dump.info else 11
    for tag, first, time in ((range_tag, 1, 6 * MS), (range_tag, 1, 7 * MS), (11, 4, 8 * MS)):
        dump.mark(tag, first + np.arange(3), STEPS + time)
    dump.host_ns = times(MS)
    dump.on_host(
        "unaging.additional.graph_id_map", layouts.MODEL_NAME, level=MODEL, name=dump.hash("resnet"), graph=5, model=5
    )
    with dump.call(MODEL, "ModelLoad", 5):
        originals = [dump.hash("Conv"), dump.hash("Relu"), *[0] * 6]
        fields = {"op_name": dump.hash("ConvRelu"), "count": 2, "sizes": [1024, 2048, 3072, 0, 6144]}
        dump.record(
            "additional.fusion_op_info", layouts.FUSION, MODEL, 2, originals=np.array(originals, np.uint64), **fields
        )


def system_counters(dump: Dump) -> None:
    one_kind_of_core(dump)
    second = dump.info.get("version") == "2.0"
    dump.sample |= {"hbm_profiling_events": "read,write", "llc_profiling": "read", "ddr_profiling_events": "read,write"}
    dump.sample |= {"l2CacheTaskProfilingEvents": "0xfb,0xfc,0x90,0x91,0x9c", "l2CacheTaskProfiling": "on"}
    for event, unit in np.ndindex(2, 4):
        dump.samples(
            "hbm.data", layouts.HBM[second], STEPS, event=event, unit=unit, count=1000 * (1 + unit + 4 * event)
        )
        dump.samples("ddr.data", layouts.DDR, STEPS, event=event, unit=unit, count=500 * (1 + event), master=NONE)
    for event, count in zip((0, 1, 2, 0x13, 0x20, 0x22, 0x34, 0x36), (70, 30, 10, 20, 150, 5, 50, 15), strict=True):
        dump.samples("llc.data", layouts.LLC[second], STEPS, event=event, count=count)
    dump.samples("pcie.data", layouts.PCIE, STEPS, figures=10 * np.arange(7)[:, None] + [1, 3, 2])
    changes = np.zeros((55, 2), np.int64)
    changes[0] = dump.device_ticks(15 * MS), 1200
    dump.on_device("lpmFreqConv.data", layouts.FREQUENCIES, count=1, slots=changes)
    uptimes = (DEVICE_UPTIME_NS + STEPS).tolist()
    totals = "".join(f"{time}: {5000 * index} {700 * index}\n" for index, time in enumerate(uptimes))
    dump.texts["hccs.data"] = f"time tx rx\n{totals}".encode()
    ports = "".join(f"{time}: 200 1.5 2.5 3 4 5 6 7.5 8.5 9 10 11 12 1\n" for time in uptimes)
    dump.texts["nic.data"] = dump.texts["roce.data"] = f"time bandwidth rxPacket/s\n{ports}".encode()
    dump.on_device(
        "l2_cache.data", layouts.L2_CACHE, stream=COMPUTE_STREAM, task=2, counters=[60, 40, 50, 25, 10, 0, 0, 0]
    )


def sampled_cores(dump: Dump) -> None:
    dump.sample |= {"ai_core_profiling_mode": "sample-based", "aiv_profiling_mode": "sample-based"}
    dump.host_ns = STEPS - MS
    dump.kernel(Op("Unique", "AI_CPU", 1), STEPS, STEPS + 50_000)
    layout = layouts.WIDE_CORE_SAMPLE if dump.has_wide_ids else layouts.CORE_SAMPLE
    counters = 100 * np.arange(1, 1 + layout.dtype["counters"].shape[0])
    for core, cycles in ((0, 9 * MS), (40, 4_500_000)):
        fields = {"mode": 1, "core": core, "cycles": cycles, "counters": counters, "count": 8 + dump.has_wide_ids}
        dump.samples("ffts_profile.data", layout, STEPS, **fields)


def captured_graph(dump: Dump) -> None:
    """An aclgraph of two kernels that have no launch call, replayed three times."""
    fields = {"stream": 40, "original_stream": COMPUTE_STREAM, "model": 9, "device": dump.device}
    dump.record("compact.capture_stream_info", layouts.CAPTURE_STREAM, RUNTIME, 803, **fields)
    for index, (op, core, runtime_type) in enumerate(((MATMUL, 0, "KERNEL_AICORE"), (ADD, 2, "KERNEL_AIVEC"))):
        with dump.call(ACL, f"aclnn{op.type}"):
            task = dump.queue(runtime_type, 40, f"{op.type}_kernel")
        fields = {"op_name": dump.hash(op.name), "op_type": dump.hash(op.type), "blocks": op.blocks, "task_type": core}
        dump.record(
            "additional.capture_op_info",
            layouts.CAPTURE_OP,
            RUNTIME,
            805,
            model=9,
            device=dump.device,
            task=task,
            **fields,
        )
        dump.execute(task, op, STEPS + 100_000 * index, STEPS + 100_000 * index + 50_000)


SCENES: tuple[Callable[[Dump], None], ...] = (
    *(kernels, rdma, ai_cpu_collectives, fused_communication, ai_cpu_records, old_ai_cpu_records),
    *(memory, user_marks, system_counters, sampled_cores, captured_graph),
)
