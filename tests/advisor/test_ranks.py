"""The rules on ranks, on planted Ascend jobs and on real jobs with known causes."""

import json

import numpy as np
import pytest

from msprof_py import advise, batch
from tests.advisor.planted_job import MS, MeshJob
from tests.made_up.hybrid import HybridJob
from tests.support import CORPUS, copy_of, needs_corpus

pytestmark = pytest.mark.heavy

JOB_CODES = {
    *("straggler", "missing_ranks", "uneven_stages", "uneven_batches", "scattered_pauses", "pipeline_bubbles"),
    *("slow_link", "exposed_communication", "gradient_buckets", "small_messages", "unaligned_messages"),
    *("bandwidth_contention", "retransmission"),
}


def slow(rank, factor=1.3):
    return np.where(np.arange(4) == rank, factor, 1)[:, None]


def in_turn(value, otherwise):
    return np.where(np.arange(4)[:, None] == np.arange(6) % 4, value, otherwise)


def by_code(result):
    return {finding.code: finding for finding in advise(result).findings}


def test_a_healthy_job_has_no_finding_on_its_ranks_or_communication(tmp_path):
    assert MeshJob().findings(tmp_path).keys() & JOB_CODES == set()


@pytest.mark.parametrize("ranks", [[2], [1, 2]])
def test_a_stragglers_saving_is_what_the_healthy_job_gains(tmp_path, ranks):
    job, healthy = MeshJob(pace=np.max([slow(rank) for rank in ranks], axis=0)), MeshJob()
    found = job.findings(tmp_path)
    healthy.write(tmp_path, [])
    assert found["straggler"].ranks == ranks and found.keys() & JOB_CODES <= {"straggler", "exposed_communication"}
    assert found["straggler"].saving_ns == pytest.approx(
        np.median(job.step_ns - healthy.step_ns), abs=0.03 * job.step_ns[0]
    )


@pytest.mark.parametrize("captured", [[0], [0, 1]])
def test_a_straggler_that_was_not_captured_is_named(tmp_path, captured):
    found = MeshJob(pace=slow(2), buckets=((1, 2**20), (3, 2**20), (3, 2**20))).findings(tmp_path, captured)
    assert found["straggler"].ranks == [2] and "Fetch the profile of rank 2" in found["straggler"].remedy
    assert found["straggler"].saving_ns == pytest.approx(0.3 * 12 * MS, rel=0.1)
    assert f"ranks {len(captured)}-3" in found["missing_ranks"].text and "gradient_buckets" not in found


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (MeshJob(), "A slow rank among them"),
        (MeshJob(pace=in_turn(1.3, 1)), "A slow rank among them"),
        (MeshJob(pace=slow(1), is_ring=True), "for rank 3. That is only a neighbour"),
        (MeshJob(pauses=np.outer(np.arange(4) == 2, [50 * MS, 0, 0, 0, 0, 0])), "started its profiler later"),
    ],
    ids=["healthy", "in turn", "ring", "late start"],
)
def test_nobody_is_named_where_one_rank_cannot_tell(tmp_path, job, words):
    found = job.findings(tmp_path, [0])
    assert "straggler" not in found and words in found["missing_ranks"].text


@pytest.mark.parametrize(("shape", "kept"), [((1, 2, 1), [1]), ((2, 2, 2), [0, 6]), ((1, 3, 2), [4])])
def test_a_healthy_pipeline_with_ranks_missing_names_nobody(tmp_path, shape, kept):
    folders = HybridJob(*shape, layers=1).write(tmp_path / "all")
    (tmp_path / "some").mkdir()
    for rank in kept:
        folders[rank].rename(tmp_path / "some" / folders[rank].name)
    found = by_code(batch(tmp_path / "some", workers=1))
    assert "missing_ranks" in found and not found.keys() & {"straggler", "uneven_stages", "uneven_batches"}


def test_work_that_is_uneven_in_turn_is_no_straggler(tmp_path):
    found = MeshJob(pace=in_turn(1.4, 1)).findings(tmp_path)
    assert "straggler" not in found and "correlation 1.00" in found["uneven_batches"].text
    assert found["uneven_batches"].saving_ns == pytest.approx(13 * MS * (1.4 - 1.1), rel=0.1)


def test_one_step_shows_that_replicas_differ_but_not_why(tmp_path):
    found = MeshJob(steps=1, pace=np.array([[1.4], [1.4], [1.4], [1]])).findings(tmp_path)
    assert "the data or slow devices" in found["uneven_batches"].text and "straggler" not in found
    assert found["uneven_batches"].saving_ns == pytest.approx(13 * MS * (1.4 - 1.3), rel=0.1)


def test_pauses_on_different_ranks_in_different_steps(tmp_path):
    found = MeshJob(pauses=in_turn(5 * MS, 0), buckets=((3, 2**20),)).findings(tmp_path)
    assert "straggler" not in found and found["scattered_pauses"].ranks == [0, 1, 2, 3]
    assert found["scattered_pauses"].saving_ns == pytest.approx(5 * MS, rel=0.1)


