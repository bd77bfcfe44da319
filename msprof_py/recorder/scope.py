"""What observers are shown."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from msprof_py.recorder.lanes import Lane

_MOST_INPUTS = 64
_DEEPEST_INPUT = 2


class Scope:
    """One observed run of a scope, or one event of a backend. Times are those of `time.perf_counter_ns`."""

    # There is no __init__: what is not set costs nothing.
    name: str
    kind: str
    start_ns: int
    end_ns: int | None = None
    inputs: Sequence[Any] | None = None
    """Only if an observer of this scope asked for them, and only until it ends."""
    id: int | None = None
    """Unique in the process; only if an observer of this scope asked for it."""
    sequence_number: int | None = None
    node_id: int | None = None
    attributes: Mapping[str, str] | None = None
    """For an event of a backend, what the backend said about it."""

    lane: Lane
    cause: tuple[Lane, int] | None = None
    """Lane and start of the scope that this one runs for, if that is on another lane."""
    outer: "Scope | None" = None
    shape: str | None = None
    position: int | None = None
    """Of a backend's event in its run."""

    @property
    def thread_id(self) -> int:
        return self.lane.thread_id

    def __repr__(self) -> str:
        return f"<Scope {self.name!r} ({self.kind}) on thread {self.thread_id}>"


innermost: ContextVar[Scope | None] = ContextVar("msprof_py.recorder.innermost", default=None)
"""The observed scope that was opened last. A new asyncio task inherits it."""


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
