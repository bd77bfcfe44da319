import re

from msprof_py.arrays import NULL
from msprof_py.parsers.chrome.dialect import (
    INSTANT_PHASES,
    SPAN_PHASES,
    Collective,
    Counter,
    Dialect,
    Iteration,
    LeftOut,
    MemorySample,
    Primitive,
    Role,
    Task,
    Trace,
    not_understood,
    span,
    task,
)
from msprof_py.parsers.chrome.dialects import pytorch
from msprof_py.parsers.chrome.events import Form, whole
from msprof_py.store.schema.common import HOST_DEVICE, NO_MODEL

_DEVICE_BITS = 0x1F
"""The low bits of a lane's pid are its device, and all ones for the host."""
_NO_RANK = 0xFFFFFFFF
_RUNS_OPERATORS = re.compile(r"AI_?CORE|AI_VECTOR_CORE|AI_?CPU|AIV|MIX_AI|KERNEL_|DSA|DVPP|FFTS_PLUS")
_FUSED_COMMUNICATION = ("AicpuKernel", "AivKernel")
_OP_NAME = re.compile(r"(.*)_(\d+)_(\d{1,18})_\d+")
_UNIT = re.compile(r".*\((.+)\)")
_PRIMITIVE_TEXTS = {
    "notify_id": "notify_id",
    "data_type": "data type",
    "link_type": "link type",
    "transport_type": "transport type",
    "rdma_type": "rdma_type",
}


class Ascend(Dialect):
    """msprof's `msprof_*.json`, and torch_npu's `trace_view.json`, which adds PyTorch's events to it."""

    producer = "Ascend timeline"
    args = (
        *pytorch.ARGS,
        *_PRIMITIVE_TEXTS.values(),
        *("Task Type", "Model Id", "Physic Stream Id", "Stream Id", "level", "item_id", "Iteration ID"),
        *("data_type", "alg_type", "count", "model id", "rank_size", "stream id", "src rank", "dst rank", "size(Byte)"),
    )

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._process_of_thread = {form.thread: form.process for form in trace.forms if form.category == "cpu_op"}

    @staticmethod
    def recognises(trace: Trace) -> bool:
        lanes = {name for key, name in trace.metadata.items() if key[0] == "process_name"}
        return bool(lanes & {"Ascend Hardware", "CANN"} or {"enqueue", "dequeue"} <= trace.categories) or any(
            "Task Type" in form.args or "item_id" in form.args for form in trace.forms
        )

    def thread_of(self, form: Form) -> tuple[str, str]:
        """One thread is drawn under both `Python` and `CANN`."""
        return self._process_of_thread.setdefault(form.thread, form.process), form.thread

    def role(self, form: Form) -> Role:
        lane = self.trace.metadata.get(("process_name", form.process), "")
        if form.phase == "C":
            return self._counter(form, lane)
        if form.phase not in SPAN_PHASES | INSTANT_PHASES:
            return not_understood(form)
        if "Task Type" in form.args:
            return self._task(form)
        if lane in ("HCCL", "Communication") or "alg_type" in form.args or "transport type" in form.args:
            return self._communication(form)
        if form.category == "Iteration Time":
            return self._iteration(form)
        if form.category in ("cpu_op", "python_function", "user_annotation"):
            return pytorch.host_span(form, marks_annotations=False)
        if "level" in form.args:
            level, item = form.text("level"), form.text("item_id")
            facts = {"kind": "communication" if level == "hccl" else level, "item": None if item == "0" else item}
            return span(form, "library", name=form.name.partition("@")[2] or form.name, **facts)
        if lane == "Overlap Analysis":
            return None
        if self.trace.metadata.get(("process_labels", form.process), "").startswith("NPU"):
            return LeftOut(f"Events of the lane {lane!r} that are not tasks were left out.")
        return span(form, "library")._replace(hands_over=form.category == "enqueue")

    def _device(self, form: Form) -> int:
        label = self.trace.metadata.get(("process_labels", form.process), "")
        device = whole(label.removeprefix("NPU "), whole(form.process, 0) & _DEVICE_BITS)
        return HOST_DEVICE if label == "CPU" else device

    def _task(self, form: Form) -> Task:
        task_type = form.text("Task Type") or ""
        # A task that the host did not describe is named after its type.
        is_operator = bool(_RUNS_OPERATORS.match(task_type)) and not form.name.startswith((task_type, "KERNEL_"))
        if form.name.endswith(_FUSED_COMMUNICATION) or task_type in ("HCCL", "COMMUNICATION"):
            category = "communication"
        else:
            category = "compute" if is_operator else "memory" if form.name.startswith("MEM") else "other"
        bounds_run = is_operator or not form.name.startswith(("PROFILING_", "KERNEL_AIC", "KERNEL_AIV", "KERNEL_MIX"))
        bounds_run |= form.name == "KERNEL_AICPU"
        operator = task(form.name, task_type, category, is_operator=int(is_operator), bounds_run=int(bounds_run))
        stream = form.number("Physic Stream Id", form.number("Stream Id", whole(form.thread, 0)))
        return Task(self._device(form), stream, operator, form.number("Model Id"))

    def _communication(self, form: Form) -> Primitive | Collective:
        thread = self.trace.metadata.get(("thread_name", form.process, form.thread), "")
        if thread.startswith("Plane") or "transport type" in form.args:
            remote = form.number("dst rank")
            columns = {name: form.text(key) for name, key in _PRIMITIVE_TEXTS.items()} | {
                "name": form.name,
                "local_rank": form.number("src rank"),
                "remote_rank": NULL if remote == _NO_RANK else remote,
                "plane_id": whole(thread.removeprefix("Plane ")),
                "bytes": max(form.number("size(Byte)"), 0),
            }
            return Primitive(self._device(form), form.number("stream id"), columns)
        parts = _OP_NAME.fullmatch(form.name)
        group = thread.removeprefix("Group ").removesuffix(" Communication")
        named = {"op_type": parts[1], "group_id": parts[2], "sequence": int(parts[3])} if parts else {}
        facts = {"algorithm": form.text("alg_type"), "model_id": form.number("model id")}
        size = pytorch.message_size(form.text("data_type"), form.number("count"))
        return Collective(
            self._device(form),
            {"name": form.name, "group_name": group or None, "group_size": form.number("rank_size")}
            | (named | facts | size),
        )

    def _iteration(self, form: Form) -> Iteration:
        thread = self.trace.metadata.get(("thread_name", form.process, form.thread), "")
        model = re.search(r"Model ID:\s*(\d{1,10})", thread)
        model_id = int(model[1]) if model else NO_MODEL
        kind = "framework" if model_id == NO_MODEL else "model"
        return Iteration(self._device(form), kind, model_id, form.number("Iteration ID", 0))

    def _counter(self, form: Form, lane: str) -> MemorySample | Counter:
        series = form.text("series") or ""
        if lane == "NPU MEM" and series == "KB":
            return MemorySample(self._device(form), form.name.lower().removesuffix("/memory").replace("/", "_"), 1024)
        unit = found[1] if (found := _UNIT.fullmatch(series)) else "" if series in ("value", form.name) else series
        name = " ".join(filter(None, (form.name, form.text("unit_id"))))
        return Counter(self._device(form), {"component": lane, "name": name, "unit": unit})
