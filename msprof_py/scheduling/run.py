"""A batch run: parse what is new or changed under a root, then write `cluster.db`."""

import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from msprof_py import __version__
from msprof_py.cluster.claims import ranks_in_metadata
from msprof_py.cluster.database import write_cluster
from msprof_py.cluster.jobs import Entry, job_folder
from msprof_py.errors import NotAProfileError, ProfileError, ProjectChangedError, UsageError
from msprof_py.files import sweep
from msprof_py.pipeline.discovery import Project, default_database, not_a_profile
from msprof_py.pipeline.options import parse_options
from msprof_py.pipeline.project import stored_fingerprint
from msprof_py.ranks import RankList, Ranks
from msprof_py.scheduling.ledger import Ledger, digest, stamp
from msprof_py.scheduling.record import BatchResult, JobRecord, Note, Outcome, ProjectRecord, describe_skipped
from msprof_py.scheduling.remote import run_on_dask
from msprof_py.scheduling.schedule import Task, decoded_size, run_locally
from msprof_py.scheduling.walk import Tree, walk
from msprof_py.stages import ParseOptions
from msprof_py.store.database import check_version, is_of, reading_result
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import storable

_LOCK_NAME = ".msprof-py-batch.lock"
_log = logging.getLogger("msprof_py")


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
    progress: bool = False,
) -> BatchResult:
    """Parse every project under `root` that is new or changed, and write `cluster.db` in `output` (default `root`).

    A project that fails raises nothing: see `failed` and `projects` in the result.
    """
    began, source = time.perf_counter(), Path(root).absolute()
    database = Path(output or root).absolute() / CLUSTER_DATABASE_NAME
    wanted, options = RankList.parse(ranks), parse_options(None, communication_patterns)
    if not settle >= 0 or (job_depth or 0) < 0 or (workers is not None and workers < 1):
        raise UsageError("--settle and --job-depth must be at least 0, and --workers at least 1.")
    if not source.is_dir():
        is_file = source.exists()
        raise UsageError(f"{root}: not a folder. Give one file to `parse`.") if is_file else not_a_profile(Path(root))
    tree = walk(source)
    if not (tree.projects or tree.broken or is_of(CLUSTER, database)):
        raise _nothing_found(Path(root), tree)
    with _turn(database.parent) as waited:
        _check_output(database, force)
        tree = walk(source) if waited else tree
        run = _Run(source, database, options, wanted, Ledger() if force else Ledger.load(database), force)
        run.parse(run.plan(tree, settle), workers, scheduler, progress)
        run.write_database(tree, job_depth)
        if not (tree.projects or tree.broken):
            raise _nothing_found(Path(root), tree)
        return run.result(tree, time.perf_counter() - began)


def _nothing_found(root: Path, tree: Tree) -> ProfileError:
    unread = [note for note in tree.notes if note.severity == "warning"]
    if unread:
        return ProfileError(f"{root / unread[0].source}: {unread[0].message}")
    return NotAProfileError("\n".join([str(not_a_profile(root)), *describe_skipped(tree.skipped)]))


