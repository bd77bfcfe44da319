"""A list of findings as blocks, worded once for every renderer."""

from collections.abc import Container, Sequence
from typing import Any

from msprof_py.present.document import Block, Findings, Format, Table, Text
from msprof_py.units import counted, duration, percent, rate, size, whole
from msprof_py.vocabulary.findings import Finding, Instance

_UNITS: dict[str, Format] = {"ns": duration, "bytes": size, "share": percent, "gbps": rate}
_NEXT_BEST = {
    "breakdown": ("step",),
    "idle": ("timeline",),
    "ranks": ("timeline",),
    "slow-links": ("links",),
    "roofline": ("operators",),
    "framework": ("operators",),
}


def gain(finding: Finding, step_ns: int | None) -> str:
    """Empty where no gain is known."""
    if finding.saving_ns is None or not step_ns:
        return f"lowers the peak by {size(finding.saving_bytes)}" if finding.saving_bytes else ""
    whole_ns = finding.mean_step_ns or step_ns
    step = f"a mean step of {duration(whole_ns)}" if finding.mean_step_ns else duration(whole_ns)
    return f"saves {duration(finding.saving_ns)} of {step} ({percent(finding.saving_ns, whole_ns)})"


def details(finding: Finding) -> list[tuple[str, str]]:
    """The lines under its text, each with its label."""
    lines = [("Where", finding.where), ("In the model", finding.in_model), ("Try", finding.remedy)]
    return [(label, line) for label, line in [*lines, ("Doubt", " ".join(finding.doubts))] if line]


def folded(findings: Sequence[Finding]) -> tuple[list[Finding], str]:
    """The findings that deserve room, and one line for the others."""
    minor = [finding.code for finding in findings if finding.severity == "minor"]
    noun = "more finding" if len(minor) < len(findings) else "finding"
    line = f"{counted(len(minor), noun)} would gain under 1%: {', '.join(dict.fromkeys(minor))}."
    return [finding for finding in findings if finding.severity != "minor"], line * bool(minor)


def advice(findings: Sequence[Finding], step_ns: int | None, caveats: Sequence[str]) -> list[Block]:
    """All the findings, and how far to trust them."""
    several = sum(finding.severity != "minor" and bool(finding.saving_ns) for finding in findings) > 1
    notes = [*["Each saving is that of one change alone, so they need not add up."] * several, *caveats]
    block = Findings(findings, step_ns) if findings else Text("Nothing was found that the step could do without.")
    return [block, *(Text(note, quiet=True) for note in notes)]


def place(finding: Finding, sections: Container[str]) -> str | None:
    """The section of the page that shows it best, of those that the page has."""
    if finding.instance and finding.section in ("timeline", "host-spans"):
        return None  # the table of host spans has their self times, where a finding counts all that they contain
    wanted = (finding.section, *_NEXT_BEST.get(finding.section or "", ()))
    return next((name for name in wanted if name and name in sections), None)


def instance(seen: Instance) -> str:
    """`rank:start:end`, and then `:kind:id` if it is one record. The timeline's scripts read this."""
    rows = {"task": seen.task_id, "op": seen.op_id, "span": seen.span_id}
    record = next((f":{kind}:{row}" for kind, row in reversed(rows.items()) if row is not None), "")
    return f"{seen.rank_id}:{seen.start_ns}:{seen.end_ns}{record}"


def evidence(finding: Finding) -> list[Block]:
    """Single figures make one line, and each list of records a table."""
    figures, tables = [], []
    for name, value in finding.evidence.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            columns = dict(_column(key, [row.get(key) for row in value]) for key in value[0])
            tables.append(Table.of(columns, ([row.get(key) for key in value[0]] for row in value)))
        elif value is not None and value != []:
            label, form = _column(name, [value])
            figures.append(f"{label} {', '.join(map(str, value)) if isinstance(value, list) else (form or str)(value)}")
    return [*[Text(f"Evidence: {'; '.join(figures)}.", quiet=True)] * bool(figures), *filter(None, tables)]


def _column(name: str, values: Sequence[Any]) -> tuple[str, Format]:
    """`idle_ns` is the column `idle`, written as a duration."""
    stem, _, unit = name.rpartition("_")
    label = (stem if stem and unit in ("ns", "bytes", "gbps") else name).replace("_", " ")
    if not all(isinstance(value, int | float | None) and not isinstance(value, bool) for value in values):
        return label, None
    plain = str if unit in ("rank", "id", "step") else lambda n: whole(n) if n >= 100 else f"{n:.3g}"
    return label, _UNITS.get(unit, plain)
