"""Opening a result, and choosing among its jobs."""

import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from functools import cached_property
from pathlib import Path
from types import TracebackType

from sqlalchemy import RowMapping

from msprof_py.cluster.database import write_lone_job
from msprof_py.cluster.paths import rank_database
from msprof_py.pipeline.archives import UNPACKED_SUFFIX
from msprof_py.pipeline.project import upgraded
from msprof_py.results.connections import Connections, OpenDatabase, naming_damage
from msprof_py.results.locate import PathArgument, locate, project_of
from msprof_py.results.model import Job, Rank
from msprof_py.store.database import is_of
from msprof_py.store.files import temporary_folder
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.units import counted, duration, listed
from msprof_py.vocabulary.errors import ProfileError, UsageError
from msprof_py.vocabulary.ranks import RankList, Ranks
from msprof_py.vocabulary.selection import Selection, Steps, condition

_CAUSES_SHOWN = 3


def open(
    target: PathArgument,
    *,
    steps: Steps = None,
    ranks: Ranks = None,
    window: str | tuple[int, int] | None = None,
    job: int | str | None = None,
) -> "Result":
    """Open a result for reading, and parse the profile first if that has not been done.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        steps: Only these steps: 3, "2-5", "2-" or (2, None).
        ranks: Only these ranks: 3, "0,4-7" or a list.
        window: Only this time from the start of the capture: "10ms-25ms", or a pair of nanoseconds.
        job: Only this job of a batch, by its number, its name or its folder.
    """
    selection = Selection.parse(steps, ranks, window)
    found = locate(target)
    result = Result(found.database, selection, found.folder if job is None else job, needs_a_rank=True)
    result.out_of_date = found.out_of_date
    return result


