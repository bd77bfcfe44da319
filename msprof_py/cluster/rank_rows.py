"""The rows that a job needs from its ranks' databases, gathered for many ranks so that NumPy sees them once."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import Frame
from msprof_py.cluster.numbering import Rank
from msprof_py.pipeline.project import upgraded
from msprof_py.store.database import driver, reading
from msprof_py.store.schema.analysed import breakdown_columns
from msprof_py.store.schema.common import NO_MODEL
from msprof_py.vocabulary.errors import ProfileError

_TEXTS = {"op_type", "group_id", "name", "task_type", "direction", "transport"}
_TEXTS |= {"ai_frame_type", "paralleltype", "stagedevices", "parallel_mode"}
_TIMES = ", ".join(column.name for column in breakdown_columns())
_STEPS = f"SELECT 0 AS member, device_id, model_id, index_id, {_TIMES}, start_ns, end_ns"
IN_A_KERNEL = -2
"""The `op_id` of a dispatch or a combine that counts as compute, yet makes the ranks wait for each other."""
_OWN = "WHERE device_id = :device"

_FROM_KERNELS = {
    "run": f"SELECT 0 AS member, device_id, {_TIMES}, start_ns, end_ns FROM run_breakdown {_OWN}",
    "steps": f"{_STEPS} FROM step_breakdown {_OWN} ORDER BY start_ns",
    "periods": f"{_STEPS} FROM period_breakdown {_OWN} ORDER BY start_ns",
    "ops": f"""SELECT 0 AS member, o.id AS op_id, o.op_type, o.group_id, v.model_id,
                 ifnull(v.index_id, -1) AS index_id, start_time AS start_ns, end_time AS end_ns,
                 end_time - start_time - overlap_time AS exposed_ns, ifnull(peer_rank, -1) AS peer_number,
                 ifnull(sequence, -1) AS sequence, ifnull(bytes, -1) AS bytes, ifnull(element_count, -1) AS elements
              FROM HcclOperatorOverlap v CROSS JOIN communication_ops o ON o.id = v.op_id
              WHERE v.device_id = :device
              UNION ALL
              SELECT 0, {IN_A_KERNEL}, ifnull(o.op_type, o.name), 'kernels that exchange tokens', s.model_id,
                 s.index_id, t.start_ns, t.end_ns, t.end_ns - t.start_ns, -1, -1, -1, -1
              FROM (SELECT DISTINCT operator_id FROM fused_communication {_OWN} AND exchanges_tokens) f
                 CROSS JOIN task_records t USING (operator_id) JOIN operator_records o ON o.id = f.operator_id
                 JOIN steps s ON s.id = (SELECT step_id FROM task_steps WHERE id >= t.id ORDER BY id LIMIT 1)
              WHERE t.device_id = :device""",
    "first_marks": f"""SELECT 0 AS member, host_start_ns AS start_ns FROM steps {_OWN}
                       AND host_start_ns IS NOT NULL ORDER BY steps.start_ns LIMIT 1""",
    "operators": f"""SELECT 0 AS member, ifnull(s.model_id, -1) AS model_id, ifnull(s.index_id, -1) AS index_id,
                        name, task_type, count, total_ns
                     FROM (SELECT step_id, ifnull(nullif(op_type, ''), name) AS name, task_type, sum(count) AS count,
                              sum(total_ns) AS total_ns
                           FROM name_times t CROSS JOIN operator_records o ON o.id = t.operator_id
                           {_OWN} AND category = 'compute' AND :with_operators GROUP BY 1, 2, 3)
                     LEFT JOIN steps s ON s.id = step_id WHERE :with_operators""",
}

# The vendor's totals do not say when a step began, so the steps are laid end to end from the start of the capture.
_TOTALS = f"""(SELECT *, {NO_MODEL} AS model_id, 0 AS margin_ns, 0 AS memory_ns, 0 AS launch_wait_ns,
                  :start + sum(span_ns) OVER (ORDER BY index_id) - span_ns AS start_ns,
                  :start + sum(span_ns) OVER (ORDER BY index_id) AS end_ns FROM reported_steps {_OWN})"""
_FROM_TOTALS = _FROM_KERNELS | {
    "run": f"""SELECT 0 AS member, device_id,
                  {", ".join(f"sum({column.name}) AS {column.name}" for column in breakdown_columns())},
                  min(start_ns) AS start_ns, max(end_ns) AS end_ns FROM {_TOTALS} GROUP BY device_id""",
    "steps": f"{_STEPS} FROM {_TOTALS} ORDER BY start_ns",
    "periods": f"{_STEPS} FROM {_TOTALS} ORDER BY start_ns",
    "ops": f"""SELECT 0 AS member, -1 AS op_id, op_type, group_id, {NO_MODEL} AS model_id, s.index_id, start_ns,
                  end_ns, CAST(1.0 * (end_ns - start_ns) * exposed_communication_ns / max(communication_ns, 1) AS INT)
                  AS exposed_ns, -1 AS peer_number, ifnull(sequence, -1) AS sequence, -1 AS bytes, -1 AS elements
               FROM reported_ops o JOIN reported_steps s ON s.device_id = o.device_id
                  AND s.index_id = ifnull(o.index_id, 0) WHERE o.device_id = :device""",
}

_FROM_ANY = {
    "damaged": f"SELECT DISTINCT 0 AS member, model_id, index_id FROM damaged_steps {_OWN}",
    "fused": f"""SELECT 0 AS member, model_id, index_id, sum(total_ns) AS total_ns
                 FROM (SELECT DISTINCT operator_id FROM fused_communication {_OWN}) JOIN name_times USING (operator_id)
                 JOIN steps s ON s.id = step_id WHERE s.device_id = :device GROUP BY step_id""",
    "op_peers": "SELECT 0 AS member, op_id, direction, ifnull(rank_id + :offset, -1) AS rank_id FROM op_peers",
    "strategy": f"""SELECT 0 AS member, ai_frame_type, ifnull(stage_num, -1) AS stage_num,
                       ifnull(rankid, -1) AS rankid, ifnull(stageid, -1) AS stageid, paralleltype, stagedevices,
                       parallel_mode FROM ParallelStrategy {_OWN} LIMIT 1""",
    "traffic": f"""SELECT 0 AS member, group_id, ifnull(src_rank, -1) AS src_number,
                      ifnull(dst_rank, -1) AS dst_number, transport, transfers, bytes, duration_ns FROM links {_OWN}
                   UNION ALL
                   SELECT 0, group_id, src_rank, dst_rank, ifnull(transport, 'SDMA') AS kind, 0, sum(bytes),
                      sum(duration_ns) FROM reported_links {_OWN} AND NOT EXISTS (SELECT * FROM transfers)
                   GROUP BY group_id, src_rank, dst_rank, kind""",
    "memberships": f"""
        SELECT 0 AS member, group_id, ifnull(max(role), max(name)) AS name, ifnull(max(number), -1) AS number,
           ifnull(max(size), -1) AS stated_size, ifnull(max(peer), -1) AS highest_number FROM (
           SELECT DISTINCT group_id, NULL AS role, group_name AS name, group_rank AS number, group_size AS size,
              peer_rank AS peer FROM communication_ops {_OWN}
           UNION ALL SELECT group_id, NULL, NULL, CASE WHEN :is_alone THEN local_rank END, group_size, remote_rank
              FROM primitives WHERE group_id IS NOT NULL
           UNION ALL SELECT group_id, role, group_name, group_rank, group_size, NULL FROM parallel_groups
           UNION ALL SELECT group_id, NULL, NULL, NULL, NULL, dst_rank FROM reported_links {_OWN}
           UNION ALL SELECT group_id, NULL, NULL, group_rank, NULL, NULL FROM group_members
              WHERE rank_id + :offset = :rank)
        GROUP BY group_id""",
}
_LISTED = """SELECT 0 AS member, group_id, group_rank AS number, rank_id + :offset AS rank_id FROM (
                SELECT group_id, group_rank, rank_id FROM group_members WHERE group_id = :group
                UNION SELECT group_id, key, value FROM parallel_groups, json_each(global_ranks)
                WHERE group_id = :group AND json_each.type = 'integer')"""
QUERIES = (_FROM_KERNELS, _FROM_TOTALS, _FROM_ANY, _LISTED)


class Unreadable(NamedTuple):
    error: ProfileError


class OwnRows(NamedTuple):
    """One rank's answers to the queries, as the names of the columns and all the cells end to end."""

    names: dict[str, list[str]]
    cells: dict[str, list[Any]]
    listed: dict[str, list[object]]
    """The members of those of its groups that its reader had not met."""

    @property
    def groups(self) -> list[str]:
        return self.cells["memberships"][1 :: len(self.names["memberships"])]


