"""Runs each query of docs/queries.md, and checks its answer against planted figures."""

import re

import pytest

import msprof_py
from tests.cluster.traces import write_job
from tests.planted_run import at, planted_run
from tests.support import ROOT, rows

QUERIES = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "queries.md").read_text(), re.DOTALL)
ANSWERS = [
    [(0, 1.95, 56.4, 20.5, 23.1, 17.5)],
    [(0, 2, 1.0, 0.55, 0.2, 0.25, 0.191), (0, 1, 0.95, 0.55, 0.2, 0.2, 0.15)],
    [("MatMul", "AI_CORE", 2, 0.8, 72.7), ("Add", "AI_VECTOR_CORE", 2, 0.2, 18.2), ("Unique", "AI_CPU", 2, 0.1, 9.1)],
    [
        ("aten::mm", 2, 0.8, 0.8),
        ("c10d::allreduce_", 2, 0.6, 0.6),
        ("aten::add", 2, 0.2, 0.2),
        ("aten::unique", 2, 0.1, 0.1),
    ],
    [("allReduce", "18446744073709551615", 2, 0.6, 0.4, None, None)],
    [("Unique", None, None, 2, 0.1)],
    [(name, None, 2, ms, None, None) for name, ms in (("MatMul", 0.8), ("Add", 0.2), ("Unique", 0.1))],
    [(0, 5.0, at(20), "aten::mm", 3.0)],
    [("torn", "a.data", 3, "Lost.")],
]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("queries") / "run.db"
    return planted_run(path, steps=2, more=lambda out: out.warn("torn", "a.data", 3, "Lost."))


@pytest.mark.parametrize(("sql", "answer"), list(zip(QUERIES[:-1], ANSWERS, strict=True)), ids=range(1, 10))
def test_project_query(database, sql, answer):
    assert rows(database, sql) == answer
    assert len(msprof_py.query(database, sql)) == len(answer)


def test_straggler_query(tmp_path):
    write_job(tmp_path, slow_rank=2)
    msprof_py.batch(tmp_path, workers=1)
    assert [row[:4] for row in rows(tmp_path / "cluster.db", QUERIES[-1])] == [(1, 2, "node0", 2.0)]
