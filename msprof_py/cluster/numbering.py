"""Which devices of a project are ranks, and which number each gets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from msprof_py.cluster.entries import Device, Entry, Identity, Status
from msprof_py.pipeline.rank_claims import place_in_name, rank_in_name
from msprof_py.vocabulary.errors import ProfileError

_UNREAD = Device(None, None, 0, 0, 0, False, None, None, 0, 0, 0)


@dataclass(eq=False)
class Rank:
    entry: Entry
    rank_id: int | None
    rank_source: str | None
    status: Status
    message: str | None
    device: Device = field(default_factory=lambda: _UNREAD)
    place: dict[str, int] = field(default_factory=dict)
    """Its position in each parallel dimension, as its file's name gives it."""
    world_size: int = 0
    spare_devices: int = 0
    """Further devices of its project that have no rank of their own."""
    replica: str = ""
    """Such as `dp1/`, if its replica numbers its ranks and groups from 0, as the other replicas do."""
    offset: int = 0
    """What to add to the ranks that its profile mentions."""

    @property
    def identity(self) -> Identity:
        assert self.entry.identity
        return self.entry.identity

    @property
    def uses_device(self) -> bool:
        return self.device.busy_ns > 0 and (self.device.device_id or 0) >= 0

    @property
    def stated_stage(self) -> int | None:
        return self.place.get("pp") if self.device.stage is None else self.device.stage

    def overlaps(self, other: "Rank") -> bool:
        ours, theirs = self.device, other.device
        return ours.start_ns == theirs.start_ns or max(ours.start_ns, theirs.start_ns) < min(ours.end_ns, theirs.end_ns)

    def ignore(self, why: str) -> None:
        self.status, self.rank_id, self.rank_source, self.message = "ignored", None, None, why

    def fail(self, error: ProfileError) -> None:
        self.entry.fail_to_read(error)
        self.status, self.message = self.entry.status, self.entry.message


def ranks_of(entry: Entry) -> list[Rank]:
    """The ranks that a project claims: from its metadata, else from its name, else its device's number."""
    entry.identify()
    place, named = place_in_name(entry.project), rank_in_name(entry.project)
    named = place.get("tp") if named is None else named
    if entry.status != "ok" or entry.identity is None:
        source = "metadata" if entry.claimed else None if named is None else "name"
        claims = list[int | None](entry.claimed) or [named]
        return [Rank(entry, rank_id, source, entry.status, entry.message, place=place) for rank_id in claims]
    ranks: dict[int | None, Rank] = {}
    for device in entry.identity.devices:  # busiest first: a process that touches a second device is still one rank
        choices = (("metadata", device.rank_id), ("name", named), ("default", max(device.device_id or 0, 0)))
        source, rank_id = next(choice for choice in choices if choice[1] is not None and choice[1] >= 0)
        if rank_id in ranks:
            ranks[rank_id].spare_devices += 1
        else:
            ranks[rank_id] = Rank(entry, rank_id, source, "ok", None, device, place, device.world_size)
    return sorted(ranks.values(), key=lambda rank: rank.rank_id or 0)


def separate_replicas(ranks: Sequence[Rank]) -> None:
    """Where `TP-0-DP-0` and `TP-0-DP-1` both call themselves rank 0, number the second replica after the first."""
    for dimension in ("pp", "dp"):
        placed = [rank for rank in ranks if dimension in rank.place and rank.rank_id is not None]
        positions = defaultdict(set)
        for rank in placed:
            positions[rank.rank_id].add(rank.place[dimension])
        if all(len(found) == 1 for found in positions.values()):
            continue
        size = max(max(rank.world_size, (rank.rank_id or 0) + 1) for rank in placed)
        total = size * (max(rank.place[dimension] for rank in placed) + 1)
        for rank in placed:
            shift = size * rank.place[dimension]
            rank.rank_id, rank.offset, rank.world_size = (rank.rank_id or 0) + shift, rank.offset + shift, total
            rank.replica, rank.rank_source = f"{dimension}{rank.place[dimension]}/{rank.replica}", "name"


def ignore_front_ends(ranks: Sequence[Rank]) -> None:
    """A server's front end is profiled along with its workers, but it uses no device and is no rank."""
    working = {rank.rank_id for rank in ranks if rank.uses_device}
    for rank in ranks if working else ():
        is_unplaced = rank.rank_source == "default" or rank.rank_id in working
        if rank.status == "ok" and not rank.uses_device and is_unplaced:
            rank.ignore("This process ran nothing on a device while others did, so it is not counted as a rank.")


def number_defaults(ranks: Sequence[Rank]) -> None:
    """A project that names no rank takes its device's number or, if that is taken, the lowest that is free."""
    taken = {rank.rank_id for rank in ranks if rank.rank_source != "default"}
    displaced = []
    for rank in sorted((rank for rank in ranks if rank.rank_source == "default"), key=lambda r: r.entry.project):
        if rank.rank_id in taken:
            displaced.append(rank)
        taken.add(rank.rank_id)
    for rank, free in zip(displaced, (number for number in count() if number not in taken), strict=False):
        rank.rank_id = free


def settle_claims(ranks: Sequence[Rank]) -> None:
    """Of two projects that claim one rank, a rank's own file wins over a merged one. Otherwise neither does."""
    claims = defaultdict(list)
    for rank in ranks:
        claims[rank.rank_id].append(rank)
    for rivals in (rivals for rivals in claims.values() if len(rivals) > 1):
        own = [rank for rank in rivals if len({device.rank_id for device in rank.identity.devices}) == 1]
        for rank in rivals:
            rival = next(other for other in (*own, *rivals) if other is not rank).entry.project
            if own and rank not in own:
                rank.status, rank.message = "ignored", f"Rank {rank.rank_id} is read from its own file, {rival}."
            elif own != [rank]:
                rank.status = "conflict"
                rank.message = f"{rival} claims rank {rank.rank_id} at the same time, so neither is analysed."
