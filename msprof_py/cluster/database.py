"""Writing `cluster.db`. The jobs of a folder in which nothing changed are copied from the one before."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from sqlalchemy import Connection

from msprof_py.cluster.job_tables import JobWriter, write_notes
from msprof_py.cluster.jobs import Entry, captures
from msprof_py.errors import UsageError
from msprof_py.files import replacing
from msprof_py.ranks import RankList
from msprof_py.store.database import create_all, writing
from msprof_py.store.schema.cluster import CLUSTER
from msprof_py.store.writer import Diagnostic


def write_cluster(
    database: Path,
    folders: Mapping[str, Sequence[Entry]],
    unchanged: Collection[str],
    notes: Sequence[Diagnostic],
    wanted: RankList | None,
) -> None:
    with replacing(database) as draft, writing(draft) as connection:
        create_all(connection, CLUSTER)
        if unchanged:
            connection.exec_driver_sql("ATTACH ? AS old", (f"{database.absolute().as_uri()}?mode=ro&immutable=1",))
        job_id = 0
        kept: list[tuple[int, int]] = []
        for folder, entries in sorted(folders.items()):
            if folder in unchanged:
                query = "SELECT job_id FROM old.jobs WHERE folder = ? ORDER BY 1"
                for old_id in connection.exec_driver_sql(query, (folder,)).scalars().all():
                    job_id += 1
                    kept.append((old_id, job_id))
                continue
            found = captures(entries, wanted)
            for number, ranks in enumerate(found, 1):
                job_id += 1
                name = f"{folder}#{number}" if len(found) > 1 else folder
                JobWriter(connection, job_id, ranks).write(name, folder, database.parent, wanted)
        if wanted is not None and not job_id:
            raise UsageError(f"no project has a rank in {wanted}.")
        if kept:
            _copy_jobs(connection, kept)
        write_notes(connection, None, notes)


def _copy_jobs(connection: Connection, old_and_new_ids: list[tuple[int, int]]) -> None:
    connection.exec_driver_sql("CREATE TEMP TABLE kept (old_id INTEGER PRIMARY KEY, new_id INTEGER)")
    connection.exec_driver_sql("INSERT INTO kept VALUES (?, ?)", old_and_new_ids)
    for table in CLUSTER.metadata.tables.values():
        columns = ", ".join("new_id" if column.name == "job_id" else column.name for column in table.c)
        connection.exec_driver_sql(
            f"INSERT INTO main.{table.name} SELECT {columns} FROM old.{table.name} CROSS JOIN kept ON old_id = job_id"
        )


def write_lone_job(draft: Path, project: Path, database: Path) -> None:
    """Write the job tables of one project on its own, so that readers can treat it as a job like any other."""
    [ranks, *_] = captures([Entry(project, database)], None)
    with writing(draft) as connection:
        create_all(connection, CLUSTER)
        JobWriter(connection, 1, ranks).write(project.name, ".", draft.parent, None)
