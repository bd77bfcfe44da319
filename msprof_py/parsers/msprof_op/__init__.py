"""The output of `msprof op`: for each kernel a folder of CSV files, with a row for each core."""

import re
from pathlib import Path

from msprof_py.parsers.ascend_output.sheets import is_of_kind
from msprof_py.stages import ParseOptions, Parser, Source

_SHEET = re.compile(
    r"(OpBasicInfo|PipeUtilization|ArithmeticUtilization|L2Cache|Memory(?:L0|UB)?|ResourceConflictRatio)(_\d+)?\.csv",
    re.IGNORECASE,
)
_PLACES = ("*.csv", "*/*/*.csv", "device*/*/*/*.csv")
"""One kernel; several, by name and launch; and those of several devices."""


def _sheets(folder: Path, places: tuple[str, ...]) -> list[Path]:
    return sorted(
        file for place in places for file in folder.glob(place) if _SHEET.fullmatch(file.name) and file.is_file()
    )


def _inputs(path: Path) -> list[Path]:
    """A file stands for all those beside it."""
    if path.is_dir():
        files = _sheets(path, _PLACES if path.name.startswith("OPPROF_") else _PLACES[:1])
        return files if any(file.name.lower().startswith(("opbasicinfo", "pipeutilization")) for file in files) else []
    if _SHEET.fullmatch(path.name) and (files := _inputs(path.parent)):
        return [path, *(file for file in files if file != path and file.parent == path.parent)]
    return [path] if path.suffix.lower() == ".csv" and is_of_kind(path, "cores") else []


def _parsers(path: Path, _: ParseOptions) -> list[Parser]:
    from msprof_py.parsers.msprof_op.parser import OperatorParser

    return [OperatorParser(_inputs(path))]


def refusal(path: Path) -> str | None:
    """For the tool's output that is not read."""
    if path.name == "visualize_data.bin":
        return "is for MindStudio Insight, and is not read. Name the folder, with the CSV files of `msprof op`."
    if path.is_dir() and (path.name == "simulator" or (path / "simulator").is_dir()):
        return "is the output of `msprof op simulator`, which is not read. Run `msprof op` on a device."
    return None


SOURCE = Source("msprof-op", "the CSV files of msprof op", _inputs, _parsers)
