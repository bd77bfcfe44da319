"""Reading and writing the records in history.db."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import Connection, RowMapping, Table

from msprof_py.history.record import PARTS, Record, SlowRank
from msprof_py.results.per_step import Cost
from msprof_py.store.database import (
    check_version,
    create_all,
    driver,
    editing,
    migrate,
    reading_result,
    side_files,
    writing,
)
from msprof_py.store.files import replacing
from msprof_py.store.schema import history as tables
from msprof_py.store.schema.history import HISTORY
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import storable
from msprof_py.units import shortened
from msprof_py.vocabulary.findings import Finding

Item = TypeVar("Item")
SAME_MOMENT_NS = 10**9
"""Jobs that are closer in time than this ran at once."""
_DAY_NS = 86_400 * 10**9
_ROWS_KEPT = 40
_LONGEST_NAME = 400
_OWN_COLUMNS = [name for name in tables.jobs.c.keys() if name in Record.__struct_fields__]  # noqa: SIM118


class Origin(NamedTuple):
    """Where and when a job ran. The fields are columns of `jobs`."""

    folder: str
    start_ns: int
    end_ns: int
    digest: str
    first_project: str
    written_ns: int | None
    recorded_ns: int | None
    first_folder: str | None


class Unrecorded(NamedTuple):
    """A row of `unrecorded`."""

    name: str
    digest: str
    reason: str
    folder: str | None
    recorded_ns: int | None
    written_ns: int | None


class Entry(NamedTuple):
    job_id: int
    origin: Origin
    record: Record


def in_order(jobs: Iterable[Item], span: Callable[[Item], tuple[int, int]], then: Callable[[Item], Any]) -> list[Item]:
    """The oldest first. Which of several jobs that ran at once began first means nothing, so `then` orders those."""
    at_once: list[list[Item]] = []
    first_end_ns = 0
    for job in sorted(jobs, key=span):
        start_ns, end_ns = span(job)
        if not at_once or start_ns > first_end_ns + SAME_MOMENT_NS:
            at_once.append([])
            first_end_ns = end_ns
        at_once[-1].append(job)
        first_end_ns = min(first_end_ns, end_ns)
    return [job for group in at_once for job in sorted(group, key=then)]


def by_numbers(name: str) -> list[str | int]:
    """A key that puts `night-9` before `night-10`."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


@contextmanager
def changing(history: Path) -> Iterator[Connection]:
    """One transaction in the file itself, so that links to it, and programs that have it open, stay right."""
    if not history.exists():
        with replacing(history.resolve()) as draft, writing(draft) as connection:
            create_all(connection, HISTORY)
            connection.exec_driver_sql("CREATE INDEX work_by_job ON work (job_id)")
            for leftover in side_files(history):
                leftover.unlink()
    version = check_version(history, HISTORY)
    with editing(history) as connection:
        driver(connection).execute("BEGIN IMMEDIATE")
        if version < HISTORY.version:
            migrate(connection, HISTORY, version)
        driver(connection).execute("CREATE INDEX IF NOT EXISTS job_captures_by_job ON job_captures (job_id)")
        yield connection
        driver(connection).commit()


def forget(connection: Connection, job_ids: Iterable[int]) -> None:
    for job_id in job_ids:
        driver(connection).execute("DELETE FROM jobs WHERE id = ?", [job_id])
        for table in (tables.work, tables.stragglers, tables.findings, tables.captures, tables.aliases):
            put_rows(connection, table, job_id, [])


def put_rows(connection: Connection, table: Table, job_id: int, rows: Iterable[Iterable[Any]]) -> None:
    """Replace the job's rows. Columns are named, because a user may have added some."""
    driver(connection).execute(f"DELETE FROM {table.name} WHERE job_id = ?", [job_id])
    sql = f"INSERT INTO {table.name} ({', '.join(table.c.keys())}) VALUES ({', '.join('?' * len(table.c))})"
    driver(connection).executemany(sql, [(job_id, *row) for row in rows])


