"""CSV text from columns. A column of cells is a byte matrix, padded with zero bytes that are dropped on writing."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Ints, Mask
from msprof_py.exporters.spreadsheet import inert
from msprof_py.files import replacing

MISSING = "N/A"
_ROWS_PER_BLOCK = 20_000
_BYTES_PER_BLOCK = 32 * 2**20
_THREE_DIGITS = np.frombuffer(b"".join(b"%03d" % number for number in range(1000)), np.uint8).reshape(-1, 3)

Cells = Callable[[slice], Array]
"""Gives the cells of some rows of one column, or of several neighbouring ones."""


class Sheet(NamedTuple):
    length: int
    columns: dict[str, Cells]


def write_sheet(path: Path, sheet: Sheet) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(",".join(sheet.columns).encode() + b"\n")
        low, step = 0, 16
        while low < sheet.length:
            rows = slice(low, min(low + step, sheet.length))
            block = side_by_side(list(sheet.columns.values()), end="\n")(rows)
            file.write(block.tobytes().translate(None, b"\0"))
            low, step = rows.stop, min(2 * step, _ROWS_PER_BLOCK, _BYTES_PER_BLOCK // block.shape[1] + 1)


def side_by_side(columns: list[Cells], end: str = "\0") -> Cells:
    def cells(rows: slice) -> Array:
        comma = np.full((rows.stop - rows.start, 1), ord(","), np.uint8)
        matrix = np.hstack([part for column in columns for part in (column(rows), comma)])
        matrix[:, -1] = ord(end)
        return matrix

    return cells


def cell(value: object) -> str:
    """One value as CSV text."""
    if value is None or (isinstance(value, int) and value == NULL):
        return MISSING
    text = inert(value) if isinstance(value, str) else str(value)
    return '"' + text.replace('"', '""') + '"' if any(char in text for char in ',"\n') else text


def choices(rows: Iterable[Iterable[object]], chosen: Ints) -> Cells:
    """Each cell, or run of cells, is one of `rows`."""
    texts = np.array([",".join(map(cell, row)).encode() for row in rows], object)

    def cells(part: slice) -> Array:
        used, position = np.unique(chosen[part], return_inverse=True)
        table = texts[used].astype(bytes)
        matrix: Array = table.view(np.uint8).reshape(len(used), -1)[position]
        return matrix

    return cells


def integers(values: Array, missing: Mask | None = None) -> Cells:
    return _or_missing(lambda part: _digits(values[part]), missing)


def microseconds(nanoseconds: Ints, missing: Mask | None = None) -> Cells:
    return _or_missing(lambda part: _fixed_point(nanoseconds[part]), missing)


def moments(nanoseconds: Ints, missing: Mask | None = None) -> Cells:
    """The tab keeps a spreadsheet from rounding a time of 19 digits."""
    return _or_missing(
        lambda part: np.pad(_fixed_point(nanoseconds[part]), ((0, 0), (0, 1)), constant_values=9), missing
    )


def decimals(values: Array, missing: Mask | None = None) -> Cells:
    def cells(part: slice) -> Array:
        numbers = np.nan_to_num(values[part]).clip(-(2.0**62), 2.0**62)
        whole = np.trunc(np.abs(numbers))
        carry, thousandths = np.divmod(np.rint((np.abs(numbers) - whole) * 1000).astype(np.int64), 1000)
        return _with_fraction(whole.astype(np.int64) + carry, thousandths, numbers <= -0.0005)

    return _or_missing(cells, missing)


def _or_missing(cells: Cells, missing: Mask | None) -> Cells:
    if missing is None:
        return cells

    def marked(part: slice) -> Array:
        matrix = cells(part)
        if not missing[part].any():
            return matrix
        matrix = np.pad(matrix, ((0, 0), (0, max(len(MISSING) - matrix.shape[1], 0))))
        matrix[missing[part]] = np.frombuffer(MISSING.encode().ljust(matrix.shape[1], b"\0"), np.uint8)
        return matrix

    return marked


def _fixed_point(thousandths: Ints) -> Array:
    return _with_fraction(*np.divmod(np.abs(thousandths), 1000), thousandths < 0)


def _with_fraction(whole: Ints, thousandths: Ints, is_negative: Mask) -> Array:
    point = np.full((len(whole), 1), ord("."), np.uint8)
    return np.hstack([_sign(is_negative), _digits(whole), point, _THREE_DIGITS.take(thousandths, axis=0)])


def _sign(is_negative: Mask) -> Array:
    return (is_negative * np.uint8(ord("-")))[:, None][:, : int(is_negative.any())]


def _digits(values: Ints) -> Array:
    rest = np.abs(values)
    width = len(str(rest.max()))
    matrix = np.empty((len(values), width), np.uint8)
    for place in reversed(range(width)):
        higher = rest // 10
        matrix[:, place] = (rest - higher * 10 + ord("0")) * ((rest > 0) | (place == width - 1))
        rest = higher
    return np.hstack([_sign(values < 0), matrix])
