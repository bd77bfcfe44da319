"""Why the saving of a finding may be wrong."""

from msprof_py.advisor.case import Case
from msprof_py.advisor.claims import Claim
from msprof_py.advisor.host import LAUNCH_BOUND
from msprof_py.advisor.shares import PROBLEM_SHARE
from msprof_py.analysis.replay.trust import MOST_ERROR
from msprof_py.units import duration, percent


def doubts_about(case: Case, claim: Claim) -> list[str]:
    finding, step = claim.finding, case.job.step
    if not finding.saving_ns or finding.severity == "minor" or not case.can_replay or not step or finding.mean_step_ns:
        return []
    replay = case.replay
    doubts = list(replay.trust.faults)
    if finding.saving_ns >= PROBLEM_SHARE * case.step_ns:  # each reading takes a replay
        for reading in replay.trust.other_readings(claim.fix):
            doubts.append(f"If {reading.condition}, it saves {duration(max(case.step_ns - reading.step_ns, 0))}.")
    if replay.unseen_ns() > MOST_ERROR * case.step_ns and finding.section != "ranks":
        doubts.append("The step also waits for ranks that are absent. It gains only if they get faster too.")
    if not replay.has_host and step.free_ns > MOST_ERROR * step.period_ns:
        doubts.append("The capture has no host calls, so this assumes that the host would keep up.")
    if replay.sample.share_of_step < 1:
        doubts.append(f"Only the middle {percent(replay.sample.share_of_step)} of the step was replayed.")
    if finding.code == LAUNCH_BOUND:
        much = ", above all with Python stacks" if (replay.spans.kind == "python_function").any() else ""
        doubts.append(f"The profiler itself slows the host{much}, so an unprofiled run has less to gain.")
    return doubts
