"""Events as columns. What repeats from event to event is a form, which is kept, and later interpreted, once."""

import zlib
from collections.abc import Iterable, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints
from msprof_py.parsers.chrome.reader import Locate
from msprof_py.parsers.text_stream import Tally

FIGURES = {
    "link": "correlation",
    "connection": "connection_id",
    "handover": "correlation_id",
    "sequence_number": "Sequence number",
    "sequence": "Seq",
    "task_id": "Task Id",
    "context_id": "Subtask Id",
    "change": "Bytes",
    "address": "Addr",
    "allocated": "Total Allocated",
    "reserved": "Total Reserved",
}
"""Columns for the integer args that differ in every event."""
LAYER_FIGURES = ("layer_sequence_index", "allocated_memory", "peak_memory")
"""go-pytorch writes these beside the name."""
LATEST_NS = 2**62
_LONGEST_NS = 2**50
"""13 days. A longer dur is a difference from a time that was never set."""
_FLOW_PHASES = frozenset("stf")
_CALL_CATEGORIES = frozenset(("cuda_runtime", "cuda_driver"))
"""Their args repeat those of the kernels that they launch."""
_EXACT_FLOAT_US = 2**43
"""Below this, a float64 of microseconds still tells nanoseconds apart."""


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
        return whole(self.args.get(key), default)

    def attributes(self, keys: Iterable[str]) -> str | None:
        """These args as a JSON object, with the phase if that is not the usual one."""
        chosen = {key: self.args[key] for key in keys if key in self.args}
        chosen |= {} if self.phase == "X" else {"phase": self.phase}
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
_EVENTS = msgspec.json.Decoder(list[_Event])
_EVENT = msgspec.json.Decoder(_Event)
_OBJECTS = msgspec.json.Decoder(list[dict[str, Any] | None])
_FLOATS = msgspec.json.Decoder(list[float | None], strict=False)
_DECIMALS = msgspec.json.Decoder(list[Decimal | None], strict=False)
_ENCODER = msgspec.json.Encoder()


def _args_decoder(keys: dict[str, str], kind: Any, default: object) -> msgspec.json.Decoder[Any]:
    fields = [(name, kind, default) for name in keys]
    struct = msgspec.defstruct("Args", fields, rename=keys, omit_defaults=True, gc=False)
    return msgspec.json.Decoder(list[struct])  # type: ignore[valid-type]


class _Codes(dict[Any, int]):
    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return len(self) - 1

    def of(self, keys: Iterable[Any]) -> Ints:
        return np.fromiter(map(self.__getitem__, keys), np.int64)


class _ArgsCodes(_Codes):
    """Decodes each distinct text once, and at once, so that a bad one fails with its block."""

    def __init__(self) -> None:
        super().__init__({b"{}": 0})
        self.decoded: list[dict[str, Any]] = [{}]

    def __missing__(self, text: bytes) -> int:
        self.decoded.append({key: value for key, value in msgspec.json.decode(text).items() if value is not None})
        return super().__missing__(text)


