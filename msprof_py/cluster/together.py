"""Whether two captures can be of one job, judged by their clocks and their collectives."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

from msprof_py.cluster.entries import Collectives
from msprof_py.cluster.numbering import Rank
from msprof_py.parsers.text_stream import EPOCH_LIKE_NS

Item = TypeVar("Item")
_MINUTE_NS = 60 * 10**9
DRIFT_NS = 20 * _MINUTE_NS
"""How far apart the clocks of machines may be that nobody synchronises."""
_ZONE_NS, _HALF_ZONE_SLACK_NS = 60 * _MINUTE_NS, 5 * _MINUTE_NS
_WIDEST_ZONES_NS = 16 * _ZONE_NS
"""From California to China. Any more, and one night could be taken for the next."""
_SAME_PACE = 0.05


class Sighting(NamedTuple):
    """Some ranks that are known to have run together."""

    start_ns: int
    end_ns: int
    world_size: int
    """0 if it is not stated."""
    is_numbered: bool
    """False if the ranks go by their devices' numbers."""
    collectives: Collectives

    @staticmethod
    def of(ranks: Sequence[Rank]) -> "Sighting":
        timed = [rank.device for rank in ranks if rank.device.end_ns]
        known = [rank.entry.identity.collectives for rank in ranks if rank.entry.identity]
        busiest = max(known, key=lambda each: each.count, default=Collectives())
        return Sighting(
            start_ns=min((device.start_ns for device in timed), default=0),
            end_ns=max((device.end_ns for device in timed), default=0),
            world_size=max((rank.world_size for rank in ranks), default=0),
            is_numbered=bool(ranks) and all(rank.rank_source != "default" for rank in ranks),
            collectives=Collectives(busiest.count, busiest.span_ns, [*{kind for c in known for kind in c.kinds}]),
        )

    @property
    def has_clock(self) -> bool:
        return self.start_ns >= EPOCH_LIKE_NS


def share_collectives(a: Sighting, b: Sighting) -> bool:
    """False only if both communicate, and have no kind of collective in common. An unknown part matches any."""
    pairs = list(product(a.collectives.kinds, b.collectives.kinds))
    return not pairs or any(
        f"{x} ".startswith(f"{y} ") or f"{y} ".startswith(f"{x} ") or not (x and y) for x, y in pairs
    )


def ran_at_once(a: Sighting, b: Sighting) -> bool:
    """The further apart the clocks put two captures, the more else must speak for one job."""
    apart_ns = max(a.start_ns, b.start_ns) - min(a.end_ns, b.end_ns)
    if apart_ns <= 0 or not (a.has_clock and b.has_clock):
        return True
    if a.world_size and b.world_size and a.world_size != b.world_size:
        return False
    are_numbered, both_communicate = a.is_numbered and b.is_numbered, a.collectives.count and b.collectives.count
    if not (share_collectives(a, b) and (are_numbered or both_communicate)):
        return False
    if apart_ns <= DRIFT_NS:
        return True
    past_the_hour_ns = apart_ns % _ZONE_NS
    is_zone = min(past_the_hour_ns, _ZONE_NS - past_the_hour_ns) <= DRIFT_NS
    is_half_zone = abs(past_the_hour_ns - _ZONE_NS // 2) <= _HALF_ZONE_SLACK_NS
    return (is_zone or is_half_zone) and apart_ns <= _WIDEST_ZONES_NS + DRIFT_NS and _keep_pace(a, b)


def _keep_pace(a: Sighting, b: Sighting) -> bool:
    """Ranks with as many collectives take as long over them. Pipeline stages may have different numbers."""
    ours, theirs = a.collectives, b.collectives
    if ours.count != theirs.count:
        return bool(ours.count and theirs.count)
    return abs(ours.span_ns - theirs.span_ns) <= _SAME_PACE * max(ours.span_ns, theirs.span_ns)


def runs(items: Sequence[Item], sighting: Callable[[Item], Sighting]) -> list[list[Item]]:
    """Cut items that are in the order of their starts wherever one cannot have run with those before it."""
    found: list[list[Item]] = []
    first = last = None
    for item in items:
        seen = sighting(item)
        if not found or (first and last and not _goes_on(first, last, seen)):
            found.append([])
            first = last = None
        found[-1].append(item)
        if seen.has_clock:
            first, last = first or seen, last if last and last.end_ns > seen.end_ns else seen
    return found


def _goes_on(first: Sighting, last: Sighting, seen: Sighting) -> bool:
    is_near = seen.start_ns - first.end_ns <= _WIDEST_ZONES_NS + DRIFT_NS or seen.start_ns <= last.end_ns
    return is_near and (ran_at_once(last, seen) or ran_at_once(first, seen))


def cut_at_repeats(
    items: Sequence[Item], start_ns: Callable[[Item], int], repeats: Callable[[Item], Sequence[object]]
) -> list[list[Item]]:
    """Where something that `repeats` gives for an item comes again, cut at the longest pause between the two."""
    found: list[list[Item]] = []
    current: list[Item] = []
    position: dict[object, int] = {}
    for item in items:
        earlier = max((position[key] for key in repeats(item) if key in position), default=None)
        position |= dict.fromkeys(repeats(item), len(current))
        current.append(item)
        if earlier is not None:
            cut = max(
                range(earlier + 1, len(current)), key=lambda at: start_ns(current[at]) - start_ns(current[at - 1])
            )
            found.append(current[:cut])
            current = current[cut:]
            position = {key: at for at, member in enumerate(current) for key in repeats(member)}
    return [*found, current]
