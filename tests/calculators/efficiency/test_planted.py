"""The views and the command, on dumps and traces whose figures are known."""

import json

import numpy as np
import pytest

import msprof_py
from msprof_py.analyses.efficiency import efficiency
from msprof_py.store.schema import common
from msprof_py.vocabulary.errors import UsageError
from tests.parsers.chrome.traces import host, kernel, kineto, launch, parsed
from tests.planted_kernels import CYCLES_PER_NS, PEAK_TFLOPS, cube, matmul, planted, vector
from tests.support import plant_tasks, planted_database, rows, run

TENSOR = (4096, 4096)
HEADS, STATISTICS = (1, 16, 4096, 128), (1, 16, 4096, 8)
FULL_ATTENTION = 4 * 16 * 4096 * 4096 * 128
H100 = {"id": 1, "name": "NVIDIA H100 80GB HBM3", "numSms": 132, "computeMajor": 9, "computeMinor": 0}


def masked_attention(us, share_computed):
    mac = share_computed * FULL_ATTENTION / 8192 / (us * 1000 * CYCLES_PER_NS * 24)
    types = (*["FLOAT16"] * 3, "BOOL", "FLOAT", "FLOAT16")
    return cube("FlashAttentionScore", (*[HEADS] * 3, (2048, 2048)), (STATISTICS, HEADS), us, types=types, mac=mac)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    kernels = [
        matmul(4096, 4096, 4096, 0.5, mac=0.55, mte2=0.95),
        matmul(2048, 4096, 4096, 0.2, types=("FLOAT",), mac=0.95, mte2=0.99),
        vector("Add", (TENSOR, TENSOR), (TENSOR,), 100, blocks=12, vec=0.2, mte3=0.9),
        vector("Loop", (TENSOR,), (TENSOR,), 400, vec=0.2, scalar=0.98),
        vector("Lazy", (TENSOR,), (TENSOR,), 50, vec=0.3, scalar=0.4, mte2=0.5),
    ]
    return planted(tmp_path_factory.mktemp("dump"), kernels)


def test_each_operator_has_its_share_its_bound_and_its_cores(database):
    sql = "SELECT name, data_type, count, round(peak_share, 2), bound, cores FROM operator_efficiency ORDER BY 1, 2"
    assert rows(database, sql) == [
        ("Add", "fp16", 3, None, "mte3", 12),
        ("Lazy", "fp16", 3, None, "none", 48),
        ("Loop", "fp16", 3, None, "scalar", 48),
        ("MatMulV2", "fp16", 3, 0.5, "mte2", 24),
        ("MatMulV2", "fp32", 3, 0.8, "cube", 24),  # a quarter of the fp16 peak
    ]
    assert rows(database, "SELECT flops, bytes FROM operator_efficiency WHERE name = 'Add'") == [(None, 18 * 4096**2)]


def test_mfu_is_the_time_at_each_types_peak_over_the_period(database):
    flops = 2 * 4096**3
    at_peak_ns = (flops + 4 * flops / 2) / PEAK_TFLOPS / 1000
    steps = rows(database, "SELECT index_id, flops, mfu * period_ns, unknown_share FROM step_efficiency")
    assert steps == [(index, 1.5 * flops, pytest.approx(at_peak_ns), 0) for index in (1, 2, 3)]


def test_headroom_is_the_time_above_a_reachable_rate(database):
    found = {row.name + row.data_type: row for row in efficiency(database, steps=2, peak_bandwidth=2000).operators}
    product, add = found["MatMulV2fp16"], found["Addfp16"]
    assert product.count == 1 and product.saving_ns == pytest.approx(product.total_ns * (1 - 0.5 / 0.8), rel=1e-3)
    assert add.saving_ns == pytest.approx(100_000 - 6 * 4096**2 / 1700, rel=1e-3)
    assert add.bandwidth_share == pytest.approx(6 * 4096**2 / 100_000 / 2000, rel=1e-3)
    assert found["Loopfp16"].saving_ns == pytest.approx(400_000 * (1 - 0.2 / 0.8), rel=0.01)


def test_a_given_peak_scales_every_type_and_one_that_is_too_low_gives_no_share(database):
    [stored], [doubled] = (efficiency(database, peak_tflops=peak).jobs for peak in (None, 2 * PEAK_TFLOPS))
    assert doubled.utilisation.mfu == pytest.approx(stored.utilisation.mfu / 2)
    too_low = efficiency(database, peak_tflops=1)
    assert {row.peak_share for row in too_low.operators} == {None} and "faster than the peak" in str(too_low)
    for value in (0, -1, float("nan"), float("inf")):
        with pytest.raises(UsageError, match="--peak-bandwidth must be a number above 0"):
            efficiency(database, peak_bandwidth=value)


def test_the_command_prints_json(database):
    [job] = json.loads(run("efficiency", database, "--top", 1, "--peak-tflops", 1000, "--json").stdout)["jobs"]
    assert job["peaks"]["tflops"] == {"fp16": 1000, "fp32": 250} and len(job["operators"]) == 1


def test_the_kernels_view_has_the_step_and_the_ratios_of_task_metrics(database):
    wide = rows(database, "SELECT id, index_id, input_shapes, scalar_ratio FROM kernels WHERE op_type = 'Loop'")
    assert [row[1:3] for row in wide] == [(step, "4096,4096") for step in (1, 2, 3)]
    long = dict(rows(database, "SELECT task, value FROM task_metrics WHERE metric = 'aiv_scalar_ratio'"))
    assert [row[3] for row in wide] == pytest.approx([long[row[0]] for row in wide]) == [pytest.approx(0.98)] * 3


