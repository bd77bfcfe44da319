"""Joins on task ids, in pieces that fit in memory."""

from collections.abc import Iterator

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import Ints
from msprof_py.store.view_model import ViewModel, windows

_WINDOWS_PER_SHARE = 3
_MOST_SHARES = 16
"""Each share reads every chunk of the tables, so their number must not grow without end."""


def shares(view: ViewModel, *tables: Table) -> Iterator[tuple[ViewModel, dict[Table, Ints]]]:
    """Views in which `tables` have only some of the task ids, with the rows that are left of each table.

    Rows with equal task ids are in the same share, however far apart in time. A graph runs long after its launch.
    """
    count = min(-(-len(windows(max(map(view.length, tables)))) // _WINDOWS_PER_SHARE), _MOST_SHARES)
    if count == 1:
        yield view, {table: np.arange(view.length(table)) for table in tables}
        return
    share_of = {table: view.mapped(table, "task_id", lambda ids: (ids % count).astype(np.int8)) for table in tables}
    for share in range(count):
        narrowed, rows = view, {table: np.flatnonzero(share_of[table] == share) for table in tables}
        for table in tables:
            narrowed = narrowed.narrowed(table, rows[table])
        yield narrowed, rows
