"""The part of a migration that follows from the declarations."""

from sqlalchemy import Connection

from msprof_py.store.database import write_help
from msprof_py.store.declare import HELP, Schema, table_ddl


def add_what_is_missing(connection: Connection, schema: Schema) -> None:
    """Add the tables and columns that an older database lacks, empty, and give it today's views."""
    views = set(connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type = 'view'").scalars())
    for name in views & {*schema.metadata.tables, *(view.name for view in schema.views)}:
        connection.exec_driver_sql(f'DROP VIEW "{name}"')
    for table in schema.metadata.tables.values():
        present = {row[1] for row in connection.exec_driver_sql(f'PRAGMA table_info("{table.name}")')}
        if not present:
            connection.exec_driver_sql(table_ddl(table))
        for column in table.c if present else ():
            if column.name not in present:
                connection.exec_driver_sql(f'ALTER TABLE "{table.name}" ADD COLUMN {column.name} {column.type}')
    for view in schema.views:
        connection.exec_driver_sql(view.ddl)
    connection.exec_driver_sql(table_ddl(HELP).replace("TABLE", "TABLE IF NOT EXISTS", 1))
    connection.exec_driver_sql("DELETE FROM help")
    write_help(connection, schema)
