"""The FLOPs and bytes of PyTorch's operators, whose inputs and arguments are recorded but whose outputs are not."""

import math
import re
from contextlib import suppress
from functools import cache, partial, reduce
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec
import numpy as np

from msprof_py.arrays import Frame
from msprof_py.calculators.efficiency import formulas
from msprof_py.calculators.efficiency.formulas import Call, Cost, Operator, bytes_of, every_tensor
from msprof_py.calculators.efficiency.tensors import Shapes, Tensor, alike, tensors_of


def product(call: Call, first: int = 0) -> Cost:
    """`first` is 1 where a bias comes before the matrices. Either of them may be a vector, or be broadcast."""
    a, b = call.inputs[first : first + 2]
    depth, columns = a.shape[-1], b.shape[-1] if len(b.shape) > 1 else 1
    results = np.maximum(a.batch, b.batch) * (a.shape[-2] if len(a.shape) > 1 else 1) * columns
    bias = call.inputs[:first]
    moved = bytes_of((*bias, a, b)) + results * max(a.width, 2)  # 8-bit products give wider results
    return Cost(2 * results * depth * a.packing + results * len(bias), moved, a.data_type)


def linear(call: Call) -> Cost:
    a, weights, *bias = call.inputs
    results = a.size / a.shape[-1] * weights.shape[0]
    flops = 2 * results * a.shape[-1] + results * any(tensor.stored for tensor in bias[:1])
    return Cost(flops, bytes_of(call.inputs[:3]) + results * a.width)


def grouped_product(call: Call) -> Cost:
    """Each element of A meets the columns of one group of B."""
    a, b = call.inputs[:2]
    columns = b.shape[-1] / (a.shape[0] if len(a.shape) > len(b.shape) else 1)
    rows = a.size / a.shape[-1]
    moved = bytes_of((a, b)) - formulas.unread_weights(rows, b) + rows * columns * max(a.width, 2)
    return Cost(2 * a.size * a.packing * columns, moved)


class Attention(NamedTuple):
    """Where an attention operator has its arguments."""

    sequence_axis: int
    causal: int
    """Its mask is aligned at the top left if this argument is 1, and at the bottom right if it is 2."""
    is_flash: bool = False
    """FlashAttention always aligns it at the bottom right."""
    window: tuple[int, ...] = ()
    """How many keys a query sees to its left, and to its right."""
    lengths: tuple[int, ...] = ()
    """Tensors that give each sequence a length of its own."""
    is_backward: bool = False
    packed: int | None = None
    """The first of four arguments for packed sequences: where the queries and the keys begin, and the most of each."""

    def cost(self, call: Call) -> Cost:
        query, key, value = call.inputs[self.is_backward :][:3]  # backward takes the gradient first
        moved = formulas.attention_bytes(query, key, value, self.is_backward)
        if any(tensor.stored for at in self.lengths for tensor in call.inputs[at : at + 1]):
            return Cost(bytes=moved)
        if self.packed is not None and call.inputs[self.packed :] and call.inputs[self.packed].stored:
            sequences = call.inputs[self.packed].size - 1
            queries, keys = (
                _common_length(tensor, sequences, "".join(call.arguments[at : at + 1]))
                for tensor, at in ((query, self.packed + 2), (key, self.packed + 3))
            )
        elif len(query.shape) == len(key.shape) == 4:
            queries, keys = query.shape[self.sequence_axis], key.shape[self.sequence_axis]
        else:
            return Cost(bytes=moved)
        causal = _numbers(call.arguments[self.causal])[0]
        given = [_numbers("".join(call.arguments[at : at + 1])) for at in self.window]
        left, right = (width[0] if width and width[0] >= 0 else queries + keys for width in [*given, [], []][:2])
        diagonal = keys - queries if self.is_flash or causal == 2 else 0
        scores = _scores_left_of(diagonal + (0 if causal else right), queries, keys)
        scores -= _scores_left_of(diagonal - left - 1, queries, keys)
        return Cost(formulas.attention_flops(query, key, value, scores / queries, self.is_backward), moved)


def _common_length(packed: Tensor, sequences: Any, longest: str) -> Any:
    """The lengths of packed sequences are in a tensor. They are known only if there is one, or if all are equal."""
    mean = packed.size / math.prod(packed.shape[-2:]) / sequences
    return np.where((sequences == 1) | np.isin(mean, _numbers(longest)), mean, np.nan)


