"""The advisor runs every rule of `rules/` on a job, and orders what they find by its gain."""

from collections.abc import Callable, Iterable
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple, TypeVar

from msprof_py.advisor.case import Case
from msprof_py.findings import Finding
from msprof_py.shown import Rows

__all__ = ["Case", "Finding", "examine", "rule"]

Check = TypeVar("Check", bound=Callable[[Case], Iterable[Finding]])
PROBLEM_SHARE, MINOR_SHARE = 0.05, 0.01


class Rule(NamedTuple):
    check: Callable[[Case], Iterable[Finding]]
    brief: bool
    general: bool
    needs_steps: bool


RULES: list[Rule] = []


def rule(*, brief: bool = False, general: bool = False, needs_steps: bool = True) -> Callable[[Check], Check]:
    """Make a function a rule. It takes a Case and yields findings.

    Args:
        brief: It needs only the job tables, so it also runs where `case.replay` must not be used.
        general: It covers what particular rules leave, so it runs after them.
        needs_steps: If False, it also runs on a job that has no work in the chosen steps.
    """

    def register(check: Check) -> Check:
        RULES.append(Rule(check, brief, general, needs_steps))
        return check

    return register


def examine(case: Case) -> Rows[Finding]:
    """Largest gain first. Findings whose gain is not known follow, problems first."""
    package = import_module(f"{__name__}.rules")
    for module in iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    for each in sorted(RULES, key=lambda each: (each.general, each.check.__module__)):
        if (case.step_ns or not each.needs_steps) and (each.brief or case.can_replay):
            case.findings += each.check(case)
    for finding in case.findings:
        if finding.saving_ns is not None:
            finding.saving_ns = max(int(finding.saving_ns), 0)
            share = finding.saving_ns / (case.step_ns or 1)
            finding.severity = "problem" if share >= PROBLEM_SHARE else "note" if share >= MINOR_SHARE else "minor"
    return Rows(
        sorted(case.findings, key=lambda f: (f.saving_ns is None, -(f.saving_ns or 0), f.severity != "problem"))
    )
