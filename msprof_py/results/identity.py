"""What a job is known by, wherever its files lie: its captures' own times and work."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msprof_py.cluster.jobs import digest
from msprof_py.cluster.paths import decoded
from msprof_py.parsers.text_stream import EPOCH_LIKE_NS
from msprof_py.pipeline.archives import is_result_name
from msprof_py.results.model import Job


class Capture(NamedTuple):
    """The first five fields are columns of `job_captures`."""

    rank_id: int | None
    project: str
    start_ns: int
    end_ns: int
    signature: str | None
    has_clock: bool = True
    """If not, its times are when its files were written."""


def captures(job: Job, root: Path) -> list[Capture]:
    rows = job.query(
        """SELECT rank_id, start_ns, end_ns, compute_ns + exposed_communication_ns AS busy_ns,
               (SELECT sum(count * length(name)) FROM rank_operators t JOIN operators USING (job_id, operator_id)
                WHERE t.job_id = :job AND t.rank_id = b.rank_id) AS work
           FROM rank_breakdown b WHERE job_id = :job"""
    )
    facts = {row["rank_id"]: [row[name] for name in ("start_ns", "end_ns", "busy_ns", "work")] for row in rows}
    found = []
    for rank in job.all_ranks:
        start_ns, end_ns, *work = facts.get(rank.rank_id, (0, 0))
        stated = rank.rank_id if rank.is_numbered else None
        signature, has_clock = digest(start_ns, end_ns, work), start_ns >= EPOCH_LIKE_NS
        if not has_clock:
            start_ns = end_ns = written_ns(job, root, rank.project) or start_ns
        found.append(Capture(stated, rank.project, start_ns, end_ns, signature, has_clock))
    return found


def written_ns(job: Job, root: Path, project: str) -> int | None:
    """A folder's own time moves when its database is written, so its oldest entry stands for it."""
    path = root / decoded(next(row["encoded_project"] for row in job.rank_rows if row["project"] == project))
    with suppress(OSError):
        if path.is_dir():
            entries = (entry for entry in path.iterdir() if not is_result_name(entry.name))
            return min((entry.lstat().st_mtime_ns for entry in entries), default=None)
        # A project inside an archive has only the archive's time.
        return next((each.stat().st_mtime_ns for each in (path, *path.parents) if each.is_file()), None)
    return None
