"""Who observes scopes, on which threads, and how often."""

import logging
import math
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat
from random import Random
from typing import Any
from weakref import WeakSet

from msprof_py.recorder.lanes import Cause, ThreadLanes, inherited
from msprof_py.recorder.scope import Scope

log = logging.getLogger("msprof_py.recorder")
watched = False
"""Whether any thread has a callback. It is all that an idle scope looks at."""
_NEVER = sys.maxsize


@dataclass(eq=False)
class Callback:
    """An observer, and the handle by which it is removed."""

    start: Callable[[Scope], Any]
    end: Callable[[Scope, Any], object]
    kinds: frozenset[str] | None = None
    predicate: Callable[[Scope], object] | None = None
    needs_inputs: bool = False
    needs_ids: bool = False
    sample_rate: float = 1.0
    seed: int | None = None
    is_recording: bool = False
    is_removed: bool = False
    has_failed: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.sample_rate <= 1:
            raise ValueError(f"sample_rate must be from 0 to 1, not {self.sample_rate!r}")
        self.random = Random(self.seed)
        self.is_plain = self.kinds is None and not (self.predicate or self.needs_inputs or self.needs_ids)

    def draw_gap(self) -> int:
        """How many scopes pass before the next sampled one: geometric, so as if each had its own coin."""
        if self.sample_rate in (0, 1):
            return 0 if self.sample_rate else _NEVER
        return int(min(math.log(1 - self.random.random()) / math.log1p(-self.sample_rate), _NEVER))

    def wants(self, scope: Scope) -> bool:
        try:
            return (self.kinds is None or scope.kind in self.kinds) and bool(
                self.predicate is None or self.predicate(scope)
            )
        except Exception:
            self.note_failure(scope)
            return False

    def note_failure(self, scope: Scope) -> None:
        if not self.has_failed:
            self.has_failed = True
            log.exception("An observer failed on scope %r. Its further failures are not logged.", scope.name)


class Observed:
    """One thread's callbacks and countdowns."""

    def __init__(self) -> None:
        self.lanes = ThreadLanes()
        self.own: tuple[Callback, ...] = ()
        self.is_enabled = True
        self.is_in_callback = False
        self.active: tuple[Callback, ...] = ()
        self.skips: Iterator[bool] = iter(())
        """The shared countdown: an item for each coming scope that no callback is due for."""
        self.always: tuple[Callback, ...] = ()
        """The active callbacks, if none of them samples."""
        self.is_stale = True
        self.is_plain = True
        """No active callback filters or asks for anything."""
        self.only_recording: Callback | None = None
        """The one active callback, if it is a plain `profile`. That is our own code, and is called unguarded."""
        self._gaps: list[int] | None = None

    def due(self) -> Sequence[Callback]:
        """The callbacks that sample the scope at which `skips` ran out."""
        if self.is_stale:
            self.refresh()
            if next(self.skips, False):
                return ()
        active, gaps = self.active, self._gaps
        if gaps is None:
            return active
        countdowns = list(zip(active, gaps, strict=False))
        due = [callback for callback, gap in countdowns if not gap]
        self._wind([gap - 1 if gap else callback.draw_gap() for callback, gap in countdowns])
        return due

    def refresh(self) -> None:
        """Countdowns have no memory, so drawing them anew changes no rate."""
        self.is_stale = False
        self.active = tuple(c for c in (*_global, *self.own) if self.is_enabled and not c.is_removed)
        self.is_plain = all(callback.is_plain for callback in self.active)
        is_alone = len(self.active) == 1 and self.is_plain and self.active[0].is_recording
        self.only_recording = self.active[0] if is_alone else None
        self.always, self._gaps = (), None
        if not self.active or any(callback.sample_rate < 1 for callback in self.active):
            self._wind([callback.draw_gap() for callback in self.active])
        else:
            self.always = self.active
            if self.is_stale:
                self.invalidate()

    def _wind(self, gaps: list[int]) -> None:
        shared = min(gaps, default=_NEVER)
        self._gaps = [gap - shared for gap in gaps]
        self.skips = repeat(True, shared)
        if self.is_stale:  # another thread changed the callbacks meanwhile
            self.invalidate()

    def invalidate(self) -> None:
        self.is_stale = True
        self.always, self.skips = (), iter(())


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = Observed()
        with _lock:
            _threads.add(self.thread)


