"""One process's file as columns on the wall clock."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, match, pick
from msprof_py.parsers.recording.blocks import LATEST_NS, Kind, Lane, Process, first_line_length, whole_blocks
from msprof_py.recorder.layout import ABSENT, LINK, SPAN
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer

_SPAN = np.dtype([("kind", "<u2"), ("lane", "<u2"), ("start_ns", "<i8"), ("end_ns", "<i8")])
_LINK = np.dtype(
    [("span", "<u2"), ("cause_lane", "<i2"), ("cause_ns", "<i8"), ("sequence_number", "<i8"), ("position", "<i8")]
)
_LAYERS = {"user": "model", "function": "framework", "backward": "framework", "backend": "library"}


@dataclass
class ProcessFile:
    source: str
    process: Process | None
    """None if the first block is lost."""
    start_ns: int
    end_ns: int
    is_partial: bool
    lanes: list[Lane]
    steps: list[tuple[int, int, int]]
    spans: Frame
    """kind_id, lane (a position in `lanes`), start_ns and end_ns."""
    links: Frame
    """span and cause (positions in `spans`), sequence_number and position."""


class _Tables:
    """Rows point into tables of their own block. These are those tables, end to end."""

    def __init__(self) -> None:
        self.values: list[int] = []
        self._bounds = [0]

    def add(self, values: list[int]) -> None:
        self.values += values
        self._bounds.append(len(self.values))

    def look_up(self, block: Ints, index: Array) -> Ints:
        return pick(np.array(self.values, np.int64), _position(np.array(self._bounds), block, index))


def _position(bounds: Ints, block: Ints, index: Array) -> Ints:
    position = bounds[block] + index
    return np.where((index >= 0) & (position < bounds[block + 1]), position, NULL)


def read_file(path: Path, source: str, out: Writer) -> ProcessFile | None:
    """None if nothing in it is whole."""
    data = path.read_bytes()
    unread = len(data) - first_line_length(path, data)
    lanes: dict[Lane, int] = {}
    kind_ids, lane_ids = _Tables(), _Tables()
    span_bytes, link_bytes, span_bounds, link_bounds = bytearray(), bytearray(), [0], [0]
    steps, process, last, expected, missing, trusted_from = [], None, None, 0, 0, 0
    is_sampled = False
    for block in whole_blocks(data):
        if block.number < expected:  # a stretch of the file is there twice
            continue
        if block.number > expected:
            missing, trusted_from = missing + block.number - expected, span_bounds[-1]
        expected, unread, last = block.number + 1, unread - block.size, block.facts
        process = process or last.process
        steps += last.steps
        kind_ids.add([_kind_id(kind, out) for kind in last.kinds])
        lane_ids.add([lanes.setdefault(lane, len(lanes)) for lane in last.lanes])
        is_sampled = is_sampled or any(kind.sample_rate < 1 for kind in last.kinds)
        span_bytes += block.spans
        link_bytes += block.links
        span_bounds.append(len(span_bytes) // SPAN.size)
        link_bounds.append(len(link_bytes) // LINK.size)
    out.warn("recording_damaged", source, unread, "These bytes are cut off or damaged. Any scopes in them are lost.")
    out.warn("recording_gap", source, missing, "These blocks are missing, with their scopes and steps.")
    if last is None:
        out.warn("recording_empty", source, 1, "Nothing in this file can be read, so its process is left out.")
        return None
    message = "Scopes were sampled. The breakdown covers the samples alone, and self times include unsampled children."
    out.inform("sampled_scopes", "span_records", is_sampled, message)
    # Children write as they go and are often killed when idle, which loses nothing.
    is_cut = not last.is_last and not (process and process.is_child)
    message = "The recording has no end: the program was killed or still runs, the disk filled, or the file was cut."
    out.warn("recording_unfinished", source, is_cut, message)

    rows, block_of = np.frombuffer(span_bytes, _SPAN), _block_of(span_bounds)
    spans = Frame(
        kind_id=kind_ids.look_up(block_of, rows["kind"]),
        lane=lane_ids.look_up(block_of, rows["lane"]),
        start_ns=rows["start_ns"].copy(),
        end_ns=rows["end_ns"].copy(),
    )
    rows, block_of = np.frombuffer(link_bytes, _LINK), _block_of(link_bounds)
    links = Frame(
        {name: rows[name] for name in ("cause_ns", "sequence_number", "position")},
        span=_position(np.array(span_bounds), block_of, rows["span"]),
        cause_lane=lane_ids.look_up(block_of, rows["cause_lane"]),
    )
    kept = _settle(spans, last.time_ns, trusted_from, source, out)
    spans, links = _keep(spans, links, kept)
    offset, sound_steps = last.wall_offset_ns, [step for step in steps if step[1] <= step[2]]
    out.warn("recording_invalid", source, len(steps) - len(sound_steps), "These steps end before they begin.")
    start_ns = int(spans.start_ns.min(initial=process.start_ns if process else last.time_ns))
    end_ns = int(spans.end_ns.max(initial=last.time_ns))
    spans["start_ns"] += offset
    spans["end_ns"] += offset
    steps = [(index, start + offset, end + offset) for index, start, end in sound_steps]
    is_partial = bool(is_cut or unread or missing)
    return ProcessFile(source, process, start_ns + offset, end_ns + offset, is_partial, [*lanes], steps, spans, links)


def _block_of(bounds: list[int]) -> Ints:
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def _kind_id(kind: Kind, out: Writer) -> int:
    # A program's own word for a kind must not pass for one of another source, such as CANN's `runtime`.
    known = kind.kind if kind.kind in _LAYERS else "user"
    attributes = kind.attributes if known == kind.kind else {**kind.attributes, "kind": kind.kind}
    return out.intern(
        common.span_kinds,
        name=kind.name,
        layer=_LAYERS[known],
        kind=known,
        category="compute",
        shape=kind.shape,
        attributes=json.dumps(attributes, ensure_ascii=False) if attributes else None,
        sample_rate=kind.sample_rate if kind.sample_rate < 1 else None,
    )


def _settle(spans: Frame, last_ns: int, trusted_from: int, source: str, out: Writer) -> Ints:
    """The rows to keep. Scopes that never ended are given an end, unless theirs may lie in a lost block."""
    is_open = spans.end_ns == ABSENT
    is_sound = (spans.kind_id != NULL) & (spans.lane != NULL) & (spans.start_ns >= 0) & (spans.start_ns < LATEST_NS)
    is_sound &= is_open | ((spans.start_ns <= spans.end_ns) & (spans.end_ns < LATEST_NS))
    out.warn("recording_invalid", source, np.count_nonzero(~is_sound), "These scopes make no sense, and are left out.")
    is_kept, opened = is_sound & ~is_open, np.flatnonzero(is_sound & is_open)
    ended = spans.take(is_kept & np.isin(spans.start_ns, spans.start_ns[opened]))
    keys = ("lane", "start_ns", "kind_id")
    unfinished = opened[match([ended[key] for key in keys], [spans[key][opened] for key in keys]) == NULL]
    unfinished = unfinished[unfinished >= trusted_from]
    spans.end_ns[unfinished] = np.maximum(spans.start_ns[unfinished], spans.end_ns[is_kept].max(initial=last_ns))
    is_kept[unfinished] = True
    message = "These scopes were still open when their process last wrote, and are shown as ending there."
    out.warn("unfinished_scope", source, len(unfinished), message)
    return np.flatnonzero(is_kept)


def _keep(spans: Frame, links: Frame, kept: Ints) -> tuple[Frame, Frame]:
    new_position = np.full(spans.length, NULL)
    new_position[kept] = np.arange(len(kept))
    spans, span = spans.take(kept), pick(new_position, links.span)
    span, first = np.unique(span, return_index=True)
    links = Frame(links.take(first), span=span).take(span != NULL)
    candidates = np.flatnonzero(np.isin(spans.start_ns, links.cause_ns))
    found = match(
        [spans.lane[candidates], spans.start_ns[candidates]], [links.pop("cause_lane"), links.pop("cause_ns")]
    )
    return spans, Frame(links, cause=pick(candidates, found))
