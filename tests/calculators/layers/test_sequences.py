"""Planted models, from the names of their kernels alone, and real ones that the rules were not made on."""

import random

import numpy as np
import pytest

import msprof_py
from msprof_py.calculators.layers.passes import passes_of
from msprof_py.calculators.layers.structure import structure_of
from msprof_py.vocabulary.model_parts import Block, Pass
from tests.parsers.chrome.traces import kernel, kineto, parsed
from tests.support import CAPTURES, copy_of, rows

FUSED = ["gemm", "flash_fwd", "gemm"], ["gemm"] * 2 + ["flash_bwd"] + ["gemm"] * 2
WRITTEN_OUT = (
    ["gemm", "gemm", "mul", "softmax", "gemm", "gemm"],
    ["gemm"] * 3 + ["transpose", "gemm", "softmax_backward", "gemm", "transpose"] + ["gemm"] * 3,
)
SHORT_CONVOLUTION = ["gemm", "mul", "conv1d", "gemm"], ["gemm"] * 2 + ["conv1d_backward", "mul"] + ["gemm"] * 2
MLP = ["gemm", "gelu", "gemm"], ["gemm"] * 2 + ["gelu_backward"] + ["gemm"] * 2


def stack(layers, *blocks, embedding="embedding", convolved=()):
    """The kernels of the forward and of the backward pass, each with its layer and block."""
    forward, backward = [(embedding, None, "embedding")], [(f"{embedding}_backward", None, "embedding")]
    for layer in layers:
        for block in (SHORT_CONVOLUTION, MLP) if layer in convolved else blocks:
            name = "mlp" if block is MLP else "attention"
            forward += [("layer_norm", layer, "norm"), *((each, layer, name) for each in block[0])]
            backward[:0] = [*((each, layer, name) for each in block[1]), ("layer_norm_backward", layer, "norm")]
    return [*forward, ("layer_norm", None, "norm")], [("layer_norm_backward", None, "norm"), *backward]


def micro_batch(*stacks):
    forward = [*(each for own, _ in stacks for each in own), ("gemm", None, "head"), ("nll_loss", None, "loss")]
    backward = [("nll_loss_backward", None, "loss"), *[("gemm", None, "head")] * 2]
    backward += [each for _, own in reversed(stacks) for each in own]
    return [(*each, "forward") for each in forward] + [(*each, "backward") for each in backward]


MODELS = {
    "decoder": (micro_batch(stack(range(5), FUSED, MLP)), 5, 1),
    "accumulation": (micro_batch(stack(range(4), FUSED, MLP)) * 3, 4, 3),
    "written-out attention": (micro_batch(stack(range(4), WRITTEN_OUT, MLP)), 4, 1),
    "patches": (micro_batch(stack(range(4), FUSED, MLP, embedding="conv2d")), 4, 1),
    "hybrid": (micro_batch(stack(range(7), FUSED, MLP, convolved=(0, 1, 3, 4, 6))) * 2, 7, 2),
    "hybrid, written out": (micro_batch(stack(range(6), WRITTEN_OUT, MLP, convolved=(1, 2, 4, 5))), 6, 1),
    "encoder and decoder": (micro_batch(stack(range(4), FUSED, MLP), stack(range(4, 8), FUSED, FUSED, MLP)), 8, 1),
}


@pytest.mark.parametrize(("step", "layers", "micro_batches"), MODELS.values(), ids=MODELS)
def test_a_planted_model(tmp_path, step, layers, micro_batches):
    planted = [*step, ("adam", None, "other", "optimizer")] * 5
    database = parsed(tmp_path, kineto([kernel(name, 10 * at, 9, at + 1) for at, (name, *_) in enumerate(planted)]))
    assert rows(database, "SELECT layers, micro_batches FROM model_structure") == [(layers, micro_batches)]
    found = rows(database, "SELECT name, layer, block, model_pass FROM kernels ORDER BY start_ns")
    middle = slice(2 * (len(step) + 1), 3 * (len(step) + 1))
    assert [each for each in found[middle] if each[2] in ("attention", "mlp")] == [
        each for each in planted[middle] if each[2] in ("attention", "mlp")
    ]
    assert found[middle][0] == planted[0]


@pytest.mark.parametrize("name", ["gpt2", "vit", "t5-recomputed"])
def test_each_pass_of_a_real_model_mirrors_its_forward_pass(tmp_path, name):
    database = msprof_py.parse(copy_of(CAPTURES / f"cpu-models/{name}.json.gz", tmp_path)).database
    assert rows(database, "SELECT layers, micro_batches FROM model_structure") == [(4, 1)]
    found = rows(
        database, "SELECT DISTINCT model_pass, layer, block FROM layer_breakdown WHERE block IN ('attention', 'mlp')"
    )
    assert ("4 layers in 2 networks" in str(msprof_py.layers(database))) == ("t5" in name)
    passes = ["forward", "backward", *(["recompute"] if "recomputed" in name else [])]
    assert set(found) == {
        (each, layer, block) for each in passes for layer in range(4) for block in ("attention", "mlp")
    }
    [(unlabelled,)] = rows(
        database,
        """SELECT total(total_ns * (block = 'other')) / sum(total_ns) FROM layer_breakdown
           WHERE model_pass != 'optimizer'""",
    )
    assert unlabelled < 0.03


