"""Each rule on kernels fires on its own fault and on no other, and predicts real mendings."""

import gzip

import pytest

import msprof_py
from msprof_py.synthetic.dump import Op
from tests.parsers.chrome.traces import host, kernel, kineto, launch, parsed
from tests.planted_kernels import Kernel, cube, matmul, planted, vector
from tests.support import CAPTURES, CORPUS, MEASURED, needs_corpus

TOKENS, HEADS, SCORES = (4096, 4096), (32, 2048, 128), (32, 2048, 2048)


def simple(op_type, us=100, shape=TOKENS, **options):
    return vector(op_type, (shape,), (shape,), us, **options)


HEALTHY = [simple("RmsNorm"), matmul(4096, 4096, 4096), simple("SwiGlu"), matmul(4096, 4096, 4096), simple("Add")]
PRODUCT_US = HEALTHY[1].us
WRITTEN_OUT = [
    cube("BatchMatMul", (HEADS, HEADS), (SCORES,), 400),
    simple("Muls", 400, SCORES),
    simple("SoftmaxV2", 700, SCORES),
    cube("BatchMatMul", (SCORES, HEADS), (HEADS,), 400),
]
FAULTS = {  # the kernels that are added, and the microseconds that mending them wins
    "full_precision": ([matmul(4096, 4096, 4096, 0.2, types=("FLOAT",), mac=0.95)], 3 * PRODUCT_US),
    "unaligned_shapes": ([matmul(4096, 4096, 4097, 0.2)], 3 * PRODUCT_US),
    "unfused_attention": (WRITTEN_OUT, 1900 - 4 * 32 * 2048**2 * 128 / (0.3 * 353.9e6)),
    "unfused_operators": ([HEALTHY[1], *map(simple, ["Pows", "ReduceMean", "Adds", "Rsqrt", "Mul", "Mul"])], 500),
    "fusible_kernels": ([HEALTHY[1], *map(simple, ["Exp", "Neg", "Log", "Abs"])], 300),
    "layout_conversions": ([simple("TransData", 300)], 300),
    "type_conversions": ([HEALTHY[1], simple("Cast", 300)], 300),
    "ai_cpu": ([Kernel(Op("IndexPut", "AI_CPU", 1, ((64,),), ((64,),)), 1000, ("INT64",))], 900),
    "scalar_bound": ([simple("Mine", 1000, vec=0.2, scalar=0.99)], 750),
    "idle_cores": ([simple("Mine", 1000, blocks=12)], 750),
    "slow_products": ([matmul(4096, 4096, 2048, 0.16, mac=0.2, mte2=0.9)], 1.875 * PRODUCT_US),
    "idle_pipes": ([simple("Mine", 1000, vec=0.48, mte2=0.4)], 400),
    "slow_access": ([simple("Mine", 1000, mte2=0.95)], None),
}
MENDED = {"precision": "full_precision", "alignment": "unaligned_shapes", "attention": "unfused_attention"}


def on_kernels(database):
    return {finding.code: finding for finding in msprof_py.advise(database).findings if finding.section == "roofline"}


def test_a_healthy_dump_has_no_finding_on_kernels(tmp_path):
    assert on_kernels(planted(tmp_path, HEALTHY, mhz=1800)) == {}


@pytest.mark.parametrize("code", FAULTS)
def test_each_fault_gives_its_finding_alone(tmp_path, code):
    kernels, saving_us = FAULTS[code]
    found = on_kernels(planted(tmp_path, [*HEALTHY, *kernels]))
    assert list(found) == [code] and "nan" not in found[code].text
    assert found[code].saving_ns == (saving_us and pytest.approx(1000 * saving_us, rel=0.03))


def test_a_low_frequency_costs_the_kernels_that_compute(tmp_path):
    found = on_kernels(planted(tmp_path, [*HEALTHY, simple("Mine", 100, mte2=0.9)], mhz=1200))
    assert list(found) == ["low_frequency"] and "1,200 MHz" in found["low_frequency"].text
    assert found["low_frequency"].saving_ns == pytest.approx(1000 * sum(each.us for each in HEALTHY) / 3, rel=0.02)


def test_shapes_that_change_in_each_step_are_noted(tmp_path):
    assert list(on_kernels(planted(tmp_path, [simple("Add"), simple("Gelu")], dynamic_shapes=True))) == [
        "dynamic_shapes"
    ]


def test_blocks_that_leave_the_last_round_part_empty(tmp_path):
    finding = on_kernels(planted(tmp_path, [simple("Mine", 1000, blocks=49)]))["idle_cores"]
    assert "49 blocks for 48 vector cores" in finding.text and finding.saving_ns == pytest.approx(489_600, rel=0.01)


def test_attention_is_found_at_level_0_and_a_classifiers_softmax_is_not_attention(tmp_path):
    assert list(on_kernels(planted(tmp_path / "a", WRITTEN_OUT, level=0))) == ["unfused_attention"]
    assert on_kernels(planted(tmp_path / "b", [HEALTHY[1], simple("SoftmaxV2"), HEALTHY[1]])) == {}


