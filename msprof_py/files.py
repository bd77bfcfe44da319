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

from msprof_py.errors import SCRATCH_PREFIX as SCRATCH_PREFIX
from msprof_py.errors import TEMPORARY_PREFIX, UNGUARDED_STATUS, ProfileError, cannot_write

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
    if (library := sys.modules.get("multiprocess")) and getattr(library.current_process(), "_inheriting", False):
        os._exit(UNGUARDED_STATUS)  # a spawned worker is importing the script, and would wait for its parent's lock
    with ExitStack() as stack:
        try:
            is_held = stack.enter_context(_lock(path, wait=False))
        except BlockingIOError:
            before_waiting()
            is_held = stack.enter_context(_lock(path, wait=True))
        yield is_held


if sys.platform == "win32":
    from filelock import FileLock, Timeout

    @contextmanager
    def _lock(path: Path, wait: bool) -> Iterator[bool]:
        try:
            held = FileLock(path).acquire(timeout=-1 if wait else 0)
        except Timeout:
            raise BlockingIOError from None
        with held:
            yield True

else:
    import fcntl

    @contextmanager
    def _lock(path: Path, wait: bool) -> Iterator[bool]:
        """Not filelock, which cannot tell a file system without locks from a lock that is held, and waits for ever."""
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb+") as file:
            with suppress(OSError):  # so that other users of a shared folder can take their turn
                os.fchmod(file.fileno(), 0o666)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_held = True
            except BlockingIOError:
                raise
            except OSError:
                is_held = False
            yield is_held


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
        with suppress(OSError), _lock(scratch / "lock", wait=False) as is_held:
            if is_held or time.time() - scratch.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(scratch, ignore_errors=True)
