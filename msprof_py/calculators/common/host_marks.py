"""The spans that mark steps on the host: the program's own marks, an engine's annotations, or the user's choice."""

from difflib import get_close_matches

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, match, median, pick
from msprof_py.calculators.common.engine_marks import DRAFT, PREFIXES, Batch, batch_in
from msprof_py.store.schema import common, traces
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer
from msprof_py.units import shortened

MARK_TABLES = (common.host_steps, common.span_records, common.span_kinds, common.devices, traces.thread_ranks)
_MOST_NAMES_COMPARED = 5000
_MUCH_CLOSER = 10


class HostMarks:
    """Each method gives frames of index_id, start_ns and end_ns. In a merged trace, those of the device's own rank."""

    def __init__(self, view: ViewModel) -> None:
        self._view, self._kinds = view, view.columns(common.span_kinds, "id", "name", "layer")
        self._threads = view.columns(traces.thread_ranks)
        devices = view.columns(common.devices, "device_id", "rank_id")
        self._rank_of = dict(zip(devices.device_id.tolist(), devices.rank_id.tolist(), strict=True))
        named = zip(self._kinds.id.tolist(), self._kinds.name.tolist(), strict=True)
        self.batches: dict[int, Batch] = {
            kind_id: batch for kind_id, name in named if name.startswith(PREFIXES) and (batch := batch_in(name))
        }
        """By kind of span."""
        # SGLang can be patched to write vLLM's annotation around its own.
        if engine := next((batch.engine for batch in self.batches.values() if batch.engine != "vLLM"), None):
            self.batches = {kind_id: batch._replace(engine=engine) for kind_id, batch in self.batches.items()}

    def of_program(self, device_id: int) -> Frame:
        marks = self._view.columns(common.host_steps)
        return marks.take(self._is_own(marks.pop("rank_id"), device_id))

    def of_engine(self, device_id: int) -> Frame:
        """With the id and kind_id of each annotation. Where a step bears two, the outer one counts."""
        marks = _numbered(self._spans(np.array(list(self.batches), np.int64), device_id))
        if not marks.length:
            return marks
        names = dict(zip(self._kinds.id.tolist(), self._kinds.name.tolist(), strict=True))
        verifies = [kind_id for kind_id in self.batches if "VERIFY" in names[kind_id]]
        marks = _paired(marks, np.isin(marks.kind_id, verifies))
        drafts = {kind_id: found for kind_id, name in names.items() if (found := DRAFT.fullmatch(name))}
        spans = self._spans(np.array(list(drafts), np.int64), device_id)
        follows = np.isin(spans.kind_id, [kind_id for kind_id, found in drafts.items() if found["follows"]])
        before = np.searchsorted(marks.start_ns, spans.start_ns, "right") - 1
        step = before + (~follows & (spans.end_ns > pick(marks.end_ns, before)))
        spans, step = spans.take((step >= 0) & (step < marks.length)), step[(step >= 0) & (step < marks.length)]
        np.minimum.at(marks.start_ns, step, spans.start_ns)
        np.maximum.at(marks.end_ns, step, spans.end_ns)
        return marks

    def named(self, name: str, device_id: int, out: Writer) -> Frame:
        """A step lasts from one span of this name to the next. The last one is followed by as much as the others."""
        spans = self._spans(self._kinds.id[self._kinds.name == name], device_id)
        threads, counts = np.unique(spans.thread_id, return_counts=True)
        if not spans.length:
            out.warn("steps_not_found", "--step-span", 1, self._no_such_span(name))
            return _numbered(spans)
        marks = _numbered(spans.take(spans.thread_id == threads[counts.argmax()]))
        rest_ns = int(median(marks.start_ns[1:] - marks.end_ns[:-1])) if marks.length > 1 else 0
        return Frame(marks, end_ns=np.append(marks.start_ns[1:], marks.end_ns[-1] + rest_ns))

    def _no_such_span(self, name: str) -> str:
        names = self._kinds.name[np.argsort(self._kinds.layer != "model", kind="stable")][:_MOST_NAMES_COMPARED]
        known = dict.fromkeys(names.tolist())
        close = [other for other in known if name in other][:3] or get_close_matches(name, known)
        hint = f" Similar names: {', '.join(repr(shortened(other)) for other in close)}." * bool(close)
        return f"No host span is named {shortened(name)!r}, so it marks no steps.{hint}"

    def _spans(self, kind_ids: Ints, device_id: int) -> Frame:
        names = ("id", "thread_id", "kind_id", "start_ns", "end_ns")
        if not len(kind_ids):
            return Frame(dict.fromkeys(names, kind_ids))
        chosen = np.isin(self._view.column(common.span_records, "kind_id"), kind_ids)
        spans = self._view.columns(common.span_records, *names, mask=chosen)
        rank_id = pick(self._threads.rank_id, match([self._threads.thread_id], [spans.thread_id]))
        return spans.take(self._is_own(rank_id, device_id))

    def _is_own(self, rank_id: Ints, device_id: int) -> Mask:
        own: Mask = (rank_id == NULL) | (rank_id == self._rank_of.get(device_id, rank_id.max(initial=NULL)))
        return own


def _numbered(spans: Frame) -> Frame:
    """Those that lie within no other, counted from 1."""
    spans = spans.take(np.lexsort((-spans.end_ns, spans.start_ns)))
    reach = np.maximum.accumulate(spans.end_ns)
    spans = spans.take(np.diff(reach, prepend=NULL) > 0)
    return Frame(spans, index_id=np.arange(1, spans.length + 1))


def _paired(marks: Frame, is_verify: Mask) -> Frame:
    """Some releases of SGLang name the draft a verify too. The two follow each other far closer than steps."""
    gaps = marks.start_ns[1:] - marks.end_ns[:-1]
    around = np.minimum(np.append(gaps[1:], gaps.max(initial=0)), np.append(gaps.max(initial=0), gaps[:-1]))[
        : len(gaps)
    ]
    is_draft = np.append(is_verify[:-1] & is_verify[1:] & (_MUCH_CLOSER * gaps < around), False)
    if 2 * is_draft.sum() < is_verify.sum() - 2 or is_draft.sum() < 2:
        return marks
    marks.start_ns[np.roll(is_draft, 1)] = marks.start_ns[is_draft]
    return _numbered(marks.take(~is_draft))
