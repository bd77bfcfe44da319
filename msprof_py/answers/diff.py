"""`diff`: what changed between two runs."""

from collections.abc import Iterator, Sequence
from statistics import mean

import msgspec

from msprof_py import results
from msprof_py.answers.advice import check_gate
from msprof_py.errors import UsageError
from msprof_py.findings import Finding
from msprof_py.history.changes import Changes
from msprof_py.history.compare import compare
from msprof_py.history.measure import measure
from msprof_py.history.noise import SMALLEST_CHANGE
from msprof_py.history.record import Record, typical
from msprof_py.ranks import Ranks
from msprof_py.selection import Steps
from msprof_py.units import percent

JobChoice = int | str | None
_MOST_RANKS_READ = 64


class Run(msgspec.Struct):
    database: str
    devices: int
    steps: float
    """How many steps were compared."""
    job: str | None = None
    """The name of the job, where the database holds several."""
    jobs: int = 1


class Comparison(Changes, kw_only=True):
    PAGE = "diff"
    a: Run
    b: Run
    steps: str | None
    selection: str
    slowdown_percent: float
    """The growth of the step."""
    fail_over: float | None
    regression: bool
    """True if the step grew by more than `fail_over` percent, and by more than the noise."""
    notes: list[str]
    """The text of each of the `caveats`."""


def diff(
    a: results.PathArgument,
    b: results.PathArgument | None = None,
    *,
    steps: Steps = None,
    top: int = 10,
    fail_over: float | None = None,
    ranks: Ranks = None,
    window: str | tuple[int, int] | None = None,
    job: JobChoice | Sequence[JobChoice] = None,
) -> Comparison:
    """Say whether run `b` is slower or faster than the baseline `a`, and why.

    Args:
        a: The baseline: a profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        b: The run to compare with it. Leave it out to compare two jobs of `a`.
        steps: Only these steps of both: 3, "2-5", "2-" or (2, None).
        top: How many rows each list of work keeps; all if negative.
        fail_over: Set `regression` if a step of `b` is slower by more than this percentage, and by more than the noise.
        ranks: Only these ranks of both: 3, "0,4-7" or a list.
        window: Only the steps that reach into this time from the start of each capture, such as "10ms-25ms".
        job: A job of a batch, by its number, its name or its folder. A pair chooses one for `a` and one for `b`.
    """
    check_gate(fail_over)
    jobs = [job] if job is None or isinstance(job, int | str) else list(job) or [None]
    if len(jobs) > 2 or (b is None and len(jobs) < 2):
        raise UsageError("diff compares two runs. Name A and B, or one batch and two of its jobs: --job 1 --job 2.")
    sides = []
    for target, chosen in ((a, jobs[0]), (a if b is None else b, jobs[-1])):
        with results.open(target, steps=steps, ranks=ranks, window=window, job=chosen) as result:
            sides.append(_side(result))
    (run_a, old), (run_b, new) = sides
    if not old.step_ns:
        raise UsageError(f"{run_a.database}: its steps take no time, so it cannot be the baseline.")
    least_share = SMALLEST_CHANGE if fail_over is None else min(SMALLEST_CHANGE, fail_over / 100)
    changes = compare(old, new, top=top, least_share=least_share)
    changes.caveats += _caveats(changes, run_a, run_b, fail_over)
    slowdown = changes.step.percent or 0.0
    return Comparison(
        **msgspec.structs.asdict(changes),
        a=run_a,
        b=run_b,
        steps=result.selection.steps and str(result.selection.steps),
        selection=str(result.selection),
        slowdown_percent=slowdown,
        fail_over=fail_over,
        regression=fail_over is not None and changes.verdict == "slower" and slowdown > fail_over,
        notes=[caveat.text for caveat in changes.caveats],
    )


def _side(result: results.Result) -> tuple[Run, Record]:
    is_one = len(result.jobs) == 1
    measured = (measure(job, most_ranks=_MOST_RANKS_READ, in_full=is_one) for job in result.jobs)
    if not (records := list(filter(None, measured))):
        where = result.ranks[0].job.result.database  # `ranks` says so if none could be parsed
        raise UsageError(f"{where}: holds no device task and no host span, so there is nothing to compare.")
    record, steps = typical(records), mean(record.steps for record in records)
    name = record.name if is_one and result.chosen_job is not None else None
    return Run(str(result.database), record.rank_count, steps, name, len(records)), record


def _caveats(changes: Changes, a: Run, b: Run, fail_over: float | None) -> Iterator[Finding]:
    for side, run in (("A", a), ("B", b)):
        if run.jobs > 1:
            text = f"{side} holds {run.jobs:,} jobs, and its figures are medians over them all."
            yield Finding("several_jobs", text, "Choose one with --job.")
    noise_share = (changes.noise_ns or 0) / changes.step.a_ns
    if fail_over is not None and 100 * noise_share > fail_over and changes.verdict == "unchanged":
        text = f"The steps vary so much that the gate sees no slowdown below {percent(noise_share)}."
        yield Finding("noisy_steps", text, "Capture more steps, and leave out warm-up with --steps.")
