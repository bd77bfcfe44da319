"""What makes a function a rule."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from msprof_py.advisor.case import Case
from msprof_py.advisor.claims import Claim
from msprof_py.vocabulary.findings import Finding

Check = Callable[[Case], Iterable[Finding | Claim]]
_Check = TypeVar("_Check", bound=Check)


class Needs(NamedTuple):
    replay: bool
    steps: bool


RULES: dict[Check, Needs] = {}


def rule(*, brief: bool = False, needs_steps: bool = True) -> Callable[[_Check], _Check]:
    """Make a function a rule. It takes a Case, and yields findings or claims.

    Args:
        brief: It needs only the job tables, so it also runs where `case.replay` must not be used.
        needs_steps: If False, it also runs on a job that has no work in the chosen steps.
    """

    def register(check: _Check) -> _Check:
        RULES[check] = Needs(replay=not brief, steps=needs_steps)
        return check

    return register
