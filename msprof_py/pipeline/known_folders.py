"""Remembers which folders were projects. Listing a dump takes a tenth of the time of working out what it is."""

import hashlib
import os
from pathlib import Path

import msgspec

from msprof_py import __version__
from msprof_py.pipeline.discovery import DATABASE_NAME, Project, identify
from msprof_py.pipeline.sources import COMPANIONS, SOURCES
from msprof_py.vocabulary.errors import SCRATCH_PREFIX

_MOST_ENTRIES = 2000
_KINDS = (*SOURCES, *COMPANIONS)


class KnownFolder(msgspec.Struct, array_like=True):
    contents: str
    """A digest of all that lay in it, inputs or not, but for our own results."""
    kinds: list[int]
    listing: list[tuple[str, tuple[int, int]]]


def identify_again(path: Path, known: KnownFolder | None) -> tuple[Project | None, KnownFolder | None]:
    """As `identify`, and what to remember of it for the next time."""
    if not known and not ((project := identify(path)) and _can_be_known(project)):
        return project, None
    contents = _contents(path)  # before it is identified, so that a change in between is noticed next time
    if known and contents == known.contents:
        return Project(path, tuple(_KINDS[kind] for kind in known.kinds), known.listing), known
    if (project := identify(path)) and contents and _can_be_known(project):
        return project, KnownFolder(contents, list(map(_KINDS.index, project.sources)), project.listing)
    return project, None


def _can_be_known(project: Project) -> bool:
    return not project.passed_over and all(
        name.startswith(os.sep) and name.isprintable() for name, _ in project.listing
    )


def _contents(folder: Path) -> str | None:
    """None for a folder that is too large to list each time, or that cannot be listed."""
    found: list[tuple[str, int, int]] = []
    waiting, skipped = [str(folder)], len(str(folder))
    try:
        while waiting and len(found) < _MOST_ENTRIES:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    if entry.is_dir() and not entry.name.startswith(SCRATCH_PREFIX):
                        waiting.append(entry.path)
                        found.append((entry.path[skipped:], 0, 0))
                    elif not entry.name.startswith((DATABASE_NAME, SCRATCH_PREFIX)):
                        status = entry.stat()
                        found.append((entry.path[skipped:], status.st_size, status.st_ctime_ns + status.st_mtime_ns))
    except OSError:
        return None
    names = [kind.name for kind in _KINDS]
    return None if waiting else hashlib.sha256(ascii((__version__, names, sorted(found))).encode()).hexdigest()
