"""Who each project is, and which of them ran together."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from msprof_py.cluster.claims import rank_in_name
from msprof_py.errors import ProfileError, ProjectChangedError
from msprof_py.ranks import RankList
from msprof_py.store.database import reading_result
from msprof_py.store.schema import PROJECT
from msprof_py.store.view_model import DatabaseView

Status = Literal["ok", "failed", "deferred", "conflict"]


@dataclass
class Entry:
    """A project as parsing left it."""

    project: Path
    """Relative to the root."""
    database: Path
    status: Status = "ok"
    message: str | None = None
    claimed: Sequence[int] = ()
    """For one that was not parsed, the ranks that its metadata names."""

    def set_aside(self, path: Path, error: ProfileError) -> None:
        self.status = "deferred" if isinstance(error, ProjectChangedError) else "failed"
        self.message = str(error) if str(path) in str(error) else f"{path}: {error}"


@dataclass(eq=False)
class Rank:
    entry: Entry
    rank_id: int | None
    rank_source: str | None
    status: Status
    message: str | None = None
    device_id: int | None = None
    hostname: str | None = None
    source: str | None = None
    warnings: int | None = None
    world_size: int = 0
    start_ns: int = 0
    end_ns: int = 0
    spare_devices: int = 0
    """Further devices of its project that have no rank of their own."""
    peer_set: int | None = None
    stage: int | None = None

    def overlaps(self, other: "Rank") -> bool:
        return self.start_ns == other.start_ns or max(self.start_ns, other.start_ns) < min(self.end_ns, other.end_ns)

    def fail(self, error: ProfileError) -> None:
        self.status = self.entry.status = "failed"
        self.message = self.entry.message = f"{error} (delete it, or use --force, to parse the project again)"


def job_folder(project: Path, depth: int | None) -> Path:
    return project.parent if depth is None else Path(*project.parent.parts[:depth])


def captures(entries: Sequence[Entry], wanted: RankList | None) -> list[list[Rank]]:
    """The ranks of one folder's projects, capture by capture. Projects that were not read go with the last."""
    ranks = [rank for entry in entries for rank in _ranks_of(entry)]
    found = _split_by_time([rank for rank in ranks if rank.status == "ok"])
    for capture in found:
        _number_defaults(capture)
        _mark_conflicts(capture)
    found[-1] += [rank for rank in ranks if rank.status in ("failed", "deferred")]
    found = [[rank for rank in capture if _is_wanted(rank, wanted)] for capture in found]
    return [sorted(capture, key=_listing_order) for capture in found if capture]


def _is_wanted(rank: Rank, wanted: RankList | None) -> bool:
    return wanted is None or rank.rank_id is None or rank.rank_id in wanted


def _listing_order(rank: Rank) -> tuple[bool, int, Path]:
    return rank.rank_id is None, rank.rank_id or 0, rank.entry.project


def _ranks_of(entry: Entry) -> list[Rank]:
    named = rank_in_name(entry.project)
    unread = [Rank(entry, rank_id, "metadata", entry.status, entry.message) for rank_id in entry.claimed] or [
        Rank(entry, named, None if named is None else "name", entry.status, entry.message)
    ]
    if entry.status == "ok":
        try:
            with reading_result(entry.database, PROJECT) as connection:
                return _read_ranks(entry, named, DatabaseView(connection))
        except ProfileError as error:
            unread[0].fail(error)
    return unread


def _read_ranks(entry: Entry, named: int | None, view: DatabaseView) -> list[Rank]:
    devices = view.query(
        """SELECT b.device_id, c.hostname, p.source, c.world_size, s.stagedevices,
              ifnull(b.start_ns, ifnull(c.start_ns, 0)) AS start_ns, ifnull(b.end_ns, ifnull(c.end_ns, 0)) AS end_ns,
              coalesce((SELECT max(rank_id) FROM devices d WHERE d.device_id = b.device_id), c.rank_id, s.rankid) AS id,
              (SELECT count(*) FROM diagnostics WHERE severity = 'warning') AS warnings
           FROM provenance p LEFT JOIN capture c LEFT JOIN run_breakdown b
           LEFT JOIN ParallelStrategy s ON s.device_id = b.device_id
           ORDER BY b.compute_ns + b.exposed_communication_ns DESC, b.device_id"""
    )
    ranks: dict[int | None, Rank] = {}
    for device in devices:  # busiest first: a process that touches a second device is still one rank
        choices = (("metadata", device["id"]), ("name", named), ("default", max(device["device_id"] or 0, 0)))
        rank_source, rank_id = next(choice for choice in choices if choice[1] is not None and choice[1] >= 0)
        if rank_id in ranks:
            ranks[rank_id].spare_devices += 1
            continue
        facts = {name: device[name] for name in ("device_id", "hostname", "source", "warnings", "start_ns", "end_ns")}
        world_size = max(device["world_size"] or 0, len(re.findall(r"\d+", device["stagedevices"] or "")))
        ranks[rank_id] = Rank(entry, rank_id, rank_source, "ok", world_size=world_size, **facts)
    return sorted(ranks.values(), key=_listing_order)


def _split_by_time(ranks: list[Rank]) -> list[list[Rank]]:
    """Where a rank comes again at another time, cut at the longest pause between the two."""
    found: list[list[Rank]] = []
    current: list[Rank] = []
    position: dict[int | None, int] = {}
    for rank in sorted(ranks, key=lambda rank: (rank.start_ns, rank.entry.project)):
        earlier = position.get(rank.rank_id)
        position[rank.rank_id] = len(current)
        current.append(rank)
        if earlier is not None and not rank.overlaps(current[earlier]):
            cut = max(range(earlier + 1, len(current)), key=lambda at: current[at].start_ns - current[at - 1].start_ns)
            found.append(current[:cut])
            current = current[cut:]
            position = {member.rank_id: at for at, member in enumerate(current)}
    return [*found, current]


def _number_defaults(capture: list[Rank]) -> None:
    """A project that names no rank takes its device's number or, if that is taken, the lowest that is free."""
    taken = {rank.rank_id for rank in capture if rank.rank_source != "default"}
    displaced = []
    for rank in sorted((rank for rank in capture if rank.rank_source == "default"), key=lambda r: r.entry.project):
        if rank.rank_id in taken:
            displaced.append(rank)
        taken.add(rank.rank_id)
    for rank, free in zip(displaced, (number for number in count() if number not in taken), strict=False):
        rank.rank_id = free


def _mark_conflicts(capture: list[Rank]) -> None:
    claims = defaultdict(list)
    for rank in capture:
        claims[rank.rank_id].append(rank)
    for rivals in claims.values():
        for rank in rivals if len(rivals) > 1 else ():
            rival = next(other for other in rivals if other is not rank)
            rank.status = "conflict"
            rank.message = f"{rival.entry.project} claims rank {rank.rank_id} at the same time, so neither is analysed."
