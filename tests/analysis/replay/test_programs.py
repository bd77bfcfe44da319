"""Small programs, run by a simulator of their own before and after a change. Times are in microseconds."""

import json

import pytest

import msprof_py
from msprof_py import results
from msprof_py.analysis.replay import NoHost, Replay, ScaleSpans, ScaleTasks, Unblock, sample
from msprof_py.store.schema import common
from tests.analysis.replay.machine import captured
from tests.support import plant_steps, plant_tasks, planted_database, run


def backward_on_its_own_thread(gpu, kernel=900, host=300, sync=True):
    gpu.kernel("forward", kernel)
    gpu.thread = 2
    for _ in range(4):
        gpu.work("autograd::engine::evaluate_function: MmBackward0", host)
        gpu.kernel("backward", kernel)
    gpu.thread = 1
    if sync:
        gpu.synchronize()
    gpu.work("log", 700)


def fork_whose_kernel_comes_second(gpu, side=200):
    gpu.kernel("stem", 500)
    gpu.wait(9, 7)
    gpu.kernel("main", 1000)
    gpu.kernel("side", side, stream=9)
    gpu.wait(7, 9)
    gpu.kernel("head", 300)
    gpu.synchronize()


def side_stream_that_only_the_host_awaits(gpu, side=100):
    gpu.kernel("side", side, stream=9)
    gpu.kernel("main", 1000)
    gpu.synchronize("cudaDeviceSynchronize", (7, 9))
    gpu.work("log", 300)


def full_queue(gpu, kernel=100):
    gpu.depth = 300
    for _ in range(400):
        gpu.work("aten::mm", 10)
        gpu.kernel("gemm", kernel)


@pytest.mark.parametrize(
    ("program", "change", "settings"),
    [
        (backward_on_its_own_thread, ScaleTasks(None, 0.1), {"kernel": 90}),
        (backward_on_its_own_thread, ScaleSpans("MmBackward", 5), {"host": 1500}),
        (backward_on_its_own_thread, Unblock("Synchronize"), {"sync": False}),
        (fork_whose_kernel_comes_second, ScaleTasks("side", 10), {"side": 2000}),
        (side_stream_that_only_the_host_awaits, ScaleTasks("side", 30), {"side": 3000}),
        (full_queue, ScaleTasks("gemm", 0.3), {"kernel": 30}),
    ],
)
def test_a_prediction_matches_the_changed_program(tmp_path, program, change, settings):
    replay = Replay.of(captured(tmp_path / "before.json", program))
    after = captured(tmp_path / "after.json", program, **settings)
    assert abs(after.step_ns - replay.step_ns) > 0.1 * replay.step_ns
    assert replay.predict(change) == pytest.approx(after.step_ns, abs=0.01 * replay.step_ns)
    assert replay.predict() == replay.step_ns == replay.critical_path().ns.sum()


def test_a_task_queue_is_a_thread_of_its_own(tmp_path):
    """The program takes 10 ns for each of 100 operators, the queue's thread 30 and the device 20, and then it waits."""

    def plant(out):
        def spans(thread, name, starts, length):
            kind_id = out.intern(common.span_kinds, name=name, layer="library", kind="acl")
            ends = [start + length for start in starts]
            return out.write(common.span_records, thread_id=thread, kind_id=kind_id, start_ns=starts, end_ns=ends)

        us, operators = 1000, range(100)
        queued = spans(1, "enqueue", [10 * us * n for n in operators], 10 * us)
        taken = spans(2, "dequeue", [(10 + 30 * n) * us for n in operators], 30 * us)
        out.write(common.span_causes, id=taken, cause_id=queued)
        plant_tasks(out, "compute", [((41 + 30 * n) * us, (61 + 30 * n) * us) for n in operators], span_id=taken)
        spans(1, "aclrtSynchronizeStream", [3011 * us], 21 * us)
        out.write(common.host_steps, index_id=1, start_ns=0, end_ns=3032 * us)

    with results.open(planted_database(tmp_path / "run.db", plant)) as result:
        replay = Replay.of(result.jobs[0])
    launching = replay.spans_named("dequeue")
    assert replay.launched_in(replay.spans_named("enqueue")).all()
    assert replay.predict(ScaleSpans(launching, 0.5)) == pytest.approx(2100_000, rel=0.03)
    assert replay.predict(ScaleSpans(launching, 0), ScaleTasks(None, 0)) == pytest.approx(1000_000, rel=0.03)
    assert replay.saving(ScaleTasks(None, 0.5)) == 10_000
    assert replay.spans.idle_ns[launching].sum() > 0.95 * replay.spans.idle_ns.sum()


