"""CSV text into columns of cells, through pyarrow. It is slow to import, so only `sheets.read_blocks` imports this.

Text is read in pieces that end with a line. pyarrow takes a piece as it stands if each line is a whole row of data.
Any other piece is first tidied row by row, so one damaged row slows only its own piece.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from msprof_py.arrays import NULL, Array, Ints
from msprof_py.vocabulary.errors import ProfileError

LONGEST_LINE = 2**20
"""In characters. The longest real lines, with the shapes of some thousand tensors, have a twentieth of that."""
_PIECES_PER_BLOCK = 8
_TOTALS = ("Total", "TOTAL", "Grand Total", "合计", "总计")


class Cells:
    """One column of text, in which the cells with no value are null."""

    def __init__(self, cells: Any) -> None:
        self._cells = cells

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cells) and bool(self._cells.equals(other._cells))

    def any_match(self, pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(self._cells, pattern)).as_py())

    def replace(self, old: str, new: str) -> "Cells":
        return Cells(pc.replace_substring(self._cells, old, new))

    def coded(self) -> tuple[Ints, list[str]]:
        """The distinct cells, and each row's position among them. A cell with no value is empty."""
        encoded = self._cells.dictionary_encode(null_encoding="encode").combine_chunks()
        codes = _as_numpy(encoded.indices, np.int32, NULL).astype(np.int64)
        return codes, [cell or "" for cell in encoded.dictionary.to_pylist()]

    def floats(self) -> Array | None:
        """NaN where there is no value. None unless all other cells are plain numbers."""
        numbers = _cast(self._cells, pa.float64())
        if numbers is None:
            numbers = _cast(pc.ascii_trim_whitespace(self._cells), pa.float64())
        return None if numbers is None else _as_numpy(numbers, np.float64, np.nan)

    def digits(self) -> tuple[Ints, Ints] | None:
        """`12.50` is 1250 with 2 decimals. None if a cell has an exponent, or too many digits for 64 bits."""
        cells = pc.ascii_trim_whitespace(self._cells).combine_chunks()
        digits = _cast(pc.replace_substring(cells, ".", ""), pa.int64())
        if digits is None:
            return None
        point = _as_numpy(pc.find_substring(cells, "."), np.int32, NULL)
        decimals = _as_numpy(pc.binary_length(cells), np.int32, 0) - point - 1
        return _as_numpy(digits, np.int64, NULL), np.where(point == NULL, 0, decimals).astype(np.int64)


def _cast(cells: Any, kind: Any) -> Any:
    try:
        values = cells.cast(kind)
    except pa.ArrowInvalid:
        return None
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _as_numpy(array: Any, dtype: type, missing: float) -> Array:
    """As `to_numpy`, which would import pandas wherever that is installed."""
    if not len(array):
        return np.empty(0, dtype)
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values: Array = np.frombuffer(data, dtype, rows.stop)[rows].copy()
    if array.null_count:
        values[np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows] == 0] = missing
    return values


class CellReader:
    """Reads the rows below a header. Empty rows, repeats of the header and rows of totals are passed over."""

    def __init__(self, path: Path, text: TextIO, headings: list[str], separator: str, no_value: Sequence[str]) -> None:
        self._path, self._text, self._headings, self._separator = path, text, headings, separator
        self._lines_read = 0
        self.misshapen_count = self.first_misshapen_line = 0
        names = [str(position) for position in range(len(headings))]
        self._options = (
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=16 * LONGEST_LINE),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=no_value,
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    def blocks(self, lines_to_skip: int) -> Iterator[tuple[list[Cells], Ints]]:
        """The columns of some rows, and each row's line in the file. There is at least one block, if an empty one."""
        for _ in range(lines_to_skip):
            self._text.readline(LONGEST_LINE)
        self._lines_read, is_over = lines_to_skip, False
        while not is_over:
            parts: list[Any] = []
            while len(parts) < _PIECES_PER_BLOCK and not is_over:
                piece = self._next_piece()
                parts.append(self._as_it_stands(piece) or self._tidied(piece))
                is_over = len(piece) < LONGEST_LINE
            tables, lines = zip(*parts, strict=True)
            yield list(map(Cells, pa.concat_tables(tables).columns)), np.concatenate(lines)

    def _next_piece(self) -> str:
        piece = self._text.read(LONGEST_LINE)
        begun = len(piece) - piece.rfind("\n") - 1
        rest = self._text.readline(LONGEST_LINE - begun + 1)
        if begun + len(rest.removesuffix("\n")) > LONGEST_LINE:
            raise self._too_long(self._lines_read + piece.count("\n") + 1)
        piece += rest
        return piece if piece.endswith("\n") else piece + "\n"

    def _too_long(self, line: int) -> ProfileError:
        return ProfileError(f"{self._path}, line {line}: is longer than the limit of {LONGEST_LINE:,} characters.")

    def _table(self, piece: str) -> Any:
        """An empty row goes after the piece and is dropped again. A quote that is left open swallows it."""
        text = f"{piece}{self._separator * (len(self._headings) - 1)}\n".encode()
        table = pyarrow.csv.read_csv(pa.BufferReader(text), *self._options)
        return table.slice(0, table.num_rows - 1)

    def _as_it_stands(self, piece: str) -> tuple[Any, Ints] | None:
        if " " in piece and ' "' in piece:  # to pyarrow, a quote after a space opens nothing
            return None
        try:
            table = self._table(piece)
        except pa.ArrowInvalid:
            return None
        if table.num_rows != piece.count("\n") or self._may_have_other_rows(table):
            return None
        first, self._lines_read = self._lines_read + 1, self._lines_read + table.num_rows
        return table, np.arange(first, self._lines_read + 1)

    def _may_have_other_rows(self, table: Any) -> bool:
        first, second = ({(cell or "").strip() for cell in table[at].unique().to_pylist()} for at in (0, 1))
        return ("" in first and "" in second) or self._headings[1] in second or not first.isdisjoint(_TOTALS)

    def _tidied(self, piece: str) -> tuple[Any, Ints]:
        """A last row that goes on past the piece, inside quotes, is read to its end."""
        width, line_count, lines, tidy = len(self._headings), piece.count("\n"), [], io.StringIO()
        source = chain(io.StringIO(piece), self._rest_of_row(self._lines_read + line_count))
        reader = csv.reader(source, delimiter=self._separator, skipinitialspace=True)
        writer = csv.writer(tidy, delimiter=self._separator, quoting=csv.QUOTE_ALL)
        try:
            while reader.line_num < line_count:
                row = next(reader)
                if not "".join(row).strip():
                    continue
                if len(row) < width or "".join(row[width:]).strip():
                    self.misshapen_count += 1
                    self.first_misshapen_line = self.first_misshapen_line or self._lines_read + reader.line_num
                elif row[1].strip() != self._headings[1] and row[0] not in _TOTALS:
                    writer.writerow(row[:width])
                    lines.append(self._lines_read + reader.line_num)
        except csv.Error as error:
            line = self._lines_read + reader.line_num
            raise ProfileError(f"{self._path}, line {line}: is not CSV ({error}).") from error
        self._lines_read += reader.line_num
        return self._table(tidy.getvalue()), np.array(lines, np.int64)

    def _rest_of_row(self, line: int) -> Iterator[str]:
        room = LONGEST_LINE
        while more := self._text.readline(room + 1):
            if (room := room - len(more)) < 0:
                raise self._too_long(line)
            yield more
