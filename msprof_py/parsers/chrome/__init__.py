"""Chrome trace JSON: one reader, and a dialect for each program that writes it."""

from pathlib import Path

from msprof_py.parsers.chrome.opening import find_opening
from msprof_py.parsers.text_stream import open_text
from msprof_py.stages import ParseOptions, Parser, Source


def _inputs(path: Path) -> list[Path]:
    if not path.is_file():
        return []
    with open_text(path) as stream:
        return [path] if find_opening(stream) else []


def _parsers(path: Path, options: ParseOptions) -> list[Parser]:
    from msprof_py.parsers.chrome.parser import TraceParser

    return [TraceParser(path, options)]


SOURCE = Source(
    "chrome-trace",
    "a Chrome trace in JSON, gzipped or not, from PyTorch, Glow, ONNX Runtime or the Ascend tools",
    _inputs,
    _parsers,
)
