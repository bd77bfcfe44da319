from typing import Annotated

import typer

import msprof_py
from msprof_py.cli import terminal
from msprof_py.cli.arguments import JsonOption, StepsOption, Target


def command(
    target: Target,
    steps: StepsOption = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Rows in each table.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Say where the time went.

    \b
    Examples:
      msprof-py summary ./PROF_xxx
      msprof-py summary ./dumps --steps 2- --json
    """
    from msprof_py.analysis.project_summary import ProjectSummary
    from msprof_py.cli import cluster_text, project_text

    summary = msprof_py.summary(target, steps=steps, top=top)
    if as_json:
        terminal.say_json(summary)
    else:
        terminal.say(
            *(project_text.full(summary) if isinstance(summary, ProjectSummary) else cluster_text.full(summary))
        )
