"""Outputs that appear under their name only when they are whole, temporary folders, and locks."""

import errno
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from msprof_py.errors import SCRATCH_PREFIX as SCRATCH_PREFIX
from msprof_py.errors import TEMPORARY_PREFIX, ProfileError, cannot_write

_ABANDONED_AFTER_SECONDS = 86_400
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write. When the block succeeds, that file is synced and takes the place of `target`.

    The path lies in a folder of its own, which may hold other scratch files and is removed afterwards.
    """
    if target.exists() and not target.is_file():
        raise ProfileError(f"{target}: exists and is not a regular file. Name a file with --output.")
    with scratch_beside(target) as scratch:
        draft = scratch / "draft"
        with _blaming_a_full_disk_on(target):
            yield draft
            sync(draft)
        draft.replace(target)


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder under TMPDIR. If the disk fills up within the block, the error names TMPDIR and not the input."""
    try:
        made = tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, ignore_cleanup_errors=True)
    except OSError as error:
        raise cannot_write(Path(os.environ.get("TMPDIR", "/tmp"), TEMPORARY_PREFIX), error.strerror) from error
    with made as name, _blaming_a_full_disk_on(Path(name)):
        yield Path(name)


@contextmanager
def _blaming_a_full_disk_on(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise cannot_write(place, error.strerror) from error
        raise


@contextmanager
def locked(path: Path, before_waiting: Callable[[], object] = lambda: None) -> Iterator[bool]:
    """Hold the lock file `path`, waiting for whoever has it. The lock dies with the process.

    Some NFS and Lustre mounts have no locks. There the block runs without one, and gets False.
    """
    if not _has_locks(path.parent):
        yield False
        return
    lock = FileLock(path, mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        before_waiting()
        lock.acquire()
    try:
        yield True
    finally:
        lock.release()


def _has_locks(folder: Path) -> bool:
    """Tries a file that nobody else can hold. filelock would take a refusal for a held lock, and wait for ever."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(prefix=SCRATCH_PREFIX, dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A folder that is removed afterwards or, if this process is killed, by the next `sweep(target)`."""
    with ExitStack() as stack:
        while True:
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                sweep(target)
                scratch = Path(tempfile.mkdtemp(prefix=_prefix(target), dir=target.parent))
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
                with suppress(FileNotFoundError):  # another run may sweep the folder before it is locked
                    if not stack.enter_context(locked(scratch / "lock")) or (scratch / "lock").exists():
                        break
            except OSError as error:
                raise cannot_write(target, error.strerror) from error
        yield scratch


def _prefix(target: Path) -> str:
    return SCRATCH_PREFIX + hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]


def sweep(target: Path) -> None:
    """Remove the scratch folders that killed runs left beside `target`. A live run holds the lock in its own.

    Where there are no locks, a folder is removed once it has not changed for a day.
    """
    for scratch in target.parent.glob(_prefix(target) + "*"):
        with suppress(OSError):
            if _has_locks(target.parent):
                with FileLock(scratch / "lock", timeout=0):
                    shutil.rmtree(scratch, ignore_errors=True)
            elif time.time() - scratch.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(scratch, ignore_errors=True)
