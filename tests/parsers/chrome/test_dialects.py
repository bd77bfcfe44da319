import json

import pytest

from tests.parsers.chrome.traces import BASE_NS, parsed
from tests.support import diagnostics, rows

TREE = "SELECT s.name, p.name, s.duration_ns FROM spans s LEFT JOIN spans p ON p.id = s.parent_id"
TREE += " ORDER BY s.start_ns, s.id"


def legacy(name, ts, dur, **more):
    return {"name": name, "ph": "X", "ts": ts, "dur": dur, "tid": 0, "pid": "CPU Functions", "args": {}} | more


def glow(name, phase, ts, tid=1, cat="Operator", **more):
    return {"name": name, "cat": cat, "ph": phase, "ts": 86_400_000_000 + ts, "pid": 0, "tid": tid} | more


def test_go_pytorch_keys_are_columns_and_a_missing_one_is_zero(tmp_path):
    first = legacy("aten::conv2d", 0, 10.5, shape="[[1, 3, 224, 224], []]", allocated_memory=4096, peak_memory=2**33)
    del first["ts"]
    database = parsed(
        tmp_path, [first, legacy("aten::relu", 20.001, 1, layer_sequence_index=1, args=None)], start_time="1700000000s"
    )
    sql = "SELECT start_ns - ?, shape, allocated_memory, peak_memory, layer_sequence_index FROM spans"
    assert rows(database, sql, BASE_NS) == [(0, "[[1, 3, 224, 224], []]", 4096, 2**33, 0), (20_001, None, 0, 0, 1)]
    assert rows(database, "SELECT producer, wall_clock FROM capture") == [("go-pytorch", 1)]
    assert rows(database, "SELECT device_id, compute_ns FROM run_breakdown") == [(-1, 11_500)]


def test_legacy_nesting_and_anchor(tmp_path):
    events = [legacy("inner", 5, 10), legacy("outer", 5, 10), legacy("short", 5, 1), legacy("root", 2, 20)]
    database = parsed(tmp_path, events, start_time=BASE_NS)
    expected = [("root", None, 20_000), ("inner", "outer", 10_000), ("outer", "root", 10_000), ("short", "inner", 1000)]
    assert rows(database, TREE) == expected
    assert rows(database, "SELECT min(start_ns), max(layer_sequence_index) FROM spans") == [(BASE_NS + 2000, None)]


def test_legacy_kernels_belong_to_the_operator_before_them(tmp_path):
    flow = {"name": "mm", "ph": "s", "ts": 1, "tid": 0, "pid": "CPU functions", "id": 0, "cat": "cpu_to_cuda"}
    on_gpu = {"pid": "CUDA functions", "tid": 2}
    events = [
        legacy("mm", 1, 2),
        flow,
        legacy("mm", 50, 5, **on_gpu),
        legacy("add", 4, 1),
        legacy("add", 60, 1, **on_gpu),
    ]
    sql = "SELECT t.device_id, t.name, s.name FROM tasks t JOIN spans s ON s.id = t.span_id"
    assert rows(parsed(tmp_path, events), sql) == [(2, "mm", "mm"), (2, "add", "add")]


@pytest.mark.parametrize("ending", [",\n", "\n", "\n]", ",\n]\n"])
def test_glow(tmp_path, ending):
    events = [
        {"name": "process_name", "cat": "__metadata", "ph": "M", "ts": 0, "pid": 0, "tid": 0, "args": {"name": "glow"}},
        glow("run", "E", 100, cat="Request"),
        glow("run", "B", 0, cat="Request"),
        *(glow("conv1", "B", 10, args={"kind": "Convolution"}), glow("conv1", "B", 12, tid=2), glow("conv1", "E", 30)),
        *(
            glow("stray", "E", 35),
            glow("relu", "X", 40, dur=5, args={"kind": "Relu"}),
            glow("mark", "I", 50, cat="Debug"),
        ),
        *(glow("copy", "b", 60, cat="Copy", id="1"), glow("copy", "b", 61, 3, "Copy", id="2")),
        *(glow("copy", "e", 70, 2, "Copy", id="1"), glow("copy", "e", 75, 2, "Copy", id="2")),
    ]
    database = parsed(tmp_path, "[\n" + ",\n".join(map(json.dumps, events)) + ending, start_time=BASE_NS)
    assert rows(database, TREE) == [
        *(("run", None, 100_000), ("conv1", "run", 20_000), ("relu", "run", 5000), ("mark", "run", 0)),
        *(("copy", "run", 10_000), ("copy", None, 14_000)),
    ]
    assert rows(database, "SELECT item FROM spans WHERE name = 'conv1'") == [("Convolution",)]
    assert rows(database, "SELECT producer, partial, start_ns FROM capture") == [("Glow", 0, BASE_NS)]
    assert rows(database, "SELECT compute_ns FROM run_breakdown") == [(25_000,)]
    assert rows(database, "SELECT code, count FROM diagnostics WHERE severity = 'warning'") == [("unpaired_event", 2)]


