"""Following lateness back to its root, step by step.

A rank that was held up in one group looks late in the next. What gives the true culprit away is that it also spent
more time on its own account than its peers did: in kernels, idle or in transfers. So a late rank without such an
excess passes its blame on, along the chain of waits that explains the most.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, group_by, match, order_by, pick
from msprof_py.cluster.links import SlowSender
from msprof_py.cluster.matching import Matched
from msprof_py.cluster.topology import Topology, hand_overs
from msprof_py.cluster.traffic import Traffic

_NOISE = 0.015
"""A chain of waits shorter than this share of a step explains nothing."""
_LONGEST_CHAIN = 256


def assign_blame(traffic: Traffic, topology: Topology, slow_senders: Mapping[int, SlowSender]) -> Frame:
    """The periods that have matched collectives, with the columns of `step_delays`. Ranks are still positions."""
    periods = traffic.take_periods()
    periods["peer_set"] = topology.peer_set[periods.rank]
    for name in ("matched", "came_last", "wait_ns", "late_ns", "transit_ns", "pipeline_ns", "delay_ns", "collectives"):
        periods[name] = np.zeros(periods.length, np.int64)
    holds = [hold for group in topology.within_stage for hold in _add_waits(group, periods, is_bubble=False)]
    holds += [hold for group in topology.across_stages for hold in _add_waits(group, periods, is_bubble=True)]
    holds += _pipeline_holds(traffic, periods)

    kernels, idle, transfer = (_excess(periods, periods[name]) for name in ("compute_ns", "idle_ns", "transit_ns"))
    holds += _shift_to_slow_links(transfer, periods, topology.within_stage, slow_senders)
    own = sum(np.maximum(part, 0) for part in (kernels, idle, transfer))
    root = _roots(periods, np.asarray(own), holds, _can_be_held(topology)[periods.rank] | (periods.pipeline_ns > 0))
    # A delay that is passed on is the same delay again, so it counts once.
    blamed = root != NULL
    np.maximum.at(periods.delay_ns, root[blamed], periods.late_ns[blamed])
    np.add.at(periods.collectives, root[blamed], periods.came_last[blamed])
    return Frame(
        periods.only("rank", "model_id", "index_id", "wait_ns", "late_ns", "delay_ns", "collectives"),
        period_ns=periods.length_ns + periods.edges_ns,
        root_rank=pick(periods.rank, root),
        kernels_ns=kernels,
        idle_ns=idle,
        transfer_ns=transfer,
    ).take(np.isin(periods.rank, periods.rank[periods.matched > 0]))


def _hold(held: Array, holder: Array, time_ns: Array) -> Frame:
    """The periods `held` stood still for so long, waiting for the periods `holder`."""
    return Frame(held=held, holder=holder, time_ns=time_ns).take((holder != NULL) & (time_ns > 0))


def _add_waits(group: Matched, periods: Frame, *, is_bubble: bool) -> list[Frame]:
    """Add up the group's waiting. In each step, the members were held by the one that was latest."""
    latest, most_late = np.full(periods.step.max() + 1, NULL), np.zeros(periods.step.max() + 1, np.int64)
    stalls = []
    for index, lane in enumerate(group.lanes):
        sums, wait = group_by(lane.ops.period), lane.ops.wait_ns
        own, late = lane.ops.period[sums.first].astype(np.int64), sums.sum(group.late_ns(lane))
        stalled = sums.sum(np.minimum(wait, lane.ops.exposed_ns.astype(np.int64)))
        stalls.append((own, stalled))
        is_later = late > most_late[periods.step[own]]
        latest[periods.step[own[is_later]]], most_late[periods.step[own[is_later]]] = own[is_later], late[is_later]
        if is_bubble:
            periods.pipeline_ns[own] += stalled
        else:
            periods.matched[own] += 1
            periods.wait_ns[own] += sums.sum(wait)
            periods.late_ns[own] += late
            came_last = (group.last_lane[lane.ops.column] == index) & (lane.ops.cost_ns > 0)
            periods.came_last[own] += sums.sum(came_last.astype(np.int64))
            periods.transit_ns[own] += sums.sum(group.shortest_ns[lane.ops.column])
    return [_hold(own, latest[periods.step[own]], stalled) for own, stalled in stalls]


def _same_step(periods: Frame, own: Array, rank: Array) -> Ints:
    """The period of `rank` in the step of each of `own`."""
    return match([periods.rank, periods.step], [rank, periods.step[own]])


