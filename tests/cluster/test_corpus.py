"""Cluster results against the corpus's right answers."""

import csv
import subprocess
import sys

import pytest

from msprof_py import batch, query, summary
from tests.cluster.traces import stragglers
from tests.support import CORPUS, SHARED, needs_corpus, rows

pytestmark = needs_corpus
VIEWS = {"data": "ClusterDataParallel", "model": "ClusterModelParallel", "pipeline": "ClusterPipelineParallel"}


def expected(mode, table):
    with (CORPUS / "cluster-910a" / f"{mode}-parallel.expected" / f"{table}.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("mode", VIEWS)
def test_parallel_views_equal_the_official_tables(tmp_path, mode):
    result = batch(CORPUS / "cluster-910a" / f"{mode}-parallel", tmp_path, workers=1)
    ours, theirs = query(result, f"SELECT * FROM {VIEWS[mode]}"), expected(mode, VIEWS[mode])
    assert list(ours[0]) == [*theirs[0], "job_id"]
    assert [list(row.values())[:-1] for row in ours] == [
        [round(float(value) * (1000 if "time" in name else 1)) for name, value in row.items()] for row in theirs
    ]
    assert all(query(result, f"SELECT * FROM {view}") == [] for view in VIEWS.values() if view != VIEWS[mode])
    strategies = [list(map(str, row[:-1])) for row in rows(result, "SELECT * FROM ClusterParallelStrategy")]
    assert strategies == [list(row.values()) for row in expected(mode, "ClusterParallelStrategy")]


def test_the_slow_rank_of_the_910b_job_and_its_links(tmp_path):
    result = batch(CORPUS / "cluster-910b" / "train-4rank", tmp_path, workers=1)
    [rank] = summary(result).jobs[0].stragglers
    assert (stragglers(result), rank.cause) == ([2], "kernels") and "FlashAttentionScoreGrad" in rank.reason
    links = rows(result, "SELECT DISTINCT src_rank, dst_rank, slow FROM links WHERE transport = 'HCCS' ORDER BY 1, 2")
    assert links == [(src, dst, 0) for src in range(4) for dst in range(4) if src != dst]


@pytest.mark.parametrize(
    ("ranks", "seed", "slow", "steps", "ops"), [(3, 5, -1, 3, 100), (2, 6, 0, 3, 100), (4, 712, -1, 1, 60)]
)
def test_other_910b_jobs(tmp_path, ranks, seed, slow, steps, ops):
    options = f"--ranks {ranks} --seed {seed} --slow-rank {slow} --steps {steps} --ops-per-step {ops}".split()
    subprocess.run([sys.executable, SHARED / "tools" / "make_910b.py", *options, "--out", tmp_path], check=True)
    assert stragglers(batch(tmp_path, workers=1)) == [slow] * (slow >= 0)
