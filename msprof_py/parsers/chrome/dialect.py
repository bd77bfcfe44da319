"""What a dialect is: a way to tell its traces, and to say what each form of event means."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from msprof_py.arrays import NULL, Frame
from msprof_py.parsers.chrome.events import Form, whole
from msprof_py.stages import ParseOptions
from msprof_py.store.writer import Writer
from msprof_py.vocabulary import kernel_names

Columns = dict[str, Any]


class Span(NamedTuple):
    kind: Columns
    """Of `span_kinds`."""
    step: int | None = None
    collective: Columns | None = None
    """Columns of `communication_ops`: for the span itself if its category is communication, else for the
    kernels that it launches. A `named_type` stands in for `op_type` where nothing else gives one."""
    hands_over: bool = False
    """The span queues work for another thread's span, which has the same `correlation_id`."""


class Task(NamedTuple):
    device_id: int
    stream_id: int
    operator: Columns
    """Of `operators`."""
    model_id: int = NULL
    collective: Columns | None = None
    """Columns of `communication_ops`, if the task is an op by itself."""
    may_communicate: bool = False
    """The task is an op after all if a collective launches it."""


class Collective(NamedTuple):
    device_id: int
    columns: Columns
    """Of `communication_ops`."""


class Primitive(NamedTuple):
    """Says what the task that starts at the same time on that stream does for its collective."""

    device_id: int
    stream_id: int
    columns: Columns
    """Of `primitives`."""


class Iteration(NamedTuple):
    device_id: int
    kind: str
    model_id: int
    index_id: int


class Sync(NamedTuple):
    """Says what a host call or a stream waited for."""

    device_id: int
    kind: str
    waiting_stream_id: int
    awaited_stream_id: int


class Allocation(NamedTuple):
    """A block of memory is allocated or freed."""

    device_id: int


class MemorySample(NamedTuple):
    device_id: int
    kind: str
    unit_bytes: int


class Counter(NamedTuple):
    device_id: int
    kind: Columns
    """Of `counter_kinds`."""


class LeftOut(NamedTuple):
    reason: str


Role = Span | Task | Collective | Primitive | Iteration | Sync | Allocation | MemorySample | Counter | LeftOut | None
"""None is for events that say nothing that the other events do not."""
SPAN_PHASES = frozenset("XBEbe")
INSTANT_PHASES = frozenset("iI")


@dataclass
class Trace:
    """All that is known once the file has been read."""

    forms: Sequence[Form]
    header: dict[str, Any]
    options: ParseOptions
    has_layer_figures: bool
    paths: Sequence[Path] = ()
    categories: set[str] = field(init=False)
    metadata: dict[tuple[str, ...], str] = field(init=False)
    """By (`process_name`, pid), (`process_labels`, pid) and (`thread_name`, pid, tid)."""

    def __post_init__(self) -> None:
        self.categories = {form.category for form in self.forms}
        self.metadata = {
            (form.name, form.process, *[form.thread] * (form.name == "thread_name")): text
            for form in self.forms
            if form.phase == "M" and (text := form.text("name") or form.text("labels"))
        }

    def section(self, key: str) -> dict[str, Any]:
        value = self.header.get(key)
        return value if isinstance(value, dict) else {}

    def category_of(self, kernel: str) -> str:
        for pattern in self.options.communication_patterns:
            if re.search(pattern, kernel):
                return "communication"
        return kernel_names.category_of(kernel)

    @property
    def rank(self) -> int:
        return whole(self.section("distributedInfo").get("rank"))


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


class Dialect(ABC):
    producer: str
    args: ClassVar[tuple[str, ...]] = ()
    """The args that its forms need. One that differs in every event belongs in `events.FIGURES` instead."""
    counts_from_start: ClassVar[bool] = False
    """Time 0 is when profiling began, rather than an arbitrary moment long before."""
    may_stay_open: ClassVar[bool] = False
    """An array with no `]` is no sign of a cut."""
    tasks_follow_launch: ClassVar[bool] = False
    """A task has no correlation id, and is written after the span that launched it."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.ranks: dict[str, int] = {}
        """The rank of each pid, if the trace merges several ranks."""

    @staticmethod
    @abstractmethod
    def recognises(trace: Trace) -> bool: ...

    @abstractmethod
    def role(self, form: Form) -> Role:
        """Metadata and flow events are not asked about."""

    def ignores_name(self, form: Form) -> bool:
        """True if the role, a span or a task, would be the same but for its name under any other such name.

        Forms that differ only in such names share one role, which matters when every event has a name of its own.
        """
        return False

    def thread_of(self, form: Form) -> tuple[str, str]:
        """The pid and tid of the host thread."""
        return form.process, form.thread

    def rank_of(self, form: Form) -> int:
        return self.ranks.get(form.process, NULL) if self.ranks else self.trace.rank

    def group_members(self) -> Mapping[str, Sequence[int]]:
        """The ranks of the communication groups, once every form has its role."""
        return {}

    def default_group(self, code: int) -> Columns:
        """Columns of `communication_ops` for an op of this form that nothing describes."""
        return {}

    def complete(self, events: Frame, roles: Sequence[Role], shift_ns: int, out: Writer) -> None:
        """Add what other files say about the device's events. This may change their span_id, link and detail."""
        return

    def operator_details(self, detail: int) -> Columns:
        """Columns of `operators` that replace the form's, for the tasks to which `complete` gave this detail."""
        return {}

    def finish(self, tasks: Frame, out: Writer) -> None:
        """Called with the written tasks, which have their id, operator_id and detail."""
        return


def span(form: Form, layer: str, category: str | None = None, **more: Any) -> Span:
    kind = {"name": form.name, "layer": layer, "kind": form.category or "span", "category": category}
    return Span({**kind, **more} if "attributes" in more else {**kind, "attributes": form.attributes(()), **more})


def task(name: str, task_type: str, category: str, **more: Any) -> Columns:
    flags = {"is_operator": int(category in ("compute", "communication")), "bounds_run": 1}
    return {"name": name, "task_type": task_type, "category": category} | flags | more


def kernel(device_id: int, stream_id: int, name: str, category: str, **more: Any) -> Task:
    """Something in a lane of kernels. Some profilers draw copies and waits there too."""
    task_type = {"memory": "memset" if "memset" in name.lower() else "memcpy", "other": "wait"}.get(category, "kernel")
    collective: Columns | None = {} if category == "communication" else None
    return Task(device_id, stream_id, task(name, task_type, category, **more), NULL, collective, category == "compute")


def not_understood(form: Form) -> LeftOut:
    return LeftOut(f"Events of phase {form.phase[:8]!r} are not understood in this kind of trace, and were left out.")
