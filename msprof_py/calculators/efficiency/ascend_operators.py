"""The FLOPs and bytes of CANN's operators, whose inputs and outputs are recorded but whose arguments are not."""

import math
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, pack, split_by
from msprof_py.calculators.efficiency import formulas
from msprof_py.calculators.efficiency.formulas import Call, Cost, Operator, bytes_of, every_tensor
from msprof_py.calculators.efficiency.tensors import Shapes, Tensor, alike, known, tensors_of
from msprof_py.store.schema.shapes import DIMENSIONS, TENSOR_COLUMNS

COLUMNS = ("name", "op_type", *TENSOR_COLUMNS)
_STATISTICS_WIDTH = 8
"""Attention keeps its softmax statistics as B, N, S, 8, whatever the layout of its inputs."""


def product(call: Call, has_bias: bool = False) -> Cost:
    """Transposes are not recorded, but each element of A meets each column of the output either way."""
    (a, b, *rest), out = call.inputs, call.outputs[0]
    flops = 2 * a.size * out.shape[-1] * np.maximum(np.minimum(b.batch, out.batch) / a.batch, 1)
    return every_tensor(call)._replace(flops=flops + (out.size if has_bias and rest and rest[0].stored else 0))


def gathered_product(call: Call) -> Cost:
    """A is this rank's share of the rows, and the output has all of them."""
    return every_tensor(call)._replace(flops=2 * call.outputs[0].size * call.inputs[0].shape[-1])


def grouped_product(call: Call) -> Cost:
    """Which rows belong to a group is in a tensor, so some may be padding that is never multiplied."""
    pairs = list(zip(call.inputs, call.outputs, strict=False))
    a, out = pairs[0]
    has_every_row = (len(out.shape) > len(a.shape)) | (a.shape[0] == out.shape[0]) | (a.shape[-1] == out.shape[0])
    flops = np.where(has_every_row, sum(2 * a.size * out.shape[-1] for a, out in pairs), np.nan)
    unread = formulas.unread_weights(a.shape[0], call.inputs[1]) if len(a.shape) == len(out.shape) == 2 else 0
    return Cost(flops, every_tensor(call).bytes - unread, certainty=formulas.AT_MOST)


def attention(call: Call, is_backward: bool) -> Cost:
    query, key, value, *rest = call.inputs
    moved = formulas.attention_bytes(query, key, value, is_backward)
    candidates = [tensor for tensor in (rest[1:] if is_backward else call.outputs) if tensor.data_type == "fp32"]
    statistics = next((t.shape for t in candidates if len(t.shape) == 4 and t.shape[3][0] == _STATISTICS_WIDTH), None)
    if statistics is None:  # the TND layout. The sequences' lengths are in tensors, so only a lone one is known
        sequences = [tensor.size for tensor in rest if tensor.data_type == "int64" and len(tensor.shape) == 1]
        if not sequences or len(query.shape) != 3:
            return Cost(bytes=moved)
        queries, keys = query.shape[0], np.where(np.max(sequences, axis=0) == 1, key.shape[0], np.nan)
    elif len(key.shape) == 3:  # BSH or SBH
        batch, _, queries, _ = statistics
        keys = key.shape[0] * key.shape[1] / batch
    else:
        _, heads, queries, _ = statistics
        keys = np.where((query.shape[1] == heads) & (query.shape[2] == queries), key.shape[2], key.shape[1])
    is_masked = any(len(tensor.shape) > 1 and tensor.data_type in ("bool", "int8") for tensor in rest)
    certainty = is_masked * np.where(queries == keys, formulas.FULL_OR_CAUSAL, formulas.UNDER_A_MASK)
    return Cost(formulas.attention_flops(query, key, value, keys, is_backward), moved, certainty=certainty)


def convolution(call: Call, weights: int, result: int, taps: Callable[[Tensor, Tensor], Any]) -> Cost:
    """The positions, among inputs and outputs, of the filter and of the forward pass's output or its gradient."""
    tensors = (*call.inputs, *call.outputs)
    cost = every_tensor(call)._replace(data_type=tensors[result].data_type)
    return cost._replace(flops=2 * tensors[result].size * taps(tensors[weights], tensors[result]))


