"""Writing `cluster.db`. A job in which nothing changed is copied from the database before."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection

from msprof_py.cluster.entries import Entry
from msprof_py.cluster.job_tables import write_job
from msprof_py.cluster.jobs import Job, find_jobs, job_folder
from msprof_py.cluster.paths import decoded, rank_database
from msprof_py.cluster.remembered_rows import RememberedRows
from msprof_py.store.database import create_all, driver, read_uri, reading, reading_result, writing
from msprof_py.store.replacement import replacing_database
from msprof_py.store.schema import cluster
from msprof_py.store.schema.cluster import CLUSTER, add_indexes
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import storable
from msprof_py.vocabulary.errors import ProfileError
from msprof_py.vocabulary.ranks import RankList


@contextmanager
def writing_cluster(
    database: Path, jobs: Sequence[Job], kept: Mapping[int, int], workers: int = 1
) -> Iterator[Connection]:
    """Write the jobs, numbered from 1, and yield the draft for the rows that belong to no job.

    `kept` gives, for the jobs that can be copied, their numbers in the database that is being replaced.
    """
    remembered = RememberedRows(database.parent)
    with replacing_database(database, CLUSTER) as draft, writing(draft) as connection:
        create_all(connection, CLUSTER)
        if kept:
            connection.exec_driver_sql("ATTACH ? AS old", (read_uri(database),))
        add_indexes(connection)
        for job_id, job in enumerate(jobs, 1):
            if job_id not in kept:
                write_job(connection, job_id, job, database.parent, remembered, workers=workers)
        if kept:
            _copy_jobs(connection, [(old_id, job_id, jobs[job_id - 1].name) for job_id, old_id in kept.items()])
        yield connection
    remembered.save()


def _copy_jobs(connection: Connection, kept: list[tuple[int, int, str]]) -> None:
    connection.exec_driver_sql("CREATE TEMP TABLE kept (old_id INTEGER PRIMARY KEY, new_id INTEGER, new_name TEXT)")
    connection.exec_driver_sql("INSERT INTO kept VALUES (?, ?, ?)", kept)
    for table in (table for table in CLUSTER.metadata.tables.values() if "job_id" in table.c):
        renamed = {"job_id": "new_id"} | ({"name": "new_name"} if table.name == "jobs" else {})
        columns = ", ".join(renamed.get(column.name, column.name) for column in table.c)
        connection.exec_driver_sql(
            f"INSERT INTO main.{table.name} SELECT {columns} FROM old.{table.name} CROSS JOIN kept ON old_id = job_id"
        )


def jobs_by_digest(database: Path) -> dict[str, int]:
    with reading(database) as connection:
        return dict(driver(connection).execute("SELECT digest, job_id FROM jobs"))


def recalculate_cluster(database: Path) -> None:
    """Write a cluster database anew from the ranks' databases that it names. The dumps are not needed."""
    with reading_result(database, CLUSTER) as connection:
        view = DatabaseView(connection)
        ranks = view.query("SELECT r.*, j.folder FROM ranks r JOIN jobs j USING (job_id) ORDER BY r.rowid")
        others = {table: view.query(f"SELECT * FROM {table.name}") for table in (cluster.provenance, cluster.inputs)}
        others[cluster.diagnostics] = view.query("SELECT * FROM diagnostics WHERE job_id IS NULL")
        were_joined = bool(view.query("SELECT 1 FROM diagnostics WHERE code = 'folders_joined' LIMIT 1"))
    fingerprints = {row["encoded_project"]: row["fingerprint"] for row in others[cluster.inputs]}
    entries: dict[Path, Entry] = {}
    for rank in ranks:
        project = decoded(rank["encoded_project"]) if rank["encoded_project"] else Path(rank["project"])
        folder = job_folder(project) if were_joined else rank["folder"]
        entry = Entry(project, database, folder, fingerprint=fingerprints.get(rank["encoded_project"]) or "")
        entry = entries.setdefault(project, entry)
        if rank["database"]:
            entry.database = rank_database(database, rank)
        else:
            entry.status, entry.message = rank["status"], rank["message"]
            entry.claimed = [*entry.claimed, *[rank["rank_id"]] * (rank["rank_source"] == "metadata")]
    if absent := [entry.database for entry in entries.values() if not entry.database.is_file()]:
        raise ProfileError(f"{absent[0]}: is missing, and {database} names it as a rank's database. Run `batch` again.")
    wanted = next((RankList.parse(run["ranks"]) for run in others[cluster.provenance]), None)
    with writing_cluster(database, find_jobs(entries.values(), wanted, across_folders=were_joined), {}) as connection:
        for table, rows in others.items():
            if rows:
                connection.execute(table.insert(), [dict(row) for row in rows])


def write_lone_job(draft: Path, project: Path, database: Path) -> None:
    """Write the job tables of one project on its own, so that readers can treat it as a job like any other.

    A single rank has nobody to compare its operators with, so those tables stay empty: its own database has them.
    """
    job = Job(storable(project.name), ".", find_jobs([Entry(project, database)])[0].ranks)
    with writing(draft) as connection:
        create_all(connection, CLUSTER)
        write_job(connection, 1, job, draft.parent, RememberedRows(draft.parent), with_operators=len(job.ranks) > 1)
