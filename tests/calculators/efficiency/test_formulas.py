"""Each formula against a count made by hand or by brute force."""

import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msprof_py.arrays import Frame
from msprof_py.calculators.efficiency import ascend_operators, formulas, torch_operators
from msprof_py.calculators.efficiency.tensors import Shapes


def one_row(**cells):
    return Frame({name: np.array([cell], object) for name, cell in cells.items()})


def ascend(op_type, inputs, outputs, types="FLOAT16", formats="ND", output_types=None, output_formats=None):
    def each(text, shapes):
        return text if ";" in text else ";".join([text] * (shapes.count(";") + 1))

    operators = one_row(
        name="op",
        op_type=op_type,
        input_shapes=inputs,
        output_shapes=outputs,
        input_data_types=each(types, inputs),
        input_formats=each(formats, inputs),
        output_data_types=each(output_types or types.split(";")[0], outputs),
        output_formats=each(output_formats or formats.split(";")[0], outputs),
    )
    return next(formulas.costs_of(ascend_operators.calls_of(operators), 1).rows())


def torch(name, *inputs, dtype="c10::BFloat16"):
    """A list is a tensor's shape, and anything else an argument."""
    attributes = {
        "Input type": [dtype if isinstance(each, list) else "Scalar" for each in inputs],
        "Concrete Inputs": ["" if isinstance(each, list) else str(each) for each in inputs],
    }
    shape = json.dumps([each if isinstance(each, list) else [] for each in inputs])
    kinds = one_row(name=name, shape=shape, attributes=json.dumps(attributes))
    return next(formulas.costs_of(torch_operators.calls_of(kinds), 1).rows())


@given(st.lists(st.lists(st.lists(st.integers(0, 2**31), max_size=4), min_size=1, max_size=4), min_size=1, max_size=6))
def test_shapes_are_read_back_from_both_notations(calls):
    for write in (json.dumps, lambda call: ";".join(",".join(map(str, shape)) for shape in call)):
        shapes = Shapes([write(call) for call in calls])
        for row, call in enumerate(calls):
            assert [[int(column[0]) for column in shape] for shape in shapes.columns(np.array([row]))] == call


@given(
    st.text("0123456789,;[] -\0aé\ud800", max_size=60), st.sampled_from(["MatMulV2", "Conv2D", "FlashAttentionScore"])
)
def test_any_text_gives_a_sound_count_or_none(text, op_type):
    cost = ascend(op_type, text, text)
    assert all(math.isnan(figure) or 0 < figure < 2**62 for figure in (cost.flops, cost.bytes))


@pytest.mark.parametrize("unset", ["-1", "4294967295", "9" * 30])
def test_a_dimension_that_is_not_known_gives_no_count(unset):
    cost = ascend("MatMul", f"{unset},64;64,32", f"{unset},32")
    assert math.isnan(cost.flops) and math.isnan(cost.bytes)


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "flops"),
    [
        ("MatMulV3", "4096,1024;4096,2048", "1024,2048", 2 * 1024 * 4096 * 2048),
        ("MatMulV2", "32,64;16,64;16", "32,16", 2 * 32 * 64 * 16 + 32 * 16),
        ("BatchMatMulV2", "3,5,32,64;3,5,64,16", "3,5,32,16", 15 * 2 * 32 * 64 * 16),
        ("BatchMatMulV2", "32,64;7,64,16", "7,32,16", 7 * 2 * 32 * 64 * 16),
        ("QuantBatchMatmulV3", "32,64;64,16;16", "32,16", 2 * 32 * 64 * 16),
        ("GroupedMatmul", "100,64;8,64,16;;8", "100,16", 2 * 100 * 64 * 16),
        ("GroupedMatmul", "100,64;100,16;8", "8,64,16", 2 * 100 * 64 * 16),
        ("GroupedMatmul", "10,64;30,64;64,16;64,16", "10,16;30,16", 2 * 40 * 64 * 16),
        ("AllGatherMatmul", "8,64;64,16", "32,16;32,64", 2 * 32 * 64 * 16),
        ("MatmulReduceScatter", "32,64;64,16", "8,16", 2 * 32 * 64 * 16),
        ("Conv2D", "2,3,8,8;4,3,3,3", "2,4,6,6", 2 * (2 * 4 * 6 * 6) * 27),
    ],
)
def test_ascend_products(op_type, inputs, outputs, flops):
    assert ascend(op_type, inputs, outputs).flops == flops


def test_folded_layouts_count_with_their_padding():
    tiled = ascend("MatMulV2", "9496,256,16,16;64,256,16,16", "64,9496,16,16", formats="FRACTAL_NZ")
    assert tiled.flops == 2 * 151936 * 4096 * 1024
    image, weights, result = "32,1,224,224,8", "121,4,16,8", "32,8,55,55,8"
    passes = [
        ascend("Conv2D", f"{image};{weights}", result, "FLOAT", "NC1HWC0;FRACTAL_Z"),
        ascend("Conv2DBackpropInput", f"4;{weights};{result}", image, "INT32;FLOAT;FLOAT", "ND;FRACTAL_Z;NC1HWC0"),
        ascend("Conv2DBackpropFilter", f"{image};4;{result}", weights, "FLOAT", "NC1HWC0", None, "FRACTAL_Z"),
    ]
    assert {(cost.flops, cost.data_type) for cost in passes} == {(2 * 32 * 64 * 55 * 55 * 11 * 11 * 8, "fp32")}


