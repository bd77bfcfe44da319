"""What the runner runs. A stage declares the tables that it reads and writes, and the order follows from that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Table

from msprof_py.store.declare import Schema
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

PASSING = Schema("passing", application_id=0)
"""For tables that only go from one stage to another, and are not saved."""


class Stage(ABC):
    reads: tuple[Table, ...] = ()
    writes: tuple[Table, ...] = ()
    effort = 1
    """Roughly how many times as long as a light stage it takes. It only decides which stage starts first."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def subject(self) -> str:
        """What to name when the stage fails."""
        return self.name

    @abstractmethod
    def run(self, view: ViewModel, out: Writer) -> None: ...


class Parser(Stage):
    """Turns one part of a project's files into rows of raw tables."""

    workers = 1
    """How many processes it may share its work among. The pipeline sets this."""

    @abstractmethod
    def parse(self, out: Writer) -> None: ...

    def run(self, view: ViewModel, out: Writer) -> None:
        self.parse(out)


class Calculator(Stage):
    """Derives tables from tables. It never sees the project's files."""

    @abstractmethod
    def calculate(self, view: ViewModel, out: Writer) -> None: ...

    def run(self, view: ViewModel, out: Writer) -> None:
        self.calculate(view, out)


@dataclass(frozen=True)
class ParseOptions:
    """What users may say that changes a result."""

    start_ns: int | None = None
    """Wall-clock time at which a capture with only relative times began."""
    communication_patterns: tuple[str, ...] = ()
    """Regular expressions for further kernel names that are communication."""
    find_steps: bool | str = False
    """True to take even a doubtful repetition of kernels as steps, or the name of the host span that begins each."""
    peak_tflops: float | None = None
    """What one device can do at best, in the data type in which the job does most FLOPs."""
    peak_bandwidth: float | None = None
    """The memory bandwidth of one device, in GB/s."""
    no_find_steps: bool = False
    """True to leave a capture with no marks as one step, however plainly its kernels repeat."""


@dataclass(frozen=True)
class Source:
    """A kind of input."""

    name: str
    description: str
    """What is looked for, to tell users when nothing is found."""
    inputs: Callable[[Path], list[Path]]
    """The files that would be read from this file or folder; none if it is not of this kind. Must be quick."""
    parsers: Callable[[Path, ParseOptions], Sequence[Parser]]
