"""A server that marks no steps, as vllm-ascend does, from its CSV file alone."""

import csv

import pytest

import msprof_py

HEADER = "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Input Shapes", "Input Data Types"


def decode_step(tokens):
    norm = "AddRmsNorm", f"{tokens},2048;{tokens},2048;2048", 4
    layer = [
        norm,
        ("MatMulV2", f"{tokens},2048;5120,2048", 23),
        ("ScatterPaKvCache", f"{tokens},4,128", 4),
        ("FusedInferAttentionScore", f"{tokens},32,128", 44),
        ("MatMulV2", f"{tokens},4096;2048,4096", 24),
        norm,
        ("MoeGatingTopK", f"{tokens},128", 6),
        ("GroupedMatmul", f"{8 * tokens},2048;16,2048,1536", 160),
        ("SwiGlu", f"{8 * tokens},1536", 17),
        ("GroupedMatmul", f"{8 * tokens},768;16,768,2048", 80),
    ]
    head = [norm, ("MatMulV2", f"{tokens},2048;50000,2048", 170), ("ArgMaxV2", f"{tokens},50000", 9)]
    return [("GatherV2", f"50000,2048;{tokens}", 4), *layer * 6, *head]


def capture(folder, tokens):
    """In the first of its steps, one kernel of the first layer waits for 70 ms."""
    now, rows = 1000.25, []
    for at, (name, shapes, time) in enumerate(decode_step(tokens) * 8):
        time += 70_000 * (at == 8) + 0.5
        rows.append((name, name, "AI_CORE", now, time, shapes, ";".join(["DT_BF16"] * len(shapes.split(";")))))
        now += time + (200 if name == "ArgMaxV2" else 1)
    with (folder / "kernel_details.csv").open("w") as file:
        csv.writer(file).writerows([HEADER, *rows])
    return folder


@pytest.mark.parametrize(("tokens", "decodes"), [(12, True), (4096, False)])
def test_few_tokens_and_a_cache_are_decoding(tmp_path, tokens, decodes):
    texts = [each.text for each in msprof_py.advise(capture(tmp_path, tokens)).findings if each.code == "decode_bound"]
    assert ["reading the experts' weights" in text for text in texts] == [True] * decodes


def test_a_wait_in_the_warm_up_makes_no_layer_stand_out(tmp_path):
    [stage] = msprof_py.layers(capture(tmp_path, 12)).jobs[0].stages
    assert (stage.model.layers, stage.model.experts, stage.outliers) == (6, 16, [])