def _taps(weights: Tensor, result: Tensor) -> Any:
    """How many values of a filter go into one output value.

    FRACTAL_Z pads the input channels to a whole tile, and does not show how many are real. It lays groups of fewer
    than 16 channels along the diagonal of one tile. Those are taken as depthwise, which is the least that they can be.
    """
    if "FRACTAL_Z" in weights.layout or "FRAC_Z" in weights.layout:
        # The filter of a grouped convolution stacks blocks of groups, each for as many channels as it has columns.
        blocks = np.ceil(_channels(result) / (weights.shape[1] * weights.shape[2]))
        is_depthwise = (blocks > 1) & (weights.shape[1] == 1)
        return weights.shape[0] * weights.shape[-1] / blocks / np.where(is_depthwise, weights.shape[2], 1)
    return math.prod(weights.shape[:-1] if weights.layout.rstrip("_").endswith("CN") else weights.shape[1:])


def _depthwise_taps(weights: Tensor, result: Tensor) -> Any:
    is_diagonal = "FRAC" in weights.layout or "CoC0" in weights.layout
    return weights.size / _channels(result) / (weights.shape[-2] if is_diagonal else 1)


def _channels(image: Tensor) -> Array:
    if "C0" in image.layout:  # NC1HWC0 or NDC1HWC0
        return image.shape[-4] * image.shape[-1]
    return image.shape[-1 if image.layout.endswith("C") else 1]


def update_in_place(call: Call, tensors: int) -> Cost:
    """An optimizer rewrites its first inputs, and does not always list them as outputs."""
    return Cost(bytes=bytes_of(call.inputs) + bytes_of(call.inputs[:tensors]))


_ELEMENTWISE = (
    "Abs|Add|AddN|Adds|AddV2|Addcdiv|Addcmul|Axpy|AxpyV2|BiasAdd|ClipByValue(V2)?|Cos|Div|DropOutDoMask(V3)?|Equal|Erf|"
    "Exp|Foreach(?!Norm).*|(Fast)?Gelu(V2)?(Grad)?(V2)?|GeGlu.*|Greater(Equal)?|(Leaky)?Relu(V2|6)?(Grad)?|Lerp|Less(Equal)?|"
    "Log|Logical(And|Not|Or)|MaskedFill|Maximum|Minimum|Muls?|Neg|NotEqual|Pows?|RealDiv|Reciprocal|Rotary.*|Rsqrt|"
    "Select(V2)?|Sigmoid(Grad)?|Silu(Grad)?|Sin|Sqrt|Square|Sub|SwiGlu(Grad)?|Swish(Grad)?|Tanh(Grad)?"
)
OPERATORS = formulas.Table(
    Operator(r"(Batch)?MatMul(V\d)?", "matmul", partial(product, has_bias=True)),
    Operator(r"Gemm(V\d)?|(Weight)?QuantBatchMat[mM]ul(V\d)?", "matmul", product),
    Operator(r"GroupedMatmul(V\d|Add)?", "matmul", grouped_product),
    Operator(r"Matmul(AllReduce|ReduceScatter)(V\d)?", "matmul_collective", product),
    Operator(r"AllGatherMatmul(V\d)?", "matmul_collective", gathered_product),
    Operator(r"All(to|Gather)\w*Mat[mM]ul\w*|(Grouped|Batch)?Mat[mM]ul\w*All\w+", "matmul_collective"),
    Operator(r"FlashAttentionScore", "attention", partial(attention, is_backward=False)),
    Operator(r"FlashAttentionScoreGrad", "attention", partial(attention, is_backward=True)),
    *(
        Operator(rf"{name}{part}(V\d)?", "convolution", partial(convolution, weights=weights, result=result, taps=taps))
        for name, taps in (("Conv[23]D", _taps), ("DepthwiseConv2D", _depthwise_taps))
        for part, weights, result in (("", 1, -1), ("BackpropInput", 1, 2), ("BackpropFilter", -1, -2))
    ),
    Operator(r"DSA[A-Z]\w+|(Stateless)?(Random[A-Z]\w*|DropOutGenMask\w*)", "random", every_tensor),
    Operator(r"TransData|Cast|Transpose(D)?", "conversion", every_tensor),
    Operator(r"TensorMove|Concat(V2)?D?|Pack|Split(V)?D?|Pad(V\d)?D?|BroadcastTo|Expand|Tile", "copy", every_tensor),
    Operator(
        r"(Strided)?Slice(V\d|D)?|Gather(V\d|Elements|Nd)?|Index|AsStrided",
        "copy",
        lambda call: Cost(bytes=2 * bytes_of(call.outputs)),
    ),
    Operator(r"(Zeros|Ones)Like|Fill(s|D)?|MemSet", "copy", lambda call: Cost(bytes=bytes_of(call.outputs))),
    Operator(r"ApplyAdam.*", "elementwise", partial(update_in_place, tensors=3)),
    Operator(_ELEMENTWISE, "elementwise", every_tensor),
    Operator(r"Reduce\w+|LpNorm.*|Arg(Max|Min).*|ForeachNorm", "reduction", every_tensor),
    Operator(r"(Batch|Group)Norm.*|BN(Training|Infer).*", "norm", every_tensor),
    # These touch only a part of their inputs.
    Operator(r"(?=[A-Z])\w*(Scatter|Cache|IndexPut|Embedding|ViewCopy)\w*", "other"),
    otherwise=every_tensor,
)


