"""What formulas are given and what they return, and those that Ascend and PyTorch operators share."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import Array, Frame, Ints, encode, group_by
from msprof_py.calculators.efficiency.tensors import Tensor
from msprof_py.store.schema.efficiency import MATRIX_KINDS

_LONGEST_LISTED = 200
EXACT, AT_MOST, FULL_OR_CAUSAL, UNDER_A_MASK, BY_LENGTHS = range(5)
"""How far the shapes settle a FLOP count. The third and fourth need the cube's counter to give any count.

The last is paged attention, which needs the lengths of the step's requests: its `flops` are those of one score.
"""


class Call(NamedTuple):
    """Calls of one operator that differ only in their dimensions."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor] = ()
    """PyTorch does not record them."""
    arguments: Sequence[str] = ()
    """PyTorch's `Concrete Inputs`."""


class Cost(NamedTuple):
    """Of one call. Each figure is a column or a number, and NaN where it is not known."""

    flops: Any = math.nan
    bytes: Any = math.nan
    data_type: str | None = None
    certainty: Any = EXACT
    query_bytes: Any = math.nan
    """For paged attention: what one query moves, with its output."""
    key_bytes: Any = math.nan
    """And one key, with its value."""


Formula = Callable[[Call], Cost]


class Operator(NamedTuple):
    pattern: str
    """Must match the operator's whole name."""
    kind: str
    formula: Formula | None = None


KEYWORDS = {
    "elementwise": ("elementwise_kernel", "triton_poi_"),
    "reduction": ("reduce_kernel", "triton_red_", "triton_per_"),
    "random": ("distribution_elementwise",),
    "other": ("fbgemm",),
    "attention": ("attention", "attn", "fmha", "mha_", "flash_fwd", "flash_bwd"),
    "convolution": ("convol", "conv1d", "conv2d", "conv3d", "fprop", "dgrad", "wgrad"),
    "matmul": ("matmul", "gemm", "gemv", "nvjet", "cijk_", "triton_tem_"),
    "norm": ("rms_norm", "rmsnorm", "layer_norm", "layernorm", "softmax"),
}
"""The kind of a GPU kernel, or of an operator that no table lists, is the first with a word that is in its name."""

_FIGURES = ("flops", "bytes", "query_bytes", "key_bytes")


class Table:
    """Operators by name. The first entry that matches applies."""

    def __init__(self, *entries: Operator, otherwise: Formula | None = None) -> None:
        guesses = [Operator("", kind, None if kind in MATRIX_KINDS else otherwise) for kind in (*KEYWORDS, "other")]
        self.entries, self._listed = [*entries, *guesses], len(entries)
        self._pattern = "|".join(f"(?P<e{at}>{entry.pattern})" for at, entry in enumerate(entries))

    def look_up(self, names: Array, plain: Callable[[str], str] = str) -> Ints:
        """For each name, once it is made `plain`, a position in `entries`."""
        groups = group_by(encode(names))
        return self._positions([*map(plain, names[groups.first].tolist())])[groups.of_row]

    def kinds(self, names: Array) -> Array:
        return np.array([entry.kind for entry in self.entries], object)[self.look_up(names)]

    def _positions(self, names: Sequence[str]) -> Ints:
        """A trace may have 100,000 names, so keywords are sought in all of them at once."""
        lowered = [name.lower() for name in names]
        text, ends = "\0".join(lowered), np.cumsum(np.fromiter(map(len, lowered), np.int64, len(names)) + 1)
        positions = np.full(len(names), len(self.entries) - 1)
        for at, words in reversed(list(enumerate(KEYWORDS.values(), self._listed))):
            found = [match.start() for word in words for match in re.finditer(word, text)]
            positions[np.searchsorted(ends, found, "right")] = at
        fullmatch = re.compile(self._pattern).fullmatch  # not at import: that would slow every start
        for at, name in enumerate(names):
            is_operator = len(name) <= _LONGEST_LISTED and "(" not in name  # not the signature of a GPU kernel
            if is_operator and (match := fullmatch(name)):
                positions[at] = int((match.lastgroup or "")[1:])
        return positions


Alike = Iterator[tuple[Operator, Ints, Call]]
"""Groups of calls that differ only in their dimensions, each with its positions among all the calls."""


def costs_of(groups: Alike, count: int) -> Frame:
    """The cost of one call, for each of `count` descriptions."""
    costs = Frame({name: np.full(count, None, object) for name in ("kind", "data_type")})
    costs.update({name: np.full(count, np.nan) for name in _FIGURES}, certainty=np.full(count, EXACT))
    for operator, rows, call in groups:
        _fill(costs, rows, operator, call)
    return costs


def _fill(costs: Frame, rows: Ints, operator: Operator, call: Call) -> None:
    costs.kind[rows] = operator.kind
    shaped = [tensor for tensor in (*call.inputs, *call.outputs) if tensor.stored]
    costs.data_type[rows] = shaped[0].data_type if shaped else None
    if operator.formula is None or not shaped:
        return
    try:
        with np.errstate(all="ignore"):
            cost = operator.formula(call)
    except (IndexError, ValueError, ZeroDivisionError):  # too few tensors, dimensions or arguments
        return
    costs.certainty[rows] = cost.certainty
    for name in _FIGURES:
        value = np.asarray(getattr(cost, name), float)
        costs[name][rows] = np.where((value > 0) & (value < 2.0**62), value, np.nan)
    if cost.data_type:
        costs.data_type[rows] = cost.data_type


def bytes_of(tensors: Iterable[Tensor]) -> Any:
    return sum(tensor.bytes for tensor in tensors)


def every_tensor(call: Call) -> Cost:
    return Cost(bytes=bytes_of((*call.inputs, *call.outputs)))


def unread_weights(rows: Any, weights: Tensor) -> Any:
    """The bytes of the experts that a grouped matmul cannot have read, since each row goes to one expert."""
    return weights.bytes * np.maximum(1 - rows / weights.shape[0], 0) if len(weights.shape) == 3 else 0


def attention_flops(query: Tensor, key: Tensor, value: Tensor, keys_seen: Any, is_backward: bool) -> Any:
    """`keys_seen` is how many keys a query attends to. Forward has two products; backward has five."""
    with_keys, with_values = (3, 2) if is_backward else (1, 1)
    return 2 * query.size * keys_seen * (with_keys + with_values * value.size / key.size)


def attention_bytes(query: Tensor, key: Tensor, value: Tensor, is_backward: bool) -> Any:
    """Backward moves each tensor and its gradient."""
    return (query.bytes * (1 + value.size / key.size) + key.bytes + value.bytes) * (2 if is_backward else 1)
