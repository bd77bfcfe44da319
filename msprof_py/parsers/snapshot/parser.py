"""A snapshot's segments say how things stood at its end. Its events lead back from there to how they began."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, pair_edges
from msprof_py.parsers.snapshot.loading import Event, Segment, load
from msprof_py.stages import Parser
from msprof_py.store.schema import common, memory, resources
from msprof_py.store.writer import Writer, storable
from msprof_py.vocabulary.errors import ProfileError
from msprof_py.vocabulary.stack_frames import is_library_file

_ALLOCATED = {"alloc": 1, "free_requested": -1}
_RESERVED = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_PASSES = {
    "optimizer": r"torch/optim/|/optimizer\b",
    "backward": r"autograd::Engine|Backward|:(?:_engine_run_)?backward$",
}
_DEEPEST = 200


class _Origin(NamedTuple):
    owner: str | None
    place: str | None
    stated_pass: str


class SnapshotParser(Parser):
    writes = (common.capture, resources.memory, resources.allocations, memory.memory_segments, memory.memory_failures)

    def __init__(self, path: Path) -> None:
        self._path, self._origins = path, dict[tuple[int, ...], _Origin]()

    @property
    def subject(self) -> str:
        return str(self._path)

    def parse(self, out: Writer) -> None:
        snapshot = load(self._path)
        traces = dict(enumerate(snapshot.device_traces))
        devices = sorted({segment.device for segment in snapshot.segments} | {at for at in traces if traces[at]})
        events = [event for trace in traces.values() for event in trace]
        is_timed = bool(events) and all(event.time_us for event in events)
        try:
            times = [
                self._write(
                    device,
                    [each for each in snapshot.segments if each.device == device],
                    traces.get(device, []),
                    is_timed,
                    out,
                )
                for device in devices
            ]
        except OverflowError as error:
            raise ProfileError(f"{self._path}: holds a size, an address or a time that cannot be one.") from error
        message = "The snapshot's events have no times, so each is given one microsecond. Their order is right."
        out.inform("relative_times", self._path.name, 0 if is_timed else len(events), message)
        message = "The snapshot has no history, so it shows only its last moment. Call _record_memory_history() first."
        out.warn("no_events", self._path.name, not events, message)
        start_ns, end_ns = (
            min((each[0] for each in times), default=NULL),
            max((each[-1] for each in times), default=NULL),
        )
        out.write(
            common.capture,
            producer="PyTorch memory snapshot",
            start_ns=start_ns,
            end_ns=end_ns,
            wall_clock=int(is_timed),
            partial=0,
        )

    def _write(self, device: int, segments: list[Segment], trace: list[Event], is_timed: bool, out: Writer) -> Array:
        """Returns the times of its samples. The first is just before the first event."""
        out.write_rows(memory.memory_segments, [_described(segment) for segment in segments])
        size, address = (
            np.array([getattr(event, name) for event in trace], np.uint64).view(np.int64) for name in ("size", "addr")
        )
        stamps = (
            np.array([event.time_us for event in trace] if is_timed else np.arange(1, len(trace) + 1), np.int64) * 1000
        )
        # Events within one microsecond are set a nanosecond apart, which keeps their order.
        order = np.arange(len(trace) + 1)
        times = np.maximum.accumulate(np.append(stamps[0] - 1000 if trace else 0, stamps) - order) + order
        in_use = Frame(zip(("address", "bytes", "frames"), _columns(list(_in_use(segments))), strict=True))
        totals, signs = {"allocated": in_use.bytes.sum(), "reserved": sum(each.total_size for each in segments)}, {}
        for kind, actions in (("allocated", _ALLOCATED), ("reserved", _RESERVED)):
            signs[kind] = np.array([actions.get(event.action, 0) for event in trace], np.int64)
            changes = np.append(0, np.cumsum(signs[kind] * size))
            totals[kind] = np.maximum(changes + totals[kind] - changes[-1], 0)
            rows = np.append(True, signs[kind] != 0)
            out.write(resources.memory, device_id=device, time_ns=times[rows], kind=kind, bytes=totals[kind][rows])

        edges, end_ns = np.flatnonzero(signs["allocated"]), np.full(len(trace), NULL)
        taken, freed = pair_edges([address[edges]], edges, signs["allocated"][edges] < 0)
        end_ns[edges[taken]] = times[1:][edges[freed]]
        made = np.flatnonzero(signs["allocated"] > 0)
        older = in_use.take(~np.isin(in_use.address, address[made][end_ns[made] == NULL]))
        origins = [self._origin(frames)._replace(stated_pass="other") for frames in older.frames]
        origins += [self._origin(trace[row].frames) for row in made.tolist()]
        out.write(
            resources.allocations,
            device_id=device,
            start_ns=np.append(np.full(older.length, times[0]), times[1:][made]),
            end_ns=np.append(np.full(older.length, NULL), end_ns[made]),
            bytes=np.append(older.bytes, size[made]),
            **{name: [getattr(origin, name) for origin in origins] for name in _Origin._fields},
        )
        failures = [
            {
                "device_id": device,
                "time_ns": times[row + 1],
                "asked_bytes": event.size,
                "place": self._origin(event.frames).place,
            }
            | {f"{kind}_bytes": totals[kind][row] for kind in totals}
            | {"device_free_bytes": event.device_free}
            for row, event in enumerate(trace)
            if event.action == "oom"
        ]
        out.write_rows(memory.memory_failures, failures)
        return times

    def _origin(self, frames: Any) -> _Origin:
        """Innermost frame first. Autograd's own thread has no Python frames."""
        frames = [frame for frame in frames[:_DEEPEST] if isinstance(frame, dict)] if isinstance(frames, list) else []
        if (key := tuple(map(id, frames))) not in self._origins:
            stack = [
                tuple(storable(str(_text(frame.get(name))))[:300] for name in ("filename", "line", "name"))
                for frame in frames
            ]
            python = [frame for frame in stack if frame[0].endswith(".py")]
            own = next((frame for frame in python if not is_library_file(frame[0])), None)
            words = [f"{file}:{name}" for file, _, name in stack]
            stated = next(
                (name for name, pattern in _PASSES.items() if any(re.search(pattern, each) for each in words)), None
            )
            self._origins[key] = _Origin(
                owner=python[0][2] if python else None,
                place="{}:{} ({})".format(*own) if own else None,
                stated_pass=stated or ("forward" if python else "backward"),
            )
        return self._origins[key]


def _text(value: object) -> object:
    return value if isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**63) else ""


def _in_use(segments: list[Segment]) -> Iterator[tuple[int, int, Any]]:
    for segment in segments:
        address = segment.address
        for block in segment.blocks:
            if block.state == "active_allocated":
                yield block.address or address, block.requested_size or block.size, block.frames
            address += block.size


def _columns(blocks: list[tuple[int, int, Any]]) -> list[Array]:
    numbers = [np.array([block[at] for block in blocks], np.uint64).view(np.int64) for at in (0, 1)]
    return [*numbers, np.fromiter((block[2] for block in blocks), object, len(blocks))]


def _described(segment: Segment) -> dict[str, int]:
    free = [block.size for block in segment.blocks if block.state == "inactive"]
    sizes = {
        "bytes": segment.total_size,
        "used_bytes": segment.total_size - sum(free),
        "largest_free_bytes": max(free, default=0),
    }
    return {"device_id": segment.device, "is_expandable": int(segment.is_expandable), **sizes}
