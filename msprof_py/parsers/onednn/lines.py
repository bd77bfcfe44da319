"""The timed records of a log. The template line may be missing or late, so each record's layout is read off itself."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msprof_py.parsers.text_stream import Tally, TextStream
from msprof_py.vocabulary.errors import ProfileError

MOST_LINE_BYTES = 2**20
_BLOCK_BYTES = 2**21
_MARKER = re.compile(rb"(?:mkldnn|dnnl|onednn)_verbose,")
_RECORD = re.compile(
    rb"(mkldnn|dnnl|onednn)_verbose,(?:v\d+,)?(?:(\d{1,13})\.(\d+),)?(?:(primitive|graph|ukernel|common),)?([^\r\n]*)"
)
_TIMED = re.compile(rb"(?:exec|create|create_nested|compile)(?!:check|:dispatch|:debug)(?::\w+)*,")
_UNTIMED = re.compile(rb"(?:info|error|warn\w*|debug\w*|\w+:(?:check|dispatch|debug\w*))[,:]")
_VERSION = re.compile(rb"info,.{0,40}?\b(v\d+\.\d+\.\d+)")
_ZEROS = re.compile(b"\0\0\0\0+")
_LONGEST_MS = 10**8
_LATEST_MS = 4 * 10**12
_FIELDS = ("engine", "primitive", "implementation", "prop_kind", "formats", "attributes", "auxiliary", "problem")
_GRAPH_FIELDS = ("engine", "partition_id", "primitive", "op_names", "data_formats", "problem", "fpmath_mode")


class Call(NamedTuple):
    """A record without its times."""

    is_graph: bool
    operation: str
    fields: dict[str, str]

    @property
    def is_exec(self) -> bool:
        return self.operation.startswith("exec")


Record = tuple[int, int | None, int]
"""A position in `calls`, the start if the line has one, and the duration; in ns."""


class LogReader:
    def __init__(self, stream: TextStream) -> None:
        self._stream = stream
        self._codes: dict[tuple[bytes, ...], int | None] = {}
        self.calls: list[Call] = []
        self.version = ""
        self.damaged, self.zeroed = Tally(), Tally()
        self.untimed = 0
        self.open_line_at: int | None = None
        """Offset of a last record that has no line end."""
        self.is_cut = False

    def blocks(self) -> Iterator[list[Record]]:
        rest = b""
        while more := self._stream.read(_BLOCK_BYTES):
            for run in _ZEROS.finditer(more):
                self.zeroed.add(self._stream.position - len(more) + run.start(), len(run[0]))
            text = rest + more
            offset = self._stream.position - len(text)
            end = max(text.rfind(b"\n"), text.rfind(b"\r"), text.rfind(b"\0")) + 1
            yield list(self._records(text[:end], offset))
            # Other output may go on for any length without a line end; only a record has to be held.
            marker = _MARKER.search(text, end)
            rest = text[marker.start() if marker else max(end, len(text) - len("onednn_verbose")) :]
            self._check_length(len(rest), self._stream.position - len(rest))
        if _MARKER.match(rest):
            damaged, offset = self.damaged.count, self._stream.position - len(rest)
            records = list(self._records(rest, offset))
            self.is_cut, self.open_line_at = self.damaged.count > damaged, offset if records else None
            yield records

    def _check_length(self, length: int, offset: int) -> None:
        if length > MOST_LINE_BYTES:
            raise ProfileError(
                f"{self._stream.path}: the oneDNN line at byte offset {offset} is longer than the limit of "
                f"{MOST_LINE_BYTES // 2**20} MiB."
            )

    def _records(self, text: bytes, offset: int) -> Iterator[Record]:
        # A record ends at the next marker too, so that one which broke off cannot swallow the next.
        starts = [marker.start() for marker in _MARKER.finditer(text)]
        for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
            found = _RECORD.match(text, start, end)
            assert found
            marker, milliseconds, fraction, component, rest = found.groups()
            if len(rest) > MOST_LINE_BYTES and b"\0" not in rest:
                self._check_length(len(rest), offset + start)
            if _UNTIMED.match(rest):
                self._note_untimed(rest)
                continue
            body, _, time = rest.rpartition(b",")
            key = (marker, component, body)
            code = self._codes[key] if key in self._codes else self._learn(*key)
            duration, is_broken_off = _duration(time), found.end() == end < len(text)
            if code is None or duration is None or is_broken_off or int(milliseconds or 0) > _LATEST_MS:
                self.damaged.add(offset + start)
            else:
                yield code, int(milliseconds + fraction[:6].ljust(6, b"0")) if milliseconds else None, duration

    def _note_untimed(self, rest: bytes) -> None:
        if version := _VERSION.match(rest):
            self.version = self.version or version[1].decode()
        self.untimed += not rest.startswith(b"info")

    def _learn(self, marker: bytes, component: bytes, body: bytes) -> int | None:
        operation, *values = body.decode(errors="replace").split(",")
        is_whole = _TIMED.match(body) and b"\0" not in body
        fields = is_whole and (_graph_fields(values) if component == b"graph" else _fields(marker, component, values))
        self._codes[marker, component, body] = code = len(self.calls) if fields else None
        if fields:
            self.calls.append(Call(component == b"graph", operation, {k: v.strip() for k, v in fields.items() if v}))
        return code


def _fields(marker: bytes, component: bytes, values: list[str]) -> dict[str, str] | None:
    if marker == b"mkldnn" and not values[0].startswith(("cpu", "gpu")):
        values = ["cpu", *values]
    is_loose = component == b"ukernel" or values[1:2] == ["gemm_api"]
    if len(values) < (5 if is_loose else 7 if marker == b"mkldnn" else 8):
        return None
    between = values[5:-1]  # attributes came with version 1.1
    return dict(zip(_FIELDS, [*values[:5], ",".join(between[:-1]), "".join(between[-1:]), values[-1]], strict=True))


def _graph_fields(values: list[str]) -> dict[str, str] | None:
    if len(values) <= len(_GRAPH_FIELDS):
        return None
    return dict(zip(_GRAPH_FIELDS, values, strict=False)) | {"implementation": values[-1]}


def _duration(text: bytes) -> int | None:
    try:
        milliseconds = float(text)
    except ValueError:
        return None
    return round(milliseconds * 10**6) if 0 <= milliseconds < _LONGEST_MS else None
