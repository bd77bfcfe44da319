"""What observers are shown."""

from collections.abc import Sequence
from typing import Any

from msprof_py.recorder.lanes import Cause, Lane

_MOST_INPUTS = 64
_DEEPEST_INPUT = 2


class Scope:
    """One observed run of a scope. Times are those of `time.perf_counter_ns`."""

    __slots__ = (
        "attributes",
        "cause",
        "end_ns",
        "id",
        "inputs",
        "kind",
        "lane",
        "name",
        "node_id",
        "sequence_number",
        "shape",
        "start_ns",
    )
    position: int | None = None
    start_ns: int

    def __init__(self, name: str, kind: str, lane: Lane, sequence_number: int | None, node_id: int | None) -> None:
        self.name = name
        self.kind = kind
        self.lane = lane
        self.sequence_number = sequence_number
        self.node_id = node_id
        self.end_ns: int | None = None
        self.inputs: Sequence[Any] | None = None
        """Only if an observer of this scope asked for them, and only until it ends."""
        self.id: int | None = None
        """Unique in the process; only if an observer of this scope asked for it."""
        self.shape: str | None = None
        self.cause: Cause | None = None
        self.attributes: tuple[tuple[str, str], ...] | None = None

    @property
    def thread_id(self) -> int:
        return self.lane.thread_id

    def __repr__(self) -> str:
        return f"<Scope {self.name!r} ({self.kind}) on thread {self.thread_id}>"


class BackendEvent(Scope):
    """Has `attributes`, the pairs of what the backend said about it, and its `position` in the run."""


def shapes_of(inputs: Sequence[Any]) -> str:
    """As PyTorch writes them: `[[32, 128], []]`, with `[]` for what has no shape."""
    return str([_shape_of(value, 1) for value in inputs[:_MOST_INPUTS]])


def _shape_of(value: Any, depth: int) -> list[Any]:
    if isinstance(value, list | tuple | dict) and depth <= _DEEPEST_INPUT and len(value) <= _MOST_INPUTS:
        shapes = [_shape_of(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)]
        return shapes if any(shapes) else []
    try:
        return [int(size) for size in value.shape]
    except Exception:  # no shape, or one that is not known yet
        return []
