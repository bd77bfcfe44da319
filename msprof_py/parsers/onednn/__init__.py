"""oneDNN's verbose output, of every generation, among whatever else the program printed."""

import re
from pathlib import Path

from msprof_py.parsers.text_stream import open_text
from msprof_py.stages import ParseOptions, Parser, Source

MOST_LEADING_BYTES = 64 * 2**20
"""How much other output may come before the first record."""
# It starts with what the three markers share, because a literal is found a hundred times faster.
_RECORD = re.compile(
    rb"_verbose,(?:(?<=(?:mkl|one)dnn_verbose,)|(?<=dnnl_verbose,))"
    rb"(?:v\d+,)?(?:[\d.]+,)?(?:\w+,)?(?:info|exec|create|compile)[\w:]*,"
)
_OVERLAP_BYTES = 128


def _inputs(path: Path) -> list[Path]:
    if not path.is_file():
        return []
    with open_text(path) as stream:
        text = stream.read(512)
        is_binary = b"\0" in text
        while not _RECORD.search(text):
            if is_binary or not (more := stream.read(min(2**20, MOST_LEADING_BYTES - stream.position))):
                return []
            text = text[-_OVERLAP_BYTES:] + more
    return [path]


def _parsers(path: Path, options: ParseOptions) -> list[Parser]:
    from msprof_py.parsers.onednn.parser import LogParser

    return [LogParser(path, options)]


SOURCE = Source("onednn", "a log with oneDNN verbose lines in its first 64 MiB, gzipped or not", _inputs, _parsers)
