import shlex
from pathlib import Path
from typing import Annotated

import typer

import msprof_py
from msprof_py.cli import terminal


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path("msprof-py-demo"),
) -> None:
    """Write a small made-up cluster dump, parse it, and show the result.

    \b
    Example:
      msprof-py demo /tmp/demo
    """
    database = msprof_py.demo(folder, progress=True)
    terminal.say(f"Wrote the dumps of a made-up job to {folder}. Its rank 2 was made slow.", "")
    terminal.show(msprof_py.advise(database).document())
    job = shlex.quote(str(folder))
    tips = (f"summary {job}", f"report {job}", f"whatif {job} --mend-rank 2 --network 0.5", f"efficiency {job}")
    terminal.say("", "Try next", *(f"  msprof-py {tip}" for tip in tips))
