"""A batch run: parse what is new or changed under a root, then write `cluster.db`."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from msprof_py.cluster.database import jobs_by_digest, writing_cluster
from msprof_py.cluster.entries import Entry
from msprof_py.cluster.job_tables import write_notes
from msprof_py.cluster.jobs import Job, digest, find_jobs, job_folder
from msprof_py.cluster.paths import encoded
from msprof_py.pipeline.archives import unpacked
from msprof_py.pipeline.discovery import Project, not_a_profile
from msprof_py.pipeline.options import parse_options, with_own_options
from msprof_py.pipeline.project import stored_fingerprint, stored_options
from msprof_py.pipeline.rank_claims import ranks_in_metadata
from msprof_py.pipeline.resolver import Tree, walk
from msprof_py.scheduling.ledger import Ledger, stamp
from msprof_py.scheduling.record import BatchResult, JobRecord, Note, Outcome, ProjectRecord, describe_skipped
from msprof_py.scheduling.remote import run_on_dask
from msprof_py.scheduling.schedule import Task, run_locally
from msprof_py.scheduling.staleness import DEFERRED, Input, Request, stored_request, write_inputs
from msprof_py.scheduling.turn import pending, turn
from msprof_py.stages import ParseOptions
from msprof_py.stages.workers import usable_cores
from msprof_py.store.database import check_version, is_of, reading
from msprof_py.store.files import sweep, sweep_temporary
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import storable
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError, ProjectChangedError, UsageError
from msprof_py.vocabulary.progress import progress_bar
from msprof_py.vocabulary.ranks import RankList, Ranks

_MOST_READERS = 8


def batch(
    root: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    settle: float = 0,
    ranks: Ranks = None,
    job_depth: int | None = None,
    force: bool = False,
    communication_patterns: Sequence[str] = (),
    find_steps: bool | str | None = None,
    progress: bool = False,
) -> BatchResult:
    """Parse every project under a folder that is new or changed, and compare the ranks of each job in `cluster.db`.

    A project that fails raises nothing: see `failed` and `projects` in the result.

    Args:
        root: A folder with projects at any depth.
        output: The folder for all databases. By default `cluster.db` goes in `root`, and the rest by their projects.
        workers: How many projects to parse at a time. The default suits the machine's cores and free memory.
        scheduler: The address or scheduler file of a Dask cluster to parse on.
        settle: Leave a project for the next run if one of its files changed within so many seconds.
        ranks: Only these ranks: 3, "0,4-7" or a list.
        job_depth: Take all that lies under a folder so many levels below `root` as one job.
        force: Parse everything again, and replace a `cluster.db` that is not ours.
        communication_patterns: Regular expressions for further kernel names that are communication.
        find_steps: For captures with no step marks, as in `parse`.
        progress: Show a progress bar, if stderr is a terminal.
    """
    wanted, options = RankList.parse(ranks), parse_options(None, communication_patterns, find_steps)
    if not settle >= 0 or (job_depth or 0) < 0 or (workers is not None and workers < 1):
        raise UsageError("--settle and --job-depth must be at least 0, and --workers at least 1.")
    source = unpacked(root, output).absolute()
    if not source.is_dir():
        is_file = source.exists()
        raise UsageError(f"{root}: not a folder. Give one file to `parse`.") if is_file else not_a_profile(Path(root))
    request = Request(source, Path(output or source).absolute(), options, wanted, job_depth, settle)
    return run_batch(request, shown_as=Path(root), workers=workers, scheduler=scheduler, force=force, progress=progress)


def run_batch(
    request: Request,
    *,
    shown_as: Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: bool = False,
) -> BatchResult:
    """A root with no projects is refused before anything is written, since its mount may only be down."""

    def look() -> tuple[Tree, Ledger]:
        ledger = Ledger() if force else Ledger.load(database)
        tree = walk(request.root, request.output, ledger.folders)
        if not (tree.projects or tree.broken):
            raise _nothing_found(shown_as or request.root, tree)
        return tree, ledger

    began, database = time.perf_counter(), request.output / CLUSTER_DATABASE_NAME
    tree, ledger = look()
    sweep_temporary()
    with turn(request.output) as waited:
        _check_output(database, force)
        Ledger.sweep(database)
        if waited or ledger.is_outdated(database):
            tree, ledger = look()
        run = _Run(request, database, tree, ledger, force)
        run.parse(run.plan(), workers, scheduler, progress)
        run.write_database(min(workers or usable_cores(), _MOST_READERS))
        return run.result(time.perf_counter() - began)


def _nothing_found(root: Path, tree: Tree) -> ProfileError:
    unread = [note for note in tree.notes if note.severity == "warning"]
    if unread:
        return ProfileError(f"{root / unread[0].source}: {unread[0].message}")
    return NotAProfileError("\n".join([str(not_a_profile(root)), *describe_skipped(tree.skipped)]))


def _check_output(database: Path, force: bool) -> None:
    if force or not database.is_file() or not database.stat().st_size:
        return
    if not is_of(CLUSTER, database):
        raise UsageError(f"{database}: exists and is not a database of msprof-py. Use --force to replace it.")
    check_version(database, CLUSTER)


@dataclass
class _Run:
    request: Request
    database: Path
    tree: Tree
    before: Ledger
    force: bool
    entries: dict[Path, Entry] = field(default_factory=dict)
    """By the project's full path, as is the next."""
    seconds: dict[Path, float] = field(default_factory=dict)
    options: dict[Path, ParseOptions] = field(default_factory=dict)
    """By the project's path relative to the root."""
    jobs: list[Job] = field(default_factory=list)
    kept: dict[int, int] = field(default_factory=dict)
    """For each job in which nothing changed, its number in the last run."""

    def plan(self) -> list[Task]:
        """What has to be parsed, largest first."""
        tasks, (root, output, given, _, job_depth, settle) = [], self.request
        given_before = self._given_before()
        for relative, error in self.tree.broken.items():
            path = root / relative
            entry = self.entries[path] = Entry(relative, output / relative, job_folder(relative, job_depth))
            entry.set_aside(path, error)
            with suppress(OSError):  # a copy that has only just begun does not look like a project yet
                self._defer_if_recent(entry, [path.stat().st_mtime_ns, path.stat().st_ctime_ns])
        for relative, project in self.tree.projects.items():
            if not self._may_be_wanted(project):
                continue
            database = output / self.tree.database_of(relative)
            entry = self.entries[project.path] = Entry(relative, database, job_folder(relative, job_depth))
            own = self.before.own_options.get(encoded(relative))
            self._choose_options(entry, project, with_own_options(given, own, given_before) if own else given)
            entry.identity = self.before.identities.get(stamp(database, entry.fingerprint))
            entry.is_known = entry.identity is not None
            if entry.is_known:
                continue
            if not self.force and (own := _options_in(database)):
                self._choose_options(entry, project, with_own_options(given, own, given_before))
                if stored_fingerprint(database) == entry.fingerprint:
                    sweep(database)
                    continue
            if settle:
                self._defer_if_recent(entry, project.changes_ns())
            if entry.status == "ok":
                options, size = self.options[relative], project.size
                tasks.append(Task(project.path, database, options, entry.fingerprint, self.force, size))
        return sorted(tasks, key=lambda task: (-task.size, task.project))

    def _given_before(self) -> ParseOptions:
        with suppress(ProfileError):
            if earlier := stored_request(self.database):
                return earlier.options
        return ParseOptions()

    def _choose_options(self, entry: Entry, project: Project, options: ParseOptions) -> None:
        if options != self.options.get(entry.project):
            self.options[entry.project], entry.fingerprint = options, project.fingerprint(options)

    def _may_be_wanted(self, project: Project) -> bool:
        if self.request.wanted is None:
            return True
        claimed = ranks_in_metadata(project)
        return not claimed or any(rank in self.request.wanted for rank in claimed)

    def _defer_if_recent(self, entry: Entry, changes_ns: list[int]) -> None:
        now, settle = time.time(), self.request.settle
        if any(abs(now - changed / 1e9) < settle for changed in changes_ns):  # a file server's clock may run ahead
            error = ProjectChangedError(f"changed in the last {settle:g} seconds.")
            entry.set_aside(self.request.root / entry.project, error)

    def parse(self, tasks: list[Task], workers: int | None, scheduler: str | None, progress: bool) -> None:
        if not tasks:
            return
        answers = run_on_dask(tasks, scheduler) if scheduler else run_locally(tasks, workers)
        total, unfinished = sum(task.size for task in tasks), set(tasks)
        bar, size = progress_bar(total, progress, unit="B", unit_scale=True), 0
        try:
            with pending(self.database.parent, (task.database for task in tasks)), bar as show, closing(answers):
                for done, (task, answer) in enumerate(answers, 1):
                    if isinstance(answer, ProfileError):
                        self.entries[task.project].set_aside(task.project, answer)
                    else:
                        self.seconds[task.project] = answer
                        unfinished.remove(task)
                    size += task.size
                    show(size, f"{done:,} of {len(tasks):,} projects")
        finally:
            for task in unfinished:  # a worker that was killed could not tidy up
                sweep(task.database)

    def write_database(self, workers: int) -> None:
        entries = sorted(self.entries.values(), key=lambda entry: entry.project.parts)
        for entry in entries:
            if entry.status != "ok" and entry.project in self.tree.projects:
                entry.claimed = sorted(ranks_in_metadata(self.tree.projects[entry.project]))
        self.jobs = find_jobs(entries, self.request.wanted, across_folders=self.request.job_depth is None)
        if self.request.wanted is not None and not self.jobs:
            raise UsageError(f"no project has a rank in {self.request.wanted}.")
        earlier = jobs_by_digest(self.database) if self.before.cluster else {}
        for job_id, job in enumerate(self.jobs, 1):
            is_known = all(rank.entry.is_known or rank.entry.identity is None for rank in job.ranks)
            if is_known and (old_id := earlier.get(job.digest)):
                self.kept[job_id] = old_id
        given = self.request.options
        found = dict.fromkeys(self.tree.projects, Input(None, given))
        for entry in entries:
            fingerprint = DEFERRED if entry.status == "deferred" else entry.fingerprint
            found[entry.project] = Input(fingerprint, self.options.get(entry.project, given))
        fingerprints = [(str(project), each.fingerprint) for project, each in found.items()]
        state = digest(self.tree.notes, self.request.row(), fingerprints, [job.name for job in self.jobs])
        sweep(self.database)
        if state == self.before.state and len(self.kept) == len(self.jobs):
            if self.tree.known != self.before.folders:
                msgspec.structs.replace(self.before, folders=self.tree.known).save(self.database)
            return
        with writing_cluster(self.database, self.jobs, self.kept, workers) as connection:
            write_notes(connection, None, self.tree.notes)
            write_inputs(connection, self.request, found)
        identities = {
            stamp(entry.database, entry.fingerprint): entry.identity
            for entry in entries
            if entry.status == "ok" and entry.identity  # a rank's database may have proved damaged just now
        }
        identities.pop("absent", None)
        own_options = {encoded(project): options for project, options in self.options.items() if options != given}
        Ledger(state=state, identities=identities, own_options=own_options, folders=self.tree.known).save(self.database)

    def result(self, seconds: float) -> BatchResult:
        with reading(self.database) as connection:
            view, stragglers = DatabaseView(connection), defaultdict(list)
            for row in view.query("SELECT job_id, rank_id FROM stragglers ORDER BY delay_ns DESC, rank_id"):
                stragglers[row["job_id"]].append(row["rank_id"])
            jobs = view.query("SELECT job_id, name, rank_count, missing_ranks FROM jobs ORDER BY job_id")
            notes = [Note(**row) for row in view.query("SELECT * FROM diagnostics ORDER BY job_id, rowid")]
        listed = {id(rank.entry) for job in self.jobs for rank in job.ranks}
        projects = [self._record(path, entry) for path, entry in self.entries.items() if id(entry) in listed]
        counts = Counter(record.outcome for record in projects)
        return BatchResult(
            str(self.request.root),
            str(self.database),
            round(seconds, 3),
            parsed=counts["parsed"],
            unchanged=counts["unchanged"],
            deferred=counts["deferred"],
            failed=counts["failed"],
            skipped=self.tree.skipped,
            projects=sorted(projects, key=lambda record: record.project.split("/")),
            jobs=[
                JobRecord(**job, stragglers=stragglers[job["job_id"]], written=job["job_id"] not in self.kept)
                for job in jobs
            ],
            diagnostics=notes,
        )

    def _record(self, path: Path, entry: Entry) -> ProjectRecord:
        name = storable(entry.project.as_posix())
        if entry.status != "ok" or entry.identity is None:
            outcome: Outcome = "failed" if entry.status == "failed" else "deferred"
            return ProjectRecord(name, outcome, message=storable(entry.message or ""))
        database = entry.database.relative_to(self.database.parent).as_posix()
        outcome = "parsed" if path in self.seconds else "unchanged"
        seconds = round(self.seconds.get(path, 0.0), 3)
        return ProjectRecord(name, outcome, database, seconds=seconds, warnings=entry.identity.warnings)


def _options_in(database: Path) -> ParseOptions | None:
    try:
        return stored_options(database) if is_of(PROJECT, database) else None
    except (OSError, ProfileError, ValueError):
        return None  # parsing will say what is wrong, and for this project alone
