"""Storing and reading which ops of different ranks are one collective, or a send and its receive."""

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, run_starts
from msprof_py.store.view_model import DatabaseView

_OPS_PER_BLOCK = 4096


def pack_matches(op_ids: Ints, match_ids: Ints) -> Frame:
    """One rank's rows of `match_blocks`. A row for each op would be most of the file, and of the time to write it."""
    order = np.argsort(op_ids)
    op_ids, match_ids = op_ids[order], match_ids[order]
    starts = np.flatnonzero(run_starts(op_ids // _OPS_PER_BLOCK))
    texts = []
    for ops, matches in zip(np.split(op_ids, starts)[1:], np.split(match_ids, starts)[1:], strict=True):
        block = np.full(ops[-1] - ops[0] + 1, NULL)
        block[ops - ops[0]] = matches
        texts.append(msgspec.json.encode(block.tolist()).decode())
    return Frame(first_op_id=op_ids[starts], match_ids=np.array(texts, object))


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