@pytest.mark.parametrize("layout", ["b,n,s,d", "b,s,n,d", "b,s,h", "s,b,h"])
def test_ascend_attention_in_each_layout_with_grouped_queries(layout):
    def shape(heads, length):
        sizes = {"b": 2, "n": heads, "s": length, "d": 64, "h": heads * 64}
        return ",".join(str(sizes[letter]) for letter in layout.split(","))

    query, key, statistics = shape(8, 100), shape(2, 300), "2,8,100,8"
    forward = ascend(
        "FlashAttentionScore", f"{query};{key};{key}", f"{statistics};{query}", output_types="FLOAT;FLOAT16"
    )
    types = "FLOAT16;" * 4 + "FLOAT"
    backward = ascend("FlashAttentionScoreGrad", f"{query};{key};{key};{query};{statistics}", query, types)
    assert forward.flops == 4 * 2 * 8 * 100 * 300 * 64 == backward.flops / 2.5
    assert forward.bytes == 2 * (2 * 2 * 8 * 100 * 64 + 2 * 2 * 2 * 300 * 64)
    assert forward.certainty == formulas.EXACT


def test_packed_sequences_give_no_count():
    packed = ascend("FlashAttentionScore", "900,8,64;900,8,64;900,8,64", "900,8,8", output_types="FLOAT")
    varlen = torch("aten::_flash_attention_forward", *[[900, 8, 64]] * 3, "", "", 300, 300, 0.0, True)
    assert math.isnan(packed.flops) and math.isnan(varlen.flops) and packed.kind == varlen.kind == "attention"


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "kind", "elements"),
    [
        ("Add", "8,16;16", "8,16", "elementwise", 272),
        ("AddRmsNorm", "8,16;8,16;16", "8,16", "norm", 400),
        ("Slice", "1000,16;2;2", "8,16", "copy", 256),
        ("Expand", "2,1,16", "2,6,16", "copy", 224),
        ("DSARandomNormal", "", "8,16", "random", 128),
        ("ZerosLike", "8,16", "8,16", "copy", 128),
        ("TransData", "8,16", "8,16", "conversion", 256),
        ("MyKernel", "8,16", "8", "other", 136),
    ],
)
def test_ascend_bytes(op_type, inputs, outputs, kind, elements):
    cost = ascend(op_type, inputs, outputs)
    assert (cost.kind, cost.bytes) == (kind, 2 * elements) and math.isnan(cost.flops)


@pytest.mark.parametrize("op_type", ["ScatterNdUpdate", "ReshapeAndCache", "PagedAttentionMaskNdKernel"])
def test_operators_that_touch_a_part_of_a_tensor_have_no_bytes(op_type):
    assert math.isnan(ascend(op_type, "100000,128;8,128", "100000,128").bytes)


def test_pytorch_products():
    with_bias = torch("aten::addmm", [512], [141, 512], [512, 512], 1, 1)
    assert (with_bias.flops, with_bias.bytes, with_bias.data_type) == (73_996_800, 814_080, "bf16")
    assert torch("aten::bmm", [3, 4, 5], [3, 5, 6]).flops == torch("aten::matmul", [3, 4, 5], [5, 6]).flops == 720
    assert torch("aten::linear", [3, 4, 5], [6, 5], [6]).flops == 720 + 72
    assert torch("aten::mv", [4, 5], [5]).flops == 40
    assert torch("aten::_grouped_mm", [100, 64], [8, 64, 16], [8]).flops == 2 * 100 * 64 * 16
    assert torch("aten::_scaled_mm", [16, 32], [32, 8], dtype="c10::Float8_e4m3fn").data_type == "fp8"
    assert torch("aten::add", [4, 1], [1, 5], 1, dtype="float").bytes == 4 * (4 + 5 + 20)


@pytest.mark.parametrize(("queries", "keys"), [(400, 400), (100, 400), (400, 100)])
def test_causal_attention_counts_the_scores_under_its_mask(queries, keys):
    def flops(name, shape, *arguments):
        return torch(name, shape(queries), shape(keys), shape(keys), *arguments).flops / (4 * 2 * 64)

    top_left, bottom_right = (np.tri(queries, keys, offset).sum() for offset in (0, keys - queries))
    heads_first = ("aten::_scaled_dot_product_efficient_attention", lambda length: [1, 2, length, 64], "", True, 0.0)
    assert flops(*heads_first, False) == queries * keys
    assert flops(*heads_first, True) == pytest.approx(top_left, rel=0.011)
    flash = flops("flash_attn::_flash_attn_forward", lambda length: [1, length, 2, 64], 0.0, 0.1, True)
    assert flash == pytest.approx(bottom_right, rel=0.011)
    assert flops("aten::_scaled_dot_product_flash_attention", heads_first[1], 0.0, True) == flash
    efficient = ("aten::_efficient_attention_forward", lambda length: [1, length, 2, 64], "")
    assert [flops(*efficient, "", "", "", "", 0.0, mask) for mask in (1, 2)] == [flops(*heads_first, True), flash]
    assert math.isnan(flops(*efficient, [9], [9], 90, 90, 0.0, 0))  # packed sequences of several lengths
    assert math.isnan(flops(*heads_first[:2]))  # an old trace does not say whether it is causal


