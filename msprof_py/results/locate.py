"""Finding the database that a path stands for, and writing it if there is none yet."""

import logging
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msprof_py.errors import NotAProfileError, ProfileError, UsageError
from msprof_py.pipeline import resolver
from msprof_py.pipeline.archives import given_path
from msprof_py.pipeline.discovery import DATABASE_NAME, Project, default_database, identify, not_a_profile
from msprof_py.pipeline.project import is_stale, parse_project
from msprof_py.results.connections import open_database
from msprof_py.scheduling.staleness import changes_since
from msprof_py.stages import ParseOptions
from msprof_py.store.database import is_of
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.schema.history import HISTORY

PathArgument = str | os.PathLike[str]
log = logging.getLogger("msprof_py")


class Location(NamedTuple):
    database: Path
    folder: str | None = None
    """Where the path names only a part of a batch: the folder of its jobs, relative to the root."""


def locate(target: PathArgument) -> Location:
    """A result that is out of date is read as it is, with a warning."""
    path = given_path(target)
    if not path.exists():
        raise not_a_profile(path)
    for database in (path, default_database(path)):
        if is_of(PROJECT, database):
            _warn_if_changed(project_of(database), database)
            return Location(database)
    for database in (path, path / CLUSTER_DATABASE_NAME):
        if is_of(CLUSTER, database):
            return Location(_checked(database))
    if is_of(HISTORY, path):
        raise UsageError(f"{path}: is the history of `batch`. Read it with `trend` or `query`.")
    if path.is_file() and path.suffix == ".db" and not identify(path):
        raise NotAProfileError(f"{path}: is not a database of msprof-py.")
    found = resolver.locate(path)
    if found.project:
        return Location(_parse_first(found.project, path, found.database))
    return (path.is_dir() and _within_a_batch(path)) or Location(_batch_first(path, found))


def project_of(database: Path) -> Path:
    """Where the project lies, if its database has the default name and place."""
    if database.name == DATABASE_NAME:
        return database.parent
    return database.with_name(database.name.removesuffix(f".{DATABASE_NAME}") or database.name)


def _within_a_batch(folder: Path) -> Location | None:
    folder = Path(os.path.normpath(folder.absolute()))
    for root in folder.parents:
        if os.access(root, os.X_OK) and is_of(CLUSTER, database := root / CLUSTER_DATABASE_NAME):
            relative = folder.relative_to(root).as_posix()
            with open_database(database) as view:
                if any(Path(job["folder"]).is_relative_to(relative) for job in view.query("SELECT folder FROM jobs")):
                    return Location(_checked(database), relative)
    return None


def _warn_if_changed(path: Path, database: Path) -> None:
    with suppress(ProfileError, OSError):  # a result may well outlive its profile
        if path != database and (project := resolver.locate(path).project) and is_stale(project, database):
            again = f"Run `msprof-py parse --project {shlex.quote(str(path))}`."
            log.warning("%s: its files changed after it was parsed, so this may be out of date. %s", path, again)


def _checked(cluster_database: Path) -> Path:
    if changes := changes_since(cluster_database):
        log.warning("%s: may be out of date. %s Run `batch` again.", cluster_database, changes.in_words())
    return cluster_database


def _check_writable(path: Path, folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise ProfileError(
            f"{path}: is not parsed yet, and is read-only. Run `msprof-py parse` with --output, and name that database."
        )


def _parse_first(project: Project, path: Path, database: Path) -> Path:
    _check_writable(path, database.parent)
    parse_project(project, database, ParseOptions(), progress=True)
    with open_database(database) as view:
        for row in view.query("SELECT source, message, code, count FROM diagnostics WHERE severity = 'warning'"):
            log.warning("%(source)s: %(message)s [%(code)s: %(count)s]", row)
    return database


def _batch_first(path: Path, found: resolver.Located) -> Path:
    from msprof_py.scheduling.run import batch

    _check_writable(path, found.folder)
    if not is_of(CLUSTER, found.database) or changes_since(found.database):  # an archive's folder may be parsed already
        for line in batch(found.folder, progress=True).complaints():
            log.warning("%s", line.removeprefix("warning: "))
    return found.database
