"""Host spans. They are most of a trace, so they are written block by block, and only what others link to is kept."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Mask, match
from msprof_py.parsers.chrome.dialect import Allocation, Span
from msprof_py.parsers.chrome.events import LAYER_FIGURES
from msprof_py.parsers.chrome.meanings import Meanings
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer


class HostSpans:
    def __init__(self, meanings: Meanings, out: Writer) -> None:
        self._meanings, self._out = meanings, out
        self._columns = ["form", "start_ns", "end_ns", "link", "handover", "sequence", "sequence_number"]
        self._columns += LAYER_FIGURES if meanings.dialect.trace.has_layer_figures else ()
        self._is_span = meanings.mask(Span)
        self._kind_id = meanings.column(Span, lambda span: out.intern(common.span_kinds, **span.kind))
        self._is_mark = meanings.mask(Span, lambda span: span.step is not None or span.collective is not None)
        self._is_owner = meanings.mask(Span, lambda span: span.kind["layer"] == "framework")
        self._is_owner &= meanings.mask(Allocation).any()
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

    def finish(self) -> tuple[Frame, Frame, Frame]:
        """The launch calls, the spans that describe collectives, and the operators that may own memory."""
        launches, marks, handovers, owners = map(Frame.concatenate, self._kept.values())
        index_id = self._meanings.column(Span, lambda span: NULL if span.step is None else span.step)[marks.form]
        steps = Frame(marks.only("start_ns", "end_ns"), index_id=index_id).take(index_id != NULL)
        self._out.write(common.host_steps, **steps.take(np.argsort(steps.start_ns, kind="stable")))

        gives = self._meanings.mask(Span, lambda span: span.hands_over)[handovers.form]
        givers, takers = handovers.take(gives), handovers.take(~gives)
        giver = match([givers.handover], [takers.handover])
        self._out.write(common.span_causes, id=takers.id[giver != NULL], cause_id=givers.id[giver[giver != NULL]])
        return launches, marks.take(index_id == NULL), owners
