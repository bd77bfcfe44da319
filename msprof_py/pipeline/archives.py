"""Unpacking a .zip, .tar or .tar.gz of profiles into a folder beside it, once."""

import logging
import os
import re
import shutil
from contextlib import closing
from itertools import islice
from pathlib import Path, PurePosixPath

from msprof_py.parsers.text_stream import MOST_EXPANSION
from msprof_py.store.files import locked, scratch_beside
from msprof_py.store.schema.cluster import CLUSTER_DATABASE_NAME
from msprof_py.store.schema.history import HISTORY_DATABASE_NAME
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError, UsageError

UNPACKED_SUFFIX = ".msprof-py"
_ARCHIVE = re.compile(r"(.+?)\.(zip|tar|tgz|tar\.(?:gz|bz2|xz))", re.IGNORECASE)
_STAMP, _LOCK = ".unpacked", ".msprof-py-unpacking.lock"
_log = logging.getLogger("msprof_py")
_ALWAYS_ALLOWED_BYTES = 64 * 2**20
_BYTES_PER_MEMBER = 4096
"""What even an empty file or a folder takes on disk."""
PROFILE_NAME = re.compile(
    r"PROF_|_ascend_(pt|ms)|PROFILER_OUTPUT|profiler_|kernel_details|op_summary|msprof|\.msprec$"
    r"|(trace|rank|worker).*\.json(\.gz)?$"
)
_MEMBERS_TO_GLANCE_AT, _BYTES_TO_GLANCE_AT = 1000, 2**28


def archive_stem(path: Path) -> str | None:
    """`run1` for the file `run1.tar.gz`; None if the path is no archive."""
    found = _ARCHIVE.fullmatch(path.name)
    return found[1] if found and path.is_file() else None


def given_path(path: str | os.PathLike[str]) -> Path:
    if not os.fspath(path).strip():  # as from an unset shell variable; Path would take it for the current folder
        raise UsageError("the path is empty. Name a profile, or write . for the current folder.")
    return Path(path)


def unpacked(path: str | os.PathLike[str], into: str | os.PathLike[str] | None = None) -> Path:
    """For an archive P, the folder `P.msprof-py` with its content, beside it or in `into`. Any other path as it is."""
    archive = given_path(path)
    if archive_stem(archive) is None:
        return archive
    folder = Path(into or archive.parent) / (archive.name + UNPACKED_SUFFIX)
    if is_unpacked(archive, folder):
        return folder
    if folder.exists() and not (folder / _STAMP).is_file():
        raise UsageError(f"{folder}: is in the way of unpacking {archive.name}. Move it, or use --output.")
    status = archive.stat()
    with scratch_beside(folder) as scratch:
        _unpack(archive, scratch / "new")
        (scratch / "new" / _STAMP).write_text(_stamp(status))
        os.utime(scratch / "new" / _STAMP, ns=(status.st_mtime_ns, status.st_mtime_ns))
        _restrict(scratch / "new", status)
        try:
            (scratch / "new").rename(folder)
        except OSError:  # it is there already
            with locked(folder / _LOCK):
                if not is_unpacked(archive, folder):  # else another run was quicker, and may be reading it
                    _replace_members(folder, scratch / "new")
    return folder


def _restrict(folder: Path, archive: os.stat_result) -> None:
    """Only those who may read the archive may read what it holds."""
    readers = archive.st_mode & (0o044 if folder.stat().st_gid == archive.st_gid else 0o004)
    if archive.st_mode & 0o004:
        return
    for path in (folder, *folder.rglob("*")):
        path.chmod(path.stat().st_mode & (0o700 | readers | readers >> 1 | readers >> 2))


