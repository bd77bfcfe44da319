"""Opening and closing scopes. This is the hot path: scripts/benchmark_recorder.py holds it to its budget."""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter_ns
from typing import Any, TypeVar, cast

from msprof_py.recorder import callbacks
from msprof_py.recorder.callbacks import Callback, local
from msprof_py.recorder.scope import Scope, innermost

Function = TypeVar("Function", bound=Callable[..., Any])
Inputs = Iterable[Any] | Callable[[], Iterable[Any]] | None
Started = list[tuple[Callback, Any]]
"""The callbacks that are owed an end, each with what its start returned."""

_scope_ids = itertools.count(1)
_default_node_id: int | None = None


def set_default_node_id(node_id: int | None) -> None:
    """The node id of every scope of this process that names none."""
    global _default_node_id
    _default_node_id = None if node_id is None else operator.index(node_id)


class record_function:
    """Name a stretch of the program, as a `with` block or as a decorator.

    `inputs` is a list of values, or a function that returns one and is called only if an observer wants them.
    `kind` is `user`, `function`, `backward`, or a word of your own.
    """

    __slots__ = ("_inputs", "_kind", "_name", "_node_id", "_open", "_sequence_number")

    def __init__(
        self,
        name: str,
        inputs: Inputs = None,
        kind: str = "user",
        sequence_number: int | None = None,
        node_id: int | None = None,
    ) -> None:
        self._name = name
        self._inputs = inputs
        self._kind = kind
        self._sequence_number = sequence_number
        self._node_id = node_id
        self._open: list[tuple[Scope, Started]] | None = None

    def __enter__(self) -> None:
        if callbacks.watched and not next(local.thread.skips, False):
            self._start()

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        if self._open:
            self._end(self._open)

    def __call__(self, function: Function) -> Function:
        """Record each call. Unless inputs were given, they are the call's arguments."""
        from msprof_py.recorder.decorating import wrap

        name, inputs, kind, number, node_id = self._name, self._inputs, self._kind, self._sequence_number, self._node_id
        if callable(name):
            raise TypeError('record_function needs a name: write @record_function("name")')

        def scope_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> record_function:
            arguments = (*args, *kwargs.values()) if kwargs else args
            return record_function(name, arguments if inputs is None else inputs, kind, number, node_id)

        return cast(Function, wrap(function, scope_for))

    def _start(self) -> None:
        thread = local.thread
        if thread.is_in_callback:
            return
        thread.is_in_callback = True
        try:
            due = thread.due()
            if not due:
                return
            scope = Scope()
            scope.name = self._name
            scope.kind = self._kind
            scope.sequence_number = self._sequence_number
            scope.node_id = _default_node_id if self._node_id is None else self._node_id
            scope.lane = lane = thread.lanes.current()
            if not thread.is_plain and not (due := _choose(due, scope, self._inputs)):
                return
            scope.outer = outer = innermost.get()
            if outer is not None and outer.lane is not lane:
                scope.cause = (outer.lane, outer.start_ns)
            scope.start_ns = perf_counter_ns()
            started = _call_starts(due, scope)
            innermost.set(scope)
            if self._open is None:
                self._open = []
            self._open.append((scope, started))
        finally:
            thread.is_in_callback = False

    def _end(self, opened: list[tuple[Scope, Started]]) -> None:
        now = perf_counter_ns()
        thread = local.thread
        entry = opened[-1]
        if len(opened) > 1:  # threads or tasks share this object
            lane = thread.lanes.current()
            entry = next((other for other in opened[::-1] if other[0].lane is lane), entry)
        opened.remove(entry)
        scope, started = entry
        scope.end_ns = now
        outer = scope.outer
        # A generator's scope may outlive the one that it was opened in.
        innermost.set(None if outer is None or (outer.end_ns and outer.lane is scope.lane) else outer)
        was_in_callback, thread.is_in_callback = thread.is_in_callback, True
        try:
            _call_ends(started, scope)
        finally:
            thread.is_in_callback = was_in_callback
            scope.outer = scope.inputs = None


def report(scopes: Iterable[Scope]) -> None:
    """Show observers scopes that are already over. They were asked for, so they are not sampled."""
    thread = local.thread
    if thread.is_in_callback:
        return
    thread.is_in_callback = True
    try:
        thread.refresh()
        listening = [callback for callback in thread.active if callback.sample_rate]
        for scope in scopes:
            scope.node_id = _default_node_id
            _call_ends(_call_starts(_choose(listening, scope, None), scope), scope)
    finally:
        thread.is_in_callback = False


def _choose(due: Sequence[Callback], scope: Scope, inputs: Inputs) -> list[Callback]:
    """Apply the filters, and gather what the remaining callbacks ask for."""
    chosen = [callback for callback in due if callback.wants(scope)]
    for callback in chosen:
        if callback.needs_ids and scope.id is None:
            scope.id = next(_scope_ids)
        if callback.needs_inputs and scope.inputs is None:
            scope.inputs = ()
            try:
                if hasattr(inputs, "shape"):  # one tensor, not a list of its rows
                    scope.inputs = (inputs,)
                elif inputs is not None:
                    scope.inputs = tuple(inputs() if callable(inputs) else inputs)
            except Exception:
                callback.note_failure(scope)
    return chosen


def _call_starts(due: Sequence[Callback], scope: Scope) -> Started:
    started = []
    for callback in due:
        try:
            started.append((callback, None if callback.start is None else callback.start(scope)))
        except Exception:
            callback.note_failure(scope)
    return started


def _call_ends(started: Started, scope: Scope) -> None:
    for callback, context in started:
        try:
            if callback.end is not None:
                callback.end(scope, context)
        except Exception:
            callback.note_failure(scope)
