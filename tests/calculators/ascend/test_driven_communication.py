"""Communication across nodes, driven by the AI CPU, and fused with compute."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msprof_py
from msprof_py.calculators.common.transfers import _after_earlier_runs
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.synthetic.dump import Op, Primitive
from msprof_py.synthetic.records import TASK_IDS
from tests.made_up import communication, scenes
from tests.made_up.scenes import GROUP, MEGABYTE, STEPS
from tests.planted_scenes import US, in_first_step, parsed, warnings
from tests.support import contents, rows

TRANSFERS = (
    "SELECT o.op_type, t.transport, t.dst_rank, t.bytes, t.duration_ns / 1000 FROM transfers t "
    "JOIN communication_ops o ON o.id = t.op_id JOIN task_records r ON r.id = t.first_task ORDER BY r.start_ns"
)
BREAKDOWN = "SELECT compute_ns, communication_ns, overlap_ns, memory_ns FROM run_breakdown"


def test_an_rdma_run_lasts_until_its_handshake_ends(tmp_path):
    database = parsed(tmp_path, scenes.rdma)
    assert rows(database, TRANSFERS) == 3 * [
        ("hcom_allReduce_", "RDMA", 12, MEGABYTE // 10, 43),
        ("hcom_allReduce_", "RDMA", 11, 2 * MEGABYTE, 44),
        ("hcom_allReduce_", "RDMA", 11, MEGABYTE, 43),
        ("hcom_send_", "RDMA", 11, MEGABYTE, 22),
        ("hcom_broadcast_", "RDMA", 11, MEGABYTE, 24),
        ("hcom_broadcast_", "RDMA", 11, MEGABYTE, 43),
    ]
    assert warnings(database) == {"overlapping_rdma_run": 6, "unclosed_rdma_run": 3, "missing_records": 3}
    assert in_first_step(database, "communication_ops", "op_type", "peer_rank")[1:] == [
        ("hcom_send_", 11, 1000, 1042),
        ("hcom_receive_", 11, 2000, 2022),
        ("hcom_broadcast_", None, 3000, 3069),
        ("hcom_allGather_", None, 4000, 4030),
    ]
    assert rows(database, "SELECT DISTINCT category FROM tasks WHERE name LIKE '%AivKernel'") == [("communication",)]


@given(st.lists(st.booleans(), max_size=30), st.sampled_from([2, 4]))
def test_runs_begin_where_a_scan_of_the_tasks_finds_them(is_payload, handshake):
    count, position, expected = len(is_payload), 0, []
    while position < count:
        after = position + [*is_payload[position:], False].index(False)
        if after > position:
            expected.append(position)
        position = after + handshake if position < after <= count - handshake else max(after, position + 1)
    first, after = np.flatnonzero(np.diff([0, *is_payload, 0])).reshape(-1, 2).T
    begins = _after_earlier_runs(first, after, np.where(after + handshake <= count, after + handshake - 1, -1))
    assert begins[begins < after].tolist() == expected


@pytest.mark.parametrize("settings", [{}, {"platform": 15}, {"first_task_ids": {207: TASK_IDS - 9}}])
def test_the_tasks_of_an_ai_cpu_kernel_join_the_hosts_op(tmp_path, settings):
    database = parsed(tmp_path, scenes.ai_cpu_collectives, **settings)
    assert in_first_step(database, "communication_ops", "op_type", "retry") == [("hcom_allReduce_", 1, 27, 118)]
    assert rows(database, TRANSFERS) == 3 * [
        ("hcom_allReduce_", "HCCS", 4, MEGABYTE, 40),
        ("hcom_allReduce_", "SIO", 5, MEGABYTE // 2, 20),
        ("hcom_allReduce_", "RDMA", 11, 2 * MEGABYTE, 43),
    ]
    assert rows(database, BREAKDOWN) == [(3 * 200 * US, 3 * 91 * US, 3 * (24 + 17) * US, 0)]
    categories = rows(database, "SELECT DISTINCT category FROM tasks WHERE stream_id > 100")
    assert categories == [("communication",)]
    planes = "SELECT DISTINCT stream_id, plane_id FROM communication_tasks JOIN task_records USING (id) "
    assert rows(database, planes + "JOIN primitives p ON p.id = primitive_id ORDER BY 1") == [
        (7, 0),
        (207, 1),
        (307, 2),
    ]
    assert warnings(database) == {}


@pytest.mark.parametrize("level", [0, 1])
def test_mc2_is_an_op_from_its_first_main_task_to_its_last(tmp_path, level):
    database = parsed(tmp_path, scenes.fused_communication, level=level)
    assert in_first_step(database, "communication_ops", "name", "group_name", "group_size", "group_rank") == [
        ("MatmulAllReduceAicpuKernel_225_0_1", "group_a", 16, 3, 10, 150)
    ]
    assert rows(database, "SELECT sequence FROM communication_ops") == [(0,), (1,), (2,)]
    assert rows(database, BREAKDOWN) == [(3 * 100 * US, 3 * 140 * US, 3 * 90 * US, 0)]
    assert rows(database, "SELECT total(bytes) FROM transfers") == [(9 * MEGABYTE * level,)]
    assert warnings(database) == {}


def test_mc2_ops_take_their_places_among_their_groups_other_ops(tmp_path):
    def all_gather(dump):
        start = STEPS + scenes.MS
        dump.collective("allGather", GROUP, 64, start, start + 1000, start + 9000)

    database = parsed(tmp_path, scenes.fused_communication, all_gather)
    sql = "SELECT sequence, op_type, (SELECT max(bytes) FROM transfers WHERE op_id = o.id) FROM communication_ops o"
    pair = [("MatmulAllReduceAicpuKernel", 2 * MEGABYTE), ("hcom_allGather_", 64)]
    assert rows(database, sql) == [(sequence, *op) for sequence, op in enumerate(3 * pair)]


def test_mc2_with_no_sign_of_its_main_stream_is_reported(tmp_path):
    assert warnings(parsed(tmp_path, scenes.fused_communication, platform=15)) == {"op_without_master": 3}


def test_groups_that_run_at_once_keep_their_own_tasks(tmp_path):
    def scene(dump):
        dump.host_ns = STEPS - scenes.MS
        for group, length in ((GROUP, 90_000), (GROUP._replace(name="group_b", stream=8), 40_000)):
            communication.announce_streams(dump, group)
            tasks = [
                Primitive("CCore_Wait", STEPS, STEPS + 1000),
                Primitive("Memcpy", STEPS + 1000, STEPS + length, 4, 8),
            ]
            communication.fused_collective(dump, Op("AllGatherMatmul"), group, STEPS, STEPS + 5000, tasks)

    database = parsed(tmp_path, scene)
    assert in_first_step(database, "communication_ops", "group_name") == [("group_a", 0, 90), ("group_b", 0, 40)]


def test_a_kernel_in_a_captured_graph_drives_an_op_each_replay(tmp_path):
    def scene(dump):
        communication.announce_streams(dump, GROUP)
        fields = {"stream": 40, "original_stream": GROUP.stream + communication.KERNEL_STREAM, "model": 9}
        dump.record("compact.capture_stream_info", layouts.CAPTURE_STREAM, enums.RUNTIME, 803, **fields)
        dump.execute(dump.launch(Op("Driver", "AI_CPU"), 40), Op("Driver", "AI_CPU"), STEPS, STEPS + 50_000)
        communication.run_driven(dump, GROUP, [Primitive("CCore_Wait", STEPS + 1000, STEPS + 30_000)])

    database = parsed(tmp_path, scene)
    names = [(f"aclnnDriver_Driver_225_0_{run}", 9) for run in (1, 2, 3)]
    assert rows(database, "SELECT name, model_id FROM communication_ops") == names
    assert rows(database, BREAKDOWN) == [(0, 3 * 29 * US, 0, 0)]


def test_calculating_again_gives_the_same_rows(tmp_path):
    database = parsed(tmp_path, scenes.ai_cpu_collectives, scenes.user_marks, platform=15)
    before = contents(database)
    after = contents(msprof_py.recalculate(database, workers=1))
    assert {name: sorted(table, key=repr) for name, table in after.items()} == {
        name: sorted(table, key=repr) for name, table in before.items()
    }
