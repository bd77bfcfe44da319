"""How the timeline is laid out: a row for each track of each rank, and a bar for each piece of work."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, group_by, match, pick
from msprof_py.intervals import Intervals, merge
from msprof_py.present.document import Key
from msprof_py.results.activity import GROUP, HOST, STREAM
from msprof_py.units import duration, percent, printable, shortened


class _Room(NamedTuple):
    """How many rows a rank gets."""

    threads: int
    depth: int
    streams: int
    groups: int


_ROOM_UP_TO = {1: _Room(4, 6, 10, 6), 2: _Room(2, 4, 6, 4), 4: _Room(2, 2, 3, 3), 8: _Room(1, 2, 2, 2)}
"""By the number of ranks."""
_LEAST_ROOM = _Room(1, 1, 1, 1)
_TOGETHER = {HOST: "host", STREAM: "streams", GROUP: "comm."}
_OTHERS = {STREAM: "other streams", GROUP: "other groups"}
_COLOURS = {"host": "host", "compute": "compute", "communication": "communication", "memory": "copy"}
_COLOURS |= {"transfer": "communication", "copy": "copy"}
_LEGEND = {"host": "host", "compute": "compute", "communication": "communication", "copy": "copy"}
_LEGEND |= {"quiet": "other, or waiting", "bad": "on the critical path"}
_BAR = ("row", "start_ns", "end_ns", "name", "category")


class Tracks:
    """The rows are the same for every step. `work` holds each rank's `activity`."""

    def __init__(self, work: Mapping[int, Frame], *, has_path: bool) -> None:
        self.labels = ["critical path", ""] * has_path
        self.left_out = ""
        self._room = next((room for most, room in _ROOM_UP_TO.items() if len(work) <= most), _LEAST_ROOM)
        self._is_alone, self._work = len(work) == 1, {}
        for rank_id, rows in work.items():
            has_heading = not self._is_alone and self._room != _LEAST_ROOM
            self.labels += [f"RANK {rank_id}"] * has_heading
            rows["row"] = np.full(rows.length, NULL)
            for kind in _TOGETHER:
                self._place(rows, kind, f"rank {rank_id} " * (self._room == _LEAST_ROOM))
            self._work[rank_id] = rows.take(rows.row != NULL)
            if (rows.row[rows.kind == HOST] == NULL).any():
                self.left_out = "Of the host, only the busiest threads and their outer spans are drawn."

    def _place(self, rows: Frame, kind: int, prefix: str) -> None:
        """The busiest tracks get rows of their own. The other streams or groups share one."""
        own = np.flatnonzero(rows.kind == kind)
        tracks = group_by(rows.track[own])
        most = {HOST: self._room.threads, STREAM: self._room.streams, GROUP: self._room.groups}[kind]
        work_ns = (rows.end_ns - rows.start_ns + 1)[own] * (rows.category[own] != "other")
        weight = tracks.sizes() if kind == HOST else tracks.sum(work_ns)
        # A stream that only waits for events is not worth a row, unless no stream does more.
        busiest = np.argsort(-weight, kind="stable")[: np.count_nonzero(weight) or len(weight)]
        is_shared = kind != HOST and len(busiest) > most
        for track in np.sort(busiest[: most - is_shared]):
            members = own[tracks.of_row == track]
            depth = _depths(rows.take(members)) if kind == HOST else np.zeros(len(members), int)
            rows.row[members] = np.where(depth < self._room.depth, len(self.labels) + depth, NULL)
            is_only = most == 1 or (len(busiest) == 1 and kind == GROUP)
            self.labels.append(prefix + (_TOGETHER[kind] if is_only else rows.track_name[members[0]]))
            self.labels += [""] * min(int(depth.max()), self._room.depth - 1)
        if is_shared:
            rows.row[own[(rows.row[own] == NULL) & (work_ns > 0)]] = len(self.labels)
            self.labels.append(prefix + (_TOGETHER if most == 1 else _OTHERS)[kind])

    def marks(self, windows: Frame, path: Frame | None, most: int) -> tuple[dict[str, Any], str]:
        """The columns of one step's View, and a note on how to read them."""
        windows = windows.take(np.isin(windows.rank_id, list(self._work)))
        lengths = windows.end_ns - windows.start_ns
        # Ranks that ran together overlap in time. If their clocks deny that, the clocks cannot be compared.
        is_one_clock = not windows.length or windows.start_ns.max() <= windows.end_ns.min()
        origins = np.full(windows.length, min(windows.start_ns, default=0)) if is_one_clock else windows.start_ns
        extent = max(int((windows.start_ns - origins + lengths).max(initial=0)), 1)
        parts, underlines = [_no_bars()], [_no_bars()]
        for window, origin in zip(windows.rows(), origins.tolist(), strict=True):
            rows = self._work[window.rank_id]
            rows = rows.take((rows.start_ns < window.end_ns) & (rows.end_ns > window.start_ns))
            parts.append(_shifted(rows, origin))
            if path is not None:
                underlines += _underlines(path.take(path.rank == window.rank_id), rows, origin)
        if path is not None:
            origin = pick(origins, match([windows.rank_id], [path.rank]), min(origins, default=0))
            owners = [f" on rank {rank}" * (not self._is_alone) for rank in path.rank.tolist()]
            names = path.name + np.array(owners, object)
            top = Frame(path, row=np.zeros(path.length, int), name=names, category=path.kind)
            parts.append(_shifted(top, origin).take(is_one_clock | np.isin(path.rank, windows.rank_id)))
        bars, pixel_ns = _thinned(_within(Frame.concatenate(parts), extent), most * 7 // 8)
        lines, _ = _thinned(_within(Frame.concatenate(underlines), extent), most // 8)
        notes = [f"Work shorter than {duration(pixel_ns)} is merged; the paler, the less busy."] * bool(pixel_ns)
        notes += ["The ranks' clocks disagree, so each is drawn from its own start."] * (not is_one_clock)
        return _columns(bars, lines, extent), " ".join(notes)


def legend(marks: Mapping[str, Any]) -> list[Key]:
    used = set(marks["colour"])
    return [
        Key(name, colour, shape="line" if colour == "bad" else "box")
        for colour, name in _LEGEND.items()
        if colour in used
    ]


def _depths(spans: Frame) -> Ints:
    """How many spans of the same thread are open when each begins."""
    order = np.lexsort((-spans.end_ns, spans.start_ns))
    ends = np.sort(np.maximum(spans.end_ns, spans.start_ns + 1))
    depth = np.empty(spans.length, np.int64)
    depth[order] = np.arange(spans.length) - np.searchsorted(ends, spans.start_ns[order], "right")
    return depth


def _no_bars() -> Frame:
    return Frame({name: np.empty(0, object if name in ("name", "category") else np.int64) for name in _BAR})


def _shifted(rows: Frame, origin: int | Array) -> Frame:
    return Frame(rows.only(*_BAR), start_ns=rows.start_ns - origin, end_ns=rows.end_ns - origin)


def _within(bars: Frame, extent: int) -> Frame:
    return bars.take((bars.end_ns > 0) & (bars.start_ns < extent))


def _underlines(path: Frame, rows: Frame, origin: int) -> list[Frame]:
    """The stretches of a rank's rows through which the critical path runs."""
    kind = np.where(path.op_id != NULL, GROUP, STREAM)
    row = pick(rows.row, match([rows.kind, rows.id], [kind, np.maximum(path.op_id, path.task_id)]))
    threads = rows.take(rows.kind == HOST)
    tops = group_by(threads.track)
    top_row = pick(tops.min(threads.row), match([threads.track[tops.first]], [path.thread_id]))
    row = np.where(path.kind == "host", top_row, np.where(np.isin(path.kind, list(_COLOURS)), row, NULL))
    lines = []
    for one in np.unique(row[row != NULL]).tolist():
        start, end = merge(Intervals(path.start_ns[row == one], path.end_ns[row == one]))
        texts = {name: np.full(len(start), "critical path", object) for name in ("name", "category")}
        lines.append(_shifted(Frame(texts, row=np.full(len(start), one), start_ns=start, end_ns=end), origin))
    return lines


def _thinned(bars: Frame, most: int) -> tuple[Frame, int]:
    """At most about `most` bars, and the length below which neighbours were merged for that; 0 if none were."""
    lengths, pixel_ns = bars.end_ns - bars.start_ns, 0
    bars = Frame(bars, count=np.ones(bars.length, int), busy_ns=lengths)
    if bars.length <= most:
        return bars, 0
    pixel_ns = max(int(bars.end_ns.max()) // (16 * most), 1)
    while True:
        short = np.flatnonzero(lengths < pixel_ns)
        groups = group_by(bars.row[short], bars.start_ns[short] // pixel_ns)
        if bars.length - len(short) + len(groups.first) <= most or pixel_ns > bars.end_ns.max():
            break
        pixel_ns *= 2
    small = bars.take(short)
    longest = np.lexsort((-small.busy_ns, groups.of_row))[np.cumsum(groups.sizes()) - groups.sizes()]
    merged = small.take(longest)
    merged.update(start_ns=groups.min(small.start_ns), end_ns=groups.max(small.end_ns))
    merged.update(count=groups.sizes(), busy_ns=groups.sum(small.busy_ns))
    return Frame.concatenate([bars.take(lengths >= pixel_ns), merged]), pixel_ns


def _columns(bars: Frame, lines: Frame, extent: int) -> dict[str, Any]:
    bars = bars.take(np.lexsort((-bars.end_ns, bars.start_ns, bars.row)))
    names = {name: printable(shortened(str(name), 160)) for name in set(bars.name)}
    # Neighbours of different names differ a little in shade.
    shades = {name: 1 - zlib.crc32(text.encode()) % 4 / 11 for name, text in names.items()}
    busy = np.minimum(bars.busy_ns / np.maximum(bars.end_ns - bars.start_ns, 1), 1)
    tips, strengths = [], []
    for name, count, busy_ns, share in zip(bars.name, bars["count"].tolist(), bars.busy_ns.tolist(), busy, strict=True):
        others = f" and {count - 1:,} more, busy {percent(share)} of the time" * (count > 1)
        tips.append(f"{names[name]}{others}\n{duration(busy_ns)}")
        strengths.append(round(shades[name] if count == 1 else 0.2 + 0.7 * share, 2))
    labels = {name: shortened(text, 60) if "<" in text else text for name, text in names.items()}
    return {
        "left": np.append(bars.start_ns, lines.start_ns).clip(0, extent),
        "right": np.append(bars.end_ns, lines.end_ns).clip(0, extent),
        "low": np.append(bars.row - 0.44, lines.row + 0.3),
        "high": np.append(bars.row + 0.44, lines.row + 0.52),
        "colour": [_COLOURS.get(category, "quiet") for category in bars.category] + ["bad"] * lines.length,
        "strength": strengths + [1] * lines.length,
        "tip": tips + ["On the critical path"] * lines.length,
        "label": [labels[name] * (count == 1) for name, count in zip(bars.name, bars["count"].tolist(), strict=True)]
        + [""] * lines.length,
    }
