"""Parsing one project into one database."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Table, select

from msprof_py import __version__
from msprof_py.errors import NotAProfileError, ProfileError, ProjectChangedError, UsageError
from msprof_py.files import replacing, sweep
from msprof_py.pipeline.discovery import DATABASE_NAME, Project, default_database, identify, not_a_profile
from msprof_py.pipeline.options import StartTime, parse_options
from msprof_py.pipeline.runner import run_stages
from msprof_py.pipeline.sources import calculators_for
from msprof_py.pipeline.workers import usable_cores
from msprof_py.stages import ParseOptions, Parser, Stage
from msprof_py.store.database import check_version, create_all, is_of, reading, reading_result, writing
from msprof_py.store.schema import PROJECT, common
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import Writer, storable

_SMALL_PROJECT_BYTES = 4 * 2**20
"""Below this, starting workers costs more than it saves, and large pages would be mostly empty."""
_MOST_WORKERS = 8
"""No more stages than this can usefully run at once."""


@dataclass(frozen=True)
class ParseResult:
    project: Path
    database: Path
    source: str
    parsed: bool
    """False if the database was already up to date."""
    stage_seconds: dict[str, float] = field(default_factory=dict, repr=False)

    def __fspath__(self) -> str:
        return str(self.database)


def parse(
    project: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    force: bool = False,
    start_time: StartTime = None,
    communication_patterns: Sequence[str] = (),
    progress: bool = False,
) -> ParseResult:
    """Parse a dump, trace, log or recording into one SQLite database, unless that is already up to date."""
    found = identify(Path(project))
    if found is None:
        hint = "\nFor a folder of several projects, call msprof_py.batch." * Path(project).is_dir()
        raise NotAProfileError(f"{not_a_profile(Path(project))}{hint}")
    database = Path(output) if output else default_database(Path(project))
    options = parse_options(start_time, communication_patterns)
    return parse_project(found, database, options, workers=workers, force=force, progress=progress)


def parse_project(
    project: Project,
    database: Path,
    options: ParseOptions,
    *,
    workers: int | None = None,
    force: bool = False,
    progress: bool = False,
) -> ParseResult:
    source, fingerprint = project.sources[0].name, project.fingerprint(options)
    _check_output(project, database, force)
    if not force and stored_fingerprint(database) == fingerprint:
        sweep(database)
        return ParseResult(project.path, database, source, parsed=False)
    stages = [*project.parsers(options), *calculators_for(source)]
    provenance = {"project": storable(project.path.name), "source": source, "fingerprint": fingerprint}
    with replacing(database) as draft:
        try:
            seconds = build_database(draft, stages, provenance, project.size, workers, progress)
        except ProfileError:
            _check_unchanged(project)  # a file that moved under a parser is the better explanation
            raise
        _check_unchanged(project)
    return ParseResult(project.path, database, source, parsed=True, stage_seconds=seconds)


def stored_fingerprint(database: Path) -> str | None:
    """None for a database that is missing, damaged or of another version: it has to be written again."""
    try:
        if check_version(database, PROJECT) == PROJECT.version:
            with reading(database) as connection:
                return str(connection.scalar(select(common.provenance.c.fingerprint)))
    except ProfileError:
        pass
    return None


def recalculate(database: str | os.PathLike[str], *, workers: int | None = None, progress: bool = False) -> Path:
    """Run the calculators again on the raw tables of a database. The project's files are not needed."""
    path = Path(database)
    with reading_result(path, PROJECT) as connection:
        provenance = dict(connection.execute(select(common.provenance)).mappings().one())
    calculators = calculators_for(provenance["source"])
    derived = {table for stage in calculators for table in stage.writes if table.info["ids"] != "content"}
    raw = [table for table in PROJECT.metadata.tables.values() if table not in {*derived, common.provenance}]
    stages = [*(_StoredTable(path, table, [stage.name for stage in calculators]) for table in raw), *calculators]
    with replacing(path) as draft:
        build_database(draft, stages, provenance, path.stat().st_size, workers, progress)
    return path


class _StoredTable(Parser):
    """Stands in for the parsers, by copying what they once wrote."""

    def __init__(self, database: Path, table: Table, calculators: list[str]) -> None:
        self._database, self._calculators, self.writes = database, calculators, (table,)

    def parse(self, out: Writer) -> None:
        table = self.writes[0]
        where = table.c.stage.not_in(self._calculators) if table is common.diagnostics else None
        with reading_result(self._database, PROJECT) as connection:
            out.write(table, **DatabaseView(connection).columns(table, where=where))


def build_database(
    draft: Path, stages: Sequence[Stage], provenance: dict[str, str], size: int, workers: int | None, progress: bool
) -> dict[str, float]:
    is_small = size < _SMALL_PROJECT_BYTES
    if workers is None:
        workers = 1 if is_small else min(usable_cores(), _MOST_WORKERS)
    with writing(draft, page_size=4096 if is_small else 32768) as connection:
        create_all(connection, PROJECT)
        connection.execute(common.provenance.insert(), {**provenance, "version": __version__})
    return run_stages(stages, draft, workers, progress)


def _check_output(project: Project, database: Path, force: bool) -> None:
    if not database.is_file():
        return
    if is_of(PROJECT, database):
        if not force:
            check_version(database, PROJECT)
    elif any(database.samefile(file) for file in project.files):
        raise UsageError(f"{database}: is one of the project's own files. Choose another --output.")
    elif not force and database.stat().st_size and not database.name.endswith(DATABASE_NAME):
        raise UsageError(f"{database}: exists and is not a database of msprof-py. Use --force to replace it.")


def _check_unchanged(project: Project) -> None:
    now = identify(project.path)
    if now is None or now.files != project.files:
        raise ProjectChangedError(
            f"{project.path}: its files changed while they were parsed. Run again when it is whole."
        )
