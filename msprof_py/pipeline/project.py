"""Parsing one project into one database."""

import atexit
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from sqlalchemy import Table

from msprof_py import __version__
from msprof_py.pipeline.discovery import DATABASE_NAME, Project, default_database, identify, not_a_profile
from msprof_py.pipeline.options import StartTime, StoredOptions, from_stored_form, parse_options, stored_form
from msprof_py.pipeline.resolver import locate
from msprof_py.pipeline.runner import run_stages
from msprof_py.pipeline.sources import calculators_for
from msprof_py.stages import ParseOptions, Parser, Stage
from msprof_py.stages.workers import usable_cores
from msprof_py.store.database import check_version, is_of, migrated, reading
from msprof_py.store.files import sweep, sweep_temporary, temporary_folder
from msprof_py.store.replacement import carry_over, replacing_database
from msprof_py.store.schema import PROJECT, common
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import Writer, storable
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError, ProjectChangedError, UsageError

_SMALL_PROJECT_BYTES = 4 * 2**20
"""Below this, starting workers costs more than it saves, and large pages would be mostly empty."""
_MOST_WORKERS = 8
"""No more stages than this can usefully run at once."""
_MOST_FOR_A_PARSER = 24
"""One process reads a trace and hands out its pieces, and cannot keep more than these busy."""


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
    find_steps: bool | str | None = None,
    peak_tflops: float | None = None,
    peak_bandwidth: float | None = None,
    progress: bool = False,
) -> ParseResult:
    """Parse a dump, trace, log or recording into one SQLite database, unless that is already up to date.

    Args:
        project: The file, folder or archive of one capture. For a folder of several, call `batch`.
        output: The database to write. By default it is `msprof-py.db` in the folder, or lies beside the file.
        workers: How many processes to use. The default suits the size of the project and the machine.
        force: Parse even if the database is up to date, and replace a file at `output` that is not ours.
        start_time: When a trace with only relative times began: epoch nanoseconds, "1700000000.5s" or a date.
        communication_patterns: Regular expressions for further kernel names that are communication.
        find_steps: A capture with no step marks gets steps where its kernels plainly repeat. False leaves it as one
            step, and True takes even two repeats. A name takes each host span of that name as the start of a step.
        peak_tflops: What one device can do at best, in the data type in which the job does most FLOPs.
        peak_bandwidth: The memory bandwidth of one device, in GB/s.
        progress: Show a progress bar, if stderr is a terminal.
    """
    options = parse_options(start_time, communication_patterns, find_steps, peak_tflops, peak_bandwidth)
    found = locate(project, output)
    if found.project is None:
        raise NotAProfileError(
            f"{not_a_profile(found.folder)}\nFor a folder of several projects, call msprof_py.batch."
        )
    return parse_project(found.project, found.database, options, workers=workers, force=force, progress=progress)


def parse_project(
    project: Project,
    database: Path,
    options: ParseOptions,
    *,
    workers: int | None = None,
    force: bool = False,
    progress: bool = False,
    meanwhile: Callable[[], object] | None = None,
) -> ParseResult:
    """`meanwhile` may be called while the workers run. The command uses it to import what shows the result."""
    source, fingerprint = project.sources[0].name, project.fingerprint(options)
    _check_output(project, database, force)
    sweep_temporary()
    if not force and stored_fingerprint(database) == fingerprint:
        sweep(database)
        return ParseResult(project.path, database, source, parsed=False)
    stages = [*project.parsers(options), StoredOptions(options), *calculators_for(source)]
    provenance = {"project": storable(project.path.name), "source": source, "fingerprint": fingerprint}
    provenance["options"] = stored_form(options)
    with replacing_database(database, PROJECT) as draft:
        try:
            seconds = build_database(draft, stages, provenance, project.size, workers, progress, meanwhile)
        except ProfileError:
            _check_unchanged(project)  # a file that moved under a parser is the better explanation
            raise
        _check_unchanged(project)
    return ParseResult(project.path, database, source, parsed=True, stage_seconds=seconds)


def _provenance(database: Path) -> dict[str, str]:
    with reading(database) as connection:  # `*`, because older versions have fewer columns
        row = connection.exec_driver_sql("SELECT * FROM provenance").mappings().first()
    if row is None:
        raise ProfileError(f"{database}: cannot read the database: its `provenance` table is empty.")
    return dict(row)


def stored_fingerprint(database: Path) -> str | None:
    """None for a database that is missing, damaged or of another version: it has to be written again."""
    try:
        return _provenance(database)["fingerprint"] if check_version(database, PROJECT) == PROJECT.version else None
    except ProfileError:
        return None


