"""A project as parsing left it, and what its database says about who it is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from msprof_py.pipeline.project import upgraded
from msprof_py.store.database import driver, reading
from msprof_py.vocabulary.errors import ProfileError, ProjectChangedError
from msprof_py.vocabulary.op_types import Pattern, family_of, pattern_of

Status = Literal["ok", "failed", "deferred", "conflict", "ignored"]


class Device(msgspec.Struct, array_like=True):
    """A device of a project. A project with no device work has one all the same, with the id -1 or None."""

    device_id: int | None
    rank_id: int | None
    start_ns: int
    end_ns: int
    busy_ns: int
    has_kernels: bool
    """False if only the totals of its steps are known."""
    stage: int | None
    parallel_mode: str | None
    compute_ns: int
    communication_ns: int
    world_size: int


class ProjectWarning(msgspec.Struct):
    """A warning from the project's own `diagnostics`."""

    code: str
    source: str
    count: int
    message: str


class Collectives(msgspec.Struct, array_like=True):
    """What a project's communication looks like, to tell whether another project can be of the same job."""

    count: int = 0
    span_ns: int = 0
    """From the end of the first to the end of the last. All members of a collective end at once."""
    kinds: list[str] = []
    """The most frequent types, each with its size where that is the same on all ranks."""


class Identity(msgspec.Struct, array_like=True):
    source: str
    producer: str | None
    hostname: str | None
    has_unfinished_ops: bool
    devices: list[Device]
    """Busiest first, and the host after the accelerators."""
    warnings: list[ProjectWarning]
    collectives: Collectives = msgspec.field(default_factory=Collectives)

    def warns_of(self, code: str) -> bool:
        return any(warning.code == code for warning in self.warnings)


@dataclass
class Entry:
    project: Path
    """Relative to the root."""
    database: Path
    folder: str = "."
    """The folder of its job, relative to the root."""
    status: Status = "ok"
    message: str | None = None
    claimed: Sequence[int] = ()
    """For a project that was not parsed, the ranks that its metadata names."""
    fingerprint: str = ""
    identity: Identity | None = None
    is_known: bool = False
    """True if the last run read this very database."""

    def set_aside(self, path: Path, error: ProfileError) -> None:
        self.status = "deferred" if isinstance(error, ProjectChangedError) else "failed"
        self.message = str(error) if str(path) in str(error) else f"{path}: {error}"

    def fail_to_read(self, error: ProfileError) -> None:
        self.status, self.message = "failed", f"{error} (delete it, or use --force, to parse the project again)"

    def identify(self) -> None:
        if self.status == "ok" and self.identity is None:
            try:
                self.identity = _read_identity(self.database)
            except ProfileError as error:
                self.fail_to_read(error)


_PROJECT = """SELECT p.source, c.producer, c.hostname, EXISTS (SELECT * FROM unfinished_ops)
              FROM provenance p LEFT JOIN capture c"""
_DEVICES = """
    SELECT b.device_id,
       coalesce((SELECT max(rank_id) FROM devices d WHERE d.device_id = b.device_id), c.rank_id, s.rankid),
       coalesce(b.start_ns, c.start_ns, 0), coalesce(b.end_ns, c.end_ns, 0), ifnull(b.busy_ns, 0) AS busy_ns,
       ifnull(b.has_kernels, 1), s.stageid, s.parallel_mode, ifnull(b.compute_ns, 0), ifnull(b.communication_ns, 0),
       c.world_size, s.stagedevices
    FROM provenance LEFT JOIN capture c LEFT JOIN (
       SELECT device_id, start_ns, end_ns, compute_ns + exposed_communication_ns AS busy_ns, 1 AS has_kernels,
          compute_ns, communication_ns FROM run_breakdown UNION ALL
       SELECT device_id, NULL, NULL, sum(compute_ns + exposed_communication_ns), 0,
          sum(compute_ns), sum(communication_ns) FROM reported_steps
       WHERE NOT EXISTS (SELECT * FROM run_breakdown WHERE device_id >= 0) GROUP BY device_id) b
    LEFT JOIN ParallelStrategy s ON s.device_id = b.device_id
    ORDER BY b.device_id >= 0 AND busy_ns > 0 DESC, busy_ns DESC, b.device_id"""
_COLLECTIVES = """SELECT op_type, element_count, count(*), min(end_ns), max(end_ns) FROM communication_ops
                  GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"""
_KINDS_KEPT = 16
_WARNINGS = "SELECT code, source, count, message FROM diagnostics WHERE severity = 'warning'"


def _read_identity(database: Path) -> Identity:
    with reading(upgraded(database)) as connection:
        execute = driver(connection).execute
        project, devices, warnings = (execute(sql).fetchall() for sql in (_PROJECT, _DEVICES, _WARNINGS))
        collectives = _collectives(execute(_COLLECTIVES).fetchall())
    if not project:
        raise ProfileError(f"{database}: cannot read the database: its table `provenance` is empty")
    rows = [[*row, max(size or 0, len(re.findall(r"\d+", stages or "")))] for *row, size, stages in devices]
    notes = [dict(zip(ProjectWarning.__struct_fields__, row, strict=True)) for row in warnings]
    try:
        return msgspec.convert([*project[0], rows, notes, collectives], Identity, strict=False)
    except msgspec.ValidationError as error:
        raise ProfileError(f"{database}: cannot read the database: {error}") from error


def _collectives(rows: list[Any]) -> Collectives:
    if not rows:
        return Collectives()
    types, sizes, counts, first_ends, last_ends = zip(*rows, strict=True)
    kinds = dict.fromkeys(
        f"{family_of(op_type) or ''} {size if size and pattern_of(op_type) == Pattern.EVEN else ''}".strip()
        for op_type, size in zip(types, sizes, strict=True)
    )
    return Collectives(sum(counts), max(last_ends) - min(first_ends), [*kinds][:_KINDS_KEPT])
