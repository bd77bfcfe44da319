"""The built-in observer, and how it follows the program into child processes."""

import atexit
import errno
import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from msprof_py.recorder.callbacks import install, log
from msprof_py.recorder.stream import Settings, Stream

_VARIABLE = "MSPROF_PY_RECORDINGS"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_streams: dict[str, Stream] = {}
"""This process's running recordings, by folder."""
_lock = threading.RLock()


class profile:
    """Record the scopes of all threads and child processes into `folder`, which `msprof-py parse` then reads.

    Use it as a `with` block, or call `start` and `stop`. What the folder already holds is kept.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, shapes: bool = False, sample_rate: float = 1.0, seed: int | None = None
    ) -> None:
        self.folder = Path(folder).resolve()
        self._shapes, self._sample_rate, self._seed = bool(shapes), float(sample_rate), seed
        self._stream: Stream | None = None

    def start(self) -> "profile":
        session = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        settings = Settings(str(self.folder), session, self._shapes, self._sample_rate)
        stream = Stream(settings, is_child=False, seed=self._seed)
        with _lock:
            if running := _streams.get(settings.folder):
                if not running.is_child:
                    raise RuntimeError(f"{self.folder}: this process is already recording there")
                running.close()  # else each scope would be there twice
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                settings.marker.touch()
                stream.open()
            except OSError as error:
                if error.errno not in _NO_ROOM:
                    raise
                stream.give_up(error)
            self._stream = stream
            _add(stream)
            _tell_children()
        stream.begin_first_step()
        return self

    def flush(self) -> None:
        """Write what is buffered now, rather than within a second."""
        if self._stream:
            self._stream.flush()

    def stop(self) -> None:
        if self._stream:
            _finish(self._stream)

    def __enter__(self) -> "profile":
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()


def step() -> None:
    """End a step and begin the next. The first step begins with the recording."""
    for stream in list(_streams.values()):
        stream.step()


def _add(stream: Stream) -> None:
    _streams[stream.settings.folder] = stream
    install(stream.callback)


def _finish(stream: Stream) -> None:
    with _lock:
        if _streams.get(stream.settings.folder) is not stream:  # stopped already, or the parent's
            return
        del _streams[stream.settings.folder]
        _tell_children()
    stream.close()
    if not stream.is_child:
        with suppress(OSError):
            stream.settings.marker.unlink()


def _tell_children() -> None:
    text = json.dumps([stream.settings for stream in _streams.values()])
    if _streams:
        os.environ[_VARIABLE] = text
    else:
        os.environ.pop(_VARIABLE, None)
    # A fork server keeps the environment that it began with. What does reach its children is this dictionary.
    for name in ("multiprocessing", "multiprocess"):
        if package := sys.modules.get(name):
            inherited = getattr(package.current_process(), "_config", {})
            inherited.pop(_VARIABLE, None)
            if _streams:
                inherited[_VARIABLE] = _Invitation(text)


class _Invitation(str):
    """Makes the process that unpickles it join the recordings."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, (str(self),)


def _join(text: str) -> _Invitation:
    try:
        for settings in (Settings(*fields) for fields in json.loads(text)):
            running = _streams.get(settings.folder)
            if settings.marker.exists() and (running is None or (running.is_child and running.settings != settings)):
                if running:
                    running.close()
                _add(Stream(settings, is_child=True))
    except (OSError, TypeError, ValueError) as error:
        log.warning("%s does not describe a recording (%s), so this process joins none.", _VARIABLE, error)
    return _Invitation(text)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for stream in list(_streams.values()):
        stream.disown()
        _add(Stream(stream.settings, is_child=True))


@atexit.register
def _finish_all() -> None:
    for stream in list(_streams.values()):
        _finish(stream)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
_join(os.environ.get(_VARIABLE) or "[]")