def stored_options(database: Path) -> ParseOptions:
    """The options that the database was parsed with. Version 1 did not keep them, and gives the defaults."""
    return from_stored_form(_provenance(database).get("options"))


def is_stale(project: Project, database: Path) -> bool:
    """Whether a file of the project was changed, added or deleted since `database` was parsed from it."""
    provenance = _provenance(database)
    if provenance["version"] == __version__ and provenance.get("options"):
        return provenance["fingerprint"] != project.fingerprint(stored_options(database))
    return changed_after(project, database)


def changed_after(project: Project, database: Path) -> bool:
    """By times, for another release, whose fingerprint cannot be worked out. Deleting a file touches its folder."""
    folders = {file.parent for file in project.files} - {database.absolute().parent, project.path, project.path.parent}
    return any(path.stat().st_mtime_ns > database.stat().st_mtime_ns for path in (*project.files, *folders))


def recalculate(database: str | os.PathLike[str], *, workers: int | None = None, progress: bool = False) -> Path:
    """Run the calculators again on the raw tables of a database, and bring it to today's schema version.

    Args:
        database: A project's database, or the project that it lies in or beside. The project's files are not read.
        workers: How many processes to use. The default suits the size of the database and the machine.
        progress: Show a progress bar, if stderr is a terminal.

    Returns:
        The path of the database.
    """
    path = Path(database)
    if not is_of(PROJECT, path) and default_database(path).is_file():
        path = default_database(path)
    check_version(path, PROJECT)
    with replacing_database(path, PROJECT) as draft:
        _recalculate(path, draft, workers, progress)
    return path


def upgraded(database: Path) -> Path:
    """A database with all of today's tables filled in: this one, or for an older version a temporary copy.

    The copy is made once in a process, and removed when the process exits.
    """
    if check_version(database, PROJECT) == PROJECT.version:
        return database
    status = database.stat()
    return _upgraded_copy(database.resolve(), status.st_size, status.st_mtime_ns)


@cache
def _upgraded_copy(database: Path, *_state: int) -> Path:
    with ExitStack() as stack:
        copy = stack.enter_context(temporary_folder()) / database.name
        _recalculate(database, copy, None, progress=False)
        carry_over(database, copy, PROJECT)
        atexit.register(stack.pop_all().close)
    return copy


def _recalculate(database: Path, draft: Path, workers: int | None, progress: bool) -> None:
    provenance = _provenance(database)
    calculators = calculators_for(provenance["source"])
    derived = {table for stage in calculators for table in stage.writes if table.info["ids"] != "content"}
    raw = [table for table in PROJECT.metadata.tables.values() if table not in {*derived, common.provenance}]
    with migrated(database, PROJECT) as current:
        stages = [*(_StoredTable(current, table, [stage.name for stage in calculators]) for table in raw), *calculators]
        build_database(draft, stages, provenance, database.stat().st_size, workers, progress)


class _Provenance(Parser):
    writes = (common.provenance,)

    def __init__(self, row: dict[str, str]) -> None:
        self._row = row

    def parse(self, out: Writer) -> None:
        out.write(common.provenance, **{"version": __version__, **self._row})


class _StoredTable(Parser):
    """Stands in for the parsers, by copying what they once wrote."""

    def __init__(self, database: Path, table: Table, calculators: list[str]) -> None:
        self._database, self._calculators, self.writes = database, calculators, (table,)

    def parse(self, out: Writer) -> None:
        table = self.writes[0]
        where = table.c.stage.not_in(self._calculators) if table.name == common.diagnostics.name else None
        with reading(self._database) as connection:
            out.write(table, **DatabaseView(connection).columns(table, where=where))


def build_database(
    draft: Path,
    stages: Sequence[Stage],
    provenance: dict[str, str],
    size: int,
    workers: int | None,
    progress: bool,
    meanwhile: Callable[[], object] | None = None,
) -> dict[str, float]:
    is_small = size < _SMALL_PROJECT_BYTES
    for parser in (stage for stage in stages if isinstance(stage, Parser)):
        parser.workers = workers or (1 if is_small else min(usable_cores(), _MOST_FOR_A_PARSER))
    if workers is None:
        workers = 1 if is_small else min(usable_cores(), _MOST_WORKERS)
    page_size = 4096 if is_small else 32768
    return run_stages([_Provenance(provenance), *stages], draft, page_size, workers, progress, meanwhile)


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
    if now is None or now.listing != project.listing:
        raise ProjectChangedError(
            f"{project.path}: its files changed while they were parsed. Run again when it is whole."
        )
