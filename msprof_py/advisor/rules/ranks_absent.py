"""Rules on ranks that were not captured. Each of HCCL's `Notify_Wait` tasks names the peer that it waits for."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msprof_py.advisor import Case, Finding, rule
from msprof_py.advisor.ops import Ops
from msprof_py.arrays import Frame, Mask, encode, find, group_by, order_by, run_starts
from msprof_py.arrays.intervals import covered
from msprof_py.cluster.stragglers import THRESHOLD
from msprof_py.results.communication import first_ops, group_member, peer_waits
from msprof_py.results.layout import is_size_stated
from msprof_py.units import counted, duration, shortened
from msprof_py.vocabulary.ranks import RankList

_MOST_RANKS_ASKED = 8
_LARGEST_CONTROL_MESSAGE = 1024
_WITHIN_A_STAGE = re.compile(r"dp|tp|cp|ep|data|tensor|expert|context", re.IGNORECASE)


class Awaited(NamedTuple):
    """A peer that the captured ranks wait for longer than for any other."""

    name: str
    rank_id: int | None
    waiters: RankList
    collectives: int
    later_ns: int
    """In a typical step, how much sooner the collectives would have begun if it had come with the others."""
    first_ns: int
    """The wait in the group's first collective."""
    is_direct: bool
    """True if the ranks hear from every member, so that the one they hear from last is the one that came last."""


@rule(brief=True, needs_steps=False)
def absent_ranks(case: Case) -> Iterator[Finding]:
    job = case.job
    if not (missing := RankList.parse(job.missing_ranks)) or not job.all_ranks:
        return
    size = f"{job.world_size:,}" if is_size_stated(job) else f"at least {job.world_size:,}"
    text = f"The job has {size} ranks, and there is no profile of {missing.in_words()}."
    remedy = "To compare the ranks, put all their profiles in one folder and run `batch` on it."
    peer = _most_awaited(case) if case.can_replay else None
    least_ns = THRESHOLD * case.step_ns
    if peer and peer.later_ns >= least_ns and peer.is_direct and peer.collectives > 1:
        yield _straggler(case, peer)
    elif peer and peer.later_ns >= least_ns:
        text += f" {_waits(peer).capitalize()} {duration(peer.later_ns)} {case.a_step} for {peer.name}."
        text += (
            " That is one collective, too few to call it a straggler."
            if peer.is_direct
            else " That is only a neighbour in a ring or tree, which may itself be waiting for any other rank."
        )
    elif peer and peer.first_ns >= least_ns:
        text += (
            f" In the first collective {_waits(peer)} {duration(peer.first_ns)} for {peer.name}, which may only have "
            "started its profiler later."
        )
    else:
        text += " A slow rank among them would show here only as long collectives."
    if case.brief:
        remedy += " On Ascend, `advise` says whom the captured ranks wait for."
    yield Finding("missing_ranks", text, remedy, evidence={"missing": shortened(str(missing), 200)}, section="ranks")


def _waits(peer: Awaited) -> str:
    return f"{peer.waiters.in_words()} wait{'s' * (len(peer.waiters) == 1)}"


def _straggler(case: Case, peer: Awaited) -> Finding:
    text = (
        f"{_waits(peer).capitalize()} {duration(peer.later_ns)} {case.a_step} for {peer.name}, which was not captured. "
        f"It is the last to arrive in {counted(peer.collectives, 'collective')}."
    )
    if peer.first_ns >= THRESHOLD * case.step_ns:
        text += (
            f" The wait for it in the first collective, another {duration(peer.first_ns)}, is not counted, because its "
            "profiler may only have started later."
        )
    if len(set(Ops.of(case).rows.group_id)) > 1:
        text += " It may itself be held up in another of its groups."
    return Finding(
        "straggler",
        text,
        f"Fetch the profile of {peer.name}, put it beside these, and run `batch` to see why it is late.",
        peer.later_ns,
        ranks=[] if peer.rank_id is None else [peer.rank_id],
        evidence={"wait_ns": peer.later_ns, "first_collective_wait_ns": peer.first_ns},
        section="timeline",
    )


