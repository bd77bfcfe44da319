"""What the rules on ranks share: telling a rank that is always late from ranks that are late in turn."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from msprof_py.advisor import MINOR_SHARE, Case, Finding
from msprof_py.advisor.experts import has_only_hot_experts
from msprof_py.advisor.ops import Ops
from msprof_py.analysis.replay import Change, MendRank
from msprof_py.analysis.replay.trust import MOST_ERROR
from msprof_py.arrays import Frame, order_by, run_starts
from msprof_py.cluster.stragglers import THRESHOLD, Straggler
from msprof_py.results import layout
from msprof_py.results.across_ranks import SlowLink, kernel_counts, slow_links, stragglers

BACKWARD_KERNEL = r"Grad(?!ient)|(?i:backward|backprop|bwd|[wd]grad)"
IMBALANCES = {
    "straggler": "the straggler",
    "uneven_stages": "the uneven stages",
    "uneven_experts": "the uneven experts",
    "uneven_batches": "the uneven batches",
    "scattered_pauses": "the pauses",
}
"""The findings on ranks that wait for each other, and what a sentence calls each."""
ENOUGH_TURNS = 3
"""Fewer steps than this cannot show whether ranks take turns."""


def main_imbalance(case: Case) -> Finding | None:
    """The finding so far that best explains why ranks wait for each other."""
    found = [finding for finding in case.earlier.findings if finding.code in IMBALANCES]
    found = [each for each in found if each.saving_ns is None or each.saving_ns >= MINOR_SHARE * case.step_ns]
    return max(found, key=lambda finding: finding.saving_ns or 0, default=None)


def lacks_ranks(case: Case) -> bool:
    """True if some ranks have no profile, or `batch` was told to leave them out."""
    return bool(case.job.missing_ranks) or len(case.job.all_ranks) < (case.job.world_size or 0)


def turns(delays: Frame, cause: str) -> Frame:
    """The rank that held up each step with too much of `kernels` or `idle`. Empty unless the ranks take turns."""
    excess, other = delays[f"{cause}_ns"], delays.idle_ns if cause == "kernels" else delays.kernels_ns
    late = Frame(delays, cost_ns=np.minimum(delays.delay_ns, excess))
    late = late.take((late.cost_ns >= THRESHOLD * late.period_ns) & (excess > other))
    late = late.take(order_by(late.step, then=-late.cost_ns))
    late = late.take(run_starts(late.step))
    most = max(Counter(late.rank_id.tolist()).values(), default=0)
    return late if late.length >= ENOUGH_TURNS and 3 * most <= 2 * late.length else late.take(slice(0))


def late_steps(delays: Frame, rank_id: int) -> tuple[int, int]:
    """In how many steps the rank held its peers up, and how many steps it has."""
    own = delays.take(delays.rank_id == rank_id)
    return int(np.count_nonzero(own.delay_ns >= THRESHOLD / 2 * own.period_ns)), own.length


def true_stragglers(case: Case) -> list[Straggler]:
    """The stragglers, without those that only took their turn, and those whose stage simply has more work."""
    found = stragglers(case.job)
    if not found:
        return []
    delays, stages = layout.step_delays(case.job), layout.stages(case.job)
    in_turn = {cause for cause in ("kernels", "idle") if turns(delays, cause).length}

    def took_its_turn(rank: Straggler) -> bool:
        own = delays.take(delays.rank_id == rank.rank_id)
        slower = int(np.count_nonzero(own.get(f"{rank.cause}_ns", 0) >= THRESHOLD * own.period_ns))
        return rank.cause in in_turn and 6 * slower <= 5 * own.length

    def has_more_work(rank: Straggler) -> bool:
        stage = stages[rank.rank_id]
        if rank.cause == "kernels" and has_only_hot_experts(case, rank.rank_id):
            return True
        if rank.cause != "kernels" or stage is None or Counter(stages.values())[stage] > 1:
            return False
        counts = kernel_counts(case.job)
        is_last = stage == max(stage or 0 for stage in stages.values())
        return is_last or counts.get(rank.rank_id, 0) > 1.02 * float(np.median(list(counts.values()) or [0]))

    return [rank for rank in found if not took_its_turn(rank) and not has_more_work(rank)]


def mending(case: Case, ranks: Sequence[Straggler]) -> list[Change]:
    """The changes that make these ranks like their peers, as far as the replay holds them."""
    if not case.can_replay:
        return []
    sampled = case.replay.rank_ids
    sets = {rank: peers for rank, peers in layout.peer_sets(case.job).items() if rank in sampled}
    sizes, senders = Counter(sets.values()), {rank.rank_id for rank in ranks if rank.cause == "link"}
    others = [rank.rank_id for rank in ranks if rank.cause != "link" and rank.rank_id in sets]
    changes: list[Change] = [MendRank(rank) for rank in others if sizes[sets[rank]] > 1]
    return changes + faster_links(case, [link for link in slow_links(case.job) if link.src_rank in senders])


def faster_links(case: Case, links: Sequence[SlowLink]) -> list[Change]:
    """A collective goes at the pace of its slowest link, so it gains what that link loses, and no more."""
    if not links or not case.can_replay:
        return []
    ops = Ops.of(case)
    share = np.zeros(ops.rows.length)
    for link in links:
        slower = 1 - link.bandwidth_gbps / link.typical_gbps
        if (group := ops.groups.get(link.group_id)) and group.transfer_ns:
            slower = min(slower, slower * link.bytes / link.bandwidth_gbps / group.transfer_ns)
        own = (ops.rows.rank == link.src_rank) & (ops.rows.group_id == link.group_id)
        share[own] = np.maximum(share[own], slower)
    return [ops.shortened(share > 0, share)] if share.any() else []


def gain_after_mending(case: Case, *fix: Change) -> int | None:
    """A slow rank also makes its stage and its batches look uneven, so those gains are counted on top of mending it."""
    first = mending(case, true_stragglers(case))
    before, after = case.gain(*first), case.gain(*first, *fix)
    if before is None or after is None or ends_in_absent_ranks(case, *first, *fix):
        return None
    return max(after - before, 0)


def ends_in_absent_ranks(case: Case, *fix: Change) -> bool:
    """True if the fix leaves the step held up by waits for absent ranks, which it might well shorten too."""
    before, after = (case.replay.unseen_ns(*changes, with_idle=True) for changes in ((), fix))
    return after - before > MOST_ERROR * case.step_ns
