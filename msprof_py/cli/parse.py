from pathlib import Path
from typing import Annotated

import typer

import msprof_py
from msprof_py.cli import batch, terminal
from msprof_py.cli.arguments import CommunicationOption, ForceOption, WorkersOption


def command(
    project: Annotated[
        Path, typer.Option("--project", "-p", metavar="P", help="A PROF_ folder, a trace or log file, or a recording.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DB", help="[default: P/msprof-py.db, or P.msprof-py.db for a file]"),
    ] = None,
    workers: WorkersOption = None,
    force: ForceOption = False,
    start_time: Annotated[
        str | None,
        typer.Option(metavar="T", help="When a trace with relative times began: epoch ns, 1700000000.5s or a date."),
    ] = None,
    communication: CommunicationOption = None,
    find_steps: Annotated[
        bool,
        typer.Option(
            "--find-steps", help="Find the steps of a capture that marks none, from the repetition of its kernels."
        ),
    ] = False,
    step_span: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take each host span of this name as the start of a step.")
    ] = None,
) -> None:
    """Parse a profile into one SQLite database.

    A folder of several projects is handled as `batch` would handle it.

    \b
    Examples:
      msprof-py parse --project ./PROF_xxx
      msprof-py parse --project trace.json.gz --output /tmp/trace.db
    """
    from msprof_py.pipeline.discovery import identify

    if project.is_dir() and identify(project) is None:
        if start_time is not None:
            raise msprof_py.UsageError(f"{project}: is not one project, and --start-time applies to one.")
        batch.command(root=project, output=output, workers=workers, force=force, communication=communication)
        return
    result = msprof_py.parse(
        project,
        output,
        workers=workers,
        force=force,
        start_time=start_time,
        communication_patterns=communication or (),
        find_steps=find_steps if step_span is None else step_span,
        progress=True,
    )
    if not result.parsed:
        terminal.say(f"{result.database} is up to date: the project is unchanged. Use --force to parse it again.")
        return
    from msprof_py.cli.brief import after_parse

    after_parse(result.database)
