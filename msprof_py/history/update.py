"""Bringing history.db up to date with the cluster.db beside it. With nothing new, this reads two lists and stops."""

import logging
from collections.abc import Collection
from pathlib import Path

from msprof_py.scheduling.turn import turn
from msprof_py.store.database import driver, reading_result
from msprof_py.store.schema.cluster import CLUSTER
from msprof_py.store.schema.history import HISTORY, HISTORY_DATABASE_NAME
from msprof_py.vocabulary.errors import ProfileError, explain

log = logging.getLogger("msprof_py")
_RECORDED = "SELECT digest FROM jobs UNION SELECT a.digest FROM job_aliases a JOIN jobs j ON j.id = a.job_id"


def update_history(cluster_database: Path, again: Collection[int] = ()) -> str | None:
    """Record the jobs that are new or changed, and those whose numbers are in `again`. Returns why that failed, if so.

    What is new follows from the two databases alone, so a run that was killed is made up for by the next.
    """
    history = cluster_database.with_name(HISTORY_DATABASE_NAME)
    try:
        if _to_record(cluster_database, history, again) is None:
            return None
        from msprof_py.history.recording import record_jobs  # which loads the advisor

        with turn(history.parent):
            if (job_ids := _to_record(cluster_database, history, again)) is not None:
                record_jobs(cluster_database, history, job_ids)
    except (ProfileError, OSError) as error:
        reason = f"The history was not brought up to date. {explain(str(history), error)}"
        log.warning("%s", reason)
        return reason
    return None


def _to_record(cluster_database: Path, history: Path, again: Collection[int]) -> set[int] | None:
    """None if the history is right as it is."""
    with reading_result(cluster_database, CLUSTER) as connection:
        present = dict(driver(connection).execute("SELECT job_id, digest FROM jobs WHERE digest IS NOT NULL"))
    recorded, refused = set(), set()
    if history.exists():
        with reading_result(history, HISTORY) as connection:
            recorded = {digest for (digest,) in driver(connection).execute(_RECORDED)}
            refused = {digest for (digest,) in driver(connection).execute("SELECT digest FROM unrecorded")}
    known = recorded | refused
    job_ids = {job_id for job_id, digest in present.items() if digest not in known or job_id in again}
    return job_ids if job_ids or refused - set(present.values()) else None
