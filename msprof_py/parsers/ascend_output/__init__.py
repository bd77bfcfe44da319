"""The text files that the Ascend tools write: timelines, CSV files and JSON reports."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msprof_py.parsers.ascend_output.finding import MEMORY, REPORTS, Outputs, device_of, outputs_at
from msprof_py.parsers.ascend_output.identity import metadata_files
from msprof_py.parsers.torch_npu_folder import TORCH_NPU_OUTPUT, capture_folder, is_torch_npu_folder
from msprof_py.stages import ParseOptions, Parser, Source


def _timeline_inputs(path: Path, of_framework: bool) -> list[Path]:
    is_framework = path.is_dir() and (is_torch_npu_folder(path) or (capture_folder(path) / TORCH_NPU_OUTPUT).is_dir())
    if is_framework != of_framework:
        return []
    outputs = outputs_at(path)
    files = [*outputs.of("timeline", "kernels", "ops", *MEMORY), *metadata_files(outputs)]
    is_lone_file = files == [path] and device_of(path) is None  # it is read as any other Chrome trace
    return files if outputs.of("timeline") and not is_lone_file else []


def _timeline_parsers(path: Path, options: ParseOptions) -> Sequence[Parser]:
    from msprof_py.parsers.ascend_output.timeline import TimelineCapture

    outputs = outputs_at(path)
    return [TimelineCapture(outputs, options), *_shared_parsers(outputs)]


def _csv_inputs(path: Path) -> list[Path]:
    outputs = outputs_at(path)
    files = outputs.of("kernels", "tasks", *REPORTS, *MEMORY)
    return [*files, *metadata_files(outputs)] if files and path not in outputs.of("timeline") else []


def _csv_parsers(path: Path, options: ParseOptions) -> Sequence[Parser]:
    from msprof_py.parsers.ascend_output.csv_capture import CsvCapture

    outputs = outputs_at(path)
    outputs.files.pop("timeline", None)
    return [CsvCapture(outputs), *_shared_parsers(outputs)]


def _shared_parsers(outputs: Outputs) -> list[Parser]:
    from msprof_py.parsers.ascend_output.memory import MemorySheets
    from msprof_py.parsers.ascend_output.side_files import Omissions

    return [MemorySheets(outputs), Omissions(outputs)]


def _reports_at(path: Path) -> Outputs:
    outputs = outputs_at(path)
    if outputs.folder is None and path.is_dir():
        outputs.folder = capture_folder(path)
    return outputs


def _report_inputs(path: Path) -> list[Path]:
    outputs = _reports_at(path)
    return [*outputs.of(*REPORTS), *(file for file in metadata_files(outputs) if file.name.startswith("profiler_"))]


def _report_parsers(path: Path, options: ParseOptions) -> Sequence[Parser]:
    from msprof_py.parsers.ascend_output.side_files import Reports

    return [Reports(_reports_at(path))]


FRAMEWORK_TIMELINE = Source(
    "torch-npu", "a folder with trace_view.json", partial(_timeline_inputs, of_framework=True), _timeline_parsers
)
TIMELINE = Source(
    "ascend-timeline", "msprof's timeline", partial(_timeline_inputs, of_framework=False), _timeline_parsers
)
CSV = Source("ascend-csv", "kernel_details.csv or op_summary_*.csv", _csv_inputs, _csv_parsers)
COMPANION = Source("ascend-reports", "the settings and totals beside a capture", _report_inputs, _report_parsers)
