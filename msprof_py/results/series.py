"""Figures that are drawn rather than listed: the links, and memory over time."""

import msgspec
import numpy as np

from msprof_py.arrays import Frame, order_by, run_starts
from msprof_py.results import memory_blocks
from msprof_py.results.model import Job, Rank
from msprof_py.units import shortened
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.rows import Rows
from msprof_py.vocabulary.selection import FOREVER, Window

_MEMORY_BINS = 600


class Link(msgspec.Struct):
    """Over the whole run. Where the receiver is not known, `dst_group_rank` is its number within the group."""

    src_rank: int
    dst_rank: int | None
    dst_group_rank: int | None
    group_id: str | None
    transport: str
    transfers: int
    bytes: int
    duration_ns: int
    bandwidth_gbps: float | None
    typical_gbps: float | None
    slow: bool


def links(job: Job) -> Rows[Link]:
    """Between devices. The slow ones come first, then those that moved the most."""
    return job.select(
        Link,
        f"""SELECT {", ".join(Link.__struct_fields__)} FROM links WHERE job_id = :job AND chosen_rank(src_rank)
            AND transport != 'LOCAL' AND bytes > 0 ORDER BY slow DESC, bytes DESC, src_rank, dst_rank""",
    )


def group_names(job: Job) -> dict[str | None, str]:
    """By id: the framework's name if it has one that is more than a number, and the members that are known."""
    rows = job.query(
        """SELECT group_id, name, (SELECT json_group_array(rank_id) FROM group_members m
               WHERE m.job_id = :job AND m.group_id = g.group_id) AS members
           FROM communication_groups g WHERE job_id = :job"""
    )
    names: dict[str | None, str] = {}
    for number, row in enumerate(rows, 1):
        name = row["name"] if row["name"] and not row["name"].isdecimal() else f"group {number}"
        members = RankList.of(msgspec.json.decode(row["members"]))
        names[row["group_id"]] = f"{name} ({shortened(members.in_words(), 40)})" if members else name
    return names


def memory_over_time(rank: Rank, device_id: int, kind: str) -> Frame:
    """time_ns and bytes. Of each stretch of time only the highest and the last sample stay, so no peak is lost."""
    samples = memory_blocks.samples(rank, device_id, kind, rank.host_window or Window(-FOREVER, FOREVER))
    elapsed = samples.time_ns - samples.time_ns[0]
    stretch = elapsed // (elapsed[-1] // _MEMORY_BINS + 1)
    ends = np.roll(run_starts(stretch), -1)
    highest = order_by(stretch, then=samples.bytes)[ends]
    return samples.take(np.union1d(np.append(0, highest), np.flatnonzero(ends)))