def parameters_of(rank: Rank, with_operators: bool) -> dict[str, object]:
    """With the rank's database and the QUERIES, these are all that its rows follow from."""
    return {
        "rank": rank.rank_id,
        "offset": rank.offset,
        "device": -1 if rank.device.device_id is None else rank.device.device_id,
        "start": rank.device.start_ns,
        "is_alone": len(rank.identity.devices) == 1,
        "with_operators": with_operators,
    }


class RankReader:
    """Each worker has its own."""

    def __init__(self, ranks: Sequence[Rank], with_operators: bool) -> None:
        self._ranks, self._with_operators = ranks, with_operators
        self._groups_seen: set[tuple[str, str]] = set()

    def __call__(self, position: int) -> OwnRows | Unreadable:
        try:
            return self._read(self._ranks[position])
        except ProfileError as error:
            return Unreadable(error)

    def _read(self, rank: Rank) -> OwnRows:
        found, parameters = OwnRows({}, {}, {}), parameters_of(rank, self._with_operators)
        with reading(upgraded(rank.entry.database)) as connection:
            execute = driver(connection).execute
            for name, sql in ((_FROM_KERNELS if rank.device.has_kernels else _FROM_TOTALS) | _FROM_ANY).items():
                cursor = execute(sql, parameters)
                found.names[name] = [column[0] for column in cursor.description]
                found.cells[name] = list(chain.from_iterable(cursor))
            # Every member lists the whole group, so only the first is asked.
            for group in found.groups:
                if (rank.replica, group) not in self._groups_seen:
                    found.listed[group] = list(chain.from_iterable(execute(_LISTED, {**parameters, "group": group})))
        self._groups_seen.update((rank.replica, group) for group in found.listed)
        return found


