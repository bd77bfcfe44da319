"""The tables that the stages of a job hand to each other. They are held in memory and never saved.

A member is a rank that was read. Columns named `member`, `group`, `lane`, `op`, `period` and `kind` hold row numbers
of the table of that name, counted from 0.
"""

from typing import Any

from sqlalchemy import Column

from msprof_py.store.declare import Schema, integer, text

WORKING = Schema("working", application_id=0)


def _rows(*names: str) -> list[Column[Any]]:
    return [integer(name, f"Row of `{name}s`.", null=True) for name in names]


members = WORKING.table(
    "members",
    "The ranks that were read, in the order of their numbers.",
    integer("rank_id", "The rank."),
    integer("stated_stage", "Its pipeline stage, if its metadata or its file's name gives one.", null=True),
)
groups = WORKING.table(
    "groups",
    "The communication groups. Ops that name no group get one for each stated stage and replica.",
    text("group_id", "Identity of the group.", null=True),
    integer("is_whole_job", "1 for the ops with no group of a job that states no stages and no replicas."),
)
memberships = WORKING.table(
    "memberships",
    "What each member says about each of its groups.",
    *_rows("member", "group"),
    text("name", "The framework's name for the group.", null=True),
    integer("number", "The member's number within the group.", null=True),
    integer("stated_size", "Number of ranks in the group.", null=True),
    integer("highest_number", "The highest number within the group that its transfers mention.", null=True),
)
listed_ranks = WORKING.table(
    "listed_ranks",
    "The ranks of the groups whose members a profile lists.",
    *_rows("group"),
    integer("number", "Number within the group."),
    integer("rank_id", "The rank."),
)
periods = WORKING.table(
    "periods",
    "Each step of each member, together with the gap before it.",
    *_rows("member"),
    integer("model_id", "The graph."),
    integer("index_id", "Number of the step."),
    integer("length_ns", "The step and the gap before it."),
    integer("edges_ns", "For the first and the last step, the part of the run that lies outside all periods."),
    integer("compute_ns", "Time with compute running."),
    integer("idle_ns", "Time with neither compute nor communication."),
    integer("is_damaged", "1 if records of the step are lost or absurd."),
)
kinds = WORKING.table("kinds", "The types of op.", text("op_type", "As a source spells it.", null=True))
lanes = WORKING.table(
    "lanes",
    "The collectives of one member in one group. They are consecutive rows of `ops`.",
    *_rows("member", "group"),
    integer("first_op", "Row of the first."),
    integer("count", "How many there are."),
    integer("lead_ns", "From the start of the capture to the start of the first."),
    integer("has_shared_numbers", "1 if `position` counts from the start of the job, and so is equal on all ranks."),
)
ops = WORKING.table(
    "ops",
    "Each member's part in each collective, by member, group and position.",
    *_rows("kind", "period"),
    integer("op_id", "Row of `communication_ops` in the member's database.", null=True),
    integer("position", "Its place among the lane's collectives."),
    integer("type", "Equal for types that differ only in their spelling.", null=True),
    integer("size", "Bytes or else elements, for the types whose size is the same on every rank.", null=True),
    integer("bytes", "Size of the message.", null=True),
    integer("end_ns", "End, by the member's own clock."),
    integer("duration_ns", "Length, waiting included."),
    integer("exposed_ns", "Time within it with no compute running."),
)
hand_overs = WORKING.table(
    "hand_overs",
    "Sends and receives, by member and time. An op that batches several has a row for each.",
    *_rows("member", "group", "period"),
    integer("launch", "Equal for the rows of one op."),
    integer("op_id", "Row of `communication_ops` in the member's database.", null=True),
    integer("pattern", "The op's `Pattern`."),
    integer("direction", "`Pattern.SEND` or `Pattern.RECEIVE`, if it is known.", null=True),
    integer("is_mutual", "1 if each of the member's hand-overs in this group both sends and receives, as in a ring."),
    integer("peer_number", "The other side, within the group.", null=True),
    integer("peer_rank", "The other side, within the job.", null=True),
    integer("index_id", "Its step.", null=True),
    integer("exposed_ns", "Time within the op with no compute running."),
)
traffic = WORKING.table(
    "traffic",
    "What each member sent to each peer.",
    *_rows("member", "group"),
    integer("src_number", "The member, within the group.", null=True),
    integer("dst_number", "The peer, within the group.", null=True),
    text("transport", "Kind of link."),
    integer("transfers", "Number of transfers; 0 if the source does not say."),
    integer("bytes", "Sum of their sizes."),
    integer("duration_ns", "Sum of their durations."),
)

