"""CSV text from columns, a block of rows at a time.

A cell begins with its comma and is laid out in words of four bytes, padded with zeros that are dropped on writing.
Digits are looked up four at a time.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Ints, Mask
from msprof_py.exporters.spreadsheet import inert
from msprof_py.store.files import replacing

MISSING = "N/A"
_ROWS_PER_BLOCK = 16_000
_WIDEST_CELLS = 256
"""Longer text would widen every row of its block, so it is put in after the padding has been dropped."""
_MARK = b"\x01"
"""Stands on both sides of the number of such a text. No cell holds a control character."""
_NEEDS_QUOTES = re.compile(r'[,"\n]')


def _words(texts: Iterable[bytes]) -> Array:
    return np.array(list(texts), "S4").view(np.uint32)


_COMMA, _COMMA_MINUS, _COMMA_MISSING, _TAB = _words([b",", b",-", b"," + MISSING.encode(), b"\t"])
_FIRST = _words(b",%d" % number if number else b"," for number in range(1000))
_ONLY = _words(b",%d" % number for number in range(1000))
_FRACTION = _words(b".%03d" % number for number in range(1000))
_LAST = _words(form % number for form in (b"%d", b"%04d") for number in range(10_000))
_MIDDLE = np.append(np.uint32(0), _LAST[1:])
"""A group of four digits, at its value if the number begins there, and 10,000 further on if not."""

Words = list[Array]
"""Arrays with a word for each row."""
Cells = Callable[[slice, list[bytes]], Words]
"""Gives the cells of some rows of one column, or of several neighbouring ones. Long texts are added to the list."""


class Sheet(NamedTuple):
    length: int
    columns: dict[str, Cells]


def write_sheet(path: Path, sheet: Sheet) -> None:
    cells = side_by_side(list(sheet.columns.values()))
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(",".join(sheet.columns).encode())
        for low in range(0, sheet.length, _ROWS_PER_BLOCK):
            long_texts: list[bytes] = []
            words = cells(slice(low, min(low + _ROWS_PER_BLOCK, sheet.length)), long_texts)
            words[0] = words[0].copy()
            words[0].view(np.uint8)[::4] = ord("\n")  # in place of the first comma
            text = np.stack(words).T.tobytes().translate(None, b"\0")
            pieces = text.split(_MARK) if long_texts else [text]
            pieces[1::2] = [long_texts[int(number)] for number in pieces[1::2]]
            file.writelines(pieces)
        file.write(b"\n")


def side_by_side(columns: list[Cells]) -> Cells:
    return lambda rows, long_texts: [word for column in columns for word in column(rows, long_texts)]


def cell(value: object) -> str:
    """One value as CSV text."""
    if not isinstance(value, str):
        return MISSING if value is None or value == NULL else str(value)
    text = inert(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def choices(rows: Iterable[Iterable[object]], chosen: Ints) -> Cells:
    """Each cell, or run of cells, is one of `rows`."""
    table = list(rows)
    return looked_up(lambda used: [table[row] for row in used.tolist()], chosen)


def looked_up(look_up: Callable[[Ints], Sequence[Iterable[object]]], keys: Array) -> Cells:
    """As `choices`, for a table too large to hold: `look_up` gives the rows for some distinct, sorted keys."""

    def cells(part: slice, long_texts: list[bytes]) -> Words:
        used, position = np.unique(keys[part], return_inverse=True)
        known = _Formatted()
        texts = [",".join(map(known.__getitem__, row)).encode() for row in look_up(used)]
        for index in [index for index, text in enumerate(texts) if len(text) > _WIDEST_CELLS]:
            long_texts.append(texts[index])
            texts[index] = b"%b%d%b" % (_MARK, len(long_texts) - 1, _MARK)
        width = max(map(len, texts)) // 4 + 1
        table = np.array([b"," + text for text in texts], f"S{4 * width}").view(np.uint32).reshape(-1, width)
        return [column.take(position) for column in np.ascontiguousarray(table.T)]

    return cells


class _Formatted(dict[object, str]):
    def __missing__(self, value: object) -> str:
        text = self[value] = cell(value)
        return text


def integers(values: Array, missing: Mask | None = None) -> Cells:
    return lambda part, _: or_missing(integer_words(values[part]), None if missing is None else missing[part])


def microseconds(nanoseconds: Ints, missing: Mask | None = None) -> Cells:
    return lambda part, _: or_missing(thousandth_words(nanoseconds[part]), None if missing is None else missing[part])


def moments(nanoseconds: Ints, missing: Mask | None = None) -> Cells:
    """The tab keeps a spreadsheet from rounding a time of 19 digits."""

    def cells(part: slice, _: list[bytes]) -> Words:
        words = [*thousandth_words(nanoseconds[part]), np.full(part.stop - part.start, _TAB)]
        return or_missing(words, None if missing is None else missing[part])

    return cells


def decimals(values: Array, missing: Mask | None = None) -> Cells:
    return lambda part, _: or_missing(decimal_words(values[part]), None if missing is None else missing[part])


def or_missing(words: Words, missing: Mask | None) -> Words:
    if missing is None or not missing.any():
        return words
    present = ~missing
    return [np.where(missing, _COMMA_MISSING, words[0]), *(word * present for word in words[1:])]


def integer_words(values: Array) -> Words:
    values = values.astype(np.int64, copy=False)
    return _signed(np.abs(values), values < 0)


def thousandth_words(thousandths: Array) -> Words:
    size = np.abs(thousandths.astype(np.int64, copy=False))
    whole = size // 1000
    return [*_signed(whole, thousandths < 0), _FRACTION.take(size - whole * 1000)]


def decimal_words(values: Array) -> Words:
    """With three decimals."""
    if np.abs(values).max() < 2.0**40:  # also false for NaN
        units = np.trunc(values)
        return thousandth_words((units * 1000 + np.rint((values - units) * 1000)).astype(np.int64))
    numbers = np.nan_to_num(values).clip(-(2.0**62), 2.0**62)
    whole = np.trunc(np.abs(numbers))
    carry, thousandths = np.divmod(np.rint((np.abs(numbers) - whole) * 1000).astype(np.int64), 1000)
    return [*_signed(whole.astype(np.int64) + carry, numbers <= -0.0005), _FRACTION.take(thousandths)]


def _signed(size: Ints, is_negative: Mask) -> Words:
    """The first word holds the comma, and either the sign or up to three digits."""
    has_sign, groups = bool(is_negative.any()), list[Array]()
    while size.max() >= (1 if has_sign else 1000) or (has_sign and not groups):
        higher = size // 10_000
        groups.append((_MIDDLE if groups else _LAST).take(size - higher * 10_000 + (higher > 0) * 10_000))
        size = higher
    first = np.where(is_negative, _COMMA_MINUS, _COMMA) if has_sign else (_FIRST if groups else _ONLY).take(size)
    return [first, *reversed(groups)]
