"""Measuring new jobs for the history."""

import logging
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from msprof_py.history import database
from msprof_py.history.database import Origin, Unrecorded
from msprof_py.history.matching import Measured, keep
from msprof_py.history.measure import measure
from msprof_py.results import Job, Result
from msprof_py.results.identity import Capture, captures, written_ns
from msprof_py.scheduling.staleness import stored_request
from msprof_py.store.schema import history as tables
from msprof_py.vocabulary.errors import explain
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.selection import Selection

log = logging.getLogger("msprof_py")
_MOST_RANKS_READ = 4
_JOBS_ADVISED, _MOST_RANKS_ADVISED = 4, 64
"""The replay is too slow for a backlog or for a huge job, so only the newest jobs of a run get every finding."""


def record_jobs(cluster_database: Path, history: Path, job_ids: Collection[int]) -> None:
    """All is measured first, so that the history is locked only for a moment."""
    request, now_ns = stored_request(cluster_database), time.time_ns()
    root = request.root if request else cluster_database.parent
    measured, lacking = [], list[Unrecorded]()
    with Result(cluster_database, Selection()) as result:
        present = {job.digest or "" for job in result.jobs}
        new = [(job, captures(job, root)) for job in result.jobs if job.job_id in job_ids]
        new = database.in_order(
            new, lambda job: _by_the_clock(job[1]), then=lambda job: database.by_numbers(job[0].name)
        )
        for place, (job, own) in enumerate(new, -len(new)):
            in_full = place >= -_JOBS_ADVISED and len(job.ranks) <= _MOST_RANKS_ADVISED
            found = _measure(job, own, root, in_full, now_ns)
            measured += [] if isinstance(found, str) else [found]
            lacking += _unrecorded(job, root, now_ns, found if isinstance(found, str) else None)
    unchanged = present - {job.digest for job, _ in new}
    with database.changing(history) as connection:
        before = database.read_unrecorded(connection)
        first_seen = {(row.folder, row.written_ns): row.recorded_ns for row in before}
        lacking = [row._replace(recorded_ns=first_seen.get((row.folder, row.written_ns), now_ns)) for row in lacking]
        connection.execute(tables.unrecorded.delete().where(tables.unrecorded.c.digest.not_in(unchanged)))
        connection.execute(tables.aliases.delete().where(tables.aliases.c.digest.not_in(unchanged)))
        for row in lacking:
            connection.execute(tables.unrecorded.insert(), row._asdict())
        for job_found in measured:
            keep(connection, job_found, others=present - {job_found.origin.digest})


def _measure(job: Job, own: list[Capture], root: Path, in_full: bool, now_ns: int) -> Measured | str:
    """The records, or why there are none."""
    try:
        if records := measure(job, most_ranks=_MOST_RANKS_READ, in_full=in_full):
            timed = [capture for capture in own if capture.has_clock] or own
            origin = Origin(
                folder=job.folder,
                start_ns=min(capture.start_ns for capture in timed),
                end_ns=max(capture.end_ns for capture in timed),
                digest=job.digest or "",
                first_project=own[0].project,
                written_ns=written_ns(job, root, own[0].project),
                recorded_ns=now_ns,
                first_folder=job.folder,
            )
            return Measured(records, origin, own)
    except Exception as error:  # one odd job must not cost the others their records
        reason = str(explain(job.name, error))
        log.warning("Job %s is not in the history. %s", job.name, reason)
        return reason
    if job.ranks:
        return "It holds no device task and no host span."
    return " ".join(["None of its ranks could be read.", *(project.message or "" for project in job.left_out[:1])])


def _unrecorded(job: Job, root: Path, now_ns: int, reason: str | None) -> Iterator[Unrecorded]:
    """A project that was not read has no time, and lies with the last job of its folder. It may be a later night."""
    projects = [rank.project for rank in job.ranks] + [lost.project for lost in job.left_out]
    if reason:
        written = max(
            filter(None, (written_ns(job, root, project) for project in projects[:_MOST_RANKS_READ])), default=None
        )
        yield Unrecorded(job.name, job.digest or "", reason, job.folder, now_ns, written)
        return
    read = RankList.of(rank.rank_id for rank in job.ranks)
    is_whole = len(read) >= (job.world_size or 0)
    for lost in job.left_out:
        if lost.status in ("failed", "deferred") and (lost.rank_id in read or (lost.rank_id is None and is_whole)):
            written = written_ns(job, root, lost.project)
            yield Unrecorded(lost.project, job.digest or "", lost.message or "", job.folder, now_ns, written)


def _by_the_clock(own: list[Capture]) -> tuple[int, int]:
    """Times that count from the start of each capture say nothing of the order of jobs."""
    timed = [capture for capture in own if capture.has_clock]
    return min((capture.start_ns for capture in timed), default=0), max(
        (capture.end_ns for capture in timed), default=0
    )
