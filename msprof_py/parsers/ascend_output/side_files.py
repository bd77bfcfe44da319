"""Stages for the files that lie beside a capture's tasks: its settings and the vendor's totals."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL, Ints
from msprof_py.parsers.ascend_output.finding import Outputs
from msprof_py.parsers.ascend_output.reports import read_links, read_ops, read_steps
from msprof_py.parsers.ascend_output.settings import write_metadata, write_profiler_options
from msprof_py.parsers.text_files import read_json_object
from msprof_py.parsers.torch_npu_folder import METADATA_NAME, json_if_readable, profiler_info_files
from msprof_py.stages import Parser
from msprof_py.store.schema import common, reported
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import ProfileError

_JSON_REPORTS = {"ops": (reported.reported_ops, read_ops), "links": (reported.reported_links, read_links)}


class SideFiles(Parser):
    """Runs after the main source, whose devices it needs: these files name no device, or count only visible ones."""

    reads = (common.devices,)

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self._devices: list[int] = []

    def run(self, view: ViewModel, out: Writer) -> None:
        self._devices = sorted(set(view.column(common.devices, "device_id").tolist()))
        self.parse(out)

    def device(self, named: Ints) -> Ints:
        first = self._devices[0] if self._devices else 0
        return np.where((named == NULL) | (len(self._devices) == 1), first, named)

    @contextmanager
    def optional(self, file: Path, out: Writer) -> Iterator[None]:
        """A side file that cannot be read costs a warning, unless it is all that there is."""
        try:
            yield
        except ProfileError as error:
            if self.outputs.of(*self.outputs.files) == [file] and self.outputs.folder is None:
                raise
            cause = str(error).removeprefix(f"{file.parent}/")
            out.warn("side_file_unread", file.name, 1, f"{cause} What it holds is missing or partial.")


class Reports(SideFiles):
    writes = (
        *(reported.settings, reported.parallel_groups),
        *(reported.reported_steps, reported.reported_ops, reported.reported_links),
    )

    def parse(self, out: Writer) -> None:
        outputs, unnamed = self.outputs, int(self.device(np.array([NULL]))[0])
        if outputs.folder:
            for file in profiler_info_files(outputs.folder)[:1]:
                write_profiler_options(json_if_readable(file), out)
            if (file := outputs.folder / METADATA_NAME).is_file():
                with self.optional(file, out):
                    write_metadata(read_json_object(file), out)
        for file in outputs.of("steps"):
            with self.optional(file, out):
                steps = read_steps(file, out)
                out.write(reported.reported_steps, **(steps | {"device_id": self.device(steps.device_id)}))
        for kind, (table, read) in _JSON_REPORTS.items():
            for file in outputs.of(kind):
                with self.optional(file, out):
                    out.write_rows(table, [row | {"device_id": unnamed} for row in read([file])])


class Omissions(Parser):
    """Says which files of an output folder were not read, or are not there."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs

    def parse(self, out: Writer) -> None:
        for path in self._outputs.left_out:
            message = "This was not read: it is renamed, an earlier export, or of another capture or device. "
            message += "Parse it by itself."
            out.warn("unread_output", path.name, 1, message)
        for name in self._outputs.missing_slices:
            out.warn("missing_output_slice", name, 1, "This part of the output is missing, and so is what it held.")
