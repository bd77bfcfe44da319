import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import Frame, Ints, distinct, find, group_by, pick, run_starts
from msprof_py.calculators.common.span_roles import ROLE_TABLES, SpanRoles
from msprof_py.calculators.layers.evidence import Evidence
from msprof_py.calculators.layers.labelling import Labelled, label
from msprof_py.calculators.layers.work import TABLES, Sort, read_work
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, layers, serving
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.model_parts import BLOCK_NAMES, PARTS, PASS_NAMES, Labels


class ModelLabels(Calculator):
    effort = 3
    reads = (*TABLES, *ROLE_TABLES, serving.repetitions)
    writes = (
        *(layers.model_labels, layers.task_labels, layers.op_labels, layers.span_labels),
        *(layers.layer_times, layers.model_structure),
    )

    def calculate(self, view: ViewModel, out: Writer) -> None:
        roles, steps = SpanRoles(view), view.columns(analysed.steps, "device_id", "index_id")
        spans = Evidence(view, roles) if roles else None
        if not (work := read_work(view, spans)).length:
            return
        work["label"] = np.zeros(work.length, np.int64)
        were_found = view.column(serving.repetitions, "device_id")
        for device_id in distinct(work.device_id).tolist():
            own = slice(*np.searchsorted(work.device_id, [device_id, device_id + 1]))
            has_marks = device_id not in were_found and steps.index_id[steps.device_id == device_id].tolist() != [0]
            work.label[own], *facts = label(work.take(own), spans, has_marks=has_marks)
            out.write(
                layers.model_structure,
                device_id=device_id,
                **dict(zip(Labelled._fields[1:], facts, strict=True)),
            )
        if spans and work.sort[0] == Sort.HOST_OPERATOR:
            order = np.argsort(work.span)
            owners = find(work.span[order], spans.host_operators()[1])
            _write_ranges(out, layers.span_labels, roles.ids, pick(work.label[order], owners, 0))
        for table, chosen in (
            (layers.task_labels, work.sort == Sort.KERNEL),
            (layers.op_labels, work.sort >= Sort.AFTER),
        ):
            _write_ranges(out, table, work.id[chosen], work.label[chosen])
        _write_times(out, work)


def _write_ranges(out: Writer, table: Table, ids: Ints, labels: Ints) -> None:
    order = np.argsort(ids, kind="stable")
    is_last = np.roll(run_starts(labels[order]), -1)
    out.write(table, id=ids[order[is_last]], label_id=labels[order[is_last]])


def _write_times(out: Writer, work: Frame) -> None:
    groups = group_by(work.device_id, work.step_id, work.label)
    out.write(
        layers.layer_times,
        **work.only("device_id", "step_id").take(groups.first),
        label_id=work.label[groups.first],
        count=groups.sizes(),
        total_ns=groups.sum(work.total_ns),
        communication_ns=groups.sum(work.total_ns * (work.sort >= Sort.AFTER)),
        exposed_ns=groups.sum(work.exposed_ns),
    )
    ids = distinct(np.concatenate([work.label[groups.first], work.label[groups.first] % PARTS, [0]]))
    model_pass, layer, block = Labels.of(ids)
    names = {"model_pass": np.array(PASS_NAMES, object)[model_pass], "block": np.array(BLOCK_NAMES, object)[block]}
    out.write(layers.model_labels, id=ids, layer=layer, **names)
