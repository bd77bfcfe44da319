"""Faults that users report and that have no rule of their own. The saving is what the program gains without them."""

import pytest

import msprof_py
from tests.advisor.gpu_program import Program, job


def augmentation(program):
    for name in ("aten::upsample_bilinear2d", "aten::flip", "aten::sub", "aten::div") * 64:
        program.on_the_cpu(name, 35)


def moving_average(program):
    for _ in range(40):
        program.to_cpu(300)
        program.on_the_cpu("aten::lerp_", 250)


def sampling(program):
    with program.span("aten::topk"):
        program.to_cpu(300)
        program.work(9000)


def growing_cache(program):
    program.operator("aten::cat", "CatArrayBatchedCopy", 800)


def decomposition(program):
    with program.span("aten::linalg_svd"):
        for _ in range(40):
            program.launch("gesvdj_kernel", 1)
            program.fetch(2)


def values_one_by_one(program):
    with program.span("log_tokens", "user_annotation"):
        for _ in range(512):
            program.operator("aten::sum", "reduce_kernel", 1)
            program.item()


def pinning(program):
    with program.span("aten::pin_memory"), program.span("cudaHostAlloc", "cuda_runtime"):
        program.work(9000)


def saving(program):
    for _ in range(30):
        program.to_cpu(4000)
        program.work(9000)


def named_saving(program):
    with program.span("save_checkpoint", "user_annotation"):
        saving(program)


@pytest.mark.parametrize(
    ("place", "fault", "code", "words"),
    [
        ("start", augmentation, "host_stall", "computes on the CPU"),
        ("end", moving_average, "host_stall", "aten::lerp_"),
        ("end", lambda program: program.to_cpu(9000), "blocking_copies", "fetches data"),
        ("end", sampling, "cpu_fallback", "aten::topk"),
        ("layer", growing_cache, "tensor_copies", "aten::cat"),
        ("layer", decomposition, "host_sync", "inside aten::linalg_svd"),
        ("end", values_one_by_one, "host_sync", "aten::item, in log_tokens Keep values on the device"),
        ("start", pinning, "allocator", "Pinned memory"),
        ("once", saving, "host_pause", "Calls of aten::to"),
        ("once", named_saving, "checkpoint", "save_checkpoint"),
    ],
)
def test_the_fault_leads_with_its_name_and_its_cost(tmp_path, place, fault, code, words):
    program = Program(place, fault)
    first = msprof_py.advise(program.write(tmp_path / "trace.json")).findings[0]
    assert first.code == code and words in f"{first.text} {first.where} {first.remedy}"
    # Without its waits, a loop's launches still take the host some time.
    tolerance = 0.2 if code == "host_sync" else 0.03
    cost_ns = program.mean_step_ns - Program().mean_step_ns
    assert first.saving_ns == pytest.approx(cost_ns, abs=tolerance * program.mean_step_ns)


def test_the_healthy_program_has_no_finding(tmp_path):
    assert not msprof_py.advise(Program().write(tmp_path / "trace.json")).findings


def dumping(program):
    with program.span("dump_state", "user_annotation"):
        program.work(300_000)


@pytest.mark.parametrize(
    ("place", "fault", "name"), [("layer", growing_cache, "CatArray"), ("once", dumping, "dump_state")]
)
def test_work_that_only_one_rank_does(tmp_path, place, fault, name):
    ranks = job(place, fault)
    for program in ranks:
        program.write(tmp_path / f"rank{program.rank}.json")
    findings = msprof_py.advise(tmp_path).findings
    [straggler] = (each for each in findings[:2] if each.code == "straggler")
    assert straggler.saving_ns == pytest.approx(ranks[0].mean_step_ns - job()[0].mean_step_ns, rel=0.03)
    assert any(name in each.text and each.ranks == [2] for each in findings[:2])
