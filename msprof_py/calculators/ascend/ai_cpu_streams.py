"""A kernel on the AI CPU may drive communication: it queues the tasks itself, so the host has no record of them."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, nearest, pick
from msprof_py.store.schema import ascend, hardware
from msprof_py.store.view_model import ViewModel

IDS = ("device_id", "stream_id", "task_id")


def kernel_streams(view: ViewModel) -> Frame:
    """The rows of `ai_cpu_streams` for such kernels. An aclgraph that captures one gives it a stream of its own."""
    streams = view.columns(ascend.ai_cpu_streams)
    streams = streams.take(streams.runs_kernels == 1)
    captures = view.columns(ascend.captured_streams, "stream_id", "original_stream_id")
    capture, row = np.nonzero(captures.original_stream_id[:, None] == streams.stream_id)
    return Frame.concatenate([Frame(streams.take(row), stream_id=captures.stream_id[capture]), streams])


def queued_by_kernels(runs: Frame, view: ViewModel) -> tuple[Mask, Ints]:
    """For runs with no host record: which were queued by such a kernel, and the primitive that it reported."""
    streams, records = view.columns(ascend.ai_cpu_streams), view.columns(hardware.ai_cpu_task_records)
    # Ids come round again only after 65,536 tasks, so time tells their uses apart even where flips were lost.
    found = nearest(
        [records[key] for key in IDS], records.time_ns, records.time_ns, [runs[key] for key in IDS], runs.start_ns
    )
    is_queued = (found != NULL) | np.isin(runs.stream_id, streams.stream_id[streams.runs_kernels == 0])
    return is_queued, pick(records.primitive_id, found)
