"""What a batch run did. `batch --json` prints it."""

from typing import Literal

import msgspec

Outcome = Literal["parsed", "unchanged", "deferred", "failed"]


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
    """One run of `batch`. The four counts are of projects; `other_files` were looked at and are not profiles."""

    root: str
    database: str
    seconds: float
    parsed: int
    unchanged: int
    deferred: int
    failed: int
    other_files: int
    projects: list[ProjectRecord]
    jobs: list[JobRecord]
    diagnostics: list[Note]

    def __fspath__(self) -> str:
        return self.database
