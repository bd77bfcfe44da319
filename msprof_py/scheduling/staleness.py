"""Recording what a cluster database was made from, and telling later whether that has changed."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec
from sqlalchemy import Connection

from msprof_py import __version__
from msprof_py.cluster.paths import decoded, encoded
from msprof_py.errors import ProfileError
from msprof_py.pipeline.resolver import walk
from msprof_py.ranks import RankList
from msprof_py.stages import ParseOptions
from msprof_py.store.database import check_version, reading
from msprof_py.store.schema import cluster
from msprof_py.store.schema.cluster import CLUSTER
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import storable
from msprof_py.units import listed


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


def provenance_row(root: Path, output: Path, options: ParseOptions, wanted: RankList | None) -> dict[str, str | None]:
    """A root that holds the output, or lies in it, is stored as a relative path, so that the two can move together."""
    root, output = (Path(os.path.normpath(path)) for path in (root, output))
    is_together = root.is_relative_to(output) or output.is_relative_to(root)
    return {
        "encoded_root": encoded(os.path.relpath(root, output) if is_together else root),
        "options": json.dumps(asdict(options)),
        "ranks": None if wanted is None else str(wanted),
        "version": __version__,
    }


def write_inputs(
    connection: Connection, provenance: Mapping[str, str | None], found: Mapping[Path, str | None]
) -> None:
    """`found` has the fingerprint of every project under the root, or None for one that was not looked at."""
    connection.execute(cluster.provenance.insert(), dict(provenance))
    rows = [{"encoded_project": encoded(project), "fingerprint": state} for project, state in sorted(found.items())]
    if rows:
        connection.execute(cluster.inputs.insert(), rows)


def changes_since(database: Path) -> Changes:
    """What has happened under the root since `batch` wrote this cluster database. No rank's database is opened.

    Nothing is reported where it cannot be told: if the root is gone, or if another release wrote the database.
    """
    if check_version(database, CLUSTER) < CLUSTER.version:
        return Changes()
    with reading(database) as connection:
        view = DatabaseView(connection)
        runs = view.query("SELECT * FROM provenance WHERE version = :version", version=__version__)
        before = {decoded(row["encoded_project"]): row["fingerprint"] for row in view.query("SELECT * FROM inputs")}
    if not runs:
        return Changes()
    try:
        output = database.absolute().parent
        tree = walk(Path(os.path.normpath(output / decoded(runs[0]["encoded_root"]))), output)
    except ProfileError:
        return Changes()
    options, now = msgspec.convert(json.loads(runs[0]["options"]), ParseOptions), {*tree.projects, *tree.broken}
    changed = [
        path
        for path, project in tree.projects.items()
        if before.get(path) is not None and before[path] != project.fingerprint(options)
    ]
    changed += [path for path in tree.broken if before.get(path)]
    # With no profile left, the results were kept or copied without their dumps. That is no reason for doubt.
    deleted = before.keys() - now if now else set()
    return Changes(
        *([storable(path.as_posix()) for path in sorted(paths)] for paths in (changed, now - before.keys(), deleted))
    )
