"""What Kineto's header and the arguments of a collective say about its group, size and peer."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from msprof_py.arrays import NULL
from msprof_py.parsers.chrome.dialect import Columns, Trace, objects_in
from msprof_py.parsers.chrome.dialects.pytorch import message_size
from msprof_py.parsers.chrome.events import Form, whole

ARGS = (
    *("Collective name", "In msg nelems", "Out msg nelems", "dtype", "Group size", "Src Rank", "Dst Rank"),
    *("Process Group Name", "Process Group Description", "Process Group Ranks"),
    *("Global rank start", "Global rank stride"),
)
_MOST_RANKS = 2**20


class ProcessGroups:
    def __init__(self, trace: Trace) -> None:
        info = trace.section("distributedInfo")
        self._world_size = whole(info.get("world_size"))
        self._listed = {str(group.get("pg_name")): group for group in objects_in(info.get("pg_config"))}
        self.members: dict[str, Sequence[int]] = {}
        """The ranks of each group that the header or an op has named so far."""
        for name, group in self._listed.items():
            self._remember(name, _ranks(group.get("ranks")) or self._world(whole(group.get("pg_size"))))
        shared = {tuple(ranks) for ranks in self.members.values() if len(ranks) > 1}
        self._only_members = shared.pop() if len(shared) == 1 and len(self.members) == len(self._listed) else ()

    def collective(self, form: Form, rank: int) -> Columns:
        """Columns of `communication_ops`, and `global_peer`: Kineto gives a peer as a rank of the whole job."""
        group, ranks = self._group(form, rank)
        peer = max(form.number("Src Rank"), form.number("Dst Rank"))
        size = message_size(form.text("dtype"), max(form.number("In msg nelems"), form.number("Out msg nelems")))
        peers = {"global_peer": peer, "peer_rank": _place(peer, ranks)}
        return {"op_type": form.text("Collective name")} | peers | group | size

    def group(self, form: Form, rank: int) -> Columns:
        return self._group(form, rank)[0]

    def _group(self, form: Form, rank: int) -> tuple[Columns, Sequence[int]]:
        """An op that names no group can only be in the header's, if that lists just one."""
        name = form.text("Process Group Name") or (next(iter(self._listed)) if len(self._listed) == 1 else None)
        listed = self._listed.get(name or "", {})
        size = form.number("Group size", whole(listed.get("pg_size")))
        ranks = (
            _ranks(form.args.get("Process Group Ranks")) or self.members.get(name or "") or self._strided(form, size)
        )
        if name is None and size == NULL and rank in self._only_members:  # whichever group it is, these are its ranks
            ranks, size = self._only_members, len(self._only_members)
        self._remember(name, ranks)
        description = form.text("Process Group Description") or str(listed.get("pg_desc", "undefined"))
        columns = {"group_id": name, "group_name": None if description == "undefined" else description}
        return columns | {"group_size": size, "group_rank": _place(rank, ranks)}, ranks

    def _remember(self, name: str | None, ranks: Sequence[int]) -> None:
        if name is not None and ranks:
            self.members.setdefault(name, ranks)

    def _strided(self, form: Form, size: int) -> Sequence[int]:
        start, stride = form.number("Global rank start"), form.number("Global rank stride")
        if start >= 0 and stride > 0 and size > 0 and start + stride * (size - 1) < _MOST_RANKS:
            return range(start, start + stride * size, stride)
        return self._world(size)

    def _world(self, size: int) -> Sequence[int]:
        return range(size if size == self._world_size and size <= _MOST_RANKS else 0)


def _place(rank: int, ranks: Sequence[int]) -> int:
    return ranks.index(rank) if rank in ranks else NULL


def _ranks(value: Any) -> list[int]:
    """From a list, or a list in a string. Kineto shortens a long one with `...`, which makes it useless."""
    with suppress(msgspec.DecodeError, RecursionError):
        ranks = msgspec.json.decode(value if isinstance(value, str) else msgspec.json.encode(value), type=list[int])
        return ranks if all(0 <= rank < 2**31 for rank in ranks) else []
    return []
