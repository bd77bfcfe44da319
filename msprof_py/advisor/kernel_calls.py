"""The replay's kernels as calls with shapes: a call is one Ascend kernel, or all the tasks of a PyTorch operator."""

import math

import numpy as np

from msprof_py.analysis.replay import Replay
from msprof_py.analysis.replay.columns import named
from msprof_py.arrays import NULL, Array, Frame, Ints, encode, group_by, match, order_by, pick
from msprof_py.calculators.efficiency import ascend_operators, torch_operators
from msprof_py.calculators.efficiency.calls import outermost_whole
from msprof_py.calculators.efficiency.formulas import Alike
from msprof_py.calculators.efficiency.kernels import CORE_OF_TASK_TYPE
from msprof_py.calculators.efficiency.tensors import Tensor
from msprof_py.results import Rank
from msprof_py.results.described import described, work_of
from msprof_py.store.schema import common, framework
from msprof_py.store.schema.shapes import spelled_operators

_COPY_ON_DEVICE = r"DtoD|Memset"


def read_calls(replay: Replay, ranks: list[Rank]) -> tuple[Frame, Ints]:
    """The calls, in the order in which each stream ran them, and the call of each task.

    A call has rank, stream_id, step, start_ns, total_ns, ai_cpu_ns, the kernel (name) and blocks of its longest task,
    span (its operator's row, or -1), what `work_records` says about it, and what `_facts` reads from its shapes.
    """
    tasks, spans = replay.tasks, replay.spans
    is_work = (tasks.category == "compute") | ((tasks.category == "memory") & named(tasks.name, _COPY_ON_DEVICE))
    rows = np.flatnonzero(is_work & (tasks.operator_id != NULL))
    names = (*ascend_operators.COLUMNS, "block_num", "task_type")
    operators, operator = described(ranks, spelled_operators, tasks.rank[rows], tasks.operator_id[rows], *names)
    has_shapes = operators.input_shapes.astype(bool).any()
    span = np.full(len(rows), NULL) if has_shapes else _operator_spans(replay, ranks, tasks.span[rows])

    groups = group_by(span, np.where(span == NULL, rows, NULL))
    longest = order_by(groups.of_row, then=tasks.work_ns[rows].astype(np.int64))[np.cumsum(groups.sizes()) - 1]
    order = order_by(tasks.rank[rows[longest]], tasks.stream_id[rows[longest]], then=tasks.start_ns[rows[longest]])
    longest, call_of_task = longest[order], np.full(tasks.length, NULL)
    call_of_task[rows] = np.argsort(order)[groups.of_row]
    calls = tasks.only("rank", "stream_id", "step", "operator_id", "start_ns").take(rows[longest])
    calls.update(span=span[longest], kernel=tasks.name[rows[longest]], blocks=operators.block_num[operator[longest]])
    calls["total_ns"] = groups.sum(tasks.work_ns[rows].astype(float))[order]
    on_ai_cpu = np.array([CORE_OF_TASK_TYPE.get(name) == "ai_cpu" for name in operators.task_type.tolist()], bool)
    calls["ai_cpu_ns"] = groups.sum(tasks.work_ns[rows] * on_ai_cpu[operator])[order]

    types = np.array([*map(ascend_operators.type_of, ascend_operators.types_of(operators).tolist())], object)
    calls.update(_facts(types, operators.input_shapes, ascend_operators.calls_of(operators)).take(operator[longest]))
    kind_id, called = pick(spans.kind_id, calls.span), calls.span != NULL
    kinds, kind = described(
        ranks, common.span_kinds, calls.rank[called], kind_id[called], "name", "shape", "attributes"
    )
    for name, column in _facts(kinds.name, kinds.shape, torch_operators.calls_of(kinds)).items():
        calls[name][called] = column[kind]
    calls["attributes"] = np.full(calls.length, None, object)
    calls.attributes[called] = kinds.attributes[kind]
    calls.update(work_of(ranks, calls, np.where(calls.shapes.astype(bool), kind_id, NULL)))
    # A kernel's name says less than its operator's, which is known even where the shapes are not.
    unshaped = np.flatnonzero(called & ~calls.shapes.astype(bool))
    calls.kind[unshaped] = torch_operators.OPERATORS.kinds(calls.name[unshaped])
    return calls, call_of_task


def _operator_spans(replay: Replay, ranks: list[Rank], launches: Ints) -> Ints:
    spans = replay.spans
    rank_ids = pick(spans.rank, launches)
    origins, origin = described(ranks, framework.span_origins, rank_ids, pick(spans.id, launches), "operator_span")
    own = match([spans.rank, spans.id], [rank_ids, pick(origins.operator_span, origin)])
    name = encode(spans.name)
    return outermost_whole(own, spans.parent, spans.name[group_by(name).first], name)


def _facts(names: Array, shapes: Array, alike: Alike) -> Frame:
    """Name and shapes; the `size` of the largest input; and for a product, the matrices `a`, `b` and `result`.

    `matrix` and those three are (elements, rows, columns), with NaN for a tensor that is not a batch of matrices.
    """
    facts = Frame(name=names, shapes=shapes, size=np.full(len(shapes), np.nan))
    facts.update({name: np.full((len(shapes), 3), np.nan) for name in ("matrix", "a", "b", "result")})
    facts.update(is_cast=np.zeros(len(shapes), bool), is_tiled=np.zeros(len(shapes), bool))
    for _, rows, call in alike:
        name = names[rows[0]]
        if not (shaped := [tensor for tensor in call.inputs if tensor.stored]):
            continue
        largest = max(shaped, key=lambda tensor: np.nansum(tensor.size))
        facts.size[rows], facts.matrix[rows] = largest.size, _matrix(largest)
        facts.is_cast[rows] = (names[rows] == "aten::copy_") & (len({tensor.data_type for tensor in shaped}) > 1)
        facts.is_tiled[rows] = any(tensor.shape is not tensor.stored for tensor in shaped)
        operands = shaped[1:3] if name.startswith(("aten::add", "aten::badd")) else shaped[:2]
        if len(operands) == 2 and min(len(tensor.shape) for tensor in operands) >= 2:
            a, b = operands
            result = call.outputs[0] if call.outputs else Tensor((*a.shape[:-1], b.shape[-1]))
            facts.a[rows], facts.b[rows], facts.result[rows] = _matrix(a), _matrix(b), _matrix(result)
    return facts


def _matrix(tensor: Tensor) -> Array | float:
    return np.stack([tensor.size, *tensor.shape[-2:]], axis=1) if len(tensor.shape) >= 2 else math.nan
