"""`diff`: what changed between two runs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Annotated, Literal, NamedTuple

import msgspec

from msprof_py import results
from msprof_py.advisor import Case
from msprof_py.advisor.memory import fullest_device
from msprof_py.analyses._answer import Answer
from msprof_py.analyses._declare import analysis
from msprof_py.analyses.diff import page
from msprof_py.history.calls import CallChange, call_changes, decisive
from msprof_py.history.changes import Changes, FigureChange, TimeChange
from msprof_py.history.compare import compare
from msprof_py.history.measure import measure
from msprof_py.history.noise import SMALLEST_CHANGE
from msprof_py.history.record import Record, step_of, typical
from msprof_py.present.document import Document
from msprof_py.results.benchmark import Calls, benchmark_calls
from msprof_py.units import counted, percent
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.findings import Finding
from msprof_py.vocabulary.options import (
    Option,
    PathArgument,
    RanksOption,
    StepsOption,
    TopOption,
    WindowOption,
    check_gate,
)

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


class Round(msgspec.Struct):
    name: str
    time_ns: int
    """What `judged` is for the first and the last."""
    verdict: Literal["slower", "faster", "unchanged"] | None
    """Against the round before it."""
    busiest_pipe: str | None
    """But for the scalar unit, which also counts as busy while it waits."""


class Comparison(Changes, Answer, kw_only=True):
    a: Run
    b: Run
    selection: str
    fail_over: float | None
    regression: bool
    """True if the step grew by more than `fail_over` percent, and by more than the noise."""
    phase: str | None
    """Of an inference engine, the phase that all other figures are for: the one that fared worst."""
    phases: list[PhaseChange]
    """Each phase that both runs have."""
    calls: list[CallChange] = []
    """Where both runs are benchmarks of a few kernels, each kernel's median call. The verdict is then on these."""
    rounds: list[Round] = []
    """Every run, if there are more than two. All other figures compare the first with the last."""
    memory_at_peak: dict[str, FigureChange] = {}
    """The bytes that hold the fullest device's peak, by kind."""
    out_of_date: str | None = None
    """Set if an input has changed since it was parsed, and could not be parsed again. That fails a gate."""

    def document(self) -> Document:
        return page.page(self)

    def failure(self) -> str | None:
        return page.verdict(self) if self.regression or (self.out_of_date and self.fail_over is not None) else None


class _Side(NamedTuple):
    run: Run
    record: Record
    calls: list[Calls]
    memory: dict[str, int]


class _Pair(NamedTuple):
    a: _Side
    b: _Side
    changes: Changes
    calls: list[CallChange]


@analysis(
    examples=[
        "./before ./after",
        "baseline.db ./PROF_xxx --steps 2- --fail-over 5",
        "round_001 round_006 round_008",
        "./results --job 2026-12-01 --job 2026-12-02",
    ]
)
def diff(
    a: Annotated[PathArgument, Option("The baseline: a profile, a folder of profiles or a result database.", "A", str)],
    b: Annotated[
        PathArgument | None,
        Option("The run to compare with it. Leave it out to compare two jobs of A.", "B", str | None),
    ] = None,
    later: Annotated[
        Sequence[PathArgument], Option("Further runs, for a table of rounds.", "[C]...", list[str] | None)
    ] = (),
    *,
    steps: StepsOption = None,
    ranks: RanksOption = None,
    window: WindowOption = None,
    job: Annotated[
        JobChoice | Sequence[JobChoice],
        Option(
            "A job of a batch, by its number, name or folder. Of two, one is for A and one for B.",
            "JOB",
            list[str] | None,
        ),
    ] = None,
    top: TopOption = 10,
    fail_over: Annotated[
        float | None,
        Option(
            "Fail, with exit status 4, if B is slower by more than this percentage and than the noise.",
            "PERCENT",
            in_python="That sets `regression`.",
        ),
    ] = None,
) -> Comparison:
    """Say whether run B is slower or faster than the baseline A, and why."""
    check_gate(fail_over)
    jobs = [job] if job is None or isinstance(job, int | str) else list(job) or [None]
    if len(jobs) > 2 or (b is None and len(jobs) < 2):
        raise UsageError("diff compares two runs. Name A and B, or one batch and two of its jobs: --job 1 --job 2.")
    sides, out_of_date = [], None
    targets = [a, a if b is None else b, *([later] if isinstance(later, str | os.PathLike) else later)]
    for target, chosen in zip(targets, [jobs[0], *[jobs[-1]] * (len(targets) - 1)], strict=True):
        with results.open(target, steps=steps, ranks=ranks, window=window, job=chosen) as result:
            sides.append(_by_phase(result))
            out_of_date = out_of_date or result.out_of_date
    old, *_, new = sides
    least_share = SMALLEST_CHANGE if fail_over is None else min(SMALLEST_CHANGE, fail_over / 100)
    shared = {phase: _pair(old[phase], new[phase], top, least_share) for phase in old if phase in new}
    phase = max(shared, key=lambda phase: _importance(shared[phase]), default=None)
    pairs = shared or {None: _pair(_main(old), _main(new), top, least_share)}
    (run_a, *_, memory_a), (run_b, *_, memory_b), changes, calls = pairs[phase]
    changes.caveats += [*_caveats(run_a, run_b), *_unmatched(old, new, pairs), *_too_noisy(pairs, fail_over)]
    for other in (pair.changes for pair in pairs.values() if pair.changes is not changes):
        changes.caveats += [caveat for caveat in other.caveats if caveat.code == "different_load"]
    slowdown = changes.judged.percent or 0.0
    return Comparison(
        **msgspec.structs.asdict(changes),
        a=run_a,
        b=run_b,
        selection=str(result.selection),
        fail_over=fail_over,
        regression=fail_over is not None and changes.verdict == "slower" and slowdown > fail_over,
        phase=phase,
        out_of_date=out_of_date,
        calls=calls,
        rounds=list(_rounds(targets, list(map(_main, sides)), least_share)) if later else [],
        memory_at_peak={kind: FigureChange(memory_a[kind], memory_b[kind]) for kind in memory_a if memory_b},
        phases=[_phase_change(name, pair) for name, pair in shared.items() if name],
    )


