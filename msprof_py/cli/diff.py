from pathlib import Path
from typing import Annotated

import typer

import msprof_py
from msprof_py.cli import terminal
from msprof_py.cli.arguments import GATE_FAILED, JsonOption, RanksOption, StepsOption, TopOption, WindowOption


def _check_page(output: Path | None) -> Path | None:
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("the name must end in .html.")
    return output


PageOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", callback=_check_page, help="Also write an HTML page with charts."),
]


def command(
    a: Annotated[
        str, typer.Argument(metavar="A", help="The baseline: a profile, a folder of profiles or a result database.")
    ],
    b: Annotated[str | None, typer.Argument(metavar="B", help="The run to compare with it.")] = None,
    steps: StepsOption = None,
    ranks: RanksOption = None,
    window: WindowOption = None,
    jobs: Annotated[
        list[str] | None,
        typer.Option("--job", metavar="JOB", help="A job of a batch. Give it twice to choose one for A and one for B."),
    ] = None,
    top: TopOption = 10,
    fail_over: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Exit with status 4 if B is slower by more than this and than the noise."),
    ] = None,
    output: PageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether run B is slower or faster than run A, and why.

    \b
    Examples:
      msprof-py diff ./before ./after
      msprof-py diff baseline.db ./PROF_xxx --steps 2- --fail-over 5
      msprof-py diff ./results --job 2026-12-01 --job 2026-12-02
    """
    from msprof_py.present.pages.diff import verdict

    comparison = msprof_py.diff(a, b, steps=steps, ranks=ranks, window=window, job=jobs, top=top, fail_over=fail_over)
    if output:
        from msprof_py.exporters.html import write_page

        write_page(comparison.document(), output)
    terminal.answer(comparison, as_json)
    if comparison.regression:
        terminal.complain(verdict(comparison))
        raise typer.Exit(GATE_FAILED)