def _most_awaited(case: Case) -> Awaited | None:
    ops = Ops.of(case)
    chosen = ~ops.rows.is_pairwise & _stays_in_its_stage(case, ops)
    if case.platform == "ascend" and chosen.any() and not ops.rows.has_tasks.any():
        case.cannot_see("To see which rank a collective waits for, capture at profiler level 1 and keep the timeline.")
    chosen &= ops.rows.has_tasks > 0
    ranks = np.unique(ops.rows.rank[chosen])
    asked = ranks[:: -(-len(ranks) // _MOST_RANKS_ASKED) or 1].tolist()
    if not asked:
        return None
    waits = Frame.concatenate([_last_peers(ops, chosen & (ops.rows.rank == rank), rank) for rank in asked])
    peers, captured = group_by(encode(waits.group_id), waits.peer), {rank.rank_id for rank in case.job.all_ranks}
    found = []
    for number in np.argsort(-peers.sum(waits.margin_ns))[:_MOST_RANKS_ASKED]:
        own = waits.take(peers.of_row == number)
        peer = _describe(case, own, waits.take(waits.group_id == own.group_id[0]))
        found += [peer] * (peer.rank_id not in captured)
    return max(
        found, key=lambda peer: (peer.later_ns >= THRESHOLD * case.step_ns, peer.later_ns + peer.first_ns), default=None
    )


def _stays_in_its_stage(case: Case, ops: Ops) -> Mask:
    """In a pipeline, a wait for another stage is a bubble. Such groups carry a few scalars, or one op a step."""
    rows = ops.rows
    if case.job.parallel_mode != "pipeline_parallel":
        return np.ones(rows.length, bool)
    is_large, lanes = rows.bytes > _LARGEST_CONTROL_MESSAGE, group_by(rows.rank, rows.step, encode(rows.group_id))
    is_named = np.array([bool(_WITHIN_A_STAGE.match(name or "")) for name in ops.by_group("name")], bool)
    is_busy = is_large & (lanes.sum(is_large.astype(np.int64))[lanes.of_row] > 1)
    stays: Mask = (is_named | is_busy) & (ops.by_group("spans_stages") == 0)
    return stays


def _last_peers(ops: Ops, chosen: Mask, rank_id: int) -> Frame:
    """For each op, the peer that it waited for longest, and by how much that wait outlasted those for the others."""
    own, rank = ops.rows.take(chosen), ops.ranks[rank_id]
    own = own.take(np.argsort(own.op_id))
    waits = peer_waits(rank, own.op_id)
    waits = waits.take(np.isin(waits.op_id, own.op_id))
    waits = waits.take(order_by(waits.op_id, then=-waits.wait_ns))
    is_longest = run_starts(waits.op_id)
    runner_up = np.where(np.append(is_longest[1:], True)[: waits.length], 0, np.roll(waits.wait_ns, -1))[is_longest]
    heard, last = group_by(waits.op_id).sizes(), waits.take(is_longest)
    own = own.take(find(own.op_id, last.op_id))
    end = ops.laid_out(own.rank, own.end_ns)
    start = ops.laid_out(own.rank, own.start_ns)
    exposed = end - start - covered(ops.compute, start, end)
    return Frame(
        own.only("rank", "step", "group_id"),
        **last.only("peer", "wait_ns"),
        margin_ns=np.minimum(last.wait_ns - runner_up, exposed),
        is_first=np.isin(own.op_id, first_ops(rank)),
        is_direct=heard >= own["size"] - 1,
    )


def _describe(case: Case, own: Frame, whole_group: Frame) -> Awaited:
    """`own` are the ops of the group that waited longest for one peer."""
    group_id, number = own.group_id[0], int(own.peer[0])
    steps = group_by(whole_group.rank, whole_group.step)
    by_step = steps.sum(whole_group.margin_ns * ((whole_group.peer == number) & ~whole_group.is_first))
    # A peer that is late in only some steps takes turns with the others.
    later_ns = min(np.median(by_step), 2 * np.quantile(by_step, 0.25, method="lower"))
    rank_id, waiters = group_member(case.job, group_id, number), np.unique(own.rank)
    return Awaited(
        f"member {number} of group {shortened(str(group_id))}" if rank_id is None else f"rank {rank_id}",
        rank_id,
        RankList.of(waiters.tolist()),
        round(np.count_nonzero(own.margin_ns >= 0.02 * own.margin_ns[~own.is_first].max(initial=0)) / len(waiters)),
        int(later_ns),
        int(own.wait_ns[own.is_first].sum() / max(np.count_nonzero(own.is_first), 1)),
        bool(own.margin_ns[own.is_direct].sum() >= own.margin_ns.sum() / 2),
    )
