"""Two benchmarks, call by call."""

from collections.abc import Callable, Sequence
from math import hypot
from typing import Literal

import msgspec

from msprof_py.history.changes import TimeChange
from msprof_py.history.noise import between_samples
from msprof_py.results.benchmark import Calls

_SET_UP = 3
"""A kernel that runs this many times less often than the main one is set-up, unless the other run has it too."""
_HELPER = 0.02
"""Of the main kernel's time. A change in a kernel that takes less, in both runs, is listed and is no verdict."""


class CallChange(TimeChange, kw_only=True):
    """The median call of a kernel and shape. Where kernels were fused or split, all those of one round."""

    verdict: Literal["slower", "faster", "unchanged"]
    b_name: str | None
    """Set if it has another name in B."""
    a_shapes: str | None
    b_shapes: str | None
    a_calls: int
    b_calls: int
    noise_ns: int | None
    pipes: list[TimeChange]
    """For how long each pipe is busy in a call, the largest change first."""


def call_changes(a: Sequence[Calls], b: Sequence[Calls], least_share: float) -> list[CallChange]:
    """The slowest first. Kernels pair by name and shapes, then by one of the two, and then by their place."""
    old, new, pairs = list(a), list(b), []
    keys: list[Callable[[Calls], object]] = [
        lambda each: each[:2],
        lambda each: each.name,
        lambda each: each.shapes or id(each),
    ]
    for key in keys:
        for first in list(old):
            others, rivals = ([each for each in side if key(each) == key(first)] for side in (new, old))
            if others and len(others) == len(rivals):
                pairs.append((first, others[0]))
                old.remove(first)
                new.remove(others[0])
    old, new = _regular(old, a), _regular(new, b)
    if len(old) == len(new):
        pairs += zip(old, new, strict=True)
    elif old and new:
        pairs.append((_one_round(old), _one_round(new)))
    return sorted((_change(*pair, least_share) for pair in pairs), key=lambda row: -(row.percent or 0))


def _regular(some: list[Calls], every: Sequence[Calls]) -> list[Calls]:
    main = max(every, key=lambda each: each.calls * each.median_ns)
    return [each for each in some if _SET_UP * each.calls >= main.calls]


def _one_round(some: list[Calls]) -> Calls:
    rounds = min(each.calls for each in some)
    total_ns = sum(each.median_ns * round(each.calls / rounds) for each in some)
    name = " + ".join(dict.fromkeys(each.name for each in some))
    return Calls(name, None, rounds, total_ns, hypot(*(each.spread_ns for each in some)), {})


def _change(a: Calls, b: Calls, least_share: float) -> CallChange:
    time = TimeChange.of(a.name, a.median_ns, b.median_ns)
    noise_ns = between_samples((a.spread_ns, a.calls), (b.spread_ns, b.calls))
    is_change = abs(time.change_ns) > max(noise_ns or 0, least_share * a.median_ns)
    pipes = [TimeChange.of(pipe, a.pipes_ns.get(pipe, 0), b.pipes_ns.get(pipe, 0)) for pipe in a.pipes_ns | b.pipes_ns]
    return CallChange(
        **msgspec.structs.asdict(time),
        verdict="unchanged" if not is_change else "slower" if time.change_ns > 0 else "faster",
        b_name=None if a.name == b.name else b.name,
        a_shapes=a.shapes,
        b_shapes=b.shapes,
        a_calls=a.calls,
        b_calls=b.calls,
        noise_ns=None if noise_ns is None else round(noise_ns),
        pipes=sorted(pipes, key=lambda pipe: -abs(pipe.change_ns)) if a.pipes_ns and b.pipes_ns else [],
    )


def decisive(calls: Sequence[CallChange]) -> CallChange:
    """The kernel that slowed most, or else the one that gained most, or else the longest. Helpers do not decide."""
    times_ns = [max(row.a_ns, row.b_ns) * min(row.a_calls, row.b_calls) for row in calls]
    least_ns = _HELPER * max(times_ns)
    return max(
        (row for row, time_ns in zip(calls, times_ns, strict=True) if time_ns >= least_ns),
        key=lambda row: (row.verdict == "slower", abs(row.percent or 0) * (row.verdict != "unchanged"), row.a_ns),
    )
