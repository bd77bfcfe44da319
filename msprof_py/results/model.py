"""A job, its ranks and their devices, and how a Selection narrows each."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np
from sqlalchemy import RowMapping, Table, literal_column

from msprof_py.arrays import NULL, Frame, Ints, find, pick
from msprof_py.calculators.common.overlap import Lanes
from msprof_py.cluster.stragglers import Straggler, find_stragglers
from msprof_py.results.connections import OpenDatabase, naming_damage
from msprof_py.results.lanes import read_lanes
from msprof_py.results.steps import StepTime, served_steps, step_table, typical_step
from msprof_py.store.database import driver
from msprof_py.store.schema import analysed
from msprof_py.units import counted, duration
from msprof_py.vocabulary.errors import ProfileError
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.rows import Rows
from msprof_py.vocabulary.selection import FOREVER, Selection, StepRange, Window, condition

if TYPE_CHECKING:
    from msprof_py.results.result import Result

Row = TypeVar("Row")
_INTERVALS = ("span_records", "task_records", "communication_ops", "steps", "host_steps")
_EXTENTS = " UNION ALL ".join(
    [f"SELECT min(start_ns) AS first, max(end_ns) AS last FROM {table}" for table in _INTERVALS]
    + [f"SELECT min(time_ns), max(time_ns) FROM {table}" for table in ("memory", "counter_samples")]
)


class LeftOut(msgspec.Struct):
    """A project that is in no figure."""

    rank_id: int | None
    project: str
    status: str
    message: str | None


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

    def frame(self, sql: str, texts: Collection[str] = (), **parameters: Any) -> Frame:
        """As `query`, in NumPy columns. All but the `texts` hold integers, and none may be NULL."""
        with naming_damage(self.view.path):
            cursor = driver(self.view.connection).execute(self.narrowed(sql), self._bound | parameters)
            names, rows = [column[0] for column in cursor.description], cursor.fetchall()
        columns = zip(names, zip(*rows, strict=True) if rows else [()] * len(names), strict=True)
        return Frame({name: np.array(cells, object if name in texts else np.int64) for name, cells in columns})

    def columns(self, table: Table, *names: str, where: str = "1", of_all_ranks: bool = False) -> Frame:
        """The rows of `table` that belong here and to the chosen steps, as NumPy columns."""
        filters = {name: call for name, call in self._filters().items() if not (of_all_ranks and name == "rank_id")}
        conditions = [where, *(call for name, call in filters.items() if name in table.c)]
        chosen = literal_column(self.narrowed(" AND ".join(f"({part})" for part in conditions)))  # type: ignore[var-annotated]
        frame: Frame = self.view.columns(table, *names, where=chosen)
        return frame

    def _filters(self) -> Mapping[str, str]:
        raise NotImplementedError


class Job(_Narrowed):
    """The ranks that ran together. `ranks` holds those that were chosen and could be read."""

    def __init__(self, result: "Result", row: RowMapping, ranks: list[RowMapping]) -> None:
        self.result, self.selection, self._bound = result, result.selection, {"job": row["job_id"]}
        self._index_ids: str | None = None
        self.job_id: int = row["job_id"]
        self.name: str = row["name"]
        self.folder: str = row["folder"]
        self.start_ns: int | None = row["start_ns"]
        self.world_size: int | None = row["world_size"]
        self.missing_ranks: str | None = row["missing_ranks"]
        self.parallel_mode: str = row["parallel_mode"]
        self.mode_stated = bool(row["mode_stated"])
        self.collectives: int = row["collectives"]
        """How many were matched across the ranks."""
        self.digest: str | None = row["digest"]
        """Changes whenever its projects or the options do."""
        self.row = row
        """Its row of `jobs`, for this package alone."""
        self.rank_rows = ranks
        self.left_out = Rows(
            LeftOut(*(rank[name] for name in LeftOut.__struct_fields__)) for rank in ranks if rank["status"] != "ok"
        )
        self.all_ranks = [Rank(self, rank) for rank in ranks if rank["status"] == "ok"]
        wanted = self.selection.ranks
        self.ranks = [rank for rank in self.all_ranks if wanted is None or rank.rank_id in wanted]

    def __repr__(self) -> str:
        return f"<Job {self.job_id} ({self.name}): {counted(len(self.ranks), 'rank')}, step {duration(self.step_ns)}>"

    @property
    def view(self) -> OpenDatabase:
        return self.result.view

    @cached_property
    def step_table(self) -> Frame:
        """A row for each chosen rank and step. `steps.step_table` lists its columns."""
        return step_table(self)

    @cached_property
    def readable_ranks(self) -> list["Rank"]:
        """The ranks that have more than step totals, and whose databases are there. People copy cluster.db alone."""
        return [rank for rank in self.ranks if rank.has_kernels and rank.database.is_file()]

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
        """The chosen window, by the capture's own clock. None also if it leaves nothing out."""
        if self.selection.window is None:
            return None
        window = Window(*(min(self.extent.start_ns + edge, FOREVER) for edge in self.selection.window))
        return None if window.within(self.extent) == self.extent else window

    @cached_property
    def asked_steps(self) -> StepRange | None:
        """The steps that were asked for by number. None also if that leaves none out."""
        steps = self.selection.steps
        others = f"SELECT 1 FROM period_breakdown WHERE job_id = :job AND NOT {condition(steps)} LIMIT 1"
        return steps if steps and (self._index_ids or self.view.query(others, **self._bound)) else None

    @cached_property
    def step_range(self) -> StepRange | None:
        """The chosen steps. A window chooses those that lie within it on every rank."""
        if self.window is None:
            return self.asked_steps
        [row] = self.query(
            f"""SELECT ifnull(min(index_id), 1), ifnull(max(index_id), 0) FROM (
                    SELECT index_id FROM period_breakdown WHERE job_id = :job AND chosen_rank(rank_id)
                    AND {condition(self.asked_steps)} GROUP BY 1
                    HAVING min(start_ns) >= :start_ns AND max(end_ns) <= :end_ns)""",
            **self.window._asdict(),
        )
        return StepRange(*row.values())

    @property
    def is_within_a_step(self) -> bool:
        """True if the window holds no whole step. It then stands for one itself."""
        return self.step_range is not None and self.step_range.first > self.step_range.last

    @cached_property
    def all_stragglers(self) -> list[Straggler]:
        """Those of the chosen steps, worst first, whichever ranks were chosen."""
        return find_stragglers(self.view, self.job_id, self.step_range) if len(self.all_ranks) > 1 else []

    def sampled(self, most: int) -> "Job":
        """A copy whose `readable_ranks` are at most so many: the worst stragglers, and a fair share of every stage.

        What comes from the job tables, such as the step, still covers all the ranks.
        """
        ranks = sorted(self.readable_ranks, key=lambda rank: (rank.stage or 0, rank.rank_id))
        if len(ranks) <= most:
            return self
        slow = {rank.rank_id for rank in self.all_stragglers[: most // 8]}
        others, count = [rank for rank in ranks if rank.rank_id not in slow], most - len(slow)
        chosen = {others[(2 * at + 1) * len(others) // (2 * count)].rank_id for at in range(count)} | slow
        sample = copy(self)
        sample.step_table, sample.step = self.step_table, self.step
        sample.readable_ranks = [rank for rank in self.readable_ranks if rank.rank_id in chosen]
        return sample

    def with_selection(self, selection: Selection) -> "Job":
        result = copy(self.result)
        result.selection = selection
        return Job(result, self.row, self.rank_rows)

    def with_all_ranks(self) -> "Job":
        if len(self.ranks) == len(self.all_ranks):
            return self
        whole = self.with_selection(self.selection._replace(ranks=None))
        whole.extent, whole._index_ids = self.extent, self._index_ids
        return whole

    def only_steps(self, index_ids: Collection[int], rank_ids: Collection[int] | None = None) -> "Job":
        """The steps need not follow each other, but only those that do can be replayed."""
        keeps_ranks = rank_ids is None or len(rank_ids) == len(self.ranks)
        ranks = self.selection.ranks if keeps_ranks else RankList.of(rank_ids or ())
        job = self.with_selection(Selection(StepRange(min(index_ids), max(index_ids)), ranks))
        job._index_ids = ", ".join(f"{index:d}" for index in index_ids)
        return job

    @cached_property
    def ranks_in(self) -> Counter[str]:
        """How many ranks each database holds."""
        return Counter(rank.row["database"] for rank in self.all_ranks)

    def _condition(self, name: str, column: str) -> str:
        if name == "chosen_step":
            return f"{column} IN ({self._index_ids})" if self._index_ids else condition(self.step_range, column)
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
        self.project: str = row["project"]
        """Its path, relative to the root."""
        self.is_numbered = row["rank_source"] != "default"
        """False if it states no rank, and so goes by its device's number."""
        self.stage: int | None = row["stage"]
        self.peer_set: int | None = row["peer_set"]
        """A number that it shares with the ranks that do the same work."""
        self.has_kernels: bool = row["has_kernels"] != 0
        """False if only the totals of its steps are known."""
        self.has_warnings = bool(row["warnings"])
        self.row = row
        """Its row of `ranks`, for this package alone."""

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

    def owns(self, device_id: int) -> bool:
        """As `own_device` in SQL."""
        first, *others = self.housemates
        return device_id not in [other.device_id for other in others] if self is first else device_id == self.device_id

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
        """The chosen rows of `steps`, on its busiest device, with the `waiting_ns` for requests in each period."""
        own = f"device_id = {NULL if self.device_id is None else self.device_id:d}"
        if self.job.is_within_a_step and self.job.window:
            return self._window_as_a_step(own, self.job.window)
        steps, served = self.columns(analysed.steps, where=own), served_steps(self)
        return Frame(steps, waiting_ns=pick(served.waiting_ns, find(served.index_id, steps.index_id), 0))

    def _window_as_a_step(self, own: str, window: Window) -> Frame:
        reached = f"period_start_ns < {window.end_ns:d} AND period_start_ns + period_ns > {window.start_ns:d}"
        steps = self.view.columns(
            analysed.steps, where=literal_column(f"{own} AND {reached} AND {condition(self.job.asked_steps)}")
        )
        start_ns = max(window.start_ns, steps.period_start_ns.min(initial=FOREVER))
        end_ns = min(window.end_ns, (steps.period_start_ns + steps.period_ns).max(initial=0))
        step = steps.take(slice(1))
        times = {"start_ns": start_ns, "end_ns": end_ns, "period_start_ns": start_ns, "period_ns": end_ns - start_ns}
        times |= {"host_start_ns": NULL, "host_end_ns": NULL, "waiting_ns": 0}
        return Frame(step, **{name: np.full(step.length, time_ns) for name, time_ns in times.items()})

    @cached_property
    def host_window(self) -> Window | None:
        """When the host worked on what was chosen; None for all the time."""
        if self.job.asked_steps is None or self.job.is_within_a_step:
            return self.job.window
        steps = self.steps
        marked = steps.host_start_ns != NULL
        starts = np.where(marked, steps.host_start_ns, steps.start_ns)
        ends = np.where(marked, steps.host_end_ns, steps.end_ns)
        return Window(int(starts.min(initial=FOREVER)), int(ends.max(initial=0))).within(self.job.window)

    def _condition(self, name: str, column: str) -> str:
        if name == "chosen_step":
            return self.job._condition(name, column)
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

    def breakdown(self, start_ns: Ints, end_ns: Ints) -> Frame:
        """The columns of `run_breakdown` for each of these stretches of time."""
        return self.lanes(Window(int(start_ns.min()), int(end_ns.max()))).breakdown(start_ns, end_ns)
