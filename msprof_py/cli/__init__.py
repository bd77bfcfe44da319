"""The commands: arguments in, text out. They import the library only when they run, which keeps --help quick."""

import atexit
import gc
import logging
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from msprof_py import __version__
from msprof_py.cli import terminal
from msprof_py.errors import explain

_COMMANDS = (
    *("parse", "batch", "summary", "advise", "critical-path", "whatif", "efficiency"),
    *("report", "diff", "trend", "query", "export", "demo"),
)
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in _COMMANDS:
    app.command(name)(import_module(f"{__name__}.{name.replace('-', '_')}").command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"msprof-py {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Turn Ascend NPU dumps and framework traces into SQLite databases that say where the time went.

    \b
    Examples:
      msprof-py demo
      msprof-py parse --project ./PROF_xxx
      msprof-py query ./PROF_xxx "SELECT * FROM run_breakdown"

    Exit status: 0 done, 1 failed, 2 wrong usage or not a profile, 3 some projects of a batch failed, 4 the limit of
    --fail-over was passed.
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no linear algebra here, and its threads slow start-up
    gc.set_threshold(200_000)  # collecting during the imports, and at exit, is a tenth of a small job
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that scratch files are removed
    terminal.never_fail_to_encode()
    logging.getLogger("msprof_py").handlers = [terminal.LoggedWarnings()]
    try:
        app(prog_name="msprof-py")
    except Exception as error:
        failure = explain("msprof-py", error)
        terminal.complain(f"error: {failure}")
        sys.exit(failure.exit_status)
