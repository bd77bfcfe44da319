"""One row of the timeline. It may hold millions of bars, and gives any stretch of them at the size of the pixels."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from msprof_py.arrays import Array, Frame, Ints, distinct
from msprof_py.vocabulary.selection import FOREVER, Window

_BAR = np.dtype([("start_ns", "i8"), ("end_ns", "i8"), ("busy_before_ns", "i8"), ("id", "i8"), ("name", "i4")])
_IN_MEMORY = 2048
_SIGNPOST_EVERY = 64
_SEARCHED_AT_ONCE = 2**18


class Lane:
    """Bars whose starts and ends both rise. Neighbours may overlap, but none lies within another.

    A long lane lies in a file, and only every 64th bar stays in memory to say where to look.
    """

    def __init__(self, path: Path | None) -> None:
        self._path, self._is_in_file = path, False
        self._bars = self._signposts = np.empty(0, _BAR)
        self.length = self.busy_ns = 0
        self.start_ns, self.end_ns = FOREVER, -FOREVER

    def append(self, rows: Frame) -> None:
        """`rows` has start_ns, end_ns, id and name, and follows all that the lane holds."""
        bars = np.empty(rows.length, _BAR)
        for column in ("start_ns", "end_ns", "id", "name"):
            bars[column] = rows[column]
        lengths = rows.end_ns - rows.start_ns
        bars["busy_before_ns"] = self.busy_ns + np.cumsum(lengths) - lengths
        self._signposts = np.append(self._signposts, bars[-self.length % _SIGNPOST_EVERY :: _SIGNPOST_EVERY])
        self.length, self.busy_ns = self.length + rows.length, self.busy_ns + int(lengths.sum())
        self.start_ns, self.end_ns = min(self.start_ns, int(rows.start_ns[0])), int(rows.end_ns[-1])
        self._bars = np.append(self._bars, bars) if len(self._bars) else bars
        if self._path and self.length > _IN_MEMORY:
            with self._path.open("ab") as file:
                file.write(self._bars.data)
            self._bars, self._is_in_file = np.empty(0, _BAR), True

    def shown(self, window: Window, bins: int) -> Frame:
        """At most 2 * `bins` + 2 bars: start_ns, end_ns, id, name, count and busy_ns.

        Those shorter than a bin merge with the others that begin in it. The one halfway through their time names them.
        """
        bars = self._open()
        [low], [high] = self._before(bars, "end_ns", [window.start_ns]), self._before(bars, "start_ns", [window.end_ns])
        cuts = np.arange(low, min(high, low + bins) + 1)
        if high - low > bins:
            bin_ns = -(-(window.end_ns - window.start_ns) // bins)
            edges = (window.start_ns // bin_ns + np.arange(bins + 1)) * bin_ns  # so that panning does not flicker
            cuts = distinct(np.append(self._before(bars, "start_ns", edges).clip(low, high), [low, high]))
            last = bars[cuts[1:] - 1]  # only the last of a bin can reach far beyond it
            cuts = distinct(np.append(cuts, cuts[1:][last["end_ns"] - last["start_ns"] >= bin_ns] - 1))
        first, last = bars[cuts[:-1]], bars[cuts[1:] - 1]
        busy_ns = last["busy_before_ns"] + last["end_ns"] - last["start_ns"] - first["busy_before_ns"]
        halfway = self._before(bars, "busy_before_ns", first["busy_before_ns"] + busy_ns // 2) - 1
        named = bars[halfway.clip(cuts[:-1], cuts[1:] - 1)]
        times = {"start_ns": first["start_ns"], "end_ns": last["end_ns"], "busy_ns": busy_ns}
        return Frame(times, id=named["id"], name=named["name"], count=np.diff(cuts))

    def around(self, time_ns: int) -> tuple[np.void | None, np.void | None]:
        """The last bar that begins by that time, and the one after it."""
        bars = self._open()
        [after] = self._before(bars, "start_ns", [time_ns + 1])
        return bars[after - 1].copy() if after else None, bars[after].copy() if after < self.length else None

    def with_id(self, row_id: int, time_ns: int) -> np.void | None:
        """The bar of that record, which runs at that time."""
        bars = self._open()
        there = bars[self._before(bars, "end_ns", [time_ns])[0] : self._before(bars, "start_ns", [time_ns + 1])[0]]
        return next((bar.copy() for bar in there[there["id"] == row_id]), None)

    def next_named(self, is_wanted: Array, time_ns: int, *, backwards: bool) -> np.void | None:
        """The first bar with a wanted name that begins at that time or later; or the last that begins earlier."""
        [at] = self._before(self._open(), "start_ns", [time_ns])
        for low in (
            range(at - _SEARCHED_AT_ONCE, -_SEARCHED_AT_ONCE, -_SEARCHED_AT_ONCE)
            if backwards
            else range(at, self.length, _SEARCHED_AT_ONCE)
        ):
            bars = self._open()[max(low, 0) : low + _SEARCHED_AT_ONCE]
            if len(hits := np.flatnonzero(is_wanted[bars["name"]])):
                hit: np.void = bars[hits[-1 if backwards else 0]].copy()
                return hit
        return None

    def _open(self) -> Array:
        """The file is mapped anew for each use, so that its pages do not pile up in the process."""
        return np.asarray(np.memmap(self._path, _BAR, "r")) if self._is_in_file and self._path else self._bars

    def _before(self, bars: Array, column: str, values: ArrayLike) -> Ints:
        """How many bars have less than each value in this column."""
        signpost = (np.searchsorted(self._signposts[column], values) - 1).clip(0)
        rows = signpost[:, None] * _SIGNPOST_EVERY + np.arange(_SIGNPOST_EVERY)
        is_less = bars[column][rows.clip(max=self.length - 1)] < np.asarray(values)[:, None]
        counts: Ints = rows[:, 0] + (is_less & (rows < self.length)).sum(axis=1)
        return counts
