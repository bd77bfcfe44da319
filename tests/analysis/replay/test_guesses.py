"""For each rule that infers a wait, a program whose prediction is wrong without that rule."""

import pytest

from msprof_py import results, whatif
from msprof_py.analysis.replay import Replay, ScaleTasks
from msprof_py.store.schema import common, traces
from tests.analysis.replay.machine import captured
from tests.analysis.replay.test_absent_ranks import MS
from tests.cluster.planted import plant_group, planted_cluster
from tests.support import plant_steps, plant_tasks, planted_database


def silent_wait(gpu, stream=7, lag=3):
    gpu.now = max(gpu.now, gpu.free[stream]) + lag


def unrecorded_synchronize(gpu, time=2000):
    gpu.kernel("first", time, stream=9)
    gpu.kernel("short", 100)
    silent_wait(gpu, 9)
    gpu.kernel("second", 500)
    gpu.synchronize()


def polling_beside_a_busy_stream(gpu, time=2000):
    gpu.kernel("long", 2500, stream=9)
    gpu.kernel("first", time)
    silent_wait(gpu, lag=-40)
    gpu.kernel("second", 1500)
    gpu.synchronize("cudaDeviceSynchronize", (7, 9))


def item_with_no_runtime_call(gpu, time=2000):
    gpu.kernel("first", time)
    gpu.span("aten::_local_scalar_dense", gpu.free[7] + 150)
    gpu.work("log", 190)


def slow_wake_up_with_no_call(gpu, time=2000):
    gpu.kernel("first", time)
    silent_wait(gpu, lag=150)
    gpu.work("log", 190)


def blocking_copy(gpu, time=2000):
    gpu.kernel("other", 50, stream=9)
    ids, end = {"correlation": 10**6 + gpu.now}, gpu.now + 10 + time
    gpu.event("gpu_memcpy", "Memcpy DtoH first", 7, gpu.now + 10, time, device=0, stream=7, **ids)
    gpu.span("cudaMemcpy", end + 120, "cuda_runtime", **ids)
    gpu.work("log", 190)


def join_with_no_wait_calls(gpu, time=200):
    gpu.kernel("first", time, stream=9)
    gpu.free[7] = max(gpu.free[7], gpu.free[9]) if gpu.free[7] else gpu.free[9]
    gpu.work("aten::add", 300)
    gpu.kernel("second", 1000)
    gpu.synchronize("cudaDeviceSynchronize", (7, 9))


def collective_after_its_input(gpu, time=200):
    gpu.wait(11, 13)  # with wait calls on record, the order of launches is not trusted
    gpu.kernel("unrelated", 10, stream=11)
    gpu.kernel("first", time)
    gpu.work("c10d::allreduce_", 300)
    gpu.free[9] = max(gpu.free[9], gpu.free[7])
    gpu.kernel("ncclKernel_AllReduce", 1000, stream=9)
    gpu.synchronize("cudaDeviceSynchronize", (7, 9))


def late_start(gpu, time=2000):
    gpu.wait(11, 13)
    gpu.kernel("unrelated", 10, stream=11)
    gpu.kernel("first", time)
    gpu.free[9] = gpu.free[7]
    gpu.kernel("second", 1000, stream=9)
    gpu.synchronize("cudaDeviceSynchronize", (7, 9))


def wait_for_an_old_event(gpu, time=200):
    gpu.kernel("first", time)
    gpu.wait(11, 7)
    recorded = gpu.free[7]
    gpu.kernel("aside", 10, stream=11)
    gpu.kernel("later", 900)
    gpu.work("aten::add", 300)
    gpu.span("cudaStreamWaitEvent", gpu.now + 1, "cuda_runtime")
    gpu.free[9] = max(gpu.free[9], recorded)
    gpu.kernel("second", 2000, stream=9)
    gpu.synchronize("cudaDeviceSynchronize", (7, 9, 11))


