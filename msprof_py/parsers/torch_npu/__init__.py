"""The framework's layer of a torch_npu `*_ascend_pt` folder: operators, Python frames, steps and memory."""

from collections.abc import Sequence
from pathlib import Path

from msprof_py.parsers.msprof_db.finding import framework_databases, side_files
from msprof_py.parsers.torch_npu_folder import TORCH_NPU_OUTPUT, profiler_info_files
from msprof_py.stages import ParseOptions, Parser, Source

_NAME = "torch-npu"


def _recorded(folder: Path) -> list[Path]:
    """The files of FRAMEWORK/, unless they are all empty."""
    files = sorted(file for file in folder.glob("FRAMEWORK/torch.*") if file.is_file())
    return files if any(file.stat().st_size for file in files) else []


def _timeline(folder: Path) -> list[Path]:
    files = (
        place / name
        for place in (folder / TORCH_NPU_OUTPUT, folder)
        for name in ("trace_view.json", "trace_view.json.gz")
    )
    return [file for file in files if file.is_file()][:1]


def _layer_inputs(folder: Path) -> list[Path]:
    """The best copy of the layer."""
    databases = framework_databases(folder)[:1]
    if recorded := _recorded(folder):
        return [*recorded, *profiler_info_files(folder)]
    return [*databases, *side_files(databases[0])] if databases else _timeline(folder)


def _layer_parsers(folder: Path, options: ParseOptions) -> Sequence[Parser]:
    from msprof_py.parsers.torch_npu.parsers import DatabaseLayer, RecordedLayer, TimelineLayer

    if _recorded(folder):
        return [RecordedLayer(folder / "FRAMEWORK")]
    databases = framework_databases(folder)
    return [DatabaseLayer(databases[0]) if databases else TimelineLayer(_timeline(folder)[0])]


def _inputs(folder: Path) -> list[Path]:
    files = _recorded(folder)
    return [*files, *profiler_info_files(folder)] if files else []


def _parsers(folder: Path, options: ParseOptions) -> Sequence[Parser]:
    from msprof_py.parsers.torch_npu.parsers import HostOnlyCapture, RecordedLayer

    return [HostOnlyCapture(folder), RecordedLayer(folder / "FRAMEWORK")]


COMPANION = Source(_NAME, "the framework's layer of a torch_npu folder", _layer_inputs, _layer_parsers)
SOURCE = Source(_NAME, "a torch_npu folder with FRAMEWORK/", _inputs, _parsers)
"""For a profile of the CPU alone."""
