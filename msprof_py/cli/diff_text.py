"""A comparison in words."""

from collections.abc import Sequence

from msprof_py.analysis.compare import Comparison, Run, TimeChange, WorkChange
from msprof_py.analysis.findings import shortened
from msprof_py.cli.terminal import paragraph, section, table
from msprof_py.units import counted, duration, percent

_LABELS = {
    "step": "step",
    "compute": "  compute",
    "exposed_communication": "  exposed communication",
    "free": "  idle",
    "launch_wait": "    waiting for launches",
    "memory": "    copying",
    "between_steps": "between steps",
    "communication": "all communication",
    "overlap": "  hidden behind compute",
}


def full(comparison: Comparison) -> list[str]:
    lines = [_run("A", comparison.a), _run("B", comparison.b), ""]
    lines += [line for sentence in _headline(comparison) for line in paragraph(sentence, indent="")]
    lines += [line for note in comparison.notes for line in paragraph(f"Note: {note}", indent="")]
    lines += _breakdown(comparison)
    lines += _work("Operators, per step", "operator", comparison.operators)
    lines += _work("Framework operators, by device time per step", "operator", comparison.framework_operators)
    lines += _work("Exposed communication, per step", "type", comparison.collectives, with_totals=True)
    if ranks := [(rank.name, *_figures(rank)) for rank in comparison.rank_compute]:
        lines += section("Compute by rank, per step", table(("rank", "A", "B", "change", ""), ranks, "<>>>>"))
    lines += _work("Host spans, by self time per step", "span", comparison.host_calls)
    if comparison.fail_over is not None and not comparison.regression:
        lines += ["", verdict(comparison)]
    return lines


def verdict(comparison: Comparison) -> str:
    gap = "" if comparison.slowdown_percent == comparison.step.percent else ", with the gap to the next,"
    change = f"a step{gap} changed by {comparison.slowdown_percent:+.2f}%, and the limit is {comparison.fail_over:g}%."
    return f"{'Regression' if comparison.regression else 'No regression'}: {change}"


def _run(side: str, run: Run) -> str:
    devices = f" on each of {counted(run.devices, 'device')}" if run.devices > 1 else ""
    return f"{side}: {run.database}, {round(run.steps, 1):g} step{'' if run.steps == 1 else 's'}{devices}"


def _headline(comparison: Comparison) -> list[str]:
    step = comparison.step
    if step.change_ns:
        size = f"{abs(step.percent or 0):.1f}% {'slower' if step.change_ns > 0 else 'faster'}"
        sentences = [f"B is {size}: a step takes {duration(step.b_ns)} against {duration(step.a_ns)}."]
    else:
        sentences = [f"A step takes {duration(step.a_ns)} in both runs."]
    parts = [part for part in comparison.breakdown if part.name in ("compute", "exposed_communication", "free")]
    if parts and (part := max(parts, key=lambda part: abs(part.change_ns))).change_ns:
        sentences.append(f"The largest change is in {_LABELS[part.name].strip()} ({_signed(part.change_ns)}).")
    leaders = {
        "operator": comparison.operators,
        "collective": comparison.collectives,
        "host span": [] if comparison.operators else comparison.host_calls,
    }
    firsts = [(noun, changes[0]) for noun, changes in leaders.items() if changes and changes[0].change_ns]
    for noun, first in sorted(firsts, key=lambda pair: -abs(pair[1].change_ns)):
        sentences.append(f"The {noun} that changed most is {shortened(first.name)} ({_signed(first.change_ns)}).")
    return sentences


def _breakdown(comparison: Comparison) -> list[str]:
    parts = {part.name: part for part in (comparison.step, comparison.between_steps, *comparison.breakdown) if part}
    rows = [
        (label, *_figures(part))
        for name, label in _LABELS.items()
        if (part := parts.get(name)) and (part.a_ns or part.b_ns)
    ]
    title = f"Breakdown, per step{f' (steps {comparison.steps})' if comparison.steps else ''}"
    return section(title, table(("", "A", "B", "change", ""), rows, "<>>>>"))


def _work(title: str, noun: str, changes: Sequence[WorkChange], with_totals: bool = False) -> list[str]:
    header = [noun, "A", "B", "change", "", "share", "count", *["with hidden time"] * with_totals]
    rows = [
        (
            f"{change.name} (mostly {change.mostly})" if change.mostly else change.name,
            *_figures(change)[:3],
            "new" if not change.a_count else "gone" if not change.b_count else _figures(change)[3],
            percent(change.share),
            _pair(*(f"{count:,.1f}".removesuffix(".0") for count in (change.a_count, change.b_count))),
            *[_pair(duration(change.a_total_ns), duration(change.b_total_ns))] * with_totals,
        )
        for change in changes
    ]
    return section(title, table(header, rows, "<" + ">" * (len(header) - 1))) if rows else []


def _figures(change: TimeChange) -> tuple[str, str, str, str]:
    growth = "" if change.percent is None else f"{change.percent:+,.1f}%"
    return duration(change.a_ns), duration(change.b_ns), _signed(change.change_ns), growth


def _signed(nanoseconds: int) -> str:
    return f"{'+' if nanoseconds > 0 else ''}{duration(nanoseconds)}"


def _pair(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"
