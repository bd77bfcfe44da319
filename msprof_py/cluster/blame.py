"""Following lateness back to its root, step by step.

A rank that was held up in one group looks late in the next. What gives the true culprit away is that it also spent
more time on its own account than its peers did: in kernels, idle or in transfers. So a late rank without such an
excess passes its blame on, along the chain of waits that explains the most.
"""

import numpy as np

from msprof_py.arrays import (
    NULL,
    Array,
    Frame,
    Ints,
    Mask,
    distinct,
    group_by,
    match,
    order_by,
    pick,
    run_starts,
    split_by,
)
from msprof_py.cluster import working
from msprof_py.cluster.stage import JobStage, JobView
from msprof_py.store.schema import cluster
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.ranks import RankList

_NOISE = 0.015
"""A chain of waits shorter than this share of a step explains nothing."""
_LONGEST_CHAIN = 256


class Blame(JobStage):
    reads = (
        *(working.members, working.periods, working.places, working.matched_lanes, working.spanning_groups),
        *(working.period_waits, working.hand_overs, working.pipeline_waits, working.slow_links),
        *(working.group_facts, working.unmatched_time, working.ring_times, working.peers, working.world),
    )
    writes = (cluster.step_delays,)

    def calculate(self, view: JobView, out: Writer) -> None:
        spanning, lanes = view.column(working.spanning_groups, "group"), view.columns(working.matched_lanes)
        rank_ids, periods = view.column(working.members, "rank_id"), view.columns(working.periods)
        periods["step"] = group_by(periods.model_id, periods.index_id).of_row
        in_rings = _ring_waits(view.columns(working.ring_times), periods)
        ring_lanes = Frame(member=periods.member[in_rings.period], group=in_rings.group)
        lanes = Frame.concatenate([lanes.only("member", "group"), ring_lanes])
        lanes = lanes.take(group_by(lanes.group, lanes.member).first)
        lanes = lanes.take(~np.isin(lanes.group, spanning))
        if not lanes.length:
            return
        periods["peer_set"] = view.column(working.places, "peer_set")[periods.member]
        waits = Frame.concatenate([view.columns(working.period_waits), in_rings])
        holds = [_add_waits(waits, spanning, periods), _add_pipeline_waits(view, periods)]
        _set_unseen_time_apart(view, waits.take(~np.isin(waits.group, spanning)), lanes, periods)

        kernels, idle, transfer = (_excess(periods, periods[name]) for name in ("compute_ns", "idle_ns", "transit_ns"))
        holds.append(_shift_to_slow_links(transfer, periods, lanes, view.columns(working.slow_links), len(rank_ids)))
        own = sum(np.maximum(part, 0) for part in (kernels, idle, transfer))
        # Lost records make a rank look idle, and its peers slow beside it. So none of them is judged in that step.
        peers = group_by(periods.peer_set, periods.step)
        is_sound = peers.max(periods.is_damaged)[peers.of_row] == 0
        can_be_held = _can_be_held(lanes, len(rank_ids))[periods.member] | (periods.pipeline_ns > 0)
        unseen = np.maximum(_excess(periods, periods.unseen_ns), 0)
        unseen += np.clip(_excess(periods, periods.pipeline_ns), 0, periods.for_absent_ns)
        root = _roots(periods, (own + unseen) * is_sound, holds, can_be_held)
        root[pick(unseen > own, root, False)] = NULL  # the chain ends in a wait for somebody whom we cannot see
        # A delay that is passed on is the same delay again, so it counts once.
        blamed, collectives = (root != NULL) & is_sound, np.zeros(periods.length, np.int64)
        np.maximum.at(periods.delay_ns, root[blamed], periods.late_ns[blamed])
        np.add.at(collectives, root[blamed], periods.came_last[blamed])
        delays = Frame(
            periods.only("model_id", "index_id", "wait_ns", "late_ns", "delay_ns"),
            rank_id=rank_ids[periods.member],
            collectives=collectives,
            period_ns=periods.length_ns + periods.edges_ns,
            root_rank=pick(rank_ids[periods.member], root),
            kernels_ns=kernels,
            idle_ns=idle,
            transfer_ns=transfer,
        )
        out.write(cluster.step_delays, **delays.take(np.isin(periods.member, lanes.member) & is_sound))
        damaged = periods.take(periods.is_damaged > 0)
        message = "Records of these steps are lost or absurd, so the steps are left out of the search for stragglers."
        source = RankList.of(rank_ids[damaged.member].tolist()).in_words()
        out.warn("damaged_steps_left_out", source, len(distinct(damaged.step)), message)


def _hold(held: Array, holder: Array, time_ns: Array) -> Frame:
    """The periods `held` stood still for so long, waiting for the periods `holder`."""
    return Frame(held=held, holder=holder, time_ns=time_ns).take((holder != NULL) & (time_ns > 0))


def _by_period(periods: Frame, period: Array, values: Array) -> Ints:
    sums = np.zeros(periods.length, np.int64)
    np.add.at(sums, period, values)
    return sums


