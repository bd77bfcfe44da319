import re
from contextlib import suppress
from typing import Any

import msgspec

from msprof_py.arrays import NULL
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
    not_understood,
    objects_in,
    span,
    task,
)
from msprof_py.parsers.chrome.dialects import pytorch
from msprof_py.parsers.chrome.events import Form, whole
from msprof_py.store.schema.common import HOST_DEVICE

COMMUNICATION_KERNELS = {
    "NCCL and RCCL": r"^(?:void )?[nr]ccl|[nr]ccl(?:Dev|Sym\w*)?Kernel|\bmscclKernel",
    "HCCL": r"^(?:[Hh]ccl|hcom_)",
    "symmetric memory": r"\bmultimem_(?:one_shot_)?(?:all_|reduce)|\b(?:one|two)_shot_all_reduce",
    "DeepEP": r"\b(?:deep_ep|dpsk::ep)::(?:\w+::)*\w*(?:dispatch|combine|notify|barrier)(?<!get_dispatch)",
}
"""A kernel is communication if one of these, or of the user's patterns, is found in its name."""
_OP_IN_NAME = re.compile(
    r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|sendrecv|reduce"
    r"|notify_dispatch|cached_notify|dispatch|combine",
    re.IGNORECASE,
)
_TASK_TYPES = {
    **dict.fromkeys(("kernel", "Kernel", "mtia_ccp_events"), "kernel"),
    **dict.fromkeys(("gpu_memcpy", "Memcpy"), "memcpy"),
    **dict.fromkeys(("gpu_memset", "Memset"), "memset"),
}
_OPERATORS = ("cpu_op", "user_annotation", "python_function", "Operator")
_NOT_WORK = ("gpu_user_annotation", "cuda_event", "cuda_profiler_range", "overhead")
_KERNEL_FACTS = ("grid", "block", "registers per thread", "shared memory", "est. achieved occupancy %", "bytes")
_PLACES = ("device", "stream", "wait_on_stream", "cuda_sync_kind", "Device Type", "Device Id")
_COLLECTIVE_FACTS = (
    *("Collective name", "In msg nelems", "Out msg nelems", "dtype", "Group size", "Src Rank", "Dst Rank"),
    *("Process Group Name", "Process Group Description", "Process Group Ranks"),
)


class Kineto(Dialect):
    producer = "PyTorch profiler (Kineto)"
    args = (*pytorch.ARGS, *_KERNEL_FACTS, *_COLLECTIVE_FACTS, *_PLACES)

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        patterns = (*COMMUNICATION_KERNELS.values(), *trace.options.communication_patterns)
        self._communication = [re.compile(pattern) for pattern in patterns]
        groups = objects_in(trace.section("distributedInfo").get("pg_config"))
        self._groups = {str(group.get("pg_name")): group for group in groups}

    @staticmethod
    def recognises(trace: Trace) -> bool:
        own = {*_TASK_TYPES, *_OPERATORS, "cuda_runtime", "cpu_instant_event", "Trace"}
        return bool(own & trace.categories or {"distributedInfo", "deviceProperties"} & trace.header.keys())

    def role(self, form: Form) -> Role:
        if form.phase in INSTANT_PHASES:
            if form.name == "[memory]":
                return Allocation(form.number("Device Id", 0) if form.number("Device Type", 0) else HOST_DEVICE)
            return span(form, "library") if form.category else None  # the rest mark the edges of the capture
        if form.phase == "C":
            return Counter(HOST_DEVICE, {"component": "Trace", "name": form.name, "unit": form.text("series") or ""})
        if form.phase not in SPAN_PHASES:
            return not_understood(form)
        if form.category in _TASK_TYPES:
            return self._task(form, _TASK_TYPES[form.category])
        if form.category == "cuda_sync":
            return _sync(form)
        if form.category in _NOT_WORK:
            return LeftOut(
                "Event records, annotations on streams and profiler overhead are not work, and were left out."
            )
        if form.category in _OPERATORS:
            return self._operator(form)
        return None if form.category == "Trace" else span(form, "library")

    def _operator(self, form: Form) -> Span:
        role = pytorch.host_span(form, marks_annotations=form.category != "Operator")
        if role.collective is not None:
            return role._replace(collective=self._group(form) | role.collective)
        return role._replace(collective=self._collective(form)) if "Collective name" in form.args else role

    def _task(self, form: Form, task_type: str) -> Task:
        lane = (form.number("device", whole(form.process, 0)), form.number("stream", _last_number(form.thread)))
        attributes = form.attributes(_KERNEL_FACTS)
        if task_type != "kernel":
            return Task(*lane, task(form.name, task_type, "memory", attributes=attributes))
        if not any(pattern.search(form.name) for pattern in self._communication):
            return Task(*lane, task(form.name, task_type, "compute", attributes=attributes))
        named = _OP_IN_NAME.search(form.name)
        collective = {"kernel_op_type": named[0] if named else None} | self._collective(form)
        return Task(*lane, task(form.name, task_type, "communication", attributes=attributes), collective=collective)

    def _collective(self, form: Form) -> Columns:
        op_type = form.text("Collective name")
        count = max(form.number("In msg nelems"), form.number("Out msg nelems"))
        peer = max(form.number("Src Rank"), form.number("Dst Rank"))
        size = pytorch.message_size(form.text("dtype"), count)
        return {"op_type": op_type, "peer_rank": peer} | self._group(form) | size

    def _group(self, form: Form) -> Columns:
        """An op that names no group can only be in the header's, if that has just one."""
        name = form.text("Process Group Name") or (next(iter(self._groups)) if len(self._groups) == 1 else None)
        group = self._groups.get(name or "", {})
        ranks = _ranks(form.args.get("Process Group Ranks")) or _ranks(group.get("ranks"))
        size = form.number("Group size", whole(group.get("pg_size")))
        rank = self.trace.rank
        is_world = size > 0 and size == whole(self.trace.section("distributedInfo").get("world_size"))
        description = form.text("Process Group Description") or str(group.get("pg_desc", "undefined"))
        return {
            "group_id": name,
            "group_name": None if description == "undefined" else description,
            "group_size": size,
            "group_rank": ranks.index(rank) if rank in ranks else rank if is_world else NULL,
        }


def _sync(form: Form) -> Sync:
    kind, device_id = form.text("cuda_sync_kind") or form.name, form.number("device", whole(form.process, 0))
    # Some releases write "no stream" as an unsigned -1.
    stream, awaited = (
        NULL if form.number(key) >= 2**32 - 1 else form.number(key) for key in ("stream", "wait_on_stream")
    )
    if kind == "Stream Wait Event":
        return Sync(device_id, kind, stream, awaited)
    return Sync(device_id, kind, NULL, stream if kind == "Stream Sync" else awaited)


def _last_number(text: str) -> int:
    return whole(text.rpartition(" ")[2], 0)


def _ranks(value: Any) -> list[int]:
    """From a list, or a list in a string. Kineto shortens a long one with `...`, which makes it useless."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(value if isinstance(value, str) else msgspec.json.encode(value), type=list[int])
    return []
