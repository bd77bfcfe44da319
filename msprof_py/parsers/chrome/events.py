"""Events as columns. Events with the same name, place and arguments share one `Form`, which is interpreted once."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, count, islice
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask
from msprof_py.parsers.chrome.event_args import ArgsReader, array_of_objects
from msprof_py.parsers.chrome.pieces import Piece
from msprof_py.parsers.chrome.reader import UNDECODABLE, Locate, locator
from msprof_py.parsers.chrome.times import FLOATS, LATEST_NS, LONGEST_NS, nanoseconds
from msprof_py.parsers.text_stream import Tally

LAYER_FIGURES = ("layer_sequence_index", "allocated_memory", "peak_memory")
"""go-pytorch writes these beside the name."""
SCALAR_ARGS = ("Concrete Inputs", "Input Strides")
"""Kept only for the operators of `_COUNTS_FLOPS`. For the others they would multiply the forms and tell us nothing."""
_COUNTS_FLOPS = re.compile(r"attention|attn|sdpa|fmha|flash|conv(?!er)|mm(?![a-z])|matmul|linear|einsum")
_FLOW_PHASES = frozenset("stf")
_FRAME, _CALL, _NO_CATEGORY, _METADATA, _COUNTER, _ASYNC, _SCALARS = (1 << bit for bit in range(7))
# Frames and calls are most of a file. A frame's args are ids that nesting makes redundant, and a call's repeat those
# of its kernel, so neither are part of a form.
_CATEGORY_TRAITS = {"python_function": _FRAME, "cuda_runtime": _CALL, "cuda_driver": _CALL, None: _NO_CATEGORY}
_PHASE_TRAITS = {"M": _METADATA, "C": _COUNTER, "b": _ASYNC, "e": _ASYNC}


class Form(NamedTuple):
    """An event without its times and figures."""

    phase: str
    category: str
    name: str
    process: str
    thread: str
    shape: str | None
    args: dict[str, Any]

    def text(self, key: str) -> str | None:
        value = self.args.get(key)
        return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()

    def number(self, key: str, default: int = NULL) -> int:
        return whole(self.args[key], default) if key in self.args else default

    def attributes(self, keys: Iterable[str]) -> str | None:
        """These args as a JSON object, with the phase if that is not the usual one."""
        args = self.args
        chosen = {key: args[key] for key in keys if key in args}
        if self.phase != "X":
            chosen["phase"] = self.phase
        return msgspec.json.encode(chosen).decode() if chosen else None


def whole(value: Any, default: int = NULL) -> int:
    """Any JSON value as an integer that fits a column."""
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        return default
    return number if abs(number) < 2**63 else default


class _Event(msgspec.Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | int | None = None
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: msgspec.Raw = msgspec.Raw(b"0")  # Go leaves out zeros
    dur: msgspec.Raw = msgspec.Raw(b"0")
    args: msgspec.Raw = msgspec.Raw(b"{}")
    id: Any = None
    shape: str | None = None
    layer_sequence_index: Any = NULL
    allocated_memory: Any = NULL
    peak_memory: Any = NULL


_HEAD = attrgetter("ph", "cat", "name", "pid", "tid", "shape")
_LAYER_FIGURES = attrgetter(*LAYER_FIGURES)
_PLACE = itemgetter(0, 1, 3, 4, 5)
_EVENTS = msgspec.json.Decoder(list[_Event])
_EVENT = msgspec.json.Decoder(_Event)
_OBJECTS = msgspec.json.Decoder(list[dict[str, Any] | None])
_ENCODER = msgspec.json.Encoder()


class _Codes(defaultdict[Any, int]):
    """Numbers its keys from 0 as they come, with no Python code for each."""

    def __init__(self) -> None:
        super().__init__(count().__next__)

    def of(self, keys: Iterable[Any]) -> Ints:
        return np.fromiter(map(self.__getitem__, keys), np.int64)

    def since(self, known: int) -> list[Any]:
        """The keys that came after the first `known`."""
        return list(islice(reversed(self), len(self) - known))[::-1]


class _ArgsCodes(_Codes):
    """Decodes each distinct text once, and at once, so that a bad one fails with its block."""

    def __init__(self) -> None:
        super().__init__()
        self.decoded: list[dict[str, Any]] = []
        self.of([b"{}"])

    def __missing__(self, text: bytes) -> int:
        self.decoded.append({key: value for key, value in msgspec.json.decode(text).items() if value is not None})
        return super().__missing__(text)


def _traits(heads: list[tuple[Any, ...]]) -> bytes:
    return bytes(
        _PHASE_TRAITS.get(phase, 0)
        | _CATEGORY_TRAITS.get(category, 0)
        | (_SCALARS if category == "cpu_op" and _COUNTS_FLOPS.search(str(name).lower()) else 0)
        for phase, category, name, _, _, _ in heads
    )


class Decoded(NamedTuple):
    """A piece's events, whose `form` is a position in `pairs`, and each pair one in `heads` and one in `args`."""

    blocks: list[dict[str, Array]]
    heads: list[tuple[Any, ...]]
    args: list[bytes]
    pairs: Ints
    tallies: list[Tally]
    extremes: tuple[int, int]
    has_layer_figures: bool


