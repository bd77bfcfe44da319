"""Chrome trace JSON: one reader, and a dialect for each program that writes it."""

import re
from pathlib import Path

from msprof_py.parsers.chrome.opening import find_opening
from msprof_py.parsers.text_stream import open_text
from msprof_py.stages import ParseOptions, Parser, Source

GRAPH_CAPTURES = "capture_traces"


def _inputs(path: Path) -> list[Path]:
    if not path.is_file():
        return []
    with open_text(path) as stream:
        return [path, *graph_captures(path)] if find_opening(stream) else []


def graph_captures(trace: Path) -> list[Path]:
    """The traces of the capture of this rank's graphs, which an inference engine writes beside its own."""
    if not (folder := trace.with_name(GRAPH_CAPTURES)).is_dir():
        return []
    files = sorted(file for file in folder.iterdir() if ".json" in file.suffixes and _rank(file) == _rank(trace))
    return [file for file in files if file.is_file() and _inputs(file)]


def _rank(file: Path) -> int:
    found = re.search(r"(?i)(?:rank|tp)[-_]?(\d{1,6})", file.name)
    return int(found[1]) if found else 0


def _parsers(path: Path, options: ParseOptions) -> list[Parser]:
    from msprof_py.parsers.chrome.parser import TraceParser

    return [TraceParser(path, options, graph_captures=graph_captures(path))]


SOURCE = Source(
    "chrome-trace",
    "a Chrome trace in JSON, gzipped or not, from PyTorch, Glow, ONNX Runtime or the Ascend tools",
    _inputs,
    _parsers,
)
