"""Lanes: timelines on which scopes nest. A thread has one, and so has each of its asyncio tasks while it lives."""

import itertools
import sys
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

_thread_ids = itertools.count(1)


@dataclass(slots=True, eq=False)
class Lane:
    thread_id: int
    """Logical id of the thread. Unlike the system's, it is never used again in this process."""
    native_id: int
    thread_name: str
    branch: str = ""
    """What runs beside the thread's own code, such as `task 2`."""
    open_since: int | None = None
    """Start of the innermost observed scope that is open here."""


Cause = tuple[Lane, int]
"""Lane and start of the scope that another lane works for."""
inherited: ContextVar[Cause | None] = ContextVar("msprof_py.recorder.inherited", default=None)
"""Follows the scopes of asyncio tasks, so that what they start knows its cause. Threads are spared the cost."""


class ThreadLanes:
    """The lanes of the thread that makes this object."""

    def __init__(self) -> None:
        self.own = Lane(next(_thread_ids), threading.get_native_id(), threading.current_thread().name)
        self._of_task: WeakKeyDictionary[Any, Lane] = WeakKeyDictionary()
        self._vacant: list[Lane] = []
        self._task_numbers = itertools.count(1)

    def current(self) -> Lane:
        asyncio = sys.modules.get("asyncio")  # slow to import, and there are no tasks without it
        try:
            if asyncio is None or asyncio._get_running_loop() is None:
                return self.own
            task = asyncio.current_task()
        except AttributeError:  # it is being imported
            return self.own
        return self.own if task is None else self._of_task.get(task) or self._lend(task)

    def cause(self, lane: Lane) -> Cause | None:
        """What work that begins now on `lane`, or on its behalf, is done for."""
        if lane.open_since is not None:
            return lane, lane.open_since
        return inherited.get() or (None if lane is self.own else self.cause(self.own))

    def branch(self, name: str) -> Lane:
        return Lane(self.own.thread_id, self.own.native_id, self.own.thread_name, name)

    def _lend(self, task: Any) -> Lane:
        """A finished task's lane is used again, so a server has only as many as it has requests at once."""
        lane = self._vacant.pop() if self._vacant else self.branch(f"task {next(self._task_numbers)}")
        self._of_task[task] = lane
        task.add_done_callback(lambda _: self._vacant.append(lane))
        return lane
