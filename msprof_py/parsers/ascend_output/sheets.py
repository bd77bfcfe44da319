"""The Ascend tools' CSV files as columns. Releases differ and spreadsheets rewrite them, so the header decides."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Ints
from msprof_py.errors import NotAProfileError, ProfileError
from msprof_py.parsers.text_stream import TextStream, open_text
from msprof_py.store.writer import Writer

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
    "steps": ("Computing", "Communication", "Overlapped", "Free"),
}
"""For each kind of file. `a|b` is a column that has either name."""
NO_VALUE = frozenset(("", "N/A", "n/a", "NA", "#N/A", "NaN", "nan", "None", "null", "NULL"))
_AS_NAN = dict.fromkeys(NO_VALUE, "nan")
_TOTALS = ("Total", "TOTAL", "Grand Total", "合计", "总计")
_FEWEST_TO_SHOW_ROUNDING = 4
_SEPARATORS = ",;\t|"
_HEAD_BYTES, _HEAD_LINES, _ROWS_PER_BLOCK = 2**16, 20, 1000
_NANOSECONDS = {"ns": 1, "us": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_BYTES = {"b": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30}
_UNIT = re.compile(rf"(.*?)\s*[(\[]\s*({'|'.join([*_NANOSECONDS, *_BYTES])})\s*[)\]]", re.DOTALL)
_SHORT_WITH_POINT = re.compile(r"^\d{1,3}\.\d+$", re.MULTILINE)
_LARGEST = 2.0**62
_EXACT_FLOAT = 2.0**52


class Header(NamedTuple):
    kind: str
    separator: str
    line: int
    """How many lines lie above it."""
    headings: list[str]


@lru_cache(maxsize=1024)
def _split_heading(heading: str) -> tuple[str, str | None]:
    """`Task Start Time(us)` is `taskstarttime` in `us`."""
    text = unicodedata.normalize("NFKC", heading).strip().casefold()
    found = _UNIT.fullmatch(text[:200])
    return re.sub(r"[\W_]", "", found[1] if found else text), found[2] if found else None


def _stems(column: str) -> list[str]:
    return [_split_heading(name)[0] for name in column.split("|")]


def _candidates(path: Path) -> Iterator[tuple[Header, list[str]]]:
    """Each way to read one of the first lines as a header, with the needed columns that it lacks."""
    with open_text(path) as stream:
        head = stream.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace").replace("\0", "\ufffd")
    for line, text in enumerate(islice(io.StringIO(head, newline=""), _HEAD_LINES)):
        for separator in (separator for separator in _SEPARATORS if separator in text):
            headings = [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
            while headings and not headings[-1]:
                headings.pop()
            stems = {_split_heading(heading)[0] for heading in headings}
            for kind, needed in NEEDED_COLUMNS.items():
                missing = [column for column in needed if stems.isdisjoint(_stems(column))]
                yield Header(kind, separator, line, headings), missing


def kind_of(path: Path) -> str | None:
    return next((header.kind for header, missing in _candidates(path) if not missing), None)


def missing_columns(path: Path, kind: str) -> str:
    """Why a file is not of this kind, in words."""
    lacks = (missing for header, missing in _candidates(path) if header.kind == kind)
    fewest = min(lacks, key=len, default=NEEDED_COLUMNS[kind])
    if not path.stat().st_size:
        return "the file is empty (0 bytes)."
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

    def __init__(self, path: Path, header: Header, rows: Sequence[Sequence[str]], lines: Sequence[int]) -> None:
        self.path, self.headings, self.length = path, header.headings, len(rows)
        self._lines = lines
        # Where some numbers have a point and others a comma, one of the two marks separates thousands.
        self._may_have_decimal_comma = header.separator != "," and not any(
            _SHORT_WITH_POINT.search("\n".join(row)) for row in rows
        )
        self._columns = list(zip(*rows, strict=True)) or [()] * len(self.headings)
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

    def cells(self, column: str) -> Sequence[str]:
        """As they stand in the file; empty if there is no such column."""
        position = self.position(column)
        return ("",) * self.length if position is None else self._columns[position]

    def texts(self, column: str) -> Array:
        cells = self.cells(column)
        known = {cell: text_of(cell) for cell in set(cells)}
        return np.fromiter(map(known.__getitem__, cells), object, self.length)

    def numbers(self, column: str) -> Array:
        """NaN where there is none."""
        cells = self._with_decimal_point(column)
        with suppress(ValueError):
            return np.fromiter(map(float, map(_AS_NAN.get, cells, cells)), np.float64, self.length)
        values = np.full(self.length, np.nan)
        for row, cell in enumerate(cells):
            try:
                values[row] = float(_AS_NAN.get(cell.strip(), cell))
            except ValueError:
                raise self._not_a_number(column, row) from None
        return values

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
        rows, cells = np.flatnonzero(result > _EXACT_FLOAT), self._with_decimal_point(column)
        result[rows] = [round(Decimal(cells[row]) * scale) for row in rows.tolist()]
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

    def _with_decimal_point(self, column: str) -> Sequence[str]:
        """A column that has both marks has thousands separators, which `numbers` goes on to refuse."""
        cells = self.cells(column)
        text = "".join(cells) if self._may_have_decimal_comma else ""
        return [cell.replace(",", ".") for cell in cells] if "," in text and "." not in text else cells

    def _not_a_number(self, column: str, row: int) -> ProfileError:
        heading, cell = self.headings[self.position(column) or 0], self.cells(column)[row].strip()
        return ProfileError(
            f"{self.path}, line {self._lines[row]}: {cell[:40]!r} in the column {heading!r} is not a plain number. "
            "Write numbers as 1234.5, with no thousands separator or unit, or use the file that the profiler wrote."
        )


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
    header = _find_header(path, kind)
    width = len(header.headings)
    rows: list[list[str]] = []
    lines: list[int] = []
    misshapen: list[int] = []
    with (
        open_text(path) as stream,
        io.TextIOWrapper(io.BufferedReader(_Bytes(stream), 2**20), "utf-8-sig", "replace") as text,
    ):
        reader = csv.reader(islice(text, header.line + 1, None), delimiter=header.separator, skipinitialspace=True)
        try:
            for row in reader:
                if not row or (not row[0].strip() and not "".join(row).strip()):
                    continue
                if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
                    misshapen.append(reader.line_num + header.line + 1)
                elif row[1].strip() != header.headings[1] and row[0] not in _TOTALS:
                    rows.append(row if len(row) == width else row[:width])
                    lines.append(reader.line_num + header.line + 1)
                if len(rows) == _ROWS_PER_BLOCK:
                    yield Block(path, header, rows, lines)
                    rows, lines = [], []
        except csv.Error as error:
            raise ProfileError(f"{path}, line {reader.line_num + header.line + 1}: is not CSV ({error}).") from error
        stream.report(out)
    if misshapen:
        message = f"These rows do not have the header's {width} cells, and were left out. The first is on line "
        code = "unreadable_kernel_row" if kind in ("kernels", "tasks") else "bad_rows"
        out.warn(code, path.name, len(misshapen), f"{message}{misshapen[0]}.")
    yield Block(path, header, rows, lines)
