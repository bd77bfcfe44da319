"""Which rows of a long table fit in a page, and how their cells are written."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup, escape

from msprof_py.present.document import Format, Table
from msprof_py.units import printable, shortened

MOST_UNFOLDED = 20
"""Of a longer table, page.css shows the first 12 rows until the reader asks for all."""
_MOST_BYTES = 700_000
_BYTES_OF_A_CELL = 36
_BYTES_OF_A_ROW = 200
"""More than it takes: this keeps the rows few enough to open and sort quickly."""
_LONGEST_UNFOLDED = 80
_LONGEST_SENTENCE = 400
_LONGEST_NAME = 50_000
_FOLDED = Markup('<td><details><summary>{}</summary><code>{}</code><button class="copy">Copy</button></details></td>')


class Kept(NamedTuple):
    rows: Sequence[int]
    """Positions in the table, without its totals."""
    note: str = ""


def room_for_each(tables: Sequence[Table], total: int) -> int:
    """In bytes. What the small tables do not need goes to the large ones."""
    sizes = sorted(int(_sizes(table).sum()) for table in tables)
    for at, needed in enumerate(sizes):
        if needed * (len(sizes) - at) > total:
            return min(total // (len(sizes) - at), _MOST_BYTES)
        total -= needed
    return _MOST_BYTES


def kept(table: Table, room: int) -> Kept:
    """If not all rows fit, both ends of every column of figures do, so that any sorting begins with the right rows."""
    count = len(table.rows) - table.totals
    sizes = _sizes(table)[:count]
    if sizes.sum() <= room or count <= MOST_UNFOLDED:
        return Kept(range(count))
    best = np.arange(count)
    for column in (at for at, form in enumerate(table.columns.values()) if form):
        values = np.array([_number(row[column]) for row in table.rows[:count]], float)
        known = np.flatnonzero(~np.isnan(values))
        for sign in (1, -1):
            order = known[np.argsort(sign * values[known], kind="stable")]
            best[order] = np.minimum(best[order], np.arange(len(order)))
    order = np.argsort(best, kind="stable")
    fitting = min(max(int(np.searchsorted(sizes[order].cumsum(), room)), MOST_UNFOLDED), count - 1)
    note = (
        f"Of {count:,} rows, {fitting:,} fit in this page: the first {best[order[fitting]]:,}, and as many of the "
        "highest and the lowest in each column. The JSON output has them all."
    )
    return Kept(np.sort(order[:fitting]).tolist(), note)


def cells(table: Table, row: int, link: str = "") -> Markup:
    """`link` makes the first two cells, a number and a name as a rule, lead there."""
    pairs = enumerate(zip(table.rows[row], table.columns.values(), strict=True))
    return Markup("".join(_cell(value, form, link if at < 2 else "") for at, (value, form) in pairs))


def _cell(value: Any, form: Format, link: str) -> str:
    text = "-" if value is None else printable(form(value) if form else str(value)[:_LONGEST_NAME])
    is_sentence = text.endswith(".") and len(text) < _LONGEST_SENTENCE
    if not (form or link or is_sentence) and len(text) > _LONGEST_UNFOLDED:
        return _FOLDED.format(shortened(text, 70), text)
    content = Markup('<a href="{}">{}</a>').format(link, text) if link else escape(text)
    if not form:
        return f'<td class="long">{content}</td>' if len(text) > 32 else f"<td>{content}</td>"
    number = _number(value)
    return f'<td data-n="{"" if number is None else f"{number:.12g}"}">{content}</td>'


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float | np.number) else None


def _sizes(table: Table) -> Any:
    """About how many bytes each row takes. Escaping makes a C++ name half as long again."""
    texts = [at for at, form in enumerate(table.columns.values()) if not form]
    lengths = np.array([sum(min(len(str(row[at])), _LONGEST_NAME) for at in texts) for row in table.rows], int)
    return (
        _BYTES_OF_A_ROW + _BYTES_OF_A_CELL * len(table.columns) + lengths * 3 // 2 + 160 * (lengths > _LONGEST_UNFOLDED)
    )
