"""Outputs that appear under their name only when they are whole."""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from msprof_py.errors import ProfileError, cannot_write

SCRATCH_PREFIX = ".msprof-py-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write. When the block succeeds, that file is synced and takes the place of `target`.

    The path lies in a folder of its own, which may hold other scratch files and is removed afterwards.
    """
    if target.exists() and not target.is_file():
        raise ProfileError(f"{target}: exists and is not a regular file. Name a file with --output.")
    with _scratch_beside(target) as scratch:
        draft = scratch / "draft"
        try:
            yield draft
            sync(draft)
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise cannot_write(target, error.strerror) from error
            raise
        draft.replace(target)


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    while True:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            sweep(target)
            scratch = Path(tempfile.mkdtemp(prefix=_prefix(target), dir=target.parent))
        except OSError as error:
            raise cannot_write(target, error.strerror) from error
        lock = FileLock(scratch / "lock")
        with suppress(FileNotFoundError):
            lock.acquire()
            if (scratch / "lock").exists():  # else another run swept the folder before it was locked
                break
            lock.release()
    try:
        yield scratch
    finally:
        lock.release()
        shutil.rmtree(scratch, ignore_errors=True)


def _prefix(target: Path) -> str:
    return SCRATCH_PREFIX + hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]


def sweep(target: Path) -> None:
    """Remove what killed runs left beside `target`. A live run holds its lock, and the lock dies with the process."""
    for scratch in target.parent.glob(_prefix(target) + "*"):
        with suppress(OSError), FileLock(scratch / "lock", timeout=0):
            shutil.rmtree(scratch, ignore_errors=True)
