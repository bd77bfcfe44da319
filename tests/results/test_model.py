"""One model for a project and a cluster, and one selection for every figure."""

import json
import shutil

import numpy as np
import pytest

import msprof_py
from msprof_py.synthetic.training import TrainingJob
from msprof_py.vocabulary.selection import StepRange
from tests.cluster.planted import planted_cluster
from tests.support import plant_steps, plant_tasks, planted_database, run


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Two jobs under one root, which nobody has parsed."""
    root = tmp_path_factory.mktemp("nights")
    planted = {
        name: TrainingJob(ranks=2, steps=steps, kernels_per_step=20, slow_rank=slow).write(root / name)
        for name, steps, slow in (("monday", 3, None), ("tuesday", 5, 1))
    }
    return root, planted


def test_a_folder_of_jobs_is_parsed_on_first_use_and_listed_worst_first(nights):
    summary = msprof_py.summary(nights[0])
    assert [(job.name, job.stragglers) for job in summary.listing] == [("tuesday", "1"), ("monday", None)]
    assert summary.findings == summary.jobs[1].findings and (nights[0] / "cluster.db").exists()


def test_a_job_is_chosen_by_number_name_or_folder(nights):
    root, _ = nights
    msprof_py.open(root)
    for target, job in ((root, 2), (root, "2"), (root, "tuesday/"), (root / "tuesday", None)):
        assert [job.name for job in msprof_py.open(target, job=job).jobs] == ["tuesday"]
    assert not (root / "tuesday/cluster.db").exists()
    with pytest.raises(msprof_py.UsageError, match=r"no job friday\. Its jobs: 1 \(monday\) and 2 \(tuesday\)"):
        msprof_py.summary(root, job="friday")


def test_a_job_that_lacks_the_chosen_steps_says_so(nights):
    assert "None of the chosen steps is in this job." in str(msprof_py.summary(nights[0], steps="5"))


def test_a_rank_of_a_cluster_has_the_figures_of_its_project(nights):
    root, planted = nights
    rank = planted["tuesday"][1]
    alone = msprof_py.summary(rank.folder, steps="2-4", top=-1).jobs[0]
    [within] = msprof_py.summary(root, job="tuesday", ranks=1, steps=(2, 4), top=-1).jobs
    assert (alone.step, alone.detail.operators) == (within.step, within.detail.operators)
    chosen = (rank.compute[:, 0] >= rank.steps[1, 0]) & (rank.compute[:, 1] <= rank.steps[3, 1])
    assert alone.ranks[0].compute_ns == within.ranks[0].compute_ns == np.diff(rank.compute[chosen]).sum()
    step = alone.step
    assert step.period_ns == np.median(np.diff(rank.steps[:4, 1]))
    assert step.compute_ns + step.exposed_communication_ns + step.free_ns == step.period_ns


def test_time_that_steps_share_counts_once_in_a_project_and_in_a_cluster(tmp_path):
    def plant(out, _=None):
        plant_tasks(out, "compute", [(0, 150), (160, 200)])
        plant_steps(out, [(0, 170), (100, 200)])

    for database in (planted_database(tmp_path / "alone.db", plant), planted_cluster(tmp_path, 2, plant)):
        rank = msprof_py.summary(database, steps="1-2").jobs[0].ranks[0]
        assert (rank.span_ns, rank.compute_ns, rank.free_ns) == (200, 190, 10)


def test_a_window_cuts_the_breakdown_and_chooses_the_operators(tmp_path):
    def plant(out):
        plant_tasks(out, "compute", [(1000, 1100)], "early")
        plant_tasks(out, "compute", [(1150, 1200), (1250, 1400)], "late")

    database = planted_database(tmp_path / "a.db", plant)
    summary = msprof_py.summary(database, window="120-300ns")
    assert (summary.jobs[0].detail.devices[0].span_ns, summary.jobs[0].detail.devices[0].compute_ns) == (180, 100)
    assert [(op.name, op.count) for op in summary.jobs[0].detail.operators] == [("late", 2)]
    with pytest.raises(msprof_py.UsageError, match="lasts 400 ns"):
        msprof_py.summary(database, window="1ms-")


@pytest.mark.parametrize(
    ("steps", "text"),
    [((2, None), "2-"), ((None, 4), "0-4"), (3, "3"), (np.int64(3), "3"), (range(1, 4), "1-3"), ("-5", "0-5")],
)
def test_steps_as_a_program_gives_them(steps, text):
    assert str(StepRange.parse(steps)) == text


@pytest.mark.parametrize("steps", [-1, (3, 2), (1, 2, 3), 1.5, ("a", 2), (-1, None)])
def test_what_is_no_range_of_steps_is_wrong_usage(steps):
    with pytest.raises(msprof_py.UsageError, match="not a range of steps"):
        StepRange.parse(steps)


def test_a_cluster_without_its_ranks_databases_still_answers(nights, tmp_path):
    msprof_py.open(nights[0])
    copy = shutil.copy(nights[0] / "cluster.db", tmp_path)
    [job] = msprof_py.summary(copy, job="tuesday").jobs
    assert [rank.rank_id for rank in job.stragglers] == [1] and job.detail is None
    assert "rank_database_missing" in [note.code for note in job.diagnostics]


def test_a_query_on_a_cluster_reaches_the_ranks_tasks(nights):
    root, planted = nights
    sql = """SELECT j.name, rank_id, sum(duration_ns) AS ns FROM tasks JOIN jobs j USING (job_id)
             WHERE category = ? GROUP BY 1, 2"""
    expected = [
        {"name": name, "rank_id": rank_id, "ns": np.diff(rank.compute).sum()}
        for name, ranks in planted.items()
        for rank_id, rank in enumerate(ranks)
    ]
    assert msprof_py.query(root, sql, ["compute"]) == expected
    assert msprof_py.query(root, sql, ["compute"], job="tuesday", ranks=0) == expected[2:3]
    assert json.loads(run("query", root, "SELECT count(*) AS n FROM ranks", "--job", 1, "--json").stdout) == [{"n": 2}]


def test_median_percentile_and_deviation(training_database):
    values = [row["n"] for row in msprof_py.query(training_database, "SELECT duration_ns AS n FROM tasks")]
    sql = """SELECT median(duration_ns), percentile(duration_ns, :p), stdev(duration_ns), median(NULL) FROM tasks"""
    [row] = msprof_py.query(training_database, sql, {"p": 95})
    assert list(row.values()) == pytest.approx(
        [np.median(values), np.percentile(values, 95), np.std(values, ddof=1), None]
    )
    with pytest.raises(msprof_py.UsageError, match="from 0 to 100"):
        msprof_py.query(training_database, "SELECT percentile(duration_ns, 120) FROM tasks")


def test_answers_suit_a_notebook(training_database):
    summary = msprof_py.summary(training_database)
    operators = summary.jobs[0].detail.operators
    assert list(operators.to_pandas()["total_ns"]) == [op.total_ns for op in operators]
    assert list(msprof_py.query(training_database, "SELECT index_id FROM steps").to_pandas().index_id) == [1, 2, 3]
    result = msprof_py.open(training_database)
    shown = (summary, summary.jobs[0], result, result.jobs[0], result.ranks[0], result.ranks[0].device)
    assert all(len(repr(each)) < 200 + len(str(training_database)) for each in shown)
    assert operators[0].name in summary._repr_html_() and operators[0].name in str(summary)
