"""A result, its jobs, their ranks and their devices, and how a Selection narrows each."""

import re
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import copy
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

import numpy as np
from sqlalchemy import RowMapping, Table, literal_column

from msprof_py.arrays import NULL, Frame
from msprof_py.calculators.common.overlap import Lanes
from msprof_py.cluster.database import write_lone_job
from msprof_py.cluster.paths import rank_database
from msprof_py.cluster.stragglers import Straggler, find_stragglers
from msprof_py.errors import ProfileError, UsageError
from msprof_py.files import temporary_folder
from msprof_py.pipeline.project import upgraded
from msprof_py.ranks import RankList, Ranks
from msprof_py.results.connections import Connections, OpenDatabase, naming_damage
from msprof_py.results.lanes import read_lanes
from msprof_py.results.locate import PathArgument, locate, project_of
from msprof_py.results.step_time import StepTime, typical_step
from msprof_py.selection import FOREVER, Selection, StepRange, Steps, Window, condition
from msprof_py.shown import Rows
from msprof_py.store.database import is_of
from msprof_py.store.schema import analysed
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.view_model import DatabaseView
from msprof_py.units import counted, duration, listed

Row = TypeVar("Row")
_CAUSES_SHOWN = 3
_INTERVALS = ("span_records", "task_records", "communication_ops", "steps", "host_steps")
_EXTENTS = " UNION ALL ".join(
    [f"SELECT min(start_ns) AS first, max(end_ns) AS last FROM {table}" for table in _INTERVALS]
    + [f"SELECT min(time_ns), max(time_ns) FROM {table}" for table in ("memory", "counter_samples")]
)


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
    database, folder = locate(target)
    return Result(database, selection, folder if job is None else job, needs_a_rank=True)


class Result:
    """The jobs of one database. Use it in a `with` block to close its files at once."""

    def __init__(
        self, database: Path, selection: Selection, job: int | str | None = None, *, needs_a_rank: bool = False
    ) -> None:
        self.database, self.selection, self.chosen_job = database, selection, job
        self.needs_a_rank = needs_a_rank
        """If true, `jobs` fails where none of them has a rank that could be used."""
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
        return self.database.resolve().parent.name

    @property
    def view(self) -> DatabaseView:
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
    def jobs(self) -> list["Job"]:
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

    @property
    def ranks(self) -> list["Rank"]:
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

    def _no_usable_rank(self, jobs: list["Job"]) -> ProfileError:
        lost = sorted((rank for job in jobs for rank in job.left_out), key=lambda rank: rank["status"] == "ignored")
        causes = [f"{rank['project']} ({rank['status']}): {rank['message']}" for rank in lost[:_CAUSES_SHOWN]]
        if rest := len(lost[_CAUSES_SHOWN:]):
            causes.append(f"The table `ranks` has the causes for {counted(rest, 'more project')}.")
        return ProfileError("\n".join([f"{self.database}: has no rank that could be used.", *causes]))

    def _no_such_steps(self, jobs: list["Job"]) -> UsageError:
        steps, window = self.selection.steps, self.selection.window
        ids = ", ".join(str(job.job_id) for job in jobs)
        [known] = self.view.query(
            f"""SELECT min(index_id) AS first, max(index_id) AS last, max({condition(steps)}) AS any
                FROM step_breakdown WHERE job_id IN ({ids})"""
        )
        if known["any"] and window and steps:
            return UsageError(f"{self.database}: nothing lies in both steps {steps} and the window {window}.")
        if known["any"] and window:
            longest = max(job.extent.end_ns - job.extent.start_ns for job in jobs)
            return UsageError(f"{self.database}: lasts {duration(longest)}, and no step lies in {window}.")
        has = "none" if known["first"] is None else f"{known['first']} to {known['last']}"
        return UsageError(f"{self.database}: has no step in {steps or window}. Its steps: {has}.")


