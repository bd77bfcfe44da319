"""Finding the database that a path stands for, and writing it if there is none yet."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from msprof_py.pipeline import resolver
from msprof_py.pipeline.archives import given_path
from msprof_py.pipeline.discovery import DATABASE_NAME, Project, default_database, identify, not_a_profile
from msprof_py.pipeline.project import is_stale, parse_project, stored_options
from msprof_py.results.connections import open_database
from msprof_py.scheduling.record import BatchResult
from msprof_py.scheduling.staleness import Request, changes_since, stored_request
from msprof_py.stages import ParseOptions
from msprof_py.store.database import is_of
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.schema.history import HISTORY
from msprof_py.units import listed
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError, UsageError, explain

PathArgument = str | os.PathLike[str]
log = logging.getLogger("msprof_py")


class Location(NamedTuple):
    database: Path
    folder: str | None = None
    """Where the path names only a part of a batch: the folder of its jobs, relative to the root."""
    out_of_date: str | None = None
    """Set if the input has changed, and could not be parsed again."""


def locate(target: PathArgument) -> Location:
    """A result whose input has changed is made again, with the options that it was made with."""
    path = given_path(target)
    if not path.exists():
        raise not_a_profile(path)
    for database in (path, default_database(path)):
        if is_of(PROJECT, database):
            return Location(database, out_of_date=_refresh_project(project_of(database), database))
    for database in (path, path / CLUSTER_DATABASE_NAME):
        if is_of(CLUSTER, database):
            return Location(database, out_of_date=refresh_batch(database))
    if is_of(HISTORY, path):
        raise UsageError(f"{path}: is the history of `batch`. Read it with `trend` or `query`.")
    if path.is_file() and path.suffix == ".db" and not identify(path):
        raise NotAProfileError(f"{path}: is not a database of msprof-py.")
    found = resolver.locate(path)
    if found.project:
        return Location(_parse_first(found.project, path, found.database))
    return (path.is_dir() and _within_a_batch(path)) or _batch_first(path, found)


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
            if _has_jobs_in(database, relative):
                out_of_date = refresh_batch(database)
                if _has_jobs_in(database, relative):
                    return Location(database, relative, out_of_date)
    return None


def _has_jobs_in(database: Path, folder: str) -> bool:
    with open_database(database) as view:
        return any(Path(job["folder"]).is_relative_to(folder) for job in view.query("SELECT folder FROM jobs"))


def _refresh_project(path: Path, database: Path) -> str | None:
    """Why the database is out of date, if it stays so. A result may well outlive its profile."""
    if path == database or not path.exists():
        return None
    try:
        found = resolver.locate(path)
        if found.project is None or not is_stale(found.project, database):
            return None
    except (ProfileError, OSError) as error:
        return _out_of_date(f"{path}: no longer holds a profile that can be read.", error)
    try:
        log.warning("%s: its files have changed, so it is parsed again.", path)
        _parse(found.project, database, stored_options(database))
    except (ProfileError, OSError) as error:
        return _out_of_date(f"{path}: its files changed after it was parsed.", error)
    return None


def refresh_batch(database: Path) -> str | None:
    """Run `batch` again, as it was run before, if its input has changed. Returns why that did not help, if so."""
    if not (changes := changes_since(database)) or not (request := stored_request(database)):
        return None
    try:
        log.warning("%s: %s It is run again.", database, changes.in_words())
        done = _batch(request)
    except (ProfileError, OSError) as error:
        return _out_of_date(f"{database}: {changes.in_words()}", error)
    if waiting := [project.project for project in done.projects if project.outcome == "deferred"]:
        return _out_of_date(f"{database}: lacks {listed(waiting)}.", ProfileError("The files are still changing."))
    return None


def _out_of_date(what: str, error: Exception) -> str:
    text = f"{what} These figures are those of the earlier input. {explain('', error)}"
    log.warning("%s", text)
    return text


def _check_writable(path: Path, folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise ProfileError(
            f"{path}: is not parsed yet, and is read-only. Run `msprof-py parse` with --output, and name that database."
        )


def _parse_first(project: Project, path: Path, database: Path) -> Path:
    _check_writable(path, database.parent)
    _parse(project, database, ParseOptions())
    return database


def _parse(project: Project, database: Path, options: ParseOptions) -> None:
    parse_project(project, database, options, progress=True)
    with open_database(database) as view:
        for row in view.query("SELECT source, message, code, count FROM diagnostics WHERE severity = 'warning'"):
            log.warning("%(source)s: %(message)s [%(code)s: %(count)s]", row)


def _batch_first(path: Path, found: resolver.Located) -> Location:
    if is_of(CLUSTER, found.database):  # an archive's folder may be parsed already
        return Location(found.database, out_of_date=refresh_batch(found.database))
    _check_writable(path, found.folder)
    _batch(Request(found.folder.absolute(), found.folder.absolute(), ParseOptions()))
    return Location(found.database)


def _batch(request: Request) -> BatchResult:
    from msprof_py.scheduling.run import run_batch

    done = run_batch(request, progress=True)
    for line in done.complaints():
        log.warning("%s", line.removeprefix("warning: "))
    return done
