"""What changed from one record to another."""

from collections.abc import Iterator

from msprof_py.history.causes import causes, finding_changes
from msprof_py.history.changes import Changes, FigureChange, TimeChange
from msprof_py.history.noise import SMALLEST_CHANGE, between_samples, by_order
from msprof_py.history.record import PARTS, Record, step_of
from msprof_py.history.work_changes import work_changes
from msprof_py.units import duration
from msprof_py.vocabulary.findings import Finding

_CUT_TO_TOP = (
    "blocks",
    "operators",
    "shapes",
    "framework_operators",
    "modules",
    "collectives",
    "host_calls",
    "rank_compute",
)


def compare(
    a: Record, b: Record, *, top: int, noise_ns: float | None = None, least_share: float = SMALLEST_CHANGE
) -> Changes:
    """Compare `b` with the baseline `a`.

    Args:
        a: The baseline.
        b: The record to judge.
        top: How many rows each list of work keeps; all if negative.
        noise_ns: The noise of the step, where the caller knows it better than the two records do.
        least_share: A smaller change of the step than this counts as none.
    """
    step, whole_runs = TimeChange.of("step", a.step_ns, b.step_ns), (a, b)
    a, b = a.without_set_up(), b.without_set_up()
    judged = step if (a, b) == whole_runs else TimeChange.of("work", a.step_ns, b.step_ns)
    if noise_ns is None:
        noise_ns = between_samples((a.spread_ns, a.steps), (b.spread_ns, b.steps), by_order(a.periods, b.periods))
    least_ns = max(noise_ns or 0, least_share * a.step_ns)
    is_change = abs(judged.change_ns) > least_ns + by_load(a, b)
    ranks = (
        TimeChange.of(f"Rank {rank}", time_ns, b.compute_by_rank[rank])
        for rank, time_ns in a.compute_by_rank.items()
        if b.compute_by_rank.get(rank, time_ns) != time_ns
    )
    changes = Changes(
        verdict="unchanged" if not is_change else "slower" if judged.change_ns > 0 else "faster",
        causes=[],
        step=step,
        judged=judged,
        noise_ns=None if noise_ns is None else round(noise_ns),
        findings=finding_changes(a, b, max(least_ns, SMALLEST_CHANGE * max(a.step_ns, b.step_ns))),
        breakdown=[TimeChange.of(part, *(run.parts[part] for run in whole_runs)) for part in PARTS],
        between_steps=None
        if a.gap_ns is None or b.gap_ns is None
        else TimeChange.of("between_steps", a.gap_ns, b.gap_ns),
        mfu=_figure(a.mfu, b.mfu),
        memory_peak_bytes=_figure(a.memory_peak_bytes, b.memory_peak_bytes),
        rank_compute=sorted(ranks, key=lambda rank: -abs(rank.change_ns)),
        rows_left_out={},
        caveats=list(_caveats(a, b, least_ns)),
        **work_changes(a, b, least_ns),
    )
    changes.causes = causes(changes)
    for name in _CUT_TO_TOP if top >= 0 else ():
        if count := sum(getattr(row, "beyond_noise", True) for row in getattr(changes, name)[top:]):
            changes.rows_left_out[name] = count
        del getattr(changes, name)[top:]
    return changes


def by_load(a: Record, b: Record) -> float:
    """How much of the step's change may come from serving other requests. At most, a step grows as its tokens do."""
    change_ns = b.step_ns - a.step_ns
    if a.phase and b.phase and a.phase != b.phase:
        return abs(change_ns)
    most_ns = a.step_ns * (b.tokens / a.tokens - 1) if a.tokens and b.tokens else 0
    return abs(most_ns) if most_ns * change_ns > 0 else 0


def load_caveats(a: Record, b: Record) -> Iterator[Finding]:
    remedy = "Capture both under the same load."
    if a.phase and b.phase and a.phase != b.phase:
        text = f"The runs have no phase in common, so {a.phase} steps are set against {b.phase} steps, and not judged."
        yield Finding("different_load", text, remedy, severity="problem")
    elif (load_ns := by_load(a, b)) > SMALLEST_CHANGE * a.step_ns:
        text = (
            f"A {a.phase} step serves {b.tokens:,.0f} tokens against {a.tokens:,.0f}. That alone may change it by up "
            f"to {duration(load_ns)}, so only a larger change counts."
        )
        yield Finding("different_load", text, remedy)


def _figure(a: float | None, b: float | None) -> FigureChange | None:
    return None if a is None or b is None else FigureChange(a, b)


def _caveats(a: Record, b: Record, least_ns: float) -> Iterator[Finding]:
    yield from load_caveats(a, b)
    mark_steps = "Mark the steps when you capture, for example with `profiler.step()`."
    if a.marked != b.marked:
        text = f"{'B' if a.marked else 'A'} has no step marks, so its whole run is set against one step."
        yield Finding("no_steps", text, mark_steps, severity="problem")
    elif not a.marked:
        text = "Neither run has step marks, so each is judged from its first kernel to its last."
        yield Finding("no_steps", text, mark_steps)
    elif a.steps == b.steps == 1:
        noun = step_of(a.phase if a.phase == b.phase else None)
        text = f"Each run has one {noun}, so a change cannot be told from noise."
        yield Finding("one_step", text, "Capture five steps or more.")
    hidden_ns = (b.mean_step_ns - b.step_ns) - (a.mean_step_ns - a.step_ns)
    if abs(hidden_ns) > max(least_ns, 0.05 * min(a.step_ns, b.step_ns)):
        side, record = max(("A", a), ("B", b), key=lambda run: abs(run[1].mean_step_ns - run[1].step_ns))
        text = (
            f"The steps of {side} are uneven: their mean is {duration(record.mean_step_ns)} and their median "
            f"{duration(record.step_ns)}. The verdict goes by the median, and the tables of work by the mean."
        )
        yield Finding("uneven_steps", text, "Leave out warm-up with --steps, or compare the long steps alone.")
    if a.rank_count != b.rank_count:
        text = "The runs have different numbers of devices. Each figure is a mean over a run's devices."
        yield Finding("different_ranks", text, "Choose the same ranks of both with --ranks.")
    names = [{cost.name for cost in record.work if cost.kind in ("operator", "kernel")} for record in (a, b)]
    if any(names) and not names[0] & names[1]:
        text = "The runs have no device operator in common, so each is listed as new or gone."
        yield Finding("different_operators", text, "Compare them by block, or by framework operator.")
    for side, record in (("A", a), ("B", b)):
        if record.ranks_read < record.rank_count:
            text = f"The tables of work come from {record.ranks_read:,} of the {record.rank_count:,} ranks of {side}."
            yield Finding("sampled_ranks", text, "Choose the ranks with `diff --ranks`.", severity="minor")
        if record.has_warnings:
            text = f"{side} was parsed with warnings, so its figures may be affected. `summary` lists them."
            yield Finding("lost_data", text, "")