def _ring_waits(times: Frame, periods: Frame) -> Frame:
    """As `period_waits`. A ring goes at the pace of its slowest rank, which is the one that waits least in a step."""
    rings = group_by(times.group, times.ring, periods.step[times.period])
    count, others = rings.min(times["count"])[rings.of_row], rings.sizes()[rings.of_row] - 1
    exposed = (times.exposed_ns * (count / times["count"])).astype(np.int64)  # a capture may cut a step short
    wait = exposed - rings.min(exposed)[rings.of_row]
    late = np.maximum((rings.sum(wait)[rings.of_row] - wait) // np.maximum(others, 1) - wait, 0)
    waits = Frame(times.only("group", "period"), wait_ns=wait, stalled_ns=wait, late_ns=late)
    waits.update(came_last=count * ((wait == 0) & (late > 0)), transit_ns=np.zeros_like(wait))
    return waits.take(others > 0)


def _add_waits(waits: Frame, spanning: Ints, periods: Frame) -> Frame:
    """Add up the waiting in collectives. In each step, a group's members were held by the one that was latest."""
    is_bubble = np.isin(waits.group, spanning)
    periods["pipeline_ns"] = _by_period(periods, waits.period, waits.stalled_ns * is_bubble)
    for name in ("wait_ns", "late_ns", "came_last", "transit_ns"):
        periods[name] = _by_period(periods, waits.period, waits[name] * ~is_bubble)
    meeting = group_by(waits.group, periods.step[waits.period]).of_row
    order = order_by(meeting, then=-waits.late_ns)
    latest = waits.take(order[run_starts(meeting[order])])
    return _hold(waits.period, np.where(latest.late_ns > 0, latest.period, NULL)[meeting], waits.stalled_ns)


def _set_unseen_time_apart(view: JobView, waits: Frame, lanes: Frame, periods: Frame) -> None:
    """A collective that was not matched, or whose group was not wholly captured, may hide a wait for another rank."""
    sizes, unmatched = view.column(working.group_facts, "size"), view.columns(working.unmatched_time)
    is_partial = np.bincount(lanes.group, minlength=len(sizes)) < sizes
    hidden = _by_period(periods, waits.period, waits.transit_ns * is_partial[waits.group])
    periods.transit_ns[:] -= hidden
    periods["unseen_ns"] = hidden + _by_period(periods, unmatched.period, unmatched.exposed_ns)


def _same_step(periods: Frame, own: Array, member: Array) -> Ints:
    """The period of `member` in the step of each of `own`."""
    return match([periods.member, periods.step], [member, periods.step[own]])


def _add_pipeline_waits(view: JobView, periods: Frame) -> Frame:
    ops = view.columns(working.hand_overs, "launch", "period", "exposed_ns")
    waits = view.columns(working.pipeline_waits)
    periods.pipeline_ns[:] += _by_period(periods, ops.period, ops.exposed_ns * run_starts(ops.launch))
    lacks_ranks = view.column(working.world, "size")[0] > len(view.column(working.members, "rank_id"))
    absent = ops.take((view.column(working.peers, "peer") == NULL) & lacks_ranks)
    absent = absent.take(run_starts(absent.launch))
    periods["for_absent_ns"] = _by_period(periods, absent.period, absent.exposed_ns)
    return _hold(waits.period, _same_step(periods, waits.period, waits.peer), waits.exposed_ns)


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


def _shift_to_slow_links(transfer: Ints, periods: Frame, lanes: Frame, links: Frame, member_count: int) -> Frame:
    """A slow link lengthens a collective for all its members. That is the sender's excess, and holds the others."""
    sender_of, cost_ns = np.full(member_count, NULL), np.zeros(member_count)
    for slow in map(links.take, split_by(links.group)):
        members = lanes.member[lanes.group == slow.group[0]]
        if (slow := slow.take(np.isin(slow.member, members))).length:
            sender_of[members] = worst = np.argmax(np.bincount(slow.member, slow.lost_ns))
            cost_ns[worst] += slow.lost_ns[slow.member == worst].max(initial=0)  # its links may run side by side
    sender_of[links.member] = NULL
    lost_ns = np.bincount(links.member, links.lost_ns, member_count)
    np.maximum(transfer, _spread(lost_ns, periods), out=transfer, where=lost_ns[periods.member] > 0)
    periods["delay_ns"] = _spread(cost_ns, periods)  # all wait within the op, though nobody came late
    held = np.flatnonzero(sender_of[periods.member] != NULL)
    hold = _hold(held, _same_step(periods, held, sender_of[periods.member[held]]), transfer[held])
    transfer[hold.held] = 0
    return hold


def _spread(by_member: Array, periods: Frame) -> Ints:
    """Each member's time, shared out over its periods by their lengths."""
    share = periods.length_ns / np.maximum(np.bincount(periods.member, periods.length_ns), 1)[periods.member]
    spread: Ints = (by_member[periods.member] * share).astype(np.int64)
    return spread


def _can_be_held(lanes: Frame, member_count: int) -> Mask:
    """A collective releases all its ranks at once, so only a group of other ranks can make one of them late."""
    circles = {tuple(lanes.member[rows].tolist()) for rows in split_by(lanes.group)}
    return np.bincount([member for circle in circles for member in circle], minlength=member_count) > 1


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
