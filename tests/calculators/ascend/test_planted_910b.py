"""The 910B and 310B chain against what the writer planted."""

import numpy as np
import pytest

import msprof_py
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.synthetic.dump import CUBE_SHARES, VECTOR_SHARES, Dump, Group, Op, Primitive, times
from msprof_py.synthetic.records import EPOCH_NS, TASK_IDS
from tests.official_tables import read_csv
from tests.support import diagnostics, rows

MATMUL = Op("MatMul", "AI_CORE", 24, ((8, 16), ()), ((8,),) * 5)
ADD, MIX = Op("Add", "AI_VECTOR_CORE", 96), Op("Attention", "MIX_AIC", 8)
US = 1000


def parse(dump, folder):
    return msprof_py.parse(dump.write(folder / "PROF")).database


def timed(database, source):
    return rows(database, f"SELECT name, start_ns - {EPOCH_NS}, end_ns - {EPOCH_NS} FROM {source} ORDER BY start_ns")


def test_a_training_job_comes_back_as_planted(training, training_database):
    def intervals(source):
        return sorted(map(list, rows(training_database, f"SELECT start_ns, end_ns FROM {source}")))

    assert intervals("tasks WHERE category = 'compute'") == sorted(training.compute.tolist())
    assert intervals("tasks WHERE category = 'memory'") == sorted(training.copies.tolist())
    assert intervals("communication_ops") == sorted(training.communication.tolist())
    assert intervals("steps") == training.steps.tolist()
    assert diagnostics(training_database) == {}
    launched = "SELECT count(*) FROM tasks t JOIN spans s ON s.id = t.span_id JOIN spans p ON p.id = s.parent_id"
    by_name = f"{launched} WHERE s.item = t.name AND p.name = 'aclnn' || t.op_type"
    assert rows(training_database, by_name) == [(len(training.compute),)]


@pytest.mark.parametrize("expanded", [True, False])
def test_operators_are_described_and_a_mix_kernel_counts_once(tmp_path, expanded):
    dump = Dump(expanded_streams=expanded, first_task_ids={2: 40_000})
    dump.kernel(MATMUL, 100 * US, 110 * US)
    dump.kernel(MIX, 120 * US, 150 * US)
    columns = "task_id, op_type, task_type, block_num, input_shapes, input_data_types, output_shapes, duration_ns"
    assert rows(parse(dump, tmp_path), f"SELECT {columns} FROM tasks") == [
        (40_000, "MatMul", "AI_CORE", 24, "8,16;", "FLOAT16;FLOAT16", "8;8;8;8;8", 10 * US),
        (40_001, "Attention", "MIX_AIC", 8, None, None, None, 30 * US),
    ]


@pytest.mark.parametrize("platform", [5, 7, 8, 11])
def test_kernels_of_every_core_are_compute_at_level_0(tmp_path, platform):
    dump = Dump(level=0, platform=platform)
    ops = [MATMUL, ADD, MIX, Op("Where", "AI_CPU")]
    for index, op in enumerate(ops, 1):
        dump.kernel(op, index * 100 * US, index * 100 * US + 20 * US)
    database = parse(dump, tmp_path)
    assert rows(database, "SELECT name, op_type FROM tasks") == [(op.name, None) for op in ops]
    assert rows(database, "SELECT compute_ns FROM run_breakdown") == [(80 * US,)]


