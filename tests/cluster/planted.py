"""Cluster databases made from planted rank databases."""

from pathlib import Path

from msprof_py.cluster.database import writing_cluster
from msprof_py.cluster.entries import Entry
from msprof_py.cluster.jobs import find_jobs
from msprof_py.store.schema import common
from tests.support import planted_database


def planted_cluster(folder, count, plant):
    """`plant(writer, rank)` writes each rank's rows."""
    entries = [Entry(Path(f"rank{rank}"), folder / f"rank{rank}.db") for rank in range(count)]
    for rank, entry in enumerate(entries):
        planted_database(entry.database, lambda out, rank=rank: plant(out, rank))
    with writing_cluster(folder / "cluster.db", find_jobs(entries), {}):
        return folder / "cluster.db"


def plant_group(out, starts, ends, op_type="allReduce", **columns):
    columns = {"device_id": 0, "group_id": "g", **columns}
    return out.write(common.communication_ops, name=op_type, op_type=op_type, start_ns=starts, end_ns=ends, **columns)
