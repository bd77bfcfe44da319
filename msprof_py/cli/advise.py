from typing import Annotated

import typer

import msprof_py
from msprof_py.cli import terminal
from msprof_py.cli.arguments import GATE_FAILED, JobOption, JsonOption, RanksOption, StepsOption, Target, WindowOption


def command(
    target: Target,
    steps: StepsOption = None,
    ranks: RanksOption = None,
    window: WindowOption = None,
    job: JobOption = None,
    fail_over: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Exit with status 4 if a finding would gain more of a step than this."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Say what to change, and what a step would gain by it.

    \b
    Examples:
      msprof-py advise ./PROF_xxx
      msprof-py advise ./dumps --steps 2- --fail-over 10 --json
    """
    from msprof_py.present.pages.advice import verdict

    advisory = msprof_py.advise(target, steps=steps, ranks=ranks, window=window, job=job, fail_over=fail_over)
    terminal.answer(advisory, as_json)
    if advisory.failed:
        terminal.complain(verdict(advisory))
        raise typer.Exit(GATE_FAILED)
