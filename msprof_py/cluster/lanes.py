"""Sorting the ops that were read into lanes of collectives, and into sends and receives."""

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, encode, group_by, match, order_by, rank_in_run, run_starts
from msprof_py.cluster import working
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.op_types import Pattern, direction_of, pattern_of, plain_type

_PIPELINE_NEIGHBOURS = 2
_LONGEST_SEQUENCE = 2**31


class Lanes:
    """Writes the ops of one block of ranks after another, and keeps the row numbers going."""

    writes = (working.kinds, working.lanes, working.ops, working.hand_overs)

    def __init__(self) -> None:
        self._kinds: dict[str | None, int] = {}
        self._op_count = self._launch_count = 0

    def classify(self, ops: Frame, op_peers: Frame) -> Frame:
        """Give each op its `kind` and `pattern`, and each row of `op_peers` its `op`."""
        kinds = [self._kinds.setdefault(name, len(self._kinds)) for name in ops.pop("op_type").tolist()]
        ops["kind"] = np.array(kinds, np.int64)
        ops["pattern"] = np.array([pattern_of(name) for name in self._kinds], np.int64)[ops.kind]
        op_peers["op"] = match([ops.member, ops.op_id], [op_peers.member, op_peers.op_id])
        # A batch with a receive in it waits for a neighbouring stage, unless it has too many peers for a pipeline.
        known = op_peers.take(op_peers.op != NULL)
        peer_count = np.bincount(known.op[group_by(known.op, known.rank_id).first], minlength=ops.length)
        sends, receives = (
            np.bincount(known.op[known.direction == way], minlength=ops.length) > 0 for way in ("send", "recv")
        )
        ops.pattern[(ops.pattern == Pattern.EXCHANGE) & receives & (peer_count <= _PIPELINE_NEIGHBOURS)] = (
            Pattern.RECEIVE
        )
        # A pipeline has to fill and drain, so some of its ops only send or only receive. A ring's never do.
        pairwise = np.flatnonzero(ops.pattern >= Pattern.SEND)
        lanes = group_by(ops.member[pairwise], ops.group[pairwise])
        ops["is_mutual"] = np.zeros(ops.length, np.int64)
        ops.is_mutual[pairwise] = lanes.min((sends & receives)[pairwise].astype(np.int64))[lanes.of_row]
        ops.pattern[ops.is_mutual > 0] = Pattern.EXCHANGE
        return ops

    def write(self, ops: Frame, op_peers: Frame, origin_ns: Ints, has_seq: Mask, out: Writer) -> None:
        """`ops` are by member and time. `has_seq` tells, by member, whether its source can record PyTorch's `Seq`."""
        self._write_hand_overs(ops, op_peers, out)
        ops = ops.take(order_by(ops.member, ops.group))
        ops["lane"] = np.cumsum(run_starts(ops.member, ops.group)) - 1
        ops["position"], ops["has_shared_numbers"] = _positions(ops, has_seq[ops.member])
        ops = ops.take(ops.pattern < Pattern.SEND)
        ops = ops.take(order_by(ops.lane, ops.position))
        lanes = group_by(ops.lane)
        first = ops.take(lanes.first)
        out.write(
            working.lanes,
            **first.only("member", "group", "has_shared_numbers"),
            first_op=lanes.first + self._op_count,
            count=lanes.sizes(),
            lead_ns=first.start_ns - origin_ns[first.member],
        )
        types = encode(np.array(["", *map(plain_type, self._kinds)], object))[1:] - 1  # an unknown type is NULL
        out.write(
            working.ops,
            **ops.only("kind", "period", "op_id", "bytes", "end_ns", "exposed_ns"),
            position=ops.position - np.where(first.has_shared_numbers, 0, first.position)[lanes.of_row],
            type=types[ops.kind],
            size=np.where(ops.pattern == Pattern.EVEN, np.where(ops.bytes == NULL, ops.elements, ops.bytes), NULL),
            duration_ns=ops.end_ns - ops.start_ns,
        )
        self._op_count += ops.length

    def _write_hand_overs(self, ops: Frame, op_peers: Frame, out: Writer) -> None:
        is_pairwise = ops.pattern >= Pattern.SEND
        listed = op_peers.take(np.append(is_pairwise, False)[op_peers.op])
        plain = np.flatnonzero(is_pairwise & (np.bincount(listed.op, minlength=ops.length) == 0))
        by_kind = np.array([direction_of(name) for name in self._kinds], np.int64)
        rows = Frame(
            op=np.append(plain, listed.op),
            direction=np.append(
                by_kind[ops.kind[plain]], np.where(listed.direction == "recv", Pattern.RECEIVE, Pattern.SEND)
            ),
            peer_rank=np.append(np.full(len(plain), NULL), listed.rank_id),
        )
        rows = rows.take(order_by(rows.op))
        op = rows.pop("op")
        shared = ops.only("member", "group", "period", "op_id", "pattern", "peer_number", "index_id", "exposed_ns")
        rows["is_mutual"] = ops.is_mutual[op]
        out.write(working.hand_overs, **shared.take(op), **rows, launch=op + self._launch_count)
        self._launch_count += ops.length

    def finish(self, out: Writer) -> None:
        out.write(working.kinds, op_type=list(self._kinds))


def _positions(ops: Frame, has_seq: Mask) -> tuple[Array, Mask]:
    """Each op's place among its lane's collectives, and whether that number is the same on every rank.

    PyTorch's `Seq` counts a group's collectives from the start of the job. Other sources count from the start of the
    capture, and count sends and receives too, which differ from rank to rank and so are taken out again.
    """
    lanes, is_pairwise = group_by(ops.lane), ops.pattern >= Pattern.SEND
    lowest, highest = lanes.min(ops.sequence)[ops.lane], lanes.max(ops.sequence)[ops.lane]
    unnumbered = lanes.sum(((ops.sequence == NULL) & ~is_pairwise).astype(np.int64))[ops.lane] > 0
    is_seq = has_seq & ~unnumbered & (lanes.sum((ops.sequence == 0).astype(np.int64))[ops.lane] == 0)
    counted = ~(is_seq & is_pairwise)
    same = group_by(ops.lane, ops.sequence, counted.astype(np.int64))
    repeats = lanes.max(np.where(counted, same.sizes()[same.of_row], 1))[ops.lane] > 1
    is_seq &= ~repeats
    is_numbered = ~repeats & (lowest != NULL) & (highest - lowest < _LONGEST_SEQUENCE)
    number = np.where(is_seq | is_numbered, ops.sequence, rank_in_run(run_starts(ops.lane)))
    order = order_by(ops.lane, number)
    earlier_pairwise = np.empty(ops.length, np.int64)
    earlier_pairwise[order] = np.cumsum(is_pairwise[order])
    return np.where(is_seq, number, number - earlier_pairwise), is_seq
