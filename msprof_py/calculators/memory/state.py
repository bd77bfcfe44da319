"""The bytes of the parameters and of the optimizer's state, from the shapes of one step's operators."""

import json
import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Frame
from msprof_py.calculators.common.shapes import SHAPE_TABLES, spell_out
from msprof_py.calculators.efficiency.tensors import DATA_TYPES, data_type
from msprof_py.store.schema import analysed, common, layers
from msprof_py.store.view_model import ViewModel
from msprof_py.vocabulary.model_parts import Labels, Pass

TABLES = (analysed.steps, common.operators, *SHAPE_TABLES, layers.model_structure)
_STATES = {r"Adafactor": 0, r"Adam|Lamb|Adadelta": 2, r"RMSprop|Adagrad|Lion|Muon": 1}
"""How many tensors an optimizer keeps for each parameter. SGD keeps one if it has momentum."""
_UPDATES = r"^aten::addcdiv_$|^ApplyAdam|^npu::npu_apply_adam"
"""Each is called once for each parameter, which is its first input."""
_WEIGHTS = {r"^aten::(?:linear|convolution)$|^MatMulV\d$|^MatMul$": 1, r"^aten::embedding$|^GatherV\d$|^Embedding": 0}
"""Which input is the weight."""
_MOST_KINDS = 20_000


class Call(NamedTuple):
    name: str
    shapes: list[list[int]]
    types: list[str]
    times: int
    model_pass: int

    def tensor(self, at: int) -> tuple[tuple[int, ...], float]:
        """Its shape, and the bytes of an element."""
        name = data_type(self.types[at]) if at < len(self.types) else None
        return tuple(self.shapes[at]) if at < len(self.shapes) else (), DATA_TYPES[name][0] if name else 4


class State(NamedTuple):
    """Columns of `model_state`."""

    parameter_bytes: int
    optimizer_bytes: int
    gradient_bytes: int
    is_sharded: int
    basis: str


Tensors = Counter[tuple[tuple[int, ...], float]]


