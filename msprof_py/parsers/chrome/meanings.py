"""A dialect's answers, as columns that the form codes of events can index."""

from collections import Counter as Multiset
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Ints, Mask, group_by
from msprof_py.parsers.chrome.dialect import Allocation, Columns, Dialect, Span, Task
from msprof_py.parsers.chrome.events import whole
from msprof_py.store.columns import as_array
from msprof_py.store.schema import common, traces
from msprof_py.store.writer import Writer

Kind = TypeVar("Kind")


class Meanings:
    def __init__(self, dialect: Dialect, templates: Ints) -> None:
        """`templates` is the same for forms that differ only in their names."""
        self.dialect, self.forms = dialect, dialect.trace.forms
        self._shares_role = np.fromiter(map(dialect.ignores_name, self.forms), bool, len(self.forms))
        alike = group_by(np.where(self._shares_role, templates, NULL - np.arange(len(self.forms))))
        first = np.sort(alike.first)
        self._role_of = np.searchsorted(first, alike.first)[alike.of_row]
        samples = [self.forms[code] for code in first.tolist()]
        self._distinct: list[Any] = [None if form.phase == "M" else dialect.role(form) for form in samples]
        self.roles: list[Any] = list(map(self._distinct.__getitem__, self._role_of.tolist()))
        """For each form. A shared role has the name of the first form that shares it."""
        self._places: dict[type, list[int]] = defaultdict(list)
        for place, role in enumerate(self._distinct):
            self._places[type(role)].append(place)
        self.task_forms = {self._distinct[place].device_id: samples[place] for place in self._places[Task]}
        """The form of one task of each device."""
        self.merged_rank = self._by_form([dialect.ranks.get(form.process, NULL) for form in samples])
        """The rank of each form in a trace that merges several, and NULL in any other."""
        threads = [
            dialect.thread_of(form) if isinstance(role, Span | Allocation) else None
            for form, role in zip(samples, self._distinct, strict=True)
        ]
        self._thread_ids = _number_threads([thread for thread in dict.fromkeys(threads) if thread])
        self.thread_id = self._by_form([self._thread_ids[thread] if thread else NULL for thread in threads])

    def _by_form(self, values: list[int]) -> Ints:
        return np.array(values, np.int64)[self._role_of]

    def mask(self, kind: type[Kind], test: Callable[[Kind], object] | None = None) -> Mask:
        places, chosen = self._places[kind], np.zeros(len(self._distinct), bool)
        chosen[places] = True if test is None else [bool(test(self._distinct[place])) for place in places]
        return chosen[self._role_of]

    def column(self, kind: type[Kind], value: Callable[[Kind], int]) -> Ints:
        places, values = self._places[kind], np.full(len(self._distinct), NULL)
        values[places] = [value(self._distinct[place]) for place in places]
        return values[self._role_of]

    def field(self, name: str) -> Ints:
        """An integer that several kinds of role have."""
        values = np.full(len(self._distinct), NULL)
        for kind, places in self._places.items():
            if hasattr(kind, name):
                values[places] = [getattr(self._distinct[place], name) for place in places]
        return values[self._role_of]

    def intern(
        self, out: Writer, table: Table, form: Ints, keys: list[Ints], describe: Callable[[int], Columns]
    ) -> Ints:
        """As `Writer.intern_each`, for the descriptions of spans or tasks. A shared role is described only once."""
        if not len(form):
            return form
        rows = group_by(form, *keys)
        form = form[rows.first]
        kinds = group_by(self._role_of[form], *(key[rows.first] for key in keys))
        described = [describe(row) for row in rows.first[kinds.first].tolist()]
        given: set[str] = set().union(*described)
        columns: Columns = {
            column.name: as_array(column, [row.get(column.name) for row in described])[kinds.of_row]
            if column.name in given
            else None
            for column in table.c[1:]
        }
        renamed = self._shares_role[form]
        columns["name"][renamed] = [self.forms[code].name for code in form[renamed].tolist()]
        return out.intern_columns(table, **columns)[rows.of_row]

    def write_threads(self, out: Writer) -> None:
        names = self.dialect.trace.metadata
        rows = [
            {
                "thread_id": thread_id,
                "process_id": whole(process.rpartition(" ")[2] if self.dialect.ranks else process),
                "name": names.get(("thread_name", process, thread), _if_words(thread)),
                "process_name": names.get(("process_name", process), _if_words(process)),
            }
            for (process, thread), thread_id in self._thread_ids.items()
        ]
        out.write_rows(common.threads, rows)
        ranks = self.dialect.ranks
        ranked = {thread_id: ranks[process] for (process, _), thread_id in self._thread_ids.items() if process in ranks}
        out.write(traces.thread_ranks, thread_id=list(ranked), rank_id=list(ranked.values()))

    def process_id(self) -> int:
        """That of the most host threads."""
        counts = Multiset(whole(process) for process, _ in self._thread_ids)
        return max(counts, key=counts.__getitem__, default=NULL)


def _number_threads(threads: list[tuple[str, str]]) -> dict[tuple[str, str], int]:
    """A thread keeps its tid, unless that is no number or another process has it too."""
    owners: dict[int, tuple[str, str]] = {}
    for thread in threads:
        if 0 <= whole(thread[1]) < 2**62:
            owners.setdefault(whole(thread[1]), thread)
    ids = {thread: tid for tid, thread in owners.items()}
    others = [thread for thread in threads if thread not in ids]
    return ids | {thread: tid for tid, thread in enumerate(others, max(owners, default=0) + 1)}


def _if_words(text: str) -> str | None:
    return text if text and not text.lstrip("-").isdigit() else None
