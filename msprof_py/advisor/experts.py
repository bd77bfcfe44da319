"""How evenly the ranks of a job are loaded in each MoE layer."""

from typing import NamedTuple

import numpy as np

from msprof_py.advisor.case import Case
from msprof_py.arrays import Array, Frame, Mask, encode, group_by
from msprof_py.vocabulary.kernel_names import exchanges_tokens
from msprof_py.vocabulary.model_parts import Block


class ExpertLoad(NamedTuple):
    visits: Frame
    """A row for each rank, step, pass and layer: rank, layer, time_ns, and the peers' mean_ns and most_ns."""
    tasks: Mask
    evened: Array
    """For each of the replay's tasks, the factor that would give every rank the mean."""


def expert_load(case: Case) -> ExpertLoad | None:
    if not case.can_replay or len(case.replay.rank_ids) < 2:
        return None
    tasks = case.replay.tasks
    names = group_by(encode(tasks.name))
    may_wait = np.array(list(map(exchanges_tokens, tasks.name[names.first])), bool)[names.of_row]
    chosen = (tasks.block == Block.MOE) & (tasks.category == "compute") & ~may_wait
    if not chosen.any():
        return None
    own = tasks.take(chosen)
    rows = group_by(own.rank, own.step, own.model_pass, own.layer)
    visits = Frame(
        own.only("rank", "peer_set", "step", "model_pass", "layer").take(rows.first), time_ns=rows.sum(own.work_ns)
    )
    peers = group_by(visits.peer_set, visits.step, visits.model_pass, visits.layer)
    visits.update(
        mean_ns=(peers.sum(visits.time_ns) / peers.sizes())[peers.of_row],
        most_ns=peers.max(visits.time_ns)[peers.of_row],
    )
    evened = np.ones(tasks.length)
    evened[chosen] = (visits.mean_ns / np.maximum(visits.time_ns, 1))[rows.of_row]
    return ExpertLoad(visits, chosen, evened)


def has_only_hot_experts(case: Case, rank_id: int) -> bool:
    """True if the rank computes longer than its peers in the experts alone. A slow device is slow in all."""
    if not (load := case.once(expert_load)) or rank_id not in load.visits.rank:
        return False
    tasks, own = case.replay.tasks, load.visits.take(load.visits.rank == rank_id)
    others = (tasks.category == "compute") & ~load.tasks & (tasks.peer_set == own.peer_set[0])
    usual_ns = tasks.work_ns[others].sum() / max(len(np.unique(tasks.rank[others])), 1)
    slower = tasks.work_ns[others & (tasks.rank == rank_id)].sum() / usual_ns - 1 if usual_ns else np.inf
    return bool(own.time_ns.sum() / max(own.mean_ns.sum(), 1) - 1 > 4 * max(slower, 0.01))
