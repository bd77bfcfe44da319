"""A snapshot is a pickle that someone sent. Only plain data is loaded from it, and nothing in it is ever run."""

import io
import pickle
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import msgspec

from msprof_py.parsers.text_stream import open_text
from msprof_py.units import shortened
from msprof_py.vocabulary.errors import ProfileError

LARGEST_BYTES = 2**30
"""Unpacked. Its objects take about five times as much memory."""


class Block(msgspec.Struct, gc=False):
    size: int
    state: str
    address: int | None = None
    requested_size: int | None = None
    frames: Any = ()


class Segment(msgspec.Struct, gc=False):
    address: int
    total_size: int
    blocks: list[Block]
    device: int = 0
    is_expandable: bool = False


class Event(msgspec.Struct, gc=False):
    action: str
    size: int = 0
    addr: int = 0
    time_us: int | None = None
    device_free: int | None = None
    frames: Any = ()


class Snapshot(msgspec.Struct):
    segments: list[Segment] = []
    device_traces: list[list[Event]] = []


class _PlainData(pickle._Unpickler):
    """The one written in Python, since that in C makes room for as many objects as a file claims to have."""

    # This one would fill as many bytes as the file claims, and no snapshot has it.
    dispatch: ClassVar = {
        code: load for code, load in pickle._Unpickler.dispatch.items() if code != pickle.BYTEARRAY8[0]
    }

    def find_class(self, module: str, name: str) -> NoReturn:
        raise PermissionError(shortened(f"{module}.{name}"))


def load(path: Path) -> Snapshot:
    with open_text(path) as stream:
        content = stream.read(LARGEST_BYTES + 1)
    if len(content) > LARGEST_BYTES:
        raise ProfileError(
            f"{path}: is larger than 1 GiB, the limit for a snapshot. Record fewer events (max_entries)."
        )
    try:
        plain = _PlainData(io.BytesIO(content)).load()
        # A pickle can refer to one list many times, so its size does not bound its number of rows.
        lists = [*plain.get("device_traces", ()), *(segment["blocks"] for segment in plain.get("segments", ()))]
        if sum(map(len, lists)) > len(content):
            raise ValueError("it repeats its lists")
        return msgspec.convert(plain, Snapshot)
    except PermissionError as named:
        raise ProfileError(
            f"{path}: this pickle names {named}, and loading it could run code. A snapshot holds only plain data, so "
            "the file is refused."
        ) from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        cause = "it is cut short" if isinstance(error, EOFError) or stream.damage else shortened(str(error), 200)
        raise ProfileError(f"{path}: is no memory snapshot that can be read: {cause}.") from error
