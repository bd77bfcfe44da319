"""What a batch run did. `batch --json` prints it."""

from collections import defaultdict
from typing import Literal

import msgspec

from msprof_py.cluster.entries import ProjectWarning
from msprof_py.units import counted

Outcome = Literal["parsed", "unchanged", "deferred", "failed"]
_SKIPPED_NAMED, _WARNINGS_OF_A_KIND = 5, 3


class ProjectRecord(msgspec.Struct):
    """`project` is relative to the root, and `database` to the output folder."""

    project: str
    outcome: Outcome
    database: str | None = None
    message: str | None = None
    seconds: float = 0.0
    warnings: list[ProjectWarning] = []
    """The warnings of its own `diagnostics`."""


class JobRecord(msgspec.Struct):
    job_id: int
    name: str
    rank_count: int
    missing_ranks: str | None
    stragglers: list[int]
    written: bool = True
    """False if nothing in the job had changed, so that its rows were kept."""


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
    history_error: str | None = None
    """Why history.db could not be brought up to date."""

    def __fspath__(self) -> str:
        return self.database

    def __repr__(self) -> str:
        return f"<BatchResult {self.database!r}: {counted(len(self.jobs), 'job')}, {self.failed} failed>"

    @property
    def is_complete(self) -> bool:
        """False if a project failed, a job has no rank that could be used, or the history could not be written."""
        has_lost_job = any(note.code == "no_usable_rank" for note in self.diagnostics)
        return not (self.failed or has_lost_job or self.history_error)

    def complaints(self) -> list[str]:
        """The warnings of the jobs and of their projects, and then the projects that were not read, a line each."""
        kinds, written = defaultdict(list), {job.job_id for job in self.jobs if job.written}
        warnings = (note for note in self.diagnostics if note.severity == "warning")
        for note in sorted(warnings, key=lambda note: note.job_id not in written):  # what is new comes first
            job = f" (job {note.job_id})" if len(self.jobs) > 1 and note.job_id else ""
            kinds[note.code, "diagnostics"].append(_warning(note.source, note) + job)
        for project in sorted(self.projects, key=lambda project: project.outcome != "parsed"):
            for warning in project.warnings:
                source = project.project + f": {warning.source}" * (not project.project.endswith(warning.source))
                kinds[warning.code, "project_warnings"].append(_warning(source, warning))
        lines = []
        for (code, table), found in kinds.items():
            lines += found[:_WARNINGS_OF_A_KIND]
            if rest := len(found[_WARNINGS_OF_A_KIND:]):
                lines.append(f"warning: and {rest:,} more of the kind {code}: see the table {table}.")
        return lines + [f"{project.outcome}: {project.message}" for project in self.projects if project.message]


def _warning(source: str, note: Note | ProjectWarning) -> str:
    return f"warning: {source}: {note.message} [{note.code}: {note.count:,}]"


def describe_skipped(paths: list[str]) -> list[str]:
    """One line, or none."""
    more = f", and {len(paths) - _SKIPPED_NAMED:,} more" if paths[_SKIPPED_NAMED:] else ""
    return [
        f"Skipped {counted(len(paths), 'file')} with no profile: {', '.join(paths[:_SKIPPED_NAMED])}{more}."
    ] * bool(paths)
