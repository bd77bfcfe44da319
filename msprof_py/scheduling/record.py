"""What a batch run did. `batch --json` prints it."""

from typing import Literal

import msgspec

from msprof_py.units import counted

Outcome = Literal["parsed", "unchanged", "deferred", "failed"]
_SKIPPED_NAMED = 5


class ProjectRecord(msgspec.Struct):
    """`project` is relative to the root, and `database` to the output folder."""

    project: str
    outcome: Outcome
    database: str | None = None
    message: str | None = None
    seconds: float = 0.0


class JobRecord(msgspec.Struct):
    job_id: int
    name: str
    rank_count: int
    missing_ranks: str | None
    stragglers: list[int]


class Note(msgspec.Struct):
    """A row of the cluster database's `diagnostics`."""

    job_id: int | None
    severity: str
    code: str
    source: str
    count: int
    message: str


class BatchResult(msgspec.Struct):
    """One run of `batch`. The four counts are of projects; `skipped` lists the files that are not profiles."""

    root: str
    database: str
    seconds: float
    parsed: int
    unchanged: int
    deferred: int
    failed: int
    skipped: list[str]
    projects: list[ProjectRecord]
    jobs: list[JobRecord]
    diagnostics: list[Note]

    def __fspath__(self) -> str:
        return self.database


def describe_skipped(paths: list[str]) -> list[str]:
    """One line, or none."""
    more = f", and {len(paths) - _SKIPPED_NAMED:,} more" if paths[_SKIPPED_NAMED:] else ""
    return [
        f"Skipped {counted(len(paths), 'file')} with no profile: {', '.join(paths[:_SKIPPED_NAMED])}{more}."
    ] * bool(paths)
