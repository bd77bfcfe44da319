"""What a job's captures say about themselves: who wrote them, and what went wrong with them."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from msprof_py.results.model import Job, Rank
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.rows import Rows


class Capture(msgspec.Struct):
    project: str
    source: str
    producer: str
    hostname: str | None
    rank_id: int | None
    """The rank that its metadata states."""
    partial: bool
    task_count: int
    span_count: int


class Diagnostic(msgspec.Struct):
    """Something that was skipped, repaired or unmatched. The manual explains each code."""

    severity: str
    code: str
    source: str
    count: int
    message: str

    def __str__(self) -> str:
        return f"{self.severity}: {self.source}: {self.message} [{self.code}: {self.count:,}]"


def capture(rank: Rank) -> Capture:
    [row] = rank.query(
        """SELECT project, source, producer, hostname, rank_id, partial,
               (SELECT ifnull(sum(count), 0) FROM name_times) AS task_count,
               (SELECT ifnull(sum(count), 0) FROM span_times) AS span_count FROM provenance, capture LIMIT 1"""
    )
    return Capture(**{**row, "partial": bool(row["partial"])})


def rank_diagnostics(rank: Rank) -> Rows[Diagnostic]:
    """Warnings first."""
    return rank.select(
        Diagnostic, "SELECT severity, code, source, count, message FROM diagnostics ORDER BY 1 DESC, 2, 3"
    )


def job_diagnostics(job: Job) -> Rows[Diagnostic]:
    """The job's own notes and its ranks', warnings first. Of several ranks only the warnings count, each code once."""
    notes = job.select(Diagnostic, "SELECT severity, code, source, count, message FROM diagnostics WHERE job_id = :job")
    missing = RankList.of(rank.rank_id for rank in job.ranks if not rank.database.is_file())
    if len(job.ranks_in) == 1 and job.ranks and not missing:
        # A lone capture is no batch that went wrong: its rank needs no choosing, and a finding names the absent ones.
        own = (note for note in notes if note.code not in ("default_rank", "missing_ranks"))
        notes = Rows([*own, *rank_diagnostics(job.ranks[0])])
    else:
        notes += _warnings_by_code(job)
    if missing:
        message = "Their databases are not where cluster.db says, so only the job tables speak of them."
        notes.append(Diagnostic("warning", "rank_database_missing", missing.in_words(), len(missing), message))
    return Rows(sorted(notes, key=lambda note: (note.severity != "warning", note.code)))


def _warnings_by_code(job: Job) -> Iterator[Diagnostic]:
    ranks_of, by_code = defaultdict(list), defaultdict(list)
    for rank in job.ranks:
        ranks_of[rank.row["project"]].append(rank.rank_id)
    for row in job.query("SELECT * FROM project_warnings WHERE job_id = :job"):
        if row["project"] in ranks_of:
            by_code[row["code"]].append(row)
    for code, rows in by_code.items():
        ranks = RankList.of(rank for row in rows for rank in ranks_of[row["project"]])
        source, count = f"{ranks.in_words()}, {rows[0]['source']}", sum(row["count"] for row in rows)
        yield Diagnostic("warning", code, source, count, rows[0]["message"])


def environment(rank: Rank) -> dict[str, str]:
    """The variables that the profiler noted. One that was not set is empty."""
    return {row["name"]: row["value"] for row in rank.query("SELECT * FROM settings WHERE section = 'environment'")}


def device_memory(rank: Rank, device_id: int) -> int | None:
    """The size of a device's memory, where the capture states it."""
    rows = rank.query("SELECT memory_bytes FROM device_properties WHERE device_id = :id", id=device_id)
    return rows[0]["memory_bytes"] if rows else None
