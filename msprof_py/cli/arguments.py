"""Arguments that several commands share."""

import inspect
from typing import Annotated, Any, get_args

import typer

from msprof_py.vocabulary import options
from msprof_py.vocabulary.options import Option


def for_typer(parameter: inspect.Parameter, option: Option) -> Any:
    if parameter.kind != parameter.KEYWORD_ONLY:
        return _argument(option)
    return _option(f"--{parameter.name.replace('_', '-')}", option)


def _argument(option: Option) -> Any:
    return typer.Argument(metavar=option.metavar, help=option.meaning, show_default=False)


def _option(flag: str, option: Option) -> Any:
    least = 1 if flag == "--top" else None
    return typer.Option(option.flag or flag, metavar=option.metavar, min=least, help=option.meaning)


Target = Annotated[str, _argument(get_args(options.Target)[1])]
StepsOption = Annotated[str | None, _option("--steps", get_args(options.StepsOption)[1])]
RanksOption = Annotated[str | None, _option("--ranks", get_args(options.RanksOption)[1])]
WindowOption = Annotated[str | None, _option("--window", get_args(options.WindowOption)[1])]
JobOption = Annotated[str | None, _option("--job", get_args(options.JobOption)[1])]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Processes to use; 1 starts no child. [default: by the cores]")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Parse even what is up to date.")]
CommunicationOption = Annotated[
    list[str] | None,
    typer.Option("--communication", metavar="REGEX", help="Also count trace kernels with such names as communication."),
]
