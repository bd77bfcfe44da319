"""What the runtime queued on the devices' streams."""

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, group_by
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.fields import LARGEST_SIZE, map_distinct
from msprof_py.parsers.ascend.slices import select
from msprof_py.parsers.ascend.stars_ids import wide_id
from msprof_py.store.schema import ascend
from msprof_py.store.writer import Writer

_DEVICE_BITS = 12


class TaskTrackParser(StreamParser):
    kinds = ("compact.task_track",)
    writes = (ascend.host_tasks, ascend.host_task_kinds, ascend.task_flips)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.TASK_TRACK, out):
            types = group_by(records["task_type"])
            names = np.array([self.names.runtime_task(number) for number in records["task_type"][types.first]], object)
            on_dpu = records["device"] >> _DEVICE_BITS == 1
            is_flip = (names == "FLIP_TASK")[types.of_row] & ~on_dpu
            is_maintenance = (names == "MAINTENANCE")[types.of_row]
            flips, tasks = select(records, is_flip), select(records, ~(is_flip | is_maintenance | on_dpu))
            out.write(
                ascend.task_flips,
                side="host",
                **_ids(flips),
                flip_num=flips["batch"],
                time_ns=self.clock.ns(flips["time"]),
            )
            ids = Frame(_ids(tasks), batch_id=tasks["batch"])
            if self.side.metadata.chip.has_wide_ids:
                ids.update(task_id=wide_id(ids.task_id, ids.batch_id), batch_id=np.zeros(len(tasks), np.int64))
            out.write(ascend.host_tasks, **self.stamps(tasks), **ids, kind_id=self._kind_ids(tasks, out))
            label = self.streams[0].label
            out.inform(
                "not_parsed", label, np.count_nonzero(on_dpu), "These tasks ran on a DPU, which is not analysed."
            )

    def _kind_ids(self, tasks: Array, out: Writer) -> Ints:
        has_blocks = tasks["length"] == layouts.TASK_TRACK_LENGTH_WITH_BLOCKS
        blocks = np.where(has_blocks, tasks["blocks"].astype(np.int64), NULL)
        ratio = np.where(has_blocks, tasks["schedule"] & 0b111, 0)

        def describe(row: int) -> dict[str, object]:
            runtime_type = self.names.runtime_task(tasks["task_type"][row])
            # Other tasks leave these bytes unset, and a SIMT kernel keeps its grid there.
            is_kernel = runtime_type.startswith("KERNEL") or runtime_type in ("FFTS_PLUS", "STARS_COMMON")
            counts = is_kernel and blocks[row] > 0 and runtime_type != "KERNEL_SIMT"
            key = tasks["kernel"][row]
            return {
                "runtime_type": runtime_type,
                "kernel_name": self.names.optional_text(key) if is_kernel else self.names.known(key),
                "block_num": blocks[row] if counts else None,
                "mix_block_num": blocks[row] * ratio[row] if counts else None,
            }

        return out.intern_each(ascend.host_task_kinds, [tasks["task_type"], tasks["kernel"], blocks, ratio], describe)


class CapturedStreamParser(StreamParser):
    kinds = ("compact.capture_stream_info",)
    writes = (ascend.captured_streams,)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.CAPTURE_STREAM, out):
            captures = records[records["status"] == 0]  # the others say that a graph was destroyed, and name no stream
            out.write(
                ascend.captured_streams,
                device_id=captures["device"],
                stream_id=captures["stream"],
                original_stream_id=captures["original_stream"],
                model_id=captures["model"],
                time_ns=self.clock.ns(captures["time"]),
            )


class CopyParser(StreamParser):
    kinds = ("compact.memcpy_info",)
    writes = (ascend.copy_records,)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.COPY, out):
            sound = records["size"] < LARGEST_SIZE
            message = "These copies have impossible sizes, and were skipped."
            out.warn("bad_record", self.streams[0].label, np.count_nonzero(~sound), message)
            records = select(records, sound)
            out.write(
                ascend.copy_records,
                **self.stamps(records),
                bytes=records["size"],
                bytes_per_task=np.minimum(records["limit"], LARGEST_SIZE),
                direction=map_distinct(lambda code: enums.COPY_DIRECTIONS.get(code, "other"), records["direction"]),
            )


def _ids(records: Array) -> Frame:
    return Frame(
        device_id=records["device"] & (2**_DEVICE_BITS - 1), stream_id=records["stream"], task_id=records["task"]
    )
