"""Databases that version 1 wrote, for a two-rank job with rank 1 slow. They must open in every later release."""

import gzip
import re
from pathlib import Path

import pytest

import msprof_py
from msprof_py.pipeline.project import upgraded
from tests.support import ROOT, contents, rows

STORED = Path(__file__).parent / "version1"
PLANTED_COMPUTE_NS, PLANTED_KERNELS, PLANTED_COLLECTIVES = [4_228_860, 5_484_680], 60, 4


@pytest.fixture
def job(tmp_path):
    for packed in STORED.rglob("*.gz"):
        database = tmp_path / packed.relative_to(STORED).with_suffix("")
        database.parent.mkdir(exist_ok=True)
        database.write_bytes(gzip.decompress(packed.read_bytes()))
    return tmp_path


@pytest.mark.heavy
def test_the_figures_are_the_planted_ones_before_and_after_recalculating(job):
    for database, compute_ns in zip(sorted(job.glob("*/*.db")), PLANTED_COMPUTE_NS, strict=True):
        for result in (lambda path: path, msprof_py.recalculate):
            summary = msprof_py.summary(result(database), top=-1)
            assert summary.jobs[0].detail.devices[0].compute_ns == compute_ns
            assert sum(operator.count for operator in summary.jobs[0].detail.operators) == PLANTED_KERNELS
            assert sum(collective.count for collective in summary.jobs[0].detail.collectives) == PLANTED_COLLECTIVES
    assert msprof_py.query(job, "SELECT rank_id FROM stragglers") == [{"rank_id": 1}]
    assert "Rank 1" in msprof_py.report(job).read_text(encoding="utf-8")


@pytest.mark.parametrize(("schema", "pattern"), [("project", "*/*.db"), ("cluster", "cluster.db")])
def test_every_table_view_and_column_of_version_1_still_answers(job, schema, pattern):
    ddl = (ROOT / f"schemas/{schema}-v1.sql").read_text()
    for kind, name, body in re.findall(r'CREATE (TABLE|VIEW) "?(\w+)"?(.*?);\n', ddl, re.DOTALL):
        columns = re.findall(r"^\t(\w+) (?:INTEGER|REAL|TEXT)" if kind == "TABLE" else r"^\t.* AS (\w+),?$", body, re.M)
        selected = ", ".join(f"count({column})" for column in columns)
        assert len(msprof_py.query(min(job.glob(pattern)), f"SELECT {selected} FROM {name}")) == 1


def test_an_upgraded_copy_has_the_new_figures_and_leaves_the_file_alone(job):
    database = min(job.glob("*/*.db"))
    before = database.read_bytes()
    copy = upgraded(database)
    assert upgraded(database) == upgraded(copy) == copy != database and database.read_bytes() == before
    assert rows(copy, "SELECT min(period_ns) > 0 FROM steps") == [(1,)]
    assert rows(copy, "SELECT count(index_id) FROM tasks WHERE category = 'compute'") == [(PLANTED_KERNELS,)]
    assert contents(msprof_py.recalculate(database.parent)) == contents(copy)


def test_damage_is_blamed_on_the_file_and_not_on_its_temporary_copy(job):
    database = min(job.glob("*/*.db"))
    rows(database, "DROP TABLE operator_metrics")
    with pytest.raises(msprof_py.ProfileError, match=f"{database}: cannot read the database: no such table"):
        upgraded(database)


def test_shapes_that_were_stored_as_text_come_through(job):
    database = min(job.glob("*/*.db"))
    queries = [
        "SELECT * FROM tensor_lists ORDER BY id",
        "SELECT name, input_shapes, input_data_types, output_shapes FROM tasks ORDER BY start_ns, name",
        "SELECT DISTINCT name, input_shapes FROM operators WHERE input_shapes NOT NULL ORDER BY 1, 2",
    ]
    before = [rows(database, sql) for sql in queries]
    assert [rows(upgraded(database), sql) for sql in queries] == before and len(before[0]) == 15
