"""Real rounds of tuning, benchmarks and fusions, against their owners' results."""

import csv
import io
import re
import shutil

import pytest

import msprof_py
from tests.support import CORPUS, copy_of, needs_corpus, run

pytestmark = needs_corpus
US = 1000


@pytest.fixture
def kernels(tmp_path):
    return lambda path: copy_of(CORPUS / "kernels" / path, tmp_path)


def test_the_first_round_is_scalar_bound_with_idle_cores(kernels):
    folder = kernels("msprof-op/round_001")
    [kernel] = msprof_py.efficiency(folder).jobs[0].kernels
    assert (kernel.duration_ns, kernel.bound, kernel.cores[0].working) == (162_841_359, "scalar", 16)
    found = {finding.code: finding for finding in msprof_py.advise(folder).findings}
    assert found["idle_cores"].saving_ns == pytest.approx(kernel.duration_ns / 3, rel=0.01) and "scalar_bound" in found
    assert "8 of the 24 vector cores get no work" in found["idle_cores"].text


def test_rounds_are_a_table_and_a_repeat_is_no_change(kernels):
    rounds = sorted(kernels("msprof-op").iterdir())
    found = msprof_py.diff(rounds[0], rounds[1], rounds[2:])
    assert [(round(row.time_ns / US), row.verdict) for row in found.rounds] == [
        *((162_841, None), (1723, "faster"), (1121, "faster"), (1117, "unchanged"))
    ]
    assert found.calls[0].b_name == "attention_backward_custom_mix_aic" and found.calls[0].pipes[0].name == "vector"
    assert "Round by round" in run("diff", *rounds).stdout
    assert "The time of each cube core" in msprof_py.report(rounds[1], rounds[1] / "page.html").read_text()


def test_several_kernels_in_one_folder(kernels, tmp_path):
    top = tmp_path / "OPPROF_20260101000000_ABC"
    for name, launch in (("round_001", "first/0"), ("round_008", "second/0"), ("round_009", "second/1")):
        (top / launch).mkdir(parents=True)
        for file in kernels(f"msprof-op/{name}").iterdir():
            shutil.copy(file, top / launch / f"{file.stem}_20260101000000123.csv")
    assert [kernel.bound for kernel in msprof_py.efficiency(top).jobs[0].kernels] == ["scalar", "none"]
    assert len(msprof_py.query(top, "SELECT * FROM tasks")) == 3


def as_a_german_spreadsheet(text):
    table = io.StringIO()
    rows = ([cell.replace(".", ",") for cell in row[:-1]] for row in csv.reader(text.splitlines()))
    csv.writer(table, delimiter=";").writerows(rows)
    return table.getvalue().encode("utf-8-sig")


@pytest.mark.parametrize("save", [as_a_german_spreadsheet, lambda text: text.replace("\n", "\r\n").encode("utf-16")])
def test_files_as_people_save_them(kernels, save):
    folder = kernels("msprof-op/round_006")
    clean = msprof_py.efficiency(folder).jobs[0].kernels
    for file in folder.glob("*.csv"):
        file.write_bytes(save(file.read_text()))
    assert (
        msprof_py.efficiency(folder).jobs[0].kernels
        == clean
        == msprof_py.efficiency(folder / "L2Cache.csv").jobs[0].kernels
    )


@pytest.mark.parametrize("value", ["1e-9", "0", "-5", "1e300", "inf"])
def test_absurd_figures_do_not_reach_the_answer(kernels, value):
    folder = kernels("msprof-op/round_006")
    for file in set(folder.glob("*.csv")) - {folder / "OpBasicInfo.csv"}:
        file.write_text(re.sub(r"\d+\.\d+", value, file.read_text()))
    for analyse in (msprof_py.efficiency, msprof_py.advise, lambda target: msprof_py.diff(target, target)):
        assert not re.search(r"\b(nan|inf)\b|\d{20}", str(analyse(folder)))


def test_the_simulator_and_the_binary_are_refused_by_name(tmp_path):
    (tmp_path / "OPPROF_1/simulator").mkdir(parents=True)
    (tmp_path / "visualize_data.bin").write_bytes(b"\0\1")
    assert "simulator" in run("summary", tmp_path / "OPPROF_1", status=2).stderr
    assert "MindStudio Insight" in run("summary", tmp_path / "visualize_data.bin", status=2).stderr


def test_a_benchmark_is_judged_by_its_median_call(kernels):
    once, twice = (kernels(f"benchmarks/vector_add{name}_op_summary_910b3.csv") for name in ("", "_2x"))
    found = msprof_py.diff(once, twice, fail_over=5)
    [call] = found.calls
    assert found.regression and call.name == "add_kernel"
    assert (call.a_ns, call.b_ns) == pytest.approx((307.03 * US, 605.25 * US), rel=0.01)


def test_neither_a_pause_nor_the_number_of_calls_changes_a_benchmark(kernels, tmp_path):
    source = kernels("benchmarks/rmsnorm_op_summary_910b3.csv")
    header, *rows = csv.reader(source.open())
    at = header.index("Task Start Time(us)")
    for row in rows[20:]:
        whole, fraction = row[at].strip().split(".")
        row[at] = f"{int(whole) + 26_000_000}.{fraction}"
    with (tmp_path / "paused.csv").open("w") as file:
        csv.writer(file).writerows([header, *rows[:-6]])
    assert msprof_py.diff(source, tmp_path / "paused.csv", fail_over=5).verdict == "unchanged"


