import re
from collections.abc import Sequence

import numpy as np

from msprof_py.arrays import NULL, Frame, Mask, group_by, match, neighbours, pick
from msprof_py.parsers.ascend_tasks import describe_task
from msprof_py.parsers.chrome.dialect import (
    INSTANT_PHASES,
    SPAN_PHASES,
    Collective,
    Columns,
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
)
from msprof_py.parsers.chrome.dialects import pytorch
from msprof_py.parsers.chrome.dialects.ascend_flows import read_arrows
from msprof_py.parsers.chrome.events import Form, whole
from msprof_py.parsers.hccl_names import split_op_name
from msprof_py.store.schema import common
from msprof_py.store.schema.common import HOST_DEVICE, NO_MODEL
from msprof_py.store.writer import Writer

_DEVICE_BITS = 0x1F
"""The low bits of a lane's pid are its device, and all ones for the host."""
_NO_RANK = 0xFFFFFFFF
_OLD_LANES_BELOW = 2**10
"""Until 2024 a pid was the lane's number, later followed by two digits for the device: `3`, then `800`."""
_IN_OP = -2
"""The detail of a task that was launched as part of a communication op."""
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
        hardware = {form.process for form in trace.forms if "Task Type" in form.args}
        old_pids = [pid for pid in map(whole, hardware) if 0 <= pid <= _DEVICE_BITS or 100 <= pid < _OLD_LANES_BELOW]
        self._has_old_pids = bool(old_pids) and len(old_pids) == len(hardware)
        self._old_devices = {pid % 100 for pid in old_pids if pid >= 100}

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

    def complete(self, events: Frame, roles: Sequence[Role], shift_ns: int, out: Writer) -> None:
        is_task, is_op, is_primitive = (
            np.array([isinstance(role, kind) for role in roles], bool)[events.form]
            for kind in (Task, Collective, Primitive)
        )
        computes = [isinstance(role, Task) and role.operator["category"] == "compute" for role in roles]
        is_kernel = np.array(computes, bool)[events.form]
        if 2 * np.count_nonzero(events.span_id[is_kernel] == NULL) > np.count_nonzero(is_kernel):
            self._follow_arrows(events, is_task | is_op, shift_ns, out)
        if is_op.any() and (events.link[is_op] == NULL).all():
            _link_by_time(events, is_op, is_primitive)
        in_op = np.isin(events.link, events.link[is_op]) & (events.link != NULL)
        events.detail[is_task & in_op & ~is_kernel] = _IN_OP

    def operator_details(self, detail: int) -> Columns:
        return {"category": "communication"} if detail == _IN_OP else {}

    def op_columns(self, name: str) -> Columns:
        """What an op's name tells, as columns of `communication_ops`."""
        named = split_op_name(name)
        return {"op_type": named.op_type, "group_id": named.group_digits, "sequence": named.sequence}

    def _follow_arrows(self, events: Frame, is_work: Mask, shift_ns: int, out: Writer) -> None:
        """An arrow's start becomes a launch call of no length, inside the span that it starts from."""
        arrows, unlinked = read_arrows(self.trace.paths), np.flatnonzero(is_work & (events.span_id == NULL))
        arrow = match([arrows.task_ns + shift_ns], [events.start_ns[unlinked]])
        used, position = np.unique(arrow[arrow != NULL], return_inverse=True)
        if not len(used):
            return
        lost = np.flatnonzero(~np.isin(arrows.task_ns + shift_ns, events.start_ns))  # the checks count these calls
        used = np.append(used, lost[group_by(arrows.task_ns[lost]).first])
        kind_id = out.intern(common.span_kinds, name="launch", layer="library", kind="launch")
        times = dict.fromkeys(("start_ns", "end_ns"), arrows.launch_ns[used] + shift_ns)
        ids = out.write(common.span_records, thread_id=arrows.thread_id[used], kind_id=kind_id, **times)
        events.span_id[unlinked[arrow != NULL]] = ids[position]
        # The tasks of a collective have no arrows, but share its connection id.
        linked = events.only("link", "span_id").take((events.span_id != NULL) & (events.link != NULL))
        shared = pick(linked.span_id, match([linked.link], [events.link]))
        events["span_id"] = np.where(events.span_id == NULL, shared, events.span_id)

    def _device(self, form: Form) -> int:
        label, pid = self.trace.metadata.get(("process_labels", form.process), ""), whole(form.process, 0)
        if label == "CPU":
            return HOST_DEVICE
        if not self._has_old_pids:
            device = pid & _DEVICE_BITS
        elif self._old_devices:
            device = pid % 100 if pid % 100 in self._old_devices else min(self._old_devices)
        else:
            device = whole(self.trace.header.get("device_id"), 0)
        return whole(label.removeprefix("NPU "), device)

    def _task(self, form: Form) -> Task:
        stream = form.number("Physic Stream Id", form.number("Stream Id", whole(form.thread, 0)))
        operator = describe_task(form.name, form.text("Task Type") or "")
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
        group = thread.removeprefix("Group ").removesuffix(" Communication") if thread.startswith("Group ") else None
        facts = {"algorithm": form.text("alg_type"), "model_id": form.number("model id")}
        size = pytorch.message_size(form.text("data_type"), form.number("count"))
        return Collective(
            self._device(form),
            {"name": form.name, "group_name": group, "group_size": form.number("rank_size")}
            | (self.op_columns(form.name) | facts | size),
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


def _link_by_time(events: Frame, is_op: Mask, is_primitive: Mask) -> None:
    """The 910A's timelines have no connection ids. There a collective's tasks are those that run within it."""
    ops, at = np.flatnonzero(is_op), np.flatnonzero(is_primitive)
    events.link[ops] = events.link.max() + 1 + np.arange(len(ops))
    op = pick(
        ops, neighbours([events.device_id[ops]], events.start_ns[ops], [events.device_id[at]], events.start_ns[at])[0]
    )
    events.link[at] = np.where(events.start_ns[at] <= pick(events.end_ns, op), pick(events.link, op), NULL)
    place = [events[name] for name in ("device_id", "stream_id", "start_ns")]
    twin = pick(at, match([column[at] for column in place], place))
    events["link"] = np.where((twin != NULL) & (events.link == NULL), events.link[twin], events.link)
