"""Every command gives the same figures, and a selection means the same in each."""

import json

import msgspec
import pytest

import msprof_py
from tests.history.nights import decode, prefill, write_night, write_served
from tests.support import CORPUS, copy_of, needs_corpus, rows

REAL = [
    "ascend/910b-torch-div",
    "ascend-exports/db-level1.tar.gz",
    "ascend-exports/llm-4rank.tar.gz",
    "ascend-exports/small-2026.tar.gz",
    "ascend-exports/text-level1.tar.gz",
    "cluster-910b/train-4rank",
    "kineto/param-dlrm-8rank",
    "mended/loader/before.json.gz",
    "models/qwen-forward",
    "serving/sglang_decode",
    "slow-jobs/slow-rank",
]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    found = {}

    def parsed(name):
        if name not in found:
            found[name] = msprof_py.open(copy_of(CORPUS / name, tmp_path_factory.mktemp("real"))).database
        return found[name]

    return parsed


def plain(answer):
    record = msgspec.to_builtins(answer)
    return {key: value for key, value in record.items() if key not in ("selection", "steps")}


@needs_corpus
@pytest.mark.heavy
@pytest.mark.parametrize("name", REAL)
def test_real_captures(real, name):
    database = real(name)
    summary = msprof_py.summary(database)
    [job], step = summary.jobs, summary.jobs[0].step
    for analysis in ("advise", "critical_path", "whatif", "efficiency"):
        assert getattr(msprof_py, analysis)(database).jobs[0].step_ns == step.period_ns, analysis
    assert msprof_py.diff(database, database).step.a_ns == step.period_ns
    assert sum(part.ns for part in msprof_py.critical_path(database, top=-1).jobs[0].path) == step.period_ns
    assert step.compute_ns + step.exposed_communication_ns + step.free_ns == pytest.approx(step.period_ns, abs=2)
    assert summary.listing[0].mean_step_ns == step.mean_ns
    for rank in job.ranks:
        assert rank.compute_ns + rank.exposed_communication_ns + rank.free_ns == rank.span_ns
        assert (rank.wait_ns or 0) <= rank.communication_ns
    assert all((finding.saving_ns or 0) <= (finding.mean_step_ns or step.period_ns) for finding in job.findings)
    for everything in ({"steps": "0-"}, {"ranks": "0-99999"}, {"window": "0s-"}):
        assert plain(msprof_py.summary(database, **everything)) == plain(summary), everything


def test_a_server_that_waits_for_requests(tmp_path):
    trace = write_served(tmp_path / "t.json", [prefill(wait=200_000)] * 8)
    [job], [advice] = msprof_py.summary(trace).jobs, msprof_py.advise(trace).jobs
    assert job.step.period_ns == job.detail.serving[0].step_ns == advice.step_ns == pytest.approx(20e6, rel=0.01)
    assert msprof_py.whatif(trace, no_host=True).jobs[0].predicted_step_ns > 19e6
    assert msprof_py.whatif(trace, scale={"gemm": 0.5}).jobs[0].predicted_step_ns == pytest.approx(10e6, rel=0.02)
    assert not [finding for finding in advice.findings if finding.severity == "problem"]


def test_a_prefill_is_no_slow_decode_step(tmp_path):
    trace = write_served(tmp_path / "t.json", [decode(), prefill(), *[decode()] * 6, prefill(), prefill()])
    assert msprof_py.summary(trace).jobs[0].step.phase == "decode"
    assert "times as long" not in msprof_py.report(trace).read_text().split("Step by step")[-1][:2000]


def test_the_mean_step_and_the_idle_time_are_by_a_stopwatch(mended):
    database = mended("loader", "before")
    summary, later = (
        msprof_py.summary(database),
        msprof_py.summary(database, steps=f"{rows(database, 'SELECT min(index_id) + 1 FROM steps')[0][0]}-"),
    )
    [job] = summary.jobs
    assert {summary.listing[0].mean_step_ns, job.ranks[0].mean_step_ns, job.detail.devices[0].mean_step_ns} == {
        job.step.mean_ns
    }
    [rank] = later.jobs[0].ranks
    assert rank.free_ns / rank.span_ns == pytest.approx(job.ranks[0].free_ns / job.ranks[0].span_ns, abs=0.05)


def test_choosing_ranks_does_not_hide_whom_they_wait_for(tmp_path):
    write_night(tmp_path, 1, world=3, slow_rank=2)
    summary = msprof_py.summary(tmp_path, ranks="0,1")
    assert summary.findings[0].ranks == [2] and "No rank is a straggler" not in str(summary)
    assert summary.findings[0].saving_ns == pytest.approx(2.85e6, rel=0.05)


def test_a_straggler_has_one_cost(tmp_path):
    msprof_py.batch(write_night(tmp_path, 1, world=2, slow_rank=1, buckets=True), workers=1)
    [finding] = (finding for finding in msprof_py.advise(tmp_path).findings if finding.code == "straggler")
    assert rows(tmp_path / "history.db", "SELECT cost_ns FROM stragglers") == [(finding.saving_ns,)]


def test_the_list_of_jobs_follows_the_selection(tmp_path):
    for night in (1, 2):
        write_night(tmp_path / f"{night}", night, world=2, slow_rank=1, scale=night, slow_steps=(1, 2, 3))
    assert [line.stragglers for line in msprof_py.summary(tmp_path).listing] == ["1", "1"]
    assert [line.stragglers for line in msprof_py.summary(tmp_path, steps="4-").listing] == [None, None]
    assert [job.step.steps for job in msprof_py.summary(tmp_path, window="0-60ms").jobs] == [5, 2]


def test_a_window_cuts_every_table(mended):
    summary = msprof_py.summary(mended("loader", "before"), window="30ms-60ms", top=-1)
    [job] = summary.jobs
    assert job.step.period_ns == job.ranks[0].span_ns == 30e6 and "The window holds 30.00 ms" in str(summary)
    kernels_ns = sum(row.total_ns for row in job.detail.operators)
    assert kernels_ns == sum(row.compute_ns for row in job.detail.framework_operators)
    assert kernels_ns == pytest.approx(job.step.compute_ns, rel=0.01)
    assert max(row.total_ns for row in job.detail.host_calls) <= 30e6 and job.detail.utilisation is None


def test_a_rank_with_no_marks_invents_no_step(tmp_path):
    trace = write_night(tmp_path, 1, world=3) / "rank2.json"
    content = json.loads(trace.read_text())
    content["traceEvents"] = [event for event in content["traceEvents"] if "ProfilerStep" not in event["name"]]
    trace.write_text(json.dumps(content))
    [job] = msprof_py.summary(msprof_py.batch(tmp_path, workers=1, find_steps=False)).jobs
    assert job.step.steps == 6 and "warm_up" not in [finding.code for finding in job.findings]


def test_a_sample_of_the_ranks_holds_the_straggler(tmp_path):
    write_night(tmp_path, 1, world=20, slow_rank=12)
    with msprof_py.open(tmp_path) as result:
        sample = result.jobs[0].sampled(8)
        assert 12 in [rank.rank_id for rank in sample.readable_ranks] and sample.step == result.jobs[0].step


@needs_corpus
@pytest.mark.heavy
def test_the_wait_for_an_absent_rank_is_in_the_table_of_ranks(real):
    summary = msprof_py.summary(real("ascend-exports/db-level1.tar.gz"))
    [straggler] = (finding for finding in summary.findings if finding.code == "straggler")
    assert all(rank.wait_ns >= straggler.saving_ns for rank in summary.jobs[0].ranks)
