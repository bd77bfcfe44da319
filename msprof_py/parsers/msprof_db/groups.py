"""What torch_npu notes about the communication groups."""

import msgspec

from msprof_py.parsers.msprof_db.tables import Tables


class Group(msgspec.Struct):
    group_name: str = ""
    global_ranks: list[int] = []


def noted_groups(tables: Tables) -> dict[str, Group]:
    """By HCCL's name for each. Only newer releases of torch_npu write them."""
    for name, value in tables.rows("META_DATA", "name", "value"):
        if name == "parallel_group_info":
            try:
                return msgspec.json.decode(value or "", type=dict[str, Group])
            except (msgspec.MsgspecError, RecursionError):
                tables.inform("bad_group_info", "META_DATA", "parallel_group_info cannot be read, and was left out.")
    return {}


def world_size(tables: Tables) -> int | None:
    groups = noted_groups(tables).values()
    return next((len(group.global_ranks) or None for group in groups if group.group_name == "default_group"), None)
