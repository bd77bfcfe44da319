"""Predictions against what was measured after the change was really made."""

import json
import tarfile

import pytest

import msprof_py
from msprof_py import results
from msprof_py.analysis.replay import Balance, MendRank, Network, NoHost, Prefetch, Replay, ScaleSpans, Unblock
from tests.support import CORPUS, MEASURED, copy_of, needs_corpus


def assert_near(prediction, measured_ns, share=0.05):
    [job] = prediction.jobs
    assert job.predicted_step_ns == pytest.approx(measured_ns, abs=share * job.step_ns)
    assert job.reliable and abs(job.error) < 0.02 and sum(job.kinds_ns.values()) == job.predicted_step_ns


@pytest.mark.parametrize("before", ["before", "before-with-syncs"])
@pytest.mark.parametrize(
    ("after", "kernel", "factor"),
    [("encode-halved", "encode", 0.5), ("lookup-halved", "lookup", 0.5), ("lookup-doubled", "lookup", 2)],
)
def test_either_branch_may_become_the_longer(mended, before, after, kernel, factor):
    prediction = msprof_py.whatif(mended("branches", before), scale={f"{kernel}_kernel": factor})
    assert_near(prediction, MEASURED["branches"][after]["step_ns"])


@pytest.mark.parametrize(
    ("case", "change", "share"),
    [
        ("launches", NoHost(), 0.05),
        ("loader", ScaleSpans("DataLoader", 0), 0.05),
        ("sync", Unblock(), 0.05),
        ("copies", Prefetch("HtoD"), 0.05),
        # The allocator's own code around these calls has no span, and stays.
        ("allocator", ScaleSpans("cudaMalloc|cudaFree", 0), 0.1),
    ],
)
def test_a_fault_on_the_host_is_mended(mended, case, change, share):
    assert_near(msprof_py.whatif(mended(case, "before"), change), MEASURED[case]["after"]["step_ns"], share)


def test_a_device_cannot_outpace_a_host_that_ran_ahead_of_it(mended):
    database = mended("healthy", "before")
    with results.open(database) as result:
        steps = result.ranks[0].steps
    [job] = msprof_py.whatif(database, scale={"": 0.05}).jobs
    assert job.predicted_step_ns == pytest.approx((steps.host_end_ns - steps.host_start_ns).mean(), rel=0.05)
    assert msprof_py.whatif(database, no_host=True).jobs[0].predicted_step_ns > 0.99 * job.step_ns


@pytest.mark.parametrize(
    ("case", "kind", "name"),
    [("loader", "host", ""), ("copies", "copy", "Memcpy HtoD"), ("precision", "compute", "gemm")],
)
def test_the_path_covers_the_step_and_runs_through_the_fault(mended, case, kind, name):
    [job] = msprof_py.critical_path(mended(case, "before")).jobs
    assert sum(part.ns for part in job.path) == job.step_ns
    assert sum(part.ns for part in job.path if part.kind == kind and name in part.name) > 0.4 * job.step_ns
    assert {part.kind for part in job.path if part.ns > job.step_ns / 500} <= {"compute", "copy", "host"}


def test_idle_time_is_charged_to_the_span_that_caused_it(mended):
    with results.open(mended("loader", "before")) as result:
        replay = Replay.of(result.jobs[0])
    spans, saved_ns = replay.spans, MEASURED["loader"]["before"]["step_ns"] - MEASURED["loader"]["after"]["step_ns"]
    in_loader = replay.per_step(spans.idle_ns, replay.inside(replay.spans_named("DataLoader")))
    assert in_loader == pytest.approx(saved_ns, rel=0.1)
    assert replay.per_step(spans.idle_ns, spans.blocks) < 0.02 * replay.per_step(spans.blocked_ns)


@needs_corpus
@pytest.mark.parametrize("name", ["slow-rank", "long-last-stage", "uneven-sequences"])
def test_production_jobs_are_balanced_as_their_authors_found(tmp_path, name):
    expected = json.loads((CORPUS / "slow-jobs" / "expected.json").read_text())[name]
    with results.open(copy_of(CORPUS / "slow-jobs" / name, tmp_path)) as result:
        replay, database = Replay.of(result.jobs[0]), result.database
    assert replay.predict(Balance()) == pytest.approx(expected["balanced_step_ns"], abs=0.05 * replay.step_ns)
    assert replay.trust.is_reliable and abs(replay.error) < 0.02
    stages, batches = (replay.saving(Balance(across)) for across in ("stages", "batches"))
    assert (stages > batches) == (name == "long-last-stage")
    if name == "slow-rank":
        assert replay.predict(MendRank(0)) == pytest.approx(replay.step_ns / 2.03, abs=0.05 * replay.step_ns)
        assert replay.saving(MendRank(1)) < 0.01 * replay.step_ns
        assert_near(msprof_py.whatif(database, mend_ranks=0, ranks="0-14"), replay.step_ns / 2.03)
        [job] = msprof_py.whatif(database, balance=True, ranks="0-3").jobs
        assert not job.reliable and job.predicted_range_ns[0] < 0.6 * replay.step_ns < job.predicted_range_ns[1]
    if name == "long-last-stage":
        assert_near(msprof_py.whatif(database, balance=True, ranks="1-7"), expected["balanced_step_ns"])


@needs_corpus
def test_a_faster_network_does_not_shorten_the_wait_for_an_absent_rank(tmp_path):
    with results.open(copy_of(CORPUS / "torch-npu" / "db-2rank", tmp_path)) as result:
        replay = Replay.of(result.jobs[0])
    path = replay.critical_path()
    assert path.ns[path.kind == "wait"].sum() > 80e6
    assert 0 < replay.saving(Network(0)) < 6e6
    assert "absent" in replay.trust.limits[0]


@needs_corpus
def test_files_with_no_host_side_say_what_they_cannot_tell(tmp_path):
    with tarfile.open(CORPUS / "ascend-exports" / "csv-only.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    [job] = msprof_py.whatif(tmp_path, scale={"": 0.5}).jobs
    assert not job.reliable and "unreliable" in job.caveats[0] and "host" in job.caveats[1]
    with pytest.raises(msprof_py.UsageError, match="Capture the CPU's activity"):
        msprof_py.whatif(tmp_path, no_host=True)
