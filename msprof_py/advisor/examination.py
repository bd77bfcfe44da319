"""Running the rules on a job, and completing and sorting their findings."""

from msprof_py.advisor.case import Case
from msprof_py.advisor.claims import Claim, Claims
from msprof_py.advisor.doubts import doubts_about
from msprof_py.advisor.instances import instance_of
from msprof_py.advisor.places import in_model
from msprof_py.advisor.registry import RULES
from msprof_py.advisor.shares import MINOR_SHARE, PROBLEM_SHARE
from msprof_py.vocabulary.findings import Finding
from msprof_py.vocabulary.rows import Rows


def examine(case: Case) -> Rows[Finding]:
    """Largest gain first. Findings whose gain is not known follow, problems first."""
    from msprof_py.advisor import order  # the rules import this package

    case.earlier = Claims()
    for check in (*order.PARTICULAR, *order.unlisted(), *order.GENERAL):
        needs = RULES[check]
        if (case.step_ns or not needs.steps) and (case.can_replay or not needs.replay):
            found = (each if isinstance(each, Claim) else Claim(each) for each in check(case))
            case.earlier = Claims([*case.earlier, *found])
    return Rows(sorted((_completed(case, claim) for claim in case.earlier), key=_by_gain))


def _completed(case: Case, claim: Claim) -> Finding:
    finding = claim.finding
    if finding.saving_ns is not None:
        finding.saving_ns = max(int(finding.saving_ns), 0)
        share = finding.saving_ns / (finding.mean_step_ns or case.step_ns or 1)
        finding.severity = "problem" if share >= PROBLEM_SHARE else "note" if share >= MINOR_SHARE else "minor"
    finding.instance = finding.instance or instance_of(case, claim)
    finding.doubts = [*finding.doubts, *doubts_about(case, claim)]
    if claim.tasks is not None:
        finding.in_model = finding.in_model or in_model(case, claim.tasks)
    elif claim.spans is not None:
        finding.in_model = finding.in_model or in_model(case, case.replay.launched_in(claim.spans))
    return finding


def _by_gain(finding: Finding) -> tuple[bool, int, bool, int]:
    saving_ns, saving_bytes = finding.saving_ns, finding.saving_bytes or 0
    return saving_ns is None, -(saving_ns or 0), finding.severity != "problem", -saving_bytes
