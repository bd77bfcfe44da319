"""Single files of kinds that users of other tools have reported, with the corpus README's right answers."""

import pytest

import msprof_py
from tests.support import CORPUS, needs_corpus, rows

pytestmark = needs_corpus
MS = 10**6


@pytest.fixture
def reported(tmp_path):
    return lambda name: msprof_py.parse(CORPUS / "reported" / name, tmp_path / "reported.db").database


def warnings(database):
    return rows(database, "SELECT code, count, message FROM diagnostics WHERE severity = 'warning'")


@pytest.mark.parametrize("name", ["communication-names.json", "xpu-collective.json"])
def test_every_kernel_but_the_product_is_communication(reported, name):
    sql = "SELECT DISTINCT name = 'gemm_kernel', category FROM tasks"
    assert {(0, "communication")} <= set(rows(reported(name), sql)) <= {(0, "communication"), (1, "compute")}


def test_onnx_runtime_draws_copies_and_collectives_as_kernels(reported):
    sql = "SELECT compute_ns, communication_ns, memory_ns FROM run_breakdown"
    assert rows(reported("onnxruntime-cuda/p.json"), sql) == [(900_000, 1_500_000, 2_700_000)]


def test_mtia_waits_and_dma_are_not_compute(reported):
    database = reported("mtia.json.gz")
    assert rows(database, "SELECT round(compute_ns / 1e6, 2) FROM run_breakdown") == [(414.09,)]
    assert warnings(database) == []


def test_copies_that_run_ahead_lengthen_no_step(reported):
    periods = [period for (period,) in rows(reported("prefetch/rank0.json.gz"), "SELECT period_ns FROM steps")]
    assert periods == pytest.approx([215 * MS] * 5, rel=0.02)


def test_merged_ranks_hide_nothing(reported):
    sql = """SELECT rank_id, compute_ns, exposed_communication_ns, overlap_ns
             FROM run_breakdown JOIN devices USING (device_id)"""
    assert rows(reported("merged-ranks/merged.json"), sql) == [(0, 8 * MS, 7 * MS, 0), (1, 14 * MS, MS, 0)]


def test_lost_kernels(reported):
    [(code, count, message)] = warnings(reported("lost-kernels/t.json"))
    assert (code, count) == ("launch_without_kernel", 30) and "30 of 40 launches" in message


def test_a_wild_duration(reported):
    [(code, count, message)] = warnings(reported("wild-duration/t.json"))
    assert (code, count) == ("overrunning_task", 1) and "5.00 s" in message


def test_a_fused_dispatch_is_said_to_include_communication(reported):
    [(code, _, message)] = warnings(reported("fused-dispatch/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"))
    assert code == "fused_communication" and "MoeDistributeDispatchV2" in message


def test_batched_sends_and_receives_have_their_peers(reported):
    sql = "SELECT op_type, group_id, peer_rank, count(*) FROM communication_ops GROUP BY 1, 2, 3"
    assert rows(reported("batched-pipeline/rank1.json"), sql) == [("recv", "0", 0, 40), ("send", "0", 2, 40)]


def test_a_coalesced_all_gather_is_given_no_group_that_it_did_not_name(reported):
    sql = "SELECT op_type, group_id, count(*) FROM communication_ops GROUP BY 1, 2"
    assert rows(reported("coalesced-allgather/rank1.json"), sql) == [("AllGather", None, 40), ("allreduce", "4", 5)]
