"""What a job's captures say about themselves: who wrote them, and what went wrong with them."""

from collections import defaultdict

import msgspec

from msprof_py.ranks import RankList
from msprof_py.results.model import Job, Rank
from msprof_py.results.work import readable
from msprof_py.shown import Rows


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
    ranks = readable(job)
    if len(job.ranks_in) == 1:
        # Nobody chose the rank of a lone capture, and nobody needs telling.
        notes = Rows(note for note in notes if note.code != "default_rank")
        notes += [note for rank in ranks[:1] for note in rank_diagnostics(rank)]
    else:
        notes += _warnings_by_code([rank for rank in ranks if rank.row["warnings"]])
    if missing := RankList.of({rank.rank_id for rank in job.ranks} - {rank.rank_id for rank in ranks}):
        message = "Their databases are not where cluster.db says, so only the job tables speak of them."
        notes.append(Diagnostic("warning", "rank_database_missing", missing.in_words(), len(missing), message))
    return Rows(sorted(notes, key=lambda note: (note.severity != "warning", note.code)))


def _warnings_by_code(ranks: list[Rank]) -> list[Diagnostic]:
    by_code: dict[str, list[tuple[int, Diagnostic]]] = defaultdict(list)
    for rank in ranks:
        for note in rank_diagnostics(rank) if rank is rank.housemates[0] else ():
            if note.severity == "warning":
                by_code[note.code].append((rank.rank_id, note))
    return [
        msgspec.structs.replace(
            found[0][1],
            source=f"{RankList.of(rank for rank, _ in found).in_words()}, {found[0][1].source}",
            count=sum(note.count for _, note in found),
        )
        for found in by_code.values()
    ]


def environment(rank: Rank) -> dict[str, str]:
    """The variables that the profiler noted. One that was not set is empty."""
    return {row["name"]: row["value"] for row in rank.query("SELECT * FROM settings WHERE section = 'environment'")}


def device_memory(rank: Rank) -> int | None:
    """The size of its device's memory, where the capture states it."""
    rows = rank.query("SELECT memory_bytes FROM device_properties WHERE device_id = :device")
    return rows[0]["memory_bytes"] if rows else None
