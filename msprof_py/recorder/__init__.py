"""Lets a program say what it is doing, cheaply enough to leave in production. Needs the standard library alone."""

from msprof_py.recorder.callbacks import (
    Callback,
    ThreadState,
    add_callback,
    clear_callbacks,
    has_callbacks,
    is_enabled,
    remove_callback,
    set_enabled,
    thread_state,
)
from msprof_py.recorder.record import record_function, set_default_node_id
from msprof_py.recorder.recording import profile, step
from msprof_py.recorder.scope import Scope

__all__ = [
    "Callback",
    "Scope",
    "ThreadState",
    "add_callback",
    "clear_callbacks",
    "has_callbacks",
    "is_enabled",
    "profile",
    "record_function",
    "remove_callback",
    "set_default_node_id",
    "set_enabled",
    "step",
    "thread_state",
]
