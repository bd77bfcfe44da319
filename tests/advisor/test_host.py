"""The rules on the host: against measured fixes of real programs, and on planted Ascend dumps."""

import json

import pytest

import msprof_py
from msprof_py.analysis.replay import NoHost
from tests.advisor.planted_program import Program
from tests.parsers.chrome.traces import host, kernel, kineto, launch, parsed
from tests.support import CORPUS, MEASURED, copy_of, needs_corpus, plant_tasks, planted_database, run

REAL = {
    "loader": "data_loader",
    "sync": "host_sync",
    "launches": "launch_bound",
    "copies": "blocking_copies",
    "allocator": "allocator",
    "optimizer": "unfused_optimizer",
}
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
PLANTED = [*REAL.values(), "garbage_collection", "operator_compiling"]


def savings(target):
    return {finding.code: finding.saving_ns or 0 for finding in msprof_py.advise(target).findings}


@pytest.mark.parametrize(("case", "code"), REAL.items())
def test_a_real_fault_comes_first_with_the_gain_that_mending_it_won(mended, case, code):
    before_ns, after_ns = (MEASURED[case][side]["step_ns"] for side in ("before", "after"))
    before, after = savings(mended(case, "before")), savings(mended(case, "after"))
    assert code in list(before)[: 2 if case == "optimizer" else 1]
    assert before[code] == pytest.approx(before_ns - after_ns, abs=0.1 * before_ns)
    assert after.get(code, 0) < before[code] / 4


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_healthy_program_is_left_alone(mended, side):
    found = savings(mended("healthy", side))
    assert all(found.get(code, 0) < 0.03 * MEASURED["healthy"][side]["step_ns"] for code in PLANTED)


def test_a_synchronisation_is_traced_to_its_line(mended):
    finding = msprof_py.advise(mended("sync", "before")).findings[0]
    assert finding.where == "aten::item, in train.py:83 (step)"


def test_a_particular_cause_takes_its_time_out_of_the_general_one(mended):
    assert savings(mended("loader", "before")).get("launch_bound", 0) < 0.02 * MEASURED["loader"]["before"]["step_ns"]


@pytest.mark.parametrize(("length", "is_found"), [(3, True), (300, False)])
def test_gaps_between_queued_kernels_matter_only_if_the_kernels_are_tiny(tmp_path, length, is_found):
    launches = [launch(2 * index, index) for index in range(1, 201)]
    kernels = [kernel("add", 12 + (length + 2) * index, length, correlation=index) for index in range(1, 201)]
    found = savings(parsed(tmp_path, kineto(launches + kernels)))
    assert ("tiny_kernels" in found) == is_found


def steps_that_read_their_loss(stall, microseconds):
    """The stall, 100 us of launching, a kernel of 1,000 us, and a synchronize."""
    events, length = [], microseconds + 1200
    for step in range(4):
        begin, ready = step * length, step * length + microseconds
        events += [host(f"ProfilerStep#{step}", begin, length, "user_annotation")]
        events += [host(stall, begin, microseconds, "user_annotation"), host("aten::mm", ready, 110)]
        events += [launch(ready + 100, step + 1), kernel("gemm", ready + 105, 1000, step + 1)]
        events += [host("cudaStreamSynchronize", ready + 120, 990, "cuda_runtime")]
    return kineto(events)


@pytest.mark.parametrize(("stall", "code"), [(LOADER, "data_loader"), ("save_checkpoint", "checkpoint")])
def test_a_synchronize_gets_no_credit_for_the_stall_that_it_exposes(tmp_path, stall, code):
    found = savings(parsed(tmp_path, steps_that_read_their_loss(stall, 500)))
    assert next(iter(found)) == code
    assert (found[code], found["host_sync"]) == pytest.approx((500_000, 200_000), rel=0.05)


def test_a_fault_of_one_rank_names_it_and_is_not_averaged_away(tmp_path):
    for rank, microseconds in enumerate((10, 600, 10)):
        trace = steps_that_read_their_loss(LOADER, microseconds) | {"distributedInfo": {"rank": rank, "world_size": 3}}
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(trace))
    [finding] = [each for each in msprof_py.advise(tmp_path).findings if each.code == "data_loader"]
    assert finding.ranks == [1] and "waits 600.00 us" in finding.text and "That is on rank 1" in finding.text


def test_the_gate(mended):
    trace = mended("copies", "before")
    assert [msprof_py.advise(trace, fail_over=limit).failed for limit in (30, 90, None)] == [True, False, False]
    done = run("advise", trace, "--fail-over", 30, status=4)
    assert "blocking_copies would gain" in done.stderr and "Try: Pin the source" in done.stdout


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_ascend_fault_comes_first_with_its_gain(tmp_path, fault):
    program = Program(fault)
    found = savings(program.write(tmp_path / "rank_ascend_pt"))
    first = next(code for code in found if code in PLANTED)
    assert first == fault
    assert found[fault] == pytest.approx(program.step_ns - Program().step_ns, abs=0.1 * program.step_ns)


def test_a_healthy_ascend_program_is_left_alone(tmp_path):
    program = Program()
    folder = program.write(tmp_path / "rank_ascend_pt", {"ASCEND_LAUNCH_BLOCKING": "", "PYTORCH_NPU_ALLOC_CONF": ""})
    found = savings(folder)
    # Its one read of the loss in each step is a real cost, but a small one.
    assert found.pop("host_sync") < 0.1 * program.step_ns
    assert not any(found.get(code, 0) > 0.01 * program.step_ns for code in PLANTED)
    assert not {"environment", "host_pause", "idle", "slow_step", "lost_data"} & set(found)


