"""Why the step changed: findings that came or went, then the work behind each part of the step that moved."""

from collections.abc import Iterator, Sequence

from msprof_py.history.changes import Cause, Changes, FindingChange, TimeChange, WorkChange
from msprof_py.history.record import Record
from msprof_py.units import duration, listed, shortened

_NOTABLE = 0.2
"""The share of the step's change that a cause must explain."""
_GROWTH = 1.25
"""A finding of both runs has changed if its share of the step has, by this factor. A longer step alone is no change."""
_MOST_FUSED_KINDS = 3
_SLOWING_CODES = ("straggler", "slow_link")
"""Findings that make a step longer, even where their gain was not worked out."""


def finding_changes(a: Record, b: Record, least_ns: float) -> list[FindingChange]:
    """The largest change of gain first. Then the problems that came or went, and have no known gain."""
    before, after = ({finding.code: finding for finding in record.findings} for record in (a, b))
    changes = []
    for code in before | after:
        old, new = before.get(code), after.get(code)
        gains = [finding.saving_ns if finding else None for finding in (old, new)]
        old_ns, new_ns = (gain or 0 for gain in gains)
        larger = new if new and (not old or new_ns > old_ns) else before[code]
        if larger.saving_ns is None or a.advised != b.advised:
            # A rule that ran on one side only, or a gain that only one side has, says nothing of a change.
            is_sure = (a.advised == b.advised or code in _SLOWING_CODES) and larger.severity == "problem"
            change_ns, has_changed = None, is_sure and not (old and new)
        else:
            low, high = sorted((old_ns * b.step_ns, new_ns * a.step_ns))
            is_known = None not in gains or not (old and new)
            change_ns = new_ns - old_ns
            has_changed = is_known and abs(change_ns) > least_ns and high > _GROWTH * low
        if has_changed:
            is_slight = min(old_ns, new_ns) <= least_ns
            how = ("came" if is_slight else "grew") if larger is new else ("went" if is_slight else "shrank")
            texts = larger.text, larger.remedy, larger.where
            changes.append(FindingChange(code, how, gains[0], gains[1], change_ns, *texts))  # type: ignore[arg-type]
    return sorted(changes, key=lambda change: (-abs(change.change_ns or 0), change.code))


def causes(changes: Changes) -> list[Cause]:
    if changes.verdict == "unchanged":
        return list(_fusion(changes))
    return [*_findings(changes), *_fusion(changes), *_work(changes)]


def _fusion(changes: Changes) -> Iterator[Cause]:
    """A few new kernels in the place of more that went. After a port, all kernels are new."""
    new = [row for row in changes.operators if not row.a_count]
    fewer = [row for row in changes.operators if row.a_count - row.b_count >= 0.9]
    gone, came = sum(row.a_count - row.b_count for row in fewer), sum(row.b_count for row in new)
    saved_ns = -sum(row.change_ns for row in (*new, *fewer))
    if 0 < len(new) <= _MOST_FUSED_KINDS and came >= 0.9 and gone >= 1.9 * came and saved_ns > changes.step.a_ns / 200:
        before, after = (listed([shortened(row.name, 40) for row in rows], 5) for rows in (fewer, new))
        text = f"{calls(gone)} kernels a step ({before}) became {calls(came)} ({after}). That fusion saves "
        yield Cause(
            "fusion",
            new[0].name,
            -saved_ns,
            f"{text}{duration(saved_ns)} of kernel time, and {calls(gone - came)} launches.",
        )


def _explains(changes: Changes, change_ns: int, share: float = _NOTABLE) -> bool:
    return change_ns / changes.judged.change_ns >= share


def _findings(changes: Changes) -> Iterator[Cause]:
    waiting_ns = next(part.change_ns for part in changes.breakdown if part.name == "exposed_communication")
    for finding in changes.findings:
        if finding.change_ns is not None:
            is_cause = _explains(changes, finding.change_ns)
            size = f"its cost went from {duration(finding.a_saving_ns or 0)} to {duration(finding.b_saving_ns or 0)}"
        else:
            is_cause = (finding.change == "came") == (changes.verdict == "slower") and finding.code in _SLOWING_CODES
            is_cause, size = is_cause and _explains(changes, waiting_ns), ""
        if is_cause:
            text = f"The finding {finding.code} {finding.change}{': ' * bool(size)}{size}."
            yield Cause("finding", finding.code, finding.change_ns, text)


def _work(changes: Changes) -> Iterator[Cause]:
    parts = {part.name: part for part in changes.breakdown}
    for part in sorted(changes.breakdown[:3], key=lambda part: -abs(part.change_ns)):
        if not _explains(changes, part.change_ns):
            continue
        is_copying = part.name == "free" and parts["memory"].change_ns / part.change_ns > 0.5
        copies = [row for row in changes.operators if "memcpy" in row.name.lower() or "memset" in row.name.lower()]
        if part.name == "compute":
            yield from _behind_compute(changes, part, [row for row in changes.operators if row not in copies])
        elif is_copying:
            yield _behind(changes, parts["memory"], "Copying", "operator", copies)
        elif part.name == "free":
            yield _behind(changes, part, "Idle time", "host_call", changes.host_calls)
        else:
            yield _behind(changes, part, "Exposed communication", "collective", changes.collectives)


def _behind_compute(changes: Changes, part: TimeChange, operators: Sequence[WorkChange]) -> Iterator[Cause]:
    """Where the runs' kernels have other names, as after a port, a kernel that is new or gone explains nothing."""
    whole_ns = sum(row.a_ns + row.b_ns for row in operators)
    if 2 * sum(row.a_ns + row.b_ns for row in operators if row.a_count and row.b_count) >= whole_ns:
        yield _behind(changes, part, "Compute", "operator", operators)
    elif changes.blocks or changes.framework_operators:
        rows = (
            changes.blocks
            if len(changes.blocks) > 1 or not changes.framework_operators
            else changes.framework_operators
        )
        yield _behind(changes, part, "Compute", "block" if rows is changes.blocks else "operator", rows)
    else:
        yield _behind(changes, part, "Compute", "operator", operators)


def _behind(changes: Changes, part: TimeChange, label: str, kind: str, rows: Sequence[WorkChange]) -> Cause:
    """The row that moved most with this part of the step, or the part itself if no row stands out."""
    text = f"{label} {'grew' if part.change_ns > 0 else 'shrank'} by {duration(abs(part.change_ns))}"
    row = next((row for row in rows if row.beyond_noise and row.change_ns / part.change_ns >= _NOTABLE / 2), None)
    if row is None:
        return Cause("part", part.name, part.change_ns, f"{text}.")
    noun = "On the host, the span" if kind == "host_call" else f"The {kind}"
    how = "" if kind == "block" else _how(changes, row)
    text += f". {noun} that changed most is {shortened(row.name)} ({signed(row.change_ns)}{how})."
    return Cause(kind, row.name, row.change_ns, text)  # type: ignore[arg-type]


def _how(changes: Changes, row: WorkChange) -> str:
    if not row.a_count or not row.b_count:
        return ", gone" if row.a_count else ", new"
    if abs(row.b_count - row.a_count) > 0.05 * row.a_count:
        return f", from {calls(row.a_count)} to {calls(row.b_count)} calls"
    has_new_shapes = any(shape.name == row.name and not shape.a_count for shape in changes.shapes)
    return ", with new shapes" * has_new_shapes


def calls(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")


def signed(nanoseconds: int) -> str:
    return f"{'+' if nanoseconds > 0 else ''}{duration(nanoseconds)}"
