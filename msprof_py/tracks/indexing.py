"""One pass over a rank's records that sorts them into tracks."""

from collections.abc import Callable, Hashable, Iterator
from itertools import count
from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, encode, group_by, split_by
from msprof_py.arrays.intervals import Intervals, covered
from msprof_py.results import Rank, track_rows
from msprof_py.results.track_rows import Descriptions
from msprof_py.store.schema import common
from msprof_py.tracks.overviews import LostTime, ModelPlaces
from msprof_py.tracks.slices import Slices
from msprof_py.tracks.track import Curve, Kind, Name, Track
from msprof_py.vocabulary.selection import FOREVER, Window

COLOURS = {"compute": "compute", "communication": "communication", "memory": "copy"}
_OPERATORS, _PYTHON, _STEP_MARKS = range(3)
"""A thread has a track for each. Python's own frames nest dozens deep, and would push the operators out of sight."""
_ORDER: tuple[Kind, ...] = ("marks", "span", "layers", "idle", "exposed", "task", "op")
_ALLOCATOR = ("allocated", "reserved")
_THREADS_SHOWN = 4
_DEEPEST_UNFOLDED = 10


def index_rank(
    rank: Rank, steps: Frame, folder: Path, *, within: Intervals | None = None, tick: Callable[[int], object] = int
) -> list[Track | Curve]:
    """Its tracks, in the order in which they are shown.

    Args:
        steps: Its rows of the step table.
        folder: An empty one, for long lanes.
        within: A union. Only what reaches into it is kept.
        tick: Told of each block of rows twice: when it is read, and when it is sorted.
    """
    return [*_Indexer(rank, steps, folder, within).tracks(tick), *_curves(rank)]


class _Indexer:
    def __init__(self, rank: Rank, steps: Frame, folder: Path, within: Intervals | None) -> None:
        self._rank, self._steps, self._within = rank, steps, within
        self._files = (folder / str(number) for number in count())
        self._run = Window(int(steps.start_ns.min(initial=FOREVER)), int(steps.end_ns.max(initial=-FOREVER)))
        self._slices = Slices(self._run, 0 if within or not steps.length else track_rows.row_count(rank), folder)
        self._tracks: list[Track] = []
        self._places: dict[Hashable, int] = {}
        self._devices: list[int] = []
        """Of each track."""
        self._on_host = rank.device_id == common.HOST_DEVICE

    def tracks(self, tick: Callable[[int], object]) -> list[Track]:
        for read in (self._spans, self._tasks, self._ops):
            for rows in read():
                tick(rows.length)
                if self._within:
                    rows = rows.take(
                        covered(self._within, rows.start_ns, np.maximum(rows.end_ns, rows.start_ns + 1)) > 0
                    )
                self._slices.add(**rows.only("start_ns", "end_ns", "id", "track", "name", "label"))
        device, is_op = np.array(self._devices, int), np.array([track.kind == "op" for track in self._tracks], bool)
        model, lost = self._model_places(), {number: self._lost_time(number) for number in sorted(set(self._devices))}
        for window, rows in self._slices:
            for own in split_by(rows.track):
                self._tracks[rows.track[own[0]]].add(rows.take(own))
            kernels, ops = rows.take(rows.label != NULL), rows.take(is_op[rows.track])
            model.add(kernels.take(device[kernels.track] == self._rank.device_id))
            for number, time in lost.items():
                time.add(window, *(work.take(device[work.track] == number) for work in (kernels, ops)))
            tick(rows.length)
        return _arranged([track for track in self._tracks if track.lanes])

    def _spans(self) -> Iterator[Frame]:
        """In all rows, `label` is -1 for what is not compute."""
        kinds, threads = (
            Descriptions(self._rank, common.span_kinds, "name", "layer", "category"),
            track_rows.thread_names(self._rank),
        )
        described = list(kinds.distinct.rows())
        names = [Name(kind.name, COLOURS.get(kind.category, "host") if self._on_host else "host") for kind in described]
        part = np.where(kinds.distinct.layer == "python", _PYTHON, _OPERATORS)
        part[[kind.name.startswith("ProfilerStep") for kind in described]] = _STEP_MARKS
        is_compute = (kinds.distinct.category == "compute") & self._on_host

        def track(thread_id: int, part: int) -> Track:
            title = threads.get(thread_id) or f"thread {thread_id}"
            if part == _PYTHON:
                return self._new(f"python {thread_id}", f"Python, {title}", "span", names)
            if part == _STEP_MARKS:
                return self._new(f"marks {thread_id}", "steps on the host", "marks", names)
            return self._new(f"thread {thread_id}", title, "span", names)

        for rows in track_rows.spans(self._rank, kinds):
            tracks = self._tracks_of(track, rows.thread_id, part[rows.code])
            yield Frame(rows, track=tracks, name=rows.code, label=np.where(is_compute[rows.code], rows.label_id, NULL))

    def _tasks(self) -> Iterator[Frame]:
        operators = Descriptions(self._rank, common.operators, "name", "category")
        names = [Name(row.name, COLOURS.get(row.category, "quiet")) for row in operators.distinct.rows()]
        is_compute = operators.distinct.category == "compute"

        def track(device: int, stream: int) -> Track:
            return self._new(f"stream {device}.{stream}", f"stream {stream}", "task", names, device)

        for rows in track_rows.tasks(self._rank, operators):
            tracks = self._tracks_of(track, rows.device_id, rows.stream_id)
            yield Frame(rows, track=tracks, name=rows.code, label=np.where(is_compute[rows.code], rows.label_id, NULL))

    def _ops(self) -> Iterator[Frame]:
        ops = track_rows.ops(self._rank)
        name, group = encode(ops.name), encode(ops.group)
        names = [Name(text, "communication") for text in ops.name[group_by(name).first]]
        groups = ops.group[group_by(group).first]

        def track(device: int, number: int) -> Track:
            title = groups[number] if "group" in groups[number].lower() else f"group {groups[number]}"
            return self._new(f"group {device}.{number}", title, "op", names, device)

        yield Frame(ops, track=self._tracks_of(track, ops.device_id, group), name=name, label=np.full(ops.length, NULL))

    def _tracks_of(self, make: Callable[[int, int], Track], first: Ints, second: Ints) -> Ints:
        """The position in `_tracks` for each pair of keys."""
        pairs = group_by(first, second)
        keys = list(zip(first[pairs.first].tolist(), second[pairs.first].tolist(), strict=True))
        for key in keys:
            if (make, key) not in self._places:
                make(*key)
                self._places[make, key] = len(self._tracks) - 1
        positions: Ints = np.array([self._places[make, key] for key in keys], np.int64)[pairs.of_row]
        return positions

    def _new(self, key: str, title: str, kind: Kind, names: list[Name], device: int = common.HOST_DEVICE) -> Track:
        if device != common.HOST_DEVICE and len(self._rank.devices) > 1:
            title = f"device {device}, {title}"
        self._tracks.append(Track(key, title, kind, names, self._files.__next__))
        self._devices.append(device)
        return self._tracks[-1]

    def _model_places(self) -> ModelPlaces:
        names: list[Name] = []
        layers, blocks = (self._new(key, key, "layers", names) for key in ("passes and layers", "blocks"))
        return ModelPlaces(layers, blocks, names, self._steps.start_ns)

    def _lost_time(self, device: int) -> LostTime:
        idle = self._new(f"idle {device}", "idle", "idle", [Name("idle", "quiet")], device)
        exposed = "exposed communication"
        return LostTime(
            idle, self._new(f"exposed {device}", exposed, "exposed", [Name(exposed, "bad")], device), self._run
        )


