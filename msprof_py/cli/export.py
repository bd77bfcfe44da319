from pathlib import Path
from typing import Annotated

import typer

import msprof_py
from msprof_py.cli import terminal
from msprof_py.cli.arguments import JobOption, RanksOption, StepsOption, Target, WindowOption


def command(
    target: Target,
    format: Annotated[
        str,
        typer.Option("--format", metavar="FORMAT", help="csv, timeline, msprof-db, communication, otlp or zipkin."),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PATH", help="The file to write; a folder for csv and communication."),
    ] = None,
    steps: StepsOption = None,
    window: WindowOption = None,
    ranks: RanksOption = None,
    job: JobOption = None,
    level: Annotated[
        str | None,
        typer.Option(metavar="DEPTH", help="otlp, zipkin: down to model, framework, library or hardware."),
    ] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="otlp, zipkin: send the spans here.")] = None,
) -> None:
    """Write a result in another format.

    \b
    Examples:
      msprof-py export ./PROF_xxx --format csv --output tables/
      msprof-py export ./dumps --format timeline --steps 3 --output step3.json.gz
      msprof-py export trace.json --format zipkin --endpoint http://localhost:9411/api/v2/spans
    """
    written = msprof_py.export(
        target, format, output, steps=steps, window=window, ranks=ranks, job=job, level=level, endpoint=endpoint
    )
    terminal.say(*(f"Wrote {path}" for path in written), *([f"Sent the spans to {endpoint}"] if endpoint else []))
