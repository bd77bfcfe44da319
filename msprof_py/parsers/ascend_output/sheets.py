"""The Ascend tools' CSV files as columns. Releases differ and spreadsheets rewrite them, so the header decides."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Ints
from msprof_py.parsers.text_stream import TextStream, open_text
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError

if TYPE_CHECKING:
    from msprof_py.parsers.ascend_output.sheet_cells import Cells

NEEDED_COLUMNS = {
    "kernels": (
        "Name|Op Name",
        "Start Time|Task Start Time",
        "Duration|Task Duration",
        "Accelerator Core|Task Type|Type|OP Type",
    ),
    "tasks": ("kernel_type", "task_start", "task_time"),
    "memory": ("Component", "Timestamp", "Total Allocated", "Total Reserved"),
    "module memory": ("Component", "Timestamp", "Total Reserved"),
    "allocations": ("Name", "Size", "Allocation Time"),
    "operator": ("Op Name", "Op Type", "Task Duration", "Block Dim|Block Num"),
    "cores": ("block_id", "sub_block_id"),
    "cluster steps": ("Type", "Index", "Computing", "Communication", "Overlapped", "Free"),
    "steps": ("Computing", "Communication", "Overlapped", "Free"),
}
"""For each kind of file. `a|b` is a column that has either name."""
NO_VALUE = frozenset(("", "N/A", "n/a", "NA", "#N/A", "NaN", "nan", "None", "null", "NULL"))
_FEWEST_TO_SHOW_ROUNDING = 4
_SEPARATORS = ",;\t|"
_HEAD_BYTES, _HEAD_LINES = 2**16, 20
_NANOSECONDS = {"ns": 1, "us": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_BYTES = {"b": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30}
_UNIT = re.compile(rf"(.*?)\s*[(\[]\s*({'|'.join([*_NANOSECONDS, *_BYTES])})\s*[)\]]", re.DOTALL)
_SHORT_WITH_POINT = r"^ *\d{1,3}\.\d+$"
_LARGEST = 2.0**62
_EXACT_FLOAT = 2.0**52


class Header(NamedTuple):
    kind: str
    separator: str
    line: int
    """How many lines lie above it."""
    headings: list[str]
    encoding: str


@lru_cache(maxsize=1024)
def _split_heading(heading: str) -> tuple[str, str | None]:
    """`Task Start Time(us)` is `taskstarttime` in `us`."""
    text = unicodedata.normalize("NFKC", heading).strip().casefold()
    found = _UNIT.fullmatch(text[:200])
    return re.sub(r"[\W_]", "", found[1] if found else text), found[2] if found else None


def _stems(column: str) -> list[str]:
    return [_split_heading(name)[0] for name in column.split("|")]


def _head(path: Path) -> tuple[str, str]:
    """The first text, and its encoding. Excel's "Unicode text" and Windows PowerShell's `>` write UTF-16."""
    with open_text(path) as stream:
        head = stream.read(_HEAD_BYTES)
    encoding = "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return head.decode(encoding, errors="replace"), encoding


def _candidates(path: Path) -> Iterator[tuple[Header, list[str]]]:
    """Each way to read one of the first lines as a header, with the needed columns that it lacks."""
    head, encoding = _head(path)
    for line, text in enumerate(islice(io.StringIO(head.replace("\0", "\ufffd"), newline=""), _HEAD_LINES)):
        for separator in (separator for separator in _SEPARATORS if separator in text):
            headings = [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
            while headings and not headings[-1]:
                headings.pop()
            stems = {_split_heading(heading)[0] for heading in headings}
            for kind, needed in NEEDED_COLUMNS.items():
                missing = [column for column in needed if stems.isdisjoint(_stems(column))]
                yield Header(kind, separator, line, headings, encoding), missing


def kind_of(path: Path) -> str | None:
    """Of the kinds that belong to a capture of a program."""
    found = next((header.kind for header, missing in _candidates(path) if not missing), None)
    return None if found in ("operator", "cores", "cluster steps") else found


def is_of_kind(path: Path, kind: str) -> bool:
    return any(header.kind == kind and not missing for header, missing in _candidates(path))


def missing_columns(path: Path, kind: str) -> str:
    """Why a file is not of this kind, in words."""
    lacks = (missing for header, missing in _candidates(path) if header.kind == kind)
    fewest = min(lacks, key=len, default=NEEDED_COLUMNS[kind])
    if not path.stat().st_size:
        return "the file is empty (0 bytes)."
    if "\0" in _head(path)[0][:100]:
        return 'is not text in UTF-8, or in UTF-16 with a byte order mark. Save it as "CSV UTF-8".'
    if len(fewest) == len(NEEDED_COLUMNS[kind]):
        return "has no header that the Ascend tools write. It must be their CSV text, in UTF-8."
    return f"has no column {', and no '.join(' or '.join(map(repr, column.split('|')[:2])) for column in fewest)}."


def _find_header(path: Path, kind: str) -> Header:
    for header, missing in _candidates(path):
        if header.kind == kind and not missing:
            return header
    raise NotAProfileError(f"{path}: {missing_columns(path, kind)}")


class Block:
    """Some rows of a file. A column is asked for by its heading, in any case, without its unit."""

    def __init__(self, path: Path, header: Header, columns: "list[Cells]", lines: Ints) -> None:
        self.path, self.headings, self.length = path, header.headings, len(lines)
        self._separator, self._columns, self._lines = header.separator, columns, lines
        self._positions: dict[str, list[int]] = {}
        for position, heading in enumerate(self.headings):
            self._positions.setdefault(_split_heading(heading)[0], []).append(position)

    def position(self, column: str) -> int | None:
        for stem in _stems(column):
            found = self._positions.get(stem, [])
            if any(self._columns[at] != self._columns[found[0]] for at in found[1:]):
                raise ProfileError(f"{self.path}: has two different columns {self.headings[found[0]]!r}. Delete one.")
            if found:
                return found[0]
        return None

    def coded(self, column: str) -> tuple[Ints, list[str | None]]:
        """Each row's position in a list of the column's texts. A text is None for no value, or no such column."""
        position = self.position(column)
        if position is None:
            return np.zeros(self.length, np.int64), [None]
        codes, cells = self._columns[position].coded()
        return codes, list(map(text_of, cells))

    def texts(self, column: str) -> Array:
        codes, texts = self.coded(column)
        return np.array(texts, object)[codes]

    def numbers(self, column: str) -> Array:
        """NaN where there is none."""
        position = self.position(column)
        if position is None:
            return np.full(self.length, np.nan)
        cells = self._with_decimal_point(position)
        if (values := cells.floats()) is not None:
            return values
        codes, texts = cells.coded()
        values = np.full(len(texts), np.nan)
        for code, text in enumerate(texts):
            try:
                values[code] = np.nan if text.strip() in NO_VALUE else float(text)
            except ValueError:
                raise self._not_a_number(position, int(np.argmax(codes == code))) from None
        return values[codes]

    def integers(self, column: str) -> Ints:
        """-1 where there is none."""
        return _whole(self.numbers(column))

    def bytes(self, column: str) -> Ints:
        return _whole(self.numbers(column) * self._scale(column, _BYTES, None))

    def nanoseconds(self, column: str, usual_unit: str = "us") -> Ints:
        """Exact, also for a wall-clock time, which has more digits than a float."""
        scale = self._scale(column, _NANOSECONDS, usual_unit)
        with np.errstate(over="ignore"):
            result = _whole(self.numbers(column) * scale)
        rows, position = np.flatnonzero(result > _EXACT_FLOAT), self.position(column)
        if len(rows) and position is not None:
            result[rows] = _exactly(self._with_decimal_point(position), rows, scale)
        return result

    def _scale(self, column: str, scales: dict[str, int], usual_unit: str | None) -> int:
        position = self.position(column)
        if position is None:
            return 1
        unit = _split_heading(self.headings[position])[1] or usual_unit
        if unit is None or unit not in scales:
            heading = self.headings[position]
            raise ProfileError(f"{self.path}: the heading {heading!r} lacks a unit, one of ({'), ('.join(scales)}).")
        return scales[unit]

    @cached_property
    def _has_decimal_points(self) -> bool:
        return any(cells.any_match(_SHORT_WITH_POINT) for cells in self._columns)

    def _with_decimal_point(self, position: int) -> "Cells":
        """Where some numbers have a point and others a comma, one mark separates thousands, and `numbers` refuses."""
        cells = self._columns[position]
        if self._separator == "," or not cells.any_match(",") or cells.any_match(r"\.") or self._has_decimal_points:
            return cells
        return cells.replace(",", ".")

    def _not_a_number(self, position: int, row: int) -> ProfileError:
        codes, cells = self._columns[position].coded()
        heading, cell = self.headings[position], cells[codes[row]].strip()
        return ProfileError(
            f"{self.path}, line {self._lines[row]}: {cell[:40]!r} in the column {heading!r} is not a plain number. "
            "Write numbers as 1234.5, with no thousands separator or unit, or use the file that the profiler wrote."
        )


def _exactly(cells: "Cells", rows: Ints, scale: int) -> Ints:
    """The numbers in these rows times `scale`, a power of ten."""
    if (parts := cells.digits()) is not None:
        digits, decimals = (part[rows] for part in parts)
        if 10 ** int(decimals.max()) <= scale:
            return digits * (scale // 10**decimals)
    codes, texts = cells.coded()
    return np.array([round(Decimal(texts[code]) * scale) for code in codes[rows].tolist()], np.int64)


def text_of(cell: str) -> str | None:
    """Without the quotes that the tools put around shapes."""
    text = cell.strip().strip('"')
    return None if text in NO_VALUE else text


def were_rounded(times: Ints) -> bool:
    """A spreadsheet keeps 15 digits of a number, or only those that it shows. A wall-clock time has 19."""
    in_tens_of_microseconds = np.count_nonzero(times % 10_000 == 0)
    if len(times) < _FEWEST_TO_SHOW_ROUNDING:
        return bool(len(times) and not (times % (10**4 if len(times) > 1 else 10**9)).any() and times.min() > 0)
    return bool(2 * in_tens_of_microseconds > len(times) or not (times % 1000).any())


def _whole(values: Array) -> Ints:
    return np.where((values >= 0) & (values < _LARGEST), np.rint(values), NULL).astype(np.int64)


class _Bytes(io.RawIOBase):
    def __init__(self, stream: TextStream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def read_blocks(path: Path, kind: str, out: Writer) -> Iterator[Block]:
    """At least one block, if an empty one. Empty rows, repeats of the header and a row of totals are passed over."""
    from msprof_py.parsers.ascend_output.sheet_cells import CellReader

    header = _find_header(path, kind)
    with (
        open_text(path) as stream,
        io.TextIOWrapper(io.BufferedReader(_Bytes(stream), 2**20), header.encoding, "replace") as text,
    ):
        reader = CellReader(path, text, header.headings, header.separator, sorted(NO_VALUE))
        blocks = reader.blocks(lines_to_skip=header.line + 1)
        with ThreadPoolExecutor(1) as ahead:  # pyarrow reads the next block while the caller converts this one
            upcoming = ahead.submit(next, blocks, None)
            while block := upcoming.result():
                upcoming = ahead.submit(next, blocks, None)
                yield Block(path, header, *block)
        stream.report(out)
    message = f"These rows do not have the header's {len(header.headings)} cells, and were left out. The first is on "
    code = "unreadable_kernel_row" if kind in ("kernels", "tasks") else "bad_rows"
    out.warn(code, path.name, reader.misshapen_count, f"{message}line {reader.first_misshapen_line}.")