world = WORKING.table(
    "world",
    "One row: the size of the job.",
    integer("size", "Number of ranks that the job has at least; 0 if nothing tells."),
    integer("is_stated", "1 if the metadata gives that number."),
)
group_facts = WORKING.table(
    "group_facts",
    "A row for each row of `groups`.",
    text("name", "The framework's name for it.", null=True),
    integer("stated_size", "Number of its ranks, if a profile states it.", null=True),
    integer("size", "Number of ranks that it has at least."),
    integer("is_guess", "1 for ops with no group in a job where they could belong to several."),
)
roster = WORKING.table(
    "roster",
    "Which member has each number within each group.",
    *_rows("group", "member"),
    integer("number", "Number within the group."),
)
op_matches = WORKING.table(
    "op_matches",
    "A row for each row of `ops`.",
    integer("match", "Equal for the ops of one collective; counted from 0.", null=True),
)
matched_lanes = WORKING.table(
    "matched_lanes",
    "The lanes that have a matched op.",
    *_rows("lane", "member", "group"),
    integer("opening_op", "Its op in the group's first collective, if it has one.", null=True),
)
peers = WORKING.table(
    "peers",
    "A row for each row of `hand_overs`.",
    integer("peer", "The member on the other side.", null=True),
    integer("match", "Equal for a send and its receive; counted from 0.", null=True),
)
places = WORKING.table(
    "places",
    "A row for each row of `members`.",
    integer("peer_set", "The lowest of the members that do the same work: those that a stage's groups and rings join."),
    integer("stage", "Its pipeline stage.", null=True),
)
spanning_groups = WORKING.table(
    "spanning_groups",
    "Groups that span the stages. Waiting in them, as for a gradient norm, is the pipeline draining.",
    *_rows("group"),
)
pipeline_waits = WORKING.table(
    "pipeline_waits",
    "Time in sends and receives, with each member that it may have been spent waiting for.",
    *_rows("period"),
    integer("peer", "The member that may have been awaited."),
    integer("exposed_ns", "The time, with no compute running."),
)
ring_times = WORKING.table(
    "ring_times",
    "Sums over a member's exchanges with ranks that do the same work, as in ring attention, by group and period.",
    *_rows("group", "period"),
    integer("ring", "The lowest of the members that such exchanges join."),
    integer("count", "How many there are."),
    integer("exposed_ns", "Their time, with no compute running."),
)
last_arrivals = WORKING.table(
    "last_arrivals",
    "The shortest op of each matched collective, by `match`.",
    *_rows("op"),
    integer("transfer_ns", "How long the collective took once all had arrived."),
)
period_waits = WORKING.table(
    "period_waits",
    "Sums over a member's matched collectives, by group and period.",
    *_rows("group", "period"),
    integer("wait_ns", "How long it waited for the last to arrive."),
    integer("stalled_ns", "The part of that with no compute running."),
    integer("late_ns", "How long it kept a peer waiting, on average over its peers."),
    integer("came_last", "In how many collectives it came last."),
    integer("transit_ns", "How long the collectives took once all had arrived."),
)
unmatched_time = WORKING.table(
    "unmatched_time",
    "Time in collectives that have no match, in which the member may have waited for anybody.",
    *_rows("period"),
    integer("exposed_ns", "The time, with no compute running."),
)
slow_links = WORKING.table(
    "slow_links",
    "The links that are slow against others of their kind.",
    *_rows("member", "group"),
    integer("lost_ns", "How much sooner it would have been done at the typical bandwidth."),
)
