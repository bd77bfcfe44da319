"""Credits device work to the operators, modules and annotations that asked for it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, distinct, encode, find, group_by, pick
from msprof_py.calculators.common.span_roles import DEEPEST, ROLE_TABLES, SpanRoles, innermost
from msprof_py.calculators.common.work import CATEGORIES, WORK_TABLES, step_of, work_by_device
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common, framework, serving
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_KEYS = ("device_id", "step_id", "category", "is_backward")


class Role(NamedTuple):
    """Positions among the spans."""

    credited: Array
    """For each span, the one of this role that gets what it launches."""
    innermost: Array
    """For each span, itself or the nearest one above it that has this role."""
    above: Array


class Attribution(Calculator):
    reads = (*WORK_TABLES, *ROLE_TABLES, analysed.steps, serving.graph_calls)
    writes = (framework.span_origins, framework.framework_times)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        if not (spans := SpanRoles(view)) or not (work := _work(view)).length:
            return
        kinds, ids, kind = spans.kinds, spans.ids, spans.kind
        roles, in_backward = _roles(view, spans), spans.backward_function != NULL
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
            name_of_span, own = codes.astype(np.int32)[kind], work
            if name == "operator" and (replayed := view.columns(serving.graph_calls)).length:
                own, role, name_of_span = _with_replayed(
                    work, role, name_of_span, replayed, codes[find(kinds.id, replayed.kind_id)]
                )
            times = _times(own, role, name_of_span, out)
            times.update(name=pick(texts, times.name, None), category=np.array(CATEGORIES, object)[times.category])
            out.write(framework.framework_times, role=name, **times)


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
            keys["task_id"] = np.full(rows.length, NULL) if rows is ops else rows.id
            parts.append(Frame(rows.only("span_id", "category"), **keys, time=rows.end_ns - rows.start_ns))
    return Frame.concatenate(parts)


def _roles(view: ViewModel, spans: SpanRoles) -> dict[str, Role]:
    """Those that the capture has."""
    roles = {}
    for name in framework.ROLES:
        if spans.kinds[name].any():
            chain = spans.above
            if name != "operator":
                chain = spans.through_forward if name == "module" else spans.through_waiting
            credited = nearest = innermost(spans.is_a(name), chain)
            if name == "operator":  # aten::mm is what users wrote; aclnnMm and record_param_comms are its insides
                namespaced = innermost(spans.is_a("namespaced"), chain)
                credited = np.where(namespaced != NULL, namespaced, nearest)
            roles[name] = Role(credited, nearest, pick(nearest, chain))
    return roles


def _with_replayed(work: Frame, role: Role, name: Array, replayed: Frame, names: Array) -> tuple[Frame, Role, Array]:
    """Each call that a graph replays counts as one more span, which lies in no other."""
    calls, row = group_by(replayed.call), find(replayed.id, work.task_id)
    added = len(name) + np.arange(len(calls.first))
    role = Role(
        np.append(role.credited, added), np.append(role.innermost, added), np.append(role.above, 0 * added + NULL)
    )
    work = Frame(work, span=np.where(row == NULL, work.span, pick(added[calls.of_row], row)))
    return work, role, np.append(name, names[calls.first])


def _times(work: Frame, role: Role, name: Array, out: Writer) -> Frame:
    own = Frame(work.only(*_KEYS), name=pick(name, pick(role.credited, work.span)))
    own.update(
        count=np.ones(work.length, np.int64), self_ns=work.time, total_ns=np.where(own.name == NULL, work.time, 0)
    )
    callers = pick(role.credited, work.span)
    own["calls"] = np.zeros(work.length, np.int64)
    own.calls[group_by(callers, work.device_id).first] = 1
    own.calls[callers == NULL] = 0
    parts = [_added_up(own, "name")]
    for inside in _climb(
        Frame(work.only(*_KEYS), span=pick(role.innermost, work.span), total_ns=work.time), role, name, out
    ):
        nothing = np.zeros(inside.length, np.int64)
        parts.append(_added_up(Frame(inside, count=nothing, calls=nothing, self_ns=nothing), "name"))
    return _added_up(Frame.concatenate(parts), "name")


def _climb(work: Frame, role: Role, name: Array, out: Writer) -> Iterator[Frame]:
    """The work under each name, a level at a time. Where a name recurs on the way up, only the outermost counts."""
    spans = np.flatnonzero(role.innermost == np.arange(len(name)))
    recurs, ancestors = np.zeros(len(name), bool), role.above[spans]
    for _ in range(DEEPEST):
        spans, ancestors = spans[ancestors != NULL], ancestors[ancestors != NULL]
        recurs[spans[name[spans] == name[ancestors]]] = True
        ancestors = role.above[ancestors]
    for _ in range(DEEPEST):
        work = _added_up(work.take(work.span != NULL), "span")
        if not work.length:
            return
        counted = work.take(~recurs[work.span])
        counted["name"] = name[counted.pop("span")]
        yield counted
        work["span"] = role.above[work.span]
    message = f"Spans nest more than {DEEPEST} deep, so the outer ones' total_ns is too low."
    out.warn("deep_nesting", "framework_times", np.count_nonzero(work.span != NULL), message)


def _added_up(rows: Frame, key: str) -> Frame:
    keys: dict[str, Array] = rows.only(*_KEYS, key)
    groups = group_by(*keys.values())
    return Frame({name: rows[name][groups.first] if name in keys else groups.sum(rows[name]) for name in rows})
