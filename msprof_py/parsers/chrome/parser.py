"""A trace file into the common tables.

Its clock and its dialect may be named only at its very end. So the events first go to a temporary file, as columns.
"""

import gc
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints
from msprof_py.parsers.chrome.captured_graphs import write_captured_graphs
from msprof_py.parsers.chrome.device_work import write_device_work
from msprof_py.parsers.chrome.devices import write_devices, write_groups
from msprof_py.parsers.chrome.dialect import (
    Collective,
    Dialect,
    Iteration,
    LeftOut,
    Primitive,
    Span,
    Sync,
    Task,
    Trace,
)
from msprof_py.parsers.chrome.dialects import DIALECTS
from msprof_py.parsers.chrome.dialects.unknown import Unknown
from msprof_py.parsers.chrome.event_args import FIGURES
from msprof_py.parsers.chrome.events import LAYER_FIGURES, EventDecoder, whole
from msprof_py.parsers.chrome.meanings import Meanings
from msprof_py.parsers.chrome.pairs import EDGE_PHASES, pair_up
from msprof_py.parsers.chrome.reader import TraceReader
from msprof_py.parsers.chrome.resources import Resources
from msprof_py.parsers.chrome.spans import HostSpans
from msprof_py.parsers.chrome.times import LATEST_NS, LONGEST_NS
from msprof_py.parsers.chrome.unset_times import UnsetTimes
from msprof_py.parsers.text_stream import EPOCH_LIKE_NS, TextStream, open_text
from msprof_py.stages import ParseOptions, Parser
from msprof_py.stages.workers import Workers
from msprof_py.store.schema import analysed, common, resources, serving, traces
from msprof_py.store.writer import Writer

_FORM_ARGS = ("name", "labels", *(key for dialect in DIALECTS for key in dialect.args))
_EVENTS_PER_WRITE = 50_000
_DEVICE_COLUMNS = ("form", "start_ns", "end_ns", "link", "record_link", "task_id", "context_id", "sequence")
_ABSENT = dict.fromkeys((*FIGURES, *LAYER_FIGURES, "async_id"), np.int64(NULL)) | {"value": np.float64(np.nan)}
_FAR_FROM_ZERO_NS = 10**8
_RANK_SHIFT = 40


class Clock(NamedTuple):
    shift_ns: int
    is_wall: bool
    zero_is_unset: bool
    """A ts of 0 is a time that the profiler failed to get."""
    believed: tuple[int, int]
    """The range of the other starts, before the shift, without those that stray."""


