"""The link matrix, and the links that are slow against others of their transport."""

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, encode, match, pick
from msprof_py.cluster import working
from msprof_py.cluster.stage import JobStage, JobView
from msprof_py.store.schema import cluster
from msprof_py.store.writer import Writer

_SLOW = 0.7
_SMALLEST_PIECE = 2**16
"""The time of a smaller transfer is mostly latency, and says nothing of the link's bandwidth."""


class Links(JobStage):
    reads = (working.members, working.groups, working.roster, working.traffic)
    writes = (cluster.links, working.slow_links)

    def calculate(self, view: JobView, out: Writer) -> None:
        links, roster = view.columns(working.traffic), view.columns(working.roster)
        rank_ids = view.column(working.members, "rank_id")
        links["gbps"] = links.bytes / np.where(links.duration_ns > 0, links.duration_ns, np.nan)
        is_measured = (links.transport != "LOCAL") & (links.gbps > 0)
        is_measured &= links.bytes >= _SMALLEST_PIECE * np.maximum(links.transfers, 1)
        typical = np.full(links.length, np.nan)
        typical[is_measured] = _typical(links.take(is_measured))
        is_slow = links.gbps < _SLOW * typical
        peer = pick(roster.member, match([roster.group, roster.number], [links.group, links.dst_number]))
        peer = np.where((links.dst_number == links.src_number) & (links.dst_number != NULL), links.member, peer)
        out.write(
            cluster.links,
            **links.only("transport", "transfers", "bytes", "duration_ns"),
            src_rank=rank_ids[links.member],
            dst_rank=pick(rank_ids, peer),
            group_id=view.column(working.groups, "group_id")[links.group],
            dst_group_rank=links.dst_number,
            bandwidth_gbps=links.gbps,
            typical_gbps=typical,
            slow=is_slow,
        )
        slow = links.take(is_slow)
        lost_ns = (slow.duration_ns - slow.bytes / typical[is_slow]).round().astype(np.int64)
        out.write(working.slow_links, **slow.only("member", "group"), lost_ns=lost_ns)


def _typical(links: Frame) -> Array:
    """Small pieces never reach a link's full speed, so a link is compared with those that move pieces of like size."""
    size_class = (2 * np.log2(links.bytes / np.maximum(links.transfers, 1))).astype(np.int64)
    transport, typical = encode(links.transport), np.empty(links.length)
    for kind, size in set(zip(transport.tolist(), size_class.tolist(), strict=True)):
        alike = np.sort(links.gbps[(transport == kind) & (np.abs(size_class - size) <= 1)])
        typical[(transport == kind) & (size_class == size)] = alike[len(alike) // 2]
    return typical
