"""What a click shows at once: the record itself, its place in the model and the calls that led to it."""

from collections.abc import Iterable

import numpy as np

from msprof_py.present.document import Section, Table, Text, section
from msprof_py.results import Rank, labels, records
from msprof_py.results.records import Record
from msprof_py.units import duration, shortened, size
from msprof_py.viewer.messages import Subject
from msprof_py.vocabulary.model_parts import Labels

Fact = tuple[str, object]


def describe(rank: Rank, subject: Subject, origin_ns: int) -> tuple[list[Section | None], int | None]:
    """Its sections, and the host span that launched it."""
    title = f"{shortened(subject.name, 120)}: {duration(subject.end_ns - subject.start_ns)}"
    when = ("begins", f"{(subject.start_ns - origin_ns) / 1e6:,.6f} ms, on rank {subject.rank_id}")
    title = title[0].upper() + title[1:] if subject.kind in ("gap", "range") else title
    if subject.id is None or subject.kind == "gap":
        return [section("facts", title, listing([when]))], None
    ids, span_id = np.array([subject.id]), None
    if subject.kind == "span":
        own, *stack = records.stack(rank, subject.id)
        known = [*_in_model(labels.labels_of_spans(rank, ids)), *_of_span(own)]
    elif subject.kind == "task":
        own = records.task(rank, subject.id)
        known, span_id = [*_in_model(labels.labels_of_tasks(rank, ids)), *_of_task(own)], own["span_id"]
    else:
        own = records.op(rank, subject.id)
        known, span_id = [*_in_model(labels.labels_of_ops(rank, ids)), *_of_op(own)], own["span_id"]
    stack = stack if subject.kind == "span" else records.stack(rank, span_id)
    calls = Table.of(
        {"call": None, "takes": duration},
        ((call["name"].removeprefix("nn.Module: "), call["duration_ns"]) for call in stack),
    )
    name = ("name", own["name"] if own["name"] != shortened(subject.name, 120) else None)
    heading = "Called from" if subject.kind == "span" else "Launched by"
    unknown = (
        Text("The capture does not say which host call launched it.", quiet=True) if subject.kind != "span" else None
    )
    return [
        section("facts", title, listing([name, when, *known])),
        section("stack", heading, calls or unknown),
    ], span_id


def listing(facts: Iterable[Fact]) -> Table | None:
    """Those that are known."""
    return Table.of({"": None, " ": None}, ((name, str(value)) for name, value in facts if value not in (None, "")))


def _in_model(found: Labels) -> list[Fact]:
    model_pass, layer, block = Labels.of(found.ids[0]).names()
    parts = [f"{model_pass} pass" if model_pass != "other" else "", "" if layer is None else f"layer {layer}"]
    return [("in the model", ", ".join(filter(None, [*parts, block if block != "other" else ""])))]


def _of_span(span: Record) -> list[Fact]:
    return [
        ("kind", span["kind"]),
        ("self time", duration(span["self_ns"])),
        ("acts on", span["item"]),
        ("input shapes", span["shape"]),
        ("attributes", span["attributes"]),
    ]


def _of_task(task: Record) -> list[Fact]:
    named = {"step": "index_id", "type": "op_type", "runs on": "task_type", "blocks": "block_num"}
    named |= {
        name.replace("_", " "): name for name in ("input_shapes", "input_data_types", "output_shapes", "attributes")
    }
    return [(label, task[column]) for label, column in named.items()]


def _of_op(op: Record) -> list[Fact]:
    return [
        ("group", op["group_name"] or op["group_id"]),
        ("members", op["group_size"]),
        ("size", op["bytes"] and size(op["bytes"])),
        ("data type", op["data_type"]),
        ("algorithm", op["algorithm"]),
    ]
