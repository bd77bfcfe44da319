"""Which projects ran together as one job."""

import hashlib
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonpath
from pathlib import Path

from msprof_py import __version__
from msprof_py.cluster.copies import ignore_copies
from msprof_py.cluster.entries import Entry
from msprof_py.cluster.numbering import (
    Rank,
    ignore_front_ends,
    number_defaults,
    ranks_of,
    separate_replicas,
    settle_claims,
)
from msprof_py.cluster.together import Sighting, cut_at_repeats, runs, share_collectives
from msprof_py.store.writer import storable
from msprof_py.vocabulary.ranks import RankList

_PHASE_IN_NAME = re.compile(r"(?<![A-Za-z])(EXTEND|PREFILL|DECODE)(?![A-Za-z])")


@dataclass
class Job:
    name: str
    folder: str
    ranks: list[Rank]
    """By number; those with none come last."""
    wanted: RankList | None = None
    parts: Sequence[str] = ()
    """The folders that it was put together from, if there are several."""

    @property
    def digest(self) -> str:
        """Changes with anything that the job's rows follow from, apart from its name."""
        ranks = [
            (str(rank.entry.project), rank.entry.fingerprint, rank.rank_id, rank.status, rank.message, rank.world_size)
            for rank in self.ranks
        ]
        return digest(__version__, self.folder, self.wanted, ranks, *self.parts)


def digest(*facts: object) -> str:
    return hashlib.blake2b(ascii(facts).encode(), digest_size=12).hexdigest()


class _Piece:
    """A capture of one folder, which may be all of a job or some of its ranks."""

    def __init__(self, folder: str, ranks: list[Rank], parts: Sequence[str] = ()) -> None:
        self.folder, self.ranks, self.parts = folder, ranks, parts
        self.path = tuple(folder.split("/")) if folder != "." else ()
        counted = [rank for rank in ranks if rank.status != "ignored" and rank.rank_id is not None]
        self.numbers = {rank.rank_id for rank in counted}
        self.hosts = {rank.entry.identity.hostname for rank in counted if rank.entry.identity} - {None}
        self.seen = Sighting.of(counted)
        self.start_ns, self.end_ns, self.world_size = self.seen.start_ns, self.seen.end_ns, self.seen.world_size
        self.phase = _phase(counted[0]) if counted else ()
        self.is_read = any(rank.status == "ok" for rank in ranks)
        self.may_join = self.seen.is_numbered and len(self.numbers) != self.world_size


def job_folder(project: Path, depth: int | None = None) -> str:
    return "/".join(project.parts[:-1][:depth]) or "."


def find_jobs(entries: Iterable[Entry], wanted: RankList | None = None, *, across_folders: bool = False) -> list[Job]:
    """The jobs, by folder and then by time. With `across_folders`, folders that hold parts of a job are joined."""
    members = defaultdict(list)
    for entry in entries:
        members[entry.folder].append(entry)
    pieces = [_Piece(folder, ranks) for folder, own in members.items() for ranks in _captures(own)]
    if across_folders:
        pieces = _join_folders(_join_folders(pieces, _parts_of_jobs), _parts_with_other_clocks)
    folders = defaultdict(list)
    for piece in pieces:
        if ranks := sorted((rank for rank in piece.ranks if _is_wanted(rank, wanted)), key=_listing_order):
            folders[piece.folder].append((piece, ranks))
    jobs = []
    for folder, found in sorted(folders.items()):
        for number, (piece, ranks) in enumerate(sorted(found, key=lambda job: job[0].start_ns), 1):
            name = f"{folder}#{number}" if len(found) > 1 else folder
            jobs.append(Job(storable(name), storable(folder), ranks, wanted, piece.parts))
    return jobs


def _join_folders(pieces: list[_Piece], parts_of_jobs: Callable[[list[_Piece]], list[list[_Piece]]]) -> list[_Piece]:
    """The nearest folders first, so that `a/rank0` goes with `a/rank1` although `b/rank1` would fit too."""
    for depth in reversed(range(max((len(piece.path) for piece in pieces), default=0))):
        below = defaultdict(list)
        for piece in (piece for piece in pieces if piece.may_join and len(piece.path) >= depth):
            below[piece.path[:depth]].append(piece)
        groups = [group for near in below.values() for group in parts_of_jobs(near)]
        used = {piece for group in groups for piece in group}
        pieces = [*(piece for piece in pieces if piece not in used), *map(_joined, groups)]
    return pieces


