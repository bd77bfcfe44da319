"""Plants communication that crosses nodes, that the AI CPU drives, or that is fused with compute."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.enums import COMMUNICATION, NODE
from msprof_py.synthetic.dump import PRIMITIVES, Dump, Group, Op, Primitive, times
from msprof_py.synthetic.records import Task

KERNEL_STREAM, MAIN_STREAM, SIDE_STREAM = 100, 200, 300
"""Added to a group's stream, the streams of its AI CPU kernels and of their tasks."""
_AI_CPU_LEVEL = 6000


def rdma_primitives(steps: str, start: ArrayLike, peer: int, size: int, plane: int = 0) -> list[Primitive]:
    """A task for each letter, end to end: `p` a payload of 1 us, `n` a notify to the peer of 1 us, `w` a wait of 20."""
    lengths = [20_000 if step == "w" else 1000 for step in steps]
    edges: Iterator[tuple[int, int]] = pairwise(np.cumsum([0, *lengths]).tolist())
    sent = {"p": (size, "ROCE", "RDMA", "RDMA_SEND_PAYLOAD"), "n": (4, "ROCE", "RDMA", "RDMA_SEND_NOTIFY")}
    return [
        Primitive("RDMASend", times(start) + low, times(start) + high, peer, *sent[step], plane=plane)
        if step in sent
        else Primitive("Notify_Wait", times(start) + low, times(start) + high, peer, plane=plane)
        for step, (low, high) in zip(steps, edges, strict=True)
    ]


def plain_collective(dump: Dump, kind: str, group: Group, size: int, primitives: list[Primitive]) -> None:
    dump.run_collective(dump.launch_collective(kind, group, size, primitives), group, primitives)


def vector_collective(dump: Dump, kind: str, group: Group, size: int, start: ArrayLike, end: ArrayLike) -> None:
    """HCCL's AIV mode: the whole op is one kernel on the vector cores."""
    with dump.collective_call(kind, group, size), dump.call(COMMUNICATION, "master", f"{kind}AivKernel"):
        task = dump.queue("KERNEL_AIVEC", group.stream)
    dump.run(task, start, end, "KERNEL_AIVEC")


def announce_streams(dump: Dump, group: Group) -> None:
    streams = [group.stream + MAIN_STREAM, group.stream + SIDE_STREAM, *[0] * 6]
    dump.on_host(
        "unaging.additional.mc2_comm_info",
        layouts.AI_CPU_STREAMS,
        level=NODE,
        type=dump.type(NODE, "mc2_comm_info", 12),
        group=dump.hash(group.name),
        group_size=group.size,
        rank=group.rank,
        kernel_stream=group.stream + KERNEL_STREAM,
        count=2,
        streams=streams,
    )


def on_ai_cpu(dump: Dump, kind: str, layout: layouts.Layout, /, **fields: object) -> None:
    dump.on_device("aicpu.data", layout, level=_AI_CPU_LEVEL, type=layouts.AI_CPU_TYPES[kind], **fields)


def launch_driver(dump: Dump, name: str, group: Group) -> Task:
    with dump.call(NODE, "launch", name):
        dump.describe(name, Op(name, "AI_CPU", 1))
        return dump.queue("KERNEL_AICPU", group.stream + KERNEL_STREAM)


def run_driven(dump: Dump, group: Group, primitives: list[Primitive]) -> list[Task]:
    """Tasks that the AI CPU queues. It describes them above level 0, and says plane 0 for all."""
    tasks = []
    for index, primitive in enumerate(primitives):
        task = dump.new_task(group.stream + (SIDE_STREAM if primitive.plane else MAIN_STREAM), primitive.start)
        dump.run(task, primitive.start, primitive.end, PRIMITIVES[primitive.name][0])
        fields = dump.primitive_fields(primitive, group) | {"plane": 0}
        fields |= {name: fields[name] & 0xFF for name in ("link", "rdma")}
        if dump.level or dump.has_wide_ids:
            on_ai_cpu(dump, "tasks", layouts.AI_CPU_TASKS[index % 2], task=task, time=primitive.start, **fields)
        tasks.append(task)
    return tasks


def ai_cpu_collective(dump: Dump, kind: str, group: Group, size: int, primitives: list[Primitive]) -> None:
    """HCCL's AI CPU mode. The host's two tasks begin 3 us before the first of `primitives` and end 3 after the last."""
    start, end = primitives[0].start, primitives[-1].end
    signal, wait = (
        Primitive("Notify_Record", start - 3000, start - 2800),
        Primitive("Notify_Wait", start - 2800, end + 3000),
    )
    with dump.collective_call(kind, group, size):
        first = dump.queue_primitive(signal, group)
        kernel = launch_driver(dump, f"{kind}AicpuKernel", group)
        last = dump.queue_primitive(wait, group)
    dump.run_collective([first, last], group, [signal, wait])
    dump.run(kernel, start - 2000, start + 1000, "KERNEL_AICPU")  # it returns once the tasks are queued
    fields = dump.op_fields(group, size) | {"group_size": group.size, "flags": 0b10}
    on_ai_cpu(dump, "op", layouts.AI_CPU_OP, task=kernel, time=start - 1000, **fields)
    tasks = run_driven(dump, group, primitives)
    for edge, task in enumerate((tasks[0], tasks[-1])):
        on_ai_cpu(
            dump, "edge", layouts.AI_CPU_EDGE, kernel_task=kernel, task=task, edge=edge, time=start - 800 + 200 * edge
        )


def fused_collective(
    dump: Dump, op: Op, group: Group, start: ArrayLike, end: ArrayLike, primitives: list[Primitive]
) -> None:
    """MC2: `op` computes from `start` to `end`, and an AI CPU kernel beside it queues `primitives`."""
    kernel = launch_driver(dump, f"{op.type}AicpuKernel", group)
    dump.run(kernel, times(start) - 2000, primitives[-1].end + 2000, "KERNEL_AICPU")
    dump.kernel(op, start, end)
    run_driven(dump, group, primitives)
