"""One process's file of a recording."""

import os
import platform
import sys
import threading
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msprof_py.recorder import layout
from msprof_py.recorder.callbacks import Callback, log, remove_callback
from msprof_py.recorder.encoding import payload
from msprof_py.recorder.layout import MOST_SPANS
from msprof_py.recorder.scope import Scope, shapes_of

FLUSH_SECONDS = 1.0
Item = TypeVar("Item")


class Settings(NamedTuple):
    """What the processes of one recording share."""

    folder: str
    session: str
    shapes: bool
    sample_rate: float

    @property
    def marker(self) -> Path:
        """Exists while the recording runs. That is how children learn of its end."""
        return Path(self.folder, f".{self.session}.running")


class Stream:
    """Buffers scopes, and writes them when a block is full or a second has passed."""

    def __init__(self, settings: Settings, is_child: bool, seed: int | None = None) -> None:
        self.settings, self.is_child = settings, is_child
        self._started: list[Scope] = []
        self._ended: list[Scope] = []
        self._steps: list[tuple[int, int, int]] = []
        self.callback = Callback(
            self._start if settings.shapes or is_child else self._started.append,
            self._end_in_child if is_child else self._end,
            needs_inputs=settings.shapes,
            sample_rate=settings.sample_rate,
            seed=seed,
            is_recording=True,
        )
        self._wall_offset_ns = wall_offset_ns()
        self._began_ns = time.perf_counter_ns()
        self._last_step = (0, self._began_ns)
        self._marker = settings.marker
        self._file: FileIO | None = None
        self._blocks = 0
        self._lock = threading.RLock()
        self._is_flushing = False
        self._closed = threading.Event()

    def open(self) -> None:
        """A child does so only once it has something to say."""
        name = f"{self.settings.session}-{os.getpid()}-{os.urandom(2).hex()}{layout.SUFFIX}"
        self._file = FileIO(Path(self.settings.folder, name), "x")
        self._write(layout.first_line())
        process = {
            "session": self.settings.session,
            "is_child": self.is_child,
            "hostname": platform.node(),
            "process_id": os.getpid(),
            "name": Path(sys.argv[0]).name if sys.argv else "",
            "start_ns": self._began_ns,
            "rank_id": _environment_number("RANK"),
            "world_size": _environment_number("WORLD_SIZE"),
        }
        self._write_block([], process=process)
        with suppress(RuntimeError):  # no thread is to be had, as when the interpreter is ending
            threading.Thread(target=self._flush_regularly, name="msprof-py recorder", daemon=True).start()

    def begin_first_step(self) -> None:
        """After the set-up, whose milliseconds are not the program's."""
        self._last_step = (0, time.perf_counter_ns())

    def step(self) -> None:
        with self._lock:
            (index, start_ns), now = self._last_step, time.perf_counter_ns()
            self._last_step = (index + 1, now)
            if not self._closed.is_set():
                self._steps.append((index + 1, start_ns, now))
        if self.is_child or len(self._steps) >= MOST_SPANS:
            self.flush()

    def flush(self, is_last: bool = False, opens_file: bool = False) -> None:
        with self._lock:
            if self._is_flushing:  # entered again by a signal handler or a finaliser
                return
            self._is_flushing = True
            try:
                if not self._closed.is_set():
                    self._write_buffered(is_last, opens_file)
            except Exception as error:  # nothing that goes wrong here may reach the program
                self.give_up(error)
            finally:
                self._is_flushing = False

    def close(self) -> None:
        remove_callback(self.callback)
        with self._lock:
            self.flush(is_last=True)
            self._shut()

    def give_up(self, error: Exception) -> None:
        self._shut()
        cause = getattr(error, "strerror", None) or repr(error)
        log.warning("%s: the recording stops here (%s). The program goes on.", self.settings.folder, cause)

    def disown(self) -> None:
        """In a forked child: the file and the buffers are the parent's, and its locks may be held for ever."""
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._shut()

    def _shut(self) -> None:
        self._closed.set()
        remove_callback(self.callback)
        self._started.clear()
        self._ended.clear()
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _start(self, scope: Scope) -> None:
        if self.settings.shapes and scope.inputs:
            scope.shape = shapes_of(scope.inputs)
        if self._file is None:  # a child's first scope, which must not count the set-up
            self.flush(opens_file=True)
            if scope.end_ns is None:
                scope.start_ns = time.perf_counter_ns()
        self._started.append(scope)

    def _end(self, scope: Scope, _: object) -> None:
        self._ended.append(scope)
        if len(self._ended) >= MOST_SPANS:
            self.flush()

    def _end_in_child(self, scope: Scope, _: object) -> None:
        """Workers are killed between jobs, or leave through `os._exit`, so nothing may wait for their end."""
        self._ended.append(scope)
        if scope.lane.open_since is None or len(self._ended) >= MOST_SPANS:
            self.flush()

    def _flush_regularly(self) -> None:
        while not self._closed.wait(FLUSH_SECONDS):
            self.flush()

    def _write_buffered(self, is_last: bool, opens_file: bool) -> None:
        if self.is_child and not self._marker.exists():
            self._shut()
            return
        opened = [scope for scope in _drain(self._started) if scope.end_ns is None]
        ended, steps = _drain(self._ended), _drain(self._steps)
        if self._file is None and (opens_file or opened or ended or steps):
            self.open()
        for scopes in (opened, ended):
            for low in range(0, len(scopes), MOST_SPANS):
                self._write_block(scopes[low : low + MOST_SPANS], are_open=scopes is opened)
        if steps:
            self._write_block([], steps=steps)
        if is_last and self._file:
            self._write_block([], is_last=True)

    def _write_block(self, scopes: list[Scope], are_open: bool = False, **facts: Any) -> None:
        self._blocks += 1  # first, so that a block lost to Ctrl-C leaves a gap in the numbers
        facts.update(time_ns=time.perf_counter_ns(), wall_offset_ns=self._wall_offset_ns)
        content = payload(scopes, are_open, facts, self.settings.sample_rate, self.settings.shapes)
        self._write(layout.framed(self._blocks - 1, content))

    def _write(self, data: bytes) -> None:
        assert self._file
        while data:
            data = data[self._file.write(data) :]


def wall_offset_ns() -> int:
    """Wall clock minus `perf_counter_ns`, from the least disturbed of a few readings."""
    readings = [(time.perf_counter_ns(), time.time_ns(), time.perf_counter_ns()) for _ in range(5)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2


def _drain(items: list[Item]) -> list[Item]:
    """Other threads may append meanwhile, and lose nothing."""
    taken = items[:]
    del items[: len(taken)]
    return taken


def _environment_number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None
