"""One occurrence of a finding, on which the timeline can be opened."""

import numpy as np

from msprof_py.advisor.case import Case
from msprof_py.advisor.claims import Claim
from msprof_py.arrays import NULL, Frame, Mask, find
from msprof_py.vocabulary.findings import Finding, Instance


def instance_of(case: Case, claim: Claim) -> Instance | None:
    """The longest span or task that the finding claims, or else a typical step of a rank that it names."""
    if claim.spans is not None and claim.spans.any():
        return span_instance(case, _longest(case.replay.spans, claim.spans, claim.finding))
    if claim.tasks is not None and claim.tasks.any():
        return task_instance(case, _longest(case.replay.tasks, claim.tasks, claim.finding))
    if case.brief or not case.job.step:
        return None
    return step_instance(case, case.job.step.index_id, claim.finding.ranks)


def _longest(rows: Frame, chosen: Mask, finding: Finding) -> int:
    """Of the replay's spans or tasks, on a rank at fault if it has one."""
    at_fault = chosen & np.isin(rows.rank, finding.ranks)
    return int(np.where(at_fault if at_fault.any() else chosen, rows.end_ns - rows.start_ns, -1).argmax())


def span_instance(case: Case, row: int) -> Instance:
    [span] = case.replay.spans.only("rank", "start_ns", "end_ns", "id").take(slice(row, row + 1)).rows()
    return Instance(span.rank, span.start_ns, span.end_ns, span_id=span.id)


def task_instance(case: Case, row: int) -> Instance:
    [task] = case.replay.tasks.only("rank", "start_ns", "end_ns", "id", "op_id").take(slice(row, row + 1)).rows()
    task_id, op_id = (None if number == NULL else number for number in (task.id, task.op_id))
    return Instance(task.rank, task.start_ns, task.end_ns, task_id=task_id, op_id=op_id)


def step_instance(case: Case, index_id: int, ranks: list[int]) -> Instance | None:
    """That step on the first of these ranks that was captured, or else on any rank."""
    rank = next((rank for rank in case.readable_ranks if rank.rank_id in ranks), case.rank)
    steps = rank.steps.take(np.argsort(rank.steps.index_id, kind="stable"))
    [row] = find(steps.index_id, np.array([index_id]))
    if row == NULL:
        return None
    start_ns = int(steps.period_start_ns[row])
    return Instance(rank.rank_id, start_ns, start_ns + int(steps.period_ns[row]))


def stretch_instance(case: Case, chosen: Mask) -> Instance:
    """The longest of these stretches of host time."""
    stretches = case.replay.stretches
    row = int((stretches.busy_ns * chosen).argmax())
    span_id = None if stretches.span[row] == NULL else int(case.replay.spans.id[stretches.span[row]])
    return Instance(int(stretches.rank[row]), int(stretches.start_ns[row]), int(stretches.end_ns[row]), span_id=span_id)
