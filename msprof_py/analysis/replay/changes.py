"""The changes that a replay can try. Each adjusts a Scenario, which says how long everything is to take."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from msprof_py.analysis.replay.columns import enclosing, named
from msprof_py.analysis.replay.rank_model import Model
from msprof_py.arrays import NULL, Array, Frame, Mask, find, pick
from msprof_py.vocabulary.errors import UsageError

Choice = str | re.Pattern[str] | Mask
"""A regular expression that is searched for in names, or a mask over a replay's tasks or spans."""
_PINNED_SHARE = 0.25
"""About how long a copy from pinned memory takes, as a share of one from pageable memory."""


class CannotTell(UsageError):
    """The capture lacks what a prediction needs. The message says what to capture."""

    code = "cannot_tell"


class Scenario:
    """Factors on the recorded times. All are 1 until a change adjusts them."""

    def __init__(self, model: Model, peer_sets: Mapping[int, int]) -> None:
        self.model, self.peer_sets = model, peer_sets
        self.tasks = np.ones(model.tasks.length)
        self.stretches = np.ones(model.stretches.length)
        self.gaps = np.ones(model.moments.length)
        self.has_launch_latency = True
        self.is_unblocked = np.zeros(model.spans.length, bool)
        self.shortest_step_ns = 0.0

    def choose_tasks(self, which: Choice, rank: int | None = None) -> Mask:
        return _on_rank(self.model.tasks, tasks_named(self.model.tasks, which), rank)

    def choose_spans(self, which: Choice, rank: int | None = None) -> Mask:
        """With all that they contain."""
        self.need_host()
        spans = self.model.spans
        chosen = which if isinstance(which, np.ndarray) else named(spans.name, which)
        return _on_rank(spans, enclosing(spans.parent, chosen) != NULL, rank)

    def need_host(self) -> None:
        if not self.model.stretches.length:
            raise CannotTell(
                "the capture does not say which host calls launched its work, so it cannot tell what a change on the "
                "host would gain. Capture the CPU's activity too, and keep the timeline or the database."
            )


def tasks_named(tasks: Frame, which: Choice) -> Mask:
    return which if isinstance(which, np.ndarray) else named(tasks.name, which) | named(tasks.op_type, which)


def _on_rank(frame: Frame, chosen: Mask, rank: int | None) -> Mask:
    return chosen if rank is None else chosen & (frame.rank == rank)


def _checked(factor: float | Array) -> float | Array:
    if not np.all(np.isfinite(factor) & np.greater_equal(factor, 0) & np.less_equal(factor, 1e6)):
        raise UsageError("a factor must be a number from 0 to a million: 0.5 halves the time, and 2 doubles it.")
    return factor


def _in_words(things: str, which: Choice | None) -> str:
    if which is None or isinstance(which, np.ndarray):
        return f"{'all' if which is None else 'the chosen'} {things}"
    return f"the {things} that match {re.compile(which).pattern!r}"


def _scaled(things: str, which: Choice | None, factor: object, rank: int | None = None) -> str:
    effect = "scaled"
    if isinstance(factor, int | float):
        effect = f"taking {factor:g} times as long" if factor else "taking no time"
    return f"{_in_words(things, which)}{'' if rank is None else f' on rank {rank}'} {effect}"


class Change(Protocol):
    def apply(self, scenario: Scenario) -> None: ...


@dataclass(frozen=True)
class ScaleTasks:
    """Multiply the durations of device tasks. A factor of 0 removes them.

    Args:
        which: A regular expression for their names or types, a mask over `Replay.tasks`, or None for all compute.
        factor: One number, one for each row of `Replay.tasks`, or one for each `operator_id` in a mapping.
        rank: Only on this rank.
    """

    which: Choice | None
    factor: float | Array | Mapping[int, float]
    rank: int | None = None

    def __str__(self) -> str:
        return _scaled("kernels", self.which, self.factor, self.rank)

    def apply(self, scenario: Scenario) -> None:
        tasks, factor = scenario.model.tasks, self.factor
        if isinstance(factor, Mapping):
            ids = np.array(sorted(factor), np.int64)
            factor = pick(np.array([factor[key] for key in ids.tolist()], float), find(ids, tasks.operator_id), 1)
        chosen = scenario.choose_tasks(tasks.category == "compute" if self.which is None else self.which, self.rank)
        scenario.tasks *= _checked(np.where(chosen, factor, 1))


