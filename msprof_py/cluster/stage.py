"""What runs the stages of a job: their view model, their base class and their order."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import Array, Frame, Ints, Mask, run_starts
from msprof_py.cluster import working
from msprof_py.pipeline.plan import make_plan
from msprof_py.stages import Stage
from msprof_py.store.columns import as_array, dtype_of
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Diagnostic, Writer

ROWS_AT_ONCE = 2**17
"""Stages work on about this many ops at a time, so that their temporary columns stay small."""
_NARROW_TYPES = [np.iinfo(kind) for kind in (np.int8, np.int16, np.int32)]
_WORTH_NARROWING = 1000

Sink = Callable[[Table, Mapping[str, Array], int], None]


class JobView(ViewModel):
    """The working tables of one job. A job may have many millions of ops, so integers are held in the fewest bytes."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[str, str], list[Array]] = defaultdict(list)
        self._readable: Sequence[Table] = tuple(working.WORKING.metadata.tables.values())

    def append(self, table: Table, columns: Mapping[str, Array], count: int) -> None:
        for column in table.c:
            values = columns[column.name] if column.name in columns else as_array(column, None)
            self._pieces[table.name, column.name].append(_narrowed(np.broadcast_to(values, count)))

    def limited_to(self, tables: Sequence[Table]) -> "JobView":
        view = copy(self)
        view._readable = tables
        return view

    def columns(self, table: Table, *names: str, mask: Mask | None = None) -> Frame:
        return self.rows(table, slice(None) if mask is None else mask, *names)

    def rows(self, table: Table, rows: Array | slice, *names: str) -> Frame:
        """The named columns, or all, of some rows."""
        if table not in self._readable:
            raise KeyError(f"the stage does not declare that it reads {table.name}")
        found = Frame()
        for name in names or table.c.keys():
            pieces = self._pieces[table.name, name]
            if len(pieces) != 1:
                pieces[:] = [np.concatenate(pieces) if pieces else np.empty(0, dtype_of(table.c[name]))]
            values = pieces[0][rows]
            found[name] = values.astype(np.int64 if values.dtype.kind == "i" else values.dtype)
        return found

    def op_blocks(self) -> Iterator[tuple[slice, Ints]]:
        """The rows of `ops` for a few whole members at a time, and the lane of each row."""
        lanes = self.columns(working.lanes, "member", "first_op", "count")
        firsts = np.flatnonzero(run_starts(lanes.member))
        firsts = firsts[run_starts(lanes.first_op[firsts] // ROWS_AT_ONCE)]
        for block in np.split(np.arange(lanes.length), firsts)[1:]:
            lane, first = np.repeat(block, lanes["count"][block]), lanes.first_op[block[0]]
            yield slice(first, first + len(lane)), lane


def _narrowed(values: Array) -> Array:
    if values.dtype != np.int64 or len(values) < _WORTH_NARROWING:
        return values.copy()
    low, high = values.min(), values.max()
    return values.astype(next((kind.dtype for kind in _NARROW_TYPES if kind.min <= low <= high <= kind.max), np.int64))


class JobStage(Stage):
    """Reads working tables, and writes working tables and those of `cluster.db`. The runner adds the `job_id`."""

    @abstractmethod
    def calculate(self, view: JobView, out: Writer) -> None: ...

    def run(self, view: ViewModel, out: Writer) -> None:
        assert isinstance(view, JobView)
        self.calculate(view, out)


def run_job_stages(stages: Sequence[JobStage], save: Sink) -> tuple[JobView, list[Diagnostic]]:
    """Run the stages in the order that their tables ask for. `save` takes the rows of the tables of `cluster.db`."""
    view, notes = JobView(), []

    def sink(table: Table, columns: Mapping[str, Array], count: int) -> None:
        (view.append if table.metadata is working.WORKING.metadata else save)(table, columns, count)

    for stage in (stages[index] for index in make_plan(stages).order):
        out = Writer(sink, dict.fromkeys(stage.writes, 0))
        stage.run(view.limited_to(stage.reads), out)
        notes += out.finish()
    return view, notes