@contextmanager
def _turn(output: Path) -> Iterator[bool]:
    """Runs that write to one folder take turns. The lock dies with its process. Yields whether this one waited."""
    lock, waited = FileLock(output / _LOCK_NAME, mode=0o666), False
    try:
        output.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            _log.warning("Another run is writing to %s. Waiting for it to finish.", output)
            waited = bool(lock.acquire())
    except OSError as error:
        raise ProfileError(f"{output}: cannot write here ({error.strerror}). Name a folder with --output.") from error
    try:
        yield waited
    finally:
        lock.release()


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
    options: ParseOptions
    wanted: RankList | None
    before: Ledger
    force: bool
    entries: dict[Path, Entry] = field(default_factory=dict)
    """By the project's full path, as are the next three."""
    projects: dict[Path, Project] = field(default_factory=dict)
    fingerprints: dict[Path, str] = field(default_factory=dict)
    seconds: dict[Path, float] = field(default_factory=dict)

    def plan(self, tree: Tree, settle: float) -> list[Task]:
        """What has to be parsed, largest first."""
        tasks = []
        for relative, error in tree.broken.items():
            path = self.root / relative
            entry = self.entries[path] = Entry(relative, self.database.parent / relative)
            entry.set_aside(path, error)
            with suppress(OSError):  # a copy that has only just begun does not look like a project yet
                self._defer_if_recent(entry, [path.stat().st_mtime_ns], settle)
        for relative, project in tree.projects.items():
            if self.wanted is not None:
                claimed = ranks_in_metadata(project)
                if claimed and not any(rank in self.wanted for rank in claimed):
                    continue
            beside = default_database(self.root / relative).relative_to(self.root)
            entry = self.entries[project.path] = Entry(relative, self.database.parent / beside)
            fingerprint = self.fingerprints[project.path] = project.fingerprint(self.options)
            self.projects[project.path] = project
            if stamp(entry.database, fingerprint) in self.before.current:
                continue
            sweep(entry.database)
            if not self.force and _holds(entry.database, fingerprint):
                continue
            self._defer_if_recent(entry, [changed for _, changed in project.files.values()], settle)
            if entry.status == "ok":
                size = decoded_size(project.files)
                tasks.append(Task(project.path, entry.database, self.options, fingerprint, self.force, size))
        return sorted(tasks, key=lambda task: (-task.size, task.project))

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
            with bar, closing(answers):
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

    def write_database(self, tree: Tree, job_depth: int | None) -> None:
        members: dict[str, list[Path]] = defaultdict(list)
        for path, entry in sorted(self.entries.items()):
            members[storable(job_folder(entry.project, job_depth).as_posix())].append(path)
            if entry.status != "ok" and path in self.projects:
                entry.claimed = sorted(ranks_in_metadata(self.projects[path]))
        now = self._ledger(members, tree)
        sweep(self.database)
        if self.before.cluster and (now.folders, now.notes) == (self.before.folders, self.before.notes):
            return
        unchanged = {folder for folder, state in now.folders.items() if self.before.folders.get(folder) == state}
        folders = {folder: [self.entries[path] for path in paths] for folder, paths in members.items()}
        write_cluster(self.database, folders, unchanged, tree.notes, self.wanted)
        self._ledger(members, tree).save(self.database)  # anew, since a rank database may have proved damaged

    def _ledger(self, members: dict[str, list[Path]], tree: Tree) -> Ledger:
        stamps = {
            path: stamp(entry.database, self.fingerprints[path])
            for path, entry in self.entries.items()
            if entry.status == "ok"
        }
        folders = {
            folder: digest(
                (__version__, CLUSTER.version, self.wanted),
                [(self.entries[path].project, stamps.get(path) or self.entries[path]) for path in paths],
            )
            for folder, paths in members.items()
        }
        return Ledger(notes=digest(tree.notes), folders=folders, current=set(stamps.values()) - {"absent"})

    def result(self, tree: Tree, seconds: float) -> BatchResult:
        with reading_result(self.database, CLUSTER) as connection:
            view, stragglers = DatabaseView(connection), defaultdict(list)
            for row in view.query("SELECT job_id, rank_id FROM stragglers ORDER BY delay_ns DESC, rank_id"):
                stragglers[row["job_id"]].append(row["rank_id"])
            listed = {row["project"] for row in view.query("SELECT project FROM ranks")}
            jobs = view.query("SELECT job_id, name, rank_count, missing_ranks FROM jobs ORDER BY job_id")
            notes = [Note(**row) for row in view.query("SELECT * FROM diagnostics ORDER BY job_id, rowid")]
        projects = [record for record in map(self._record, sorted(self.entries)) if record.project in listed]
        counts = Counter(record.outcome for record in projects)
        return BatchResult(
            storable(str(self.root)),
            storable(str(self.database)),
            round(seconds, 3),
            parsed=counts["parsed"],
            unchanged=counts["unchanged"],
            deferred=counts["deferred"],
            failed=counts["failed"],
            skipped=tree.skipped,
            projects=projects,
            jobs=[JobRecord(**job, stragglers=stragglers[job["job_id"]]) for job in jobs],
            diagnostics=notes,
        )

    def _record(self, path: Path) -> ProjectRecord:
        entry = self.entries[path]
        name = storable(entry.project.as_posix())
        if entry.status != "ok":
            outcome: Outcome = "failed" if entry.status == "failed" else "deferred"
            return ProjectRecord(name, outcome, message=storable(entry.message or ""))
        database = storable(entry.database.relative_to(self.database.parent).as_posix())
        outcome = "parsed" if path in self.seconds else "unchanged"
        return ProjectRecord(name, outcome, database, seconds=round(self.seconds.get(path, 0.0), 3))


def _holds(database: Path, fingerprint: str) -> bool:
    try:
        return stored_fingerprint(database) == fingerprint
    except OSError:
        return False  # parsing will say what is wrong, and for this project alone
