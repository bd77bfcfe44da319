"""Folders of the kinds that users of other tools report, against the corpus's right answers."""

import json

import pytest

from msprof_py import advise, batch, summary
from tests.cluster.traces import stragglers
from tests.support import CORPUS, copy_of, diagnostics, needs_corpus, rows, run

pytestmark = needs_corpus
MS = 1_000_000


@pytest.fixture
def analysed(tmp_path):
    return lambda name: batch(CORPUS / "reported" / name, tmp_path, workers=1)


def test_batched_sends_are_a_pipeline_with_no_straggler(analysed):
    result = analysed("batched-pipeline")
    assert rows(result, "SELECT parallel_mode, collectives FROM jobs") == [("pipeline_parallel", 0)]
    assert rows(result, "SELECT stage FROM ranks") == [(0,), (1,), (2,), (3,)]
    assert rows(result, "SELECT count(*) FROM matches") == rows(
        result, "SELECT sum(hccl_op_num) FROM step_communication"
    )
    assert stragglers(result) == [] and not any(finding.ranks for finding in advise(result).findings)


@pytest.mark.parametrize(
    ("name", "slow"), [("coalesced-allgather", 3), ("custom-allreduce", 2), ("replicas-in-names", 3)]
)
def test_the_slow_rank_alone_is_named(analysed, name, slow):
    result = analysed(name)
    assert (result.jobs[0].rank_count, stragglers(result)) == (4, [slow])
    assert [finding.ranks for finding in advise(result).findings if finding.ranks] == [[slow]]
    assert ("collectives_without_group" in diagnostics(result)) == (name == "coalesced-allgather")


def test_misnamed_all_reduces_say_why_nobody_is_named(analysed):
    result = analysed("misnamed-allreduce")
    assert stragglers(result) == [] and "nobody can be named" in result.complaints()[0]
    assert any("nobody can be named" in finding.text for finding in advise(result).findings)


def test_a_wait_inside_a_fused_kernel_is_not_called_slow_compute(analysed):
    result = analysed("fused-dispatch")
    assert [{warning.code for warning in project.warnings} for project in result.projects] == [
        {"fused_communication"}
    ] * 2
    assert not any(0 in finding.ranks for finding in advise(result).findings)


def test_sequence_numbers_line_the_captures_up(analysed):
    result = analysed("sequence-numbers")
    assert rows(result, "SELECT collectives FROM jobs") == [(17,)]
    assert rows(result, "SELECT rank_id, delay_ns FROM stragglers") == [(1, 2.7 * MS)]


def test_a_merged_trace_is_two_ranks(analysed):
    found = rows(
        analysed("merged-ranks"), "SELECT compute_ns, exposed_communication_ns, overlap_ns FROM rank_breakdown"
    )
    assert len(found) == 2 and found[0] == (8 * MS, 7 * MS, 0)


def test_a_merged_trace_beside_its_parts_is_set_aside(analysed):
    result = analysed("merged-beside-ranks")
    assert rows(result, "SELECT rank_id FROM ranks WHERE status = 'ok' AND project NOT LIKE 'merged%'") == [
        (0,),
        (1,),
        (2,),
        (3,),
    ]
    assert result.is_complete and result.complaints() == []


def test_a_merged_trace_fills_in_for_parts_that_are_absent(tmp_path):
    folder = copy_of(CORPUS / "reported/merged-beside-ranks", tmp_path)
    next(folder.glob("*TP-2*")).unlink()
    next(folder.glob("merged-*")).rename(folder / "all.json.gz")
    found = rows(batch(folder, workers=1), "SELECT rank_id, project = 'all.json.gz' FROM ranks WHERE status = 'ok'")
    assert found == [(0, 0), (1, 0), (2, 1), (3, 0)]


def test_a_front_end_is_no_rank(analysed):
    result = analysed("front-end-trace")
    assert [(job.rank_count, job.missing_ranks) for job in result.jobs] == [(2, None)]
    assert rows(result, "SELECT round(avg(100.0 * compute_ns / span_ns), 1) FROM rank_breakdown") == [(52.6,)]


def test_inference_stages_are_two_jobs_with_no_advice_about_gradients(analysed):
    result = analysed("inference-stages")
    assert [job.rank_count for job in result.jobs] == [2, 2]
    assert not any("gradient" in f"{each.code} {each.text} {each.remedy}" for each in advise(result).findings)


def test_batch_names_a_damaged_file(tmp_path):
    done = run("batch", "--root", CORPUS / "reported/damaged-rank", "--output", tmp_path, "--json")
    assert "warning: rank2.json.gz" in done.stderr and "rank1.json.gz" not in done.stderr
    assert [bool(project["warnings"]) for project in json.loads(done.stdout)["projects"]] == [False, False, True]
    assert rows(tmp_path / "cluster.db", "SELECT rank_id FROM ranks WHERE status = 'ok'") == [(0,), (1,), (2,)]


def test_ranks_with_totals_alone_count_in_their_job(tmp_path):
    result = batch(CORPUS / "ascend-exports/llm-4rank.tar.gz", tmp_path, workers=1)
    found = rows(result, "SELECT stage, peer_set, has_kernels FROM ranks")
    assert found == [(0, 0, 1), (0, 0, 0), (1, 2, 1), (1, 2, 0)]
    assert rows(result, "SELECT source FROM diagnostics WHERE code = 'ranks_without_kernels'") == [("ranks 1,3",)]
    assert sum("no kernels" in line for line in result.complaints()) == 2
    assert "That covers 2 of the 4 ranks." in " ".join(str(summary(result)).split())
    assert rows(result, f"SELECT compute_ns / {MS} FROM rank_breakdown ORDER BY rank_id") == [
        (231,),
        (230,),
        (400,),
        (401,),
    ]


def test_lost_records_do_not_turn_slow_kernels_into_idle_time(tmp_path):
    folder = copy_of(CORPUS / "cluster-910b/train-4rank", tmp_path)
    [log] = sorted(folder.glob("*/device_2/data/stars_soc.data.2.slice_[0-9]"))[-1:]
    log.write_bytes(log.read_bytes()[: log.stat().st_size // 64 * 4 // 10 * 64])
    result = batch(folder, workers=1)
    assert rows(result, "SELECT rank_id, cause FROM stragglers") == [(2, "kernels")]
    assert "damaged_steps_left_out" in diagnostics(result)


@pytest.mark.parametrize("case", ["310b-addcmul", "310b-host-only", "910b-div-level1"])
def test_a_dump_beside_the_vendors_database_of_it_is_one_rank(case, tmp_path):
    result = batch(CORPUS / "ascend" / case, tmp_path, workers=1)
    assert sorted(rows(result, "SELECT source, status FROM ranks")) == [("ascend", "ok"), ("msprof-db", "ignored")]


@pytest.mark.parametrize("name", ["misnamed-allreduce", "coalesced-allgather"])
def test_ops_that_are_not_matched_promise_no_gain(analysed, name):
    [finding] = [each for each in advise(analysed(name)).findings if each.code == "exposed_communication"]
    assert finding.saving_ns is None and "could not be matched" in finding.remedy


def test_a_long_first_collective_is_not_taken_for_a_typical_one(tmp_path):
    """The all-reduce takes 41.5 ms in the first step, and 9.3 ms and 9.2 ms in the others."""
    findings = advise(batch(CORPUS / "ascend-exports/910a-2023.tar.gz", tmp_path, workers=1)).findings
    assert sum(each.saving_ns or 0 for each in findings if each.section == "collectives") == pytest.approx(
        9.3 * MS, rel=0.1
    )
