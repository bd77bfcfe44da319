"""Shapes as text, turned into columns: calls that differ only in their dimensions are worked out together."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import Array, Ints, split_by

DATA_TYPES = {
    "fp64": (8, "double float64"),
    "fp32": (4, "float float32"),
    "fp16": (2, "half float16"),
    "bf16": (2, "bfloat16 bf16"),
    "fp8": (1, "hifloat8 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float8e8m0"),
    "fp6": (0.75, "float6e3m2 float6e2m3"),
    "fp4": (0.5, "float4e2m1 float4e1m2 float4e2m1fnx2"),
    "int64": (8, "int64 uint64 long longint longlong"),
    "int32": (4, "int32 uint32 int unsignedint"),
    "int16": (2, "int16 uint16 short shortint"),
    "int8": (1, "int8 uint8 char signedchar unsignedchar byte"),
    "int4": (0.5, "int4"),
    "bool": (1, "bool"),
}
"""Our name for each element type, with its bytes and the names that CANN and PyTorch give it."""
_OUR_NAME = {name: ours for ours, (_, names) in DATA_TYPES.items() for name in names.split()}
_NEXT_TENSOR, _NEXT_CALL = -1, -2
_UNSET = 2**32 - 1
"""Raw dumps write a dimension that is not known yet as this, and CSV files as -1."""
_ONLY_NUMBERS = bytes(byte if chr(byte) in "0123456789;\0" else 32 for byte in range(256))
_MOST_DIMENSIONS = 16


class Tensor(NamedTuple):
    """One argument of many calls. Each dimension is a column, with NaN where it is not known."""

    stored: tuple[Array, ...]
    data_type: str | None = None
    layout: str = ""
    packing: int = 1
    """How many values an element holds. PyTorch packs two of fp4 into one."""

    @property
    def shape(self) -> tuple[Array, ...]:
        """As the program sees it, but padded: FRACTAL_NZ cuts a matrix into tiles."""
        if not self.layout.startswith(("FRACTAL_NZ", "FORMAT_FRACTAL_NZ", "FRAC_NZ")) or len(self.stored) < 4:
            return self.stored
        *batch, tile_columns, tile_rows, rows, columns = self.stored
        return (*batch, tile_rows * rows, tile_columns * columns)

    @property
    def size(self) -> Any:
        return math.prod(self.stored)

    @property
    def batch(self) -> Any:
        return math.prod(self.shape[:-2])

    @property
    def width(self) -> float:
        return DATA_TYPES[self.data_type][0] * self.packing if self.data_type else math.nan

    @property
    def bytes(self) -> Any:
        """0 for a scalar or an argument that was left out."""
        return self.size * self.width if self.stored else 0


@cache
def data_type(name: str) -> str | None:
    return _OUR_NAME.get(re.sub(r"^c10::|^dt_|[\W_]", "", name.lower()))


def tensors_of(shapes: Sequence[tuple[Array, ...]], types: Sequence[str], layouts: Sequence[str] = ()) -> list[Tensor]:
    padding = [""] * len(shapes)
    named = zip(shapes, [*types, *padding], [*layouts, *padding], strict=False)
    return [Tensor(shape, data_type(name), layout, 2 if name.endswith("_x2") else 1) for shape, name, layout in named]


def known(dimensions: Ints) -> Array:
    return np.where(dimensions < _UNSET, dimensions, np.nan)


class Shapes:
    """The shapes of many calls, from Ascend's `2,3;4` or PyTorch's `[[2,3],[4]]`."""

    def __init__(self, texts: Sequence[str | None]) -> None:
        joined = "\0".join(map(str, texts))  # None has no digits, so it has no dimensions
        if joined.count("\0") >= len(texts):
            joined = "\0".join([(text or "").replace("\0", "") for text in texts])
        text = (joined + "\0").encode(errors="replace").replace(b"],", b";").replace(b"-", b"%d" % _UNSET)
        text = text.translate(_ONLY_NUMBERS).replace(b";", b" -1 ").replace(b"\0", b" -2 ")
        self._numbers = np.fromstring(text, np.int64, sep=" ")
        self._starts = np.append(0, np.flatnonzero(self._numbers == _NEXT_CALL) + 1)
        self.outlines = (-np.minimum(self._numbers, 0)).astype(np.uint8).tobytes().split(bytes([-_NEXT_CALL]))
        """For each call, a 0 for each dimension and a 1 between tensors."""
        del self.outlines[len(texts) :]

    def columns(self, rows: Ints) -> list[tuple[Array, ...]]:
        """The dimensions of each tensor of these calls, which must have one outline."""
        outline = self.outlines[rows[0]]
        numbers = self._numbers[self._starts[rows] + np.arange(len(outline))[:, None]]
        dimensions = iter(known(numbers)[np.frombuffer(outline, np.uint8) == 0])
        shapes = [tuple(next(dimensions) for _ in tensor) for tensor in outline.split(bytes([-_NEXT_TENSOR]))]
        return [shape if len(shape) <= _MOST_DIMENSIONS else (shape[0] * np.nan,) for shape in shapes]


def alike(*columns: Sequence[Hashable]) -> Iterator[tuple[tuple[Any, ...], Ints]]:
    """Each distinct row of these columns, with the positions at which it stands."""
    codes: dict[tuple[Hashable, ...], int] = defaultdict(count().__next__)
    code = np.fromiter(map(codes.__getitem__, zip(*columns, strict=True)), np.int64, len(columns[0]))
    return zip(codes, split_by(code), strict=True)