@dataclass(frozen=True)
class ScaleSpans:
    """Multiply the host time of spans and of all that they contain. The tasks that they launch stay as they are.

    Args:
        which: A regular expression for their names, or a mask over `Replay.spans`.
        factor: With 0 the spans are removed, so the calls in them no longer wait for the device either.
        rank: Only on this rank.
    """

    which: Choice
    factor: float
    rank: int | None = None

    def __str__(self) -> str:
        return _scaled("host spans", self.which, self.factor, self.rank)

    def apply(self, scenario: Scenario) -> None:
        chosen = scenario.choose_spans(self.which, self.rank)
        scenario.stretches[pick(chosen, scenario.model.stretches.span, False)] *= _checked(self.factor)
        scenario.is_unblocked |= chosen & (self.factor == 0)


@dataclass(frozen=True)
class ScaleHostTime:
    """Multiply some of `Replay.stretches`, for host time that is not all of a span."""

    which: Mask
    factor: float | Array

    def __str__(self) -> str:
        return _scaled("stretches of host time", self.which, self.factor)

    def apply(self, scenario: Scenario) -> None:
        scenario.stretches *= _checked(np.where(self.which, self.factor, 1))


@dataclass(frozen=True)
class Unblock:
    """These spans, and the calls in them, no longer wait for the device. None means all."""

    which: Choice | None = None

    def __str__(self) -> str:
        return f"no waiting in {_in_words('host calls', self.which)}"

    def apply(self, scenario: Scenario) -> None:
        scenario.is_unblocked |= scenario.choose_spans("" if self.which is None else self.which)


@dataclass(frozen=True)
class Prefetch:
    """These copies come from pinned memory and run ahead on a stream of their own, so that nothing waits for them."""

    which: Choice

    def __str__(self) -> str:
        return f"{_in_words('copies', self.which)} prefetched"

    def apply(self, scenario: Scenario) -> None:
        tasks, spans, steps = scenario.model.tasks, scenario.model.spans, scenario.model.steps
        chosen = np.flatnonzero(scenario.choose_tasks(self.which))
        copying = tasks.work_ns[chosen] * np.where(named(tasks.name[chosen], "Pageable"), _PINNED_SHARE, 1)
        scenario.shortest_step_ns += (copying * scenario.tasks[chosen]).sum() / steps.length
        scenario.tasks[chosen] = 0
        # PyTorch follows a blocking copy with a synchronize call, within the same operator.
        copies = enclosing(spans.parent, named(spans.name, r"^aten::(?:copy_|_local_scalar_dense)$"))
        calls = np.append(tasks.span[chosen], pick(copies, tasks.span[chosen]))
        is_call = np.isin(np.arange(spans.length), calls)
        scenario.is_unblocked |= enclosing(spans.parent, is_call) != NULL


@dataclass(frozen=True)
class NoHost:
    """An infinitely fast host, which is what a graph launch comes close to."""

    def __str__(self) -> str:
        return "an infinitely fast host"

    def apply(self, scenario: Scenario) -> None:
        scenario.need_host()
        if not (scenario.model.tasks.op_id == NULL).any():
            raise CannotTell("the capture has no work on a device, so with no host there would be nothing left.")
        scenario.stretches[:] = 0
        scenario.gaps[scenario.model.moments.lane != NULL] = 0
        scenario.has_launch_latency = False


@dataclass(frozen=True)
class Network:
    """Multiply the transfer times of all communication ops, or of those chosen. Waits for peers follow from that."""

    factor: float
    which: Choice | None = None

    def __str__(self) -> str:
        return _scaled("transfers", self.which, self.factor)

    def apply(self, scenario: Scenario) -> None:
        chosen = scenario.choose_tasks("" if self.which is None else self.which)
        scenario.tasks[chosen & (scenario.model.tasks.category == "communication")] *= _checked(self.factor)