def _parts_of_jobs(pieces: Sequence[_Piece]) -> list[list[_Piece]]:
    """Groups that ran at one time in a job of one size. If a rank comes twice, nothing says which belong together."""
    alike: dict[object, list[_Piece]] = defaultdict(list)
    untimed: list[_Piece] = []
    for piece in pieces:
        (alike[piece.world_size, piece.phase] if piece.end_ns else untimed).append(piece)
    groups = [group for same in alike.values() for group in _at_one_time(same)]
    # Totals alone have no time, nor has a project that was not read. They go with the only job that there is.
    if len(groups) <= 1 and untimed:
        everything = [*(groups[0] if groups else ()), *untimed]
        sizes = {piece.world_size for piece in everything} - {0}
        if len(sizes) <= 1 and sum(piece.is_read for piece in everything) > 1 and _are_disjoint(everything):
            return [everything]
    return [group for group in groups if _are_one_job(group)]


def _parts_with_other_clocks(pieces: Sequence[_Piece]) -> list[list[_Piece]]:
    """Parts that communicate alike, on different machines whose clocks may differ."""
    alike = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: piece.start_ns):
        if piece.seen.has_clock and piece.seen.collectives.count:
            alike[piece.world_size, piece.phase].append(piece)
    return [
        group
        for same in alike.values()
        for captures in cut_at_repeats(same, lambda piece: piece.start_ns, lambda piece: [*piece.numbers])
        for group in runs(captures, lambda piece: piece.seen)
        if _are_one_job(group) and not any(a.hosts & b.hosts for a, b in pairwise(group))
    ]


def _are_one_job(group: Sequence[_Piece]) -> bool:
    return (
        len(group) > 1 and _are_disjoint(group) and all(share_collectives(a.seen, b.seen) for a, b in pairwise(group))
    )


def _at_one_time(pieces: Sequence[_Piece]) -> Iterator[list[_Piece]]:
    group: list[_Piece] = []
    end_ns = 0
    for piece in sorted(pieces, key=lambda piece: piece.start_ns):
        if group and piece.start_ns >= end_ns:
            yield group
            group = []
        group.append(piece)
        end_ns = max(end_ns, piece.end_ns)
    yield group


def _are_disjoint(pieces: Sequence[_Piece]) -> bool:
    numbers = [number for piece in pieces for number in piece.numbers]
    return len(set(numbers)) == len(numbers)


def _joined(pieces: Sequence[_Piece]) -> _Piece:
    parts = sorted(folder for piece in pieces for folder in piece.parts or [piece.folder])
    return _Piece(commonpath(parts) or ".", [rank for piece in pieces for rank in piece.ranks], parts)


def _phase(rank: Rank) -> tuple[str, ...]:
    """SGLang can write a file for each phase."""
    return tuple(_PHASE_IN_NAME.findall(rank.entry.project.name))


def _is_wanted(rank: Rank, wanted: RankList | None) -> bool:
    return wanted is None or rank.rank_id is None or rank.rank_id in wanted


def _listing_order(rank: Rank) -> tuple[bool, int, Path]:
    return rank.rank_id is None, rank.rank_id or 0, rank.entry.project


def _captures(entries: Sequence[Entry]) -> list[list[Rank]]:
    """The ranks of one folder's projects, capture by capture."""
    ranks = [rank for entry in entries for rank in ranks_of(entry)]
    separate_replicas(ranks)
    ignore_copies(ranks)
    ignore_front_ends(ranks)
    phases = defaultdict(list)
    for rank in (rank for rank in ranks if rank.status == "ok"):
        phases[_phase(rank)].append(rank)
    others = [rank for rank in ranks if rank.status != "ok"]
    found = [capture for phase in phases.values() for capture in _split_by_time(phase)]
    found = sorted(found, key=lambda capture: capture[0].device.start_ns) or [[]]
    for capture in found:
        number_defaults(capture)
        settle_claims(capture)
    starts = [capture[0].device.start_ns for capture in found if capture]
    for rank in others:  # a project that was not read has no time, and goes with the last capture
        at = bisect_right(starts, rank.device.start_ns)
        near = found[max(at - 1, 0) : at + 1]
        next((capture for capture in near if capture and rank.overlaps(capture[0])), found[-1]).append(rank)
    return found


def _split_by_time(ranks: list[Rank]) -> list[list[Rank]]:
    """A capture ends where a rank comes again at another time, or where the next cannot have run with it."""
    ranks = sorted(ranks, key=lambda rank: (rank.device.start_ns, rank.entry.project))
    latest: dict[int | None, Rank] = {}
    claims: dict[Rank, list[object]] = {}
    for rank in ranks:  # two that claim one rank at one time are a conflict within a capture
        earlier = latest.get(rank.rank_id)
        claims[rank] = [] if earlier and rank.overlaps(earlier) else [rank.rank_id]
        latest[rank.rank_id] = rank
    captures = cut_at_repeats(ranks, lambda rank: rank.device.start_ns, claims.__getitem__)
    return [run for capture in captures for run in runs(capture, lambda rank: Sighting.of([rank]))]
