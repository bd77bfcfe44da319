import runpy
import shutil
import sqlite3
import subprocess

import pytest

import msprof_py
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER
from tests.support import ROOT, rows


def test_generated_files_match_the_declarations():
    generated = runpy.run_path(str(ROOT / "scripts/generate_reference.py"))["generated_files"]()
    stale = [name for name, content in generated.items() if (ROOT / name).read_text(encoding="utf-8") != content]
    assert stale == [], "run scripts/generate_reference.py"


@pytest.mark.parametrize("schema", [PROJECT, CLUSTER], ids=lambda schema: schema.name)
def test_the_published_ddl_runs_and_every_column_has_a_sentence(schema):
    connection = sqlite3.connect(":memory:")
    connection.executescript((ROOT / f"schemas/{schema.name}-v{schema.version}.sql").read_text())
    for view in schema.views:
        assert connection.execute(f"SELECT * FROM {view.name}").fetchall() == []
    connection.close()
    sentences = [column.comment for table in schema.metadata.tables.values() for column in table.c]
    assert all(text.endswith(".") for text in [*sentences, *(f.doc for view in schema.views for f in view.fields)])


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="the sqlite3 shell is not installed")
@pytest.mark.parametrize("name", ["tasks", "spans", "steps", "diagnostics", "task_metrics"])
def test_the_contract_answers_in_a_plain_shell(name, training_database):
    shell = subprocess.run(
        ["sqlite3", training_database, f"SELECT count(*) FROM {name}"], capture_output=True, text=True
    )
    assert shell.stdout.strip() == str(msprof_py.query(training_database, f"SELECT count(*) AS n FROM {name}")[0]["n"])


def test_times_are_integers(training_database):
    for table in PROJECT.metadata.tables.values():
        for column in table.c:
            if column.name.endswith(("_ns", "_time")) and column.name not in ("tick_ns", "core_ns"):
                found = rows(training_database, f"SELECT DISTINCT typeof({column.name}) FROM {table.name}")
                assert set(found) <= {("integer",), ("null",)}, column
