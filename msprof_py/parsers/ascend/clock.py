from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Array, Ints, Mask

_YEAR_NS = 365 * 86_400 * 10**9


class Clock(NamedTuple):
    """Turns the stamps of one counter into wall-clock nanoseconds."""

    anchor_ticks: int
    anchor_ns: int
    tick_ns: float

    def ns(self, ticks: Array) -> Ints:
        # Subtracting first keeps the float exact to well below a nanosecond.
        elapsed = (ticks.astype(np.int64) - self.anchor_ticks) * self.tick_ns
        nanoseconds: Ints = np.floor(elapsed.clip(-_YEAR_NS, _YEAR_NS)).astype(np.int64) + self.anchor_ns
        return nanoseconds

    def is_plausible(self, ticks: Array) -> Mask:
        """False for a stamp of 0, or one more than a year from the capture."""
        year = int(_YEAR_NS / self.tick_ns)
        low, high = max(self.anchor_ticks - year, 1), min(self.anchor_ticks + year, 2**63 - 1)
        plausible: Mask = (ticks >= np.uint64(low)) & (ticks <= np.uint64(high))
        return plausible