def _replace_members(folder: Path, new: Path) -> None:
    """Results and the user's own files stay. The old members are known by their time, which is the old archive's.

    The stamp goes last, so the next run finishes what a killed one began.
    """
    stated = (folder / _STAMP).read_text(errors="replace").split()[-1:]
    times = {str((each / _STAMP).stat().st_mtime_ns) for each in (folder, new)} | {*stated}
    for path in sorted(folder.rglob("*"), reverse=True):  # a folder comes after what it holds
        if path.is_dir() and not path.is_symlink():
            if not any(path.iterdir()):
                path.rmdir()
        elif path.name not in (_STAMP, _LOCK) and not _is_a_result(PurePosixPath(path.name)):
            if str(path.lstat().st_mtime_ns) in times:
                path.unlink()
            elif (new / path.relative_to(folder)).exists():
                kept = path.replace(path.with_name(f".{path.name}.yours"))
                _log.warning("%s: the new archive has a file of this name, so yours is now %s.", path, kept.name)
    shutil.copymode(new, folder)
    for path in sorted(new.rglob("*"), key=lambda path: (path.name == _STAMP, path)):
        target = folder / path.relative_to(new)
        if path.is_dir():
            target.mkdir(exist_ok=True)
            shutil.copymode(path, target)
        else:
            path.replace(target)


def is_unpacked(archive: Path, folder: Path) -> bool:
    return (folder / _STAMP).is_file() and (folder / _STAMP).read_text(errors="replace") == _stamp(archive.stat())


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}\n"


def may_hold_profiles(archive: Path) -> bool:
    """Judges by the first names, so that a data set or a checkpoint under a batch root is not unpacked."""
    from msprof_py.pipeline.archive_members import members_of

    passed = 0
    with closing(members_of(archive)) as members:
        for member in islice(members, _MEMBERS_TO_GLANCE_AT):
            passed += member.size
            if PROFILE_NAME.search(member.name) or passed > _BYTES_TO_GLANCE_AT:
                return bool(PROFILE_NAME.search(member.name))
    return False


def _unpack(archive: Path, folder: Path) -> None:
    """Each member is checked before it is written. All get the archive's time, so its changes show in theirs."""
    from msprof_py.pipeline.archive_members import members_of

    status, total = archive.stat(), 0
    folder.mkdir()
    room = shutil.disk_usage(folder).free
    with closing(members_of(archive)) as members:
        for member in members:
            name, shown = PurePosixPath(member.name), repr(member.name[:100])
            if name.is_absolute() or ".." in name.parts or re.match(r"[A-Za-z]:/", member.name):
                raise NotAProfileError(f"{archive}: its member {shown} leads outside the folder, so it is refused.")
            if member.kind == "other":
                raise NotAProfileError(
                    f"{archive}: its member {shown} is a link or a device, so it is refused. Pack the real files, "
                    "as `tar --dereference --hard-dereference` does."
                )
            total += member.size + _BYTES_PER_MEMBER * len(name.parts[:-1] or ".")
            if total > max(_ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * status.st_size):
                raise NotAProfileError(
                    f"{archive}: expands more than {MOST_EXPANSION} times, which is the limit for an archive. "
                    "If it holds real profiles, unpack it first."
                )
            if member.kind == "file" and not _is_a_result(name):
                room -= member.size
                if room < 0:
                    raise ProfileError(f"{archive}: there is no room to unpack it. Choose a larger disk with --output.")
                os.utime(member.extract(folder), ns=(status.st_mtime_ns, status.st_mtime_ns))


def _is_a_result(name: PurePosixPath) -> bool:
    """Results that were packed with the profiles are made anew, and the files that macOS adds are of no use."""
    is_ours = is_result_name(name.name) or name.name == _STAMP
    return is_ours or name.name.startswith((".msprof-py", "._")) or "__MACOSX" in name.parts


def is_result_name(name: str) -> bool:
    """One of our databases, or one of the logs that SQLite keeps beside it."""
    name = re.sub(r"-(wal|shm|journal)$", "", name)
    return name.endswith("msprof-py.db") or name in (CLUSTER_DATABASE_NAME, HISTORY_DATABASE_NAME)