@pytest.mark.parametrize(("queries", "keys"), [(900, 900), (100, 900)])
@pytest.mark.parametrize(("causal", "left", "right"), [(True, 200, -1), (False, 100, 150), (False, -1, -1)])
def test_a_sliding_window_counts_the_scores_inside_it(queries, keys, causal, left, right):
    ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    is_seen = ((ahead >= -left) | (left < 0)) & (ahead <= (0 if causal else right if right >= 0 else keys))
    tensors = [[1, length, 2, 64] for length in (queries, keys, keys)]
    cost = torch("flash_attn::_flash_attn_forward", *tensors, 0.0, 0.1, causal, left, right)
    assert cost.flops == pytest.approx(4 * 2 * 64 * is_seen.sum(), rel=0.01)


def test_packed_sequences_are_counted_where_their_lengths_follow():
    def varlen(sequences, longest):
        starts = [sequences + 1]
        return torch("flash_attn::_flash_attn_varlen_forward", *[[900, 8, 64]] * 3, starts, starts, longest, longest,
                     0.0, 0.1, False).flops  # fmt: skip

    assert varlen(3, 300) == 3 * 4 * 8 * 64 * 300**2 and varlen(1, 2048) == 4 * 8 * 64 * 900**2
    assert math.isnan(varlen(3, 500))
    lone, several = (
        ascend("FlashAttentionScore", "900,8,64;" * 3 + lengths, "900,8,8", "FLOAT16;" * 3 + "INT64;INT64")
        for lengths in ("1;1", "3;3")
    )
    assert lone.flops == varlen(1, 900) and math.isnan(several.flops)


def test_a_depthwise_filter_counts_without_its_padding():
    image, flops = "8,16,56,56,16", 2 * 8 * 256 * 56 * 56 * 3 * 3
    for op_type in ("Conv2D", "DepthwiseConv2D"):
        assert ascend(op_type, f"{image};144,1,16,16", image, formats="NC1HWC0;FRACTAL_Z").flops == flops


def test_a_grouped_matmul_reads_no_more_experts_than_it_has_rows():
    expected = 2 * (8 * 64 + 8 * 64 * 16 + 8 * 16)
    assert ascend("GroupedMatmul", "8,64;128,64,16", "8,16").bytes == expected
    assert torch("aten::_scaled_grouped_mm_v2", [8, 64], [128, 64, 16]).bytes == expected


def test_grouped_filters_and_packed_elements():
    image = "8,16,56,56,16"  # 256 channels in 4 groups
    assert ascend("Conv2D", f"{image};144,4,16,16", image, formats="NC1HWC0;FRACTAL_Z").flops == (
        2 * 8 * 256 * 56 * 56 * 64 * 3 * 3
    )
    assert torch("aten::_scaled_mm", [8, 16], [16, 4], dtype="c10::Float4_e2m1fn_x2").flops == 2 * 8 * 32 * 4


@pytest.mark.parametrize(("stride", "padding", "dilation"), list(itertools.product((1, 2, 3), (0, 2), (1, 2))))
def test_convolution_counts_each_window(stride, padding, dilation):
    windows = sum(start + 2 * dilation < 17 + padding for start in range(-padding, 17, stride))
    arguments = ((stride,), (padding,), (dilation,), False, (0,), 2)
    flops = 2 * (5 * 8 * windows**2) * (3 * 3 * 3)
    assert torch("aten::convolution", [5, 6, 17, 17], [8, 3, 3, 3], "", *arguments).flops == flops
    result = [5, 8, windows, windows]
    for wanted, passes in (((True, True, False), 2), ((True, False, False), 1)):
        backward = torch("aten::convolution_backward", result, [5, 6, 17, 17], [8, 3, 3, 3], "", *arguments, wanted)
        assert backward.flops == passes * flops
    assert torch("aten::convolution", result, [8, 3, 3, 3], "", *arguments[:3], True, (0,), 2).flops == flops


def test_kernels_without_shapes_get_a_kind_from_their_names():
    kinds = {
        "sm80_xmma_fprop_implicit_gemm_tf32": "convolution",
        "Cijk_Alik_Bljk_BBS": "matmul",
        "void fbgemm_gpu::permute_kernel<int>": "other",
        "triton_poi_fused__scaled_dot_product_flash_attention_0": "elementwise",
        "İİİİ_flash_fwd": "attention",
        "MatMulV3": "matmul",
    }
    assert ascend_operators.OPERATORS.kinds(np.array(list(kinds), object)).tolist() == list(kinds.values())