class EventDecoder:
    """Gives each event the columns form, start_ns and duration_ns, and those figures that its block has."""

    def __init__(self, form_args: Iterable[str]) -> None:
        keys = frozenset(form_args)
        self._form_args, self._reader = {0: keys, _SCALARS: keys.union(SCALAR_ARGS)}, ArgsReader()
        self._heads, self._args, self._forms = _Codes(), _ArgsCodes(), _Codes()
        self._traits = bytearray()
        self.untimed, self.at_zero, self.no_duration = Tally(), Tally(), Tally()
        self.earliest_ns, self.latest_ns = LATEST_NS, 0
        """The range of the start times above 0."""
        self.has_layer_figures = False

    @staticmethod
    def check(text: bytes) -> None:
        text.decode()
        event = _EVENT.decode(text)
        FLOATS.decode(b"[%b,%b]" % (event.ts, event.dur))
        _OBJECTS.decode(b"[%b]" % event.args)

    def decode(self, block: bytes, locate: Locate) -> Frame:
        if not block.isascii():
            block.decode()  # the decoder does not check the strings that it skips
        everything = _EVENTS.decode(block)
        events = [event for event in everything if event.ph not in _FLOW_PHASES]
        start, duration = nanoseconds([event.ts for event in events]), nanoseconds([event.dur for event in events])
        duration[duration > LONGEST_NS] = -1
        columns = Frame(start_ns=start, duration_ns=np.maximum(duration, 0))
        heads = self._heads.of(map(_HEAD, events))
        self._traits += _traits(self._heads.since(len(self._traits)))
        traits = np.frombuffer(self._traits, np.uint8)[heads]
        self._read_figures(events, traits, columns)
        if (traits & _NO_CATEGORY).any():
            self._read_layer_figures(events, columns)
        pairs = heads << 32 | self._read_form_args(events, traits, columns)
        columns["form"] = self._forms.of(pairs.tolist())

        is_timed = traits & _METADATA == 0
        if len(events) and (start.min() <= 0 or duration.min() < 0):
            faults = ((self.untimed, start == -LATEST_NS), (self.at_zero, (start <= 0) & (start != -LATEST_NS)))
            for tally, is_faulty in (*faults, (self.no_duration, duration < 0)):
                if len(rows := np.flatnonzero(is_faulty & is_timed)):
                    tally.add(0 if tally.count else locate(everything.index(events[rows[0]])), len(rows))
        self.earliest_ns = int(start.min(where=is_timed & (start > 0), initial=self.earliest_ns))
        self.latest_ns = int(start.max(where=is_timed, initial=self.latest_ns))
        is_kept = is_timed & (start != -LATEST_NS)
        return columns if is_kept.all() else columns.take(is_kept)

    def _read_figures(self, events: list[_Event], traits: Array, columns: Frame) -> None:
        rows, chosen = _select(events, traits & _FRAME == 0)
        figures, names = self._reader.figures([event.args for event in chosen])
        found = {name: _integers(figures, name) for name in names}
        if (traits & _ASYNC).any():
            found["async_id"] = np.array([zlib.crc32(str(event.id).encode()) for event in chosen], np.int64)
        for name, values in found.items():
            columns[name] = np.full(len(events), NULL)
            columns[name][rows] = values

    def _read_layer_figures(self, events: list[_Event], columns: Frame) -> None:
        if [*map(_LAYER_FIGURES, events)].count((NULL, NULL, NULL)) < len(events):
            self.has_layer_figures = True
            columns.update({name: _integers(events, name) for name in LAYER_FIGURES})

    def _read_form_args(self, events: list[_Event], traits: Array, columns: Frame) -> Ints:
        """A code for each event's args."""
        codes = np.zeros(len(events), np.int64)
        for trait, keys in self._form_args.items():
            rows, chosen = _select(events, traits & (_FRAME | _CALL | _COUNTER | _SCALARS) == trait)
            codes[rows] = self._args.of(self._reader.lines([event.args for event in chosen], keys))
        rows, counters = _select(events, traits & _COUNTER != 0)
        if counters:
            values, described = zip(
                *map(_read_counter, _OBJECTS.decode(array_of_objects([event.args for event in counters]))), strict=True
            )
            columns["value"] = np.full(len(events), np.nan)
            columns["value"][rows], codes[rows] = values, self._args.of(described)
        return codes

    @staticmethod
    def decode_piece(form_args: Iterable[str], piece: Piece) -> "Decoded | None":
        """What a worker does. None if the piece is not whole, valid events."""
        own = EventDecoder(form_args)
        try:
            blocks = [dict(own.decode(block, locator(block, offset))) for offset, block in piece.blocks()]
        except (RecursionError, *UNDECODABLE):
            return None
        pairs = np.fromiter(own._forms, np.int64, len(own._forms))
        extremes = own.earliest_ns, own.latest_ns
        return Decoded(
            blocks, list(own._heads), list(own._args), pairs, own._tallies(), extremes, own.has_layer_figures
        )

    def take_over(self, decoded: "Decoded") -> Iterator[Frame]:
        """A worker's blocks, as if they had been decoded here. Nothing happens until they are asked for."""
        heads, args = self._heads.of(decoded.heads), self._args.of(decoded.args)
        forms = self._forms.of((heads[decoded.pairs >> 32] << 32 | args[decoded.pairs & 0xFFFFFFFF]).tolist())
        for tally, more in zip(self._tallies(), decoded.tallies, strict=True):
            tally.add(more.offset, more.count)
        self.earliest_ns, self.latest_ns = (
            min(self.earliest_ns, decoded.extremes[0]),
            max(self.latest_ns, decoded.extremes[1]),
        )
        self.has_layer_figures |= decoded.has_layer_figures
        for block in decoded.blocks:
            yield Frame(block, form=forms[block["form"]])

    def _tallies(self) -> list[Tally]:
        return [self.untimed, self.at_zero, self.no_duration]

    def forms(self) -> list[Form]:
        pairs = np.fromiter(self._forms, np.int64, len(self._forms))
        heads, args = map(list(self._heads).__getitem__, (pairs >> 32).tolist()), (pairs & 0xFFFFFFFF).tolist()
        text, decoded = _Texts(), self._args.decoded
        fields = (
            (
                text[phase],
                text[category],
                name if type(name) is str else text[name],
                text[pid],
                text[tid],
                shape,
                decoded[code],
            )
            for (phase, category, name, pid, tid, shape), code in zip(heads, args, strict=True)
        )
        return list(map(partial(tuple.__new__, Form), fields))

    def templates(self) -> Ints:
        """A code for each form, which is the same for forms that differ only in their names."""
        pairs = np.fromiter(self._forms, np.int64, len(self._forms))
        codes: Ints = _Codes().of(map(_PLACE, self._heads))[pairs >> 32] << 32 | pairs & 0xFFFFFFFF
        return codes


class _Texts(dict[object, str]):
    def __missing__(self, value: object) -> str:
        return self.setdefault(value, "" if value is None else str(value))


def _select(events: list[_Event], is_chosen: Mask) -> tuple[Ints, list[_Event]]:
    return np.flatnonzero(is_chosen), events if is_chosen.all() else list(compress(events, is_chosen.tobytes()))


def _integers(structs: Sequence[Any], name: str) -> Ints:
    try:
        return np.fromiter(map(attrgetter(name), structs), np.int64, len(structs))
    except (TypeError, ValueError, OverflowError):
        return np.array([whole(getattr(struct, name)) for struct in structs], np.int64)


def _read_counter(args: dict[str, Any] | None) -> tuple[float, bytes]:
    """A counter's first arg is its value, under a key that names the unit. Its form keeps that key as `series`."""
    series, value = next(iter(args.items())) if args else (None, None)
    is_number = isinstance(value, int | float) and abs(value) < LATEST_NS
    described = _ENCODER.encode({"series": series, "unit_id": args.get("acc_id") if args else None})
    return float(value or 0) if is_number else np.nan, described
