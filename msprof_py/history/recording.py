"""Measuring new jobs for the history, and telling which old records they replace."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from sqlalchemy import Connection, RowMapping

from msprof_py.cluster.paths import decoded
from msprof_py.errors import explain
from msprof_py.history import database
from msprof_py.history.database import Origin
from msprof_py.history.measure import measure
from msprof_py.history.record import Record
from msprof_py.results import Job, Result
from msprof_py.selection import Selection
from msprof_py.store.schema import history as tables
from msprof_py.store.view_model import DatabaseView

log = logging.getLogger("msprof_py")
_MOST_RANKS_READ = 4
_JOBS_ADVISED, _MOST_RANKS_ADVISED = 4, 64
"""The replay is too slow for a backlog or for a huge job, so only the newest jobs of a run get every finding."""
_YEAR_2000_NS = 946_684_800 * 10**9


def record_jobs(cluster_database: Path, history: Path, job_ids: Collection[int]) -> None:
    with Result(cluster_database, Selection()) as result, database.changing(history) as connection:
        present = {job.row["digest"] for job in result.jobs}
        new = (job for job in result.jobs if job.job_id in job_ids)
        jobs = database.in_order(new, _by_the_clock, then=lambda job: database.by_numbers(job.name))
        stale = {job.row["digest"] for job in jobs}
        [run] = result.view.query("SELECT encoded_root FROM provenance")
        root = cluster_database.parent / decoded(run["encoded_root"])
        unrecorded = tables.unrecorded
        connection.execute(unrecorded.delete().where(unrecorded.c.digest.not_in(present - stale)))
        for place, job in enumerate(jobs, -len(jobs)):
            in_full = place >= -_JOBS_ADVISED and len(job.ranks) <= _MOST_RANKS_ADVISED
            if isinstance(found := _measure(job, root, in_full), str):
                connection.execute(
                    unrecorded.insert(), {"name": job.name, "digest": job.row["digest"], "reason": found}
                )
            else:
                _keep(connection, job, *found, others=present - {job.row["digest"]})


def _measure(job: Job, root: Path, in_full: bool) -> tuple[list[Record], Origin] | str:
    """The records, or why there are none."""
    try:
        if records := measure(job, most_ranks=_MOST_RANKS_READ, in_full=in_full):
            return records, _origin(job, root)
    except Exception as error:  # one odd job must not cost the others their records
        reason = str(explain(job.name, error))
        log.warning("Job %s is not in the history. %s", job.name, reason)
        return reason
    return "It holds no device task and no host span." if job.ranks else "None of its ranks could be read."


def _span(job: Job) -> tuple[int, int]:
    [row] = job.query("SELECT min(start_ns) AS start_ns, max(end_ns) AS end_ns FROM rank_breakdown WHERE job_id = :job")
    return row["start_ns"] or 0, row["end_ns"] or 0


def _by_the_clock(job: Job) -> tuple[int, int]:
    """Times that count from the start of each capture say nothing of the order of jobs."""
    return span if (span := _span(job))[0] >= _YEAR_2000_NS else (0, 0)


def _origin(job: Job, root: Path) -> Origin:
    start_ns, end_ns = _span(job)
    has_clock = start_ns >= _YEAR_2000_NS
    paths = [root / decoded(rank.row["encoded_project"]) for rank in job.ranks[: 1 if has_clock else None]]
    written = list(filter(None, map(_written_ns, paths)))
    if written and not has_clock:
        start_ns, end_ns = min(written), max(written)
    first = job.ranks[0].row["project"]
    return Origin(job.folder, start_ns, end_ns, job.row["digest"], first, written[0] if written else None)


def _written_ns(project: Path) -> int | None:
    """A folder's own time moves when its database is written, so its oldest entry stands for it."""
    if project.is_dir():
        return min((entry.lstat().st_mtime_ns for entry in project.iterdir()), default=None)
    # A project inside an archive has only the archive's time.
    return next((path.stat().st_mtime_ns for path in (project, *project.parents) if path.is_file()), None)


def _keep(connection: Connection, job: Job, records: list[Record], origin: Origin, others: Collection[str]) -> None:
    """`others` are the digests of the other jobs under the root, whose records this one never replaces."""
    at_that_time = DatabaseView(connection).query(
        "SELECT * FROM jobs WHERE start_ns <= :end_ns AND end_ns >= :start_ns OR digest = :digest ORDER BY id",
        start_ns=origin.start_ns,
        end_ns=origin.end_ns,
        digest=origin.digest,
    )
    projects = {rank.row["project"] for rank in job.ranks}
    same = [old for old in at_that_time if old["digest"] not in others and _is_same(old, records, origin, projects)]
    if fuller := [old["id"] for old in same if old["rank_count"] > records[0].rank_count]:
        # Its dumps are being deleted, or only some ranks were asked for.
        connection.execute(tables.jobs.update().where(tables.jobs.c.id.in_(fuller)), {"digest": origin.digest})
        return
    database.forget(connection, [old["id"] for old in same if all(old["phase"] != one.phase for one in records)])
    for record in records:
        database.replace(connection, [old["id"] for old in same if old["phase"] == record.phase], record, origin)


def _is_same(old: RowMapping, records: Sequence[Record], origin: Origin, projects: Collection[str]) -> bool:
    """Whether a record from the same time is of this job. Numbers and names change, so they do not count."""
    was_moved = old["written_ns"] == origin.written_ns and any(old["step_ns"] == one.step_ns for one in records)
    return old["folder"] == origin.folder or old["first_project"] in projects or was_moved
