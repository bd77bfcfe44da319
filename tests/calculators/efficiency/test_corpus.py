"""FLOPs of real captures, against TraceLens, PyTorch's own counter and the cube's counters."""

import csv
import gzip
import tarfile
from collections import Counter

import pytest

import msprof_py
from msprof_py.analyses.efficiency import efficiency
from tests.support import CORPUS, MEASURED, needs_corpus, rows

FLOPS = CORPUS / "flops"
SHEETS = {
    "GEMM": "kind = 'matmul'",
    "SDPA_fwd": "kind = 'attention'",
    "CONV_fwd": "name = 'aten::convolution'",
    "CONV_bwd": "name = 'aten::convolution_backward'",
}


def parse(source, folder):
    """Every capture that is parsed here is also held against its peak."""
    database = msprof_py.parse(source, folder / f"{source.name}.db", workers=1).database
    with_peaks = "operator_efficiency e JOIN device_peaks p USING (device_id, data_type)"
    assert rows(database, f"SELECT name FROM {with_peaks} WHERE e.tflops > p.tflops") == []
    return database


@needs_corpus
@pytest.mark.parametrize("case", ["kineto/tl-h100-bert", "kineto/tl-xdit-sd35", "flops/mi300-resnet-train"])
def test_flops_and_bytes_match_tracelens(case, tmp_path):
    database = parse(next((CORPUS / case).glob("*.json.gz")), tmp_path)
    sheets = [path for path in (FLOPS / case.split("/")[1]).glob("*.csv") if path.stem in SHEETS]
    assert len(sheets) >= 2
    for sheet in sheets:
        theirs = list(csv.DictReader(sheet.read_text().splitlines()))
        totals = [
            sum(int(row["name_count"]) * (float(row[column]) if column else 1) for row in theirs)
            for column in (None, "GFLOPS_first", "Data Moved (MB)_first")
        ]
        sql = "SELECT sum(count), sum(flops) / 1e9, sum(bytes) / 1048576.0 FROM operator_efficiency WHERE flops AND "
        assert list(rows(database, sql + SHEETS[sheet.stem])[0]) == pytest.approx(totals, rel=0.01), sheet.name


@pytest.mark.parametrize("name", ["before", "after"])
@pytest.mark.parametrize("case", ["precision", "alignment", "healthy"])
def test_flops_match_pytorchs_own_count(mended, case, name):
    theirs, database = MEASURED[case][name]["flops_by_operator"], mended(case, name)
    ours = dict(rows(database, "SELECT name, sum(flops) / 6.0 FROM operator_efficiency WHERE flops GROUP BY 1"))
    # PyTorch takes the attention, which is causal, as full.
    expected = {name.replace(".", "::"): flops / (2 if "attention" in name else 1) for name, flops in theirs.items()}
    assert ours == pytest.approx(expected, rel=0.01)
    assert rows(database, "SELECT count(*) FROM operator_efficiency WHERE flops AND peak_share IS NULL") == [(0,)]


@needs_corpus
@pytest.mark.parametrize(("rank", "mfu"), [(0, 0.080), (2, 0.115)])
def test_a_real_llm_step_matches_its_shapes_and_stays_under_its_counters(tmp_path, rank, mfu):
    with tarfile.open(CORPUS / "ascend-exports" / "llm-4rank.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    database = parse(tmp_path / "llm-4rank" / f"rank_{rank}_ascend_pt", tmp_path)
    from_shapes, from_counter = Counter(), Counter()
    for row in csv.DictReader((FLOPS / "llm-4rank.csv").read_text().splitlines()):
        if row["rank"] == str(rank):
            key = row["type"], row["input_shapes"], row["output_shapes"]
            from_shapes[key] += int(row["flops_from_shapes"])
            from_counter[key] += int(row["flops_from_counter"])
    sql = "SELECT name, input_shapes, output_shapes, flops FROM operator_efficiency WHERE flops"
    ours = {row[:3]: row[3] for row in rows(database, sql)}
    assert ours == from_shapes and all(flops <= from_counter[key] for key, flops in ours.items())
    assert rows(database, "SELECT round(mfu, 3) FROM step_efficiency") == [(mfu,)]
    assert efficiency(database).jobs[0].peaks.tflops == {"bf16": pytest.approx(270.3, abs=0.05)}


@needs_corpus
def test_products_are_within_9_percent_of_the_cubes_own_count(tmp_path):
    source, counted = FLOPS / "cube-fops" / "kernel_details.csv.gz", Counter()
    for row in csv.DictReader(gzip.decompress(source.read_bytes()).decode().splitlines()):
        if "MatMul" in row["Type"]:
            counted[row["Input Shapes"].strip('"')] += float(row["aic_cube_fops"])
    sql = "SELECT input_shapes, flops, count FROM operator_efficiency WHERE kind = 'matmul' AND basis = 'shapes'"
    ours = rows(parse(source, tmp_path), sql)
    assert sum(count for *_, count in ours) == 13
    assert all(1 <= counted[shapes] / flops <= 1.09 for shapes, flops, _ in ours)


@needs_corpus
def test_a_database_without_a_core_count_gets_its_peaks_from_the_counters(tmp_path):
    database = parse(CORPUS / "torch-npu" / "db-2rank" / "rank0_ascend_pt", tmp_path)
    assert rows(database, "SELECT cube_cores, vector_cores, core_mhz FROM device_limits") == [(24, 48, 1800)]
    types = rows(database, "SELECT DISTINCT kind, data_type FROM operator_efficiency WHERE flops ORDER BY 1")
    assert types == [("convolution", "hf32"), ("matmul", "fp32")]
    assert rows(database, "SELECT count(*), count(mte2_ratio) FROM kernels WHERE op_type = 'TransData'") == [(57, 57)]


@needs_corpus
@pytest.mark.parametrize(
    ("case", "bound"),
    [("pypto-add", "scalar"), ("ascendc-matmul-small", "scalar"), ("torch-div", "vector"), ("eye-2025", None)],
)
def test_real_kernels_have_the_right_bound(tmp_path, case, bound):
    database = parse(next((CORPUS / "ascend" / f"910b-{case}").glob("PROF_*")), tmp_path)
    assert rows(database, "SELECT bound FROM operator_efficiency WHERE core != 'ai_cpu'") == [(bound,)]
