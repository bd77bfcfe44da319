import runpy
import shutil
import sqlite3
import subprocess

import pytest

import msprof_py
from msprof_py.store.database import check_sqlite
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


def test_help_explains_every_name_and_column_and_says_where_to_start(training_database):
    columns = "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type != 'index'"
    explained = rows(training_database, "SELECT name, column_name FROM help WHERE kind = 'column' AND meaning != ''")
    assert sorted(explained) == sorted(rows(training_database, columns))
    first = [name for (name,) in rows(training_database, "SELECT name FROM help WHERE start_here")]
    assert {"tasks", "steps", "spans", "diagnostics"} <= set(first) and len(first) <= 16


def test_each_task_has_the_step_that_it_ran_in(training_database):
    window = "SELECT s.index_id FROM steps s WHERE t.start_ns >= s.start_ns AND t.start_ns < s.end_ns"
    found = rows(training_database, f"SELECT index_id, ({window}) FROM tasks t")
    assert all(ours == by_window for ours, by_window in found) and {step for step, _ in found} >= {1, 2, 3}


@pytest.mark.parametrize("version", [(3, 7, 17), (3, 24, 0)])
def test_an_old_sqlite_is_named_as_the_cause(training_database, monkeypatch, version):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    check_sqlite.cache_clear()
    with pytest.raises(msprof_py.ProfileError, match=r"too old.*3\.25 or later.*conda-forge"):
        msprof_py.query(training_database, "SELECT 1")