def model_state(view: ViewModel, device_id: int, gradient_bytes: int) -> State | None:
    """`gradient_bytes` are those that a step allocates. If it allocates none, they stay from step to step."""
    calls = _calls_of_a_step(view, device_id)
    structure = view.columns(layers.model_structure)
    runs = max(int(structure.micro_batches[structure.device_id == device_id].max(initial=1)), 1)
    updated = _tensors(calls, _UPDATES, 0)
    sources = {
        "the shapes of the gradients": _once(_tensors(calls, r"^torch::autograd::AccumulateGrad$", 0), runs),
        "the shapes of the weights in the forward pass": _weights(calls, runs),
    }
    basis, parameters = next(((basis, found) for basis, found in sources.items() if found), ("", Tensors()))
    is_copy = bool(parameters) and max(width for _, width in parameters) < max(
        (width for _, width in updated), default=0
    )
    if updated and not is_copy and _elements(updated) > 0.9 * _elements(parameters) / 2:
        basis, parameters = "the shapes of the optimizer's operators", updated
    if not parameters and gradient_bytes:
        basis, parameters = "the size of the gradients", Tensors({((gradient_bytes // 4,), 4): 1})
    if not parameters:
        return None
    is_training = any(call.model_pass == Pass.BACKWARD or "Backward" in call.name for call in calls) or bool(
        gradient_bytes
    )
    states = _states(calls) if is_training else 0
    staying = _elements(parameters) * 4 if is_copy else _bytes(parameters)
    return State(
        parameter_bytes=_bytes(parameters),
        optimizer_bytes=NULL if states is None else (states + is_copy) * _bytes(updated or parameters),
        gradient_bytes=staying if is_training and gradient_bytes < staying / 10 else 0,
        is_sharded=int(bool(updated) and _elements(updated) < 0.9 * _elements(parameters)),
        basis=basis,
    )


def _elements(tensors: Tensors) -> int:
    return sum(math.prod(shape) * count for (shape, _), count in tensors.items())


def _bytes(tensors: Tensors) -> int:
    return round(sum(math.prod(shape) * width * count for (shape, width), count in tensors.items()))


def _tensors(calls: list[Call], pattern: str, at: int) -> Tensors:
    found = Tensors()
    for call in calls:
        if re.search(pattern, call.name) and call.tensor(at)[0]:
            found[call.tensor(at)] += call.times
    return found


def _once(tensors: Tensors, runs: int) -> Tensors:
    """Each micro-batch meets every parameter."""
    runs = math.gcd(*tensors.values(), *[runs][: runs > 1]) if len(tensors) > 1 else 1
    return Tensors({tensor: count // runs for tensor, count in tensors.items()})


def _weights(calls: list[Call], runs: int) -> Tensors:
    forward = [call for call in calls if call.model_pass in (Pass.FORWARD, NULL)]
    matrices, tables = (_tensors(forward, pattern, at) for pattern, at in _WEIGHTS.items())
    # A head may share its weight with the embedding.
    tied = {tuple(sorted(shape)) for shape, _ in matrices}
    matrices += Tensors({key: count for key, count in tables.items() if tuple(sorted(key[0])) not in tied})
    return Tensors({key: max(count // runs, 1) for key, count in matrices.items() if len(key[0]) > 1})


def _states(calls: list[Call]) -> int | None:
    names = " ".join(call.name for call in calls if re.search(r"^Optimizer\.step#|^Apply|_fused_", call.name))
    found = next((count for pattern, count in _STATES.items() if re.search(pattern, names, re.IGNORECASE)), None)
    if found is None and "SGD" in names:
        updates = (call.name for call in calls if call.model_pass in (Pass.OPTIMIZER, NULL))
        return int(any(re.search(r"_foreach_mul_|ForeachMul|^aten::mul_$", name) for name in updates))
    return found


def _calls_of_a_step(view: ViewModel, device_id: int) -> list[Call]:
    """Of the last step: the framework's operators if they have shapes, and else the kernels."""
    steps = view.columns(analysed.steps)
    if not (steps := steps.take(steps.device_id == device_id)).length:
        return []
    [step] = steps.take(
        np.argsort(steps.start_ns)[-2:][np.argmax(steps.period_ns[np.argsort(steps.start_ns)[-2:]]) :][:1]
    ).rows()
    window = (step.start_ns, step.end_ns) if step.host_start_ns == NULL else (step.host_start_ns, step.host_end_ns)
    ids, counts = np.unique(
        view.between(common.span_records, *window, "start_ns").column(common.span_records, "kind_id"),
        return_counts=True,
    )
    kinds = Frame(view.lookup(common.span_kinds, ids, "name", "shape", "attributes"), count=counts)
    calls = [
        Call(kind.name, _shapes(kind.shape), _types(kind.attributes), kind.count, NULL)
        for kind in kinds.take(slice(_MOST_KINDS)).rows()
    ]
    if any(call.shapes for call in calls):
        return calls
    tasks = view.between(common.task_records, step.start_ns, step.end_ns, "start_ns").columns(
        common.task_records, "id", "operator_id"
    )
    ranges = view.columns(layers.task_labels)
    passes = Labels.of(np.append(ranges.label_id, 0)[np.searchsorted(ranges.id, tasks.id)]).model_pass
    pairs, counts = np.unique(np.stack([tasks.operator_id, passes], axis=1), axis=0, return_counts=True)
    kernels = spell_out(view.lookup(common.operators, pairs[:_MOST_KINDS, 0]), view)
    kernels.update(count=counts[:_MOST_KINDS], model_pass=pairs[:_MOST_KINDS, 1])
    return calls + [
        Call(
            row.op_type or "",
            _shapes(row.input_shapes),
            (row.input_data_types or "").split(";"),
            row.count,
            row.model_pass,
        )
        for row in kernels.rows()
    ]


def _shapes(text: str | None) -> list[list[int]]:
    return [list(map(int, re.findall(r"\d{1,15}", tensor))) for tensor in re.split(r";|\],", text)] if text else []


def _types(attributes: str | None) -> list[str]:
    types = json.loads(attributes).get("Input type") if attributes else None
    return types.split(";") if isinstance(types, str) else list(map(str, types)) if isinstance(types, list) else []
