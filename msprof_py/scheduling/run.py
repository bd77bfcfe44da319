"""A batch run: parse what is new or changed under a root, then write `cluster.db`."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from msprof_py.cluster.database import jobs_by_digest, writing_cluster
from msprof_py.cluster.entries import Entry
from msprof_py.cluster.job_tables import write_notes
from msprof_py.cluster.jobs import Job, digest, find_jobs, job_folder
from msprof_py.errors import NotAProfileError, ProfileError, ProjectChangedError, UsageError
from msprof_py.files import sweep
from msprof_py.pipeline.archives import unpacked
from msprof_py.pipeline.discovery import Project, not_a_profile
from msprof_py.pipeline.options import parse_options
from msprof_py.pipeline.project import stored_fingerprint
from msprof_py.pipeline.rank_claims import ranks_in_metadata
from msprof_py.pipeline.resolver import Tree, walk
from msprof_py.ranks import RankList, Ranks
from msprof_py.scheduling.ledger import Ledger, stamp
from msprof_py.scheduling.record import BatchResult, JobRecord, Note, Outcome, ProjectRecord, describe_skipped
from msprof_py.scheduling.remote import run_on_dask
from msprof_py.scheduling.schedule import Task, decoded_size, run_locally
from msprof_py.scheduling.staleness import provenance_row, write_inputs
from msprof_py.scheduling.turn import pending, turn
from msprof_py.stages import ParseOptions
from msprof_py.store.database import check_version, is_of, reading
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import storable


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
    find_steps: bool | str = False,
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
    began = time.perf_counter()
    wanted, options = RankList.parse(ranks), parse_options(None, communication_patterns, find_steps)
    if not settle >= 0 or (job_depth or 0) < 0 or (workers is not None and workers < 1):
        raise UsageError("--settle and --job-depth must be at least 0, and --workers at least 1.")
    source = unpacked(root, output).absolute()
    database = Path(output or source).absolute() / CLUSTER_DATABASE_NAME
    if not source.is_dir():
        is_file = source.exists()
        raise UsageError(f"{root}: not a folder. Give one file to `parse`.") if is_file else not_a_profile(Path(root))
    tree = walk(source, database.parent)
    if not (tree.projects or tree.broken or is_of(CLUSTER, database)):
        raise _nothing_found(Path(root), tree)
    with turn(database.parent) as waited:
        _check_output(database, force)
        tree = walk(source, database.parent) if waited else tree
        run = _Run(source, database, tree, options, wanted, Ledger() if force else Ledger.load(database), force)
        run.parse(run.plan(settle, job_depth), workers, scheduler, progress)
        run.write_database(across_folders=job_depth is None)
        if not (tree.projects or tree.broken):
            raise _nothing_found(Path(root), tree)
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
    root: Path
    database: Path
    tree: Tree
    options: ParseOptions
    wanted: RankList | None
    before: Ledger
    force: bool
    entries: dict[Path, Entry] = field(default_factory=dict)
    """By the project's full path, as is the next."""
    seconds: dict[Path, float] = field(default_factory=dict)
    jobs: list[Job] = field(default_factory=list)
    kept: dict[int, int] = field(default_factory=dict)
    """For each job in which nothing changed, its number in the last run."""

    def plan(self, settle: float, job_depth: int | None) -> list[Task]:
        """What has to be parsed, largest first."""
        tasks, output = [], self.database.parent
        for relative, error in self.tree.broken.items():
            path = self.root / relative
            entry = self.entries[path] = Entry(relative, output / relative, job_folder(relative, job_depth))
            entry.set_aside(path, error)
            with suppress(OSError):  # a copy that has only just begun does not look like a project yet
                self._defer_if_recent(entry, [path.stat().st_mtime_ns], settle)
        for relative, project in self.tree.projects.items():
            if not self._may_be_wanted(project):
                continue
            database = output / self.tree.database_of(relative)
            entry = self.entries[project.path] = Entry(relative, database, job_folder(relative, job_depth))
            entry.fingerprint = project.fingerprint(self.options)
            entry.identity = self.before.identities.get(stamp(database, entry.fingerprint))
            entry.is_known = entry.identity is not None
            if entry.is_known:
                continue
            if not self.force and _holds(database, entry.fingerprint):
                sweep(database)
                continue
            self._defer_if_recent(entry, [changed for _, changed in project.files.values()], settle)
            if entry.status == "ok":
                size = decoded_size(project.files)
                tasks.append(Task(project.path, database, self.options, entry.fingerprint, self.force, size))
        return sorted(tasks, key=lambda task: (-task.size, task.project))

    def _may_be_wanted(self, project: Project) -> bool:
        if self.wanted is None:
            return True
        claimed = ranks_in_metadata(project)
        return not claimed or any(rank in self.wanted for rank in claimed)

    def _defer_if_recent(self, entry: Entry, changes_ns: list[int], settle: float) -> None:
        now = time.time()
        if any(abs(now - changed / 1e9) < settle for changed in changes_ns):  # a file server's clock may run ahead
            entry.set_aside(self.root / entry.project, ProjectChangedError(f"changed in the last {settle:g} seconds."))

    def parse(self, tasks: list[Task], workers: int | None, scheduler: str | None, progress: bool) -> None:
        if not tasks:
            return
        answers = run_on_dask(tasks, scheduler) if scheduler else run_locally(tasks, workers)
        total, unfinished = sum(task.size for task in tasks), set(tasks)
        bar = tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None if progress else True)
        try:
            with pending(self.database.parent, (task.database for task in tasks)), bar, closing(answers):
                for done, (task, answer) in enumerate(answers, 1):
                    if isinstance(answer, ProfileError):
                        self.entries[task.project].set_aside(task.project, answer)
                    else:
                        self.seconds[task.project] = answer
                        unfinished.remove(task)
                    bar.set_description(f"{done:,} of {len(tasks):,} projects", refresh=False)
                    bar.update(task.size)
        finally:
            for task in unfinished:  # a worker that was killed could not tidy up
                sweep(task.database)

    def write_database(self, across_folders: bool) -> None:
        entries = sorted(self.entries.values(), key=lambda entry: entry.project.parts)
        for entry in entries:
            if entry.status != "ok" and entry.project in self.tree.projects:
                entry.claimed = sorted(ranks_in_metadata(self.tree.projects[entry.project]))
        self.jobs = find_jobs(entries, self.wanted, across_folders=across_folders)
        if self.wanted is not None and not self.jobs:
            raise UsageError(f"no project has a rank in {self.wanted}.")
        earlier = jobs_by_digest(self.database) if self.before.cluster else {}
        for job_id, job in enumerate(self.jobs, 1):
            is_known = all(rank.entry.is_known or rank.entry.identity is None for rank in job.ranks)
            if is_known and (old_id := earlier.get(job.digest)):
                self.kept[job_id] = old_id
        provenance = provenance_row(self.root, self.database.parent, self.options, self.wanted)
        found: dict[Path, str | None] = dict.fromkeys(self.tree.projects)
        found |= {entry.project: entry.fingerprint for entry in entries}
        state = digest(self.tree.notes, provenance, list(found.items()), [job.name for job in self.jobs])
        sweep(self.database)
        if state == self.before.state and len(self.kept) == len(self.jobs):
            return
        with writing_cluster(self.database, self.jobs, self.kept) as connection:
            write_notes(connection, None, self.tree.notes)
            write_inputs(connection, provenance, found)
        identities = {
            stamp(entry.database, entry.fingerprint): entry.identity
            for entry in entries
            if entry.status == "ok" and entry.identity  # a rank's database may have proved damaged just now
        }
        identities.pop("absent", None)
        Ledger(state=state, identities=identities).save(self.database)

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
            str(self.root),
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


def _holds(database: Path, fingerprint: str) -> bool:
    try:
        return stored_fingerprint(database) == fingerprint
    except OSError:
        return False  # parsing will say what is wrong, and for this project alone
