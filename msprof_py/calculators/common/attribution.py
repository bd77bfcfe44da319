"""Credits device work to the operators, modules and annotations that asked for it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Mask, distinct, encode, find, group_by, neighbours, pick
from msprof_py.calculators.common.work import CATEGORIES, WORK_TABLES, step_of, work_by_device
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common, framework
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_NAMESPACED = re.compile(r"\w+::[\w.]+")
_BACKWARD = re.compile(r"autograd::engine::evaluate_function: .*|[\w:]+Backward\d*")
_DEEPEST = 256
_KEYS = ("device_id", "step_id", "category", "is_backward")


class Role(NamedTuple):
    """Positions among the spans."""

    credited: Array
    """For each span, the one of this role that gets what it launches."""
    innermost: Array
    """For each span, itself or the nearest one above it that has this role."""
    above: Array


class Attribution(Calculator):
    reads = (*WORK_TABLES, analysed.steps, analysed.span_tree, common.span_details)
    writes = (framework.span_origins, framework.framework_times)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        kinds = _classify(view.columns(common.span_kinds, "id", "name", "layer"))
        if not any(kinds[role].any() for role in framework.ROLES) or not (work := _work(view)).length:
            return
        ids = view.column(common.span_records, "id")
        kind = find(kinds.id, view.column(common.span_records, "kind_id")).astype(np.int32)
        roles, in_backward = _roles(view, ids, kinds, kind)
        work["span"] = find(ids, work.pop("span_id"))
        work["is_backward"] = pick(in_backward, work.span, False)

        launches = find(
            ids, np.append(*(view.column(t, "span_id") for t in (common.task_records, common.communication_ops)))
        )
        launches = distinct(launches[launches != NULL])
        origins = {f"{name}_span": pick(ids, role.credited[launches]) for name, role in roles.items()}
        out.write(framework.span_origins, id=ids[launches], is_backward=in_backward[launches], **origins)

        codes = encode(kinds.name)
        texts = kinds.name[group_by(codes).first]
        for name, role in roles.items():
            times = _times(work, role, codes.astype(np.int32)[kind], out)
            times.update(name=pick(texts, times.name, None), category=np.array(CATEGORIES, object)[times.category])
            out.write(framework.framework_times, role=name, **times)


def _classify(kinds: Frame) -> Frame:
    def named(pattern: str | re.Pattern[str], layer: str) -> Mask:
        chosen: Mask = kinds.layer == layer
        chosen[chosen] = [re.fullmatch(pattern, name) is not None for name in kinds.name[chosen]]
        return chosen

    module = named("nn.Module: .*", "model")
    return Frame(
        kinds,
        operator=kinds.layer == "framework",
        namespaced=named(_NAMESPACED, "framework"),
        backward=named(_BACKWARD, "framework"),
        module=module,
        annotation=(kinds.layer == "model") & ~module & ~named(r"ProfilerStep#\d+", "model"),
    )


def _work(view: ViewModel) -> Frame:
    """Compute tasks, copies and communication ops. The tasks inside an op are not counted again."""
    all_steps, parts = view.columns(analysed.steps), []
    if not (all_steps.device_id != common.HOST_DEVICE).any():
        return Frame(span_id=np.empty(0, np.int64))
    for work in work_by_device(view):
        steps = all_steps.take(all_steps.device_id == work.device_id)
        ops = Frame(work.ops, category=np.full(work.ops.length, CATEGORIES.index("communication")))
        for rows in (work.tasks.take(work.is_of("compute") | work.is_of("memory")), ops):
            keys = {"device_id": np.full(rows.length, work.device_id), "step_id": pick(steps.id, step_of(steps, rows))}
            parts.append(Frame(rows.only("span_id", "category"), **keys, time=rows.end_ns - rows.start_ns))
    return Frame.concatenate(parts)


def _roles(view: ViewModel, ids: Array, kinds: Frame, kind: Array) -> tuple[dict[str, Role], Mask]:
    """The roles that the capture has, and which spans lie in the backward pass."""
    above = find(ids, view.column(analysed.span_tree, "parent_id")).astype(np.int32)  # a dozen such arrays follow
    causes = view.columns(common.span_causes)
    above[find(ids, causes.id)] = find(ids, causes.cause_id)
    in_backward = _innermost(kinds.backward[kind], above) != NULL
    roles = {}
    for name in framework.ROLES:
        if kinds[name].any():
            chain = above
            if name == "module":
                chain = _through_forward_pass(view, ids, above, kinds.backward[kind])
            elif name == "annotation":
                chain = _through_waiting_thread(view, above, kinds.backward[kind], kinds.annotation[kind], in_backward)
            credited = innermost = _innermost(kinds[name][kind], chain)
            if name == "operator":  # aten::mm is what users wrote; aclnnMm and record_param_comms are its insides
                namespaced = _innermost(kinds.namespaced[kind], chain)
                credited = np.where(namespaced != NULL, namespaced, innermost)
            roles[name] = Role(credited, innermost, pick(innermost, chain))
    return roles, in_backward


def _through_forward_pass(view: ViewModel, ids: Array, above: Array, is_backward: Mask) -> Array:
    """Hang each backward function under the last forward operator before it that has its sequence number."""
    details = view.columns(common.span_details, "id", "sequence_number")
    details = details.take(details.sequence_number != NULL)
    details["span"] = find(ids, details.id)
    details["start_ns"] = view.column(common.span_records, "start_ns")[details.span]
    backward, forward = details.take(is_backward[details.span]), details.take(~is_backward[details.span])
    origin, _ = neighbours(
        [forward.sequence_number], forward.start_ns, [backward.sequence_number], backward.start_ns, "left"
    )
    chain = above.copy()
    chain[backward.span[origin != NULL]] = forward.span[origin[origin != NULL]]
    return chain


def _through_waiting_thread(
    view: ViewModel, above: Array, is_backward: Mask, is_annotation: Mask, in_backward: Mask
) -> Array:
    """Autograd has threads of its own. Hang their work under the annotation in which the program waits for them."""
    roots, annotations = np.flatnonzero(is_backward & (above == NULL)), np.flatnonzero(is_annotation & ~in_backward)
    if not len(roots) or not len(annotations):
        return above
    spans = view.columns(common.span_records, "thread_id", "start_ns", "end_ns")
    threads = group_by(spans.thread_id[annotations])
    annotations = annotations[threads.of_row == threads.sizes().argmax()]  # the main thread has the most
    annotations = annotations[np.argsort(spans.start_ns[annotations], kind="stable")]
    found = pick(annotations, np.searchsorted(spans.start_ns[annotations], spans.start_ns[roots], "right") - 1)
    for _ in range(_DEEPEST):
        if not (has_ended := (found != NULL) & (spans.end_ns[found] < spans.end_ns[roots])).any():
            break
        found[has_ended] = above[found[has_ended]]
    chain = above.copy()
    chain[roots] = found
    return chain


def _innermost(is_wanted: Mask, above: Array) -> Array:
    """Each span's nearest wanted one, itself included. Every round doubles the distance, and a loop finds nothing."""
    found = np.where(is_wanted, np.arange(len(above), dtype=above.dtype), above)
    is_settled = np.append(is_wanted, True)
    searching = np.flatnonzero(~is_settled[found])
    for _ in range(len(above).bit_length()):
        found[searching] = found[found[searching]]
        searching = searching[~is_settled[found[searching]]]
    found[searching] = NULL
    return found