def test_a_real_hybrid_whose_modules_name_only_its_attention_layers(tmp_path):
    database = msprof_py.parse(copy_of(CAPTURES / "cpu-models/jamba.json.gz", tmp_path)).database
    found = rows(database, "SELECT DISTINCT layer, block FROM layer_breakdown WHERE layer >= 0 AND block != 'norm'")
    assert sorted(found) == [
        (layer, block) for layer in range(6) for block in ("attention", "moe" if layer % 2 else "mlp")
    ]


@pytest.mark.parametrize(("kinds", "layers"), [("ccacca", {-1, 0, 1, 2, 3, 4, 5}), ("caccac", {-1})])
def test_a_hybrid_s_backward_pass_with_no_norms_has_all_its_layers_or_none(kinds, layers):
    forward = "e" + "".join({"c": "nmcm", "a": "nmmmam"}[kind] + "xnmrgvgx" for kind in kinds) + "nml"
    backward = "Lmm" + "".join("gVgRmmx" + {"c": "mmCmmx", "a": "mmAmmmmmmx"}[kind] for kind in kinds[::-1]) + "E"
    passes = np.repeat([Pass.FORWARD, Pass.BACKWARD], [len(forward), len(backward)])
    found = structure_of((forward + backward).encode(), passes, is_whole=True, is_interleaved=False)
    assert found[2:] == (6, 1, 1)
    assert set(found.layer[len(forward) :]) == layers


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_gets_one_label_for_each_kernel(seed):
    chance = random.Random(seed)
    for _ in range(400):
        alphabet = chance.choice(["mmmanxxv", "mmmaAnNxxxvVsSelLgrcfpzo", "mmxsSnf", "magrnx", "mmmmnnvvcxa"])
        letters = "".join(chance.choices(alphabet, k=chance.randint(1, 40)) * chance.randint(1, 3)).encode()
        flags = {"is_whole": chance.random() < 0.5, "is_interleaved": chance.random() < 0.2}
        found = structure_of(letters, passes_of(letters), **flags)
        assert len(found.layer) == len(found.block) == len(letters)
        assert found.layer.min() >= -1 and found.layer.max() < max(found.layers, 1), letters


LLAMA = "nmmmamxnmmvxmx"
JOINT, SINGLE = "nmnmnmnmnmmaxmnxmnmmvmnmmvm", "nmmnmnammvmx"
RESIDUAL, TRANSFORMER = "nvcvmxnvcx", "nmmmamxnmmmamxnmvxmx"
DELTA_RULE, NORMED_QUERIES = "nmmxnnmxmnvmxnmvmxm", "nmnmnmamxnmvmxm"
SEQUENCES = {
    "a delta rule in three layers of four": ("e" + (DELTA_RULE * 3 + NORMED_QUERIES) * 2 + "nm", (8, 1, 1), 8 * 3),
    "a fused delta rule": ("e" + ("nmaxamxnmvmxm" * 3 + NORMED_QUERIES) * 2 + "nm", (8, 1, 1), 8 * 3),
    "a hybrid, twice": (("e" + (LLAMA + DELTA_RULE * 2) * 2 + DELTA_RULE + "nmz") * 2, (7, 2, 1), 2 * 7 * 3),
    "attention and MLP side by side": ("e" + "nmmmammxxxxxxxmxx" * 6 + "nm", (6, 1, 1), 12),
    "a denoiser of two streams, three times": (("mvmmvmc" + JOINT * 5 + "nm") * 3, (5, 3, 1), 3 * 5 * 6),
    "two kinds of layer, and an image decoder": (
        ("mvmmvmmnmmnm" + JOINT * 4 + SINGLE * 9 + "nm") * 2 + "c" + "nvcnvcx" * 2 + "nmmmam" + "nvcnvcx" * 5,
        (14, 2, 2),
        2 * (4 * 6 + 9 * 2),
    ),
    "a U-Net, twice": (("mvmc" + (RESIDUAL + TRANSFORMER) * 5 + "nvc") * 2, (5, 2, 1), 2 * 5 * 2),
    "stages that merge patches": ("cn" + "nm".join([LLAMA * 2] * 3) + "nm", (6, 1, 1), 6 * 3),
    "a vision tower and its projector": ("ecn" + "nmmmamxnmvmx" * 4 + "nmvmx" + LLAMA * 6 + "nm", (10, 1, 2), 8 + 18),
    "two feed-forward blocks a layer": ("e" + "nmvmxnmmmamxnmvmx" * 5 + "nm", (5, 1, 1), 5 * 4 - 2),
    "layers that are not understood": ("e" + LLAMA * 2 + "nmmmamnmnmnmnm" * 6 + LLAMA + "nm", (9, 1, 1), 3 * 3),
}


@pytest.mark.parametrize(("letters", "counts", "in_mlps"), SEQUENCES.values(), ids=SEQUENCES)
def test_models_of_other_builds(letters, counts, in_mlps):
    """The letters are those of `roles`, after real captures. The counts are layers, micro-batches and networks."""
    codes = np.frombuffer(letters.encode(), np.uint8)
    found = structure_of(letters.encode(), np.full(len(codes), Pass.FORWARD), is_whole=True, is_interleaved=False)
    assert found[2:] == counts
    assert np.count_nonzero((codes == ord("m")) & (found.block == Block.MLP)) == in_mlps
    assert set(found.block[codes == ord("a")]) == {Block.ATTENTION}
    assert set(found.block[codes == ord("c")]) <= {Block.OTHER, Block.EMBEDDING}