class RankRows:
    """The rows of many ranks, gathered. The first column of each says which member of the job it is of."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {"listed": ["member", "group_id", "number", "rank_id"]}
        self._cells: dict[str, list[object]] = defaultdict(list)
        self._groups_seen: set[tuple[str, str]] = set()

    @property
    def cell_count(self) -> int:
        return sum(map(len, self._cells.values()))

    def lacks_members(self, rank: Rank, own: OwnRows) -> bool:
        """Whether these rows leave the listing of a group to a rank that has not been added."""
        return any(group not in own.listed and (rank.replica, group) not in self._groups_seen for group in own.groups)

    def add(self, rank: Rank, member: int, own: OwnRows) -> None:
        new = [group for group in own.listed if (rank.replica, group) not in self._groups_seen]
        self._groups_seen.update((rank.replica, group) for group in new)
        self._names |= own.names
        for name, cells in (*own.cells.items(), *(("listed", own.listed[group]) for group in new)):
            width = len(self._names[name])
            cells[::width] = [member] * (len(cells) // width)
            self._cells[name] += cells

    def take(self) -> dict[str, Frame]:
        """The rows that were added since the last call, by the name of their query."""
        frames = {}
        for query, names in self._names.items():
            cells = self._cells.pop(query, [])
            frames[query] = Frame(
                (name, np.array(cells[index :: len(names)], object if name in _TEXTS else np.int64))
                for index, name in enumerate(names)
            )
        return frames
