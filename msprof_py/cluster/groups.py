"""The size of the job, and who is in each of its groups, captured or not."""

from collections.abc import Sequence

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, find, group_by, split_by
from msprof_py.cluster import working
from msprof_py.cluster.numbering import Rank
from msprof_py.cluster.stage import JobStage, JobView
from msprof_py.store.schema import cluster
from msprof_py.store.writer import Writer

_LARGEST_WORLD = 2**20
"""In a larger job, ranks that were not captured are not worked out one by one."""


class Groups(JobStage):
    reads = (working.members, working.groups, working.memberships, working.listed_ranks, working.hand_overs)
    writes = (working.world, working.group_facts, working.roster, cluster.communication_groups, cluster.group_members)

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self._ranks = ranks

    def calculate(self, view: JobView, out: Writer) -> None:
        rank_ids, groups = view.column(working.members, "rank_id"), view.columns(working.groups)
        said, listed = view.columns(working.memberships), view.columns(working.listed_ranks)
        numbered = Frame(said.only("group", "number"), rank_id=rank_ids[said.member]).take(said.number != NULL)
        known = Frame.concatenate([listed, numbered])
        known = known.take(group_by(known.group, known.number).first)

        stated_size, captured = np.full(groups.length, NULL), np.bincount(said.group, minlength=groups.length)
        np.maximum.at(stated_size, said.group, said.stated_size)
        size = np.maximum(stated_size, captured)
        np.maximum.at(size, np.append(said.group, known.group), np.append(said.highest_number, known.number) + 1)
        names = np.full(groups.length, None)
        names[said.group[said.name.astype(bool)]] = said.name[said.name.astype(bool)]
        is_named = groups.group_id.astype(bool)

        stated_world = max(rank.world_size for rank in self._ranks)
        claimed = [rank.rank_id for rank in self._ranks if rank.rank_id and rank.rank_source == "metadata"]
        mentioned = np.concatenate([known.rank_id, view.column(working.hand_overs, "peer_rank"), claimed])
        sizes = np.where(size > captured, size, stated_size)  # the number of files alone says nothing
        world = max(stated_world, int(mentioned.max(initial=NULL)) + 1, int(sizes.max(initial=0)))
        out.write(working.world, size=world, is_stated=world == stated_world > 0)

        is_guess = np.zeros(groups.length, bool)
        for group in np.flatnonzero(~is_named & (stated_size == NULL)).tolist():
            inside = np.isin(said.member, said.member[said.group == group])
            shared = np.bincount(said.group[inside], minlength=groups.length)
            divides = (shared > 1) & (shared < captured[group])
            divides |= bool(groups.is_whole_job[group]) & (size > 1) & (size < max(world, len(rank_ids)))
            is_guess[group] = (divides & is_named).any()
        out.write(working.group_facts, name=names, stated_size=stated_size, size=size, is_guess=is_guess)
        member = find(rank_ids, known.rank_id)
        out.write(working.roster, **Frame(known.only("group", "number"), member=member).take(member != NULL))

        # One rank's groups of 8 and of 16 do not show how large the job is, nor that either group is all of it.
        is_sure = (world == stated_world) | (np.count_nonzero(is_named) == 1) | (captured > 1)
        is_open = is_named & is_sure & (np.bincount(known.group, minlength=groups.length) < size)
        if world <= _LARGEST_WORLD and is_open.any():
            absent, open_ones = np.setdiff1d(np.arange(world), rank_ids), known.take(is_open[known.group])
            found = [_by_elimination(open_ones.take(rows), size, absent) for rows in split_by(open_ones.group)]
            known = Frame.concatenate([known, *found])
        known = known.take(is_named[known.group])
        out.write(
            cluster.group_members, group_id=groups.group_id[known.group], group_rank=known.number, rank_id=known.rank_id
        )
        facts = Frame(group_id=groups.group_id, name=names, size=size, captured=captured)
        out.write(cluster.communication_groups, **facts.take(is_named))


def _by_elimination(known: Frame, sizes: Ints, absent: Ints) -> Frame:
    """The other members of one group. A group numbers its ranks in rising order, so where two known members have
    as many free numbers between them as the job has absent ranks between them, those ranks have those numbers.
    """
    group = known.group[0]
    numbers = np.concatenate([[NULL], known.number, [sizes[group]]])
    below = np.concatenate([[0], np.searchsorted(absent, known.rank_id), [len(absent)]])
    above = np.concatenate([[0], np.searchsorted(absent, known.rank_id, "right")])
    free = np.diff(numbers) - 1
    free[(free != below[1:] - above) | (np.diff(known.rank_id) < 0).any()] = 0
    gap = np.repeat(np.arange(len(free)), free)
    within = np.arange(len(gap)) - (np.cumsum(free) - free)[gap]
    return Frame(group=np.full(len(gap), group), number=numbers[gap] + 1 + within, rank_id=absent[above[gap] + within])
