import json

import pytest

from tests.parsers.chrome.traces import BASE_NS, T0_NS, T0_US, host, kernel, kineto, launch, parsed
from tests.support import diagnostics, rows

OPS = "SELECT op_type, group_id, group_size, group_rank, bytes, sequence FROM communication_ops"


def test_a_step_covers_the_kernels_that_it_launched(tmp_path):
    steps = [host(f"ProfilerStep#{index}", ts, 100, "user_annotation") for index, ts in ((3, 0), (4, 100))]
    work = [
        kernel("late", 150, 100, 1),
        launch(10, 1),
        launch(110, 2),
        kernel("a", 300, 0.25, 2),
        kernel("b", 310, 5, 2),
    ]
    database = parsed(tmp_path, kineto([*work, *steps]))
    windows = rows(database, "SELECT device_id, index_id, start_ns - ?, end_ns - ? FROM steps", T0_NS, T0_NS)
    assert windows == [(1, 3, 150_000, 250_000), (1, 4, 300_000, 315_000)]
    sql = "SELECT t.name, t.duration_ns, t.task_id, s.start_ns - ? FROM tasks t JOIN spans s ON s.id = t.span_id"
    assert rows(database, sql, T0_NS) == [("late", 100_000, 1, 10_000), ("a", 250, 2, 110_000), ("b", 5000, 2, 110_000)]


def test_only_kernels_and_copies_are_work(tmp_path):
    events = [
        *(kernel("a", 0, 10), kernel("b", 5, 10), kernel("Memcpy HtoD", 20, 4, cat="gpu_memcpy")),
        *(kernel("Stream Sync", 0, 90, cat="cuda_sync"), kernel("ProfilerStep#1", 0, 90, cat="gpu_user_annotation")),
        host("triton_poi_fused", 0, 90, args={"stream": 0}),
    ]
    database = parsed(tmp_path, kineto(events))
    assert rows(database, "SELECT span_ns, compute_ns, memory_ns FROM run_breakdown") == [(24_000, 15_000, 4000)]
    assert rows(database, "SELECT name FROM tasks") == [("a",), ("b",), ("Memcpy HtoD",)]
    assert diagnostics(database)["events_left_out"] == 1
    assert rows(database, "SELECT kind, awaited_stream_id FROM device_syncs") == [("Stream Sync", 7)]


def test_communication_is_told_by_name(tmp_path):
    communication = [
        *("ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*)", "ncclDevKernel_Generic", "rccl_main_kernel(int)"),
        *("void ncclKernel<1>(int)", "hcclAllReduce", "void (anonymous namespace)::multimem_all_reduce_kernel<float>"),
        *(
            f"void dpsk::ep::internode::{name}<8>"
            for name in ("dispatch", "combine", "notify_dispatch", "cached_notify")
        ),
        *("void deep_ep::intranode::combine<1>", "my_ring_exchange"),
    ]
    compute = ["void cub::DeviceReduceKernel<int>", "_combined_routing_compute", "hipblasGemm", "reduce_kernel"]
    compute += ["deep_ep::layout::get_dispatch_layout<256>"]
    events = [kernel(name, index, 1) for index, name in enumerate(communication + compute)]
    database = parsed(tmp_path, kineto(events), communication_patterns=["ring_exch"])
    expected = dict.fromkeys(communication, "communication") | dict.fromkeys(compute, "compute")
    assert dict(rows(database, "SELECT name, category FROM tasks")) == expected
    assert [name for (name,) in rows(database, "SELECT name FROM communication_ops")] == communication


def test_a_collective_is_described_by_the_best_source_at_hand(tmp_path):
    facts = {"Collective name": "allreduce", "In msg nelems": 10, "Out msg nelems": 10, "dtype": "BFloat16", "Seq": 9}
    facts |= {"Process Group Name": "2", "Group size": 2, "Process Group Ranks": "[1, 3]"}
    inputs = {"Input Dims": [[4, 5]], "Input type": ["float"]}
    events = [
        kernel("ncclKernel_AllReduce", 50, 1, 1, args=facts),
        *(
            host("record_param_comms", 10, 9, args=facts),
            host("nccl:all_reduce", 11, 7, "user_annotation", args=inputs),
        ),
        *(launch(12, 2), kernel("ncclKernel_AllReduce", 60, 1, 2)),
        *(host("nccl:all_to_all", 20, 7, "user_annotation", args=inputs), launch(21, 3)),
        *(kernel("ncclKernel_SendRecv", 70, 1, 3), launch(30, 4), kernel("ncclKernel_SendRecv", 80, 1, 4)),
        *(host("symm_mem::multimem_all_reduce_", 40, 5, args=inputs), launch(41, 5)),
        kernel("multimem_all_reduce_kernel", 90, 1, 5),
    ]
    database = parsed(tmp_path, kineto(events, distributedInfo={"rank": 3, "world_size": 4}))
    assert rows(database, OPS) == [
        *[("allreduce", "2", 2, 1, 20, 9)] * 2,
        ("all_to_all", None, None, None, 80, None),
        ("SendRecv", None, None, None, None, None),
        ("all_reduce", None, None, None, 80, None),
    ]


