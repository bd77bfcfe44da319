"""`diff`: what changed between two runs."""

from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Literal, NamedTuple

import msgspec

from msprof_py import results
from msprof_py.answers.advice import check_gate
from msprof_py.errors import UsageError
from msprof_py.findings import Finding
from msprof_py.history.changes import Changes, TimeChange
from msprof_py.history.compare import compare
from msprof_py.history.measure import measure
from msprof_py.history.noise import SMALLEST_CHANGE
from msprof_py.history.record import Record, step_of, typical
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


class PhaseChange(TimeChange):
    """The median step of one phase of an inference engine."""

    verdict: Literal["slower", "faster", "unchanged"]
    a_steps: float
    b_steps: float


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
    phase: str | None
    """Of an inference engine, the phase that all other figures are for: the one that fared worst."""
    phases: list[PhaseChange]
    """Each phase that both runs have."""


class _Side(NamedTuple):
    run: Run
    record: Record


class _Pair(NamedTuple):
    a: _Side
    b: _Side
    changes: Changes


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
            sides.append(_by_phase(result))
    old, new = sides
    least_share = SMALLEST_CHANGE if fail_over is None else min(SMALLEST_CHANGE, fail_over / 100)
    shared = {phase: _pair(old[phase], new[phase], top, least_share) for phase in old if phase in new}
    phase = max(shared, key=lambda phase: _importance(shared[phase]), default=None)
    pairs = shared or {None: _pair(_main(old), _main(new), top, least_share)}
    (run_a, _), (run_b, _), changes = pairs[phase]
    changes.caveats += [*_caveats(run_a, run_b), *_unmatched(old, new, pairs), *_too_noisy(pairs, fail_over)]
    for other in (pair.changes for pair in pairs.values() if pair.changes is not changes):
        changes.caveats += [caveat for caveat in other.caveats if caveat.code == "different_load"]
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
        phase=phase,
        phases=[_phase_change(name, pair) for name, pair in shared.items() if name],
    )


def _by_phase(result: results.Result) -> dict[str | None, _Side]:
    """Steps that no inference engine annotated have the phase None."""
    is_one = len(result.jobs) == 1
    records = [one for job in result.jobs for one in measure(job, most_ranks=_MOST_RANKS_READ, in_full=is_one)]
    if not records:
        where = result.ranks[0].job.result.database  # `ranks` says so if none could be parsed
        raise UsageError(f"{where}: holds no device task and no host span, so there is nothing to compare.")
    sides = {}
    for phase in dict.fromkeys(record.phase for record in records):
        own = [record for record in records if record.phase == phase]
        record, steps = typical(own), mean(record.steps for record in own)
        name = record.name if is_one and result.chosen_job is not None else None
        sides[phase] = _Side(Run(str(result.database), record.rank_count, steps, name, len(own)), record)
    return sides


def _main(sides: dict[str | None, _Side]) -> _Side:
    """The phase with the most steps. Where the other run has no phases, its median step is likely to be of that one."""
    return max(sides.values(), key=lambda side: side.run.steps)


def _pair(a: _Side, b: _Side, top: int, least_share: float) -> _Pair:
    if not a.record.step_ns:
        raise UsageError(f"{a.run.database}: its steps take no time, so it cannot be the baseline.")
    return _Pair(a, b, compare(a.record, b.record, top=top, least_share=least_share))


def _importance(pair: _Pair) -> tuple[bool, float, float]:
    """The phase that slowed most comes first, then the one that gained most, then the one that takes the most time."""
    verdict, percentage = pair.changes.verdict, abs(pair.changes.step.percent or 0)
    return verdict == "slower", percentage * (verdict != "unchanged"), pair.a.record.step_ns * pair.a.run.steps


def _phase_change(name: str, pair: _Pair) -> PhaseChange:
    step = pair.changes.step
    times = step.a_ns, step.b_ns, step.change_ns, step.percent
    return PhaseChange(name, *times, pair.changes.verdict, pair.a.run.steps, pair.b.run.steps)


def _caveats(a: Run, b: Run) -> Iterator[Finding]:
    for side, run in (("A", a), ("B", b)):
        if run.jobs > 1:
            text = f"{side} holds {run.jobs:,} jobs, and its figures are medians over them all."
            yield Finding("several_jobs", text, "Choose one with --job.")


def _unmatched(
    a: dict[str | None, _Side], b: dict[str | None, _Side], pairs: dict[str | None, _Pair]
) -> Iterator[Finding]:
    compared = [side for pair in pairs.values() for side in (pair.a, pair.b)]
    for name, sides in (("A", a), ("B", b)):
        for phase in (phase for phase, side in sides.items() if side not in compared):
            text = f"Only {name} is known to have {phase or 'unannotated'} steps, so they are not compared."
            yield Finding("unmatched_phase", text, "")


def _too_noisy(pairs: dict[str | None, _Pair], fail_over: float | None) -> Iterator[Finding]:
    for phase, (_, _, changes) in pairs.items():
        noise_share = (changes.noise_ns or 0) / changes.step.a_ns
        if fail_over is not None and 100 * noise_share > fail_over and changes.verdict == "unchanged":
            text = f"The {step_of(phase)}s vary so much that the gate sees no slowdown below {percent(noise_share)}."
            yield Finding("noisy_steps", text, "Capture more steps, and leave out warm-up with --steps.")
