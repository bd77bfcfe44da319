"""Which projects ran together as one job."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msprof_py import __version__
from msprof_py.cluster.entries import Entry
from msprof_py.cluster.numbering import (
    Rank,
    ignore_copies,
    ignore_front_ends,
    number_defaults,
    ranks_of,
    separate_replicas,
    settle_claims,
)
from msprof_py.ranks import RankList
from msprof_py.store.writer import storable

_PHASE_IN_NAME = re.compile(r"(?<![A-Za-z])(EXTEND|PREFILL|DECODE)(?![A-Za-z])")


@dataclass
class Job:
    name: str
    folder: str
    ranks: list[Rank]
    """By number; those with none come last."""
    wanted: RankList | None = None

    @property
    def digest(self) -> str:
        """Changes with anything that the job's rows follow from, apart from its name."""
        ranks = [
            (str(rank.entry.project), rank.entry.fingerprint, rank.rank_id, rank.status, rank.message, rank.world_size)
            for rank in self.ranks
        ]
        return digest(__version__, self.folder, self.wanted, ranks)


def digest(*facts: object) -> str:
    return hashlib.blake2b(ascii(facts).encode(), digest_size=12).hexdigest()


def find_jobs(entries: Iterable[Entry], wanted: RankList | None = None) -> list[Job]:
    """The jobs, by folder and then by time."""
    folders = defaultdict(list)
    for entry in entries:
        folders[entry.folder].append(entry)
    jobs = []
    for folder, members in sorted(folders.items()):
        found = [[rank for rank in capture if _is_wanted(rank, wanted)] for capture in _captures(members)]
        found = [sorted(capture, key=_listing_order) for capture in found if capture]
        for number, ranks in enumerate(found, 1):
            name = f"{folder}#{number}" if len(found) > 1 else folder
            jobs.append(Job(storable(name), storable(folder), ranks, wanted))
    return jobs


def _is_wanted(rank: Rank, wanted: RankList | None) -> bool:
    return wanted is None or rank.rank_id is None or rank.rank_id in wanted


def _listing_order(rank: Rank) -> tuple[bool, int, Path]:
    return rank.rank_id is None, rank.rank_id or 0, rank.entry.project


def _captures(entries: Sequence[Entry]) -> list[list[Rank]]:
    """The ranks of one folder's projects, capture by capture."""
    ranks = [rank for entry in entries for rank in ranks_of(entry)]
    ignore_copies(ranks)
    separate_replicas(ranks)
    ignore_front_ends(ranks)
    phases = defaultdict(list)
    for rank in (rank for rank in ranks if rank.status == "ok"):  # SGLang can write a file for each phase
        phases[tuple(_PHASE_IN_NAME.findall(rank.entry.project.name))].append(rank)
    others = [rank for rank in ranks if rank.status != "ok"]
    found = [capture for phase in phases.values() for capture in _split_by_time(phase)]
    found = sorted(found, key=lambda capture: capture[0].device.start_ns) or [[]]
    for capture in found:
        number_defaults(capture)
        settle_claims(capture)
    for rank in others:  # a project that was not read has no time, and goes with the last capture
        next((capture for capture in found if capture and rank.overlaps(capture[0])), found[-1]).append(rank)
    return found


def _split_by_time(ranks: list[Rank]) -> list[list[Rank]]:
    """Where a rank comes again at another time, cut at the longest pause between the two."""
    found: list[list[Rank]] = []
    current: list[Rank] = []
    position: dict[int | None, int] = {}
    for rank in sorted(ranks, key=lambda rank: (rank.device.start_ns, rank.entry.project)):
        earlier = position.get(rank.rank_id)
        position[rank.rank_id] = len(current)
        current.append(rank)
        if earlier is not None and not rank.overlaps(current[earlier]):
            pauses = {
                at: current[at].device.start_ns - current[at - 1].device.start_ns
                for at in range(earlier + 1, len(current))
            }
            cut = max(pauses, key=pauses.__getitem__)
            found.append(current[:cut])
            current = current[cut:]
            position = {member.rank_id: at for at, member in enumerate(current)}
    return [*found, current]
