"""Recording what a cluster database was made from, and telling later whether that has changed."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from msprof_py import __version__
from msprof_py.cluster.paths import decoded, encoded
from msprof_py.pipeline.options import from_stored_form, stored_form
from msprof_py.pipeline.project import changed_after, stored_fingerprint
from msprof_py.pipeline.resolver import walk
from msprof_py.scheduling.ledger import Ledger
from msprof_py.stages import ParseOptions
from msprof_py.store.database import check_version, reading
from msprof_py.store.schema import cluster
from msprof_py.store.schema.cluster import CLUSTER
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import storable
from msprof_py.units import listed
from msprof_py.vocabulary.errors import ProfileError
from msprof_py.vocabulary.ranks import RankList

DEFERRED = "deferred"
"""Stands for the fingerprint of a project that was left for the next run."""


@dataclass
class Changes:
    """Projects, by their paths relative to the root. False if there are none."""

    changed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.changed or self.added or self.deleted)

    def in_words(self) -> str:
        parts = [f"{what}: {listed(names)}" for what, names in asdict(self).items() if names]
        return f"Since `batch` ran, projects were {'; '.join(parts)}."


class Request(NamedTuple):
    """What `batch` was asked to do. It is stored, so that any command can do the same again."""

    root: Path
    output: Path
    options: ParseOptions
    wanted: RankList | None = None
    job_depth: int | None = None
    settle: float = 0

    def row(self) -> dict[str, Any]:
        """A root that holds the output, or lies in it, is stored as a relative path, so the two can move together."""
        root, output = (Path(os.path.normpath(path)) for path in (self.root, self.output))
        is_together = root.is_relative_to(output) or output.is_relative_to(root)
        return {
            "encoded_root": encoded(os.path.relpath(root, output) if is_together else root),
            "options": stored_form(self.options),
            "ranks": None if self.wanted is None else str(self.wanted),
            "version": __version__,
            "job_depth": self.job_depth,
            "settle": self.settle,
        }


class Input(NamedTuple):
    fingerprint: str | None
    """None for a project that was not looked at."""
    options: ParseOptions


def write_inputs(connection: Connection, request: Request, found: Mapping[Path, Input]) -> None:
    connection.execute(cluster.provenance.insert(), request.row())
    rows = [
        (encoded(project), fingerprint, None if options == request.options else stored_form(options))
        for project, (fingerprint, options) in sorted(found.items())
    ]
    if rows:
        connection.exec_driver_sql("INSERT INTO inputs VALUES (?, ?, ?)", rows)


def _stored(database: Path, table: str) -> list[dict[str, Any]]:
    """Version 1 has neither table, and version 2 lacks some columns."""
    if check_version(database, CLUSTER) < 2:
        return []
    with reading(database) as connection:
        return list(map(dict, DatabaseView(connection).query(f"SELECT * FROM {table}")))


def stored_request(database: Path) -> Request | None:
    for row in _stored(database, "provenance"):
        output = database.absolute().parent
        return Request(
            root=Path(os.path.normpath(output / decoded(row["encoded_root"]))),
            output=output,
            options=from_stored_form(row["options"]),
            wanted=RankList.parse(row["ranks"]),
            job_depth=row.get("job_depth"),
            settle=row.get("settle") or 0,
        )
    return None


def changes_since(database: Path) -> Changes:
    """What has happened under the root since `batch` wrote this cluster database.

    With no profile left, the results were kept or copied without their dumps. That is no reason for doubt.
    """
    if (request := stored_request(database)) is None:
        return Changes()
    try:
        tree = walk(request.root, request.output, Ledger.load(database).folders or None)
    except ProfileError:
        return Changes()
    is_of_this_release = _stored(database, "provenance")[0]["version"] == __version__
    before = {decoded(row["encoded_project"]): row for row in _stored(database, "inputs")}
    written_ns = database.stat().st_mtime_ns

    def has_changed(path: Path, fingerprint: str, options: str | None) -> bool:
        if path not in tree.projects:
            return bool(fingerprint)
        if not is_of_this_release:
            return changed_after(tree.projects[path], database)
        if fingerprint != tree.projects[path].fingerprint(from_stored_form(options) if options else request.options):
            return True
        own = request.output / tree.database_of(path)  # `parse` may have written it anew, with other options
        return (
            own.is_file() and own.stat().st_mtime_ns > written_ns and stored_fingerprint(own) not in (fingerprint, None)
        )

    now = {*tree.projects, *tree.broken}
    changed = [
        path
        for path, row in before.items()
        if path in now and row["fingerprint"] is not None and has_changed(path, row["fingerprint"], row.get("options"))
    ]
    lists = changed, now - before.keys(), before.keys() - now if now else set()
    return Changes(*([storable(path.as_posix()) for path in sorted(paths)] for paths in lists))
