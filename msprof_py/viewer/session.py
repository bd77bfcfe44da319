"""What the server keeps between requests. It works in three threads, so that a slow answer never holds up a pan."""

import asyncio
import shutil
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Generic, TypeVar

from msprof_py.results import Job, Result
from msprof_py.results.listing import worst_first
from msprof_py.viewer.browsing import Browser
from msprof_py.viewer.reasons import Reasoner
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.selection import Selection

Held = TypeVar("Held")
Answer = TypeVar("Answer")
_SECONDS_A_TURN = 0.0005
"""Python's threads take turns. Its usual 5 ms would be lost at each of a pan's hundreds of NumPy calls."""


class _Desk(Generic[Held]):
    """A thread with files of its own, and what it holds of each job."""

    def __init__(self, opening: Callable[[], Result], make: Callable[[Job], Held]) -> None:
        self._opening, self._make = opening, make
        self._result: Result | None = None
        self.held: dict[int, Held] = {}
        self.thread = ThreadPoolExecutor(1)

    @property
    def result(self) -> Result:
        self._result = self._result or self._opening()
        return self._result

    def of(self, job_id: int) -> Held:
        if job_id not in self.held:
            if not (job := next((job for job in self.result.jobs if job.job_id == job_id), None)):
                raise UsageError(f"{self.result.name}: has no job {job_id}.")
            self.held[job_id] = self._make(job)
        return self.held[job_id]

    async def ask(self, job_id: int, question: Callable[[Held], Answer]) -> Answer:
        return await asyncio.wrap_future(self.thread.submit(lambda: question(self.of(job_id))))

    def forget(self) -> None:
        self.held = {}
        if self._result:
            self._result.__exit__(None, None, None)
        self._result = None


class Session:
    def __init__(self, database: Path, job: int | str | None, folder: Path, out_of_date: str | None) -> None:
        self.database, self.chosen_job, self._out_of_date = database, job, out_of_date
        self._index = Path(tempfile.mkdtemp(dir=folder))
        self.quick = _Desk(self._open, lambda job: Browser(job, self._index))
        self.slow = _Desk(self._open, Reasoner)
        self.sql = ThreadPoolExecutor(1)
        self.generation = 0
        """Goes up when a database has changed. The page then loads itself again."""
        self._states: dict[Path, object] = {}
        self._switch_interval = sys.getswitchinterval()

    def __enter__(self) -> "Session":
        sys.setswitchinterval(_SECONDS_A_TURN)
        self.quick.thread.submit(self._load).result()
        return self

    def __exit__(self, *_: object) -> None:
        for thread in (self.quick.thread, self.slow.thread, self.sql):
            thread.shutdown(wait=False, cancel_futures=True)
        sys.setswitchinterval(self._switch_interval)

    async def keep_up(self) -> None:
        """Begin afresh if a database that was read has been written again."""
        await asyncio.wrap_future(self.quick.thread.submit(self._keep_up))

    def _keep_up(self) -> None:
        for browser in self.quick.held.values():
            for database in browser.databases_read() - self._states.keys():
                self._states[database] = _state(database)
        if any(_state(database) not in (state, None) for database, state in self._states.items()):
            self.quick.forget()
            self.slow.thread.submit(self.slow.forget)
            shutil.rmtree(self._index)
            self._index.mkdir()
            self.generation, self._out_of_date = self.generation + 1, None
            self._load()

    def _load(self) -> None:
        state, result = _state(self.database), self.quick.result
        self.name = result.name
        self.jobs = {line.job_id: line.name for line in worst_first(result)}
        """Their names, worst first."""
        if not self.jobs:
            raise UsageError(f"{self.database}: holds no jobs.")
        self.quick.of(next(iter(self.jobs)))
        self._states = {self.database: state}

    def _open(self) -> Result:
        result = Result(self.database, Selection(), self.chosen_job, needs_a_rank=True)
        result.out_of_date = self._out_of_date
        return result


def _state(path: Path) -> object:
    """None while it is missing."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
