"""`ts_track`: what the task scheduler logs beside the task log."""

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import Array, Frame
from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.slices import select
from msprof_py.parsers.ascend.stars_ids import TaskIds
from msprof_py.store.schema import ascend, common, hardware
from msprof_py.store.writer import Writer

_STEP_MARK, _TASK_STATE, _TASK_FLIP, _BLOCK_DIM = 10, 12, 14, 15
_STREAM_IDS = 2048


class TsTrackParser(StreamParser):
    kinds = ("ts_track.data",)
    writes: tuple[Table, ...] = (hardware.step_marks, hardware.task_states, ascend.task_flips, hardware.block_dims)

    def decode(self, out: Writer) -> None:
        ids = TaskIds(self.side, self.host)
        for records in self.records(layouts.TS_HEADER, out):
            marks, where = self.marks(records)
            model_id = np.minimum(marks["model"], np.uint64(common.NO_MODEL))
            out.write(hardware.step_marks, **where, model_id=model_id, index_id=marks["index"], tag_id=marks["mark"])

            states, where = self._of_tag(records, _TASK_STATE, layouts.TASK_STATE)
            out.write(hardware.task_states, **where, task_type=states["task_type"], state=states["state"])

            flips, where = self._of_tag(records, _TASK_FLIP, layouts.TASK_FLIP)
            out.write(
                ascend.task_flips, **Frame(where, stream_id=flips["stream"]), side="device", flip_num=flips["flip"]
            )

            dims, where = self._of_tag(records, _BLOCK_DIM, layouts.BLOCK_DIM)
            where.update(ids.decode(dims["stream"], dims["task"]))
            blocks = dims["blocks"].astype(np.int64)
            out.write(hardware.block_dims, **where, block_num=blocks, mix_block_num=blocks * dims["ratio"])

            others = ~np.isin(records["tag"], (_STEP_MARK, _TASK_STATE, _TASK_FLIP, _BLOCK_DIM))
            message = "These records have tags that are not parsed."
            out.inform("not_parsed", self.streams[0].label, np.count_nonzero(others), message)

    def marks(self, records: Array) -> tuple[Array, Frame]:
        if not self.side.metadata.chip.has_wide_ids:
            return self._of_tag(records, _STEP_MARK, layouts.STEP_MARK)
        marks, where = self._of_tag(records, _STEP_MARK, layouts.WIDE_STEP_MARK)
        return marks, Frame(where, stream_id=marks["stream"])

    def _of_tag(self, records: Array, tag: int, layout: layouts.Layout) -> tuple[Array, Frame]:
        chosen = select(records, records["tag"] == tag).view(layout.dtype)
        return chosen, Frame(
            device_id=np.full(len(chosen), self.side.device_id),
            stream_id=chosen["stream"] % _STREAM_IDS,
            task_id=chosen["task"],
            time_ns=self.clock.ns(chosen["time"]),
        )