class _Narrowed:
    """SQL here may call `chosen_step(column)` and its kin, which stand for the conditions of the selection."""

    view: Any
    _bound: dict[str, object]

    def _condition(self, name: str, column: str) -> str:
        raise NotImplementedError

    def narrowed(self, sql: str) -> str:
        calls = r"\b(chosen_step|chosen_rank|own_device)\(([\w.]+)\)"
        return re.sub(calls, lambda call: f"({self._condition(call[1], call[2])})", sql)

    def query(self, sql: str, **parameters: Any) -> list[RowMapping]:
        """Rows by column name. `:job` and `:device` are bound already."""
        return list(self.view.query(self.narrowed(sql), **self._bound, **parameters))

    def select(self, row_type: type[Row], sql: str, **parameters: Any) -> Rows[Row]:
        return Rows(row_type(**row) for row in self.query(sql, **parameters))

    def columns(self, table: Table, *names: str, where: str = "1") -> Frame:
        """The rows of `table` that belong here and to the chosen steps, as NumPy columns."""
        conditions = [where, *(call for name, call in self._filters().items() if name in table.c)]
        chosen = literal_column(self.narrowed(" AND ".join(f"({part})" for part in conditions)))  # type: ignore[var-annotated]
        frame: Frame = self.view.columns(table, *names, where=chosen)
        return frame

    def _filters(self) -> Mapping[str, str]:
        raise NotImplementedError