def test_gaps_that_nothing_explains_make_a_prediction_unreliable(tmp_path):
    def plant(out):
        plant_tasks(out, "compute", [(n * 10**6, n * 10**6 + 600_000) for n in range(10)])
        plant_steps(out, [(0, 10**7)])

    prediction = msprof_py.whatif(planted_database(tmp_path / "run.db", plant), scale={"op": 0.5})
    [job] = prediction.jobs
    assert job.predicted_step_ns == 7 * 10**6 and not job.reliable
    assert job.unexplained_share == pytest.approx(0.4, abs=0.01) == -job.error
    assert "unreliable" in str(prediction)
    with pytest.raises(msprof_py.UsageError, match="cannot tell what a change on the host"):
        msprof_py.whatif(tmp_path / "run.db", NoHost())


def test_start_up_and_tear_down_are_no_error_and_no_gain(tmp_path):
    def plant(out):
        plant_tasks(out, "other", [(0, 10), (9_999_990, 10**7)], "control")
        plant_tasks(out, "compute", [(2 * 10**6, 4 * 10**6), (4 * 10**6, 6 * 10**6)])

    [job] = msprof_py.whatif(planted_database(tmp_path / "run.db", plant), scale={"op": 0.5}).jobs
    assert (job.step_ns, job.predicted_step_ns, job.error, job.reliable) == (10**7, 8 * 10**6, 0, True)
    assert job.kinds_ns == {"compute": 2 * 10**6, "margin": 6 * 10**6}


def test_a_part_stands_for_a_step_that_is_too_long(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "STEP_ROWS", 1000)
    monkeypatch.setattr(sample, "RANK_ROWS", 700)

    def long_step(gpu, **settings):
        for _ in range(150):
            backward_on_its_own_thread(gpu, **settings)

    replay = Replay.of(captured(tmp_path / "before.json", long_step, steps=1))
    after = captured(tmp_path / "after.json", long_step, steps=1, kernel=450)
    assert replay.tasks.length < 200 and "too long" in replay.trust.limits[0]
    assert replay.predict(ScaleTasks(None, 0.5)) == pytest.approx(after.step_ns, rel=0.03)
    assert replay.per_step(replay.tasks.work_ns) == pytest.approx(150 * 5 * 900_000, rel=0.03)


def test_the_commands_print_the_documented_json(tmp_path):
    step_ns = captured(tmp_path / "t.json", fork_whose_kernel_comes_second).step_ns
    [job] = json.loads(run("critical-path", tmp_path / "t.json", "--json").stdout)["jobs"]
    assert sum(part["ns"] for part in job["path"]) == job["step_ns"] == step_ns
    kernels = [(part["rank"], part["name"]) for part in job["path"] if part["kind"] == "compute"]
    assert kernels == [(0, "stem"), (0, "main"), (0, "head")]
    changes = ("--scale", "^(?=m)main=0.5", "--scale", "head=2", "--no-host", "--network", "0")
    [job] = json.loads(run("whatif", tmp_path / "t.json", *changes, "--json").stdout)["jobs"]
    assert job["predicted_step_ns"] == pytest.approx(1600_000, rel=0.005)
    assert "REGEX=FACTOR" in run("whatif", tmp_path / "t.json", "--scale", "main", status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": {"mian": 0.5}}, "no kernel of the replayed steps matches 'mian'. Those that matter most are main"),
        ({"scale": {"main(": 0.5}}, "not a regular expression"),
        ({"scale": {"main": -1}}, "a factor must be"),
        ({"network": float("nan")}, "a factor must be"),
        ({"mend_ranks": "3-999999999"}, "no profile of rank 3"),
        ({"mend_ranks": 0}, "nothing to compare it with"),
        ({"balance": True}, "there is one here"),
    ],
)
def test_a_change_that_means_nothing_is_refused(tmp_path, options, message):
    captured(tmp_path / "t.json", fork_whose_kernel_comes_second, steps=1)
    with pytest.raises(msprof_py.UsageError, match=message):
        msprof_py.whatif(tmp_path / "t.json", **options)
