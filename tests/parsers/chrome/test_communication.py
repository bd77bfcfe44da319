"""What counts as communication, and what is known about each op."""

import pytest

from msprof_py.vocabulary.kernel_names import category_of, hides_communication
from tests.parsers.chrome.traces import host, kernel, kineto, launch, parsed
from tests.support import diagnostics, rows

SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
NAMES = {
    "communication": [
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 4>(vllm::RankData*)",
        "_ZN5aiter26cross_device_reduce_2stageIDF16bLi8EEEvPNS_8RankDataE",
        "void aiter::reduce_scatter_cross_device_store<bf16, 8>(int)",
        "void aiter::allgather_vec<bf16, 8>(int)",
        "void flashinfer::trtllm_mnnvl_allreduce::twoshotAllreduceKernel<half>(P)",
        "void tensorrt_llm::kernels::moe_alltoall::moeA2ADispatchKernel<4>(P)",
        "void (anonymous namespace)::lamport_style_one_shot_all_reduce_norm_kernel<half>(P)",
        "oneccl_invoke_barrier",
    ],
    "compute": [
        "void flashinfer::trtllm_allreduce::rms_norm_kernel<half>(AllReduceParams<half>)",
        "void softmax_kernel<flash::Allreduce<4>>(int)",
        "triton_red_fused_add_all_reduce_rms_norm_0",
        "small_reduce_kernel",
        "void at::native::vectorized_gather_kernel<16, long>(char*)",
        "scatter_reduce_kernel",
        "gemm_allreduce_kernel",
        "memory_efficient_attention",
    ],
    "memory": ["MemcpyHostToDevice", "memset32", "dma_request", "__amd_rocclr_copyBuffer"],
    "other": ["event_wait", "event_record"],
}


@pytest.mark.parametrize("category", NAMES)
def test_a_name_tells_the_category(category):
    assert {name: category_of(name) for name in NAMES[category]} == dict.fromkeys(NAMES[category], category)


def test_fused_kernels_are_told_from_look_alikes():
    fused = ["MatmulAllReduce", "AllGatherMatmul", "MoeDistributeCombineV2", "DispatchFFNCombine", "gemm_allreduce"]
    plain = ["AllReduce", "GroupedMatmul", "Default/AllGather_block/MatMul-op3", "triton_poi_fused_all_gather_1"]
    assert [name for name in fused + plain if hides_communication(name)] == fused


def call(name, ts, dur=5, count=10, **more):
    facts = {"Collective name": name, "In msg nelems": count, "dtype": "Float", "Group size": 3}
    facts |= {"Process Group Name": "7", "Process Group Ranks": "[2, 6, 10]"}
    return host("record_param_comms", ts, dur, args=facts | more)


def coalesced(ts, correlation, name=SEND_RECV):
    wrapper = host("nccl:coalesced", ts, 8, "user_annotation")
    return [wrapper, launch(ts + 1, correlation), kernel(name, ts + 10, 5, correlation)]


def test_an_unknown_kernel_is_communication_by_its_arguments_or_its_launch(tmp_path):
    events = [
        kernel("by_arguments", 100, 1, 1, args=call("allreduce", 0)["args"]),
        *(call("allgather", 10, 30), launch(12, 2), kernel("by_launch", 110, 1, 2)),
        *(host("aten::copy_", 20, 15), host("aten::empty", 21, 2), launch(25, 3), kernel("unflatten", 120, 1, 3)),
        *(host("_C_custom_ar::all_reduce", 50, 9), launch(51, 4), kernel("by_operator", 130, 1, 4)),
        *(host("symm_mem::fused_all_gather_matmul", 60, 9), launch(61, 5), kernel("gemm", 140, 1, 5)),
        *(call("wait", 70, 9), launch(71, 6), kernel("after_wait", 150, 1, 6)),
        *(call("allreduce", 80, 9), launch(81, 7, tid=12), kernel("other_thread", 160, 1, 7)),
    ]
    database = parsed(tmp_path, kineto(events, distributedInfo={"rank": 6}))
    ops = [("by_arguments", "allreduce", 1), ("by_launch", "allgather", 1), ("by_operator", "all_reduce", None)]
    assert rows(database, "SELECT name, op_type, group_rank FROM communication_ops") == ops
    computed = rows(database, "SELECT name FROM tasks WHERE category = 'compute'")
    assert computed == [("unflatten",), ("gemm",), ("after_wait",), ("other_thread",)]


def test_a_batched_launch_is_described_by_the_calls_before_it(tmp_path):
    events = [
        *(call("send", 0, **{"Dst Rank": 10}), call("recv", 6, count=5, **{"Src Rank": 2}), *coalesced(20, 1)),
        *(call("send", 100, **{"Dst Rank": 2}), *coalesced(120, 2)[:2]),  # its kernel was lost
        *(call("recv", 200, **{"Src Rank": 10}), *coalesced(220, 3)),
        *(call("allgather", 300, Seq=8), call("allgather", 306, Seq=8), *coalesced(320, 4, "ncclDevKernel_AllGather")),
        *coalesced(420, 5, "ncclDevKernel_ReduceScatter"),
        *(host("nccl:send 1->0", 500, 5, "user_annotation"), *coalesced(520, 6)),
    ]
    database = parsed(tmp_path, kineto(events, distributedInfo={"rank": 6, "world_size": 12}))
    assert rows(database, "SELECT op_type, group_id, peer_rank, bytes, sequence FROM communication_ops") == [
        ("sendrecv", "7", None, 60, None),
        ("recv", "7", 2, 40, None),
        ("allgather", "7", None, 80, 8),
        ("ReduceScatter", None, None, None, None),
        ("send", None, 0, None, None),
    ]
    peers = [(1, "send", 10, 40), (1, "recv", 2, 20), (2, "recv", 10, 40), (5, "send", None, None)]
    assert rows(database, "SELECT * FROM op_peers") == peers
    assert rows(database, "SELECT * FROM group_members") == [("7", 0, 2), ("7", 1, 6), ("7", 2, 10)]