def _pipeline_holds(traffic: Traffic, periods: Frame) -> list[Frame]:
    for group in traffic.groups.values():
        for waits in group.hand_overs.values():
            np.add.at(periods.pipeline_ns, waits.period, waits.exposed_ns)
    parts = [Frame(waits, peer=np.full(waits.length, peer)) for _, peer, waits in hand_overs(traffic)]
    if not parts:
        return []
    waits = Frame.concatenate(parts)
    return [_hold(waits.period, _same_step(periods, waits.period, waits.peer), waits.exposed_ns)]


def _excess(periods: Frame, time_ns: Array) -> Ints:
    """How much more than its peers. It must also be more as a share of the period, since a capture may cut a step."""
    share = time_ns / np.maximum(periods.length_ns, 1)
    by_time = time_ns - _typical(periods, time_ns)
    by_share = ((share - _typical(periods, share)) * periods.length_ns).round().astype(np.int64)
    excess: Ints = np.clip(by_time, np.minimum(by_share, 0), np.maximum(by_share, 0))
    return excess


def _typical(periods: Frame, values: Array) -> Array:
    """The lower quartile among peers in the same step, so that a whole slow machine still stands out."""
    peers = group_by(periods.peer_set, periods.step)
    sizes = peers.sizes()
    chosen = order_by(peers.of_row, then=values)[np.cumsum(sizes) - sizes + (sizes - 1) // 4]
    typical: Array = values[chosen][peers.of_row]
    return typical


def _shift_to_slow_links(
    transfer: Ints, periods: Frame, groups: Sequence[Matched], senders: Mapping[int, SlowSender]
) -> list[Frame]:
    """A slow link lengthens a collective for all its members. That is the sender's excess, and holds the others."""
    count = periods.rank.max(initial=0) + 1
    sender_of, lost_ns, cost_ns = np.full(count, NULL), np.zeros(count), np.zeros(count)
    for group in groups:
        if slow := {rank: lost for rank in group.ranks if (lost := senders.get(rank, {}).get(group.key.group_id))}:
            sender_of[group.ranks] = worst = max(slow, key=lambda rank: sum(slow[rank]))
            cost_ns[worst] += max(slow[worst])  # its links may run side by side
    for rank, sender in senders.items():
        sender_of[rank : rank + 1], lost_ns[rank : rank + 1] = NULL, sum(map(sum, sender.values()))
    np.maximum(transfer, _spread(lost_ns, periods), out=transfer, where=lost_ns[periods.rank] > 0)
    periods.delay_ns[:] = _spread(cost_ns, periods)  # all wait within the op, though nobody came late
    held = np.flatnonzero(sender_of[periods.rank] != NULL)
    hold = _hold(held, _same_step(periods, held, sender_of[periods.rank[held]]), transfer[held])
    transfer[hold.held] = 0
    return [hold]


def _spread(by_rank: Array, periods: Frame) -> Ints:
    """Each rank's time, shared out over its periods by their lengths."""
    share = periods.length_ns / np.maximum(np.bincount(periods.rank, periods.length_ns), 1)[periods.rank]
    spread: Ints = (by_rank[periods.rank] * share).astype(np.int64)
    return spread


def _can_be_held(topology: Topology) -> Mask:
    """A collective releases all its ranks at once, so only a group of other ranks can make one of them late."""
    circles = {tuple(group.ranks) for group in topology.within_stage}
    return np.bincount([rank for circle in circles for rank in circle], minlength=len(topology.peer_set)) > 1


def _roots(periods: Frame, own_ns: Ints, parts: list[Frame], can_be_held: Mask) -> Ints:
    """For each period, the period that made it late; NULL if only the pipeline did."""
    holds = Frame.concatenate(parts)
    pairs = group_by(holds.held, holds.holder)
    holds = Frame(holds.take(pairs.first), time_ns=pairs.sum(holds.time_ns))
    holds = holds.take((holds.time_ns >= _NOISE * periods.length_ns[holds.held]) & can_be_held[holds.held])
    itself = np.arange(periods.length)
    # A chain explains as much as its weakest wait, and no more than the excess at its far end.
    root, explained = itself.copy(), own_ns.copy()
    for _ in range(_LONGEST_CHAIN):
        offer = np.minimum(holds.time_ns, explained[holds.holder])
        better = np.flatnonzero(offer > explained[holds.held])
        if not len(better):
            break
        better = better[np.argsort(offer[better], kind="stable")]  # of several assignments, the last one stays
        root[holds.held[better]], explained[holds.held[better]] = root[holds.holder[better]], offer[better]
    is_unexplained = 4 * explained < periods.late_ns
    is_own = is_unexplained | (2 * own_ns >= periods.late_ns) | (explained < _NOISE * periods.length_ns)
    is_bubble = is_unexplained & (2 * periods.pipeline_ns >= periods.late_ns)
    return np.where(is_bubble, NULL, np.where(is_own, itself, root))