def test_the_earliest_glow_has_one_category_and_no_metadata(tmp_path):
    events = [glow("fc", "B", 0, cat="glow", args={"type": "FullyConnected"}), glow("fc", "E", 7, cat="glow")]
    assert rows(parsed(tmp_path, events), "SELECT compute_ns FROM run_breakdown") == [(7000,)]


def test_onnx_runtime_counts_nodes_and_not_sessions(tmp_path):
    lane = {"ph": "X", "pid": 5, "tid": 5}
    node = {"op_name": "Conv", "input_type_shape": [{"float": [1, 3]}, {"name": [2]}]}
    events = [
        lane | {"cat": "Node", "name": "c_kernel_time", "ts": 10, "dur": 5, "args": node},
        lane | {"cat": "Node", "name": "c_fence_after", "ts": 15, "dur": 1, "args": {"op_name": "Conv"}},
        lane | {"cat": "Session", "name": "model_run", "ts": 0, "dur": 20},
    ]
    database = parsed(tmp_path, events)
    assert rows(database, "SELECT compute_ns FROM run_breakdown") == [(5000,)]
    assert rows(database, "SELECT item, shape FROM spans WHERE id = 1") == [("Conv", '[{"float":[1,3]},{"name":[2]}]')]


def test_ascend_timeline(tmp_path):
    def event(pid, tid, name, offset, dur, args, phase="X"):
        ts = f"{BASE_NS // 1000 + offset}.001"
        return {"name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args, "ph": phase}

    def on_stream(name, task_type, offset, dur, connection):
        args = {"Task Type": task_type, "Physic Stream Id": 2, "Task Id": offset, "connection_id": connection}
        return event(35, 2, name, offset, dur, args)

    copy = {
        "stream id": 2,
        "src rank": 0,
        "dst rank": 1,
        "transport type": "SDMA",
        "link type": "HCCS",
        "size(Byte)": 8,
    }
    names = {31: "CANN", 35: "Ascend Hardware", 67: "HCCL", 99: "NPU MEM", 131: "HBM"}
    events = [
        event(31, 9, "Node@launch", 0, 1, {"level": "node", "item_id": "Add", "connection_id": 1}),
        *(on_stream("Add", "AI_CORE", 10, 10, 1), on_stream("SDMA", "SDMA", 15, 4, 2)),
        on_stream("PROFILING_DISABLE", "PLACE_HOLDER_SQE", 900, 1, -1),
        event(67, 1, "Memcpy", 15, 4, copy),
        event(67, 0, "hcom_allReduce__271_6_1", 15, 10, {"connection_id": 2, "data_type": "FP16", "count": 4}),
        *(
            event(99, 0, "APP/Memory", 5, 0, {"KB": 2.0}, "C"),
            event(131, 0, "HBM 0/Read", 5, 0, {"Read(MB/s)": 1.5}, "C"),
        ),
        *({"name": "process_name", "pid": pid, "ph": "M", "args": {"name": name}} for pid, name in names.items()),
    ]
    database = parsed(tmp_path, events)
    sql = "SELECT device_id, start_ns, span_ns, compute_ns, overlap_ns FROM run_breakdown"
    assert rows(database, sql) == [(3, BASE_NS + 10_001, 15_000, 10_000, 5000)]
    assert rows(database, "SELECT category, span_id FROM tasks") == [
        ("compute", 1),
        ("communication", None),
        ("other", None),
    ]
    assert rows(database, "SELECT group_id, sequence, bytes, transit_ns FROM collectives") == [("271", 6, 8, 4000)]
    assert rows(database, "SELECT device_id, kind, bytes FROM memory") == [(3, "app", 2048)]
    assert rows(database, "SELECT component, value, unit FROM counters") == [("HBM", 1.5, "MB/s")]


def test_a_trace_of_another_program_keeps_its_spans_and_says_so(tmp_path):
    lane = {"pid": 1, "tid": "main", "cat": "ui"}
    events = [lane | {"ph": "B", "name": "paint", "ts": 0}, lane | {"ph": "E", "ts": 3}, lane | {"ph": "O", "ts": 1}]
    database = parsed(tmp_path, {"traceEvents": events})
    assert rows(database, TREE) == [("paint", None, 3000)]
    assert {"unknown_dialect": 1, "events_left_out": 1}.items() <= diagnostics(database).items()