def paged_attention(call: Call, first: int = 0) -> Cost:
    """The query, the key and the value are the inputs from `first` on. Each ends in its heads and their size."""
    query, key, value = call.inputs[first : first + 3]
    if min(len(query.shape), len(key.shape), len(value.shape)) < 3:
        return Cost()
    widths = query.shape[-1] + value.shape[-1]
    return Cost(
        flops=2 * query.shape[-2] * widths,
        data_type=query.data_type,
        certainty=formulas.BY_LENGTHS,
        query_bytes=query.shape[-2] * widths * query.width,
        key_bytes=sum(math.prod(tensor.shape[-2:]) * tensor.width for tensor in (key, value)),
    )


def _scores_left_of(diagonal: Any, queries: Any, keys: Any) -> Any:
    """The area of the score matrix to the left of the diagonal that begins at this key."""
    corners = ((1, queries), (-1, 0), (-1, queries - keys), (1, -keys))
    return sum(sign * np.maximum(diagonal + corner, 0) ** 2 / 2 for sign, corner in corners)


def convolution(call: Call) -> Cost:
    data, weights, bias = call.inputs[:3]
    stride, padding, dilation, transposed, extra, groups = map(_numbers, call.arguments[3:9])
    results = data.shape[0] * (weights.shape[1] * groups[0] if transposed[0] else weights.shape[0])
    for axis, (length, taps) in enumerate(zip(data.shape[2:], weights.shape[2:], strict=True)):
        step, pad, spread, more = (values[axis % len(values)] for values in (stride, padding, dilation, extra))
        reach = spread * (taps - 1) + 1 - 2 * pad
        results = results * ((length - 1) * step + reach + more if transposed[0] else (length - reach) // step + 1)
    flops = _convolution_flops(data.size if transposed[0] else results, weights)
    return Cost(flops, bytes_of((data, weights, bias)) + results * data.width)


def convolution_backward(call: Call) -> Cost:
    """The gradients of the input and of the filter each cost as much as the forward pass.

    As is usual for model FLOPs, the input's is counted even in a network's first layer, which does not need it.
    """
    gradient, data, weights = call.inputs[:3]
    passes = 1 + _numbers(call.arguments[10])[1]
    flops = _convolution_flops(data.size if _numbers(call.arguments[7])[0] else gradient.size, weights)
    return Cost(passes * flops, passes * bytes_of((gradient, data, weights)))


def _convolution_flops(values: Any, weights: Tensor) -> Any:
    return 2 * values * math.prod(weights.shape[1:])


def _numbers(argument: str) -> list[int]:
    """From `[2, 2]`, `1` or `True`."""
    return [int(word) for word in re.findall(r"-?\d{1,9}", argument.replace("True", "1").replace("False", "0"))]


def elementwise(call: Call) -> Cost:
    """The result has the shape to which the inputs broadcast."""
    shaped = [tensor for tensor in call.inputs if tensor.stored]
    rank = max(len(tensor.shape) for tensor in shaped)
    size = math.prod(
        reduce(np.maximum, (tensor.shape[axis] for tensor in shaped if len(tensor.shape) >= -axis))
        for axis in range(-rank, 0)
    )
    return Cost(bytes=bytes_of(shaped) + size * max(tensor.width for tensor in shaped))


def like_first(call: Call) -> Cost:
    return Cost(bytes=bytes_of(call.inputs) + call.inputs[0].bytes)


_SDPA = "aten::_scaled_dot_product_"
_ATTENTION = {
    f"{_SDPA}flash_attention": Attention(2, 4, is_flash=True),
    f"{_SDPA}flash_attention_backward": Attention(2, 11, is_flash=True, is_backward=True),
    f"{_SDPA}efficient_attention": Attention(2, 6),
    f"{_SDPA}efficient_attention_backward": Attention(2, 11, is_backward=True),
    f"{_SDPA}cudnn_attention": Attention(2, 6),
    f"{_SDPA}cudnn_attention_backward": Attention(2, 14, is_backward=True),
    "aten::_flash_attention_forward": Attention(1, 8, is_flash=True, window=(11, 12), lengths=(13,), packed=3),
    "aten::_flash_attention_backward": Attention(1, 11, is_flash=True, window=(15, 16), is_backward=True, packed=6),
    "aten::_efficient_attention_forward": Attention(1, 9, window=(13,), lengths=(12,), packed=4),
    "aten::_efficient_attention_backward": Attention(1, 14, window=(18,), is_backward=True, packed=6),
    "flash_attn::_flash_attn_forward": Attention(1, 5, is_flash=True, window=(6, 7)),
    "flash_attn::_flash_attn_backward": Attention(1, 11, is_flash=True, window=(12, 13), is_backward=True),
    "flash_attn::_flash_attn_varlen_forward": Attention(1, 9, is_flash=True, window=(10, 11), lengths=(15,), packed=3),
    "flash_attn::_flash_attn_varlen_backward": Attention(
        1, 15, is_flash=True, window=(16, 17), is_backward=True, packed=9
    ),
}
WHOLE_OPERATORS = (
    Operator(r"aten::(mm|bmm|mv|dot|_int_mm|_scaled_mm(_v2)?)", "matmul", product),
    Operator(r"aten::(addmm|baddbmm|addmv|_addmm_activation)_?", "matmul", partial(product, first=1)),
    Operator(r"aten::_(scaled_)?grouped_mm(_v2)?", "matmul", grouped_product),
    Operator(r"aten::_?convolution", "convolution", convolution),
    Operator(r"aten::convolution_backward", "convolution", convolution_backward),
    *(Operator(name, "attention", interface.cost) for name, interface in _ATTENTION.items()),
    Operator(r"vllm::unified_attention(_with_output)?|aiter::mha_batch_prefill", "attention", paged_attention),
    Operator(r"\w+::\w*paged_attention_ragged\w*", "attention", partial(paged_attention, first=2)),
)
"""Every kernel inside the outermost of these counts towards it, so nested operators are counted once."""
_ELEMENTWISE = (
    "abs|add|addcdiv|addcmul|clamp(_min|_max)?|cos|div|elu|erf|exp|gelu|hard(swish|tanh|sigmoid)|leaky_relu|lerp|log|"
    "masked_fill|maximum|minimum|mul|native_dropout|neg|pow|reciprocal|relu|rsqrt|rsub|sigmoid|silu|sin|sqrt|sub|tanh|"
    "threshold|where"
)
OPERATORS = formulas.Table(
    *WHOLE_OPERATORS,
    Operator(r"aten::matmul", "matmul", product),
    Operator(r"aten::linear", "matmul", linear),
    Operator(
        r"aten::cudnn_convolution_backward_input",
        "convolution",
        lambda call: Cost(_convolution_flops(call.inputs[1].size, call.inputs[2])),
    ),
    Operator(rf"aten::({_ELEMENTWISE})(_|_backward)?", "elementwise", elementwise),
    Operator(r"triton_poi_.*", "elementwise", every_tensor),  # its outputs are among its arguments
    Operator(r"triton_(red|per)_.*", "reduction", every_tensor),
    Operator(r"aten::(sum|mean|a?max|a?min|arg(max|min)|all|any|var|linalg_vector_norm)", "reduction", every_tensor),
    Operator(r"aten::(copy_|fill_|zero_)", "copy", every_tensor),
    Operator(r"aten::\w*((layer|batch|group|rms)_norm|softmax)(_backward)?(_data)?", "norm", like_first),
    Operator(r"aten::(cat|index\w*|gather|embedding\w*|scatter\w*)", "copy"),
    Operator(r"aten::(_foreach_\w+|_fused_(adamw?|sgd)_|eq|ne|[lg][te])", "elementwise"),
    Operator(r"aten::(normal|uniform|random|bernoulli|exponential)_?", "random", every_tensor),
    Operator(r"\w+::\w+_mm", "matmul"),
)


class Attributes(msgspec.Struct, frozen=True):
    """Kineto writes lists, and torch_npu text joined by `;`."""

    types: tuple[str, ...] | str = msgspec.field(default=(), name="Input type")
    arguments: tuple[str, ...] = msgspec.field(default=(), name="Concrete Inputs")


def _attributes(text: str | None) -> Attributes:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text or "{}", type=Attributes)
    return Attributes()


def calls_of(kinds: Frame) -> formulas.Alike:
    """Rows of `span_kinds` (name, shape, attributes) that are alike."""
    shapes = Shapes(kinds.shape.tolist())
    attributes = [*map(cache(_attributes), kinds.attributes.tolist())]
    for (entry, known, _), rows in alike(OPERATORS.look_up(kinds.name).tolist(), attributes, shapes.outlines):
        types = known.types.split(";") if isinstance(known.types, str) else known.types
        # A list of tensors has one type for several shapes, which would shift the types of the arguments after it.
        inputs = tensors_of(shapes.columns(rows), [*takewhile(lambda name: name != "TensorList", types)])
        yield OPERATORS.entries[entry], rows, Call(inputs, arguments=known.arguments)