class Job(_Narrowed):
    """The ranks that ran together. `ranks` holds those that were chosen and could be read."""

    def __init__(self, result: Result, row: RowMapping, ranks: list[RowMapping]) -> None:
        self.result, self.selection, self._bound = result, result.selection, {"job": row["job_id"]}
        self.job_id: int = row["job_id"]
        self.name: str = row["name"]
        self.folder: str = row["folder"]
        self.start_ns: int | None = row["start_ns"]
        self.world_size: int | None = row["world_size"]
        self.missing_ranks: str | None = row["missing_ranks"]
        self.parallel_mode: str = row["parallel_mode"]
        self.row = row
        """Its row of `jobs`."""
        self.left_out = [rank for rank in ranks if rank["status"] != "ok"]
        self.all_ranks = [Rank(self, rank) for rank in ranks if rank["status"] == "ok"]
        wanted = self.selection.ranks
        self.ranks = [rank for rank in self.all_ranks if wanted is None or rank.rank_id in wanted]

    def __repr__(self) -> str:
        return f"<Job {self.job_id} ({self.name}): {counted(len(self.ranks), 'rank')}, step {duration(self.step_ns)}>"

    @property
    def view(self) -> DatabaseView:
        return self.result.view

    @cached_property
    def step(self) -> StepTime | None:
        """The typical step by a stopwatch. None if the job has none of the chosen steps."""
        return typical_step(self)

    @property
    def step_ns(self) -> int | None:
        return self.step.period_ns if self.step else None

    @cached_property
    def extent(self) -> Window:
        """From the first to the last moment of which the chosen ranks tell."""
        rows = [row for rank in self.ranks for row in rank.query(_EXTENTS) if row["first"] is not None]
        return Window(min((row["first"] for row in rows), default=0), max((row["last"] for row in rows), default=0))

    @cached_property
    def window(self) -> Window | None:
        """The chosen window, by the capture's own clock."""
        window = self.selection.window
        return window and Window(*(min(self.extent.start_ns + edge, FOREVER) for edge in window))

    @cached_property
    def step_range(self) -> StepRange | None:
        """The chosen steps. A window chooses those that it reaches into."""
        if self.window is None:
            return self.selection.steps
        [row] = self.view.query(
            f"""SELECT ifnull(min(index_id), 1), ifnull(max(index_id), 0) FROM period_breakdown WHERE job_id = :job
                AND {condition(self.selection.steps)} AND end_ns > :start_ns AND start_ns < :end_ns""",
            **self._bound,
            **self.window._asdict(),
        )
        return StepRange(*row.values())

    @cached_property
    def all_stragglers(self) -> list[Straggler]:
        """Those of the chosen steps, worst first, whichever ranks were chosen."""
        return find_stragglers(self.view, self.job_id, self.step_range)

    def sampled(self, most: int) -> "Job":
        """A copy whose `ranks` are at most so many of those that have kernels, with a fair share of every stage."""
        ranks = [rank for rank in self.ranks if rank.row["has_kernels"] != 0]
        if len(ranks) > most:
            ranks.sort(key=lambda rank: (rank.row["stage"] or 0, rank.rank_id))
            ranks = [ranks[(2 * at + 1) * len(ranks) // (2 * most)] for at in range(most)]
        sample = copy(self)
        sample.ranks = sorted(ranks, key=lambda rank: rank.rank_id)
        return sample

    @cached_property
    def ranks_in(self) -> Counter[str]:
        """How many ranks each database holds."""
        return Counter(rank.row["database"] for rank in self.all_ranks)

    def _condition(self, name: str, column: str) -> str:
        if name == "chosen_step":
            return condition(self.step_range, column)
        spans = self.selection.ranks.ranges if self.selection.ranks else ()
        return " OR ".join(f"{column} BETWEEN {span[0]:d} AND {span[-1]:d}" for span in spans) or "1"

    def _filters(self) -> Mapping[str, str]:
        own = f"job_id = {self.job_id:d}"
        return {"job_id": own, "rank_id": "chosen_rank(rank_id)", "index_id": "chosen_step(index_id)"}


class Rank(_Narrowed):
    """One process of a job. Its figures come from its project's database."""

    def __init__(self, job: Job, row: RowMapping) -> None:
        self.job, self._bound = job, {"device": row["device_id"]}
        self.rank_id: int = row["rank_id"]
        self.device_id: int | None = row["device_id"]
        """Its busiest device; -1 if it worked on the host alone, None if it did nothing."""
        self.hostname: str | None = row["hostname"]
        self.row = row
        """Its row of `ranks`."""

    def __repr__(self) -> str:
        return f"<Rank {self.rank_id}: {self.row['project']}>"

    @cached_property
    def database(self) -> Path:
        return self.job.result.database_of(self.row)

    @property
    def view(self) -> OpenDatabase:
        if not self.database.is_file():
            raise ProfileError(
                f"{self.database}: is missing, and {self.job.result.database} names it as a rank's database. "
                "Run `batch` again."
            )
        return self.job.result.connections[self.database]

    @cached_property
    def housemates(self) -> list["Rank"]:
        """The ranks that its database holds, itself included. The first one owns what belongs to no rank."""
        if self.job.ranks_in[self.row["database"]] == 1:
            return [self]
        return [rank for rank in self.job.all_ranks if rank.row["database"] == self.row["database"]]

    @cached_property
    def devices(self) -> list["Device"]:
        rows = self.query(
            """SELECT device_id, (SELECT name FROM devices d WHERE d.device_id = r.device_id) AS name
               FROM run_breakdown r WHERE own_device(device_id) ORDER BY 1"""
        )
        return [Device(self, **row) for row in rows]

    @property
    def device(self) -> "Device | None":
        """Its busiest device."""
        return next((device for device in self.devices if device.device_id == self.device_id), None)

    @cached_property
    def steps(self) -> Frame:
        """The chosen rows of `steps`, on its busiest device."""
        return self.columns(analysed.steps, where=f"device_id = {NULL if self.device_id is None else self.device_id:d}")

    @cached_property
    def host_window(self) -> Window | None:
        """When the host worked on what was chosen; None for all the time."""
        if self.job.selection.steps is None:
            return self.job.window
        steps = self.steps
        marked = steps.host_start_ns != NULL
        starts = np.where(marked, steps.host_start_ns, steps.start_ns)
        ends = np.where(marked, steps.host_end_ns, steps.end_ns)
        return Window(int(starts.min(initial=FOREVER)), int(ends.max(initial=0))).within(self.job.window)

    def _condition(self, name: str, column: str) -> str:
        if name == "chosen_step":
            return condition(self.job.step_range, column)
        if self is not self.housemates[0]:
            return f"{column} = {self.device_id}"
        return " AND ".join(f"{column} != {other.device_id}" for other in self.housemates[1:]) or "1"

    def _filters(self) -> Mapping[str, str]:
        return {"device_id": "own_device(device_id)", "index_id": "chosen_step(index_id)"}


class Device:
    """An accelerator or, as device -1, the host doing the work itself."""

    def __init__(self, rank: Rank, device_id: int, name: str | None) -> None:
        self.rank, self.device_id, self.name = rank, device_id, name

    def __repr__(self) -> str:
        return f"<Device {self.device_id}{f': {self.name}' if self.name else ''}>"

    def lanes(self, window: Window | None = None) -> Lanes:
        """When it computed, communicated and copied.

        A window makes this much quicker. The lanes then hold the work that reaches into it, and no launch waits.
        """
        return read_lanes(self.rank.view, self.device_id, window)