def _by_phase(result: results.Result) -> dict[str | None, _Side]:
    """Steps that no inference engine annotated have the phase None."""
    is_one = len(result.jobs) == 1
    records = [one for job in result.jobs for one in measure(job, most_ranks=_MOST_RANKS_READ, in_full=is_one)]
    if not records:
        where = result.ranks[0].job.result.database  # `ranks` says so if none could be parsed
        raise UsageError(f"{where}: holds no device task and no host span, so there is nothing to compare.")
    sides, calls = {}, benchmark_calls(result.jobs[0]) if is_one else []
    device = fullest_device(Case(result.jobs[0])) if is_one else None
    for phase in dict.fromkeys(record.phase for record in records):
        own = [record for record in records if record.phase == phase]
        record, steps = typical(own), mean(record.steps for record in own)
        name = record.name if is_one and result.chosen_job is not None else None
        sides[phase] = _Side(
            Run(str(result.database), record.rank_count, steps, name, len(own)),
            record,
            calls,
            device.at_peak if device and device.blocks.length else {},
        )
    return sides


def _main(sides: dict[str | None, _Side]) -> _Side:
    """The phase with the most steps. Where the other run has no phases, its median step is likely to be of that one."""
    return max(sides.values(), key=lambda side: side.run.steps)


def _pair(a: _Side, b: _Side, top: int, least_share: float) -> _Pair:
    if not a.record.step_ns:
        raise UsageError(f"{a.run.database}: its steps take no time, so it cannot be the baseline.")
    changes = compare(a.record, b.record, top=top, least_share=least_share)
    if calls := call_changes(a.calls, b.calls, least_share) if a.calls and b.calls else []:
        worst = decisive(calls)
        changes.judged = TimeChange.of("calls", worst.a_ns, worst.b_ns)
        changes.verdict, changes.noise_ns, changes.causes = worst.verdict, worst.noise_ns, []
        changes.caveats = [caveat for caveat in changes.caveats if caveat.code == "lost_data"]
        if unpaired := len(a.calls) + len(b.calls) - 2 * len(calls):
            text = f"{counted(unpaired, 'kernel or shape')} of one run had no single counterpart in the other."
            changes.caveats.append(Finding("unpaired_calls", text, ""))
    return _Pair(a, b, changes, calls)


def _rounds(targets: Sequence[PathArgument], sides: list[_Side], least_share: float) -> Iterator[Round]:
    is_benchmark = all(side.calls for side in sides)
    for target, before, side in zip(targets, [None, *sides], sides, strict=False):
        main = max(side.calls, key=lambda each: each.calls * each.median_ns) if is_benchmark else None
        pipes = {pipe: ns for pipe, ns in main.pipes_ns.items() if pipe != "scalar"} if main else {}
        yield Round(
            name=Path(target).name,
            time_ns=round(main.median_ns) if main else side.record.without_set_up().step_ns,
            verdict=_pair(before, side, 0, least_share).changes.verdict if before else None,
            busiest_pipe=max(pipes, key=pipes.__getitem__, default=None),
        )


def _importance(pair: _Pair) -> tuple[bool, float, float]:
    """The phase that slowed most comes first, then the one that gained most, then the one that takes the most time."""
    verdict, percentage = pair.changes.verdict, abs(pair.changes.judged.percent or 0)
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
    for phase, (_, _, changes, _) in pairs.items():
        noise_share = (changes.noise_ns or 0) / (changes.judged.a_ns or 1)
        if fail_over is not None and 100 * noise_share > fail_over and changes.verdict == "unchanged":
            text = f"The {step_of(phase)}s vary so much that the gate sees no slowdown below {percent(noise_share)}."
            yield Finding("noisy_steps", text, "Capture more steps, and leave out warm-up with --steps.")