@pytest.mark.parametrize(
    ("program", "before", "after"),
    [
        *((each, 2000, 1000) for each in (unrecorded_synchronize, polling_beside_a_busy_stream, late_start)),
        *((each, 2000, 1000) for each in (item_with_no_runtime_call, slow_wake_up_with_no_call, blocking_copy)),
        *((each, 200, 2000) for each in (join_with_no_wait_calls, collective_after_its_input, wait_for_an_old_event)),
    ],
)
def test_the_prediction_matches_the_changed_program(tmp_path, program, before, after):
    replay = Replay.of(captured(tmp_path / "before.json", program, time=before))
    changed = captured(tmp_path / "after.json", program, time=after)
    assert abs(changed.step_ns - replay.step_ns) > 0.2 * replay.step_ns
    assert replay.predict(ScaleTasks("first", after / before)) == pytest.approx(
        changed.step_ns, abs=0.03 * replay.step_ns
    )


def test_a_synchronize_that_outlasts_all_recorded_work_is_no_host_work(tmp_path):
    def program(gpu):
        gpu.kernel("first", 500)
        gpu.span("cudaStreamSynchronize", gpu.now + 5000, "cuda_runtime")

    replay = Replay.of(captured(tmp_path / "trace.json", program))
    assert replay.unexplained_share > 0.8 and not replay.trust.is_reliable


def test_an_ascend_wait_that_did_not_block_holds_after_a_change(tmp_path):
    def plant(out):
        tasks = (
            ("first", 1, 0, 10),
            ("EVENT_RECORD", 1, 10, 11),
            ("other", 2, 0, 40),
            ("EVENT_WAIT", 2, 40, 41),
            ("second", 2, 41, 100),
        )
        for name, stream, start, end in tasks:
            category = "other" if "EVENT" in name else "compute"
            operator = out.intern(
                common.operators, name=name, task_type=name, category=category, is_operator=1, bounds_run=1
            )
            out.write(
                common.task_records,
                device_id=0,
                stream_id=stream,
                task_id=0,
                start_ns=start * MS,
                end_ns=end * MS,
                operator_id=operator,
            )

    replay = Replay.of(results.open(planted_database(tmp_path / "run.db", plant)).jobs[0])
    assert replay.predict(ScaleTasks("first", 10)) == pytest.approx(160 * MS, rel=0.02)


def barrier_job(folder, lengths, opening, released):
    """After its first kernel, each rank idles until `released(rank)`, and then does its `opening(out, rank, start)`."""

    def plant(out, rank):
        plant_steps(out, [(0, 130 * MS)])
        plant_group(out, [0], [MS], "broadcast", group_id="all", group_size=len(lengths))
        plant_tasks(out, "compute", [(MS, lengths[rank] * MS)], name="first")
        opening(out, rank, released(rank) * MS)

    return planted_cluster(folder, len(lengths), plant)


def second_kernel(out, _, start):
    plant_tasks(out, "compute", [(start, 130 * MS)], name="second")


def own_collective(out, rank, start):
    plant_group(out, [start], [130 * MS], "alltoallv", group_id="all", group_size=2, bytes=1000 + rank)


@pytest.mark.parametrize("opening", [second_kernel, own_collective])
def test_ranks_that_go_on_together_met_at_a_barrier(tmp_path, opening):
    database = barrier_job(tmp_path, [100, 20], opening, lambda _: 100)
    [job] = whatif(database, ScaleTasks("first", 0.2, rank=0)).jobs
    assert job.predicted_step_ns == pytest.approx(51 * MS, rel=0.03) and job.predicted_range_ns[1] > 85 * MS


def test_a_send_that_never_waits_is_buffered(tmp_path):
    def plant(out, rank):
        plant_tasks(out, "compute", [(0, (50, 10)[rank] * MS)], name=("first", "second")[rank])
        kind, start = (("send", 50), ("recv", 10))[rank]
        op = plant_group(out, [start * MS], [51 * MS], kind, group_id="p", group_size=2)
        out.write(traces.op_peers, op_id=op, direction=kind, rank_id=1 - rank)
        plant_tasks(out, "compute", [(51 * MS, (200, 60)[rank] * MS)], name="rest")

    [job] = whatif(planted_cluster(tmp_path, 2, plant), ScaleTasks("second", 10)).jobs
    assert job.predicted_step_ns == pytest.approx((200 + 110) / 2 * MS, rel=0.02)
