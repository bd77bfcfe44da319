from typing import Annotated

import typer

import msprof_py
from msprof_py.cli.arguments import JobOption, Target


def command(
    target: Target,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", show_default=False, help="[default: any that is free]")
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    job: JobOption = None,
) -> None:
    """Browse the whole capture on a timeline that explains what you click.

    It serves a page on 127.0.0.1 and prints its address. Stop it with Ctrl-C.

    \b
    Examples:
      msprof-py view ./PROF_xxx
      msprof-py view ./dumps --port 8800 --no-browser
    """
    msprof_py.view(target, port=port, browser=not no_browser, job=job)
