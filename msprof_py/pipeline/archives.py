"""Unpacking a .zip, .tar or .tar.gz of profiles into a folder beside it, once."""

import os
import re
import shutil
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from msprof_py.errors import NotAProfileError, ProfileError, UsageError
from msprof_py.files import scratch_beside
from msprof_py.parsers.text_stream import MOST_EXPANSION
from msprof_py.store.schema.cluster import CLUSTER_DATABASE_NAME
from msprof_py.store.schema.history import HISTORY_DATABASE_NAME

UNPACKED_SUFFIX = ".msprof-py"
_ARCHIVE = re.compile(r"(.+?)\.(zip|tar|tgz|tar\.(?:gz|bz2|xz))", re.IGNORECASE)
_STAMP = ".unpacked"
_ALWAYS_ALLOWED_BYTES = 64 * 2**20
_BYTES_PER_MEMBER = 4096
"""What even an empty file or a folder takes on disk."""
_PROFILE_NAME = re.compile(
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
    stamp = _stamp(archive)
    with scratch_beside(folder) as scratch:
        _unpack(archive, scratch / "new")
        (scratch / "new" / _STAMP).write_text(stamp)
        if not is_unpacked(archive, folder):  # else another run was quicker, and may be reading it
            with suppress(FileNotFoundError):
                folder.rename(scratch / "old")
            shutil.move(scratch / "new", folder)
    return folder


def is_unpacked(archive: Path, folder: Path) -> bool:
    return (folder / _STAMP).is_file() and (folder / _STAMP).read_text(errors="replace") == _stamp(archive)


def _stamp(archive: Path) -> str:
    status = archive.stat()
    return f"{status.st_size} {status.st_mtime_ns}\n"


def may_hold_profiles(archive: Path) -> bool:
    """Judges by the first names, so that a data set or a checkpoint under a batch root is not unpacked."""
    from msprof_py.pipeline.archive_members import members_of

    passed = 0
    with closing(members_of(archive)) as members:
        for member in islice(members, _MEMBERS_TO_GLANCE_AT):
            passed += member.size
            if _PROFILE_NAME.search(member.name) or passed > _BYTES_TO_GLANCE_AT:
                return bool(_PROFILE_NAME.search(member.name))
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
    is_ours = name.name.endswith("msprof-py.db") or name.name in (CLUSTER_DATABASE_NAME, HISTORY_DATABASE_NAME, _STAMP)
    return is_ours or name.name.startswith((".msprof-py", "._")) or "__MACOSX" in name.parts
