"""A range of steps, so that warm-up can be left out."""

import re
from typing import NamedTuple

from msprof_py.errors import UsageError

_LAST_POSSIBLE = 2**63 - 1
Steps = str | int | tuple[int, int] | None


class StepRange(NamedTuple):
    """Both ends are included. They are values of `index_id`."""

    first: int
    last: int

    @staticmethod
    def parse(steps: Steps) -> "StepRange | None":
        """From `3`, `2-5`, `2-` or `-5`; `:` and `..` may stand for the dash."""
        if steps is None or isinstance(steps, tuple):
            return None if steps is None else StepRange(*steps)
        found = re.fullmatch(r"\s*(\d{1,18})?\s*(-|:|\.\.)?\s*(\d{1,18})?\s*", str(steps))
        if found and (found[1] or found[3]) and (found[2] or not found[3]):
            first = int(found[1] or 0)
            last = int(found[3] or _LAST_POSSIBLE) if found[2] else first
            if first <= last:
                return StepRange(first, last)
        raise UsageError(f"{steps!r} is not a range of steps. Write it as 3, 2-5 or 2-.")

    def __str__(self) -> str:
        if self.first == self.last:
            return str(self.first)
        return f"{self.first}-{'' if self.last == _LAST_POSSIBLE else self.last}"


def condition(steps: StepRange | None, column: str = "index_id") -> str:
    """SQL that is true for the chosen steps; with no choice, for everything, time outside the steps included."""
    return "1" if steps is None else f"{column} BETWEEN {steps.first:d} AND {steps.last:d}"
