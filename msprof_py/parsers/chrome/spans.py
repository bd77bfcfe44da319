"""Host spans. They are most of a trace, so they are written block by block, and only what others link to is kept."""

from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, match, neighbours, order_by, pick, run_starts
from msprof_py.parsers.chrome.dialect import Allocation, Span
from msprof_py.parsers.chrome.events import LAYER_FIGURES
from msprof_py.parsers.chrome.meanings import Meanings
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer


class Host(NamedTuple):
    """The spans that other events refer to."""

    launches: Frame
    marks: Frame
    """Those that describe collectives."""
    operators: Frame
    """The other framework operators. Empty if the trace has neither allocations nor collectives."""


class HostSpans:
    def __init__(self, meanings: Meanings, out: Writer) -> None:
        self._meanings, self._out = meanings, out
        self._columns = ["form", "start_ns", "end_ns", "link", "handover", "sequence", "sequence_number"]
        self._columns += LAYER_FIGURES if meanings.dialect.trace.has_layer_figures else ()
        self._is_span = meanings.mask(Span)
        forms, self._kind_id = np.flatnonzero(self._is_span), np.full(len(self._is_span), NULL)
        self._kind_id[forms] = meanings.intern(
            out, common.span_kinds, forms, [], lambda row: meanings.roles[forms[row]].kind
        )
        self._is_mark = meanings.mask(Span, lambda span: span.step is not None or span.collective is not None)
        self._is_owner = meanings.mask(Span, lambda span: span.kind["layer"] == "framework")
        is_call = meanings.mask(Span, lambda span: span.collective is not None)
        self._is_owner &= ~is_call & (meanings.mask(Allocation).any() or is_call.any())
        self._kept: dict[str, list[Frame]] = {"launches": [], "marks": [], "handovers": [], "owners": []}

    def write(self, events: Frame) -> None:
        spans = events.only(*self._columns).take(self._is_span[events.form])
        spans["thread_id"] = self._meanings.thread_id[spans.form]
        place = ("thread_id", "start_ns", "end_ns")
        spans["id"] = self._out.write(common.span_records, **spans.only(*place), kind_id=self._kind_id[spans.form])
        self._write_details(spans)
        self._keep("launches", spans.only("id", "link", "thread_id", "start_ns"), spans.link != NULL)
        self._keep("marks", spans.only("id", "form", "sequence", *place), self._is_mark[spans.form])
        self._keep("handovers", spans.only("id", "form", "handover"), spans.handover != NULL)
        self._keep("owners", spans.only("form", *place), self._is_owner[spans.form])

    def _keep(self, name: str, spans: Frame, chosen: Mask) -> None:
        self._kept[name].append(spans.take(chosen))

    def _write_details(self, spans: Frame) -> None:
        details = spans.only("id", "sequence_number")
        if self._meanings.dialect.trace.has_layer_figures:
            details.update({name: np.maximum(spans[name], 0) for name in LAYER_FIGURES})  # Go leaves out zeros
        else:
            details = details.take(details.sequence_number != NULL)
        self._out.write(common.span_details, **details)

    def finish(self) -> Host:
        launches, marks, handovers, owners = map(Frame.concatenate, self._kept.values())
        index_id = self._meanings.column(Span, lambda span: NULL if span.step is None else span.step)[marks.form]
        steps = Frame(
            marks.only("start_ns", "end_ns"), index_id=index_id, rank_id=self._meanings.merged_rank[marks.form]
        ).take(index_id != NULL)
        self._out.write(common.host_steps, **steps.take(np.argsort(steps.start_ns, kind="stable")))

        gives = self._meanings.mask(Span, lambda span: span.hands_over)[handovers.form]
        givers, takers = handovers.take(gives), handovers.take(~gives)
        giver = match([givers.handover], [takers.handover])
        self._out.write(common.span_causes, id=takers.id[giver != NULL], cause_id=givers.id[giver[giver != NULL]])
        return Host(launches, marks.take(index_id == NULL), owners)


def outermost(spans: Frame) -> Frame:
    spans = spans.take(np.argsort(-spans.end_ns, kind="stable"))
    spans = spans.take(order_by(spans.thread_id, then=spans.start_ns))
    threads = np.split(spans.end_ns, np.flatnonzero(run_starts(spans.thread_id))[1:])
    reach = np.concatenate([np.maximum.accumulate(ends) for ends in threads])
    return spans.take(run_starts(spans.thread_id, reach))


def enclosing(spans: Frame, thread_id: Ints, time_ns: Ints) -> Ints:
    """For each moment on a thread, the span that began last before it, if that is still open."""
    latest, _ = neighbours([spans.thread_id], spans.start_ns, [thread_id], time_ns)
    return np.where(time_ns <= pick(spans.end_ns, latest), latest, NULL)
