"""Jobs in processes of their own: each gives its memory back, can be killed alone, and dies with its parent."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import multiprocess
import psutil
from multiprocess.connection import wait

from msprof_py.errors import ProfileError, UsageError, WorkerKilledError, explain

Key = TypeVar("Key")
Answer = TypeVar("Answer")


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


class Workers(Generic[Key, Answer]):
    """Runs up to `limit` jobs at a time. With a limit of 1 they run in this process, and no child is started."""

    def __init__(self, limit: int) -> None:
        if limit < 1:
            raise UsageError(f"the number of workers must be at least 1, not {limit}.")
        self._limit = 1 if _is_daemon() else limit
        self._running: dict[Any, tuple[Key, str, Any]] = {}
        self._finished: list[tuple[Key, Answer | ProfileError]] = []

    def __enter__(self) -> "Workers[Key, Answer]":
        return self

    def __exit__(self, *_: object) -> None:
        for _key, _subject, process in self._running.values():
            process.kill()
            process.join()

    @property
    def busy(self) -> int:
        return len(self._running) + len(self._finished)

    @property
    def has_room(self) -> bool:
        return self.busy < self._limit

    def start(self, key: Key, subject: str, job: Callable[[], Answer]) -> None:
        """`subject` is what an error message names if the job fails in an unforeseen way."""
        if self._limit == 1:
            self._finished.append((key, attempt(subject, job)))
            return
        # Forked children share the parent's imports, which would cost more than most stages.
        context = multiprocess.get_context("fork" if sys.platform == "linux" else "spawn")
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_serve, args=(sender, subject, job), daemon=True)
        _hold_signals(True)
        try:
            process.start()
            self._running[receiver] = key, subject, process
            sender.close()
        finally:
            _hold_signals(False)

    def next_answer(self) -> tuple[Key, Answer | ProfileError]:
        """Wait for a job to end. A failure is returned, not raised."""
        if self._finished:
            return self._finished.pop()
        receiver = wait(list(self._running))[0]
        key, subject, process = self._running[receiver]
        try:
            answer = receiver.recv()
        except (EOFError, OSError):
            process.join()
            answer = WorkerKilledError(f"{subject}: {_describe_death(process.exitcode)}")
        process.join()
        receiver.close()
        del self._running[receiver]
        return key, answer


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
    libraries = (multiprocess, sys.modules.get("multiprocessing"))
    return any(library and library.current_process().daemon for library in libraries)


def _describe_death(exit_code: int) -> str:
    if exit_code == -9:
        return "its worker was killed (SIGKILL), most likely for lack of memory. Try fewer --workers."
    return f"its worker was ended by signal {-exit_code}." if exit_code < 0 else f"its worker exited with {exit_code}."


def _serve(sender: Any, subject: str, job: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent tidies up
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _hold_signals(False)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        sender.send(attempt(subject, job))
    except BrokenPipeError:
        os._exit(1)


def _die_with_parent() -> None:
    multiprocess.parent_process().join()
    os._exit(1)
