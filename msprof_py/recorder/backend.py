"""What the adapters share: putting the events of one run under the scope that is open."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msprof_py.recorder.callbacks import local, log
from msprof_py.recorder.record import report
from msprof_py.recorder.scope import BackendEvent
from msprof_py.recorder.stream import wall_offset_ns

_ROUNDING_NS = 2000
"""Backends count whole microseconds."""


class Event(NamedTuple):
    name: str
    thread: int
    start_ns: int
    """On the wall clock, as far as the backend can be believed."""
    end_ns: int
    attributes: Mapping[str, str]
    shape: str | None = None


class Run:
    """Times one traced run, as a `with` block."""

    def __enter__(self) -> "Run":
        self._start_ns = time.perf_counter_ns()
        return self

    def __exit__(self, *error: object) -> None:
        self._end_ns = time.perf_counter_ns()

    def report(self, events: Sequence[Event]) -> None:
        if not events:
            return
        events = sorted(events, key=lambda event: (event.start_ns, -event.end_ns))
        shift = self._shift(events[0].start_ns, max(event.end_ns for event in events))
        lanes = local.thread.lanes
        own_lane = lanes.current()
        cause = lanes.cause(own_lane)
        beside = {thread: lanes.branch(f"backend {thread}") for thread in _concurrent_threads(events)}
        scopes = []
        for position, event in enumerate(events):
            scope = BackendEvent(event.name, "backend", beside.get(event.thread, own_lane), None, None)
            scope.attributes, scope.shape, scope.position = tuple(event.attributes.items()), event.shape, position
            scope.start_ns = min(event.start_ns + shift, self._end_ns)
            scope.end_ns = min(event.end_ns + shift, self._end_ns)
            scope.cause = cause if cause and cause[0] is not scope.lane else None
            scopes.append(scope)
        report(sorted(scopes, key=lambda scope: (scope.end_ns, -(scope.position or 0))))  # as live scopes would end

    def _shift(self, first_ns: int, last_ns: int) -> int:
        """From the backend's clock to ours, corrected by the least that puts the events within the run."""
        if last_ns - first_ns > self._end_ns - self._start_ns + _ROUNDING_NS:
            log.warning("The backend's events last longer than its run did. They are cut off at the run's end.")
        return max(min(-wall_offset_ns(), self._end_ns - last_ns), self._start_ns - first_ns)


def _concurrent_threads(events: Sequence[Event]) -> list[int]:
    """The backend's threads that cannot share the caller's lane, as they ran while one that does was busy."""
    by_thread = defaultdict(list)
    for event in events:
        by_thread[event.thread].append(event)
    concurrent = []
    starts: list[int] = []
    ends: list[int] = []
    for thread, own in by_thread.items():
        following = [bisect_right(ends, event.start_ns) for event in own]
        if any(at < len(starts) and starts[at] < event.end_ns for at, event in zip(following, own, strict=True)):
            concurrent.append(thread)
            continue
        for event in own:
            at = bisect_right(ends, event.start_ns)
            if at < len(starts) and starts[at] <= event.start_ns:
                ends[at] = max(ends[at], event.end_ns)
            else:
                starts.insert(at, event.start_ns)
                ends.insert(at, event.end_ns)
    return concurrent
