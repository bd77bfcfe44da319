"""Pairing each send with its receive. Between two ranks, the n-th send meets the n-th receive."""

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, find, group_by, match, occurrence, run_starts
from msprof_py.cluster import working
from msprof_py.cluster.columns import components
from msprof_py.cluster.stage import JobStage, JobView
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.op_types import Pattern


class Pairing(JobStage):
    reads = (working.members, working.groups, working.group_facts, working.roster, working.hand_overs)
    writes = (working.peers,)

    def calculate(self, view: JobView, out: Writer) -> None:
        rows, rank_ids = view.columns(working.hand_overs), view.column(working.members, "rank_id")
        is_named = view.column(working.groups, "group_id").astype(bool)
        rows["peer"] = _peers(rows, view, rank_ids, is_named)
        known = np.flatnonzero((rows.peer != NULL) & (rows.peer != rows.member))
        first, second = (known[side] for side in _pairs(rows.take(known)))
        matches = _matches(rows, first, second)
        out.write(working.peers, peer=rows.peer, match=matches)

        is_op = run_starts(rows.launch)
        message = "These sends and receives could not be paired, though both of their ranks were captured."
        out.inform("unpaired_transfer", "sends and receives", (is_op & (matches == NULL))[known].sum(), message)
        is_anonymous = (rows.pattern == Pattern.EXCHANGE) & ~is_named[rows.group] & (rows.peer_rank == NULL)
        message = (
            "These SendRecv kernels name no group and no peer. They may be pipeline transfers, all-to-alls, or other "
            "collectives that an old NCCL names so. They are not matched, so nobody can be named as late for them."
        )
        out.warn("anonymous_send_recv", "no group", is_anonymous.sum() * (len(rank_ids) > 1), message)


def _peers(rows: Frame, view: JobView, rank_ids: Ints, is_named: Mask) -> Ints:
    """The other side: by its rank, else by its number in the group, else as the only other member of the group."""
    roster = view.columns(working.roster)
    by_number = np.append(roster.member, NULL)[match([roster.group, roster.number], [rows.group, rows.peer_number])]
    sides = rows.take(group_by(rows.group, rows.member).first)
    is_couple = is_named & (np.bincount(sides.group, minlength=len(is_named)) == 2)
    is_couple &= view.column(working.group_facts, "size") == 2
    other = np.bincount(sides.group, sides.member, len(is_named)).astype(np.int64)[rows.group] - rows.member
    by_group = np.where(is_couple[rows.group], other, by_number)
    return np.where(rows.peer_rank == NULL, by_group, find(rank_ids, rows.peer_rank))


def _pairs(rows: Frame) -> tuple[Ints, Ints]:
    """The rows on the two sides of each pair."""
    low, high = np.minimum(rows.member, rows.peer), np.maximum(rows.member, rows.peer)
    couples = group_by(rows.group, low, high)
    # A kernel that both sends and receives does not say which; then the two ranks' kernels meet in their order.
    is_directed = (couples.min(rows.direction) != NULL)[couples.of_row]
    is_first = np.where(is_directed, rows.direction == Pattern.SEND, rows.member == low)
    channel = group_by(couples.of_row, (is_first == (rows.member == low)).astype(np.int64)).of_row
    side, order = is_first.astype(np.int64), np.arange(rows.length)

    def is_balanced(key: Array) -> Mask:
        sums = group_by(key)
        balanced: Mask = (sums.sum(2 * side - 1) == 0)[sums.of_row]
        return balanced

    # Captures that hold the same ops pair from start to end. Others pair within each step that holds the same ops.
    sides = group_by(channel, side)
    first_step = rows.index_id[sides.first][sides.of_row]
    channels = group_by(channel)
    is_whole = is_balanced(channel) & (channels.min(first_step) == channels.max(first_step))[channels.of_row]
    stretch = group_by(channel, np.where(is_whole, 0, rows.index_id)).of_row
    usable = is_balanced(stretch) & (is_whole | (rows.index_id != NULL))
    number = occurrence([stretch, side], order)
    first, second = order[usable & is_first], order[usable & ~is_first]
    return first, second[match([stretch[second], number[second]], [stretch[first], number[first]])]


def _matches(rows: Frame, first: Ints, second: Ints) -> Ints:
    """A number for the ops that pairs join. A batched op joins all its peers, unless that takes in a rank twice."""
    ops = group_by(rows.launch)
    label = components(len(ops.first), ops.of_row[first], ops.of_row[second])
    joined = group_by(label)
    members = np.bincount(joined.of_row[group_by(label, rows.member[ops.first]).first], minlength=len(joined.first))
    is_match = (members > 1) & (members == joined.sizes())
    numbers: Ints = np.where(is_match, np.cumsum(is_match) - 1, NULL)[joined.of_row][ops.of_row]
    return numbers
