"""Decoding the `args` of events. A struct is the quicker the fewer fields it has, so it gets only the keys that
occur."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from msprof_py.arrays import NULL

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
_COLUMN_OF = {key: name for name, key in FIGURES.items()}
_MOST_KEYS = 100
_KEYS = msgspec.json.Decoder(list[dict[str, msgspec.Raw]])
_ENCODER = msgspec.json.Encoder()
_NO_VALUE = msgspec.Raw(b"null")


class ArgsReader:
    def __init__(self) -> None:
        self._seen: frozenset[str] | None = frozenset()
        """Every key that `figures` has met. None once they are too many, or one is too odd to name a field."""

    def figures(self, args: Sequence[msgspec.Raw]) -> tuple[list[Any], list[str]]:
        """A struct for each, and which of FIGURES the structs have."""
        text = array_of_objects(args)
        if self._seen is not None:
            with suppress(msgspec.ValidationError):  # a new key
                return _decoder(self._seen, is_complete=True).decode(text), _figures_among(self._seen)
            self._seen = self._seen.union(*_KEYS.decode(text))
            if len(self._seen) > _MOST_KEYS or not all(
                key.isprintable() and not {*key} & {*'"\\'} for key in self._seen
            ):
                self._seen = None
        keys = frozenset(_COLUMN_OF.keys() if self._seen is None else _COLUMN_OF.keys() & self._seen)
        return _decoder(keys).decode(text), _figures_among(keys)

    def lines(self, args: Sequence[msgspec.Raw], keys: frozenset[str]) -> list[bytes]:
        """Each written out again with only these keys, so that equal args are equal lines. Call `figures` first."""
        structs = _decoder(keys if self._seen is None else keys & self._seen, has_figures=False).decode(
            array_of_objects(args).replace(b"\n", b" ")
        )
        return _ENCODER.encode_lines(structs).split(b"\n")[:-1]


def array_of_objects(args: Sequence[msgspec.Raw]) -> bytes:
    """Go writes null for no args."""
    if _NO_VALUE in args:
        args = [msgspec.Raw(b"{}") if one == _NO_VALUE else one for one in args]
    return b"[%b]" % b",".join(args)


def _figures_among(keys: Collection[str]) -> list[str]:
    return [name for name, key in FIGURES.items() if key in keys]


@lru_cache(maxsize=64)
def _decoder(keys: frozenset[str], *, is_complete: bool = False, has_figures: bool = True) -> msgspec.json.Decoder[Any]:
    """With `is_complete`, it refuses any other key."""
    figures: Mapping[str, str] = _COLUMN_OF if has_figures else {}
    names = {figures.get(key, f"key{place}"): key for place, key in enumerate(sorted(keys))}
    fields = [(name, Any, NULL) if name in FIGURES else (name, msgspec.Raw, _NO_VALUE) for name in names]
    options = {"omit_defaults": True, "gc": False, "forbid_unknown_fields": is_complete}
    struct = msgspec.defstruct("Args", fields, rename=names, **options)  # type: ignore[arg-type]
    return msgspec.json.Decoder(list[struct])  # type: ignore[valid-type]
