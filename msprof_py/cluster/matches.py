"""Storing and reading which ops of different ranks are one collective, or a send and its receive."""

from collections.abc import Iterator
from itertools import pairwise

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, distinct
from msprof_py.cluster import working
from msprof_py.cluster.stage import JobStage, JobView
from msprof_py.store.schema import cluster
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import Writer

_OPS_PER_BLOCK = 4096


class SaveMatches(JobStage):
    """A row for each op would be most of the file, and of the time to write it. So a row holds a list of them."""

    reads = (working.members, working.lanes, working.ops, working.op_matches, working.hand_overs, working.peers)
    writes = (cluster.match_blocks,)

    def calculate(self, view: JobView, out: Writer) -> None:
        rank_ids, lanes = view.column(working.members, "rank_id"), view.columns(working.lanes, "member", "count")
        pairs = Frame(view.columns(working.hand_overs, "member", "op_id") | view.columns(working.peers, "match"))
        pair_count = pairs.match.max(initial=NULL) + 1
        members = np.arange(len(rank_ids) + 1)
        op_edges = np.append(0, np.cumsum(lanes["count"]))[np.searchsorted(lanes.member, members)]
        pair_edges = np.searchsorted(pairs.member, members)
        rows = []
        for rank_id, ops, own in zip(rank_ids.tolist(), pairwise(op_edges), pairwise(pair_edges), strict=True):
            collectives = view.rows(working.op_matches, slice(*ops)).match
            op_ids = np.append(view.rows(working.ops, slice(*ops), "op_id").op_id, pairs.op_id[slice(*own)])
            matches = np.append(np.where(collectives == NULL, NULL, collectives + pair_count), pairs.match[slice(*own)])
            kept = (op_ids != NULL) & (matches != NULL)
            rows += [{"rank_id": rank_id, **block} for block in _blocks(op_ids[kept], matches[kept])]
        out.write_rows(cluster.match_blocks, rows)


def _blocks(op_ids: Ints, matches: Ints) -> Iterator[dict[str, object]]:
    for number in distinct(op_ids // _OPS_PER_BLOCK):
        is_inside = op_ids // _OPS_PER_BLOCK == number
        ops = op_ids[is_inside]
        block = np.full(np.ptp(ops) + 1, NULL)
        block[ops - ops.min()] = matches[is_inside]
        yield {"first_op_id": int(ops.min()), "match_ids": msgspec.json.encode(block.tolist()).decode()}


def first_matches(view: DatabaseView, job_id: int, rank_id: int) -> Frame:
    """As `read_matches`, of a rank's first few thousand ops."""
    sql = "SELECT ifnull(min(first_op_id), 0) AS first FROM match_blocks WHERE job_id = :job AND rank_id = :rank"
    first_op = view.query(sql, job=job_id, rank=rank_id)[0]["first"]
    return read_matches(view, job_id, rank_id, first_op, first_op + _OPS_PER_BLOCK - 1)


def read_matches(view: DatabaseView, job_id: int, rank_id: int, first_op: int = 0, last_op: int = 2**62) -> Frame:
    """`op_id` and `match_id` of a rank's matched ops from `first_op` to `last_op`, by `op_id`."""
    blocks = view.query(
        """SELECT first_op_id, match_ids FROM match_blocks
           WHERE job_id = :job AND rank_id = :rank AND first_op_id BETWEEN :low AND :high ORDER BY first_op_id""",
        job=job_id,
        rank=rank_id,
        low=int(first_op) - _OPS_PER_BLOCK,
        high=int(last_op),
    )
    parts = [Frame(op_id=np.empty(0, np.int64), match_id=np.empty(0, np.int64))]
    for block in blocks:
        match_ids = np.array(msgspec.json.decode(block["match_ids"], type=list[int]), np.int64)
        parts.append(Frame(op_id=block["first_op_id"] + np.arange(len(match_ids)), match_id=match_ids))
    found = Frame.concatenate(parts)
    return found.take((found.match_id != NULL) & (found.op_id >= first_op) & (found.op_id <= last_op))
