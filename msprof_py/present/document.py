"""What every page is made of. Text is plain text throughout: each renderer escapes it in its own way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msprof_py.findings import Finding

Format = Callable[[Any], str] | None
"""How a column of figures is written; None for a column of text."""


@dataclass
class Text:
    text: str
    strong: bool = False
    quiet: bool = False
    """True for a remark on how to read what follows."""


@dataclass
class Table:
    """`rows` holds values, not text, so that a page can sort them. A column in which all are None is not shown."""

    columns: Mapping[str, Format]
    rows: Sequence[Sequence[Any]]

    @staticmethod
    def of(columns: Mapping[str, Format], rows: Iterable[Iterable[Any]]) -> "Table | None":
        values = [tuple(row) for row in rows]
        kept = {at: column for at, column in enumerate(columns.items()) if any(row[at] is not None for row in values)}
        return Table(dict(kept.values()), [[row[at] for at in kept] for row in values]) if kept else None

    def texts(self) -> list[list[str]]:
        forms = [form or str for form in self.columns.values()]
        return [
            ["-" if cell is None else form(cell) for cell, form in zip(row, forms, strict=True)] for row in self.rows
        ]


@dataclass
class Shares:
    """Times that add up to a whole, drawn as bars."""

    parts: Sequence[tuple[str, int, str]]
    """The name, the nanoseconds and a remark for each."""


@dataclass
class Findings:
    findings: Sequence[Finding]
    step_ns: int | None
    """What the savings are a share of."""
    evidence: bool = True
    """Whether the terminal, where nothing can be folded away, shows the evidence too."""


@dataclass
class Chart:
    """Only HTML draws it. `kind` names the function that does, and `data` is what that takes."""

    kind: str
    data: Mapping[str, Any]


Block = Text | Table | Shares | Findings | Chart


@dataclass
class Section:
    name: str
    """What links and `Finding.section` call it."""
    title: str
    blocks: Sequence[Block]


def section(name: str, title: str, *blocks: Block | None, note: str = "") -> Section | None:
    """None, which pages pass over, if there is nothing to show."""
    present = [block for block in blocks if block]
    return Section(name, title, [*[Text(note, quiet=True)] * bool(note), *present]) if present else None


@dataclass
class Chapter:
    """One job, as a rule. Facts that are empty or false are left out."""

    title: str
    facts: Sequence[object] = ()
    sections: Sequence[Section | None] = ()


@dataclass
class Document:
    title: str
    chapters: Sequence[Chapter] = field(default_factory=list)