def test_harmful_variables_are_named_and_defaults_only_beside_their_symptom(tmp_path):
    variables = {"ASCEND_LAUNCH_BLOCKING": "1", "PYTORCH_NPU_ALLOC_CONF": "", "HOST_CACHE_CAPACITY": ""}
    advisory = msprof_py.advise(Program("allocator").write(tmp_path / "rank_ascend_pt", variables))
    [finding] = [finding for finding in advisory.findings if finding.code == "environment"]
    assert finding.evidence == {"ASCEND_LAUNCH_BLOCKING": "1", "PYTORCH_NPU_ALLOC_CONF": None}


def test_a_pause_that_nothing_explains_is_not_given_a_cause(tmp_path):
    found = {f.code: f for f in msprof_py.advise(Program("host_pause").write(tmp_path / "rank_ascend_pt")).findings}
    assert "cannot tell" in found["host_pause"].text and "(step 3)" in found["host_pause"].text
    assert found["host_pause"].saving_ns == pytest.approx(300e6 / 5, rel=0.01) and "slow_step" not in found


def test_the_host_is_not_judged_without_launches(tmp_path):
    kernels = [(start, start + 4) for start in (0, 10, 20, 30, 96)]
    database = planted_database(tmp_path / "a.db", lambda out: plant_tasks(out, "compute", kernels))
    found = {finding.code: finding for finding in msprof_py.advise(database).findings}
    assert "80.0%" in found["idle"].text and "cannot tell" in found["idle"].text and "launch_bound" not in found


@needs_corpus
def test_lost_kernels_are_not_blamed_on_the_host(tmp_path):
    found = savings(copy_of(CORPUS / "reported/lost-kernels/t.json", tmp_path))
    assert "lost_data" in found and not any(found.values())


@needs_corpus
def test_the_host_table_ranks_by_what_the_device_lost(tmp_path):
    calls = (
        msprof_py.summary(copy_of(CORPUS / "torch-npu/db-2rank/rank0_ascend_pt", tmp_path), top=-1)
        .jobs[0]
        .detail.host_calls
    )
    longest = max(calls, key=lambda call: call.self_ns)
    assert "Synchronize" in longest.name and longest.self_ns > 80e6 and longest.idle_ns < 1e6
    assert calls[0].idle_ns == max(call.idle_ns for call in calls) > 3e6


@needs_corpus
@pytest.mark.parametrize("case", ["310b-addcmul", "310b-spence-no-kernel", "910b-div-level1"])
def test_the_set_up_of_a_kernels_test_is_not_judged(tmp_path, case):
    found = savings(copy_of(next((CORPUS / "ascend" / case).glob("PROF_*")), tmp_path))
    assert not {"idle", *PLANTED} & set(found) and ("mostly_set_up" in found) == case.startswith("310b")


def test_the_rarer_rules_on_a_planted_trace(tmp_path):
    events = [
        host("ProfilerStep#1", 0, 1000, "user_annotation"),
        host("DataParallel.forward", 1, 990, "user_annotation"),
    ]
    events += [host("SyncBatchNorm", 10, 500), launch(20, 1), host("cudaStreamSynchronize", 30, 475, "cuda_runtime")]
    events += [kernel("ncclKernel_AllGather", 30, 470, 1), launch(520, 2), kernel("gemm", 530, 460, 2)]
    other = kernel("gemm", 540, 100, 3)
    events += [launch(530, 3), other | {"pid": 0, "args": other["args"] | {"device": 0}}]
    totals = {"Device Type": 1, "Device Id": 1, "Addr": 1, "Bytes": 950, "Total Allocated": 950, "Total Reserved": 950}
    events += [host("[memory]", 5, 0) | {"ph": "i", "args": totals}]
    trace = kineto(events, deviceProperties=[{"id": 1, "totalGlobalMem": 1000}], distributedInfo={"rank": 0})
    found = savings(parsed(tmp_path, trace))
    assert found["sync_batch_norm"] == pytest.approx(470_000, rel=0.05)
    assert {"single_process_data_parallel", "memory_peak"} <= set(found)


@needs_corpus
def test_a_faster_host_gains_no_more_than_the_device_is_idle(tmp_path):
    source = copy_of(CORPUS / "reported/mtia.json.gz", tmp_path)
    step = msprof_py.open(source).jobs[0].step
    assert 0 < sum(savings(source).values()) <= step.period_ns - step.compute_ns
    [job] = msprof_py.whatif(source, NoHost()).jobs
    assert job.predicted_step_ns == pytest.approx(step.compute_ns, rel=1e-6)
    assert sum(job.kinds_ns.values()) == job.predicted_step_ns
    assert "kernels of other streams" in [limit.name for limit in job.limits]


@needs_corpus
def test_one_slow_call_in_one_step_may_be_set_up(tmp_path):
    first = msprof_py.advise(copy_of(CORPUS / "critical-path/cuda_event_sync.json.gz", tmp_path)).findings[0]
    assert "aten::empty" in first.text and "set-up" in first.doubts[0] and "graph" not in first.remedy
