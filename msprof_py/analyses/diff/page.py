"""What changed between two runs. `trend` shows the same sections for a job and its baseline."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msprof_py.analyses._answer import warning
from msprof_py.history.calls import decisive
from msprof_py.history.causes import calls, signed
from msprof_py.history.changes import Changes, TimeChange, WorkChange
from msprof_py.history.noise import SMALLEST_CHANGE
from msprof_py.history.record import step_of
from msprof_py.present.charts import Axis, bars
from msprof_py.present.document import Chapter, Document, Format, Section, Table, Text, section
from msprof_py.results.efficiency import plain_shapes
from msprof_py.units import counted, duration, percent, shortened, size

if TYPE_CHECKING:
    from msprof_py.analyses.diff import Comparison, Run

_LABELS = {
    "step": "step",
    "compute": "  compute",
    "exposed_communication": "  exposed communication",
    "free": "  idle",
    "launch_wait": "    waiting for launches",
    "memory": "    copying",
    "communication": "all communication",
    "overlap": "  hidden behind compute",
    "between_steps": "gap before the first task",
}
_TIMES: dict[str, Format] = {"A": duration, "B": duration, "change": signed, "%": "{:+,.1f}%".format}
_SLIGHT = 0.002
"""A row that changed by less than this share of the step is not shown."""


def page(comparison: "Comparison") -> Document:
    noun = step_of(comparison.phase)
    runs = section("runs", "", Text(_run("A", comparison.a, noun)), Text(_run("B", comparison.b, noun)))
    notes = [Text(f"Note: {note.text} {note.remedy}".strip(), quiet=True) for note in comparison.caveats]
    gate = comparison.fail_over is not None and Text(verdict(comparison), strong=True)
    sections = [
        runs,
        section("verdict", "", Text(_headline(comparison), strong=True), *reasons(comparison), *notes),
        _rounds(comparison),
        _phases(comparison),
        *(
            _calls(comparison)
            if comparison.calls
            else (breakdown(comparison), _memory(comparison), *details(comparison))
        ),
        section("gate", "", gate or None),
    ]
    facts = [comparison.selection and f"{comparison.selection} only"]
    return Document("What changed from A to B", [*warning(comparison.out_of_date), Chapter("", facts, sections)])


def verdict(comparison: "Comparison") -> str:
    if comparison.out_of_date:
        return f"The runs could not be judged. {comparison.out_of_date}"
    slowdown = comparison.judged.percent or 0
    change = f"{_subject(comparison)} changed by {slowdown:+.2f}%"
    text = f"{'Regression' if comparison.regression else 'No regression'}: {change}, "
    text += f"and the limit is {comparison.fail_over:g}%."
    if comparison.regression or slowdown <= (comparison.fail_over or 0):
        return text
    return f"{text} That change {'may come from the load' if _is_load(comparison) else 'is within the noise'}."


def _is_load(changes: Changes) -> bool:
    """Whether it takes a difference in the load to excuse the change."""
    is_beyond = abs(changes.judged.change_ns) > max(changes.noise_ns or 0, SMALLEST_CHANGE * changes.judged.a_ns)
    return is_beyond and any(caveat.code == "different_load" for caveat in changes.caveats)


def _rounds(comparison: "Comparison") -> Section | None:
    columns: dict[str, Format] = {"run": None, "time": duration, "against the first": "{:,.2f}x".format}
    columns |= {"against the one before": None, "busiest pipe but scalar": None}
    first_ns = comparison.rounds[0].time_ns if comparison.rounds else 0
    rows = (
        (row.name, row.time_ns, first_ns / (row.time_ns or 1), row.verdict, row.busiest_pipe)
        for row in comparison.rounds
    )
    return section("rounds", "Round by round", Table.of(columns, rows))


def _calls(comparison: "Comparison") -> list[Section | None]:
    columns: dict[str, Format] = {"kernel": None, "shapes": None, **_TIMES, "calls": None, "verdict": None}
    rows = (
        (
            _pair(*(shortened(name, 50) for name in (row.name, row.b_name) if name)),
            _pair(*(shortened(plain_shapes(shapes), 40) for shapes in (row.a_shapes, row.b_shapes))) or None,
            *(*_times(row), _pair(str(row.a_calls), str(row.b_calls)), row.verdict),
        )
        for row in comparison.calls
    )
    worst, note = decisive(comparison.calls), "Warm-up, and the kernels that only make inputs, are left out."
    pipes = Table.of({"pipe": None, **_TIMES}, ((pipe.name, *_times(pipe)) for pipe in worst.pipes if _any(pipe)))
    return [
        section("calls", "The median call", Table.of(columns, rows), Text(note, quiet=True)),
        section("pipes", f"How long each pipe is busy in a call of {shortened(worst.name, 50)}", pipes),
    ]


def _memory(comparison: "Comparison") -> Section | None:
    kinds = comparison.memory_at_peak
    if (parameters := kinds.get("parameters")) and bool(parameters.a) != bool(parameters.b):
        return None  # one capture could not tell its parameters, so they would seem to have become "unknown"
    rows = [(kind, part.a, part.b, part.b - part.a) for kind, part in kinds.items()]
    rows = [row for row in rows if abs(row[3]) > sum(part.a for part in kinds.values()) / 100]
    columns: dict[str, Format] = {
        "held by": None,
        "A": size,
        "B": size,
        "change": lambda more: f"{'+' if more > 0 else ''}{size(more)}",
    }
    return section(
        "memory", "What changed in memory at the peak", Table.of(columns, sorted(rows, key=lambda row: -abs(row[3])))
    )


def _phases(comparison: "Comparison") -> Section | None:
    columns: dict[str, Format] = {"phase": None, **_TIMES, "steps": None, "verdict": None}
    rows = [
        (row.name, *_times(row), _pair(calls(row.a_steps), calls(row.b_steps)), row.verdict)
        for row in comparison.phases
    ]
    rest = Text(f"All other figures are for {comparison.phase} steps.", quiet=True)
    return section("phases", "The median step of each phase", Table.of(columns, rows), rest) if len(rows) > 1 else None


def _run(side: str, run: "Run", noun: str) -> str:
    job = f", job {run.job}" if run.job else f", {counted(run.jobs, 'job')}" * (run.jobs > 1)
    devices = f" on each of {counted(run.devices, 'device')}" if run.devices > 1 else ""
    return f"{side}: {run.database}{job}, {round(run.steps, 1):g} {noun}{'' if run.steps == 1 else 's'}{devices}"


def _subject(comparison: "Comparison") -> str:
    if comparison.calls:
        return f"a call of {shortened(decisive(comparison.calls).name, 60)}"
    is_work = comparison.judged.name == "work"
    return "the work, from the first kernel to the last," if is_work else f"a {step_of(comparison.phase)}"


def _headline(changes: "Comparison") -> str:
    step, subject = changes.judged, _subject(changes)
    times = f"{subject} takes {duration(step.b_ns)} against {duration(step.a_ns)}"
    noise = f"the noise between {'calls' if changes.calls else 'steps'}, {duration(changes.noise_ns)}"
    if changes.verdict == "unchanged":
        if not step.change_ns:
            return f"No change: {subject} takes {duration(step.a_ns)} in both runs."
        if _is_load(changes):
            return f"No verdict: {times} ({step.percent:+.1f}%), but the runs served different loads."
        is_noise = abs(step.change_ns) <= (changes.noise_ns or 0)
        limit = noise if is_noise else "the 1% by which any two runs may differ"
        clear = "clear " * (abs(step.percent or 0) > 5)
        return f"No {clear}change: {times} ({step.percent:+.1f}%). That is within {limit}."
    reverse = f" A is {percent(-step.change_ns, step.b_ns)} slower than B." * (step.change_ns < -step.a_ns / 10)
    if step.a_ns > 3 * step.b_ns > 0:
        reverse = f" That is {step.a_ns / step.b_ns:,.1f} times as fast."
    beyond = f" That exceeds {noise}." * bool(changes.noise_ns)
    return f"B is {abs(step.percent or 0):.1f}% {changes.verdict}: {times}.{reverse}{beyond}"


def reasons(changes: Changes) -> list[Text]:
    """The causes. The first one, if it is a finding, is quoted in full."""
    texts = [Text(cause.text, strong=cause is changes.causes[0]) for cause in changes.causes]
    for first in (cause for cause in changes.causes[:1] if cause.kind == "finding"):
        found = next(finding for finding in changes.findings if finding.code == first.name)
        is_in_b = found.change in ("came", "grew")
        lines = [f"In {'B' if is_in_b else 'A'}: {found.text}", found.where and f"Where: {found.where}"]
        lines += [f"Try: {found.remedy}"] * bool(is_in_b and found.remedy)
        texts[1:1] = [Text(line) for line in lines if line]
    return texts


def breakdown(changes: Changes) -> Section | None:
    parts = {part.name: part for part in (changes.step, changes.between_steps, *changes.breakdown) if part}
    rows = [(label, *_times(part)) for name, label in _LABELS.items() if (part := parts.get(name)) and _any(part)]
    figures = [
        Text(f"{label}: {form(figure.a)} in A, {form(figure.b)} in B.")
        for label, figure, form in (("MFU", changes.mfu, percent), ("Memory peak", changes.memory_peak_bytes, size))
        if figure
    ]
    times = {_LABELS[part.name].strip(): [part.a_ns, part.b_ns] for part in changes.breakdown[:3]}
    chart = bars("A step in A and in B", Axis(labels=["A", "B"]), Axis("Time", "ns"), times, horizontal=True)
    return section("breakdown", "The median step", chart, Table.of({"": None, **_TIMES}, rows), *figures)


def details(changes: Changes) -> list[Section | None]:
    findings = Table.of(
        {"finding": None, "": None, "gain in A": duration, "gain in B": duration, "change": signed},
        ((row.code, row.change, row.a_saving_ns, row.b_saving_ns, row.change_ns) for row in changes.findings),
    )
    ranks = [(rank.name, *_times(rank)) for rank in changes.rank_compute if _is_visible(changes, rank)]
    return [
        section("findings", "Findings that came or went", findings),
        _work(changes, "blocks", "Compute by pass and block", "block", changes.blocks),
        _work(changes, "operators", "Operators", "operator", changes.operators),
        _work(changes, "shapes", "Operators by shape", "operator", changes.shapes),
        _work(changes, "framework", "Framework operators, by device time", "operator", changes.framework_operators),
        _work(changes, "modules", "Modules, by device time", "module", changes.modules),
        _work(changes, "collectives", "Exposed communication", "type", changes.collectives),
        section(
            "ranks",
            "Compute by rank, per step",
            Table.of({"rank": None, **_TIMES}, ranks),
            _more(changes, changes.rank_compute) if ranks else None,
        ),
        _work(changes, "host-spans", "Host spans, by self time", "span", changes.host_calls),
    ]


def _work(changes: Changes, name: str, title: str, noun: str, rows: Sequence[WorkChange]) -> Section | None:
    is_collective = name == "collectives"
    shown = [
        row
        for row in rows
        if (row.beyond_noise and _is_visible(changes, row))
        or (is_collective and abs(row.b_total_ns - row.a_total_ns) > 0.1 * row.a_total_ns)
    ]
    has_hidden = is_collective and any((row.a_total_ns, row.b_total_ns) != (row.a_ns, row.b_ns) for row in shown)
    columns: dict[str, Format] = {noun: None, "A": duration, "B": duration, "change": signed}
    unit = "kernel" if name in ("blocks", "operators") else "call"
    columns |= {f"{unit}s": str, f"each {unit}": str, "with hidden": signed}
    cells = (
        (
            " ".join(filter(None, (shortened(row.name, 400), row.shape, row.mostly and f"(mostly {row.mostly})"))),
            *_times(row)[:3],
            _pair(calls(row.a_count), calls(row.b_count)),
            _pair(*(duration(time) for time in (row.a_mean_ns, row.b_mean_ns) if time is not None)),
            row.b_total_ns - row.a_total_ns if has_hidden else None,
        )
        for row in shown
    )
    table = Table.of(columns, cells)
    return section(name, f"{title}, per step", table, table and _more(changes, rows))


def _more(changes: Changes, rows: Sequence[TimeChange]) -> Text | None:
    count = sum(count for name, count in changes.rows_left_out.items() if getattr(changes, name) is rows)
    return Text(f"... and {counted(count, 'smaller change')}; see --top.", quiet=True) if count else None


def _is_visible(changes: Changes, row: TimeChange) -> bool:
    return abs(row.change_ns) >= _SLIGHT * min(changes.step.a_ns, changes.step.b_ns)


def _any(part: TimeChange) -> bool:
    return bool(part.a_ns or part.b_ns)


def _times(change: TimeChange) -> tuple[int, int, int, float | None]:
    return change.a_ns, change.b_ns, change.change_ns, change.percent


def _pair(*texts: str) -> str:
    return " -> ".join(dict.fromkeys(texts))
