"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Target = Annotated[
    Path,
    typer.Argument(metavar="P", help="A project, a cluster folder or a result database.", show_default=False),
]
StepsOption = Annotated[
    str | None, typer.Option("--steps", "--step", metavar="RANGE", help="Only these steps: 3, 2-5 or 2-.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Processes to use; 1 starts no child. [default: by the cores]")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Parse even what is up to date.")]
CommunicationOption = Annotated[
    list[str] | None,
    typer.Option("--communication", metavar="REGEX", help="Also count trace kernels with such names as communication."),
]
