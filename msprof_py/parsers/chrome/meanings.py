"""A dialect's answers, as columns that the form codes of events can index."""

from collections import Counter as Multiset
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from msprof_py.arrays import NULL, Ints, Mask
from msprof_py.parsers.chrome.dialect import Allocation, Dialect, Span
from msprof_py.parsers.chrome.events import whole
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer

Kind = TypeVar("Kind")


class Meanings:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self.forms = dialect, dialect.trace.forms
        self.roles: list[Any] = [None if form.phase == "M" else dialect.role(form) for form in self.forms]
        threads = [
            dialect.thread_of(form) if isinstance(role, Span | Allocation) else None
            for form, role in zip(self.forms, self.roles, strict=True)
        ]
        self._thread_ids = _number_threads([thread for thread in dict.fromkeys(threads) if thread])
        self.thread_id = np.array([self._thread_ids[thread] if thread else NULL for thread in threads], np.int64)

    def mask(self, kind: type[Kind], test: Callable[[Kind], object] = lambda role: True) -> Mask:
        return np.array([isinstance(role, kind) and bool(test(role)) for role in self.roles], bool)

    def column(self, kind: type[Kind], value: Callable[[Kind], int]) -> Ints:
        return np.array([value(role) if isinstance(role, kind) else NULL for role in self.roles], np.int64)

    def field(self, name: str) -> Ints:
        """An integer that several kinds of role have."""
        return np.array([getattr(role, name, NULL) for role in self.roles], np.int64)

    def write_threads(self, out: Writer) -> None:
        names = self.dialect.trace.metadata
        rows = [
            {
                "thread_id": thread_id,
                "process_id": whole(process),
                "name": names.get(("thread_name", process, thread), _if_words(thread)),
                "process_name": names.get(("process_name", process), _if_words(process)),
            }
            for (process, thread), thread_id in self._thread_ids.items()
        ]
        out.write_rows(common.threads, rows)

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