def program(*operators):
    """A GPU trace of operators, each a name, its input shapes and its kernel's microseconds."""
    events, now = [host("ProfilerStep#1", 0, 10 * len(operators) + 10, "user_annotation")], 20
    for number, (name, shapes, us, *more) in enumerate(operators, 1):
        args = {"Input Dims": shapes, "Input type": ["c10::BFloat16"] * len(shapes), **dict(*more)}
        events += [host(f"aten::{name}", 10 * number, 8, args=args), launch(10 * number + 1, number)]
        events.append(kernel(f"{name}_kernel", now, us, number))
        now += us
    chip = {"id": 1, "name": "NVIDIA H100 80GB HBM3", "numSms": 132, "computeMajor": 9, "computeMinor": 0}
    return kineto(events, deviceProperties=[chip])


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("copy_ pow mean add rsqrt mul copy_ mul", "torch.nn.RMSNorm for RMS norm"),
        ("mul neg cat mul add", "for rotary embedding"),
        ("mul pow mul add mul tanh add mul", "for GELU"),
        ("silu mm mul", "for SwiGLU"),
    ],
)
def test_written_out_operators_are_named_on_a_gpu(tmp_path, names, words):
    found = on_kernels(parsed(tmp_path, program(*((name, [[4096, 4096]] * 2, 200) for name in names.split()))))
    assert list(found) == ["unfused_operators"] and words in found["unfused_operators"].remedy
    assert found["unfused_operators"].saving_ns == pytest.approx(
        200_000 * (len(names.split()) - 1 - ("mm" in names)), rel=0.02
    )


@pytest.mark.parametrize(("strides", "code"), [([4096, 1], "slow_products"), ([1, 4097], "unaligned_shapes")])
def test_only_the_rows_as_they_lie_in_memory_need_aligning(tmp_path, strides, code):
    product = ("mm", [[4097, 4096], [4096, 4096]], 1000, {"Input Strides": [strides, [4096, 1]]})
    assert list(on_kernels(parsed(tmp_path, program(product)))) == [code]


def test_a_product_that_only_one_rank_does_slowly_is_not_the_shapes_fault(tmp_path):
    for rank, share in enumerate((0.8, 0.2)):
        planted(tmp_path, [matmul(4096, 4096, 4096, share)], rank=rank, device=rank)
    [job] = msprof_py.advise(tmp_path).jobs
    assert job.rank_count == 2 and "slow_products" not in [finding.code for finding in job.findings]


def test_the_advice_says_what_to_capture_where_there_are_no_shapes(tmp_path):
    [job] = msprof_py.advise(planted(tmp_path, HEALTHY, level=0)).jobs
    assert any("profiling level 1" in caveat for caveat in job.caveats)


@pytest.mark.parametrize("case", MENDED)
def test_real_faults_come_first_with_the_measured_saving(mended, case):
    [before], [after] = (msprof_py.advise(mended(case, name)).jobs for name in ("before", "after"))
    measured_ns = MEASURED[case]["before"]["step_ns"] - MEASURED[case]["after"]["step_ns"]
    first = before.findings[0]
    assert first.code == MENDED[case] and "aten::" in first.where
    assert abs(first.saving_ns - measured_ns) <= (0.15 if case == "attention" else 0.1) * before.step_ns
    assert [finding.code for finding in before.findings if finding.section == "roofline"] == [first.code]
    assert sum(finding.saving_ns for finding in after.findings if finding.code == first.code) < first.saving_ns / 4


@pytest.mark.parametrize("name", ["before", "after"])
@pytest.mark.parametrize("case", ["healthy", "loader", "sync", "launches", "copies", "allocator", "optimizer"])
@pytest.mark.heavy
def test_real_programs_with_other_faults_have_no_large_finding_on_kernels(mended, case, name):
    found = on_kernels(mended(case, name)).values()
    assert max((finding.saving_ns or 0 for finding in found), default=0) <= 0.03 * MEASURED[case][name]["step_ns"]


@needs_corpus
@pytest.mark.parametrize(
    ("case", "codes", "words"),
    [
        ("pypto-add", ["scalar_bound"], "probably waiting"),
        ("ascendc-matmul-small", ["scalar_bound"], "never uses the cube"),
        ("div-level1", ["idle_cores", "scalar_bound"], "20 blocks for 40 vector cores"),
        ("torch-div", [], ""),
    ],
)
def test_real_ascend_kernels_get_the_right_verdict(tmp_path, case, codes, words):
    source = next((CORPUS / "ascend" / f"910b-{case}").glob("PROF_*"))
    found = on_kernels(msprof_py.parse(source, tmp_path / "result.db", workers=1).database)
    assert list(found) == codes and words in " ".join(finding.text for finding in found.values())


def test_real_faults_are_found_without_shapes(tmp_path):
    def findings(case):
        text = gzip.decompress((CAPTURES / case / "before.json.gz").read_bytes())
        (tmp_path / f"{case}.json").write_bytes(text.replace(b'"Input Dims"', b'"unknown"'))
        return {finding.code: finding for finding in msprof_py.advise(tmp_path / f"{case}.json").findings}

    before_ns, after_ns = (MEASURED["precision"][side]["step_ns"] for side in ("before", "after"))
    saving_ns = findings("precision")["full_precision"].saving_ns
    assert saving_ns == pytest.approx(before_ns - after_ns, abs=0.11 * before_ns)
    unaligned = findings("alignment")["unaligned_shapes"]
    assert unaligned.saving_ns is None and "record_shapes" in unaligned.remedy
