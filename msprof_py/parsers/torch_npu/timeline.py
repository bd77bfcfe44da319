"""The framework's events in a `trace_view.json` that lies beside the data from which the rest of it was made."""

from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL, Frame
from msprof_py.parsers.chrome.events import EventDecoder, Form
from msprof_py.parsers.chrome.reader import TraceReader
from msprof_py.parsers.text_stream import open_text
from msprof_py.parsers.torch_npu import spans
from msprof_py.parsers.torch_npu.spans import SpanKind
from msprof_py.store.writer import Writer

_ARGS = ("Input Dims", "Input type", "Call stack")
_COLUMNS = ("form", "start_ns", "duration_ns", "sequence_number", "handover")


def write_layer(file: Path, out: Writer) -> None:
    decoder, blocks = EventDecoder(_ARGS), [Frame(dict.fromkeys(_COLUMNS, np.empty(0, np.int64)))]
    with open_text(file) as stream:
        reader = TraceReader(stream)
        for block in reader.batches(decoder.decode, decoder.check):
            blocks.append(Frame({name: block.get(name, np.full(block.length, NULL)) for name in _COLUMNS}))
        stream.report(out)
    message = "The timeline is damaged or cut short, so some of the framework's spans may be missing."
    out.warn("damaged_timeline", file.name, bool(reader.unreadable.count or not reader.is_closed), message)
    events, forms = Frame.concatenate(blocks), decoder.forms()
    kinds = [_kind(form) for form in forms]
    thread_id = np.array([_thread(form) if kind else NULL for form, kind in zip(forms, kinds, strict=True)], np.int64)
    events = events.take(thread_id[events.form] != NULL)
    events.update(
        kind=events.pop("form"), correlation=events.pop("handover"), end_ns=events.start_ns + events.duration_ns
    )
    events["thread_id"] = thread_id[events.kind]
    is_plausible = spans.plausible(events.start_ns, events.end_ns)
    message = "These events have impossible times, and were left out."
    out.warn("bad_records", file.name, np.count_nonzero(~is_plausible), message)
    spans.write_spans(events.take(is_plausible), kinds, file.name, out)


def _thread(form: Form) -> int:
    return int(form.thread) if form.thread.isdecimal() and len(form.thread) < 19 else NULL


def _kind(form: Form) -> SpanKind:
    """Empty for events of other layers."""
    match form.phase, form.category:
        case "X", "cpu_op":
            return spans.operator(form.name, *map(form.text, _ARGS))
        case "X", "python_function":
            return spans.python_frame(form.name)
        case "X", "enqueue" | "dequeue":
            return spans.queue_call(form.name)
        case "X", "GC":
            return spans.COLLECTION
    return {}
