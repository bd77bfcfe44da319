"""How an argument is described once, for Python, the command line and agents; and the arguments that are shared."""

import math
import os
from dataclasses import dataclass
from typing import Annotated, Any

from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.ranks import Ranks
from msprof_py.vocabulary.selection import Steps

PathArgument = str | os.PathLike[str]


@dataclass(frozen=True)
class Option:
    """Goes into an argument's annotation: `top: Annotated[int, Option("How many rows.", "N")] = 10`."""

    meaning: str
    metavar: str | None = None
    typed_as: Any = None
    """Its type on the command line, where that differs from the one in Python. A list may be repeated."""
    flag: str | None = None
    """By default `--` and its name. With `--json` it has no flag of its own, and is true where JSON is printed."""
    in_python: str = ""
    """What else a Python caller may give. It follows `meaning` in the function's docstring."""
    writes: bool = False
    """True if it names a file to write."""


Target = Annotated[
    PathArgument, Option("A profile, a folder of profiles, or a database that `parse` or `batch` wrote.", "P", str)
]
StepsOption = Annotated[
    Steps, Option("Only these steps: 3, 2-5 or 2-.", "RANGE", str | None, in_python="Or a pair, such as (2, None).")
]
RanksOption = Annotated[Ranks, Option("Only these ranks: 3 or 0,4-7.", "LIST", str | None, in_python="Or a list.")]
WindowOption = Annotated[
    str | tuple[int, int] | None,
    Option(
        "Only this time from the start of the capture: 10ms-25ms.",
        "FROM-TO",
        str | None,
        in_python="Or a pair of nanoseconds.",
    ),
]
JobOption = Annotated[
    int | str | None, Option("Only this job of a batch, by its number, its name or its folder.", "JOB", str | None)
]
TopOption = Annotated[int, Option("How many rows each table keeps.", "N", in_python="All if negative.")]


def check_gate(fail_over: float | None) -> None:
    if fail_over is not None and not 0 <= fail_over < math.inf:
        raise UsageError(f"--fail-over must be a percentage of 0 or more, not {fail_over:g}.")
