from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from msprof_py.cli import batch, terminal
from msprof_py.cli.arguments import CommunicationOption, ForceOption, WorkersOption
from msprof_py.vocabulary.errors import UsageError


def command(
    project: Annotated[
        str,
        typer.Option("--project", "-p", metavar="P", help="A profile: a folder, a trace or log file, or an archive."),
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
        bool | None,
        typer.Option(
            "--find-steps/--no-find-steps",
            help="A capture with no marks gets steps where its kernels plainly repeat. Take even two repeats, or none.",
            show_default=False,
        ),
    ] = None,
    step_span: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take each host span of this name as the start of a step.")
    ] = None,
    peak_tflops: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="Peak TFLOPS of one device, for the data type in which the job does most FLOPs."
        ),
    ] = None,
    peak_bandwidth: Annotated[
        float | None, typer.Option(metavar="GBPS", help="Peak memory bandwidth of one device, in GB/s.")
    ] = None,
) -> None:
    """Parse a profile into one SQLite database.

    A folder of several projects is handled as `batch` would handle it.

    \b
    Examples:
      msprof-py parse --project ./PROF_xxx
      msprof-py parse --project trace.json.gz --output /tmp/trace.db
      msprof-py parse --project ./worker_ascend_pt --step-span forward
    """
    from msprof_py.pipeline.options import parse_options
    from msprof_py.pipeline.project import parse_project
    from msprof_py.pipeline.resolver import locate

    steps = find_steps if step_span is None else step_span
    options = parse_options(start_time, communication or (), steps, peak_tflops, peak_bandwidth)
    found = locate(project, output)
    if found.project is None:
        for flag, value in (
            ("--start-time", start_time),
            ("--peak-tflops", peak_tflops),
            ("--peak-bandwidth", peak_bandwidth),
        ):
            if value is not None:
                raise UsageError(f"{project}: is not one project, and {flag} applies to one.")
        batch.command(
            root=Path(project),
            output=output,
            workers=workers,
            force=force,
            communication=communication,
            find_steps=find_steps,
            step_span=step_span,
        )
        return
    result = parse_project(
        found.project,
        found.database,
        options,
        workers=workers,
        force=force,
        progress=True,
        meanwhile=lambda: [import_module(f"msprof_py.{name}") for name in ("cli.brief", "present.terminal")],
    )
    if not result.parsed:
        terminal.say(f"{result.database} is up to date: the project is unchanged. Use --force to parse it again.")
        return
    from msprof_py.cli.brief import after_parse

    after_parse(result.database)
