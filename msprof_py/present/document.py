"""What every page is made of. Text is plain text throughout: each renderer escapes it in its own way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msprof_py.vocabulary.findings import Finding

Format = Callable[[Any], str] | None
"""How a column of figures is written; None for a column of text."""


@dataclass
class Text:
    text: str
    strong: bool = False
    quiet: bool = False
    """True for a remark on how to read what follows."""
    command: bool = False
    """True for a command line to copy."""


@dataclass
class Table:
    """`rows` holds values, not text, so that a page can sort them. A column in which all are None is not shown."""

    columns: Mapping[str, Format]
    rows: Sequence[Sequence[Any]]
    totals: int = 0
    """How many of the last rows sum up the others, so that sorting leaves them where they are."""
    links: Mapping[int, int] = field(default_factory=dict)
    """For a row, by its position, the position of the chapter that it leads to."""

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
class Axis:
    title: str = ""
    unit: str = ""
    """`ns`, `bytes`, `share` (from 0 to 1), `date` (ns since 1970), or empty for plain numbers."""
    log: bool = False
    labels: Sequence[str] = ()
    """Names for the positions 0, 1, 2 and so on. On a vertical axis the first is at the top."""
    from_zero: bool = True


@dataclass
class Key:
    """An entry of a legend."""

    text: str
    colour: str
    strength: float = 1
    shape: str = "box"
    """`box`, `dot`, `line` or `dashed`."""


@dataclass
class View:
    """What a chart shows at one time. A menu switches between several."""

    marks: Mapping[str, Any]
    """Columns of equal length: `left`, `right`, `low` and `high` for boxes, or `x`, `y` and `size` for dots.

    Every mark has a `colour`, by name, and a `tip` that describes it. It may have a `strength` from 0 to 1,
    the `step` that a click on it chooses, and `more` text to show after that click.
    """
    name: str = ""
    note: str = ""
    legend: Sequence[Key] = ()


@dataclass
class Line:
    x: Sequence[float]
    y: Sequence[float]
    colour: str
    dashed: bool = False


@dataclass
class Chart:
    """Only HTML draws it. The functions of `present.charts` build the usual kinds."""

    title: str
    x: Axis
    y: Axis
    views: Sequence[View]
    lines: Sequence[Line] = ()
    height: int = 260


@dataclass
class Scene:
    """One step on a timeline."""

    name: str
    step: str
    times: tuple[int, int, int]
    """From when there is something to see, and when the step begins and ends."""
    drawings: Mapping[str, object]
    note: str = ""


@dataclass
class Tracks:
    """A timeline, which only HTML draws. The package `tracks` makes its ranks and drawings."""

    ranks: Sequence[object]
    scenes: Sequence[Scene]


Block = Text | Table | Shares | Findings | Chart | Tracks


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
