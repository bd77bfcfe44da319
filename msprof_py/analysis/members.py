"""The projects that a result stands for: itself, or the ranks of a cluster."""

from pathlib import Path
from typing import NamedTuple

from msprof_py.analysis.results import is_cluster, open_result
from msprof_py.errors import ProfileError
from msprof_py.store.view_model import DatabaseView

MAIN_DEVICES = "(device_id >= 0 OR NOT EXISTS (SELECT 1 FROM steps WHERE device_id >= 0))"
"""SQL for the devices that means are taken over. Beside an accelerator, the host's own collectives would skew them."""


class Member(NamedTuple):
    database: Path
    label: str
    """Such as `Rank 3`; empty for a project on its own."""
    rank_id: int | None
    device_id: int | None = None
    """The rank's device, where one database holds several ranks. None stands for all its devices."""
    job_id: int | None = None


def members(database: Path) -> list[Member]:
    """At least one. For a cluster, the ranks that were analysed; their databases must be there."""
    with open_result(database) as view:
        if not is_cluster(database):
            [row] = view.query("SELECT ifnull(max(rank_id), (SELECT min(rank_id) FROM devices)) AS id FROM capture")
            return [Member(database, "", row["id"])]
        ranks = cluster_members(view, database)
    if not ranks:
        raise ProfileError(f"{database}: has no rank that was parsed. `summary` says why.")
    for rank in ranks:
        if not rank.database.is_file():
            raise ProfileError(
                f"{rank.database}: is missing, and {database} names it as a rank's database. Run `batch` again."
            )
    return ranks


def cluster_members(view: DatabaseView, database: Path) -> list[Member]:
    rows = view.query(
        """SELECT job_id, j.name AS job, rank_id, database,
               CASE WHEN count(*) OVER (PARTITION BY database) > 1 THEN device_id END AS device_id
           FROM ranks JOIN jobs j USING (job_id) WHERE status = 'ok' ORDER BY job_id, rank_id"""
    )
    several_jobs = len({row["job_id"] for row in rows}) > 1
    return [
        Member(
            database.parent / row["database"],
            f"{row['job']}, rank {row['rank_id']}" if several_jobs else f"Rank {row['rank_id']}",
            row["rank_id"],
            row["device_id"],
            row["job_id"],
        )
        for row in rows
    ]