def test_a_shortened_list_of_ranks_is_worked_out_from_its_stride(tmp_path):
    group = {"Process Group Ranks": "[1, 3, ..., 79]", "Group size": 40, "Global rank start": 1}
    facts = call("send", 0, **group, **{"Global rank stride": 2, "Dst Rank": 71})["args"]
    database = parsed(tmp_path, kineto([kernel(SEND_RECV, 0, 1, args=facts)], distributedInfo={"rank": 69}))
    assert rows(database, "SELECT group_rank, peer_rank FROM communication_ops") == [(34, 35)]


def two_ranks(host_pids, device_pids):
    """Both count the same correlation ids and threads. The second rank's steps take twice as long."""
    events = []
    for rank in (0, 1):
        length = 100 * (rank + 1)
        for step in range(3):
            ts = step * length
            on_host = [host(f"ProfilerStep#{step}", ts, length, "user_annotation"), launch(ts + 1, step)]
            events += [event | {"pid": host_pids[rank]} for event in on_host]
            device = {"device": int(str(device_pids[rank])[-1])}
            events.append(kernel(f"k{rank}", ts + 5, 50, step, args=device) | {"pid": device_pids[rank]})
    return kineto(events, distributedInfo={"rank": 0, "world_size": 8})


@pytest.mark.parametrize(
    ("host_pids", "device_pids", "ranks", "warning"),
    [
        (["[TP00] 10", "[TP01] 10"], ["[TP00] 0", "[TP01] 0"], [0, 1], None),
        (["[TP00-PP00] 10", "[TP00-PP01] 11"], ["[TP00-PP00] 0", "[TP00-PP01] 1"], [0, 1], None),
        (["rank3_10", "rank5_11"], ["rank3_0", "rank5_0"], [3, 5], None),
        ([10, 11], [0, 1], [0, 1], "merged_ranks_numbered"),
    ],
)
def test_the_ranks_of_a_merged_trace_stay_apart(tmp_path, host_pids, device_pids, ranks, warning):
    database = parsed(tmp_path, two_ranks(host_pids, device_pids))
    sql = """SELECT DISTINCT t.name, d.rank_id, r.rank_id, t.task_id < 3 FROM tasks t JOIN devices d USING (device_id)
             JOIN spans s ON s.id = t.span_id JOIN thread_ranks r USING (thread_id) ORDER BY 1"""
    assert rows(database, sql) == [("k0", ranks[0], ranks[0], 1), ("k1", ranks[1], ranks[1], 1)]
    sql = "SELECT period_ns, count(*) FROM steps GROUP BY device_id, 1"
    assert rows(database, sql) == [(100_000, 3), (200_000, 3)]
    assert rows(database, "SELECT rank_id FROM capture") == [(None,)]
    assert rows(database, "SELECT code FROM diagnostics WHERE severity = 'warning'") == [(warning,)] * bool(warning)


def test_ranks_that_cannot_be_told_apart_are_warned_of(tmp_path):
    assert "merged_ranks_mixed" in diagnostics(parsed(tmp_path, two_ranks([10, 11], [0, 0])))


def test_waits_scalars_and_device_properties_are_kept(tmp_path):
    waited = {"cuda_sync_kind": "Stream Wait Event", "wait_on_stream": 9, "wait_on_cuda_event_record_corr_id": 1}
    scalars = {"Concrete Inputs": ["", "True"]}
    events = [
        host("cudaEventRecord", 0, 1, "cuda_runtime", args={"correlation": 1}),
        host("cudaStreamWaitEvent", 2, 1, "cuda_runtime", args={"correlation": 2}),
        *(kernel("Stream Wait Event", 3, 1, 2, cat="cuda_sync", args=waited), kernel("k", 5, 1)),
        *(host("aten::scaled_dot_product_attention", 10, 1, args=scalars), host("aten::slice", 20, 1, args=scalars)),
    ]
    gpu = {"id": 0, "name": "GPU", "numSms": 132, "totalGlobalMem": 2**36, "computeMajor": 9, "computeMinor": 0}
    database = parsed(tmp_path, kineto(events, deviceProperties=[gpu]))
    sql = "SELECT span_id, waiting_stream_id, awaited_stream_id, record_span_id FROM device_syncs"
    assert rows(database, sql) == [(2, 7, 9, 1)]
    assert rows(database, "SELECT attributes FROM spans WHERE id > 2") == [
        ('{"Concrete Inputs":["","True"]}',),
        (None,),
    ]
    assert rows(database, "SELECT * FROM device_properties") == [(1, 132, 2**36, 9, 0)]
