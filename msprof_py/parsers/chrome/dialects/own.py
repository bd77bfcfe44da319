"""The timelines that `export --format timeline` writes."""

import re
from contextlib import suppress
from pathlib import Path

from msprof_py.parsers.chrome.dialect import (
    Collective,
    Counter,
    Dialect,
    Iteration,
    MemorySample,
    Role,
    Span,
    Task,
    Trace,
    not_understood,
    task,
)
from msprof_py.parsers.chrome.events import Form
from msprof_py.parsers.text_stream import open_text
from msprof_py.store.schema.common import HOST_DEVICE, NO_MODEL

_CATEGORIES = ("compute", "communication", "memory")
_SPAN_TEXTS = ("item", "shape")
_TASK_TEXTS = ("op_type", "input_shapes")
_OP_TEXTS = ("op_type", "group_id", "group_name", "data_type", "algorithm")
_OP_NUMBERS = ("group_size", "group_rank", "peer_rank", "model_id", "element_count", "bytes")


def is_export(path: Path) -> bool:
    with suppress(OSError), open_text(path) as stream:
        return bool(re.match(rb'[^{]{0,8}\{\s*"msprof_py"\s*:', stream.read(64)))
    return False


class Own(Dialect):
    producer = "a timeline of msprof-py"
    args = (
        *("device_id", "rank_id", "stream_id", "lane_of", "index_id"),
        *("kind", "layer", "category", "sample_rate", "task_type", "bounds_run"),
        *(*_SPAN_TEXTS, *_TASK_TEXTS, *_OP_TEXTS, *_OP_NUMBERS),
    )
    counts_from_start = True

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        named = [form for form in trace.forms if form.phase == "M"]
        self._threads = {(form.process, form.thread): form for form in named if form.name == "thread_name"}
        self._devices = _number_devices([form for form in named if "device_id" in form.args])

    @staticmethod
    def recognises(trace: Trace) -> bool:
        return "msprof_py" in trace.header

    def role(self, form: Form) -> Role:
        device_id = self._devices.get(form.process, HOST_DEVICE)
        if form.phase == "C":
            name = form.name.removeprefix(f"{form.category} ")
            if form.category == "memory":
                return MemorySample(device_id, name, 1)
            return Counter(device_id, {"component": form.category, "name": name, "unit": form.text("series") or ""})
        match form.category if form.phase == "X" else None:
            case "span":
                return _span(form)
            case "task":
                stream = self._threads.get((form.process, form.thread), form)
                return _task(form, device_id, stream.number("stream_id", 0))
            case "collective":
                texts = {key: form.text(key) for key in _OP_TEXTS}
                return Collective(device_id, texts | {key: form.number(key) for key in _OP_NUMBERS})
            case "step":
                return Iteration(device_id, "framework", form.number("model_id", NO_MODEL), form.number("index_id", 0))
            case "overlap" | "host_step" | "critical_path":
                return None
        return not_understood(form)

    def thread_of(self, form: Form) -> tuple[str, str]:
        return form.process, self._threads.get((form.process, form.thread), form).text("lane_of") or form.thread


def _number_devices(processes: list[Form]) -> dict[str, int]:
    """In a cluster's timeline, the ranks of different machines may have the same device id."""
    for key in ("device_id", "rank_id"):
        numbers = {form.process: form.number(key) for form in processes}
        if len({number for number in numbers.values() if number >= 0}) == len(numbers):
            return numbers
    return {process: number for number, process in enumerate(numbers)}


def _category(form: Form) -> str | None:
    return category if (category := form.text("category")) in _CATEGORIES else None


def _span(form: Form) -> Span:
    rate = form.args.get("sample_rate")
    kind = {"name": form.name, "layer": form.text("layer") or "framework", "kind": form.text("kind") or "span"}
    more = {"category": _category(form), "sample_rate": rate if isinstance(rate, float) and 0 < rate <= 1 else None}
    return Span(kind | more | {key: form.text(key) for key in _SPAN_TEXTS})


def _task(form: Form, device_id: int, stream_id: int) -> Task:
    more = {key: form.text(key) for key in _TASK_TEXTS} | {"bounds_run": int(form.number("bounds_run", 1) != 0)}
    return Task(device_id, stream_id, task(form.name, form.text("task_type") or "", _category(form) or "other", **more))
