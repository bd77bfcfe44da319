"""Adds up each device's kernels by step and by whatever has their shapes: the kernel itself, or the call above it."""

from collections.abc import Iterator

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, distinct, find, group_by, pick
from msprof_py.calculators.efficiency import calls, counters, torch_operators
from msprof_py.calculators.efficiency.formulas import EXACT, costs_of
from msprof_py.calculators.efficiency.operator_costs import operator_costs
from msprof_py.store.schema import analysed, common, layers, serving
from msprof_py.store.view_model import ViewModel
from msprof_py.vocabulary.model_parts import PARTS

TABLES = (operator_costs, *calls.TABLES, *counters.TABLES, analysed.task_steps, layers.task_labels, serving.graph_calls)
CORE_OF_TASK_TYPE = {
    **dict.fromkeys(("AI_CORE", "MIX_AIC", "KERNEL_AICORE", "KERNEL_MIX_AIC"), "cube"),
    **dict.fromkeys(("AI_VECTOR_CORE", "MIX_AIV", "KERNEL_AIVEC", "KERNEL_MIX_AIV", "AIV_SQE"), "vector"),
    **dict.fromkeys(("AI_CPU", "KERNEL_AICPU"), "ai_cpu"),
}
TASKS_AT_A_TIME = 250_000
"""Not the store's windows, on which no result may depend: the chip is judged by the first of these."""


class Kernels:
    """Knows the cost of each distinct kernel and call, and so of any task."""

    def __init__(self, view: ViewModel) -> None:
        self._view = view
        names = ("id", "name", "task_type", "block_num", "hf32")
        operators = view.columns(common.operators, *names, mask=view.column(common.operators, "category") == "compute")
        self._costs = view.columns(operator_costs, *operator_costs.c.keys()[1:])
        self._operators = operators.only("id", "name", "block_num", "hf32")
        self._operators["core"] = np.array([*map(CORE_OF_TASK_TYPE.get, operators.task_type.tolist())], object)
        # Where Ascend describes its kernels, the few without shapes only clear memory or draw random numbers.
        self._calls, self._kinds = calls.calling_operators(view, wanted=not self._costs.pop("has_shapes").any())
        self._replayed = view.columns(serving.graph_calls)
        if self._replayed.length:
            kind_ids = distinct(self._replayed.kind_id)
            self._replayed["kind"] = self._kinds.length + find(kind_ids, self._replayed.kind_id)
            self._replayed["call"] = self._replayed.call + self._calls.call.max(initial=0) + 1
            self._kinds = Frame.concatenate([self._kinds, view.lookup(common.span_kinds, kind_ids, *self._kinds)])
        if self._kinds.length:
            of_calls = costs_of(torch_operators.calls_of(self._kinds), self._kinds.length)
            self._costs = Frame.concatenate([self._costs, of_calls])
        self._has_begun = np.zeros(np.append(self._calls.call, self._replayed.call).max(initial=0) + 1, bool)
        is_exact = (self._costs.flops > 0) & (self._costs.certainty == EXACT)
        self._marks = calls.marked_flops(view, self._described, is_exact)

    def work(self) -> Iterator[tuple[int, Frame]]:
        """Devices with rows for `work_records`, before the FLOPs that the shapes leave open are settled."""
        view, count = self._view, self._view.length(common.task_records)
        ranges = view.columns(analysed.task_steps, "id", "step_id")
        labels = view.columns(layers.task_labels)
        names = ("id", "device_id", "operator_id", "span_id", "start_ns", "end_ns")
        for low in range(0, count, TASKS_AT_A_TIME):
            window = view.narrowed(common.task_records, slice(low, min(low + TASKS_AT_A_TIME, count)))
            tasks = self._described(window.columns(common.task_records, *names))
            tasks["step_id"] = np.append(ranges.step_id, NULL)[np.searchsorted(ranges.id, tasks.id)]
            tasks["part_id"] = np.append(labels.label_id % PARTS, 0)[np.searchsorted(labels.id, tasks.id)]
            if len(called := np.flatnonzero(tasks.call != NULL)):  # a call's FLOPs cannot be split
                whole = group_by(tasks.call[called])
                tasks.part_id[called] = tasks.part_id[called[whole.first]][whole.of_row]
            for device_id in distinct(tasks.device_id).tolist():
                yield device_id, self._added_up(tasks.take(tasks.device_id == device_id))

    def _described(self, tasks: Frame) -> Frame:
        """The compute tasks, each with its `operator`, its `call` and its row among the costs."""
        tasks = Frame(tasks, operator=find(self._operators.id, tasks.operator_id))
        tasks = tasks.take(tasks.operator != NULL)
        row = find(self._calls.id, tasks.span_id)
        call, kind = pick(self._calls.call, row), pick(self._calls.kind, row)
        if self._replayed.length:
            row = find(self._replayed.id, tasks.id)
            call[row != NULL], kind[row != NULL] = (self._replayed[name][row[row != NULL]] for name in ("call", "kind"))
        cost = np.where(call == NULL, tasks.operator, self._operators.length + kind)
        return Frame(tasks, call=call, cost=cost, ns=tasks.end_ns - tasks.start_ns)

    def _added_up(self, tasks: Frame) -> Frame:
        marked = pick(self._marks.flops, find(self._marks.id, tasks.id), np.nan)
        groups = group_by(tasks.step_id, tasks.cost, marked > 0, tasks.part_id)
        first, is_longest = groups.first, tasks.ns == groups.max(tasks.ns)[groups.of_row]
        longest = np.empty_like(first)
        longest[groups.of_row[is_longest]] = tasks.operator[is_longest]
        operators, is_kernel = self._operators.take(longest), tasks.call[first] == NULL
        work, count = self._costs.take(tasks.cost[first]), groups.sum(self._begun(tasks.call))
        work.update(
            counters.add_up(self._view, tasks.id, tasks.ns, groups.of_row, len(first)),
            **operators.only("name", "core", "block_num", "hf32"),
            step_id=tasks.step_id[first],
            part_id=tasks.part_id[first],
            operator_id=np.where(is_kernel, operators.id, NULL),
            kind_id=pick(self._kinds.id, np.where(is_kernel, NULL, tasks.cost[first] - self._operators.length)),
            count=count,
            runs=groups.sizes(),
            total_ns=groups.sum(tasks.ns),
            flops=work.flops * count,
            bytes=work.bytes * count,
            marked=groups.sum(marked),
        )
        return work

    def _begun(self, call: Ints) -> Ints:
        """1 for a kernel that stands alone, and for the first kernel of each call."""
        begins: Ints = (call == NULL).astype(np.int64)
        rows = np.flatnonzero(call != NULL)
        first = rows[group_by(call[rows]).first]
        begins[first] = ~self._has_begun[call[first]]
        self._has_begun[call[first]] = True
        return begins
