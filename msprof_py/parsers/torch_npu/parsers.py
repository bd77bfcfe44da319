"""A stage for each place where the layer may lie."""

from abc import abstractmethod
from pathlib import Path

from msprof_py.arrays import Frame
from msprof_py.parsers.ascend.dump import raw_folders, side_folders
from msprof_py.parsers.msprof_db.pytorch import DatabaseFramework
from msprof_py.parsers.torch_npu import allocator, recorded, spans, timeline
from msprof_py.parsers.torch_npu.clock import framework_clock
from msprof_py.parsers.torch_npu.records import label
from msprof_py.parsers.torch_npu_folder import profiler_info
from msprof_py.stages import Parser
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import ProfileError

_READ = ("op_range", "op_mark", "python_tracer_func", "python_tracer_hash", "gc_record", "memory_usage")


class _Layer(Parser):
    """A layer that cannot be read costs a warning, since the device's data stands without it."""

    writes = spans.LAYER_TABLES

    def __init__(self, path: Path) -> None:
        self._path = path

    @property
    def subject(self) -> str:
        return str(self._path)

    def parse(self, out: Writer) -> None:
        try:
            self.read(out)
        except ProfileError as error:
            cause = str(error).replace(f"{self._path.parent}/", "").rstrip(".")
            out.warn("framework_unread", self._path.name, 1, f"{cause}. The framework's layer is missing or partial.")

    @abstractmethod
    def read(self, out: Writer) -> None: ...


class DatabaseLayer(_Layer):
    def read(self, out: Writer) -> None:
        DatabaseFramework(self._path).parse(out)


class TimelineLayer(_Layer):
    def read(self, out: Writer) -> None:
        timeline.write_layer(self._path, out)


class RecordedLayer(_Layer):
    def read(self, out: Writer) -> None:
        folder = self._path.parent
        clock = framework_clock(folder)
        files = [self._path / f"torch.{name}" for name in _READ]
        for file in sorted(set(self._path.iterdir()) - set(files)):
            out.inform("unread_file", label(file), 1, "This file is not read.")
        operators, marks, frames, frame_names, pauses, memory = files
        # Of spans with equal times the later row is the parent, so the inner layers go first.
        parts = [
            recorded.collections(pauses, clock, out),
            recorded.queue_calls(marks, clock, out),
            recorded.operators(operators, clock, out),
            recorded.python_frames(frames, frame_names, clock, out),
        ]
        kinds: list[spans.SpanKind] = []
        for rows, own_kinds in parts:
            rows["kind"] = rows.kind + len(kinds)
            kinds += own_kinds
        rows = Frame.concatenate([rows for rows, _ in parts])
        rows["cause"] = spans.write_spans(rows, kinds, self._path.name, out)
        devices = [side.name for dump in raw_folders(folder)[-1:] for side in side_folders(dump) if side.name != "host"]
        device_id = int(devices[0].removeprefix("device_")) if len(devices) == 1 else None
        allocator.write_memory(memory, clock, device_id, rows, kinds, out)


class HostOnlyCapture(Parser):
    """For a profile of the CPU alone, which has no dump."""

    writes = (common.capture,)

    def __init__(self, folder: Path) -> None:
        framework_clock(folder)  # here there is nothing else to show, so a missing clock is an error
        self._info = profiler_info(folder)

    def parse(self, out: Writer) -> None:
        ranks = {"rank_id": self._info.rank_id, "world_size": self._info.world_size}
        out.write(common.capture, producer="torch_npu", wall_clock=1, partial=0, **ranks)
