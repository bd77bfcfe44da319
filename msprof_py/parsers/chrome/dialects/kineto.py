from collections.abc import Mapping, Sequence

from msprof_py.arrays import NULL, Frame
from msprof_py.parsers.chrome import merged
from msprof_py.parsers.chrome.dialect import (
    INSTANT_PHASES,
    SPAN_PHASES,
    Allocation,
    Columns,
    Counter,
    Dialect,
    LeftOut,
    Role,
    Span,
    Sync,
    Task,
    Trace,
    kernel,
    not_understood,
    span,
    task,
)
from msprof_py.parsers.chrome.dialects import process_groups, pytorch
from msprof_py.parsers.chrome.events import Form, whole
from msprof_py.store.schema.common import HOST_DEVICE
from msprof_py.store.writer import Writer

_TASK_TYPES = {
    **dict.fromkeys(("kernel", "Kernel", "mtia_ccp_events"), "kernel"),
    **dict.fromkeys(("gpu_memcpy", "Memcpy"), "memcpy"),
    **dict.fromkeys(("gpu_memset", "Memset"), "memset"),
}
_NAMED_FREELY = ("cpu_op", "user_annotation", "python_function")
_OPERATORS = (*_NAMED_FREELY, "Operator")
_CALLS = ("cuda_runtime", "cuda_driver", "xpu_runtime", "Runtime")
_HOST_WORK = frozenset((*_OPERATORS, *_CALLS))
_NO_STREAM = 2**32 - 1
_MERGE_FAULTS = {
    "merged_ranks_numbered": "The trace merges several processes and does not name their ranks. They were numbered "
    "from 0 in the order of the file.",
    "merged_ranks_mixed": "Several processes launch kernels in this trace, and nothing says which kernels are whose. "
    "One rank's compute may seem to hide another's communication. Parse each rank's own file instead.",
}
_NOT_WORK = ("gpu_user_annotation", "xpu_sync", "cuda_event", "cuda_profiler_range", "overhead")
_KERNEL_FACTS = ("grid", "block", "registers per thread", "shared memory", "est. achieved occupancy %", "bytes")
_PLACES = ("device", "stream", "wait_on_stream", "cuda_sync_kind", "Device Type", "Device Id")
_NO_TRANSFER = ("wait", "init", "split")
"""Calls that are recorded as collectives are, and move no data."""


