"""Reading and writing the records in history.db."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import Connection

from msprof_py.files import replacing
from msprof_py.findings import Finding
from msprof_py.history.record import PARTS, Record, SlowRank
from msprof_py.results.per_step import Cost
from msprof_py.store.database import create_all, driver, migrated, reading_result, writing
from msprof_py.store.schema import history as tables
from msprof_py.store.schema.history import HISTORY
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import storable
from msprof_py.units import shortened

Item = TypeVar("Item")
SAME_MOMENT_NS = 10**9
"""Jobs that are closer in time than this ran at once."""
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
    """Changes go to a copy, which then takes the file's place. So no reader, and no kill, meets half of them."""
    with replacing(history) as draft:
        if is_there := history.exists():
            with migrated(history, HISTORY) as current:
                shutil.copyfile(current, draft)
            shutil.copymode(history, draft)
        with writing(draft) as connection:
            if not is_there:
                create_all(connection, HISTORY)
                connection.exec_driver_sql("CREATE INDEX work_by_job ON work (job_id)")
            yield connection


def forget(connection: Connection, job_ids: Iterable[int]) -> None:
    for job_id in job_ids:
        driver(connection).execute("DELETE FROM jobs WHERE id = ?", [job_id])
        for table in (tables.work, tables.stragglers, tables.findings):
            driver(connection).execute(f"DELETE FROM {table.name} WHERE job_id = ?", [job_id])


def replace(connection: Connection, old_ids: Sequence[int], record: Record, origin: Origin) -> None:
    """Put the record in the place of those with `old_ids`, if any. It keeps the first one's id."""
    row: dict[str, Any] = {name: getattr(record, name) for name in _OWN_COLUMNS} | origin._asdict()
    row |= {f"{part}_ns": time_ns for part, time_ns in record.parts.items()} | {"id": next(iter(old_ids), None)}
    raw, by_kind = driver(connection), defaultdict(list)
    forget(connection, old_ids)
    job_id = connection.execute(tables.jobs.insert(), row).lastrowid
    for cost in record.work:
        name, detail = (shortened(text, _LONGEST_NAME) for text in (cost.name, cost.detail))
        by_kind[cost.kind].append(msgspec.structs.replace(cost, name=name, detail=detail))
    by_kind.pop("kernel", None)  # a compiler renumbers these from night to night
    rows: dict[Any, list[tuple[Any, ...]]] = {
        tables.work: [msgspec.structs.astuple(cost) for costs in by_kind.values() for cost in costs[:_ROWS_KEPT]],
        tables.stragglers: list(map(msgspec.structs.astuple, record.stragglers)),
        tables.findings: [
            (f.code, f.severity, f.saving_ns, storable(f.text), f.remedy, f.where) for f in record.findings
        ],
    }
    for table, values in rows.items():
        # A user may have deleted the job that had this id, and left its other rows.
        raw.execute(f"DELETE FROM {table.name} WHERE job_id = ?", [job_id])
        marks = ", ".join("?" * len(table.c))
        raw.executemany(f"INSERT INTO {table.name} VALUES ({marks})", [(job_id, *value) for value in values])


def read_history(history: Path) -> tuple[list[Entry], dict[str, str]]:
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
        for row in in_order(jobs, lambda row: (row["start_ns"], row["end_ns"]), then=lambda row: row["id"]):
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
        return entries, dict(raw.execute("SELECT name, reason FROM unrecorded"))
