"""The tables and views of `cluster.db`."""

from msprof_py.store.declare import Schema

CLUSTER = Schema("cluster", application_id=0x6D737063)
CLUSTER_DATABASE_NAME = "cluster.db"
