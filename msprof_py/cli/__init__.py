"""The commands: arguments in, text out. They import the library only when they run, which keeps --help quick."""

import atexit
import gc
import logging
import os
import signal
import sys
from importlib import import_module
from itertools import pairwise
from typing import Annotated

import typer

from msprof_py import __version__, analyses
from msprof_py.cli import terminal
from msprof_py.vocabulary.errors import ProfileError, UsageError, explain

_OWN_COMMANDS = ("parse", "batch", "view", "report", "query", "export", "demo", "mcp")
"""Each is the function `command` of a module here. The others are the analyses."""
_LISTED_FIRST = ("demo", "parse", "batch", "summary", "advise", "layers", "memory", "view", "report")


def application(first_word: str | None = None) -> typer.Typer:
    """Every command or, given a command line's first word, only as much as that line needs."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    modules = {module.replace("_", "-"): module for module in (*analyses.names(), *_OWN_COMMANDS)}
    names = dict.fromkeys([*(name for name in _LISTED_FIRST if name in modules), *modules])
    for name in [first_word] if first_word in modules else names:
        if name in _OWN_COMMANDS:
            app.command(name)(import_module(f"{__name__}.{name}").command)
        elif first_word in (None, name):
            from msprof_py.cli.declared import command_of

            app.command(name)(command_of(analyses.load(modules[name])))
        else:
            app.command(name, help=analyses.headline(modules[name]))(lambda: None)  # only to be listed
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"msprof-py {__version__}")
        raise typer.Exit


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
        first_word = next((word for word in sys.argv[1:] if word != "--"), "")
        application(first_word)(prog_name="msprof-py")
    except Exception as error:
        failure = explain("msprof-py", error)
        terminal.complain(f"error: {failure}")
        _say_as_json(failure)
        sys.exit(failure.exit_status)
    except SystemExit as leaving:
        if leaving.code and (explained := getattr(leaving.__context__, "format_message", None)):  # Typer's own errors
            _say_as_json(UsageError(explained()))
        raise


def _say_as_json(failure: ProfileError) -> None:
    words = [part for word in sys.argv[1:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    if "--json" in words or ("--format", "json") in pairwise(words):
        terminal.say_json(failure.as_json(words))