def test_pmu_metrics_follow_from_the_planted_counters(tmp_path):
    dump = Dump()
    for index, op in enumerate((MATMUL, ADD, MIX), 1):
        dump.kernel(op, index * 200 * US, index * 200 * US + 90 * US)
    slots = np.zeros((55, 2), np.uint64)
    slots[0] = 30_240_000_000_000 + 350 * US // 20, 900  # half speed from 350 us on
    dump.on_device("lpmFreqConv.data", layouts.FREQUENCIES, count=1, slots=slots)
    database = parse(dump, tmp_path)
    found = rows(database, "SELECT op_type, metric, value FROM task_metrics m JOIN tasks t ON t.id = m.task")
    metrics = {(op, metric): value for op, metric, value in found}
    expected = {
        ("MatMul", "aicore_time(us)"): 80,  # 1.6 cycles a nanosecond, at 1.8 GHz
        ("MatMul", "aic_mac_time(us)"): 80 * CUBE_SHARES[0],
        ("MatMul", "aic_icache_miss_rate"): CUBE_SHARES[7] / CUBE_SHARES[6],
        ("Add", "aiv_time(us)"): 2 * 160,  # 96 blocks take two rounds on 48 cores
        ("Add", "aiv_mte2_ratio"): VECTOR_SHARES[4],
        ("Attention", "aic_total_cycles"): 8 * 144_000,
        ("Attention", "aiv_total_cycles"): 16 * 144_000,
        ("Attention", "aiv_time(us)"): 160,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    msprof_py.export(database, "csv", tmp_path / "csv")
    printed = {row["OP Type"]: row for row in read_csv(tmp_path / "csv/op_summary.csv")[1]}
    assert {key: float(printed[key[0]][key[1]]) for key in metrics} == pytest.approx(metrics, abs=0.00051)


def wrapping_dump(**options):
    """Two operators take turns on a stream whose ids wrap twice, so that one id serves both."""
    dump, count = Dump(**options), TASK_IDS + 2
    origin = np.arange(count // 3 + 1) * 100 * US
    dump.host_ns = origin + 1000
    for index, op in enumerate((Op("A", "AI_CPU"), Op("B", "AI_CPU"), Op("C", "AI_CPU"))):
        dump.kernel(op, origin + (40 + 10 * index) * US, origin + (41 + 11 * index) * US)
    return dump


@pytest.mark.parametrize("case", ["whole", "device flips lost", "old driver"])
@pytest.mark.heavy
def test_a_task_id_that_is_used_again_joins_its_own_launch(tmp_path, case):
    folder = wrapping_dump(info={"drvVersion": 0} if case == "old driver" else {}).write(tmp_path / "PROF")
    if case == "device flips lost":
        for path in folder.glob("device_0/data/ts_track*"):
            path.unlink()
    database = msprof_py.parse(folder).database
    assert rows(database, "SELECT DISTINCT op_type, duration_ns FROM tasks") == [
        ("A", US),
        ("B", 2 * US),
        ("C", 3 * US),
    ]
    assert ("joined_by_time" in diagnostics(database)) == (case == "device flips lost")


def test_batch_ids_hold_when_the_host_runs_a_whole_wrap_ahead(tmp_path):
    dump, order = Dump(), np.arange(TASK_IDS // 3 + 2)
    dump.host_ns = order * 10 * US + 1000
    for index, name in enumerate("ABC"):
        start = 10**9 + order * 20 * US + 5 * index * US
        dump.kernel(Op(name, "AI_CPU"), start, start + (index + 1) * US)
    found = rows(parse(dump, tmp_path), "SELECT DISTINCT op_type, duration_ns FROM tasks")
    assert found == [("A", US), ("B", 2 * US), ("C", 3 * US)]


@pytest.mark.parametrize("ffts", [False, True])
def test_a_replayed_graph_runs_one_launch_many_times(tmp_path, ffts):
    dump, group, at = Dump(static=True), Group("world", 2, 0, 5, ffts), times([200, 400, 600]) * US
    primitives = [
        Primitive("Notify_Wait", at + 5 * US, at + 20 * US, 1),
        Primitive("Memcpy", at + 20 * US, at + 50 * US, 1, 600_000),
    ]
    with dump.call(enums.MODEL, "ModelLoad", 7):
        kernel, tasks = dump.launch(MATMUL), dump.launch_collective("allGather", group, 600_000, primitives)
    dump.execute(kernel, MATMUL, at, at + 10 * US)
    dump.run_collective(tasks, group, primitives)
    database, suffix = parse(dump, tmp_path), str(dump.hash("world"))[-3:]
    assert timed(database, "tasks WHERE category = 'compute' AND model_id = 7") == [
        (MATMUL.name, t, t + 10 * US) for t in at
    ]
    assert timed(database, "collectives") == [
        (f"hcom_allGather__{suffix}_0_{run}", t + 5 * US, t + 50 * US) for run, t in enumerate(at, 1)
    ]
    figures = "sequence, exposed_ns, wait_ns, transit_ns, bytes, group_size"
    assert rows(database, f"SELECT {figures} FROM collectives") == [
        (n, 40 * US, 15 * US, 30 * US, 600_000, 2) for n in range(3)
    ]
    assert rows(database, "SELECT src_rank, dst_rank, transport, bandwidth_gbps FROM links") == [(0, 1, "HCCS", 20.0)]
    assert rows(database, "SELECT count(DISTINCT task) FROM task_pmu") == [(3,)]


def test_a_lost_task_of_a_replay_stretches_no_op(tmp_path):
    dump, group, at = Dump(static=True), Group("world", 2, 0, 5), times([200, 400, 600]) * US
    primitives = [
        Primitive("Notify_Wait", at, at + 20 * US, 1),
        Primitive("Memcpy", at[1:] + 20 * US, at[1:] + 50 * US, 1, 8),
    ]
    dump.run_collective(dump.launch_collective("allGather", group, 8, primitives), group, primitives)
    assert rows(parse(dump, tmp_path), "SELECT duration_ns FROM collectives") == [(20 * US,), (50 * US,), (50 * US,)]


def test_a_collective_that_never_ends_is_listed(tmp_path):
    dump, group = Dump(), Group("world", 2, 0, 5)
    dump.collective("allReduce", group, 1000, 100 * US, 120 * US, 150 * US)
    dump.launch_collective("broadcast", group, 1000, [Primitive("Notify_Wait", times(0), times(0), 1)])
    database = parse(dump, tmp_path)
    assert rows(database, "SELECT op_type, sequence FROM unfinished_ops") == [("hcom_broadcast_", 1)]
    assert rows(database, "SELECT op_type FROM collectives") == [("hcom_allReduce_",)]


def test_several_devices_share_one_host_folder(tmp_path):
    first, second = Dump(), Dump(device=3)
    first.kernel(MATMUL, 100 * US, 110 * US)
    first.device = 3
    first.launch(ADD, stream=4)
    first.device = 0
    second.kernel(ADD, 105 * US, 125 * US, stream=4)
    folder = first.write(tmp_path / "PROF")
    (second.write(tmp_path / "other") / "device_3").rename(folder / "device_3")
    database = msprof_py.parse(folder).database
    assert rows(database, "SELECT device_id, op_type FROM tasks") == [(0, "MatMul"), (3, "Add")]
    assert rows(database, "SELECT device_id, compute_ns FROM run_breakdown") == [(0, 10 * US), (3, 20 * US)]


def test_block_counts_from_the_device_override_the_hosts(tmp_path):
    dump = Dump()
    task = dump.launch(MIX)
    dump.execute(task, MIX, 100 * US, 110 * US)
    dump.on_device(
        "ts_track.data", layouts.BLOCK_DIM, mode=1, tag=15, time=times(99 * US), task=task, blocks=5, ratio=2
    )
    assert rows(parse(dump, tmp_path), "SELECT block_num FROM tasks") == [(5,)]


def test_a_block_count_from_the_device_skips_another_kernel_with_the_same_id(tmp_path):
    dump = Dump()
    task = dump.launch(MIX)
    dump.execute(task, MIX, 100 * US, 110 * US)
    fields = {"time": times(99 * US), "task": task, "blocks": 5, "ratio": 2}
    dump.on_device("ts_track.data", layouts.BLOCK_DIM, mode=1, tag=15, **fields)
    dump.new_task(task.stream, np.full(TASK_IDS - 1, 200 * US))
    dump.host_ns = times(300 * US)
    dump.kernel(ADD, 400 * US, 410 * US)
    assert rows(parse(dump, tmp_path), "SELECT task_id, block_num FROM tasks") == [(1, 5), (1, 96)]