def test_gloo_overlaps_with_operators_on_the_host(tmp_path):
    inputs = {"Input Dims": [[6]], "Input type": ["long int"]}
    events = [
        *(host("ProfilerStep#0", 0, 100, "user_annotation"), host("train.py(1): f", 0, 99, "python_function")),
        *(host("aten::mm", 10, 20), host("c10d::allreduce_", 5, 4)),
        host("gloo:all_reduce", 20, 30, "user_annotation", 12, inputs),
    ]
    group = {"pg_name": "0", "pg_size": 2, "ranks": [0, 1]}
    database = parsed(tmp_path, kineto(events, distributedInfo={"rank": 1, "pg_config": [group]}))
    sql = "SELECT device_id, compute_ns, communication_ns, overlap_ns FROM run_breakdown"
    assert rows(database, sql) == [(-1, 20_000, 30_000, 10_000)]
    assert rows(database, OPS) == [("all_reduce", "0", 2, 1, 48, None)]


def test_spans_have_layers_shapes_and_threads(tmp_path):
    events = [
        host("nn.Module: Linear_0", 0, 50, "python_function"),
        host("linear.py(9): forward", 1, 40, "python_function"),
        host("aten::mm", 2, 30, args={"Input Dims": [[2, 3], []], "Sequence number": 0}),
        launch(3, 1),
        host("elsewhere", 4, 1, "user_annotation") | {"pid": 99},
        {"ph": "M", "name": "thread_name", "pid": 10, "tid": "11", "args": {"name": "main"}},
    ]
    database = parsed(tmp_path, kineto(events))
    assert rows(database, "SELECT layer, parent_id, shape, sequence_number, thread_id FROM spans ORDER BY id") == [
        ("model", None, None, None, 11),
        ("python", 1, None, None, 11),
        ("framework", 2, "[[2,3],[]]", 0, 11),
        ("library", 3, None, None, 11),
        ("model", None, None, None, 12),
    ]
    assert rows(database, "SELECT thread_id, process_id, name FROM threads") == [(11, 10, "main"), (12, 99, None)]


def test_memory_events_give_totals_and_lifetimes(tmp_path):
    def change(ts, size, address, total, device_type=1):
        args = {"Bytes": size, "Addr": address, "Total Allocated": total, "Total Reserved": 4096}
        args |= {"Device Type": device_type, "Device Id": 1 if device_type else -1}
        return host("[memory]", ts, 0, "cpu_instant_event", args=args) | {"ph": "i"}

    changes = [change(30, 8, 64, 8), change(1, -9, 32, 0), change(12, 512, 64, 512), change(25, -512, 64, 0)]
    events = [host("aten::empty", 11, 2), host("aten::conv2d", 10, 10), *changes, change(15, 7, 64, 7, device_type=0)]
    database = parsed(tmp_path, kineto(events))
    sql = "SELECT device_id, (start_ns - ?1) / 1000, (end_ns - ?1) / 1000, bytes, owner FROM allocations"
    expected = [(1, 12, 25, 512, "aten::conv2d"), (-1, 15, None, 7, "aten::conv2d"), (1, 30, None, 8, None)]
    assert rows(database, sql, T0_NS) == expected
    peaks = rows(database, "SELECT device_id, kind, max(bytes) FROM memory GROUP BY 1, 2")
    assert peaks == [(-1, "allocated", 7), (-1, "reserved", 4096), (1, "allocated", 512), (1, "reserved", 4096)]


@pytest.mark.parametrize(
    ("ts", "base", "start_ns"),
    [
        ("1621401187223197", 0, 1621401187223197000),
        ("1712195495505583.123", 0, 1712195495505583123),
        ('"1712195495505583.999"', 0, 1712195495505583999),
        ("7889237999999.999", BASE_NS, BASE_NS + 7889237999999999),
        ("4.458676524648797e12", BASE_NS, BASE_NS + 4458676524648797),
    ],
)
def test_times_are_exact_even_with_the_header_last(tmp_path, ts, base, start_ns):
    event = json.dumps(kernel("k", 0, 0.001)).replace(str(T0_US), ts)
    header = f'"baseTimeNanoseconds": {base}, "deviceProperties": [{{"id": 0}}, {{"id": 1, "name": "GPU"}}]'
    database = parsed(tmp_path, f'{{"traceEvents": [{event}], {header}, "distributedInfo": {{"rank": 5}}}}', "t.tmp")
    assert rows(database, "SELECT start_ns, duration_ns FROM tasks") == [(start_ns, 1)]
    assert rows(database, "SELECT device_id, name, rank_id FROM devices") == [(1, "GPU", 5)]
    assert rows(database, "SELECT code FROM diagnostics WHERE severity = 'warning'") == []


def test_the_form_of_2020(tmp_path):
    old = kernel("k", 20, 5, cat="Kernel") | {"tid": "stream 9", "args": {"correlation": 4}}
    events = [host("ProfilerStep#2", 0, 9, "Operator", "11"), launch(1, 4) | {"cat": "Runtime"}, old]
    database = parsed(tmp_path, events, start_time=BASE_NS)
    assert rows(database, "SELECT device_id, stream_id, start_ns FROM tasks") == [(1, 9, BASE_NS + 20_000)]
    assert rows(database, "SELECT index_id FROM steps") == [(2,)]


def test_an_ops_type_is_found_in_any_spelling(tmp_path):
    types = {"hcom_allReduce_1": "allReduce", "HcclAllgather": "Allgather", "ncclKernel_Reduce_RING": "Reduce"}
    database = parsed(tmp_path, kineto([kernel(name, 10 * at, 5) for at, name in enumerate(types)]))
    assert dict(rows(database, "SELECT op_name, op_type FROM HcclOperatorOverlap")) == types
