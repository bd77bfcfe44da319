"""What the AI CPU logs: its kernels, step marks, and the communication that it drives."""

from typing import ClassVar

import numpy as np

from msprof_py.arrays import Array, Frame, Ints
from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.base import StreamParser, or_null
from msprof_py.parsers.ascend.dump import Side
from msprof_py.parsers.ascend.fields import LARGEST_SIZE
from msprof_py.parsers.ascend.hccl import describe_ops, primitive_ids
from msprof_py.parsers.ascend.slices import select
from msprof_py.parsers.ascend.stars_ids import TaskIds, queued_by_ai_cpu
from msprof_py.store.schema import ascend, common, hardware
from msprof_py.store.writer import Writer


class AiCpuParser(StreamParser):
    kinds: ClassVar[tuple[str, ...]] = ("aicpu.data",)
    writes = (
        *(hardware.ai_cpu_kernels, hardware.step_marks, ascend.task_flips, common.primitives),
        *(hardware.ai_cpu_op_records, hardware.ai_cpu_task_records, hardware.ai_cpu_op_edges),
    )

    @classmethod
    def partitions(cls, side: Side, host: Side | None) -> list[StreamParser]:
        return [] if side.device_id is None else super().partitions(side, host)

    def decode(self, out: Writer) -> None:
        ids = TaskIds(self.side, self.host)
        for records in self.records(layouts.AI_CPU_HEADER, out):
            self.write_kernels(self._of_type(records, "kernel", layouts.AI_CPU_KERNEL, out), ids, out)
            self.write_marks(self._of_type(records, "mark", layouts.AI_CPU_MARK, out), out)
            self._write_communication(records, ids, out)
            others = np.count_nonzero(~np.isin(records["type"], list(layouts.AI_CPU_TYPES.values())))
            message = "These records, such as those of data preparation and of the turns of MC2, are not parsed."
            out.inform("not_parsed", self.streams[0].label, others, message)

    def _write_communication(self, records: Array, ids: TaskIds, out: Writer) -> None:
        ops = self._of_type(records, "op", layouts.AI_CPU_OP, out)
        described = Frame(describe_ops(ops, self.names), group_size=or_null(ops["group_size"]))
        out.write(
            hardware.ai_cpu_op_records, **self._where(ops, ids.decode_whole(ops["stream"], ops["task"])), **described
        )

        for slots in queued_by_ai_cpu(records):
            tasks = self._sound(slots, out, "time")
            where = self._where(tasks, ids.decode_whole(tasks["stream"], tasks["task"]))
            out.write(hardware.ai_cpu_task_records, **where, primitive_id=primitive_ids(tasks, self.names, out))

        edges = self._of_type(records, "edge", layouts.AI_CPU_EDGE, out)
        out.write(
            hardware.ai_cpu_op_edges,
            **self._where(edges, ids.decode(edges["stream"], edges["task"])),
            kernel_stream_id=ids.decode(edges["kernel_stream"], edges["kernel_task"]).stream_id,
            is_last=edges["edge"] != 0,
        )
        flips = self._of_type(records, "flip", layouts.AI_CPU_FLIP, out)
        where = self._where(flips, ids.decode(flips["stream"], flips["task"]))
        out.write(ascend.task_flips, **where, side="ai_cpu", flip_num=flips["flip"])

    def write_kernels(self, records: Array, ids: TaskIds, out: Writer) -> None:
        kernels = self._sound(records, out, "start", "end")

        def between(first: str, last: str) -> Ints:
            elapsed: Ints = (kernels[last] - kernels[first]).astype(np.int64).clip(0, LARGEST_SIZE)
            return elapsed

        out.write(
            hardware.ai_cpu_kernels,
            device_id=self.side.device_id,
            **ids.decode_whole(kernels["stream"], kernels["task"]),
            start_ns=self.clock.ns(kernels["start"]),
            end_ns=self.clock.ns(kernels["end"]),
            compute_ns=between("computing", "copying") * 1000,
            copy_ns=between("copying", "copied") * 1000,
            dispatch_ns=kernels["dispatch"].astype(np.int64) * 1000,
            total_ns=np.minimum(between("submitted", "finished") * self.clock.tick_ns, LARGEST_SIZE).round(),
        )

    def write_marks(self, marks: Array, out: Writer) -> None:
        where = self._where(marks, Frame())
        out.write(hardware.step_marks, **where, model_id=marks["model"], index_id=marks["index"], tag_id=marks["mark"])

    def _of_type(self, records: Array, name: str, layout: layouts.Layout, out: Writer) -> Array:
        chosen = select(records, records["type"] == layouts.AI_CPU_TYPES[name]).view(layout.dtype)
        return chosen if name == "kernel" else self._sound(chosen, out, "time")

    def _sound(self, records: Array, out: Writer, *stamps: str) -> Array:
        sound = np.all([self.clock.is_plausible(records[stamp]) for stamp in stamps], axis=0)
        message = "These records have unset or impossible times, and were skipped."
        out.warn("bad_record", self.streams[0].label, np.count_nonzero(~sound), message)
        return select(records, sound)

    def _where(self, records: Array, ids: Frame) -> Frame:
        return Frame(ids, device_id=np.full(len(records), self.side.device_id), time_ns=self.clock.ns(records["time"]))


class OldKernelParser(AiCpuParser):
    """Older releases give each kind of record a file of its own."""

    kinds = ("DATA_PREPROCESS.AICPU", "DATA_PREPROCESS.dev.AICPU")

    def decode(self, out: Writer) -> None:
        ids = TaskIds(self.side, self.host)
        for records in self.records(layouts.OLD_AI_CPU_KERNEL, out):
            self.write_kernels(records, ids, out)


class OldMarkParser(AiCpuParser):
    kinds = ("DATA_PREPROCESS.AICPU_MODEL",)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.OLD_AI_CPU_MARK, out):
            self.write_marks(records, out)
