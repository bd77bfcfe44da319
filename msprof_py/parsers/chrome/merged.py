"""Traces that hold several ranks, as SGLang's `merge_profiles` and users' own scripts write them."""

import re
from collections.abc import Mapping, Sequence

from msprof_py.parsers.chrome.events import Form

_SGLANG_LABEL = re.compile(r"\[((?:-?(?:TP|DP|PP|EP)\d{1,5})+)\]")
_RANK_LABEL = re.compile(r"(?<![a-z])rank[ _:=-]{0,2}(\d{1,6})(?!\d)", re.IGNORECASE)


def labelled_ranks(labels: Mapping[str, str]) -> dict[str, int]:
    """The rank of each process, from a label such as `[TP01-PP00]` or `rank 3`. Empty unless there are several."""
    ranks = _sglang_ranks(labels) or {
        process: int(found[1]) for process, label in labels.items() if (found := _RANK_LABEL.search(label))
    }
    return ranks if len(set(ranks.values())) > 1 else {}


def _sglang_ranks(labels: Mapping[str, str]) -> dict[str, int]:
    places = {}
    for process, label in labels.items():
        if found := _SGLANG_LABEL.match(label):
            numbers = {part[:2]: int(part[2:]) for part in re.findall(r"\w+", found[1])}
            places[process] = (numbers.get("DP", 0), numbers.get("PP", 0), numbers.get("TP", 0))
    distinct = set(places.values())
    if len({tensor for _, _, tensor in distinct}) == len(distinct):  # with DP attention, TP counts across replicas
        return {process: place[2] for process, place in places.items()}
    _, stages, shards = (max(column) + 1 for column in zip(*distinct, strict=True))
    return {process: (replica * stages + stage) * shards + shard for process, (replica, stage, shard) in places.items()}


def ranks_by_order(events: Sequence[Form], hosts: set[str]) -> dict[str, int]:
    """For files that were joined end to end: each host process begins a rank, and the devices after it are its own.

    Empty if the events are in any other order, or two ranks share a device number, since nothing tells them apart then.
    """
    ranks: dict[str, int] = {}
    rank = -1
    for form in events:
        rank += form.process in hosts and form.process not in ranks
        if ranks.setdefault(form.process, rank) != rank:
            return {}
    with_device = {rank for process, rank in ranks.items() if process not in hosts}
    return ranks if with_device == set(range(len(hosts))) else {}


def number_devices(used: set[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """A device id for each (rank, device). Devices keep their numbers, unless two ranks have the same one."""
    if len({device for _, device in used}) == len(used):
        return {place: place[1] for place in used}
    if len({rank for rank, _ in used}) == len(used) and min(used)[0] >= 0:
        return {place: place[0] for place in used}
    return {place: number for number, place in enumerate(sorted(used))}