@pytest.mark.parametrize(("helper_us", "verdict"), [(11, "unchanged"), (300, "slower")])
def test_a_helper_decides_only_once_it_takes_time(tmp_path, helper_us, verdict):
    def benchmark(name, helper_us):
        calls = [
            (kernel, 2000 * at + start, us)
            for at in range(9)
            for kernel, start, us in (("main", 0, 1000), ("cast", 1100, helper_us))
        ]
        rows = "".join(f"{kernel},AI_CORE,{start + 1.25},{us + 0.5}\n" for kernel, start, us in calls)
        (tmp_path / name).write_text(f"Op Name,Task Type,Task Start Time(us),Task Duration(us)\n{rows}")
        return tmp_path / name

    assert msprof_py.diff(benchmark("a.csv", 8), benchmark("b.csv", helper_us)).verdict == verdict


def test_benchmarks_are_not_misdescribed(kernels):
    chunk, norm = (kernels(f"benchmarks/{name}_op_summary_910b3.csv") for name in ("chunk_kda", "rmsnorm"))
    assert "at least" not in str(msprof_py.efficiency(chunk)) and "no shapes" not in str(msprof_py.efficiency(norm))
    assert "no shapes" not in str(msprof_py.advise(norm))
    assert [finding.code for finding in msprof_py.advise(chunk).findings if finding.severity == "problem"] == [
        "scalar_bound"
    ]


@pytest.mark.parametrize(("phase", "saved"), [("prefill", 25.36), ("decode", 7.64)])
def test_a_fusion_is_predicted_and_then_told(kernels, phase, saved):
    before, after = (kernels(f"swiglu-pair/{phase}-{side}") for side in ("before", "after"))
    [fusion, *_] = msprof_py.diff(before, after).causes
    assert "6 kernels a step" in fusion.text and "became 1 (SwiGlu)" in fusion.text
    assert -fusion.change_ns == pytest.approx(saved * US, rel=0.01)
    first = msprof_py.advise(before).findings[0]
    assert "npu_swiglu" in first.remedy and "100.0% of the kernel time" in first.text
    assert saved * US < first.saving_ns < 2 * saved * US  # the fused kernel is slower than the longest that it replaces


def test_the_rotary_embedding_and_repeat_kv_of_a_real_layer(kernels):
    before, after = (
        msprof_py.advise(kernels(f"qwen-rope-layer/{side}_layer2.csv")).findings for side in ("before", "after")
    )
    both, expand = (next(each for each in found if each.code == "unfused_operators") for found in (before, after))
    assert "rotary" in both.text and "repeat_kv" in expand.text and "rotary" not in expand.text
    assert (both.saving_ns, expand.saving_ns) == pytest.approx((27 * US, 14 * US), rel=0.15)


def test_slices_on_one_core(kernels):
    first = msprof_py.advise(kernels("qwen-rope-layer/before_with_kv_slices.csv")).findings[0]
    assert first.code == "idle_cores" and first.saving_ns == pytest.approx(8 * 17.2 * US, rel=0.25)


def test_the_vendors_files_with_no_time_in_their_names(kernels, tmp_path):
    folder = kernels("renamed-csv")
    [finding] = (each for each in msprof_py.advise(folder).findings if each.code == "slow_access")
    assert "258.49 us" in finding.text and "6.2 GB/s" in finding.text
    kernels("swiglu-pair/decode-after")
    assert len(msprof_py.batch(tmp_path).projects) == 2


def test_msprof_analyzes_output_is_a_job(tmp_path):
    folder = copy_of(CORPUS / "ascend-exports/cluster_analysis_output", tmp_path)
    for ranks, expected in (("0-7", (75.51, 150.58, 67.71)), ("8-15", (79.89, 216.09, 85.69))):
        [job] = msprof_py.open(folder, ranks=ranks).jobs
        found = job.step.compute_ns, job.step.exposed_communication_ns, job.step.free_ns
        assert len(job.all_ranks) == 16 and found == pytest.approx([ms * 10**6 for ms in expected], rel=0.002)


def test_bus_bandwidths(tmp_path):
    hccl = msprof_py.query(copy_of(CORPUS / "reported/hccl-sizes", tmp_path), "SELECT bus_gbps FROM collective_times")
    assert [row["bus_gbps"] for row in hccl] == pytest.approx([87.5] * 3)
    send = msprof_py.advise(copy_of(CORPUS / "reported/send-bandwidth", tmp_path)).findings[0]
    assert send.evidence["types"][0]["bus_gbps"] == pytest.approx(100)


def test_kernels_that_differ_only_in_a_namespace_keep_it(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    page = str(msprof_py.summary(copy_of(CORPUS / "models/deepseek-train", tmp_path)))
    assert all(name in page for name in ("<m_grouped_fp8_ptp", "<fp8_dptp128c", "<fp8_ptp128c"))