def _arranged(tracks: list[Track]) -> list[Track]:
    """The busiest threads come first. The others are minor, as are streams that only wait or serve collectives."""
    threads = sorted((track for track in tracks if track.kind == "span"), key=lambda track: -track.name_counts.sum())
    has_operators = any(track.key.startswith("thread") for track in threads)
    for place, track in enumerate(threads):
        is_python = has_operators and track.key.startswith("python")
        track.is_minor, track.is_folded = place >= _THREADS_SHOWN, is_python or len(track.lanes) > _DEEPEST_UNFOLDED
    streams = [track for track in tracks if track.kind == "task"]
    for track in streams:
        track.is_minor = not any(track.names[name].colour in ("compute", "copy") for name in track.used_names.tolist())
    if all(track.is_minor for track in streams):
        for track in streams:
            track.is_minor = False
    return sorted(
        tracks, key=lambda track: (_ORDER.index(track.kind), track.kind == "span" and track.lanes[0].start_ns)
    )


def _curves(rank: Rank) -> Iterator[Curve]:
    def owner(device: int) -> str:
        return "host " if device == common.HOST_DEVICE else f"device {device}, " if len(rank.devices) > 1 else ""

    memory = sorted(track_rows.memory_curves(rank), key=lambda curve: curve[1] not in _ALLOCATOR)
    for place, (device, kind, samples) in enumerate(memory):
        is_minor = place > 0 and kind not in _ALLOCATOR
        yield Curve(f"memory {place}", f"{owner(device)}memory, {kind}", "bytes", samples, is_minor=is_minor)
    for place, (device, name, unit, samples) in enumerate(track_rows.counter_curves(rank)):
        yield Curve(f"counter {place}", f"{owner(device)}{name}", unit, samples, is_minor=True)
