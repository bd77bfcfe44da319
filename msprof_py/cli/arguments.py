"""Arguments that several commands share."""

from typing import Annotated

import typer

Target = Annotated[
    str,
    typer.Argument(metavar="P", help="A profile, a folder of profiles or a result database.", show_default=False),
]
StepsOption = Annotated[
    str | None, typer.Option("--steps", "--step", metavar="RANGE", help="Only these steps: 3, 2-5 or 2-.")
]
RanksOption = Annotated[str | None, typer.Option("--ranks", "--rank", metavar="LIST", help="Only these ranks: 0,4-7.")]
WindowOption = Annotated[
    str | None, typer.Option("--window", metavar="FROM-TO", help="Only this time from the start: 10ms-25ms.")
]
JobOption = Annotated[
    str | None, typer.Option("--job", metavar="JOB", help="Only this job of a batch: its number, name or folder.")
]
TopOption = Annotated[int, typer.Option("--top", min=1, metavar="N", help="Rows in each table.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Processes to use; 1 starts no child. [default: by the cores]")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Parse even what is up to date.")]
CommunicationOption = Annotated[
    list[str] | None,
    typer.Option("--communication", metavar="REGEX", help="Also count trace kernels with such names as communication."),
]
GATE_FAILED = 4
