"""How a job's ranks hang together, as its communication shows: pipelines, stages, and ranks that do the same work."""

import re

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, group_by, occurrence, order_by, pick, run_starts, split_by
from msprof_py.cluster import working
from msprof_py.cluster.columns import components
from msprof_py.cluster.stage import JobStage, JobView
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.op_types import Pattern

_LARGEST_PIPELINE = 128
_PIPELINE_GROUP = re.compile(r"(mesh_)?pp|pipeline(_model)?_parallel(_group)?", re.IGNORECASE)
_CONTEXT_GROUP = re.compile(r"(mesh_)?cp(_.*)?|context_parallel.*", re.IGNORECASE)


class Topology(JobStage):
    reads = (
        *(working.members, working.world, working.groups, working.group_facts, working.memberships),
        *(working.hand_overs, working.peers, working.lanes, working.matched_lanes),
    )
    writes = (working.places, working.spanning_groups, working.pipeline_waits, working.ring_times)

    def calculate(self, view: JobView, out: Writer) -> None:
        groups = Frame(view.columns(working.groups) | view.columns(working.group_facts))
        rows = Frame(view.columns(working.hand_overs) | view.columns(working.peers))
        lanes, stated = view.columns(working.matched_lanes), _stated_stages(view, groups)
        count, [world] = len(stated), view.columns(working.world).rows()
        waits = _waits_by_peer(rows, groups, count)
        out.write(working.pipeline_waits, **waits.only("period", "peer", "exposed_ns"))

        # Ring attention sends and receives too, but among ranks that do the same work.
        is_ring = _is_named(groups, _CONTEXT_GROUP)
        is_ring |= np.bincount(rows.group, 1 - rows.is_mutual, groups.length) == 0
        rings = components(count, waits.member[is_ring[waits.group]], waits.peer[is_ring[waits.group]])
        out.write(working.ring_times, **_ring_times(rows.take(is_ring[rows.group]), rings))
        edges, rows = waits.take(~is_ring[waits.group]), rows.take(~is_ring[rows.group])
        pipeline = components(count, edges.member, edges.peer)
        spans = _spans_stages(lanes, stated, pipeline, groups.length)
        first = _first_transfers(rows)
        if world.size > count and (rows.pattern == Pattern.RECEIVE).any():
            # With links of the chain absent, other signs must do: a group is the whole job, only some of its ranks
            # begin by sending, or two of them hand over to the same absent rank.
            begins = np.full(count, NULL)
            begins[first.member] = first.direction
            spans |= (groups["size"] == world.size) & bool(world.is_stated)
            spans |= _spans_stages(lanes, begins, _across_gaps(rows, pipeline), groups.length)
        # Where ranks have no other group, sends may as well be a ring or a halo, and this group is all the evidence.
        every = view.columns(working.lanes, "member", "group")
        lacks_members = np.bincount(every.group, minlength=groups.length) < groups["size"]
        is_own = ~spans & (lacks_members | np.isin(np.arange(groups.length), lanes.group))
        has_own = np.isin(lanes.member, every.member[is_own[every.group]])
        is_spanning = spans & (np.bincount(lanes.group[~has_own], minlength=groups.length) == 0)
        out.write(working.spanning_groups, group=np.flatnonzero(is_spanning))

        alike = _joined(lanes.take(~spans[lanes.group]), rings)
        stage = np.where(stated == NULL, _stages_by_first_receive(first, pipeline, alike), stated)
        if (stage == NULL).all() and world.size <= count and _is_one_way(rows):
            stage = np.where(np.isin(np.arange(count), edges.member), occurrence([pipeline], np.arange(count)), NULL)
            if (stage != stage[alike]).any():
                stage[:] = NULL  # ranks that share their work cannot be in different stages
        if stage.max(initial=0) < 1 and not rows.length:
            stage[:] = NULL
        out.write(working.places, peer_set=_joined(lanes.take(~is_spanning[lanes.group]), rings), stage=stage)


def _is_named(groups: Frame, pattern: re.Pattern[str]) -> Mask:
    return np.array([bool(pattern.fullmatch(name or "")) for name in groups.name], bool)


def _stated_stages(view: JobView, groups: Frame) -> Ints:
    """From the metadata, or as the rank's number in the group that the framework calls the pipeline."""
    stated, said = view.column(working.members, "stated_stage"), view.columns(working.memberships)
    said = said.take((_is_named(groups, _PIPELINE_GROUP) & (groups["size"] > 1))[said.group])
    said = said.take(stated[said.member] == NULL)
    stated[said.member] = said.number
    return stated


