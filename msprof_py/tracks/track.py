"""A track, such as a stream or a thread, and what is sent to the page to draw it. Times there count from an origin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from msprof_py.arrays import Array, Frame, distinct, run_starts
from msprof_py.tracks.lanes import Lane
from msprof_py.units import printable, shortened
from msprof_py.vocabulary.selection import FOREVER, Window

Kind = Literal["path", "steps", "marks", "layers", "span", "idle", "exposed", "task", "op", "curve"]
_DEEPEST = 128
_LONGEST_NAME = 160


class Name(NamedTuple):
    text: str
    colour: str


class Heading(msgspec.Struct):
    """What the page knows of a track before it draws any of it."""

    key: str
    title: str
    kind: Kind
    lanes: int
    is_minor: bool
    """Such a track is hidden until the reader asks for more."""
    is_folded: bool


class Bars(msgspec.Struct, omit_defaults=True):
    start: list[int]
    length: list[int]
    name: list[int]
    """Positions in the drawing's `names`."""
    count: list[int]
    """Over 1 where short bars were merged."""
    busy: list[int]
    shares: list[list[float]] = []
    """Of a step: the shares of compute and of exposed communication."""


class Drawing(msgspec.Struct, omit_defaults=True):
    lanes: list[Bars] = []
    names: list[Name] = []
    times: list[int] = []
    """A curve has these and `values` in place of lanes."""
    values: list[float] = []
    most: float = 0
    unit: str = ""


@dataclass
class Track:
    key: str
    title: str
    kind: Kind
    names: Sequence[Name]
    """What the `name` of a bar is a position in."""
    new_file: Callable[[], Path | None] = lambda: None
    lanes: list[Lane] = field(default_factory=list)
    name_counts: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    used_names: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    shares: Array | None = None
    """For steps, a row for each id."""
    is_minor: bool = False
    is_folded: bool = False

    def add(self, rows: Frame) -> None:
        """Bars that begin no earlier than those added before. One that lies within another goes to the next lane."""
        self._count(rows.name)
        rows = in_order(Frame(rows.only("start_ns", "id", "name"), end_ns=np.maximum(rows.end_ns, rows.start_ns)))
        for depth in range(_DEEPEST):
            if not rows.length:
                return
            reach_ns = np.maximum.accumulate(np.append(self.lane(depth).end_ns, rows.end_ns))
            is_inside = (rows.end_ns <= reach_ns[:-1]) & (rows.start_ns < reach_ns[:-1])
            if depth == _DEEPEST - 1 or not is_inside.any():  # the last lane takes all, stretched to keep its order
                self.lanes[depth].append(Frame(rows, end_ns=reach_ns[1:]))
                return
            if not is_inside.all():
                self.lanes[depth].append(rows.take(~is_inside))
            rows = rows.take(is_inside)

    def lane(self, depth: int) -> Lane:
        if depth == len(self.lanes):
            self.lanes.append(Lane(self.new_file()))
        return self.lanes[depth]

    def heading(self) -> Heading:
        return Heading(self.key, printable(self.title), self.kind, len(self.lanes), self.is_minor, self.is_folded)

    def drawing(self, window: Window, origin_ns: int, bins: int, lanes: int = _DEEPEST) -> Drawing:
        shown = [lane.shown(window, bins) for lane in self.lanes[:lanes]]
        used = distinct(np.concatenate([np.zeros(0, np.int32), *(bars.name for bars in shown)]))
        names = [self.names[name] for name in used.tolist()]
        return Drawing(
            lanes=[
                Bars(
                    start=(bars.start_ns - origin_ns).tolist(),
                    length=(bars.end_ns - bars.start_ns).tolist(),
                    name=np.searchsorted(used, bars.name).tolist(),
                    count=bars["count"].tolist(),
                    busy=bars.busy_ns.tolist(),
                    shares=[] if self.shares is None else self.shares[bars.id].round(3).tolist(),
                )
                for bars in shown
            ],
            names=[Name(on_screen(name.text), name.colour) for name in names],
        )

    def _count(self, names: Array) -> None:
        counts = np.bincount(names, minlength=len(self.names))
        counts[self.used_names] += self.name_counts
        self.used_names = np.flatnonzero(counts)
        self.name_counts = counts[self.used_names]


class Curve:
    """A value over time, such as the memory in use."""

    def __init__(self, key: str, title: str, unit: str, samples: Frame, *, is_minor: bool) -> None:
        self.key, self.title, self.unit, self.is_minor = key, title, unit, is_minor
        samples = samples.take(np.isfinite(samples.value))
        self._samples = samples.take(np.argsort(samples.time_ns, kind="stable"))
        self.start_ns = int(samples.time_ns.min(initial=FOREVER))
        self._most = float(samples.value.max(initial=0))

    def heading(self) -> Heading:
        return Heading(self.key, printable(self.title), "curve", 2, self.is_minor, is_folded=False)

    def drawing(self, window: Window, origin_ns: int, bins: int, lanes: int = 0) -> Drawing:
        """Of each bin, the highest value and the last, so that no peak is lost."""
        low, high = np.searchsorted(self._samples.time_ns, window)
        times, values = self._samples.take(slice(max(low - 1, 0), high + 1)).only("time_ns", "value").values()
        if len(times) > 2 * bins:
            first = distinct(np.append(0, np.searchsorted(times, np.linspace(*window, bins).astype(np.int64))))
            first = first[first < len(times)]
            last = np.append(first[1:], len(times)) - 1
            times = np.column_stack([times[first], times[last]]).ravel()
            values = np.column_stack([np.maximum.reduceat(values, first), values[last]]).ravel()
        return Drawing(times=(times - origin_ns).tolist(), values=values.tolist(), most=self._most, unit=self.unit)


def on_screen(name: str) -> str:
    return printable(shortened(name, 80 if "<" in name else _LONGEST_NAME))


def in_order(rows: Frame) -> Frame:
    """By start, and the longest first of those that begin together."""
    order = np.argsort(rows.start_ns, kind="stable")
    is_new = run_starts(rows.start_ns[order])
    tied = np.flatnonzero(~(is_new & np.append(is_new[1:], True)))
    order[tied] = order[tied][np.lexsort((-rows.end_ns[order[tied]], rows.start_ns[order[tied]]))]
    return rows.take(order)