@pytest.mark.parametrize(
    ("computed", "counted", "basis"), [(1.1, 1, "shapes"), (0.56, 0.5, "causal"), (0.2, 0.2, "counter")]
)
def test_the_cube_counter_settles_a_mask(tmp_path, computed, counted, basis):
    database = planted(tmp_path, [masked_attention(900, computed)], steps=1)
    found = rows(database, "SELECT flops, basis FROM operator_efficiency")
    assert found == [(pytest.approx(counted * FULL_ATTENTION, rel=1e-3), basis)]


def test_a_mask_without_counters_gives_no_count_and_no_mfu(tmp_path):
    database = planted(tmp_path, [masked_attention(900, 0), matmul(1024, 1024, 1024)], steps=1)
    assert rows(database, "SELECT flops FROM operator_efficiency WHERE kind = 'attention'") == [(None,)]
    assert rows(database, "SELECT mfu, round(unknown_share, 2) FROM step_efficiency") == [(None, 0.99)]
    assert "There is no MFU" in str(efficiency(database))


def test_every_launch_may_have_shapes_of_its_own(tmp_path):
    database = planted(tmp_path, [vector("Add", ((8, 4), (8, 4)), ((8, 4),), 5)], steps=4, dynamic_shapes=True)
    found = rows(database, "SELECT input_shapes, bytes FROM operator_efficiency")
    assert len(found) == 4 and all(moved == 24 * int(shapes.split(",")[0]) for shapes, moved in found)


def test_a_mark_counts_once_for_the_longest_kernel_in_its_range(tmp_path):
    def plant(out):
        mark = out.intern(common.span_kinds, name="5000000-npu_attention", layer="model", kind="mstx", item="mfu_flops")
        call = out.intern(common.span_kinds, name="launch", layer="library", kind="node")
        edges = {"start_ns": [0, 10, 30, 200], "end_ns": [100, 20, 40, 210]}
        spans = out.write(common.span_records, thread_id=1, kind_id=[mark, call, call, call], **edges)
        plant_tasks(out, "compute", [(1000, 1100)], name="Cast", span_id=spans[1])
        plant_tasks(out, "compute", [(2000, 3000), (4000, 9000)], name="Attention", span_id=np.array(spans[2:]))

    database = planted_database(tmp_path / "marks.db", plant)
    found = rows(database, "SELECT name, total_ns, flops, basis FROM operator_efficiency ORDER BY 2")
    assert found == [("Cast", 100, None, None), ("Attention", 1000, 5_000_000, "mark"), ("Attention", 5000, None, None)]


def nested_product(name="sm90_gemm", dtype="c10::BFloat16"):
    def operator(name, ts, dur, *shapes):
        return host(name, ts, dur, args={"Input Dims": list(shapes), "Input type": [dtype] * len(shapes)})

    matrix = list(TENSOR)
    return [
        operator("aten::linear", 0, 50, matrix, matrix, [4096]),
        operator("aten::addmm", 1, 40, [4096], matrix, matrix),
        operator("aten::copy_", 2, 10, matrix, matrix),
        *(launch(ts, ts) for ts in (3, 20, 30)),
        *(kernel("copy", 100, 20, 3), kernel(name, 120, 4000, 20), kernel("splitKreduce", 4120, 80, 30)),
    ]


@pytest.mark.parametrize("tasks_at_a_time", [1, 1000])
def test_nested_operators_and_several_kernels_count_once(tmp_path, monkeypatch, tasks_at_a_time):
    monkeypatch.setattr("msprof_py.calculators.efficiency.kernels.TASKS_AT_A_TIME", tasks_at_a_time)
    database = parsed(tmp_path, kineto(nested_product(), deviceProperties=[H100]), workers=1)
    flops = 2 * 4096**3 + 4096**2
    found = rows(database, "SELECT name, count, total_ns, flops, peak_share FROM operator_efficiency")
    assert found == [("aten::addmm", 1, 4_100_000, flops, pytest.approx(flops / 4.1e6 / 989e3))]
    assert rows(database, "SELECT operator, mac_ratio FROM kernels WHERE name = 'copy'") == [("aten::copy_", None)]


@pytest.mark.parametrize(
    ("name", "data_type"), [("ampere_sgemm_nn", "fp32"), ("sm90_xmma_gemm_f32f32_tf32f32", "tf32")]
)
def test_a_kernels_name_tells_tf32_from_fp32(tmp_path, name, data_type):
    database = parsed(tmp_path, kineto(nested_product(name, "float"), deviceProperties=[H100]))
    assert rows(database, "SELECT data_type FROM operator_efficiency") == [(data_type,)]


def test_an_unknown_chip_has_rates_and_no_share_until_its_peak_is_given(tmp_path):
    database = parsed(tmp_path, kineto(nested_product(), deviceProperties=[H100 | {"name": "NVIDIA Next"}]))
    assert rows(database, "SELECT round(tflops), peak_share, bound FROM operator_efficiency") == [(34, None, None)]
    assert "--peak-tflops" in str(efficiency(database))
    assert efficiency(database, peak_tflops=100).operators[0].peak_share == pytest.approx(0.335, abs=1e-3)
    given = msprof_py.parse(tmp_path / "trace.json", peak_tflops=100).database
    assert rows(given, "SELECT round(peak_share, 3), bound FROM operator_efficiency") == [(0.335, "compute")]
