import msgspec
import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Frame, Ints, encode, find, group_by, match, neighbours, pick
from msprof_py.calculators.ascend.ai_cpu_streams import IDS, kernel_streams
from msprof_py.calculators.ascend.batches import number_batches
from msprof_py.calculators.ascend.calls import CallLevels, Calls, last_record
from msprof_py.calculators.ascend.copies import copy_shares
from msprof_py.calculators.ascend.descriptions import Evidence, describe_launch, is_operator_launch
from msprof_py.stages.windowed import Period, WindowedCalculator
from msprof_py.store.schema import ascend, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_EVIDENCE_TABLES = {
    "task": ascend.host_task_kinds,
    "node": common.span_kinds,
    "hccl": common.span_kinds,
    "info": ascend.node_infos,
    "attributes": ascend.names,
    "context_name": ascend.names,
}
_STAMPED_TABLES = (
    *(ascend.node_records, ascend.tensor_records, ascend.attribute_records, ascend.context_records),
    *(ascend.hccl_task_records, ascend.copy_records, ascend.host_tasks),
)


class Launches(WindowedCalculator):
    """Places each host task among the calls around it, and describes it from the records within those calls."""

    reads = (
        *(common.capture, common.devices, common.span_records, ascend.batch_starts),
        *(*_STAMPED_TABLES, ascend.captured_streams, ascend.captured_ops, ascend.ai_cpu_streams),
        *dict.fromkeys(_EVIDENCE_TABLES.values()),
    )
    writes = (ascend.launches, ascend.announced_tasks, common.operators)
    windowed = ascend.host_tasks

    def calculate_window(self, view: ViewModel, rows: slice, out: Writer) -> None:
        tasks = view.narrowed(ascend.host_tasks, rows).columns(ascend.host_tasks)
        period = self.period(view, rows, "time_ns")
        view = _surroundings(view, tasks.time_ns, period)
        levels, stamps = CallLevels(view), tasks.only("thread_id", "time_ns")
        evidence = Frame(task=tasks.kind_id)
        span_id = _gather_from_nodes(levels.of("node"), stamps, evidence, period, view, out)
        hccl_span_id = _gather_from_hccl(levels.of("communication"), stamps, evidence, period, view, out)
        span_id = np.where(span_id == NULL, hccl_span_id, span_id)
        models = levels.of("model")
        _fill_with_innermost(span_id, stamps, [levels.of("acl"), models])
        if (span_id == NULL).any():
            _fill_with_innermost(span_id, stamps, [levels.of("runtime")])
        _gather_from_captures(tasks, evidence, view)
        out.write(
            ascend.launches,
            id=tasks.id,
            batch_id=_batch_ids(tasks, view),
            model_id=_model_ids(models, tasks, view),
            span_id=span_id,
            hccl_span_id=hccl_span_id,
            operator_id=_describe(evidence, _rare_facts(tasks, period, view, out), view, out),
        )


def _surroundings(view: ViewModel, times: Ints, period: Period) -> ViewModel:
    """Only the calls and records near these times and this period. A launch call across the edge is kept whole."""
    edges = [int(times.min(initial=period.first)), int(times.max(initial=period.last))]
    kinds = view.columns(common.span_kinds, "id", "kind")
    for time in list(edges):
        crossing = view.between(common.span_records, time, time, "start_ns", "end_ns").columns(common.span_records)
        crossing = crossing.take(kinds.kind[find(kinds.id, crossing.kind_id)] == "node")
        edges += [*crossing.start_ns.tolist(), *crossing.end_ns.tolist()]
    view = view.between(common.span_records, min(edges), max(edges), "start_ns", "end_ns")
    for table in _STAMPED_TABLES:
        view = view.between(table, min(edges), max(edges), "time_ns")
    return view


def _gather_from_nodes(
    outer: Calls, tasks: Frame, evidence: Frame, period: Period, view: ViewModel, out: Writer
) -> Ints:
    """Launch calls nest two deep: an `hcom_*` launch may hold the launch of its AI CPU kernel."""
    inner = outer.inner()
    nodes = Frame.concatenate([calls.spans.only("id", "kind_id") for calls in (outer, inner)])

    def place(records: Frame) -> tuple[Ints, Ints]:
        around, within = outer.around(records), inner.around(records)
        return around, np.where(within == NULL, around, outer.spans.length + within)

    def attach(table: Table, column: str, innermost: bool = False) -> Ints:
        records = view.columns(table, "thread_id", "time_ns", column)
        owner = place(records)[innermost]
        _note_orphans(owner[period.holds(records.time_ns)], table, out)
        return pick(records[column], last_record(owner, records.time_ns, nodes.length))

    outer_node, node = place(tasks)
    evidence["node"] = pick(nodes.kind_id, node)
    evidence["info"] = attach(ascend.node_records, "info_id", innermost=True)[node]
    evidence["tensors"] = attach(ascend.tensor_records, "list_id")[outer_node]
    evidence["attributes"] = attach(ascend.attribute_records, "text_id")[outer_node]

    contexts = view.columns(ascend.context_records, mask=view.column(ascend.context_records, "is_communication") == 0)
    owner = place(contexts)[1]
    evidence["context_name"] = pick(contexts.name_id, last_record(owner, contexts.time_ns, nodes.length))[node]
    is_new = (owner != NULL) & period.holds(contexts.time_ns)
    out.write(ascend.announced_tasks, span_id=nodes.id[owner[is_new]], context_id=contexts.first_id[is_new])
    return pick(nodes.id, node)


