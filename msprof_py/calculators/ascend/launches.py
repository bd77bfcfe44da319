import msgspec
import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Frame, Ints, encode, find, match, neighbours, pick
from msprof_py.calculators.ascend.ai_cpu_streams import IDS, kernel_streams
from msprof_py.calculators.ascend.batches import number_batches
from msprof_py.calculators.ascend.calls import CallLevels, Calls, last_record
from msprof_py.calculators.ascend.copies import copy_shares
from msprof_py.calculators.ascend.descriptions import Evidence, describe_launch, is_operator_launch
from msprof_py.stages import Calculator
from msprof_py.store.schema import ascend, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_EVIDENCE_TABLES = {
    "task": ascend.host_task_kinds,
    "node": common.span_kinds,
    "hccl": common.span_kinds,
    "info": ascend.node_infos,
    "tensors": ascend.tensor_lists,
    "attributes": ascend.names,
    "context_name": ascend.names,
}


class Launches(Calculator):
    """Places each host task among the calls around it, and describes it from the records within those calls."""

    reads = (
        *(common.capture, common.devices, common.span_records, ascend.host_tasks, ascend.task_flips),
        *(ascend.node_records, ascend.tensor_records, ascend.attribute_records, ascend.context_records),
        *(ascend.hccl_task_records, ascend.captured_streams, ascend.captured_ops),
        *(ascend.ai_cpu_streams, ascend.copy_records),
        *dict.fromkeys(_EVIDENCE_TABLES.values()),
    )
    writes = (ascend.launches, ascend.announced_tasks, common.operators)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        tasks = view.columns(ascend.host_tasks, "thread_id", "time_ns")
        levels = CallLevels(view)
        evidence = Frame(task=view.column(ascend.host_tasks, "kind_id"))
        span_id = _gather_from_nodes(levels.of("node"), tasks, evidence, view, out)
        hccl_span_id = _gather_from_hccl(levels.of("communication"), tasks, evidence, view, out)
        span_id = np.where(span_id == NULL, hccl_span_id, span_id)
        models = levels.of("model")
        _fill_with_innermost(span_id, tasks, [levels.of("acl"), models])
        if (span_id == NULL).any():
            _fill_with_innermost(span_id, tasks, [levels.of("runtime")])
        del levels
        tasks.update(view.columns(ascend.host_tasks, *IDS))
        model_id = _model_ids(models, tasks, view)
        _gather_from_captures(tasks, evidence, view)
        operator_id = _describe(evidence, _rare_facts(tasks, view, out), view, out)
        del evidence
        out.write(
            ascend.launches,
            id=view.column(ascend.host_tasks, "id"),
            batch_id=_batch_ids(tasks, view),
            model_id=model_id,
            span_id=span_id,
            hccl_span_id=hccl_span_id,
            operator_id=operator_id,
        )


def _gather_from_nodes(outer: Calls, tasks: Frame, evidence: Frame, view: ViewModel, out: Writer) -> Ints:
    """Launch calls nest two deep: an `hcom_*` launch may hold the launch of its AI CPU kernel."""
    inner = outer.inner()
    nodes = Frame.concatenate([calls.spans.only("id", "kind_id") for calls in (outer, inner)])

    def place(records: Frame) -> tuple[Ints, Ints]:
        around, within = outer.around(records), inner.around(records)
        return around, np.where(within == NULL, around, outer.spans.length + within)

    def attach(table: Table, column: str, innermost: bool = False) -> Ints:
        records = view.columns(table, "thread_id", "time_ns", column)
        owner = place(records)[innermost]
        _note_orphans(owner, table, out)
        return pick(records[column], last_record(owner, records.time_ns, nodes.length))

    outer_node, node = place(tasks)
    evidence["node"] = pick(nodes.kind_id, node)
    evidence["info"] = attach(ascend.node_records, "info_id", innermost=True)[node]
    evidence["tensors"] = attach(ascend.tensor_records, "list_id")[outer_node]
    evidence["attributes"] = attach(ascend.attribute_records, "text_id")[outer_node]

    contexts = view.columns(ascend.context_records, mask=view.column(ascend.context_records, "is_communication") == 0)
    owner = place(contexts)[1]
    evidence["context_name"] = pick(contexts.name_id, last_record(owner, contexts.time_ns, nodes.length))[node]
    out.write(
        ascend.announced_tasks, span_id=nodes.id[owner[owner != NULL]], context_id=contexts.first_id[owner != NULL]
    )
    return pick(nodes.id, node)


def _gather_from_hccl(calls: Calls, tasks: Frame, evidence: Frame, view: ViewModel, out: Writer) -> Ints:
    records = view.columns(ascend.hccl_task_records)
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


def _rare_facts(tasks: Frame, view: ViewModel, out: Writer) -> Frame:
    """Columns over the tasks that are there only if the dump has the records for them."""
    facts, streams = copy_shares(tasks, view, out), kernel_streams(view)
    if streams.length:
        facts["drives_communication"] = np.isin(tasks.stream_id, streams.stream_id)
    return facts


def _describe(evidence: Frame, facts: Frame, view: ViewModel, out: Writer) -> Ints:
    tables = {table: view.by_id(table) for table in set(_EVIDENCE_TABLES.values())}
    has_details = view.column(common.capture, "detail_level")[0] != 0
    incomplete = set()

    def describe(row: int) -> dict[str, object]:
        found = Evidence(**{name: tables[table].get(evidence[name][row]) for name, table in _EVIDENCE_TABLES.items()})  # type: ignore[arg-type]
        operator = describe_launch(found, has_details)
        if "drives_communication" in facts and facts.drives_communication[row] and operator["category"] == "compute":
            operator["category"] = "communication"
        if "copy_bytes" in facts and facts.copy_bytes[row] != NULL:
            copy = {"bytes": int(facts.copy_bytes[row]), "direction": facts.copy_direction[row]}
            operator["attributes"] = msgspec.json.encode(copy).decode()
        if has_details and found.info is None and is_operator_launch(found):
            incomplete.add(out.intern(common.operators, **operator))
        return operator

    keys = [encode(column) if column.dtype == object else column for column in facts.values()]
    operator_id = out.intern_each(common.operators, [*evidence.values(), *keys], describe)
    message = "These kernels have no node_basic_info record, so they have a name but no type, shapes or block count."
    out.warn("operator_without_description", "host_tasks", np.isin(operator_id, list(incomplete)).sum(), message)
    return operator_id


def _batch_ids(tasks: Frame, view: ViewModel) -> Ints:
    devices = view.columns(common.devices, "device_id", "logs_flips")
    counted = number_batches(tasks, tasks.time_ns, view.columns(ascend.task_flips), "host")
    is_counted = find(np.sort(devices.device_id[devices.logs_flips == 1]), tasks.device_id) != NULL
    return np.where(is_counted, counted, view.column(ascend.host_tasks, "batch_id"))
