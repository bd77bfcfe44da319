"""An Ascend job under tensor x pipeline x data parallelism, written again with each change really made."""

from dataclasses import replace

import pytest

import msprof_py
from msprof_py import results
from msprof_py.analysis.replay import Balance, MendRank, Network, NoHost, Replay, ScaleSpans, ScaleTasks, sample
from tests.made_up.hybrid import HybridJob
from tests.support import ROOT

pytestmark = pytest.mark.heavy

HEALTHY = HybridJob(tensor=2, pipeline=2, data=2, steps=3, micro_batches=3, layers=1, host_microseconds=50)
SLOW_HOST = replace(HEALTHY, host_microseconds=1200)
FAST_KERNELS = replace(HEALTHY, kernel_factors={"MatMulV2": 0.4, "MatMulV3": 0.4})
SLOW_NETWORK = replace(HEALTHY, network_factor=6)
SLOW_RANK = replace(HEALTHY, slow_ranks=[5], slowdown=1.6)
PAUSES_AND_LINK = replace(HEALTHY, idle_ranks=[2], slow_link_ranks=[7])
UNLOGGED_WAIT = replace(HEALTHY, host_microseconds=None)


@pytest.fixture(scope="module")
def job_of(tmp_path_factory):
    jobs = {}

    def job_of(planted):
        if repr(planted) not in jobs:
            folder = tmp_path_factory.mktemp("job")
            planted.write(folder)
            msprof_py.batch(folder, workers=1)
            [jobs[repr(planted)]] = results.open(folder).jobs
        return jobs[repr(planted)]

    return job_of


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        pytest.param(HEALTHY, [ScaleTasks("MatMul", 0.4)], FAST_KERNELS, id="kernels"),
        pytest.param(UNLOGGED_WAIT, [ScaleTasks("MatMul", 0.4)], FAST_KERNELS, id="kernels, with no synchronize call"),
        pytest.param(HEALTHY, [Network(6)], SLOW_NETWORK, id="slower network"),
        pytest.param(SLOW_NETWORK, [Network(1 / 6)], HEALTHY, id="faster network"),
        pytest.param(HEALTHY, [ScaleSpans("GetWorkspaceSize", 24)], SLOW_HOST, id="slower host"),
        pytest.param(SLOW_HOST, [NoHost()], HEALTHY, id="no host"),
        pytest.param(SLOW_RANK, [MendRank(5)], HEALTHY, id="slow rank"),
        pytest.param(PAUSES_AND_LINK, [MendRank(2), MendRank(7)], HEALTHY, id="idle rank and slow link"),
    ],
)
def test_a_prediction_matches_the_job_written_with_the_change(job_of, before, changes, after):
    replay, changed_ns = Replay.of(job_of(before)), job_of(after).step_ns
    assert abs(changed_ns - replay.step_ns) > 0.1 * replay.step_ns
    assert replay.predict(*changes) == pytest.approx(changed_ns, abs=0.02 * replay.step_ns)


def test_a_healthy_job_has_nothing_to_mend(job_of):
    replay = Replay.of(job_of(HEALTHY))
    assert replay.predict() == replay.step_ns == replay.critical_path().ns.sum()
    assert abs(replay.error) < 0.01 and replay.trust.is_reliable and replay.trust.limits == []
    for change in (Balance(), MendRank(3), NoHost()):
        assert 0 <= replay.saving(change) < 0.03 * replay.step_ns


def test_the_path_runs_through_the_slow_rank(job_of):
    path = Replay.of(job_of(SLOW_RANK)).critical_path()
    in_last_stage = path.take((path.kind == "compute") & (path.rank >= 4))
    assert in_last_stage.ns[in_last_stage.rank == 5].sum() > 0.95 * in_last_stage.ns.sum()
    assert path.ns[path.rank < 4].sum() > 0.1 * path.ns.sum()


def test_a_few_pipelines_stand_for_a_large_job(job_of, monkeypatch):
    monkeypatch.setattr(sample, "MOST_RANKS", 4)
    replay = Replay.of(job_of(SLOW_RANK))
    assert len(replay.rank_ids) == 4 and {1, 5} < set(replay.rank_ids)
    assert replay.predict(MendRank(5)) == pytest.approx(job_of(HEALTHY).step_ns, abs=0.03 * replay.step_ns)
    assert "4 ranks" in replay.trust.limits[0]


def test_the_example_in_the_manual_runs(job_of, tmp_path, monkeypatch):
    (tmp_path / "dumps").symlink_to(job_of(HEALTHY).result.database.parent)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec((ROOT / "docs/replay.md").read_text().partition("```python")[2].partition("```")[0], names)
    [job] = names["prediction"].jobs
    assert job.predicted_step_ns < job.step_ns and names["saved_ns"] > 0
