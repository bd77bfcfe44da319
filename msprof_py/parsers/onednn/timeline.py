"""Gives records their places in time."""

from collections import deque

from msprof_py.parsers.onednn.lines import Call
from msprof_py.parsers.text_stream import EPOCH_LIKE_NS

_MOST_ENCLOSED = 10_000


class Timeline:
    """A line is printed when its call ends, so a call that encloses others comes after them."""

    def __init__(self, start_ns: int | None) -> None:
        self._anchor_ns = start_ns
        self._shift_ns = 0
        self._enclosable: deque[tuple[int, Call]] = deque(maxlen=_MOST_ENCLOSED)
        self.start_ns: int | None = None
        self.end_ns = start_ns or 0
        self.stamped = self.unstamped = 0
        self.has_own_wall_clock = False

    def place(self, call: Call, stamp_ns: int | None, duration_ns: int) -> tuple[int, bool]:
        """The call's start, and whether it encloses an exec line."""
        if stamp_ns is None:
            self.unstamped += 1
        elif not self.stamped:
            self.has_own_wall_clock = stamp_ns >= EPOCH_LIKE_NS
            self._shift_ns = 0 if self._anchor_ns is None or self.has_own_wall_clock else self._anchor_ns - stamp_ns
        self.stamped += stamp_ns is not None
        start_ns = self.end_ns if stamp_ns is None else stamp_ns + self._shift_ns
        earliest = self.end_ns - duration_ns if stamp_ns is None else start_ns
        encloses_exec = False
        while self._enclosable and self._enclosable[-1][0] >= earliest and _may_enclose(call, self._enclosable[-1][1]):
            inner_start, inner = self._enclosable.pop()
            start_ns, encloses_exec = min(start_ns, inner_start), encloses_exec or inner.is_exec
        self._enclosable.append((start_ns, call))
        self.start_ns = start_ns if self.start_ns is None else min(self.start_ns, start_ns)
        self.end_ns = (
            max(self.end_ns, start_ns + duration_ns) if self.stamped + self.unstamped > 1 else start_ns + duration_ns
        )
        return start_ns, encloses_exec


def _may_enclose(outer: Call, inner: Call) -> bool:
    if outer.is_graph:
        return not inner.is_graph and (outer.is_exec or not inner.is_exec)
    return outer.operation.partition(":")[0] == "create" and inner.operation.startswith("create_nested")
