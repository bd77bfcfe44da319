"""Worker processes. One that is killed costs its own job alone, and all die with their parent."""

import ctypes
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from msprof_py.vocabulary.errors import UNGUARDED_STATUS, ProfileError, UsageError, WorkerKilledError, explain

Job = TypeVar("Job")
Answer = TypeVar("Answer")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Workers(Generic[Job, Answer]):
    """Calls `perform` on up to `limit` jobs at a time. With a limit of 1 it does so in this process."""

    def __init__(self, limit: int, perform: Callable[[Job], Answer]) -> None:
        if limit < 1:
            raise UsageError(f"the number of workers must be at least 1, not {limit}.")
        self._limit = 1 if _is_daemon() else limit
        self._perform = perform
        self._processes: dict[Any, Any] = {}
        """By the connection that leads to each."""
        self._running: dict[Any, tuple[Job, str]] = {}
        self._finished: list[tuple[Job, Answer | ProfileError]] = []

    def __enter__(self) -> "Workers[Job, Answer]":
        return self

    def __exit__(self, *_: object) -> None:
        for connection in list(self._processes):
            self._dismiss(connection)

    @property
    def busy(self) -> int:
        return len(self._running) + len(self._finished)

    @property
    def has_room(self) -> bool:
        return self.busy < self._limit

    def start(self, job: Job, subject: str) -> None:
        """`subject` is what an error message names if the job fails in an unforeseen way."""
        if self._limit == 1:
            self._finished.append((job, attempt(subject, partial(self._perform, job))))
            return
        idle = (pipe for pipe, process in self._processes.items() if pipe not in self._running and process.is_alive())
        connection = next(idle, None) or self._hire()
        self._running[connection] = job, subject
        with suppress(OSError):  # a worker that has just died is noticed when its answer is due
            connection.send_bytes(pickle.dumps((job, subject)))

    def next_answer(self) -> tuple[Job, Answer | ProfileError]:
        """Wait for a job to end. A failure is returned, not raised."""
        if self._finished:
            return self._finished.pop()
        from multiprocess.connection import wait

        connection = wait(list(self._running))[0]
        job, subject = self._running.pop(connection)
        try:
            return job, pickle.loads(connection.recv_bytes())
        except (EOFError, OSError):
            self._processes[connection].join()
            exit_code = self._dismiss(connection)
        if exit_code == UNGUARDED_STATUS:
            raise UsageError(
                "On this system each worker imports your script, which then calls msprof-py again. Put the call under "
                '`if __name__ == "__main__":`, or pass workers=1.'
            )
        return job, WorkerKilledError(f"{subject}: {_describe_death(exit_code)}")

    def in_order(self, jobs: Iterable[Job], subject: str) -> Iterator[tuple[Job, Answer]]:
        """Each job with its answer, in the order of the jobs. No job is taken long before its answer is wanted."""
        jobs, started = iter(jobs), deque[Job]()
        answers: dict[int, Answer | ProfileError] = {}
        upcoming = next(jobs, None)
        while started or upcoming is not None:
            if upcoming is not None and self.has_room and len(started) < 2 * self._limit:
                self.start(upcoming, subject)
                started.append(upcoming)
                upcoming = next(jobs, None)  # made ready while the workers are busy
            elif id(started[0]) not in answers:
                job, answer = self.next_answer()
                answers[id(job)] = answer
            elif isinstance(answer := answers.pop(id(started[0])), ProfileError):
                raise answer
            else:
                yield started.popleft(), answer

    def _hire(self) -> Any:
        import multiprocess  # not before it is needed, since a small project is parsed in less time than its imports

        # Forked children share the parent's imports, which would cost more than most jobs.
        forks = sys.platform == "linux"
        context = multiprocess.get_context("fork" if forks else "spawn")
        ours, theirs = context.Pipe()
        # Not a daemon, since a parser may have workers of its own.
        process = context.Process(target=_serve, args=(theirs, self._perform if forks else None))
        _hold_signals(True)
        try:
            process.start()
            self._processes[ours] = process
            theirs.close()
        finally:
            _hold_signals(False)
        if not forks:  # as an argument it would fill a pipe, and `start` would hang if the child died before reading it
            with suppress(OSError):
                ours.send(self._perform)
        return ours

    def _dismiss(self, connection: Any) -> int:
        process = self._processes.pop(connection)
        process.kill()
        process.join()
        connection.close()
        return int(process.exitcode)


def attempt(subject: str, job: Callable[[], Answer]) -> Answer | ProfileError:
    """The job's answer, or its failure in words."""
    try:
        return job()
    except Exception as error:
        return explain(subject, error)


def _hold_signals(hold: bool) -> None:
    """A signal in the middle of a fork would be lost in the parent, and reach the child before it is ready."""
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK if hold else signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM))


def _is_daemon() -> bool:
    """Daemons may have no children, whichever of the two libraries started them."""
    libraries = map(sys.modules.get, ("multiprocess", "multiprocessing"))
    return any(library and library.current_process().daemon for library in libraries)


def _describe_death(exit_code: int) -> str:
    if exit_code == -9:
        return "its worker was killed (SIGKILL), most likely for lack of memory. Try fewer --workers."
    return f"its worker was ended by signal {-exit_code}." if exit_code < 0 else f"its worker exited with {exit_code}."


def _serve(connection: Any, perform: Callable[[Any], object] | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent tidies up
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _hold_signals(False)
    _keep_freed_memory()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):  # the parent is gone
        perform = perform or connection.recv()
        while True:
            job, subject = pickle.loads(connection.recv_bytes())
            connection.send_bytes(pickle.dumps(attempt(subject, partial(perform, job))))


def _keep_freed_memory() -> None:
    """glibc gives the pages of each freed array back to the kernel. Getting them again takes a tenth of a job."""
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        set_option(trim_threshold, 64 * 2**20)
        set_option(mmap_threshold, 16 * 2**20)


def _die_with_parent() -> None:
    import multiprocess

    multiprocess.parent_process().join()
    os._exit(1)
