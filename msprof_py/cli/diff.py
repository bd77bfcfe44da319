from pathlib import Path
from typing import Annotated

import typer

import msprof_py
from msprof_py.cli import terminal
from msprof_py.cli.arguments import JsonOption, StepsOption

REGRESSION_STATUS = 4


def command(
    a: Annotated[
        Path, typer.Argument(metavar="A", help="The baseline: a project, a cluster folder or a result database.")
    ],
    b: Annotated[Path, typer.Argument(metavar="B", help="The run to compare with it.")],
    steps: StepsOption = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Rows in each table.")] = 10,
    fail_over: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Exit with status 4 if a step of B is slower by more than this."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Say what changed between two runs, per step.

    \b
    Examples:
      msprof-py diff ./before ./after
      msprof-py diff baseline.db ./PROF_xxx --steps 2- --fail-over 5
    """
    from msprof_py.cli import diff_text

    comparison = msprof_py.diff(a, b, steps=steps, top=top, fail_over=fail_over)
    if as_json:
        terminal.say_json(comparison)
    else:
        terminal.say(*diff_text.full(comparison))
    if comparison.regression:
        terminal.complain(diff_text.verdict(comparison))
        raise typer.Exit(REGRESSION_STATUS)
