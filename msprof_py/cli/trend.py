from pathlib import Path
from typing import Annotated

import typer

from msprof_py.cli import terminal
from msprof_py.cli.arguments import GATE_FAILED, JsonOption, TopOption
from msprof_py.cli.diff import PageOption


def command(
    target: Annotated[str, typer.Argument(metavar="DIR", help="The folder where `batch` wrote, or a history.db.")],
    fail_over: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT", help="Exit with status 4 if a latest job is slower by more than this and than the noise."
        ),
    ] = None,
    by_folder: Annotated[
        bool, typer.Option("--by-folder", help="Make series by the names of the folders, not by what the jobs ran.")
    ] = False,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="Leave out the jobs before this date: 2026-12-01.")
    ] = None,
    job: Annotated[
        str | None, typer.Option("--job", metavar="JOB", help="Only the series of this job, as it stood then.")
    ] = None,
    top: TopOption = 10,
    output: PageOption = None,
    prometheus: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a .prom file for a Prometheus node exporter.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the latest job of each series with those before it.

    \b
    Examples:
      msprof-py trend ./results
      msprof-py trend ./results --fail-over 5 --output trend.html
    """
    from msprof_py.answers.trend import trend
    from msprof_py.present.pages.trend import verdict

    found = trend(
        target, fail_over=fail_over, by_folder=by_folder, since=since, job=job, top=top, prometheus=prometheus
    )
    if output:
        from msprof_py.exporters.html import write_page

        write_page(found.document(), output)
    terminal.answer(found, as_json)
    if found.regression:
        terminal.complain(verdict(found))
        raise typer.Exit(GATE_FAILED)
