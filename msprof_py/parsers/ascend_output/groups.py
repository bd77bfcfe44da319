"""Which group a communication op belongs to. Its name has three digits of the group's id; other files have the rest."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from msprof_py.parsers.ascend_output.finding import Outputs
from msprof_py.parsers.ascend_output.reports import read_ops
from msprof_py.parsers.hccl_names import split_op_name
from msprof_py.parsers.torch_npu_folder import METADATA_NAME, json_if_readable, parallel_groups
from msprof_py.vocabulary.errors import ProfileError
from msprof_py.vocabulary.op_types import Pattern, pattern_of


def readable_ops(outputs: Outputs) -> list[dict[str, Any]]:
    with suppress(ProfileError):  # the stage that stores the file says what is wrong with it
        return read_ops(outputs.of("ops"))
    return []


class OpGroups:
    def __init__(self, outputs: Outputs) -> None:
        metadata = json_if_readable(outputs.folder / METADATA_NAME) if outputs.folder else {}
        self._groups = {group.group_id: group for group in parallel_groups(metadata)}
        self._id_of_op: dict[str, set[str]] = defaultdict(set)
        for op in readable_ops(outputs):
            self._id_of_op[op["name"]].update(filter(None, [op["group_id"]]))
        self._id_of_digits: dict[str, set[str]] = defaultdict(set)
        for group_id in {*self._groups, *(one for ids in self._id_of_op.values() for one in ids)}:
            self._id_of_digits[group_id[-3:]].add(group_id)

    def columns(self, op_name: str) -> dict[str, Any]:
        """Those of `communication_ops` that are known."""
        named = split_op_name(op_name)
        ids = self._id_of_op.get(op_name) or self._id_of_digits[(named.group_digits or "").zfill(3)]
        group_id = min(ids) if len(ids) == 1 else named.group_digits
        found: dict[str, Any] = {"op_type": named.op_type, "group_id": group_id, "sequence": named.sequence}
        if group := self._groups.get(group_id or ""):
            size = len(group.global_ranks) or None
            found |= {"group_name": group.group_name, "group_size": size, "group_rank": group.group_rank}
            if size == 2 and group.group_rank in (0, 1) and pattern_of(named.op_type) >= Pattern.SEND:
                found["peer_rank"] = 1 - group.group_rank
        return {name: value for name, value in found.items() if value is not None}
