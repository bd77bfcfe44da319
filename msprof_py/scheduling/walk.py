"""Finding every project under a root."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from msprof_py.errors import ProfileError, ProjectChangedError, explain
from msprof_py.parsers.chrome.dialects.own import is_export
from msprof_py.pipeline.discovery import DATABASE_NAME, Project, identify
from msprof_py.store.schema.cluster import CLUSTER_DATABASE_NAME
from msprof_py.store.writer import Diagnostic, storable

_PROJECT_NAMES = ("PROF_*", "*_ascend_pt", "*.trace.json", "*.json.gz", "*rank*.json")
"""What goes by such a name and cannot be read is a failed project. Anything else may never have been a project."""


@dataclass
class Tree:
    """What lies under a root. Paths are relative to it."""

    projects: dict[Path, Project] = field(default_factory=dict)
    broken: dict[Path, ProfileError] = field(default_factory=dict)
    notes: list[Diagnostic] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def walk(root: Path) -> Tree:
    """Links are followed last, so a project that can be reached in two ways is listed once, under its real path."""
    tree, seen = Tree(), {str(folder) for folder in root.resolve().parents}
    waiting = deque([(root, str(root.resolve()))])
    while waiting:
        path, real = waiting.popleft()
        if real in seen:
            message = "It leads to a place that was already searched, or to above the root, so it was not followed."
            tree.notes.append(Diagnostic("info", "repeated_path", storable(str(path.relative_to(root))), 1, message))
            continue
        seen.add(real)
        try:
            entries = _visit(path, path.relative_to(root), tree)
        except Exception as error:
            _note_unreadable(path, path.relative_to(root), error, tree)
            continue
        for entry in entries:
            if entry.is_symlink():
                waiting.append((path / entry.name, os.path.realpath(entry)))
            else:
                waiting.appendleft((path / entry.name, f"{real.rstrip(os.sep)}{os.sep}{entry.name}"))
    tree.notes.sort()
    tree.skipped.sort()
    return tree


def _visit(path: Path, relative: Path, tree: Tree) -> list[os.DirEntry[str]]:
    """Record what `path` is, and return what lies in it if the search goes on there."""
    path.stat()  # a link that dangles or loops says so here
    if path.is_file():
        path.open("rb").close()
        if is_export(path):
            return []
    if project := identify(path):
        tree.projects[relative] = project
    elif path.is_dir():
        with os.scandir(path) as listing:
            entries = sorted((entry for entry in listing if not _is_ignored(entry.name)), key=lambda entry: entry.name)
        if not (path.match("PROF_*") and entries and all(map(_is_part_of_dump, entries))):
            return entries
        tree.broken[relative] = ProfileError(f"{path}: holds neither metadata nor data.")
    elif path.name.removesuffix(".gz").endswith(".pt.trace.json"):
        tree.broken[relative] = ProfileError(f"{path}: is named as a PyTorch trace, but holds none.")
    else:
        tree.skipped.append(storable(relative.as_posix()))
    return []


def _is_part_of_dump(entry: os.DirEntry[str]) -> bool:
    return entry.name == "host" or entry.name.startswith("device_")


def _is_ignored(name: str) -> bool:
    """Hidden names are scratch folders, snapshots and rsync's partial files."""
    return name.startswith(".") or name.endswith(DATABASE_NAME) or name == CLUSTER_DATABASE_NAME


def _note_unreadable(path: Path, relative: Path, error: Exception, tree: Tree) -> None:
    failure = explain(str(path), error)
    if not relative.parts:
        raise failure
    if isinstance(error, FileNotFoundError) and path.exists():
        tree.broken[relative] = ProjectChangedError(f"{path}: its files changed while they were listed.")
    elif isinstance(error, FileNotFoundError) and not path.is_symlink():
        return  # it has gone since its folder was listed
    elif not isinstance(error, OSError) or any(map(path.match, _PROJECT_NAMES)):
        tree.broken[relative] = failure
    else:
        message = f"It cannot be read ({error.strerror}), so any project there is left out."
        tree.notes.append(Diagnostic("warning", "unreadable_path", storable(str(relative)), 1, message))
