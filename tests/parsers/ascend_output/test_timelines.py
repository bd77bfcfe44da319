import pytest

import msprof_py
from msprof_py.parsers.ascend_output.finding import outputs_at
from msprof_py.parsers.ascend_tasks import describe_task
from msprof_py.pipeline.resolver import walk
from tests.made_up_output import BREAKDOWN, KERNELS, kernel_rows, timeline_events, write_csv, write_json, write_rank
from tests.support import diagnostics, rows

TOTALS = "SELECT compute_ns, communication_ns, overlap_ns FROM run_breakdown"
JOINED = """SELECT t.op_type, t.task_type, t.input_shapes, o.operator, m.value
            FROM tasks t JOIN task_origins o USING (id)
            JOIN task_metrics m ON m.task = t.id AND m.metric LIKE '%ratio' ORDER BY t.start_ns LIMIT 2"""


@pytest.mark.parametrize("named", [".", "ASCEND_PROFILER_OUTPUT", "ASCEND_PROFILER_OUTPUT/trace_view.json"])
def test_a_timeline_takes_types_from_the_csv_file_and_operators_from_its_arrows(named, tmp_path):
    found = msprof_py.parse(write_rank(tmp_path / "a_ascend_pt", rank=5, timeline=True) / named).database
    assert rows(found, JOINED) == [
        ("MatMulV2", "AI_CORE", "8,16;16,4", "aten::MatMulV2", 0.9),
        ("TransData", "AI_VECTOR_CORE", "8,4", "aten::TransData", 0.25),
    ]
    assert rows(found, "SELECT c.rank_id, device_id FROM capture c, devices") == [(5, 3)]
    assert (rows(found, TOTALS), diagnostics(found)) == ([BREAKDOWN], {})


def test_the_csv_file_of_another_capture_is_not_joined(tmp_path):
    write_json(tmp_path / "trace_view.json", timeline_events())
    later = [(*kernel[:5], kernel[5] + 10**9, *kernel[6:]) for kernel in KERNELS]
    write_csv(tmp_path / "kernel_details.csv", kernel_rows(later))
    found = msprof_py.parse(tmp_path).database
    assert (rows(found, JOINED), diagnostics(found)) == ([], {"kernel_not_in_timeline": 4})


def test_slices_are_one_capture_whichever_is_named(tmp_path):
    events, folder = timeline_events(), tmp_path / "mindstudio_profiler_output"
    write_json(folder / "msprof_slice_0_20260101000000.json", events[:9])
    second = write_json(folder / "msprof_slice_1_20260101000002.json", events[:3] + events[9:])
    for path in (tmp_path, second):
        found = msprof_py.parse(path).database
        assert rows(found, TOTALS) == [BREAKDOWN]
        assert rows(found, "SELECT count(operator) FROM task_origins") == [(4,)]


def test_the_iterations_of_a_910a_are_one_device_on_the_wall_clock(tmp_path):
    side = tmp_path / "PROF_1" / "device_6"
    write_json(side / "info.json.6", {"rank_id": 14, "hostname": "node"})
    write_json(side / "start_info.6", {"collectionTimeBegin": "1692340024000000", "clockMonotonicRaw": "5000000000"})
    names = {3: "Ascend Hardware", 1003611: "HCCL"}
    lanes = [{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for pid, name in names.items()]
    wait = {"stream id": 12, "src rank": 6, "dst rank": 7, "transport type": "LOCAL"}
    for iteration in (1, 2):
        work = [
            (3, "Conv", 0, 40, {"Task Type": "AI_CORE", "Stream Id": 2}),
            (3, "NOTIFY_WAIT", 30, 20, {"Task Type": "NOTIFY_WAIT", "Stream Id": 12}),
            (1003611, "Notify_Wait", 30, 20, wait),
            (1003611, "Default/AllReduce-op5_0", 30, 25, {}),
        ]
        events = [
            {"ph": "X", "pid": pid, "tid": 0, "name": name, "ts": 5_000_000 + 100 * iteration + ts, "dur": dur}
            | {"args": args}
            for pid, name, ts, dur, args in work
        ]
        write_json(side / "timeline" / f"msprof_6_2_{iteration}.json", lanes + events)
    found = msprof_py.parse(side.parent).database
    assert rows(found, "SELECT rank_id, device_id, b.start_ns, overlap_ns FROM capture, run_breakdown b") == [
        (14, 6, 1692340024000100000, 20_000)
    ]
    assert rows(found, "SELECT op_type, wait_ns FROM collectives") == 2 * [("AllReduce", 20_000)]

    # Such files do not say which device they are of, so a second device must not be added to the first.
    write_json(side.with_name("device_7") / "timeline" / "msprof_7_2_1.json", lanes + events)
    both = msprof_py.batch(side.parent, tmp_path / "both", workers=1).database
    assert rows(both, "SELECT device_id, compute_ns FROM rank_breakdown ORDER BY 1") == [(6, 80_000), (7, 40_000)]


def test_a_gap_in_a_910as_iterations_is_noticed(tmp_path):
    for name in ("6_2_2", "6_2_4", "6_2_5", "6_2_10", "6_3_12"):
        write_json(tmp_path / "device_6" / "timeline" / f"msprof_{name}.json", [])
    assert outputs_at(tmp_path).missing_slices == ["msprof_6_2 iteration 3", "msprof_6_2 iterations 6 to 9"]
    assert outputs_at(tmp_path / "device_6/timeline/msprof_6_2_4.json").missing_slices == []


def test_two_910as_in_one_folder_are_a_project_each(tmp_path):
    names = [[f"msprof_{device}_2_{iteration}.json" for iteration in (1, 2)] for device in (0, 1)]
    for name in (*names[0], *names[1]):
        write_json(tmp_path / name, timeline_events())
    assert sorted([file.name for file in project.files] for project in walk(tmp_path).projects.values()) == names


def test_a_renamed_timeline_in_an_output_folder_is_not_passed_over_in_silence(tmp_path):
    renamed = write_json(write_rank(tmp_path) / "ASCEND_PROFILER_OUTPUT" / "trace_view_rank0.json", timeline_events())
    assert outputs_at(tmp_path).left_out == [renamed]


@pytest.mark.parametrize(
    ("name", "task_type", "category"),
    [
        ("aclnnAdd_AddAiCore_Add", "Other", "compute"),
        ("KERNEL_AICORE", "KERNEL_AICORE", "compute"),
        ("KERNEL_MIX_AIC", "Other", "compute"),
        ("AI_VECTOR_CORE", "AI_VECTOR_CORE", "compute"),
        ("EVENT_WAIT", "Other", "other"),
        ("KERNEL_AICPU", "KERNEL_AICPU", "other"),
        ("MEMCPY_ASYNC", "Other", "memory"),
        ("MEM_WAIT_VALUE", "MEM_WAIT_VALUE", "other"),
        ("allreduceAicpuKernel", "AI_CPU", "communication"),
    ],
)
def test_what_a_task_counts_as(name, task_type, category):
    assert describe_task(name, task_type)["category"] == category
