"""Outputs that appear under their name only when they are whole, temporary folders, and locks."""

import errno
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msprof_py.vocabulary.errors import SCRATCH_PREFIX as SCRATCH_PREFIX
from msprof_py.vocabulary.errors import TEMPORARY_PREFIX, UNGUARDED_STATUS, ProfileError, cannot_write

_ABANDONED_AFTER_SECONDS = 86_400
_GUARD = "lock"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(target: Path, put_in_place: Callable[[Path], object] | None = None) -> Iterator[Path]:
    """Yield a path to write. When the block succeeds, that file is synced and takes the place of `target`:
    by being renamed, or as `put_in_place` has it.

    The path lies in a folder of its own, which may hold other scratch files and is removed afterwards.
    """
    if target.exists() and not target.is_file():
        raise ProfileError(f"{target}: exists and is not a regular file. Name a file with --output.")
    with scratch_beside(target) as scratch:
        draft = scratch / "draft"
        with _blaming_a_full_disk_on(target):
            yield draft
            sync(draft)
        if put_in_place:
            put_in_place(draft)
        else:
            draft.replace(target)


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder under TMPDIR. If the disk fills up within the block, the error names TMPDIR and not the input."""
    with ExitStack() as stack:
        try:
            sweep_temporary()
            folder = stack.enter_context(_guarded_folder(Path(tempfile.gettempdir()), TEMPORARY_PREFIX))
        except OSError as error:
            raise cannot_write(Path(os.environ.get("TMPDIR", "/tmp"), TEMPORARY_PREFIX), error.strerror) from error
        with _blaming_a_full_disk_on(folder):
            yield folder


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

    def has_locks(path: Path) -> bool:
        return True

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

    def has_locks(path: Path) -> bool:
        """Whether SQLite can lock this file. It would report the lack of locks as a lock that is held, or as damage."""
        try:
            with path.open("rb") as file:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)
        except OSError as error:
            return error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
        return True


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A folder that is removed afterwards or, if this process is killed, by the next `sweep(target)`."""
    with ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            sweep(target)
            scratch = stack.enter_context(_guarded_folder(target.parent, SCRATCH_PREFIX))
        except OSError as error:
            raise cannot_write(target, error.strerror) from error
        yield scratch


@contextmanager
def _guarded_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A new folder, which the lock in it keeps from being swept."""
    with ExitStack() as stack:
        while True:
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with suppress(FileNotFoundError):  # another run may sweep the folder before it is locked
                if not stack.enter_context(locked(folder / _GUARD)) or (folder / _GUARD).exists():
                    break
        yield folder


def sweep(target: Path) -> None:
    """Remove the scratch folders that killed runs left beside `target`."""
    _sweep(target.parent, SCRATCH_PREFIX)


def sweep_temporary() -> None:
    """Remove the folders that killed runs left under TMPDIR."""
    with suppress(OSError):
        _sweep(Path(tempfile.gettempdir()), TEMPORARY_PREFIX)


def _sweep(parent: Path, prefix: str) -> None:
    """A live run holds the lock in its folder. Where there are no locks, one goes after a day without a change."""
    try:
        folders = [parent / name for name in os.listdir(parent) if name.startswith(prefix)]  # noqa: PTH208  # quicker
    except OSError:
        return
    for folder in (folder for folder in folders if not folder.is_symlink()):
        with suppress(OSError):
            is_old = time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS
            if is_old or (folder / _GUARD).exists():
                with _lock(folder / _GUARD, wait=False) as is_held:
                    if is_held or is_old:
                        shutil.rmtree(folder, ignore_errors=True)
