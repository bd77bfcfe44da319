"""How one finding takes its time out of another: it claims spans, tasks or a fix, and later rules leave those alone."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

import numpy as np

from msprof_py.analysis.replay import Change
from msprof_py.arrays import Mask
from msprof_py.vocabulary.findings import Finding


@dataclass(frozen=True)
class Claim:
    """A finding with the part of the step that it is about. The advisor takes its instance and its doubts from this."""

    finding: Finding
    _: KW_ONLY
    spans: Mask | None = None
    """The replay's host spans that it explains."""
    stretches: Mask | None = None
    """The replay's stretches of host time that it explains, where those are not whole spans."""
    tasks: Mask | None = None
    """The replay's tasks that it explains."""
    fix: tuple[Change, ...] = ()
    """The changes whose replay gave its saving."""
    part_of: str | None = None
    """The code of a general finding that contains it. That one then gets only what is left after this fix."""
    fix_within: tuple[Change, ...] | None = None
    """The part of the fix that belongs to the general finding, if that is not all of it."""


class Claims(tuple[Claim, ...]):
    """What the rules before this one found."""

    __slots__ = ()

    @property
    def findings(self) -> list[Finding]:
        return [claim.finding for claim in self]

    def within(self, code: str) -> list[Claim]:
        """Those that took their time out of this general finding."""
        return [claim for claim in self if claim.part_of == code]

    def fixes_within(self, code: str) -> list[Change]:
        fixes = (claim.fix if claim.fix_within is None else claim.fix_within for claim in self.within(code))
        return [change for fix in fixes for change in fix]

    def spans(self, count: int) -> Mask:
        return _union((claim.spans for claim in self), count)

    def stretches(self, count: int) -> Mask:
        return _union((claim.stretches for claim in self), count)

    def tasks(self, count: int) -> Mask:
        return _union((claim.tasks for claim in self), count)


def _union(masks: Iterable[Mask | None], count: int) -> Mask:
    union = np.zeros(count, bool)
    for mask in masks:
        if mask is not None:
            union |= mask
    return union