@contextmanager
def _without_collections() -> Iterator[None]:
    """Forms hold no cycles, and the garbage collector would walk all of them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class TraceParser(Parser):
    writes = (
        *(common.capture, common.devices, common.threads, common.host_steps, analysed.iterations),
        *(common.span_kinds, common.span_records, common.span_details, common.span_causes),
        *(common.operators, common.task_records, traces.device_syncs, traces.device_properties),
        *(common.communication_ops, common.communication_tasks, common.primitives, traces.op_peers),
        *(traces.group_members, traces.thread_ranks, serving.captured_launches),
        *(resources.memory, resources.allocations, resources.counter_kinds, resources.counter_samples),
    )

    def __init__(
        self,
        path: Path,
        options: ParseOptions,
        header: dict[str, Any] | None = None,
        *,
        further: Sequence[Path] = (),
        graph_captures: Sequence[Path] = (),
        dialect: Callable[[Trace], Dialect] | None = None,
    ) -> None:
        """`header` holds top-level keys that are known from elsewhere, and take the place of the file's.

        `further` files are more parts of the same capture. `dialect` is used in place of the recognised one.
        """
        self._further, self._dialect = further, dialect or _recognised
        self._graph_captures = list(graph_captures)
        self._path, self._options, self._header = path, options, header or {}

    @property
    def subject(self) -> str:
        return str(self._path)

    @_without_collections()
    def parse(self, out: Writer) -> None:
        decoder = EventDecoder(_FORM_ARGS)
        paths = [self._path, *self._further]
        with tempfile.TemporaryFile() as spool:
            parts = [_spool(path, decoder, spool, self.workers, out) for path in paths]
            header = parts[0][0].header() | self._header
            trace = Trace(decoder.forms(), header, self._options, decoder.has_layer_figures, paths)
            dialect = self._dialect(trace)
            clock, meanings = (
                self._clock(*self._range(decoder, spool, out), dialect, out),
                Meanings(dialect, decoder.templates()),
            )
            cuts = [_report_damage(reader, stream, dialect, out) for reader, stream in parts]
            self._report_times(decoder, dialect, clock, out)
            blocks = self._placed(_replay(spool), clock, meanings, out)
            start_ns, end_ns = self._write_events(blocks, meanings, clock, out)
        hostname = trace.header.get("host_name")
        out.write(
            common.capture,
            producer=dialect.producer,
            hostname=hostname if isinstance(hostname, str) else None,
            process_id=meanings.process_id(),
            rank_id=NULL if dialect.ranks else trace.rank,
            world_size=whole(trace.section("distributedInfo").get("world_size")),
            start_ns=start_ns,
            end_ns=end_ns,
            wall_clock=int(clock.is_wall),
            partial=int(any(cuts)),
        )
        meanings.write_threads(out)
        write_devices(meanings, out)
        write_groups(meanings, out)
        if self._graph_captures:
            names = (form.name for form in meanings.forms)
            write_captured_graphs(self._graph_captures, names, partial(TraceParser, options=self._options), out)

    def _range(self, decoder: EventDecoder, spool: IO[bytes], out: Writer) -> tuple[int, int]:
        """The first and last start above 0. One wild ts would stretch the run to years, and be taken for the clock."""
        if decoder.latest_ns - decoder.earliest_ns <= LONGEST_NS:
            return min(decoder.earliest_ns, decoder.latest_ns), decoder.latest_ns
        starts = np.concatenate([events.start_ns[events.start_ns > 0] for events in _replay(spool)])
        near = starts[np.abs(starts - np.sort(starts)[len(starts) // 2]) <= LONGEST_NS]
        message = "These events have a ts more than 13 days from the middle of the trace, and were left out."
        out.warn("stray_timestamp", self._path.name, len(starts) - len(near), message)
        return int(near.min()), int(near.max())

    def _clock(self, earliest: int, latest: int, dialect: Dialect, out: Writer) -> Clock:
        start_ns, believed = self._options.start_ns, (earliest, latest)
        is_far = earliest > max(_FAR_FROM_ZERO_NS, 10 * (latest - earliest))
        zero_is_unset = earliest >= EPOCH_LIKE_NS or (is_far and not dialect.counts_from_start)
        base = whole(dialect.trace.header.get("baseTimeNanoseconds"), 0)
        base = base if 0 <= base < LATEST_NS and earliest < EPOCH_LIKE_NS else 0
        if base + earliest >= EPOCH_LIKE_NS:
            message = "--start-time was not used, since the trace has wall-clock times of its own."
            out.warn("start_time_unused", self._path.name, start_ns is not None, message)
            return Clock(base, True, zero_is_unset, believed)
        if start_ns is None:
            message = "The trace has only relative times. Give --start-time to put it on the wall clock."
            out.inform("relative_times", self._path.name, earliest > 0, message)
            return Clock(base, False, zero_is_unset, believed)
        return Clock(start_ns - (earliest if zero_is_unset else 0), True, zero_is_unset, believed)

    def _report_times(self, decoder: EventDecoder, dialect: Dialect, clock: Clock, out: Writer) -> None:
        decoder.untimed.warn(out, "untimed_event", self._path, "These events have no usable ts, and were left out.")
        message = "These events have a negative or unusable dur. They were kept, with no length."
        decoder.no_duration.warn(out, "negative_duration", self._path, message)
        if clock.zero_is_unset:
            message = "These events have ts 0 or less, far from all others. They were kept with no length, at "
            message += "the first time of their kind; steps, collectives and samples among them were left out."
            decoder.at_zero.warn(out, "zero_timestamp", self._path, message)
        elif not dialect.counts_from_start:
            message = "These events have ts 0 or less. Others are near that time, so they were kept. The first is at "
            message += f"byte offset {decoder.at_zero.offset}."
            out.inform("zero_timestamp", self._path.name, decoder.at_zero.count, message)

    def _placed(self, blocks: Iterator[Frame], clock: Clock, meanings: Meanings, out: Writer) -> Iterator[Frame]:
        """Whole events on the final clock. Those written as two events come last."""
        is_edge = np.array([form.phase in EDGE_PHASES for form in meanings.forms], bool)
        is_span, spans_before, edges = meanings.mask(Span), 0, []
        unset = UnsetTimes(meanings)
        for events in blocks:
            is_believed = (events.start_ns >= clock.believed[0]) & (events.start_ns <= clock.believed[1])
            is_kept = np.where(events.start_ns > 0, is_believed, not clock.zero_is_unset)
            unset.gather(events, is_kept)
            if not is_kept.all():
                events = events.take(is_kept)
            events["link"] = np.where(events.link == NULL, events.connection, events.link)
            if meanings.dialect.ranks:
                _keep_links_apart(events, meanings.merged_rank[events.form])
            if meanings.dialect.tasks_follow_launch and meanings.mask(Task).any():
                events["link"] = spans_before + np.cumsum(is_span[events.form])
                spans_before += int(np.count_nonzero(is_span[events.form]))
            edges.append(events.take(is_edge[events.form]))
            yield _on_clock(events.take(~is_edge[events.form]) if edges[-1].length else events, clock)
        all_edges = Frame.concatenate(edges)
        paired = pair_up(all_edges, meanings.forms)
        message = "These begin or end events have no partner, and were left out."
        out.warn("unpaired_event", self._path.name, all_edges.length - 2 * paired.length, message)
        yield _on_clock(paired, clock)
        yield _on_clock(unset.placed(), clock)

    def _write_events(self, blocks: Iterator[Frame], meanings: Meanings, clock: Clock, out: Writer) -> tuple[int, int]:
        """Return the first and the last time."""
        spans, samples = HostSpans(meanings, out), Resources(meanings, out)
        on_device = np.any([meanings.mask(kind) for kind in (Task, Collective, Primitive, Iteration, Sync)], axis=0)
        device_events, times, counts = [], [], np.zeros(len(meanings.forms), np.int64)
        for events in blocks:
            spans.write(events)
            samples.write(events)
            device_events.append(events.only(*_DEVICE_COLUMNS).take(on_device[events.form]))
            counts += np.bincount(events.form, minlength=len(counts))
            times += [int(events.start_ns.min()), int(events.end_ns.max())] if events.length else []
        host = spans.finish()
        samples.finish(host.operators)
        unlinked = write_device_work(Frame.concatenate(device_events), host, meanings, clock.shift_ns, out)

        name = self._path.name
        message = "The calls that launched these tasks are not in the trace, so they belong to no operator."
        out.inform("task_without_launch", name, unlinked, message)
        for code in np.flatnonzero(meanings.mask(LeftOut)):
            out.inform("events_left_out", name, counts[code], meanings.roles[code].reason)
        out.warn("no_events", name, not times, "The trace holds no events that can be read.")
        message = "The program that wrote this trace is not known. Its spans are kept, but none counts as compute."
        out.warn("unknown_dialect", name, bool(times) and isinstance(meanings.dialect, Unknown), message)
        return min(times, default=NULL), max(times, default=NULL)


def _recognised(trace: Trace) -> Dialect:
    return next(dialect for dialect in DIALECTS if dialect.recognises(trace))(trace)


def _spool(
    path: Path, decoder: EventDecoder, spool: IO[bytes], workers: int, out: Writer
) -> tuple[TraceReader, TextStream]:
    with open_text(path) as stream, Workers(workers, partial(EventDecoder.decode_piece, _FORM_ARGS)) as pool:
        reader = TraceReader(stream)
        answers = pool.in_order(reader.pieces, str(path))
        decoded = ((piece, answer and decoder.take_over(answer)) for piece, answer in answers)
        for events in reader.batches(decoder.decode, decoder.check, decoded):
            pickle.dump(dict(events), spool, protocol=5)
        stream.report(out)
    return reader, stream


def _report_damage(reader: TraceReader, stream: TextStream, dialect: Dialect, out: Writer) -> bool:
    """Return whether the file is cut short."""
    path, size, fault = stream.path, stream.position, reader.header_fault()
    message = "These events are not valid JSON. They were repaired and kept; a value that is no value was dropped."
    reader.repaired.warn(out, "repaired_event", path, message)
    message = "These stretches of the file cannot be read, so the events in them are missing from every figure."
    reader.unreadable.warn(out, "unreadable_event", path, message)
    is_open = not reader.is_closed and not (dialect.may_stay_open and reader.is_bare)
    is_cut = is_open or reader.cut_at is not None or fault is EOFError
    message = f"The trace breaks off at byte offset {reader.cut_at or size}. Figures cover the events before that."
    out.warn("truncated_trace", path.name, is_cut, message)
    message = "The text around the events is not valid JSON. The rank, the clock or later events may be missing."
    out.warn("damaged_header", path.name, fault not in (None, EOFError), message)
    return is_cut or stream.damage is not None


def _replay(spool: IO[bytes]) -> Iterator[Frame]:
    """The spooled events in larger blocks, at least one, each with every column."""
    size, blocks = (
        spool.seek(0, os.SEEK_END),
        [Frame(dict.fromkeys(("form", "start_ns", "duration_ns"), np.empty(0, np.int64)))],
    )
    spool.seek(0)
    while spool.tell() < size:
        if sum(block.length for block in blocks) >= _EVENTS_PER_WRITE:
            yield _joined(blocks)
            blocks = []
        blocks.append(Frame(pickle.load(spool)))  # written a moment ago, to a file that has no name
    yield _joined(blocks)


def _joined(blocks: list[Frame]) -> Frame:
    present = {name for block in blocks for name in block}
    for block in blocks:
        block.update({name: np.full(block.length, _ABSENT[name]) for name in present - block.keys()})
    events = Frame.concatenate(blocks)
    events.update({name: np.broadcast_to(_ABSENT[name], events.length) for name in _ABSENT.keys() - present})
    return events


def _keep_links_apart(events: Frame, rank: Ints) -> None:
    """Each rank of a merged trace counted its own correlation ids."""
    events["task_id"] = np.where(events.task_id == NULL, events.link, events.task_id)
    for name in ("link", "record_link"):
        events[name] = np.where(events[name] == NULL, NULL, events[name] + (rank + 1 << _RANK_SHIFT))


def _on_clock(events: Frame, clock: Clock) -> Frame:
    start_ns = np.minimum(events.start_ns + clock.shift_ns, LATEST_NS)
    return Frame(events, start_ns=start_ns, end_ns=start_ns + np.minimum(events.duration_ns, LATEST_NS - start_ns))
