"""Opening and closing scopes. This is the hot path: scripts/benchmark_recorder.py holds it to its budget."""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter_ns
from typing import Any, TypeVar, cast

from msprof_py.recorder import callbacks
from msprof_py.recorder.callbacks import Callback, Observed, local
from msprof_py.recorder.lanes import Lane, inherited
from msprof_py.recorder.scope import Scope

Function = TypeVar("Function", bound=Callable[..., Any])
Inputs = Iterable[Any] | Callable[[], Iterable[Any]] | None
Started = list[tuple[Callback, Any]]
"""The callbacks that are owed an end, each with what its start returned."""
Opened = tuple[Scope, int | None, Started | Callback]
"""A scope, the start of the one that it was opened in, and its callbacks."""

_inherited_cause = inherited.get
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

    __slots__ = ("_entries", "_inputs", "_kind", "_name", "_node_id", "_open", "_sequence_number")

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
        self._entries = 0
        self._open: list[Opened] | None = None

    def __enter__(self) -> None:
        if not callbacks.watched:
            return
        self._entries += 1
        thread = local.thread
        if next(thread.skips, False) or thread.is_in_callback or not (due := thread.always or thread.due()):
            if self._open:
                self._hold_place()
            return
        # From here on helpers are written out in place: each call would add a twentieth to the cost.
        lane = thread.lanes.current()
        node_id = _default_node_id if self._node_id is None else self._node_id
        scope = Scope(self._name, self._kind, lane, self._sequence_number, node_id)
        outer = lane.open_since
        if outer is None:
            scope.cause = thread.lanes.cause(lane) if lane.branch else _inherited_cause()
        started: Started | Callback
        if thread.only_recording is not None:
            started = thread.only_recording
            scope.start_ns = perf_counter_ns()
            started.start(scope)
        elif not (started := _call_starts(thread, due, scope, self._inputs)):
            self._hold_place()
            return
        lane.open_since = scope.start_ns
        if lane.branch:
            inherited.set((lane, scope.start_ns))
        if self._open is None:
            self._open = [(scope, outer, started)]
        else:
            self._open.append((scope, outer, started))

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        opened = self._open
        if not opened:
            return
        scope, outer, started = opened.pop() if self._entries == 1 else _take_own(opened)
        if not started:
            return
        scope.end_ns = perf_counter_ns()
        lane = scope.lane
        # A generator's scope may outlive the one that it was opened in, which must stay closed.
        if lane.open_since is not None and lane.open_since >= scope.start_ns:
            lane.open_since = outer
            if lane.branch:
                inherited.set(scope.cause if outer is None else (lane, outer))
        if isinstance(started, Callback):
            started.end(scope, None)
        else:
            _call_ends(started, scope)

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

    def _hold_place(self) -> None:
        """This entry is not observed, and its exit must not close an earlier one that is."""
        if self._open:
            self._open.append(_unobserved(local.thread.lanes.current()))


def _unobserved(lane: Lane) -> Opened:
    return Scope("", "", lane, None, None), None, []


def _take_own(opened: list[Opened]) -> Opened:
    """The `record_function` object is used more than once, maybe by several lanes. Each closes what it opened last."""
    lane = local.thread.lanes.current()
    for entry in opened[::-1]:
        if entry[0].lane is lane:
            opened.remove(entry)
            return entry
    return _unobserved(lane)


def report(scopes: Iterable[Scope]) -> None:
    """Show observers scopes that are already over. They were asked for, so they are not sampled."""
    thread = local.thread
    thread.refresh()
    listening = [callback for callback in thread.active if callback.sample_rate]
    for scope in () if thread.is_in_callback else scopes:
        scope.node_id = _default_node_id
        _call_ends(_call_starts(thread, listening, scope, None), scope)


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


def _call_starts(thread: Observed, due: Sequence[Callback], scope: Scope, inputs: Inputs) -> Started:
    started = []
    thread.is_in_callback = True  # an observer may call code that has scopes of its own
    try:
        if not thread.is_plain:
            due = _choose(due, scope, inputs)
        if scope.end_ns is None:
            scope.start_ns = perf_counter_ns()
        for callback in due:
            try:
                started.append((callback, callback.start(scope)))
            except Exception:
                callback.note_failure(scope)
    finally:
        thread.is_in_callback = False
    return started


def _call_ends(started: Started, scope: Scope) -> None:
    thread = local.thread
    was_in_callback, thread.is_in_callback = thread.is_in_callback, True
    try:
        for callback, context in started:
            try:
                callback.end(scope, context)
            except Exception:
                callback.note_failure(scope)
    finally:
        thread.is_in_callback = was_in_callback
        scope.inputs = None
