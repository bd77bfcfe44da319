"""A dialect's answers, as columns that the form codes of events can index."""

from collections import Counter as Multiset
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from msprof_py.arrays import NULL, Ints, Mask
from msprof_py.parsers.chrome.dialect import Allocation, Dialect, Span
from msprof_py.parsers.chrome.events import whole
from msprof_py.store.schema import common, traces
from msprof_py.store.writer import Writer

Kind = TypeVar("Kind")


class Meanings:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self.forms = dialect, dialect.trace.forms
        self.roles: list[Any] = [None if form.phase == "M" else dialect.role(form) for form in self.forms]
        self._codes: dict[type, list[int]] = defaultdict(list)
        for code, role in enumerate(self.roles):
            self._codes[type(role)].append(code)
        self.merged_rank = np.array([dialect.ranks.get(form.process, NULL) for form in self.forms], np.int64)
        """The rank of each form in a trace that merges several, and NULL in any other."""
        threads = [
            dialect.thread_of(form) if isinstance(role, Span | Allocation) else None
            for form, role in zip(self.forms, self.roles, strict=True)
        ]
        self._thread_ids = _number_threads([thread for thread in dict.fromkeys(threads) if thread])
        self.thread_id = np.array([self._thread_ids[thread] if thread else NULL for thread in threads], np.int64)

    def codes(self, kind: type) -> list[int]:
        """The forms that have this kind of role."""
        return self._codes.get(kind, [])

    def mask(self, kind: type[Kind], test: Callable[[Kind], object] | None = None) -> Mask:
        codes, chosen = self.codes(kind), np.zeros(len(self.roles), bool)
        chosen[codes] = True if test is None else [bool(test(self.roles[code])) for code in codes]
        return chosen

    def column(self, kind: type[Kind], value: Callable[[Kind], int]) -> Ints:
        codes, values = self.codes(kind), np.full(len(self.roles), NULL)
        values[codes] = [value(self.roles[code]) for code in codes]
        return values

    def field(self, name: str) -> Ints:
        """An integer that several kinds of role have."""
        values = np.full(len(self.roles), NULL)
        for kind, codes in self._codes.items():
            if hasattr(kind, name):
                values[codes] = [getattr(self.roles[code], name) for code in codes]
        return values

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