def _gather_from_hccl(
    calls: Calls, tasks: Frame, evidence: Frame, period: Period, view: ViewModel, out: Writer
) -> Ints:
    records = view.between(ascend.hccl_task_records, *period, "time_ns").columns(ascend.hccl_task_records)
    span_id = calls.id_around(records)
    _note_orphans(span_id, ascend.hccl_task_records, out)
    announced = Frame(records.only("context_id", "primitive_id"), span_id=span_id)
    out.write(ascend.announced_tasks, **announced.take(span_id != NULL))
    call = calls.around(tasks)
    evidence["hccl"] = pick(calls.spans.kind_id, call)
    return pick(calls.spans.id, call)


def _note_orphans(owner: Ints, table: Table, out: Writer) -> None:
    message = "These records lie in no host call, so they describe no task. The calls' own records may be lost."
    out.warn("record_without_call", table.name, np.count_nonzero(owner == NULL), message)


def _fill_with_innermost(span_id: Ints, tasks: Frame, levels: list[Calls]) -> None:
    rows = np.flatnonzero(span_id == NULL)
    unplaced, latest = tasks.take(rows), np.full(len(rows), NULL)
    for calls in levels:
        call = calls.around(unplaced)
        start = pick(calls.spans.start_ns, call)
        span_id[rows[start > latest]] = calls.spans.id[call[start > latest]]
        latest = np.maximum(latest, start)


def model_numbers(models: Calls, view: ViewModel) -> Ints:
    items = view.lookup(common.span_kinds, models.spans.kind_id, "item").item
    return np.array([int(item) if int(item) < common.NO_MODEL else NULL for item in items], np.int64)


def _model_ids(models: Calls, tasks: Frame, view: ViewModel) -> Ints:
    """From the model call around the task, else from the graph that was being captured on its stream."""
    model_id = pick(model_numbers(models, view), models.around(tasks))
    captures = view.columns(ascend.captured_streams)
    capture, _ = neighbours(
        [captures.device_id, captures.stream_id], captures.time_ns, [tasks.device_id, tasks.stream_id], tasks.time_ns
    )
    return np.where(model_id == NULL, pick(captures.model_id, capture), model_id)


def _gather_from_captures(tasks: Frame, evidence: Frame, view: ViewModel) -> None:
    ops = view.columns(ascend.captured_ops)
    if not ops.length:
        return
    found = match([ops[name] for name in IDS], [tasks[name] for name in IDS])
    rows = np.flatnonzero((found != NULL) & (evidence.node == NULL))
    for name, column in (("info", ops.info_id), ("tensors", ops.list_id), ("attributes", ops.text_id)):
        evidence[name][rows] = column[found[rows]]


def _rare_facts(tasks: Frame, period: Period, view: ViewModel, out: Writer) -> Frame:
    """Columns over the tasks that are there only if the dump has the records for them."""
    facts, streams = copy_shares(tasks.id, period, view, out), kernel_streams(view)
    if streams.length:
        facts["drives_communication"] = np.isin(tasks.stream_id, streams.stream_id)
    return facts


def _describe(evidence: Frame, facts: Frame, view: ViewModel, out: Writer) -> Ints:
    """The rules run once for each distinct set of evidence. The tensors, which may never repeat, are added after."""
    list_id = evidence.pop("tensors")
    cases = group_by(*evidence.values(), *(encode(fact) if fact.dtype == object else fact for fact in facts.values()))
    has_details = view.column(common.capture, "detail_level")[0] != 0
    found = [
        [row if row.id != NULL else None for row in view.lookup(table, evidence[name][cases.first]).rows()]
        for name, table in _EVIDENCE_TABLES.items()
    ]
    operators, is_incomplete = [], []
    for row, *known in zip(cases.first.tolist(), *found, strict=True):
        said = Evidence(*known)
        operator = describe_launch(said, has_details)
        if "drives_communication" in facts and facts.drives_communication[row] and operator["category"] == "compute":
            operator["category"] = "communication"
        if "copy_bytes" in facts and facts.copy_bytes[row] != NULL:
            copy = {"bytes": int(facts.copy_bytes[row]), "direction": facts.copy_direction[row]}
            operator["attributes"] = msgspec.json.encode(copy).decode()
        operators.append(operator)
        is_incomplete.append(has_details and said.info is None and is_operator_launch(said))
    message = "These kernels have no node_basic_info record, so they have a name but no type, shapes or block count."
    out.warn("operator_without_description", "host_tasks", cases.sizes()[is_incomplete].sum(), message)

    has_tensors = np.array([operator.pop("has_tensors", False) for operator in operators], bool)
    variants = group_by(cases.of_row, np.where(has_tensors[cases.of_row], list_id, NULL))
    case = cases.of_row[variants.first]
    list_id = np.where(has_tensors[case], list_id[variants.first], NULL)
    return out.intern_variants(common.operators, Frame(id=list_id, list_id=list_id), operators, case)[variants.of_row]


def _batch_ids(tasks: Frame, view: ViewModel) -> Ints:
    devices = view.columns(common.devices, "device_id", "logs_flips")
    counted = number_batches(tasks, tasks.time_ns, view, "host")
    is_counted = find(np.sort(devices.device_id[devices.logs_flips == 1]), tasks.device_id) != NULL
    return np.where(is_counted, counted, tasks.batch_id)