def _waits_by_peer(rows: Frame, groups: Frame, member_count: int) -> Frame:
    """Exposed time in sends and receives. Where the peer is unknown, any rank of a small group may be the one."""
    is_unstated = (rows.peer_rank == NULL) & (rows.peer_number == NULL)
    sums = group_by(rows.group, rows.period, rows.peer, is_unstated.astype(np.int64))
    waits = Frame(rows.only("member", "group", "period", "peer").take(sums.first), exposed_ns=sums.sum(rows.exposed_ns))
    found = [waits.take(waits.peer != NULL)]
    unknown = waits.take((waits.peer == NULL) & is_unstated[sums.first] & groups.group_id.astype(bool)[waits.group])
    for own in map(unknown.take, split_by(unknown.group)):
        members = np.unique(waits.member[waits.group == own.group[0]])
        if len(members) == 2 or len(members) < min(member_count, _LARGEST_PIPELINE):
            found += [Frame(own, peer=np.full(own.length, peer)).take(own.member != peer) for peer in members]
    return Frame.concatenate(found)


def _spans_stages(lanes: Frame, stated: Ints, pipeline: Ints, group_count: int) -> Mask:
    """For each group, whether it has members of two stated stages, or two members of one pipeline."""

    def distinct(own: Frame, values: Ints) -> Ints:
        return np.bincount(own.group[group_by(own.group, values[own.member]).first], minlength=group_count)

    spans: Mask = distinct(lanes, pipeline) < np.bincount(lanes.group, minlength=group_count)
    spans |= distinct(lanes.take(stated[lanes.member] != NULL), stated) > 1
    return spans


def _ring_times(rows: Frame, rings: Ints) -> Frame:
    """Each member's first exchange is left out, since ranks start profiling at different times."""
    ops = rows.take(run_starts(rows.launch))
    ops = ops.take(~run_starts(ops.member))
    sums = group_by(ops.group, ops.period)
    times = Frame(ops.only("group", "period"), ring=rings[ops.member]).take(sums.first)
    return Frame(times, count=sums.sizes(), exposed_ns=sums.sum(ops.exposed_ns))


def _joined(lanes: Frame, rings: Ints) -> Ints:
    """For each member, the lowest member that these lanes' groups and the rings join it with."""
    groups = group_by(lanes.group)
    return components(len(rings), rings[lanes.member], rings[lanes.member[groups.first]][groups.of_row])[rings]


def _across_gaps(rows: Frame, pipeline: Ints) -> Ints:
    """The pipelines, with those pieces joined that have an absent neighbour in common."""
    cut = rows.take((rows.peer == NULL) & (rows.peer_rank != NULL))
    absent = group_by(cut.peer_rank)
    own = pipeline[cut.member]
    return components(len(pipeline), own, own[absent.first][absent.of_row])[pipeline]


def _first_transfers(rows: Frame) -> Frame:
    outside = (rows.index_id == NULL).astype(np.int64)
    order = order_by(rows.member, outside, rows.launch, -rows.direction)  # of one batch, the receive
    return rows.take(order[run_starts(rows.member[order])])


def _stages_by_first_receive(first: Frame, pipeline: Ints, alike: Ints) -> Ints:
    """A step's first transfer is a send in the first stage, and a receive from the stage before in every other.

    A rank that receives from an absent one is in the stage of the ranks that are `alike`.
    """
    stage, source = np.full(len(pipeline), NULL), np.full(len(pipeline), NULL)
    stage[first.member[first.direction == Pattern.SEND]] = 0
    source[first.member] = np.where(first.direction == Pattern.RECEIVE, first.peer, NULL)
    peers, is_cut_off = group_by(alike), np.isin(np.arange(len(stage)), first.member) & (source == NULL)
    while True:
        found = np.where(pick(stage, source) == NULL, NULL, pick(stage, source) + 1)
        found = np.where(is_cut_off, peers.max(stage)[peers.of_row], found)
        if not (is_next := (stage == NULL) & (found > 0)).any():
            break
        stage[is_next] = found[is_next]
    pipelines, places = group_by(pipeline), group_by(pipeline, stage)
    is_chain = (pipelines.min(stage) != NULL) & (pipelines.max(places.sizes()[places.of_row]) == 1)
    return np.where(is_chain[pipelines.of_row], stage, NULL)


def _is_one_way(rows: Frame) -> bool:
    """True if the ranks wait in receives, and not all of them send and receive in equal measure as in a ring."""
    sends = np.bincount(rows.member[rows.direction == Pattern.SEND])
    is_ring = (rows.direction != NULL).all() and len(np.unique(sends[sends > 0])) == 1 and np.count_nonzero(sends) > 2
    is_batched_ring = (rows.direction != NULL).all() and 2 * len(np.unique(rows.launch)) <= rows.length
    return bool((rows.pattern == Pattern.RECEIVE).any() and not is_ring and not is_batched_ring)
