"""The link matrix, and the links that are slow against others of their transport."""

from collections import defaultdict
from collections.abc import Sequence
from math import log2
from statistics import median_high
from typing import Any

from msprof_py.cluster.traffic import GroupKey, Traffic

_SLOW = 0.7

SlowSender = dict[str | None, list[int]]
"""By group, how much sooner each of its slow links would have been done at the typical bandwidth."""


def link_matrix(
    by_rank: Sequence[list[dict[str, Any]]], rank_ids: Sequence[int], traffic: Traffic
) -> tuple[list[dict[str, Any]], dict[int, SlowSender]]:
    """The rows of `links`, and the ranks, by position, that have slow ones."""
    # Small pieces never reach a link's full speed, so only links that move pieces of like size are compared.
    speeds = defaultdict(list)
    for link in (link for links in by_rank for link in links if _is_measured(link)):
        for neighbour in (-1, 0, 1):
            speeds[link["transport"], _size_class(link) + neighbour].append(link["bandwidth_gbps"])
    typical_of = {kind: median_high(values) for kind, values in speeds.items()}
    rows, senders = [], defaultdict[int, SlowSender](dict)
    for rank, links in enumerate(by_rank):
        for link in links:
            typical = typical_of[link["transport"], _size_class(link)] if _is_measured(link) else None
            is_slow = typical is not None and link["bandwidth_gbps"] < _SLOW * typical
            if is_slow:
                lost_ns = round(link["duration_ns"] - link["bytes"] / typical)
                senders[rank].setdefault(link["group_id"], []).append(lost_ns)
            is_local = link["dst_rank"] == link["src_rank"]
            peer = rank if is_local else traffic.member(GroupKey(link["group_id"]), link["dst_rank"])
            kept = ("group_id", "transport", "transfers", "bytes", "duration_ns", "bandwidth_gbps")
            rows.append(
                {name: link[name] for name in kept}
                | {"src_rank": rank_ids[rank], "dst_rank": None if peer is None else rank_ids[peer]}
                | {"dst_group_rank": link["dst_rank"], "typical_gbps": typical, "slow": is_slow}
            )
    return rows, dict(senders)


def _is_measured(link: dict[str, Any]) -> bool:
    return bool(link["transport"] != "LOCAL" and link["bytes"] > 0 and link["duration_ns"] > 0)


def _size_class(link: dict[str, Any]) -> int:
    return int(2 * log2(link["bytes"] / link["transfers"]))