class Kineto(Dialect):
    producer = "PyTorch profiler (Kineto)"
    args = (*pytorch.ARGS, *_KERNEL_FACTS, *process_groups.ARGS, *_PLACES)

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._groups = process_groups.ProcessGroups(trace)
        self._devices: dict[tuple[int, int], int] = {}
        self._merge_fault: str | None = None
        self._find_ranks()

    def _find_ranks(self) -> None:
        events = [form for form in self.trace.forms if form.category in _TASK_TYPES or form.category in _HOST_WORK]
        hosts = {form.process for form in events if form.category in _HOST_WORK}
        if len(hosts) < 2:
            return
        texts = [
            (process, self.trace.metadata.get((key, process), ""))
            for key in ("process_name", "process_labels")
            for process in {form.process for form in self.trace.forms}
        ]
        labels: dict[str, str] = {}
        for process, text in texts:
            labels[process] = f"{labels.get(process, process)} {text}"
        self.ranks = merged.labelled_ranks(labels)
        launchers = {form.process for form in events if form.category in _CALLS}
        if len(launchers) > 1 and not {form.process for form in events} <= self.ranks.keys():
            self.ranks = merged.ranks_by_order(events, hosts)
            self._merge_fault = "merged_ranks_numbered" if self.ranks else "merged_ranks_mixed"
        if self.ranks:
            tasks = (form for form in events if form.category in _TASK_TYPES)
            self._devices = merged.number_devices({(self.rank_of(form), _own_device(form)) for form in tasks})

    @staticmethod
    def recognises(trace: Trace) -> bool:
        own = {*_TASK_TYPES, *_OPERATORS, "cuda_runtime", "cpu_instant_event", "Trace"}
        return bool(own & trace.categories or {"distributedInfo", "deviceProperties"} & trace.header.keys())

    def role(self, form: Form) -> Role:
        if form.phase in INSTANT_PHASES:
            if form.name == "[memory]":
                return Allocation(
                    self._device(form, form.number("Device Id", 0)) if form.number("Device Type", 0) else HOST_DEVICE
                )
            return span(form, "library") if form.category else None  # the rest mark the edges of the capture
        if form.phase == "C":
            return Counter(HOST_DEVICE, {"component": "Trace", "name": form.name, "unit": form.text("series") or ""})
        if form.phase not in SPAN_PHASES:
            return not_understood(form)
        if form.category in _TASK_TYPES:
            return self._task(form, _TASK_TYPES[form.category])
        if form.category == "cuda_sync":
            return self._sync(form)
        if form.category in _NOT_WORK:
            return LeftOut(
                "Event records, annotations on streams and profiler overhead are not work, and were left out."
            )
        if form.category in _OPERATORS:
            return self._operator(form)
        return None if form.category == "Trace" else span(form, "library")

    def ignores_name(self, form: Form) -> bool:
        if form.phase != "X":
            return False
        if form.category == "kernel":
            return self.trace.category_of(form.name) == "compute" and "Collective name" not in form.args
        return form.category in _NAMED_FREELY and not pytorch.TELLING_NAME.match(form.name)

    def group_members(self) -> Mapping[str, Sequence[int]]:
        return self._groups.members

    def default_group(self, code: int) -> Columns:
        form = self.trace.forms[code]
        return self._groups.group(form, self.rank_of(form))

    def finish(self, tasks: Frame, out: Writer) -> None:
        if self._merge_fault:
            out.warn(self._merge_fault, self.trace.paths[0].name, 1, _MERGE_FAULTS[self._merge_fault])

    def _device(self, form: Form, number: int) -> int:
        return self._devices.get((self.rank_of(form), number), number) if self.ranks else number

    def _operator(self, form: Form) -> Span:
        role = pytorch.host_span(form, marks_annotations=form.category != "Operator")
        if "Collective name" in form.args:
            moves_data = form.text("Collective name") not in _NO_TRANSFER
            return role._replace(collective=self._groups.collective(form, self.rank_of(form)) if moves_data else None)
        if role.collective is not None and role.kind["layer"] == "library":
            return role._replace(collective=self._groups.group(form, self.rank_of(form)) | role.collective)
        return role

    def _task(self, form: Form, task_type: str) -> Task:
        lane = (self._device(form, _own_device(form)), form.number("stream", _last_number(form.thread)))
        attributes = form.attributes(_KERNEL_FACTS)
        if task_type != "kernel":
            return Task(*lane, task(form.name, task_type, "memory", attributes=attributes))
        category = self.trace.category_of(form.name)
        if category == "compute" and form.text("Collective name") not in (None, *_NO_TRANSFER):
            category = "communication"
        role = kernel(*lane, form.name, category, attributes=attributes)
        if category == "communication":
            return role._replace(collective=self._groups.collective(form, self.rank_of(form)))
        return role

    def _sync(self, form: Form) -> Sync:
        kind, device_id = form.text("cuda_sync_kind") or form.name, self._device(form, _own_device(form))
        streams = (form.number("stream"), form.number("wait_on_stream"))
        stream, awaited = (NULL if number >= _NO_STREAM else number for number in streams)
        if kind == "Stream Wait Event":
            return Sync(device_id, kind, stream, awaited)
        return Sync(device_id, kind, NULL, stream if kind == "Stream Sync" else awaited)


def _own_device(form: Form) -> int:
    return form.number("device") if "device" in form.args else _last_number(form.process)


def _last_number(text: str) -> int:
    return whole(text.rpartition(" ")[2], 0)
