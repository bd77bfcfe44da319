from dataclasses import dataclass

from msprof_py.selection import StepRange


@dataclass(frozen=True)
class ExportOptions:
    """What narrows an export, or sends it elsewhere. `formats` says which format takes which."""

    steps: StepRange | None = None
    window: str | None = None
    ranks: str | None = None
    level: str | None = None
    endpoint: str | None = None
