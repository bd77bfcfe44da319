"""From a path to its projects: a file, a folder, a tree of ranks or an archive of any of those."""

import os
import re
import shutil
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msprof_py.parsers.chrome.dialects.own import is_export
from msprof_py.pipeline.archives import (
    PROFILE_NAME,
    UNPACKED_SUFFIX,
    archive_stem,
    given_path,
    is_result_name,
    is_unpacked,
    may_hold_profiles,
    unpacked,
)
from msprof_py.pipeline.discovery import DATABASE_NAME, Project, default_database, identify, not_a_profile
from msprof_py.pipeline.duplicates import find_duplicates
from msprof_py.pipeline.known_folders import KnownFolder, identify_again
from msprof_py.store.schema.cluster import CLUSTER_DATABASE_NAME
from msprof_py.store.writer import Diagnostic, storable
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError, ProjectChangedError, explain

_PROJECT_NAMES = ("PROF_*", "*_ascend_pt", "*.trace.json", "*.json.gz", "*rank*.json")
"""What goes by such a name and cannot be read is a failed project. Anything else may never have been a project."""


_PROFILE_SUFFIXES = (".json", ".json.gz", ".csv", ".msprec", ".db")


@dataclass
class Tree:
    """What lies under a root. Paths are relative to it."""

    projects: dict[Path, Project] = field(default_factory=dict)
    broken: dict[Path, ProfileError] = field(default_factory=dict)
    notes: list[Diagnostic] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    archives: set[Path] = field(default_factory=set)
    """The keys of `projects` that are archives of one project."""
    known: dict[str, KnownFolder] = field(default_factory=dict)
    """What the next walk may be given, to be quicker."""

    def database_of(self, relative: Path) -> Path:
        """Where a project's database goes, relative to the output folder."""
        is_file = relative in self.archives or self.projects[relative].is_one_file
        return relative.with_name(f"{relative.name}.{DATABASE_NAME}") if is_file else relative / DATABASE_NAME

    def note(self, severity: str, code: str, relative: Path, message: str) -> None:
        self.notes.append(Diagnostic(severity, code, storable(str(relative)), 1, message))


class Located(NamedTuple):
    project: Project | None
    """None for a folder or an archive that is to be searched for several."""
    folder: Path
    """The path itself, or where the archive is unpacked."""
    database: Path
    """Where the result goes: the project's database, or `cluster.db`."""


def locate(path: str | os.PathLike[str], output: str | os.PathLike[str] | None = None) -> Located:
    """What a user's path is. `output` is the database of a project, or the output folder of several."""
    given, target = given_path(path), Path(output) if output else None
    if archive_stem(given) is None:
        folder, project = given, identify(given)
        if project is None and not given.is_dir():
            raise not_a_profile(given)
    else:
        folder = unpacked(given, target and (target if target.is_dir() else target.parent))
        tree = walk(folder.absolute())
        if not (tree.projects or tree.broken):
            raise NotAProfileError(str(not_a_profile(folder)).replace(str(folder), str(given), 1))
        project = _only_project(tree)
        if project is None and target and not target.exists():  # where `batch` will look for it
            target.mkdir(parents=True)
            folder = Path(shutil.move(folder, target))
    if project is None:
        return Located(None, folder, (target or folder) / CLUSTER_DATABASE_NAME)
    return Located(project, folder, target or default_database(given))


def _only_project(tree: Tree) -> Project | None:
    return next(iter(tree.projects.values())) if len(tree.projects) == 1 and not tree.broken else None