def _times(work: Frame, role: Role, name: Array, out: Writer) -> Frame:
    own = Frame(work.only(*_KEYS), name=pick(name, pick(role.credited, work.span)))
    own.update(
        count=np.ones(work.length, np.int64), self_ns=work.time, total_ns=np.where(own.name == NULL, work.time, 0)
    )
    parts = [_added_up(own, "name")]
    for inside in _climb(
        Frame(work.only(*_KEYS), span=pick(role.innermost, work.span), total_ns=work.time), role, name, out
    ):
        nothing = np.zeros(inside.length, np.int64)
        parts.append(_added_up(Frame(inside, count=nothing, self_ns=nothing), "name"))
    return _added_up(Frame.concatenate(parts), "name")


def _climb(work: Frame, role: Role, name: Array, out: Writer) -> Iterator[Frame]:
    """The work under each name, a level at a time. Where a name recurs on the way up, only the outermost counts."""
    spans = np.flatnonzero(role.innermost == np.arange(len(name)))
    recurs, ancestors = np.zeros(len(name), bool), role.above[spans]
    for _ in range(_DEEPEST):
        spans, ancestors = spans[ancestors != NULL], ancestors[ancestors != NULL]
        recurs[spans[name[spans] == name[ancestors]]] = True
        ancestors = role.above[ancestors]
    for _ in range(_DEEPEST):
        work = _added_up(work.take(work.span != NULL), "span")
        if not work.length:
            return
        counted = work.take(~recurs[work.span])
        counted["name"] = name[counted.pop("span")]
        yield counted
        work["span"] = role.above[work.span]
    message = f"Spans nest more than {_DEEPEST} deep, so the outer ones' total_ns is too low."
    out.warn("deep_nesting", "framework_times", np.count_nonzero(work.span != NULL), message)


def _added_up(rows: Frame, key: str) -> Frame:
    keys: dict[str, Array] = rows.only(*_KEYS, key)
    groups = group_by(*keys.values())
    return Frame({name: rows[name][groups.first] if name in keys else groups.sum(rows[name]) for name in rows})