class Result:
    """The jobs of one database. Use it in a `with` block to close its files at once."""

    def __init__(
        self, database: Path, selection: Selection, job: int | str | None = None, *, needs_a_rank: bool = False
    ) -> None:
        self.database, self.selection, self.chosen_job = database, selection, job
        self.needs_a_rank = needs_a_rank
        """If true, `jobs` fails where none of them has a rank that could be used."""
        self.out_of_date: str | None = None
        """Set if the input has changed since it was parsed, and could not be parsed again."""
        self.connections = Connections()
        self.is_project = not is_of(CLUSTER, database)
        """For this package alone: everything else sees jobs."""
        self._scratch = ExitStack()
        weakref.finalize(self, self._scratch.close)

    def __enter__(self) -> "Result":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.connections.close()
        self._scratch.close()
        self.__dict__.pop("_job_tables", None)
        if error:
            with naming_damage(self.database):
                raise error

    def __fspath__(self) -> str:
        return str(self.database)

    def __repr__(self) -> str:
        jobs = self._chosen(self.view.query("SELECT * FROM jobs"))
        return f"<Result {self.database}: {counted(len(jobs), 'job')}>"

    @property
    def name(self) -> str:
        if self.is_project:
            return str(self.connections[self.database].query("SELECT project FROM provenance")[0]["project"])
        return self.database.resolve().parent.name.removesuffix(UNPACKED_SUFFIX)

    @property
    def view(self) -> OpenDatabase:
        """The job tables: those of cluster.db or, for a project, the same tables worked out for it alone."""
        return self.connections[self._job_tables]

    @cached_property
    def _job_tables(self) -> Path:
        if not self.is_project:
            return self.database
        draft = self._scratch.enter_context(temporary_folder()) / CLUSTER_DATABASE_NAME
        project = project_of(self.database.absolute()).with_name(self.name)
        write_lone_job(draft, project, upgraded(self.database).absolute())
        return draft

    @cached_property
    def jobs(self) -> list[Job]:
        """Those that were chosen. A selection that leaves nothing of them all is wrong usage."""
        rows, by_job = self._chosen(self.view.query("SELECT * FROM jobs ORDER BY job_id")), defaultdict(list)
        for rank in self.view.query("SELECT * FROM ranks ORDER BY rowid"):
            by_job[rank["job_id"]].append(rank)
        if self.is_project and (failed := [rank for rank in by_job[1] if rank["status"] == "failed"]):
            raise ProfileError(failed[0]["message"])
        jobs = [Job(self, row, by_job[row["job_id"]]) for row in rows]
        if self.needs_a_rank and jobs and not any(job.all_ranks for job in jobs):
            raise self._no_usable_rank(jobs)
        if self.selection.ranks is not None and not any(job.ranks for job in jobs):
            known = RankList.of(rank.rank_id for job in jobs for rank in job.all_ranks)
            raise UsageError(f"{self.database}: has no rank in {self.selection.ranks}. Its ranks: {known or 'none'}.")
        if (self.selection.steps or self.selection.window) and not any(job.step for job in jobs):
            raise self._no_such_steps(jobs)
        return jobs

    def only(self, job: Job) -> "Result":
        """The same open files, with that one job."""
        narrowed = copy(self)
        narrowed.jobs = [job]
        return narrowed

    @property
    def ranks(self) -> list[Rank]:
        """The chosen ranks of all jobs: at least one."""
        if ranks := [rank for job in self.jobs for rank in job.ranks]:
            return ranks
        raise ProfileError(f"{self.database}: has no rank that was parsed.")

    @property
    def databases(self) -> list[Path]:
        """The database of each chosen project, once."""
        if self.is_project and self.selection.ranks is None and self.chosen_job is None:
            return [self.database]
        return list(dict.fromkeys(rank.view.path for rank in self.ranks))

    @property
    def every_database(self) -> list[Path]:
        """Those of all its projects, chosen or not, and there or not."""
        if self.is_project:
            return [self.database]
        return list(dict.fromkeys(map(self.database_of, self.view.query("SELECT * FROM ranks WHERE database NOTNULL"))))

    def database_of(self, rank: RowMapping) -> Path:
        return self.database if self.is_project else rank_database(self.database, rank)

    def _chosen(self, jobs: list[RowMapping]) -> list[RowMapping]:
        if self.chosen_job is None:
            return jobs
        wanted = str(self.chosen_job).rstrip("/")
        tests: tuple[Callable[[RowMapping], bool], ...] = (
            lambda job: isinstance(self.chosen_job, str) and job["name"] == wanted,
            lambda job: isinstance(self.chosen_job, str) and Path(job["folder"]).is_relative_to(wanted),
            lambda job: str(job["job_id"]) == wanted,
        )
        for test in tests:
            if found := list(filter(test, jobs)):
                return found
        known = listed([f"{job['job_id']} ({job['name']})" for job in jobs], 8)
        raise UsageError(f"{self.database}: has no job {wanted}. Its jobs: {known or 'none'}.")

    def _no_usable_rank(self, jobs: list[Job]) -> ProfileError:
        lost = sorted((rank for job in jobs for rank in job.left_out), key=lambda rank: rank.status == "ignored")
        causes = [f"{rank.project} ({rank.status}): {rank.message}" for rank in lost[:_CAUSES_SHOWN]]
        if rest := len(lost[_CAUSES_SHOWN:]):
            causes.append(f"The table `ranks` has the causes for {counted(rest, 'more project')}.")
        return ProfileError("\n".join([f"{self.database}: has no rank that could be used.", *causes]))

    def _no_such_steps(self, jobs: list[Job]) -> UsageError:
        steps, window = self.selection.steps, self.selection.window
        ids = ", ".join(str(job.job_id) for job in jobs)
        [known] = self.view.query(
            f"""SELECT min(index_id) AS first, max(index_id) AS last, max({condition(steps)}) AS any
                FROM step_breakdown WHERE job_id IN ({ids})"""
        )
        if known["any"] and window and steps:
            return UsageError(f"{self.database}: nothing lies in both steps {steps} and the window {window}.")
        if known["any"] and window:  # the window lies outside every step
            longest = max(job.extent.end_ns - job.extent.start_ns for job in jobs)
            return UsageError(f"{self.database}: lasts {duration(longest)}, and no step lies in {window}.")
        has = "none" if known["first"] is None else f"{known['first']} to {known['last']}"
        return UsageError(f"{self.database}: has no step in {steps or window}. Its steps: {has}.")
