"""Faults that a simulator planted, whose savings are known, and real captures on which the advisor was once wrong."""

import pytest

import msprof_py
from tests.support import CORPUS, copy_of, needs_corpus

pytestmark = needs_corpus
MS = 10**6
FAULTS = {  # code, saving and step in ms, and a word that the owner needs
    "hot-experts": ("uneven_experts", 11.94, 43.29, "differs by layer"),
    "accumulation-syncs": ("accumulation_syncs", 44.15, 100.10, "no_sync"),
    "recomputation": ("recomputation", 26.72, 107.56, "MFU is 49.6%, and 66.2%"),
    "cpu-fallback": ("cpu_fallback", 24.05, 44.66, "torchvision::nms"),
    "conv3d-fallback": ("slow_operator", 10.49, 17.02, "aten::slow_conv_dilated3d launches 384"),
    "triton-autotune": ("autotuning", 432.76, 446.92, "triton.autotune"),
    "rare-recompiles": ("operator_compiling", 466.51, 483.40, "2 of 6 steps"),
    "mask-assignment": ("host_sync", 1.47, 11.16, "torch.where"),
    "core-contention": ("scattered_pauses", 1.19, 2.73, "cannot prove"),
}


def advice(path, tmp_path):
    return msprof_py.advise(copy_of(CORPUS / path, tmp_path)).jobs[0]


def words(findings):
    return " ".join(f"{finding.text} {finding.remedy}" for finding in findings)


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_leads_with_its_cause_and_its_saving(tmp_path, case):
    code, saving, step, word = FAULTS[case]
    job = advice(f"faults/{case}", tmp_path)
    first = job.findings[0]
    assert first.code == code and word in words([first])
    assert first.saving_ns == pytest.approx(saving * MS, abs=(0.25 if "conv" in case else 0.1) * step * MS)
    assert (first.mean_step_ns or job.step_ns) == pytest.approx(step * MS, rel=0.01)
    assert sum(part.ns for part in job.account) == job.step_ns


@pytest.mark.parametrize("case", ["speculative-steps", "two-verify-marks"])
def test_a_draft_and_its_verify_are_one_step(tmp_path, case):
    [job] = msprof_py.open(copy_of(CORPUS / "faults" / case, tmp_path)).jobs
    assert (job.step.steps, job.step.phase) == (8, "decode") and job.step_ns == pytest.approx(20.33 * MS, rel=0.01)


def test_both_spellings_of_sglangs_verify_are_read(tmp_path):
    for trace in (CORPUS / "reported/sglang-verify").glob("*.json*"):
        phases = msprof_py.query(copy_of(trace, tmp_path), "SELECT phase, count(*) AS n FROM serving_steps GROUP BY 1")
        assert {row["phase"]: row["n"] for row in phases} == {"prefill": 2, "decode": 20}


def test_work_from_before_the_capture_hides_no_finding(tmp_path):
    job = advice("models/qwen-forward", tmp_path)
    assert job.findings[0].code == "unfused_operators" and job.findings[0].in_model.endswith("every layer")
    assert job.findings[0].saving_ns / job.step_ns == pytest.approx(0.214, abs=0.01)


def test_a_polling_host_is_waiting(tmp_path):
    source = copy_of(CORPUS / "models/deepseek-train", tmp_path)
    [job] = msprof_py.critical_path(source).jobs
    assert job.kinds_ns.get("host", 0) < 0.1 * job.step_ns and job.reliable
    # Had the polling not been seen, the replay would have failed its own checks.
    from msprof_py.analysis.replay import Replay

    assert not Replay.of(msprof_py.open(source).jobs[0]).without_guesses.trust.is_reliable
    [job] = msprof_py.whatif(source, scale=[".*=0.5"]).jobs
    assert job.predicted_step_ns == job.predicted_range_ns[0] < 0.7 * job.predicted_range_ns[1]


def test_the_last_stage_is_explained_by_its_head_and_loss(tmp_path):
    found = {finding.code: finding for finding in advice("ascend-exports/llm-4rank.tar.gz", tmp_path).findings}
    assert (
        "the whole difference" in found["uneven_stages"].text
        and "ove 6 of its 14 layers" in found["uneven_stages"].remedy
    )
    assert "on rank 2" in found["unfused_loss"].text and found["pipeline_bubbles"].saving_ns
    assert "unreliable" in found["unfused_loss"].doubts[0]


def test_a_few_long_gaps_are_not_called_launch_bound(tmp_path):
    first = advice("ascend/910b-torch-div", tmp_path).findings[0]
    assert first.code == "host_pause" and first.saving_ns == pytest.approx(62 * MS, rel=0.1)


def test_a_decode_step_says_what_bounds_it(tmp_path):
    [finding] = advice("kineto/tl-vllm-graph", tmp_path).findings[:1]
    assert (
        finding.code == "decode_bound" and "experts' weights" in finding.text and "twice the requests" in finding.text
    )


def test_a_fused_dispatch_names_the_rank_that_is_waited_for(tmp_path):
    first = advice("reported/fused-dispatch", tmp_path).findings[0]
    assert (first.code, first.ranks) == ("straggler", [1])


def test_training_is_not_told_to_use_an_operator_without_a_derivative(tmp_path):
    assert "npu_add_rms_norm" not in words(advice("reported/add-norm-training", tmp_path).findings)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "capture",
    [
        path
        for pattern in ("kineto/*/", "models/*-*[nd]/", "serving/*/", "ascend-exports/*.gz")
        for path in sorted(CORPUS.glob(pattern))
    ],
    ids=lambda path: path.name,
)
def test_the_critical_path_agrees_with_the_breakdown_or_says_that_it_is_unreliable(tmp_path, capture):
    with msprof_py.open(copy_of(capture, tmp_path)) as result:
        step, source = result.jobs[0].step, result.database
    path = msprof_py.critical_path(source).jobs[0]
    on_host = path.kinds_ns.get("host", 0) > step.period_ns / 2 and result.ranks[0].device_id >= 0
    assert not path.reliable or not (on_host and step.free_ns < 0.1 * step.period_ns)
