"""The files of a recording, put together as one capture."""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL
from msprof_py.parsers.recording.process_file import ProcessFile, read_file
from msprof_py.stages import Parser
from msprof_py.store.schema import common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import ProfileError

_FIRST_MADE_UP_THREAD = 1_000_000_001


class RecordingParser(Parser):
    writes = (
        common.capture,
        common.threads,
        common.span_kinds,
        common.span_records,
        common.span_details,
        common.span_causes,
        common.host_steps,
    )

    def __init__(self, folder: Path, files: Sequence[Path], is_companion: bool) -> None:
        self._folder, self._files, self._is_companion = folder, files, is_companion
        self.reads = (common.host_steps, common.threads) if is_companion else ()
        self._named_threads: Collection[int] = ()
        self._project_has_steps = self._has_lost_file = False

    @property
    def subject(self) -> str:
        return str(self._folder)

    def run(self, view: ViewModel, out: Writer) -> None:
        """A companion gives way to what the project's own parsers wrote."""
        if self._is_companion:
            self._named_threads = set(view.column(common.threads, "thread_id").tolist())
            self._project_has_steps = bool(len(view.column(common.host_steps, "index_id")))
        self.parse(out)

    def parse(self, out: Writer) -> None:
        files = self._read(out)
        if not self._is_companion:
            self._write_capture(files, out)
        threads = _Threads()
        for file in files:
            _write_spans(file, threads, out)
        out.write_rows(common.threads, [row for row in threads.rows if row["thread_id"] not in self._named_threads])
        if self._project_has_steps:
            for file in files:
                out.inform("steps_unused", file.source, len(file.steps), "The project has step marks of its own.")
        else:
            _write_steps(files, out)
        _note_separate_runs(files, out)

    def _read(self, out: Writer) -> list[ProcessFile]:
        files: dict[object, ProcessFile] = {}
        for path in self._files:
            if file := read_file(path, path.relative_to(self._folder).as_posix(), out):
                key = (repr(file.process), file.start_ns) if file.process else file.source
                if key in files:
                    lesser, file = sorted((file, files[key]), key=lambda copy: copy.end_ns)
                    out.inform("recording_copy", lesser.source, 1, f"Left out as a copy of {file.source}.")
                files[key] = file
            else:
                self._has_lost_file = True
        return sorted(files.values(), key=lambda file: file.start_ns)

    def _write_capture(self, files: list[ProcessFile], out: Writer) -> None:
        if not files:
            raise ProfileError(f"{self._files[0]}: is empty or damaged; no part of the recording can be read.")
        processes = [file.process for file in files if file.process]
        mains = [process for process in processes if not process.is_child] or processes
        shared = {
            name: values.pop() if len(values) == 1 else None
            for name in ("hostname", "process_id", "rank_id", "world_size")
            for values in [{getattr(process, name) for process in mains}]
        }
        out.write(
            common.capture,
            producer="msprof-py recorder",
            start_ns=files[0].start_ns,
            end_ns=max(file.end_ns for file in files),
            wall_clock=1,
            partial=int(self._has_lost_file or any(file.is_partial for file in files)),
            **shared,
        )
        for dump in sorted(self._folder.glob("PROF_*/")) + sorted(self._folder.glob("*_ascend_pt/")):
            message = "A dump inside a recording is not read. Move the recording's files into it, and parse that."
            out.warn("dump_inside_recording", dump.name, 1, message)


class _Threads:
    """A thread keeps the system's id, under which other layers know it, unless an earlier one has that."""

    def __init__(self) -> None:
        self.rows: list[dict[str, object]] = []
        self._ids: dict[object, int] = {}
        self._taken: set[int] = set()
        self._made_up = itertools.count(_FIRST_MADE_UP_THREAD)

    def ids_of(self, file: ProcessFile) -> list[int]:
        process, ids = file.process, []
        owner = (process.hostname, process.process_id, process.rank_id) if process else file.source
        for lane in file.lanes:
            key = (owner, lane.thread_id, lane.native_id, lane.branch)
            if key not in self._ids:
                candidates = itertools.chain(() if lane.branch else [lane.native_id], self._made_up)
                self._ids[key] = thread_id = next(number for number in candidates if number not in self._taken)
                self._taken.add(thread_id)
                self.rows.append(
                    {
                        "thread_id": thread_id,
                        "name": f"{lane.thread_name} {lane.branch}".strip(),
                        "process_id": process and process.process_id,
                        "process_name": process and process.name,
                    }
                )
            ids.append(self._ids[key])
        return ids


def _write_spans(file: ProcessFile, threads: _Threads, out: Writer) -> None:
    thread_id = np.array(threads.ids_of(file), np.int64)[file.spans.lane]
    ids = out.write(common.span_records, thread_id=thread_id, **file.spans.only("kind_id", "start_ns", "end_ns"))
    caused = file.links.take(file.links.cause != NULL)
    out.write(common.span_causes, id=ids[caused.span], cause_id=ids[caused.cause])
    detailed = file.links.take((file.links.sequence_number != NULL) | (file.links.position != NULL))
    out.write(
        common.span_details,
        id=ids[detailed.span],
        sequence_number=detailed.sequence_number,
        layer_sequence_index=detailed.position,
    )


def _write_steps(files: list[ProcessFile], out: Writer) -> None:
    """Steps are one series. Of processes that step side by side the first counts, and later runs count on."""
    steps: list[tuple[int, int, int]] = []
    for file in files:
        if steps and file.steps and file.steps[0][1] < steps[-1][2]:
            out.inform("steps_unused", file.source, len(file.steps), "Another process marked steps at the same time.")
        else:
            base = steps[-1][0] if steps else 0
            steps += [(base + index, start, end) for index, start, end in file.steps]
    index_id, start_ns, end_ns = np.array(steps, np.int64).reshape(-1, 3).T
    out.write(common.host_steps, index_id=index_id, start_ns=start_ns, end_ns=end_ns)


def _note_separate_runs(files: list[ProcessFile], out: Writer) -> None:
    reach = itertools.accumulate((file.end_ns for file in files), max)
    for file, before in zip(files[1:], reach, strict=False):
        if file.start_ns > before and file.process and not file.process.is_child:
            message = (
                "The folder was recorded into more than once. Figures cover all the runs and the pauses between "
                "them; to see one run, give it a folder of its own."
            )
            out.warn("several_runs", f"*{Path(file.source).suffix}", 1, message)