class EventDecoder:
    """Gives each event the columns form, start_ns and duration_ns, and those figures that its block has."""

    def __init__(self, form_args: Iterable[str]) -> None:
        keys = {f"key{index}": key for index, key in enumerate(sorted(set(form_args)))}
        self._form_args = _args_decoder(keys, msgspec.Raw, msgspec.Raw(b"null"))
        self._figures = _args_decoder(FIGURES, Any, NULL)
        self._heads, self._args, self._forms = _Codes(), _ArgsCodes(), _Codes()
        self.untimed, self.at_zero, self.no_duration = Tally(), Tally(), Tally()
        self.earliest_ns, self.latest_ns = LATEST_NS, 0
        """The range of the start times above 0."""
        self.has_layer_figures = False

    @staticmethod
    def check(text: bytes) -> None:
        text.decode()
        event = _EVENT.decode(text)
        _FLOATS.decode(_array_of([event.ts, event.dur]))
        _OBJECTS.decode(_array_of([event.args]))

    def decode(self, block: bytes, locate: Locate) -> Frame:
        if not block.isascii():
            block.decode()  # the decoder does not check the strings that it skips
        everything = _EVENTS.decode(block)
        events = [event for event in everything if event.ph not in _FLOW_PHASES]
        start, duration = _nanoseconds([event.ts for event in events]), _nanoseconds([event.dur for event in events])
        duration[duration > _LONGEST_NS] = -1
        columns = Frame(start_ns=start, duration_ns=np.maximum(duration, 0))
        args = self._read_args(events, columns)
        heads = self._heads.of(map(_HEAD, events))
        pairs, positions = np.unique(heads << 32 | args, return_inverse=True)
        columns["form"] = self._forms.of(pairs.tolist())[positions]

        is_timed = np.ones(len(events), bool)
        if len(events) and (start.min() <= 0 or duration.min() < 0):
            is_timed = np.array([event.ph != "M" for event in events])
            faults = ((self.untimed, start == -LATEST_NS), (self.at_zero, (start <= 0) & (start != -LATEST_NS)))
            for tally, is_faulty in (*faults, (self.no_duration, duration < 0)):
                if len(rows := np.flatnonzero(is_faulty & is_timed)):
                    tally.add(0 if tally.count else locate(everything.index(events[rows[0]])), len(rows))
        self.earliest_ns = int(start.min(where=is_timed & (start > 0), initial=self.earliest_ns))
        self.latest_ns = int(start.max(where=is_timed, initial=self.latest_ns))
        return columns if is_timed.all() else columns.take(is_timed & (start != -LATEST_NS))

    def _read_args(self, events: list[_Event], columns: Frame) -> Ints:
        """Add the figures to `columns`, and return a code for the rest of each event's args."""
        # Python frames are often most of a file, and their args are ids that nesting makes redundant.
        rows = [row for row, event in enumerate(events) if event.cat != "python_function"]
        chosen = [events[row] for row in rows]
        args = [event.args if len(event.args) > len("null") else b"{}" for event in chosen]
        figures = self._figures.decode(_array_of(args))
        present = _ENCODER.encode(figures)
        found = {name: _integers(figures, name) for name, key in FIGURES.items() if b'"%b"' % key.encode() in present}
        args = [b"{}" if event.cat in _CALL_CATEGORIES else text for event, text in zip(chosen, args, strict=True)]
        # Written out again without the figures, equal args are equal lines, which are quick to look up.
        described = _ENCODER.encode_lines(self._form_args.decode(_array_of(args).replace(b"\n", b" "))).split(b"\n")[
            :-1
        ]
        if any(event.cat is None for event in chosen):
            layers = {name: _integers(chosen, name) for name in LAYER_FIGURES}
            if any((values != NULL).any() for values in layers.values()):
                self.has_layer_figures = True
                found |= layers
        phases = {event.ph for event in chosen}
        if "C" in phases:
            found["value"] = _counter_values(chosen, described)
        if phases & {"b", "e"}:
            found["async_id"] = np.array([zlib.crc32(str(event.id).encode()) for event in chosen], np.int64)
        positions, codes = np.array(rows, np.int64), np.zeros(len(events), np.int64)
        for name, values in found.items():
            columns[name] = np.full(len(events), NULL, values.dtype)
            columns[name][positions] = values
        codes[positions] = self._args.of(described)
        return codes

    def forms(self) -> list[Form]:
        heads = [(*("" if part is None else str(part) for part in head[:5]), head[5]) for head in self._heads]
        return [Form._make((*heads[pair >> 32], self._args.decoded[pair & 0xFFFFFFFF])) for pair in self._forms]


def _array_of(values: Sequence[Any]) -> bytes:
    return b"[%b]" % b",".join(values)


def _integers(structs: Sequence[Any], name: str) -> Ints:
    try:
        return np.fromiter(map(attrgetter(name), structs), np.int64, len(structs))
    except (TypeError, ValueError, OverflowError):
        return np.array([whole(getattr(struct, name)) for struct in structs], np.int64)


def _nanoseconds(microseconds: Sequence[msgspec.Raw]) -> Ints:
    """Exact, from numbers or decimal strings. What is no time, or out of range, becomes -LATEST_NS."""
    text = _array_of(microseconds)
    values = np.array(_FLOATS.decode(text), np.float64)
    is_time = np.abs(values) < LATEST_NS // 1000
    values[~is_time] = 0
    if b"." in text and np.abs(values).max() >= _EXACT_FLOAT_US:
        decimals = zip(_DECIMALS.decode(text), is_time.tolist(), strict=True)
        result = np.array([round(value * 1000) if value and usable else 0 for value, usable in decimals], np.int64)
    else:
        fraction, units = np.modf(values)
        result = units.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return np.where(is_time, result, -LATEST_NS)


def _counter_values(events: Sequence[_Event], described: list[bytes]) -> Array:
    """A counter's first arg is its value, under a key that names the unit. Its form keeps that key as `series`."""
    values = np.full(len(events), np.nan)
    rows = [row for row, event in enumerate(events) if event.ph == "C"]
    for row, args in zip(rows, _OBJECTS.decode(_array_of([events[row].args for row in rows])), strict=True):
        series, value = next(iter(args.items())) if args else (None, None)
        described[row] = _ENCODER.encode({"series": series, "unit_id": args and args.get("acc_id")})
        if isinstance(value, int | float) and abs(value) < LATEST_NS:
            values[row] = value
    return values
