"""The findings on how a job is split, in the older form of `JobSummary.advice`.

That list has the codes, figures and thresholds of the official tool. An entry is made only where a finding agrees, so
that a job is not told to change its buckets, say, when its time goes to waiting for a peer.
"""

from collections.abc import Callable
from typing import NamedTuple

from msprof_py.advisor import Case, Finding
from msprof_py.advisor.lateness import IMBALANCES
from msprof_py.findings import Advice
from msprof_py.results.across_ranks import SplitFigures, split_figures
from msprof_py.units import percent


class _Test(NamedTuple):
    code: str
    finding: str
    modes: tuple[str, ...]
    threshold: float
    figure: Callable[[SplitFigures], float]
    wording: str


_DATA, _PIPELINE = ("data_parallel",), ("pipeline_parallel",)
_TESTS = (
    _Test(
        "exposed_gradients",
        "gradient_buckets",
        _DATA,
        0.4,
        lambda job: job.exposed_of_communication,
        "{} of communication is not hidden by compute",
    ),
    _Test(
        "gaps_between_buckets",
        "gradient_buckets",
        _DATA,
        0.3,
        lambda job: job.gaps,
        "{} of the time from a step's first collective to its last has none running",
    ),
    _Test(
        "costly_sharding",
        "exposed_communication",
        ("model_parallel", *_PIPELINE),
        0.1,
        lambda job: job.exposed_of_busy,
        "{} of busy time is exposed communication other than receives",
    ),
    _Test(
        "pipeline_bubbles",
        "pipeline_bubbles",
        _PIPELINE,
        0.1,
        lambda job: job.receiving_of_busy,
        "{} of busy time is spent in receives",
    ),
    _Test(
        "uneven_stages",
        "uneven_stages",
        _PIPELINE,
        0.2,
        lambda job: job.imbalance,
        "the ranks' work lies up to {} from its mean",
    ),
)


def advice_on_split(case: Case, findings: list[Finding]) -> list[Advice]:
    tests = [test for test in _TESTS if case.job.parallel_mode in test.modes]
    if not tests or (job := split_figures(case.job)) is None:
        return []
    found = {finding.code: finding for finding in findings}
    if job.has_one_op and tests[0].finding == "gradient_buckets" and (finding := found.get("gradient_buckets")):
        exposed = percent(job.exposed_of_communication)
        return [Advice("single_bucket", f"Each step has one op, {exposed} of which is exposed. {finding.remedy}", 1, 1)]
    figures = {test: test.wording.format(percent(test.figure(job))) for test in tests}
    over = [test for test in tests if test.figure(job) > test.threshold]
    if not over and not found.keys() & IMBALANCES:
        return [Advice("well_split", f"The split is within the usual limits: {'; '.join(figures.values())}.")]
    advice = []
    for test in (test for test in over if test.finding in found):
        verdict = f"{figures[test].capitalize()}, over the limit of {test.threshold:.0%}."
        advice.append(Advice(test.code, f"{verdict} {found[test.finding].remedy}", test.figure(job), test.threshold))
    return advice
