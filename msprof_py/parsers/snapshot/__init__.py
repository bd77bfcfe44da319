"""The memory snapshots of `torch.cuda` and `torch_npu`, which `_dump_snapshot` writes as pickles."""

from pathlib import Path

from msprof_py.parsers.text_stream import open_text
from msprof_py.stages import ParseOptions, Parser, Source

PICKLE = b"\x80"
_GLANCE_BYTES = 4096


def _inputs(path: Path) -> list[Path]:
    if not path.is_file():
        return []
    with open_text(path) as stream:
        head = stream.read(_GLANCE_BYTES)
    return [path] if head.startswith(PICKLE) and (b"segments" in head or b"device_traces" in head) else []


def _parsers(path: Path, _: ParseOptions) -> list[Parser]:
    from msprof_py.parsers.snapshot.parser import SnapshotParser

    return [SnapshotParser(path)]


SOURCE = Source("memory-snapshot", "a memory snapshot of torch.cuda or torch_npu, gzipped or not", _inputs, _parsers)
