from pathlib import Path
from typing import Annotated

import typer

import msprof_py
from msprof_py.cli import terminal
from msprof_py.cli.arguments import JobOption, RanksOption, StepsOption, Target, WindowOption


def command(
    target: Target,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="[default: the database's name, ending in .html]"),
    ] = None,
    steps: StepsOption = None,
    ranks: RanksOption = None,
    window: WindowOption = None,
    job: JobOption = None,
) -> None:
    """Write one HTML file, with findings, charts and tables, that opens offline.

    \b
    Examples:
      msprof-py report ./PROF_xxx
      msprof-py report ./dumps --steps 2- --output job.html
    """
    path = msprof_py.report(target, output, steps=steps, ranks=ranks, window=window, job=job)
    terminal.say(f"Wrote {path}")