def type_of(name: str) -> str:
    """Level 0 records no type, but names end in it: `aclnnDiv_RealDivAiCore_RealDiv`, `Default/net/Conv2D-op12`."""
    if name.startswith(("Default/", "Gradients/")):
        return re.sub(r"-op\d+.*", "", name.rpartition("/")[2])
    return name.rpartition("_")[2] if name.startswith("aclnn") else name


def calls_of(operators: Frame) -> formulas.Alike:
    """Rows of `operators` (with the COLUMNS) that are alike."""
    inputs, outputs = Shapes(operators.input_shapes.tolist()), Shapes(operators.output_shapes.tolist())
    entries = OPERATORS.look_up(types_of(operators), type_of)
    texts = (operators[f"{side}_{what}"].tolist() for side in ("input", "output") for what in ("data_types", "formats"))
    for key, rows in alike(entries.tolist(), *texts, inputs.outlines, outputs.outlines):
        lists = [(text or "").split(";") for text in key[1:5]]
        call = Call(tensors_of(inputs.columns(rows), *lists[:2]), tensors_of(outputs.columns(rows), *lists[2:]))
        yield OPERATORS.entries[key[0]], rows, call


def calls_by_outline(operators: Frame, outlines: Frame, dimensions: Frame) -> formulas.Alike:
    """As `calls_of`, for the operators that have a row of `outlines` as their `outline`. Each has its `dimensions`."""
    chosen = np.flatnonzero(operators.outline != NULL)
    entries = OPERATORS.look_up(types_of(operators.only("name", "op_type").take(chosen)), type_of)
    for alike_ones in split_by(pack([entries, operators.outline[chosen]])):
        rows, sides = chosen[alike_ones], []
        outline = outlines.take(operators.outline[rows[0]])
        for side, names in DIMENSIONS.items():
            pattern, types, formats = (str(outline[name] or "") for name in TENSOR_COLUMNS if name.startswith(side))
            sizes = (known(dimensions[name][rows]) for name in names)
            shapes = [tuple(islice(sizes, tensor.count("%d"))) for tensor in pattern.split(";")]
            sides.append(tensors_of(shapes, types.split(";"), formats.split(";")))
        yield OPERATORS.entries[entries[alike_ones[0]]], rows, Call(sides[0], sides[1])


def types_of(operators: Frame) -> Array:
    return np.where(operators.op_type.astype(bool), operators.op_type, operators.name)
