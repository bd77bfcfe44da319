"""Replaying steps from a model of what waits for what: the critical path, and the step time after a change."""

from msprof_py.analysis.replay.changes import (
    CannotTell,
    Change,
    Network,
    NoHost,
    Prefetch,
    ScaleHostTime,
    ScaleSpans,
    ScaleTasks,
    Unblock,
)
from msprof_py.analysis.replay.evening import Balance, MendRank
from msprof_py.analysis.replay.replay import Replay

__all__ = [
    "Balance",
    "CannotTell",
    "Change",
    "MendRank",
    "Network",
    "NoHost",
    "Prefetch",
    "Replay",
    "ScaleHostTime",
    "ScaleSpans",
    "ScaleTasks",
    "Unblock",
]
