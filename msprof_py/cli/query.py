import csv
import json
import math
import sys
from collections.abc import Iterator
from enum import Enum
from itertools import islice
from typing import Annotated, Any

import typer

from msprof_py.cli import terminal
from msprof_py.cli.arguments import JobOption, JsonOption, RanksOption, Target
from msprof_py.units import printable

_ROWS_PER_TABLE = 10_000
_ROWS_AT_A_TERMINAL = 200


class Layout(str, Enum):
    table = "table"
    csv = "csv"
    json = "json"


def command(
    target: Target,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT statement.", show_default=False)],
    layout: Annotated[
        Layout, typer.Option("--format", help="A table for people, CSV or JSON for pipes.")
    ] = Layout.table,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead of text.")] = False,
    as_json: JsonOption = False,
    ranks: RanksOption = None,
    job: JobOption = None,
) -> None:
    """Run read-only SQL on a result.

    The table `help` explains every table and column. median(x), percentile(x, 95) and stdev(x) are available.

    \b
    Examples:
      msprof-py query ./PROF_xxx "SELECT * FROM step_breakdown"
      msprof-py query ./PROF_xxx "SELECT name, duration_ns FROM tasks" --format csv
    """
    from msprof_py.results.sql import streaming_query

    layout = Layout.json if as_json else Layout.csv if as_csv else layout
    with streaming_query(target, sql, ranks=ranks, job=job) as (names, rows):
        plain = ([cell.hex() if isinstance(cell, bytes) else cell for cell in row] for row in rows)
        most = _ROWS_AT_A_TERMINAL if layout == Layout.table and sys.stdout.isatty() else None
        printer = {Layout.table: _print_table, Layout.csv: _print_csv, Layout.json: _print_json}[layout]
        printer(names, islice(plain, most))
        if next(plain, None):
            terminal.complain(f"These are the first {most} rows. For all, pipe the output or add --csv or --json.")


def _print_table(names: list[str], rows: Iterator[list[Any]]) -> None:
    """Nothing is cut to fit, and there may be millions of rows, so rich only measures the cells."""
    from rich.cells import cell_len

    page = list(islice(rows, _ROWS_PER_TABLE))
    while names:
        columns = []
        for column in zip(names, *page, strict=True):
            texts = [printable("NULL" if cell is None else cell) for cell in column]
            pad = str.ljust if any(isinstance(cell, str) for cell in column[1:]) else str.rjust
            width = max(map(cell_len, texts))
            columns.append([pad(text, width - cell_len(text) + len(text)) for text in texts])
        terminal.say(*("  ".join(row).rstrip() for row in zip(*columns, strict=True)))
        if not (page := list(islice(rows, _ROWS_PER_TABLE))):
            return


def _print_csv(names: list[str], rows: Iterator[list[Any]]) -> None:
    from msprof_py.exporters.spreadsheet import inert

    def text(cell: str) -> str:
        return printable(inert(cell)) if sys.stdout.isatty() else inert(cell)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _print_json(names: list[str], rows: Iterator[list[Any]]) -> None:
    from msprof_py.results.sql import distinct_names

    names, separator = distinct_names(names), "\n"
    sys.stdout.write("[")
    for row in rows:
        finite = (None if cell in (math.inf, -math.inf) else cell for cell in row)  # JSON has no infinity
        sys.stdout.write(separator + json.dumps(dict(zip(names, finite, strict=True))))
        separator = ",\n"
    print("\n]")