def walk(root: Path, output: Path | None = None, known: Mapping[str, KnownFolder] | None = None) -> Tree:
    """Every project under `root`. Archives are unpacked where they lie, or at the same place under `output`.

    Links are followed last, so a project that can be reached in two ways is listed once, under its real path.
    With `known`, even an empty one, the tree has its own `known`.
    """
    tree, seen = Tree(), {str(folder) for folder in root.resolve().parents}
    opens_archives = not root.name.endswith(UNPACKED_SUFFIX)  # archives within archives could expand without limit
    waiting = deque([(root, str(root.resolve()))])
    while waiting:
        path, real = waiting.popleft()
        if real in seen:
            message = "It leads to a place that was already searched, or to above the root, so it was not followed."
            tree.note("info", "repeated_path", path.relative_to(root), message)
            continue
        seen.add(real)
        relative = path.relative_to(root)
        try:
            if archive_stem(path) is not None:
                _visit_archive(path, relative, (output or root) / relative.parent if opens_archives else None, tree)
                continue
            entries = _visit(path, relative, tree, known)
        except Exception as error:
            _note_unreadable(path, relative, error, tree)
            continue
        for entry in entries:
            if entry.is_symlink():
                waiting.append((path / entry.name, os.path.realpath(entry)))
            else:
                waiting.appendleft((path / entry.name, f"{real.rstrip(os.sep)}{os.sep}{entry.name}"))
    for relative, code, message in find_duplicates(tree.projects):
        if tree.projects.pop(relative, None):
            tree.note("info", code, relative, message)
    _find_lost_profiles(root, tree)
    tree.notes.sort()
    tree.skipped.sort()
    return tree


def _find_lost_profiles(root: Path, tree: Tree) -> None:
    """A file with no profile in it, where one is to be expected, is a failed project and not some other file."""
    usual = {re.sub(r"\d+", "0", relative.as_posix()) for relative in tree.projects} if tree.skipped else ()
    for name in list(tree.skipped):
        path = root / name
        is_empty = path.name.endswith(_PROFILE_SUFFIXES) and path.is_file() and not path.stat().st_size
        if is_empty and (PROFILE_NAME.search(path.name) or _is_alone(path)):
            tree.broken[Path(name)] = ProfileError(f"{path}: the file is empty (0 bytes), so it holds no profile.")
        elif re.sub(r"\d+", "0", name) in usual:
            tree.broken[Path(name)] = ProfileError(f"{path}: is named as the other profiles are, but holds none.")
        else:
            continue
        tree.skipped.remove(name)


def _is_alone(file: Path) -> bool:
    return all(other == file or _is_ignored(other.name) for other in file.parent.iterdir())


def _visit(path: Path, relative: Path, tree: Tree, known: Mapping[str, KnownFolder] | None) -> list[os.DirEntry[str]]:
    """Record what `path` is, and return what lies in it if the search goes on there."""
    path.stat()  # a link that dangles or loops says so here
    if path.is_file():
        path.open("rb").close()
        if is_export(path):
            return []
    key = ascii(str(relative))
    project, folder = (identify(path), None) if known is None else identify_again(path, known.get(key))
    if project:
        tree.projects[relative] = project
        tree.known |= {key: folder} if folder else {}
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


def _visit_archive(path: Path, relative: Path, into: Path | None, tree: Tree) -> None:
    """An archive of one project stands for it, so that `rank0.zip` and `rank1.zip` are one job."""
    if (path.parent / str(archive_stem(path))).is_dir():
        tree.note("info", "archive_unread", relative, "The folder of the same name is read in its place.")
        return
    if not (into and is_unpacked(path, into / (path.name + UNPACKED_SUFFIX))) and not _is_worth_unpacking(path):
        tree.skipped.append(storable(relative.as_posix()))
        return
    if into is None:
        tree.note(
            "warning", "archive_unread", relative, "An archive inside an archive is not read. Unpack the outer one."
        )
        return
    inner = walk(unpacked(path, into))
    inside = relative.with_name(relative.name + UNPACKED_SUFFIX)
    if project := _only_project(inner):
        tree.projects[relative] = project
        tree.archives.add(relative)
    else:
        tree.projects |= {inside / own: project for own, project in inner.projects.items()}
    tree.broken |= {inside / own: error for own, error in inner.broken.items()}
    tree.notes += [note._replace(source=storable(str(inside / note.source))) for note in inner.notes]
    tree.skipped += [storable((inside / own).as_posix()) for own in inner.skipped]


def _is_worth_unpacking(archive: Path) -> bool:
    try:
        return may_hold_profiles(archive)
    except ProfileError:
        return True  # unpacking says what is wrong with it


def _is_part_of_dump(entry: os.DirEntry[str]) -> bool:
    return (entry.name == "host" or entry.name.startswith("device_")) and not Path(entry, "timeline").is_dir()


def _is_ignored(name: str) -> bool:
    """Hidden names are scratch folders, snapshots and rsync's partial files."""
    return name.startswith(".") or name.endswith(UNPACKED_SUFFIX) or is_result_name(name)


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
        tree.note("warning", "unreadable_path", relative, message)