_lock = threading.RLock()
_global: tuple[Callback, ...] = ()
_threads: WeakSet[Observed] = WeakSet()
local = _Local()


def _publish() -> None:
    global _global, watched
    with _lock:
        _global = tuple(callback for callback in _global if not callback.is_removed)
        threads = list(_threads)
        for thread in threads:
            thread.invalidate()
        watched = bool(_global) or any(not callback.is_removed for thread in threads for callback in thread.own)


def add_callback(
    start: Callable[[Scope], Any] | None = None,
    end: Callable[[Scope, Any], object] | None = None,
    *,
    thread_local: bool = False,
    kinds: str | Collection[str] | None = None,
    predicate: Callable[[Scope], object] | None = None,
    needs_inputs: bool = False,
    needs_ids: bool = False,
    sample_rate: float = 1.0,
    seed: int | None = None,
) -> Callback:
    """Call `start(scope)` as scopes open, and `end(scope, what_start_returned)` as they close. Returns a handle."""
    chosen = None if kinds is None else frozenset([kinds] if isinstance(kinds, str) else kinds)
    calls = (start or _ignore, end or _ignore)
    return install(Callback(*calls, chosen, predicate, needs_inputs, needs_ids, sample_rate, seed), thread_local)


def _ignore(scope: Scope, context: object = None) -> None:
    pass


def install(callback: Callback, thread_local: bool = False) -> Callback:
    global _global
    with _lock:
        if thread_local:
            local.thread.own = (*_own_callbacks(), callback)
        else:
            _global = (*_global, callback)
        _publish()
    return callback


def remove_callback(handle: Callback) -> None:
    """Remove a callback, from any thread. It still sees the ends of the scopes whose starts it saw."""
    handle.is_removed = True
    _publish()


def clear_callbacks(*, thread_local: bool | None = None) -> None:
    """Remove this thread's callbacks (True), the global ones (False) or both. A running `profile` goes on."""
    for callback in _group(thread_local):
        if not callback.is_recording:
            remove_callback(callback)


def has_callbacks(*, thread_local: bool | None = None) -> bool:
    """Whether there are callbacks of this thread (True), global ones (False) or either."""
    return bool(_group(thread_local))


def _own_callbacks() -> tuple[Callback, ...]:
    return tuple(callback for callback in local.thread.own if not callback.is_removed)


def _group(thread_local: bool | None) -> tuple[Callback, ...]:
    return (*(() if thread_local else _global), *(() if thread_local is False else _own_callbacks()))


def is_enabled() -> bool:
    return local.thread.is_enabled


class set_enabled:
    """Switch this thread's scopes on or off: for good, or for the length of a `with` block."""

    def __init__(self, enabled: bool) -> None:
        thread = local.thread
        self._before, thread.is_enabled = thread.is_enabled, enabled
        thread.invalidate()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        set_enabled(self._before)


@dataclass(frozen=True)
class ThreadState:
    """A thread's own callbacks, its switch and its open scope, to be handed to other threads."""

    _callbacks: tuple[Callback, ...]
    _is_enabled: bool
    _cause: Cause | None

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Take the place of the calling thread's state, in a `with` block or a decorated function."""
        before = ThreadState(_own_callbacks(), is_enabled(), inherited.get())
        self._apply()
        try:
            yield
        finally:
            before._apply()

    def _apply(self) -> None:
        global watched
        thread = local.thread
        with _lock:
            thread.own, thread.is_enabled = self._callbacks, self._is_enabled
            watched = watched or bool(_own_callbacks())
        thread.invalidate()
        inherited.set(self._cause)


def thread_state() -> ThreadState:
    lanes = local.thread.lanes
    return ThreadState(_own_callbacks(), is_enabled(), lanes.cause(lanes.current()))


def _after_fork() -> None:
    """The child is another thread to the system, and must not sample the very scopes that its siblings do."""
    global _lock
    _lock = threading.RLock()
    local.thread.lanes = ThreadLanes()
    inherited.set(None)
    for callback in _group(None):
        callback.random.seed()
    _publish()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