def save(connection: Connection, job_id: int | None, record: Record, origin: Origin) -> int:
    """Add the record, or put it in the row `job_id`, whose further columns stay. Returns its id."""
    row: dict[str, Any] = {name: getattr(record, name) for name in _OWN_COLUMNS} | origin._asdict()
    row |= {f"{part}_ns": time_ns for part, time_ns in record.parts.items()}
    if job_id is None:
        job_id = connection.execute(tables.jobs.insert(), row).lastrowid
        put_rows(connection, tables.aliases, job_id, [])  # a user may have deleted only the job that had this id
    else:
        connection.execute(tables.jobs.update().where(tables.jobs.c.id == job_id), row)
    by_kind = defaultdict(list)
    for cost in record.work:
        name, detail = (shortened(text, _LONGEST_NAME) for text in (cost.name, cost.detail))
        by_kind[cost.kind].append(msgspec.structs.astuple(msgspec.structs.replace(cost, name=name, detail=detail)))
    by_kind.pop("kernel", None)  # a compiler renumbers these from night to night
    findings = [(f.code, f.severity, f.saving_ns, storable(f.text), f.remedy, f.where) for f in record.findings]
    put_rows(connection, tables.work, job_id, [cost for costs in by_kind.values() for cost in costs[:_ROWS_KEPT]])
    put_rows(connection, tables.stragglers, job_id, map(msgspec.structs.astuple, record.stragglers))
    put_rows(connection, tables.findings, job_id, findings)
    return job_id


def read_unrecorded(connection: Connection) -> list[Unrecorded]:
    return [
        Unrecorded(*row)
        for row in driver(connection).execute(f"SELECT {', '.join(Unrecorded._fields)} FROM unrecorded")
    ]


def is_from_the_future(start_ns: int, recorded_ns: int | None) -> bool:
    return start_ns > (recorded_ns or time.time_ns()) + _DAY_NS


def _by_time(jobs: Sequence[RowMapping]) -> list[RowMapping]:
    """A job whose clock lies in the future goes after those that were there when it came, and not after all others."""
    newest_ns, spans = 0, {}
    for _, together in groupby(sorted(jobs, key=_arrival), _arrival):
        run = [(job, is_from_the_future(job["start_ns"], job["recorded_ns"])) for job in together]
        newest_ns = max([newest_ns, *(job["end_ns"] for job, is_odd in run if not is_odd)])
        for job, is_odd in run:
            spans[job["id"]] = (newest_ns, newest_ns) if is_odd else (job["start_ns"], job["end_ns"])
    return in_order(jobs, lambda job: spans[job["id"]], then=lambda job: job["id"])


def _arrival(job: RowMapping) -> int:
    return int(job["recorded_ns"] or 0)


def read_history(history: Path) -> tuple[list[Entry], list[Unrecorded]]:
    """The records, the oldest first, and the reason for each job that has none."""
    with reading_result(history, HISTORY) as connection:
        raw, entries = driver(connection), []

        def by_job(table: Any) -> dict[int, list[list[Any]]]:
            found = defaultdict(list)
            for job_id, *values in raw.execute(f"SELECT {', '.join(table.c.keys())} FROM {table.name} ORDER BY rowid"):
                found[job_id].append(values)
            return found

        work, stragglers, findings = map(by_job, (tables.work, tables.stragglers, tables.findings))
        jobs = DatabaseView(connection).query("SELECT * FROM jobs")
        for row in _by_time(jobs):
            record = Record(
                **{name: row[name] for name in _OWN_COLUMNS},
                parts={part: row[f"{part}_ns"] for part in PARTS},
                work=[Cost(*values) for values in work[row["id"]]],
                stragglers=[SlowRank(*values) for values in stragglers[row["id"]]],
                findings=[
                    Finding(code, text, remedy, saving_ns, severity, where=place)
                    for code, severity, saving_ns, text, remedy, place in findings[row["id"]]
                ],
            )
            for costs in map(record.costs, {cost.kind for cost in record.work}):
                if len(costs) >= _ROWS_KEPT:
                    record.left_out_below_ns[costs[-1].kind] = costs[-1].time_ns
            entries.append(Entry(row["id"], Origin(*(row[name] for name in Origin._fields)), record))
        return entries, read_unrecorded(connection)
