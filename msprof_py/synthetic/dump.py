"""Plants kernels, collectives and marks in one rank's dump, with all the records that a real run leaves for each.

Every time may be an array, with an element for each repetition (say, each step). Multiples of 20 ns come back exactly.
Host calls are laid end to end from `host_ns`, so set that before the work that they launch.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from msprof_py.arrays import Ints
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.enums import ACL, COMMUNICATION, NODE, RUNTIME
from msprof_py.parsers.ascend.layouts import NONE
from msprof_py.store.schema.ascend import LAST_HWTS_PLATFORM
from msprof_py.synthetic.records import Records, Task

COMPUTE_STREAM = 2
_CALL_NS = 400
"""What the host spends between any two of its records."""
_SUBTASK_START, _CONTEXT_PMU, _BLOCK_PMU, _FFTS_PLUS_MODE = 34, 40, 41, 4 << 13
_RUNTIME_TYPE = {"AI_CORE": "KERNEL_AICORE", "AI_VECTOR_CORE": "KERNEL_AIVEC", "AI_CPU": "KERNEL_AICPU"}
_ENTRY_TYPE = {"KERNEL_AICPU": 1, "PROFILER_TRACE_EX": 3, "EVENT_RECORD": 4, "EVENT_WAIT": 5, "NOTIFY_RECORD": 6}
_ENTRY_TYPE |= {"NOTIFY_WAIT": 7, "MEMCPY_ASYNC": 11, "REDUCE_ASYNC_V2": 11, "RDMA_SEND": 8, "C_CORE": 20}
PRIMITIVES = {  # the runtime's type as a plain task, and the device's as an FFTS+ subtask
    "Memcpy": ("MEMCPY_ASYNC", 8),
    "Reduce_Inline": ("REDUCE_ASYNC_V2", 8),
    "Notify_Record": ("NOTIFY_RECORD", 5),
    "Notify_Wait": ("NOTIFY_WAIT", 3),
    "RDMASend": ("RDMA_SEND", 5),
    "CCore_Wait": ("C_CORE", 3),
}
CUBE_SHARES, VECTOR_SHARES = (0.7, 0, 0.25, 0.4, 0.5, 0.1, 0.02, 0.001), (0.3, 0, 0.2, 0, 0.8, 0.25, 0.04, 0.001)
WIDE_SHARES = (0.3, 0.7, 0.25, 0.4, 0.5, 0.1, 0.02, 0.001, 0.15, 0.05)
"""Each counter as a share of the cycles."""
Shape = tuple[int, ...]


class Op(NamedTuple):
    type: str
    core: str = "AI_CORE"
    blocks: int = 24
    inputs: tuple[Shape, ...] = ()
    outputs: tuple[Shape, ...] = ()

    @property
    def name(self) -> str:
        return f"aclnn{self.type}_{self.type}"

    @property
    def mix_ratio(self) -> int:
        return 2 if self.core == "MIX_AIC" else 0


class Group(NamedTuple):
    name: str
    size: int
    rank: int
    """This rank's number within the group."""
    stream: int
    ffts: bool = False
    """Whether an op is one FFTS+ task with a subtask for each primitive."""


class Primitive(NamedTuple):
    name: str
    start: Ints
    end: Ints
    peer: int | None = None
    bytes: int = 0
    link: str = "HCCS"
    transport: str = "SDMA"
    rdma: str = "INVALID_TYPE"
    plane: int = 0
    """Plane 0 is the master's."""


def times(value: ArrayLike) -> Ints:
    return np.atleast_1d(np.asarray(value, np.int64))


def number_of(names: enums.Names, name: str) -> int:
    return next(number for number, known in names.items() if known == name)


