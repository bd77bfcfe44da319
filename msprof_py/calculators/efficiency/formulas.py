"""What formulas are given and what they return, and those that Ascend and PyTorch operators share."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import Frame, Ints
from msprof_py.calculators.efficiency.tensors import Tensor

EXACT, AT_MOST, FULL_OR_CAUSAL, UNDER_A_MASK = range(4)
"""How far the shapes settle a FLOP count. All but the first two need the cube's counter to give any count."""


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


Formula = Callable[[Call], Cost]


class Operator(NamedTuple):
    pattern: str
    """Must match the operator's whole name."""
    kind: str
    formula: Formula | None = None


def look_up(table: Sequence[Operator], name: str) -> Operator:
    return next((entry for entry in table if re.fullmatch(entry.pattern, name)), Operator("", "other"))


def no_costs(count: int) -> Frame:
    return Frame(
        kind=np.full(count, "other", object),
        data_type=np.full(count, None, object),
        flops=np.full(count, np.nan),
        bytes=np.full(count, np.nan),
        certainty=np.zeros(count, np.int64),
    )


def fill(costs: Frame, rows: Ints, operator: Operator, call: Call) -> None:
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
    for name in ("flops", "bytes"):
        value = np.asarray(getattr(cost, name), float)
        costs[name][rows] = np.where((value > 0) & (value < 2.0**62), value, np.nan)
    if cost.data_type:
        costs.data_type[rows] = cost.data_type


def bytes_of(tensors: Iterable[Tensor]) -> Any:
    return sum(tensor.bytes for tensor in tensors)


def every_tensor(call: Call) -> Cost:
    return Cost(bytes=bytes_of((*call.inputs, *call.outputs)))


def attention_flops(query: Tensor, key: Tensor, value: Tensor, keys_seen: Any, is_backward: bool) -> Any:
    """`keys_seen` is how many keys a query attends to. Forward has two products; backward has five."""
    with_keys, with_values = (3, 2) if is_backward else (1, 1)
    return 2 * query.size * keys_seen * (with_keys + with_values * value.size / key.size)


def attention_bytes(query: Tensor, key: Tensor, value: Tensor, is_backward: bool) -> Any:
    """Backward moves each tensor and its gradient."""
    return (query.bytes * (1 + value.size / key.size) + key.bytes + value.bytes) * (2 if is_backward else 1)
