"""A Document on a terminal. Names from a profile stay text: control characters are shown, never sent."""

import io
import shutil
from collections.abc import Iterator

import rich.table
import rich.text
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.padding import Padding

from msprof_py.present.document import Block, Document, Findings, Shares, Table, Text
from msprof_py.present.findings import details, evidence, folded, gain
from msprof_py.units import duration, percent, printable, shortened

_BAR_WIDTH = 20
_WIDEST_PROSE, _SHORTEST_TEXT, _GAP = 120, 24, 2
_COLOURS = {"problem": "bold red", "note": "bold"}


def as_text(document: Document, *, colour: bool = False) -> str:
    width, file = shutil.get_terminal_size((120, 24)).columns, io.StringIO()
    console = Console(file=file, width=width, height=24, force_terminal=colour, force_jupyter=False, highlight=False)
    for part, indent in _parts(document, width):
        is_prose = isinstance(part, rich.text.Text)
        console.print(Padding.indent(part, indent), width=min(width, _WIDEST_PROSE) if is_prose else width)
    return "\n".join(line.rstrip() for line in file.getvalue().split("\n")).strip("\n")


def _text(text: str, style: str = "") -> rich.text.Text:
    return rich.text.Text(printable(text), style, overflow="fold")


def _parts(document: Document, width: int) -> Iterator[tuple[RenderableType, int]]:
    """Each with its indent."""
    for chapter in document.chapters:
        if chapter.title:
            yield from ((_text(" "), 0), (_text(chapter.title, "bold"), 0))
        if facts := ", ".join(str(fact) for fact in chapter.facts if fact):
            yield _text(facts), 2
        for section in filter(None, chapter.sections):
            yield _text(" "), 0
            if section.title:
                yield _text(section.title, "bold"), 0
            for block in section.blocks:
                yield from _block(block, 2 if section.title else 0, width)


def _block(block: Block, indent: int, width: int) -> Iterator[tuple[RenderableType, int]]:
    if isinstance(block, Text):
        yield _text(block.text, "bold" if block.strong else "dim" if block.quiet else ""), indent
    elif isinstance(block, Table):
        yield from ((grid, indent) for grid in _tables(block, width - indent))
    elif isinstance(block, Shares):
        yield _shares(block), indent
    elif isinstance(block, Findings):
        yield from _findings(block, indent, width)


def _tables(table: Table, width: int) -> Iterator[rich.table.Table]:
    """Long texts are cut to fit. Columns that still find no room follow in a further table, under the same names."""
    titles, forms, rows = list(table.columns), list(table.columns.values()), table.texts()
    widths = [max(map(cell_len, map(printable, column))) for column in zip(titles, *rows, strict=True)]
    texts = sorted((at for at, form in enumerate(forms) if not form), key=lambda at: -widths[at])
    for at in texts:
        excess = max(sum(widths) + _GAP * (len(widths) - 1) - width, 0)
        widths[at] = max(widths[at] - excess, min(widths[at], _SHORTEST_TEXT))
    parts: list[list[int]] = [[0]]
    for at in range(1, len(titles)):
        if len(parts[-1]) > 1 and sum(widths[each] + _GAP for each in parts[-1]) + widths[at] > width:
            parts.append([0])
        parts[-1].append(at)
    for part in parts:
        grid = rich.table.Table(box=None, pad_edge=False, header_style="dim")
        for at in part:
            grid.add_column(_text(titles[at]), justify="right" if forms[at] else "left", no_wrap=True)
        for row in rows:
            grid.add_row(*(_text(shortened(row[at], widths[at])) for at in part))
        yield grid


def _shares(shares: Shares) -> rich.table.Table:
    grid, total = rich.table.Table.grid(padding=(0, 2)), sum(time for _, time, _ in shares.parts)
    for justify in ("left", "right", "right", "left"):
        grid.add_column(justify=justify, no_wrap=True)
    for name, time, remark in shares.parts:
        bar = "#" * round(_BAR_WIDTH * time / (total or 1))
        grid.add_row(*map(_text, (name, duration(time), percent(time, total), bar, remark)))
    return grid


def _findings(block: Findings, indent: int, width: int) -> Iterator[tuple[RenderableType, int]]:
    shown, rest = folded(block.findings)
    for number, finding in enumerate(shown, 1):
        if number > 1 and block.evidence:
            yield _text(" "), 0
        heading = ": ".join(filter(None, (f"{number}. {finding.code}", gain(finding, block.step_ns))))
        yield _text(heading, _COLOURS[finding.severity]), indent
        lines = (finding.text, *(f"{label}: {line}" for label, line in details(finding)))
        yield from ((_text(line), indent + 3) for line in lines if line)
        for part in evidence(finding) if block.evidence else ():
            yield from _block(part, indent + 3, width)
    if rest:
        yield from [(_text(" "), 0)] * (bool(shown) and block.evidence)
        yield _text(rest, "dim"), indent
