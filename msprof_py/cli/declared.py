"""The command of an analysis, made from its declaration."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from msprof_py.analyses._declare import Analysis
from msprof_py.cli import terminal
from msprof_py.cli.arguments import JsonOption, for_typer

_GATE_FAILED = 4


def _check_page(output: Path | None) -> Path | None:
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("the name must end in .html.")
    return output


PageOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", callback=_check_page, help="Also write the answer as an HTML page."),
]


def command_of(analysis: Analysis) -> Callable[..., None]:
    follow_json = [parameter.name for parameter, option in analysis.options if option.flag == "--json"]

    def command(*, page: PageOption = None, as_json: JsonOption = False, **given: Any) -> None:
        options = {name: value for name, value in given.items() if value is not None}
        answer = analysis.function(**options, **dict.fromkeys(follow_json, as_json))
        if page:
            from msprof_py.exporters.html import write_page

            write_page(answer.document(), page)
        if as_json:
            terminal.say_json(answer)
        else:
            terminal.show(answer.document())
        if failure := answer.failure():
            terminal.complain(failure)
            raise typer.Exit(_GATE_FAILED)

    parameters = []
    for parameter, option in analysis.options:
        if parameter.name not in follow_json:
            typed_as = option.typed_as or get_args(parameter.annotation)[0]
            annotation = Annotated[typed_as, for_typer(parameter, option)]  # type: ignore[valid-type]
            default = None if parameter.default == () else parameter.default
            parameters.append(parameter.replace(annotation=annotation, default=default))
    *shared, _ = inspect.signature(command).parameters.values()
    command.__signature__ = inspect.Signature([*parameters, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*parameters, *shared)}
    examples = "".join(f"\n  msprof-py {analysis.command} {example}" for example in analysis.examples)
    command.__doc__ = f"{analysis.description}\n\n\b\nExamples:{examples}" if examples else analysis.description
    return command
