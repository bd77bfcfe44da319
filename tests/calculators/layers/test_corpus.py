"""Real models against what their own module and autograd spans say, with less and less of the host on record."""

import gzip
import json

import pytest

import msprof_py
from tests.support import CORPUS, copy_of, needs_corpus, rows

pytestmark = [needs_corpus, pytest.mark.heavy]
EXPECTED = json.loads((CORPUS / "models/expected.json").read_text()) if CORPUS.is_dir() else {}
ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
KEEP = {
    "whole": lambda event: True,
    "no stacks": lambda event: event.get("cat") != "python_function",
    "no host": lambda event: event.get("cat") in ON_DEVICE or event.get("ph") == "M",
}


def write(events, trace, path):
    path.write_text(json.dumps(trace | {"traceEvents": events}))
    return msprof_py.parse(path).database


@pytest.mark.parametrize("name", EXPECTED)
def test_layers_passes_and_blocks(tmp_path, name):
    trace, expected = json.loads(gzip.decompress((CORPUS / name).read_bytes())), EXPECTED[name]
    events = trace["traceEvents"]
    launched = {event["args"].get("correlation") for event in events if str(event.get("cat")).startswith("cuda_")}
    for variant, keep in KEEP.items():
        if variant == "no host" and "layers" not in expected:
            continue
        database = write(list(filter(keep, events)), trace, tmp_path / f"{variant}.json")
        assert rows(database, "SELECT count(DISTINCT layer) FROM layer_breakdown") == [(expected.get("layers", 0),)], (
            variant
        )
        work = rows(
            database,
            """SELECT task_id, t.duration_ns, model_pass, block FROM kernels JOIN tasks t USING (id) UNION ALL
               SELECT t.task_id, t.duration_ns, model_pass, block FROM communication_ops o
               JOIN tasks t ON t.start_ns = o.start_ns AND t.category = 'communication' JOIN model_labels m
               ON m.id = (SELECT label_id FROM op_labels r WHERE r.id >= o.id ORDER BY r.id LIMIT 1)""",
        )
        work = [row for row in work if row[0] in launched]
        for column, key in ((2, "pass_ns"), (3, "block_ns")):
            found = {part: sum(row[1] for row in work if row[column] == part) for part in expected.get(key, {})}
            assert found == pytest.approx(expected.get(key, {}), abs=0.02 * sum(expected["pass_ns"].values())), variant


def test_a_pipeline_from_its_csv_files(tmp_path):
    job = copy_of(CORPUS / "ascend-exports/llm-4rank.tar.gz", tmp_path)
    found = msprof_py.query(job, "SELECT rank_id, layers, micro_batches FROM model_structure")
    assert [tuple(row.values()) for row in found] == [(0, 14, 2), (2, 14, 2)]
    sql = "SELECT sum(total_ns - communication_ns) AS ns FROM layer_breakdown WHERE block IN ('head', 'loss')"
    assert msprof_py.query(job, sql, ranks=2)[0]["ns"] == pytest.approx(178e6, rel=0.03)


def test_interleaved_chunks_with_annotations(tmp_path):
    database = msprof_py.parse(CORPUS / "models/deepseek-train/train.json.gz", tmp_path / "d.db").database
    sql = "SELECT model_pass, block, count(DISTINCT layer) FROM layer_breakdown GROUP BY 1, 2"
    *passes, norms = rows(database, sql)
    assert norms == ("recompute", "attention", 4)  # its paper says that it recomputes its norms
    assert passes == [(part, block, 4) for part in ("backward", "forward") for block in ("attention", "moe")]


def test_a_replayed_graph_gets_the_operators_of_its_capture(tmp_path):
    copy_of(CORPUS / "serving/sglang_decode/sglang_Qwen3-8B_decode.json.gz", tmp_path)
    copy_of(CORPUS / "models/sglang-graph-capture", tmp_path).rename(tmp_path / "capture_traces")
    [job] = msprof_py.layers(tmp_path).jobs
    [matmuls] = msprof_py.query(tmp_path, "SELECT sum(flops) AS flops FROM operator_efficiency WHERE kind = 'matmul'")
    assert job.stages[0].model.layers == 36 and matmuls["flops"] == pytest.approx(484.4e9, rel=0.001)
    assert (
        len(msprof_py.query(tmp_path, "SELECT 1 FROM kernels WHERE operator = 'aten::mm' AND input_shapes NOTNULL"))
        == 145
    )


def test_a_diffusion_pipeline_with_a_compiled_denoiser(tmp_path):
    """Stable Diffusion 3.5 Large has 38 layers with MLPs 9,728 wide. Only its text encoders have modules' spans."""
    database = msprof_py.parse(copy_of(CORPUS / "kineto/tl-xdit-sd35/profile_trace_rank_0.json.gz", tmp_path)).database
    wide = "FROM kernels WHERE operator LIKE 'aten::%mm' AND input_shapes LIKE '%,9728]%'"
    assert rows(database, f"SELECT DISTINCT block {wide}") == [("mlp",)]
    assert rows(database, f"SELECT count(DISTINCT layer), min(layer) {wide}") == [(38, 12 + 32 + 24)]
    [stage] = msprof_py.layers(database).jobs[0].stages
    assert (stage.model.hidden_size, stage.model.vocabulary, stage.outliers) == (2432, None, [])
