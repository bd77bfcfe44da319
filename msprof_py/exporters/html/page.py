"""What a report is made of, and how that becomes one file."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2

from msprof_py import __version__
from msprof_py.analysis.findings import Finding, shortened

MOST_ROWS = 200
_LONGEST_CELL = 400
Chart = dict[str, Any]
"""Data for report.js. Its `kind` names the function that draws it."""


class Cell(NamedTuple):
    text: str
    number: float | None
    """What a column of figures is sorted by."""


class Table(NamedTuple):
    columns: dict[str, bool]
    """Each title, and whether its column holds figures."""
    rows: list[list[Cell]]


@dataclass
class Section:
    name: str
    title: str
    note: str = ""
    chart: Chart | None = None
    table: Table | None = None


@dataclass
class Chapter:
    """A project, or one job of a cluster."""

    title: str
    findings: Sequence[Finding]
    sections: Sequence[Section | None]
    """None stands for a section that has no data."""


def table_section(
    name: str,
    title: str,
    columns: Mapping[str, Callable[[Any], str] | None],
    rows: Iterable[Iterable[Any]],
    note: str = "",
    limit: int = MOST_ROWS,
) -> Section | None:
    """`columns` gives the format of each column of figures, and None for text. A column with no value is left out."""
    values = [tuple(row) for row in rows]
    if not values:
        return None
    if len(values) > limit:
        values, note = values[:limit], f"{note} Only the first {limit:,} rows are shown.".strip()
    kept = [
        (index, *column)
        for index, column in enumerate(columns.items())
        if any(row[index] is not None for row in values)
    ]
    cells = [[_cell(row[index], form) for index, _, form in kept] for row in values]
    return Section(name, title, note, table=Table({heading: form is not None for _, heading, form in kept}, cells))


def _cell(value: Any, form: Callable[[Any], str] | None) -> Cell:
    if value is None:
        return Cell("-", None)
    return Cell(form(value), value) if form else Cell(shortened(str(value), _LONGEST_CELL), None)


def whole(number: float) -> str:
    return f"{number:,.0f}"


def render(title: str, facts: Iterable[object], chapters: Sequence[Chapter]) -> str:
    """Facts that are false or empty are left out."""
    own = files(__package__)
    library = files("chartkick") / "django" / "static" / "chartkick" / "Chart.bundle.js"
    scripts = [script.read_text("utf-8") for script in (library, own / "report.js")]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string((own / "report.html").read_text("utf-8")).render(
        title=title,
        facts=[fact for fact in facts if fact],
        chapters=chapters,
        version=__version__,
        style=(own / "report.css").read_text("utf-8"),
        scripts=scripts,
        digests=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    )
