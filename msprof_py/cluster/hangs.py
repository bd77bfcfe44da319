"""Where each rank stood, in a job whose communication did not finish."""

from collections.abc import Sequence

from msprof_py.cluster import working
from msprof_py.cluster.numbering import Rank
from msprof_py.cluster.stage import JobStage, JobView
from msprof_py.pipeline.project import upgraded
from msprof_py.store.database import reading
from msprof_py.store.schema import cluster
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import Writer

_QUERIES = (
    """SELECT name AS last_finished, group_id AS last_group_id, sequence AS last_sequence, end_ns AS last_end_ns
       FROM communication_ops WHERE device_id = :device
         AND id NOT IN (SELECT op_id FROM unfinished_ops WHERE op_id IS NOT NULL) ORDER BY end_ns DESC LIMIT 1""",
    """SELECT name AS first_unfinished, group_id AS unfinished_group_id, sequence AS unfinished_sequence,
          launch_ns AS unfinished_launch_ns FROM unfinished_ops WHERE device_id = :device ORDER BY 4 LIMIT 1""",
)


class Hangs(JobStage):
    reads = (working.members,)
    writes = (cluster.hangs,)

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self._ranks = ranks

    def calculate(self, view: JobView, out: Writer) -> None:
        ranks = [rank for rank in self._ranks if rank.status == "ok"]
        if any(rank.identity.has_unfinished_ops for rank in ranks):
            rows = [_standing(rank) for rank in ranks]
            out.write_rows(cluster.hangs, rows if any("first_unfinished" in row for row in rows) else [])


def _standing(rank: Rank) -> dict[str, object]:
    with reading(upgraded(rank.entry.database)) as connection:
        rows = [row for sql in _QUERIES for row in DatabaseView(connection).query(sql, device=rank.device.device_id)]
    return {"rank_id": rank.rank_id} | {name: value for row in rows for name, value in row.items()}