def test_a_long_stage_and_how_much_to_move(tmp_path):
    def job(name, **options):
        HybridJob(1, 2, 2, layers=1, micro_batches=8, **options).write(tmp_path / name)
        return advise(batch(tmp_path / name, workers=1))

    uneven, even = job("uneven", slow_ranks=[2, 3], slowdown=1.5), job("even", slow_ranks=range(4), slowdown=1.25)
    stages = uneven.findings[0]
    assert (stages.code, stages.ranks) == ("uneven_stages", [2, 3]) and "Move about 16." in stages.remedy
    assert stages.saving_ns == pytest.approx(uneven.jobs[0].step_ns - even.jobs[0].step_ns, rel=0.1)
    assert [finding.code for finding in even.findings if finding.ranks] == []


def test_a_bubbles_saving_is_that_of_twice_the_micro_batches(tmp_path):
    def job(name, **options):
        HybridJob(1, 4, 1, steps=2, **options).write(tmp_path / name)
        return advise(batch(tmp_path / name, workers=1))

    before, after = job("before", micro_batches=4, layers=2), job("after", micro_batches=8, layers=1)
    assert before.findings[0].code == "pipeline_bubbles"
    assert before.findings[0].saving_ns == pytest.approx(
        before.jobs[0].step_ns - after.jobs[0].step_ns, abs=0.05 * before.jobs[0].step_ns
    )


@pytest.mark.parametrize(("rank", "code"), [(1, "straggler"), (2, "uneven_stages")])
def test_a_slow_rank_that_is_alone_in_its_stage(tmp_path, rank, code):
    HybridJob(1, 3, 1, steps=2, layers=1, slow_ranks=[rank], slowdown=1.5).write(tmp_path)
    named = [finding for finding in advise(batch(tmp_path, workers=1)).findings if finding.ranks]
    assert [finding.ranks for finding in named] == [[rank]] and named[0].code in (code, "uneven_stages")
    assert named[0].code == "straggler" or "a slow device would look the same" in named[0].text


@needs_corpus
@pytest.mark.parametrize(
    ("case", "code", "ranks"),
    [
        ("slow-rank", "straggler", [0]),
        ("long-last-stage", "uneven_stages", [6, 7]),
        ("uneven-sequences", "uneven_batches", []),
    ],
)
def test_real_slow_jobs_lead_with_their_known_cause(tmp_path, case, code, ranks):
    advice = advise(batch(CORPUS / "slow-jobs" / case, tmp_path))
    first, expected = advice.findings[0], json.loads((CORPUS / "slow-jobs" / "expected.json").read_text())[case]
    assert (first.code, first.ranks) == (code, ranks)
    assert code == "straggler" or "straggler" not in [finding.code for finding in advice.findings]
    if code == "straggler":  # the healthy job was measured as 2.03 times as fast
        assert first.saving_ns / expected["step_ns"] == pytest.approx(1 - 1 / 2.03, abs=0.05)


@needs_corpus
@pytest.mark.parametrize(
    ("path", "rank"),
    [("torch-npu/db-2rank", 4), ("ascend-exports/db-level1.tar.gz", 6), ("ascend-exports/text-level1.tar.gz", 5)],
)
def test_real_ranks_wait_for_one_that_was_not_captured(tmp_path, path, rank):
    result = batch(CORPUS / path, tmp_path, workers=1)
    assert [(job.rank_count, job.missing_ranks) for job in result.jobs] == [(2, "2-7")]
    for target in (result, tmp_path / result.projects[0].database):
        found = by_code(target)
        assert found["straggler"].ranks == [rank] and "first collective" in found["straggler"].text
        assert "missing_ranks" in found and "gradient_buckets" not in found


@needs_corpus
def test_level_0_cannot_name_the_late_rank_and_does_not_blame_the_network(tmp_path):
    advice = advise(batch(CORPUS / "ascend-exports/db-level0.tar.gz", tmp_path, workers=1))
    found = {finding.code: finding for finding in advice.findings}
    assert not found.keys() & {"straggler", "gradient_buckets"}
    assert found["exposed_communication"].saving_ns is None and "level 1" in found["exposed_communication"].remedy


@needs_corpus
def test_a_real_llm_job_is_told_of_its_bubble_and_its_last_stage(tmp_path):
    found = by_code(batch(CORPUS / "ascend-exports/llm-4rank.tar.gz", tmp_path, workers=1))
    assert found["uneven_stages"].ranks == [2, 3] and "The last stage" in found["uneven_stages"].text
    assert "bubble" in found["pipeline_bubbles"].text and not found.keys() & {"straggler", "slow_link"}


@needs_corpus
def test_a_real_recommender_is_told_of_its_all_to_all(tmp_path):
    found = by_code(batch(copy_of(CORPUS / "kineto/param-dlrm-8rank", tmp_path), workers=1))
    exposed = found["exposed_communication"]
    assert exposed.evidence["types"][0]["type"] == "all-to-all" and exposed.severity != "minor"
    assert "all-to-all" in exposed.remedy and "gradient_buckets" not in found
