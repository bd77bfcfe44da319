"""Events as columns. What repeats from event to event is a form, which is kept, and later interpreted, once."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import partial
from itertools import compress, count, islice
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask
from msprof_py.parsers.chrome.reader import Locate
from msprof_py.parsers.text_stream import Tally

FIGURES = {
    "link": "correlation",
    "connection": "connection_id",
    "record_link": "wait_on_cuda_event_record_corr_id",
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
SCALAR_ARGS = ("Concrete Inputs", "Input Strides")
"""Kept only for the operators of `_COUNTS_FLOPS`. For the others they would multiply the forms and tell us nothing."""
_COUNTS_FLOPS = re.compile(r"attention|attn|sdpa|fmha|flash|conv(?!er)|mm(?![a-z])|matmul|linear|einsum")
LATEST_NS = 2**62
LONGEST_NS = 2**50
"""13 days. A longer dur is a difference from a time that was never set."""
_FLOW_PHASES = frozenset("stf")
_FRAME, _CALL, _NO_CATEGORY, _METADATA, _COUNTER, _ASYNC, _SCALARS = (1 << bit for bit in range(7))
# Frames and calls are most of a file. A frame's args are ids that nesting makes redundant, and a call's repeat those
# of its kernel, so neither are part of a form.
_CATEGORY_TRAITS = {"python_function": _FRAME, "cuda_runtime": _CALL, "cuda_driver": _CALL, None: _NO_CATEGORY}
_PHASE_TRAITS = {"M": _METADATA, "C": _COUNTER, "b": _ASYNC, "e": _ASYNC}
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
_PLACE = itemgetter(0, 1, 3, 4, 5)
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


def _raw_args_decoder(keys: Sequence[str]) -> msgspec.json.Decoder[Any]:
    return _args_decoder({f"key{index}": key for index, key in enumerate(keys)}, msgspec.Raw, msgspec.Raw(b"null"))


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


class EventDecoder:
    """Gives each event the columns form, start_ns and duration_ns, and those figures that its block has."""

    def __init__(self, form_args: Iterable[str]) -> None:
        keys = sorted(set(form_args))
        self._form_args = {0: _raw_args_decoder(keys), _SCALARS: _raw_args_decoder([*keys, *SCALAR_ARGS])}
        self._figures = _args_decoder(FIGURES, Any, NULL)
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
        _FLOATS.decode(_array_of([event.ts, event.dur]))
        _OBJECTS.decode(_array_of([event.args]))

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
        figures = _decode_args(self._figures, chosen)
        present = _ENCODER.encode(figures)
        found = {name: _integers(figures, name) for name, key in FIGURES.items() if b'"%b"' % key.encode() in present}
        if (traits & _NO_CATEGORY).any():
            layers = {name: _integers(chosen, name) for name in LAYER_FIGURES}
            if any((values != NULL).any() for values in layers.values()):
                self.has_layer_figures = True
                found |= layers
        if (traits & _ASYNC).any():
            found["async_id"] = np.array([zlib.crc32(str(event.id).encode()) for event in chosen], np.int64)
        for name, values in found.items():
            columns[name] = np.full(len(events), NULL)
            columns[name][rows] = values

    def _read_form_args(self, events: list[_Event], traits: Array, columns: Frame) -> Ints:
        """A code for each event's args. Written out again without the figures, equal args are equal lines."""
        codes = np.zeros(len(events), np.int64)
        for trait, decoder in self._form_args.items():
            rows, chosen = _select(events, traits & (_FRAME | _CALL | _COUNTER | _SCALARS) == trait)
            codes[rows] = self._args.of(_ENCODER.encode_lines(_decode_args(decoder, chosen)).split(b"\n")[:-1])
        rows, counters = _select(events, traits & _COUNTER != 0)
        if counters:
            values, described = zip(*map(_read_counter, _decode_args(_OBJECTS, counters)), strict=True)
            columns["value"] = np.full(len(events), np.nan)
            columns["value"][rows], codes[rows] = values, self._args.of(described)
        return codes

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
    return np.flatnonzero(is_chosen), list(compress(events, is_chosen.tobytes()))


def _decode_args(decoder: msgspec.json.Decoder[Any], events: list[_Event]) -> Any:
    args = [event.args for event in events]
    try:
        return decoder.decode(_array_of(args).replace(b"\n", b" "))
    except msgspec.ValidationError:  # Go writes null for no args
        return decoder.decode(
            _array_of([b"{}" if bytes(text) == b"null" else text for text in args]).replace(b"\n", b" ")
        )


def _array_of(values: Sequence[Any]) -> bytes:
    return b"[%b]" % b",".join(values)


def _integers(structs: Sequence[Any], name: str) -> Ints:
    try:
        return np.fromiter(map(attrgetter(name), structs), np.int64, len(structs))
    except (TypeError, ValueError, OverflowError):
        return np.array([whole(getattr(struct, name)) for struct in structs], np.int64)


def nanoseconds(microseconds: Sequence[msgspec.Raw]) -> Ints:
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


def _read_counter(args: dict[str, Any] | None) -> tuple[float, bytes]:
    """A counter's first arg is its value, under a key that names the unit. Its form keeps that key as `series`."""
    series, value = next(iter(args.items())) if args else (None, None)
    is_number = isinstance(value, int | float) and abs(value) < LATEST_NS
    described = _ENCODER.encode({"series": series, "unit_id": args.get("acc_id") if args else None})
    return float(value or 0) if is_number else np.nan, described