@dataclass
class Dump(Records):
    static: bool = False
    """Whether host records go to the `unaging` files, as those of a compiled graph do."""
    shares: tuple[float, ...] = ()
    """Ten shares of the cycles for the PMU's counters, in place of the usual ones."""
    dynamic_shapes: bool = False
    """Whether every launch has a first dimension of its own, as in serving or in training on variable lengths."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.host_ns, self.thread = times(1000), self.pid
        if self.expanded_streams and self.platform == 5:
            kind = self.type(RUNTIME, "expand_stream_spec", 804)
            self.on_host(
                "unaging.compact.expand_stream_spec", layouts.STREAM_SPEC, level=RUNTIME, type=kind, expanded=1
            )
        else:
            self.expanded_streams = False

    def record(self, kind: str, layout: layouts.Layout, level: int, number: int, /, **fields: Any) -> None:
        """A host record of a kind such as `compact.task_track`, stamped now."""
        self.host_ns = self.host_ns + 10
        header = {"level": level, "type": self.type(level, kind.partition(".")[2], number), "thread": self.thread}
        self.on_host(f"{'un' * self.static}aging.{kind}", layout, **header, time=self.host_ns, **fields)

    @contextmanager
    def call(self, level: int, name: str, item: str | int | None = None) -> Iterator[None]:
        begin = self.host_ns = self.host_ns + _CALL_NS
        yield
        self.host_ns = self.host_ns + _CALL_NS
        header = {"level": level, "type": self.type(level, name), "thread": self.thread}
        key = item if isinstance(item, int) else self.hash(item)
        self.on_host(
            f"{'un' * self.static}aging.api_event.data", layouts.API, **header, begin=begin, end=self.host_ns, item=key
        )

    def queue(self, runtime_type: str, stream: int, kernel: str | None = None) -> Task:
        with self.call(RUNTIME, runtime_type.title().replace("_", "")):
            task = self.new_task(stream, self.host_ns)
            fields = {"device": self.device, "task": task, "task_type": self.type(RUNTIME, runtime_type)}
            self.record(
                "compact.task_track", layouts.TASK_TRACK, RUNTIME, 802, length=24, kernel=self.hash(kernel), **fields
            )
        return task

    def run(self, task: Task, start: ArrayLike, end: ArrayLike, runtime_type: str = "", **subtask: Any) -> None:
        """Log a run of a task, or of one of its subtasks. A task that was queued once may run many times."""
        entry = _ENTRY_TYPE.get(runtime_type, 0)
        for is_end, time in enumerate((times(start), times(end))):
            if self.platform <= LAST_HWTS_PLATFORM:
                self.on_device("hwts.data", layouts.HWTS_LOG, head=is_end, type=min(entry, 9), task=task, time=time)
            elif self.has_wide_ids:
                head = ((4 if runtime_type == "KERNEL_AICPU" else entry) << 10) + is_end
                self.on_device("stars_soc.data", layouts.WIDE_STARS_LOG, head=head, task=task, time=time)
            else:
                head = (_SUBTASK_START if subtask else entry << 10) + is_end
                swap = bool(subtask) or runtime_type in ("FFTS_PLUS", "KERNEL_MIX_AIC", "KERNEL_MIX_AIV")
                self.on_device(
                    "stars_soc.data", layouts.STARS_LOG, head=head, task=task, time=time, swap=swap, **subtask
                )

    def control(self, runtime_type: str, stream: int, start: ArrayLike, end: ArrayLike) -> Task:
        """A task that is no operator, such as EVENT_WAIT or MEMCPY_ASYNC."""
        with self.call(ACL, "aclrt" + runtime_type.title().replace("_", "")):
            task = self.queue(runtime_type, stream)
        self.run(task, start, end, runtime_type)
        return task

    def mark(self, tag: int, index: ArrayLike, time: ArrayLike, task: Task | None = None, model: int = NONE) -> None:
        """A step trace tag: 60000 and 60001 bound a framework step."""
        if task is None:
            task = self.queue("PROFILER_TRACE_EX", COMPUTE_STREAM)
            self.run(task, time, time, "PROFILER_TRACE_EX")
        fields = {"time": times(time), "index": times(index), "model": model, "task": task, "mark": tag}
        layout = layouts.WIDE_STEP_MARK if self.has_wide_ids else layouts.STEP_MARK
        self.on_device("ts_track.data", layout, mode=1, tag=10, **fields)

    def describe(self, name: str, op: Op) -> None:
        """The records that go within an operator's `launch` call."""
        fields = {"op_type": self.hash(op.type), "blocks": op.blocks, "ratio": op.mix_ratio}
        if self.level:
            task_type = number_of(enums.OP_TASK_TYPES, op.core)
            self.record(
                "compact.node_basic_info",
                layouts.NODE_BASIC,
                NODE,
                0,
                op_name=self.hash(name),
                task_type=task_type,
                **fields,
            )
        shapes = [
            (side, shape) for side, listed in enumerate((op.inputs, op.outputs)) for shape in listed if self.level
        ]
        for low in range(0, len(shapes), 5):
            words = np.zeros((5, layouts.TENSOR_WORDS), np.uint32)
            for row, (side, shape) in zip(words, shapes[low : low + 5], strict=False):
                row[: 3 + len(shape)] = side, 2, 1, *shape  # ND, FLOAT16
            if self.dynamic_shapes:
                words = np.tile(words, (len(self.host_ns), 1, 1))
                launch = self._task_count + np.arange(len(words), dtype=np.uint32)
                words[:, :, 3] += (words[:, :, 3] > 0) * launch[:, None]
            self.host_ns = self.host_ns - 10 * (low > 0)  # the records of one list share a stamp
            count = min(len(shapes) - low, 5)
            self.record(
                "additional.tensor_info", layouts.TENSORS, NODE, 1, op_name=self.hash(name), count=count, tensors=words
            )
        if op.core.startswith("MIX"):
            self.record("additional.context_id_info", layouts.CONTEXT_IDS, NODE, 4, op_name=self.hash(name), count=1)

    def launch(self, op: Op, stream: int = COMPUTE_STREAM) -> Task:
        with nullcontext() if self.static else self.call(ACL, f"aclnn{op.type}"), self.call(NODE, "launch", op.name):
            self.describe(op.name, op)
            return self.queue(_RUNTIME_TYPE.get(op.core, f"KERNEL_{op.core}"), stream, f"{op.type}_kernel")

    def execute(self, task: Task, op: Op, start: ArrayLike, end: ArrayLike) -> None:
        """Log a kernel's run and its counters. Each core is busy for 1.6 cycles a nanosecond."""
        start, end = times(start), times(end)
        is_mix, is_cube = op.core.startswith("MIX"), op.core in ("AI_CORE", "MIX_AIC")
        if op.core == "AI_CPU" and self.platform <= LAST_HWTS_PLATFORM:
            for state, time in enumerate((start - 20, start, end)):
                self.on_device(
                    "ts_track.data", layouts.TASK_STATE, mode=1, tag=12, time=time, task=task, task_type=1, state=state
                )
            return
        if self.has_wide_ids:
            self._execute_wide(task, op, start, end)
            return
        self.run(task, start - 200 * is_mix, end + 100 * is_mix, _RUNTIME_TYPE.get(op.core, f"KERNEL_{op.core}"))
        subtask = (6 if is_cube else 7) * is_mix
        if is_mix:
            self.run(task, start, end, subtask_type=subtask, ffts=_FFTS_PLUS_MODE)
        if self.platform <= LAST_HWTS_PLATFORM and self.shares:
            cycles = (end - start) * 8 // 5 * op.blocks
            counters = (cycles[:, None] * self.shares[:8]).astype(np.int64)
            for run in range(len(start)):  # the records have no stamps to be counted by
                one = Task(task.stream, task.serial[run % len(task.serial)][None])
                self.on_device("aicore.data", layouts.AI_CORE_PMU, task=one, cycles=cycles[run], counters=counters[run])
        if op.core == "AI_CPU" or self.platform <= LAST_HWTS_PLATFORM:
            return

        def count(head: int, mode: int, cycles: Ints, shares: tuple[float, ...]) -> None:
            fields = {"head": head, "task": task, "swap": is_mix, "subtask": subtask, "ffts": mode, "cycles": cycles}
            counters = (cycles[:, None] * (self.shares or shares)[:8]).astype(np.int64)
            self.on_device("ffts_profile.data", layouts.FFTS_PMU, **fields, counters=counters, start=start, end=end)

        per_core = (end - start) * 8 // 5
        for block in range(op.blocks * op.mix_ratio):
            count(_BLOCK_PMU, _FFTS_PLUS_MODE | block << 1 | 1, per_core, VECTOR_SHARES)
        mode = _FFTS_PLUS_MODE if is_mix else (5 if self.platform != 5 else int(not is_cube)) << 13
        count(_CONTEXT_PMU, mode, per_core * op.blocks, CUBE_SHARES if is_cube else VECTOR_SHARES)

    def _execute_wide(self, task: Task, op: Op, start: Ints, end: Ints) -> None:
        self.run(task, start, end, _RUNTIME_TYPE.get(op.core, f"KERNEL_{op.core}"))
        is_vector, is_mix = op.core in ("AI_VECTOR_CORE", "MIX_AIV"), op.core.startswith("MIX")
        for other in range((op.core != "AI_CPU") + is_mix):  # the other core begins 200 ns later
            cycles = (end - start - 200 * other) * 8 // 5 * op.blocks * (1 + other)
            counters = (cycles[:, None] * (self.shares or WIDE_SHARES)).astype(np.int64)
            fields = {
                "flags": 2 * is_mix + 1 - other,
                "core": is_vector ^ other,
                "cycles": cycles,
                "counters": counters,
            }
            self.on_device(
                "ffts_profile.data", layouts.WIDE_PMU, head=42, task=task, start=start + 200 * other, end=end, **fields
            )

    def kernel(self, op: Op, start: ArrayLike, end: ArrayLike, stream: int = COMPUTE_STREAM) -> None:
        self.execute(self.launch(op, stream), op, start, end)

    def collective(
        self,
        kind: str,
        group: Group,
        size: int,
        start: ArrayLike,
        ready: ArrayLike,
        end: ArrayLike,
        *,
        peer: int | None = None,
        link: str = "HCCS",
    ) -> None:
        """An op such as `allReduce` or `send` that waits for its peers until `ready`, then moves `size` bytes.

        The data goes to `peer`, or to the next rank of the group. `end` must be at least 1 us after `ready`.
        """
        start, end = times(start), times(end)
        ready = np.maximum(times(ready), start + 400)
        peer = (group.rank + 1) % group.size if peer is None else peer
        move = "Reduce_Inline" if "reduce" in kind.lower() else "Memcpy"
        primitives = [
            Primitive("Memcpy", start, start + 200, group.rank, size, "ON_CHIP"),
            Primitive("Notify_Record", start + 200, start + 300, peer),
            Primitive("Notify_Wait", start + 300, ready, peer),
            Primitive("Notify_Wait", start + 300, ready, plane=1),
            Primitive(move, ready, end - 400, peer, size, link),
            Primitive("Notify_Record", end - 400, end - 300, peer),
            Primitive("Notify_Wait", end - 300, end - 200, peer),
            Primitive("Memcpy", end - 200, end, group.rank, size, "ON_CHIP"),
        ]
        self.run_collective(self.launch_collective(kind, group, size, primitives), group, primitives)

    @contextmanager
    def collective_call(self, kind: str, group: Group, size: int) -> Iterator[None]:
        name = f"hcom_{kind}_"
        with self.call(ACL, name), self.call(NODE, "launch", name):
            self.describe(name, Op(name, "COMMUNICATION", 0))
            self.record("compact.hccl_op_info", layouts.HCCL_OP, NODE, 10, **self.op_fields(group, size))
            yield

    def queue_primitive(self, primitive: Primitive, group: Group) -> Task:
        with self.call(COMMUNICATION, "slave" if primitive.plane else "master", primitive.name):
            self._announce(primitive, group, NONE)
            return self.queue(PRIMITIVES[primitive.name][0], group.stream + 1000 * primitive.plane)

    def launch_collective(self, kind: str, group: Group, size: int, primitives: list[Primitive]) -> list[Task]:
        with self.collective_call(kind, group, size):
            if group.ffts:
                with self.call(COMMUNICATION, "master", "Launch_Ffts"):
                    ids = np.zeros(55, np.uint32)
                    ids[1] = len(primitives) - 1
                    self.record("additional.context_id_info", layouts.CONTEXT_IDS, COMMUNICATION, 4, count=2, ids=ids)
                    for context, primitive in enumerate(primitives):
                        self._announce(primitive, group, context)
                    return [self.queue("FFTS_PLUS", group.stream)]
            return [self.queue_primitive(primitive, group) for primitive in primitives]

    def run_collective(self, tasks: list[Task], group: Group, primitives: list[Primitive]) -> None:
        if group.ffts:
            self.run(tasks[0], primitives[0].start - 20, primitives[-1].end + 20, "FFTS_PLUS")
        for context, primitive in enumerate(primitives):
            runtime_type, subtask_type = PRIMITIVES[primitive.name]
            if group.ffts:
                self.run(
                    tasks[0],
                    primitive.start,
                    primitive.end,
                    subtask_type=subtask_type,
                    context=context,
                    ffts=_FFTS_PLUS_MODE,
                )
            else:
                self.run(tasks[context], primitive.start, primitive.end, runtime_type)

    def _announce(self, primitive: Primitive, group: Group, context: int) -> None:
        fields = self.primitive_fields(primitive, group)
        self.record("additional.hccl_info", layouts.HCCL_TASK, COMMUNICATION, 0, context=context, **fields)

    def primitive_fields(self, primitive: Primitive, group: Group) -> dict[str, int]:
        return {
            "name": self.hash(primitive.name),
            "group": self.hash(group.name),
            "local_rank": group.rank,
            "remote_rank": NONE if primitive.peer is None else primitive.peer,
            "group_size": group.size,
            "plane": primitive.plane,
            "size": primitive.bytes,
            "data_type": 3,
            "link": number_of(enums.HCCL_LINKS, primitive.link) if primitive.bytes else NONE,
            "transport": number_of(enums.HCCL_TRANSPORTS, primitive.transport if primitive.bytes else "LOCAL"),
            "rdma": number_of(enums.HCCL_RDMA_TYPES, primitive.rdma),
        }

    def op_fields(self, group: Group, size: int) -> dict[str, int]:
        return {"data_type": 3, "count": size // 2, "algorithm": self.hash("RING"), "group": self.hash(group.name)}
