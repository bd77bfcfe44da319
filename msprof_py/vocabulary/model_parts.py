"""The three labels that place a kernel in the model: its pass, its layer and its block."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Pass(IntEnum):
    OTHER = 0
    FORWARD = 1
    RECOMPUTE = 2
    BACKWARD = 3
    OPTIMIZER = 4


class Block(IntEnum):
    OTHER = 0
    EMBEDDING = 1
    NORM = 2
    ATTENTION = 3
    MLP = 4
    MOE = 5
    HEAD = 6
    LOSS = 7
    SAMPLING = 8


class Hold(IntEnum):
    """What a block of memory is for."""

    TEMPORARY = 0
    ACTIVATIONS = 1
    GRADIENTS = 2
    OPTIMIZER = 3
    KEPT = 4


HOLD_NAMES = tuple(member.name.lower() for member in Hold)
PASS_NAMES = tuple(member.name.lower() for member in Pass)
BLOCK_NAMES = tuple(member.name.lower() for member in Block)
NO_LAYER = -1
_BLOCK_ROOM, _PASS_ROOM = 16, 8
PARTS = _BLOCK_ROOM * _PASS_ROOM
"""`label_id % PARTS` is the same pass and block with no layer."""
RECOMPUTED_PARTS = range(Pass.RECOMPUTE * _BLOCK_ROOM, (Pass.RECOMPUTE + 1) * _BLOCK_ROOM)


class Labels(NamedTuple):
    """Columns with a row for each kernel."""

    model_pass: NDArray[np.int64]
    """A `Pass`."""
    layer: NDArray[np.int64]
    """From 0, in the order of the forward pass on this rank; NO_LAYER outside the layers."""
    block: NDArray[np.int64]
    """A `Block`."""

    @staticmethod
    def of(label_ids: ArrayLike) -> "Labels":
        rest, block = np.divmod(np.asarray(label_ids, np.int64), _BLOCK_ROOM)
        layer, model_pass = np.divmod(rest, _PASS_ROOM)
        return Labels(model_pass, layer - 1, block)

    def names(self) -> tuple[str, int | None, str]:
        """Of a single kernel or block of memory."""
        return (
            PASS_NAMES[int(self.model_pass)],
            None if self.layer == NO_LAYER else int(self.layer),
            BLOCK_NAMES[int(self.block)],
        )

    @property
    def ids(self) -> NDArray[np.int64]:
        """The three as one number, which is the `id` in `model_labels`. It is 0 where nothing is known."""
        return ((self.layer + 1) * _PASS_ROOM + self.model_pass) * _BLOCK_ROOM + self.block
