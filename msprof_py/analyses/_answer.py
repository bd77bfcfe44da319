"""What every answer can do, and the usual shape of one: a record for each job."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

import msgspec

from msprof_py.present.document import Chapter, Document, Section, Text, section
from msprof_py.results import Job, Result
from msprof_py.results.serving import has_found_steps
from msprof_py.units import duration

_FIELDS_IN_REPR = 5
STEPS_FOUND = "steps found from the repetition of its kernels"


class Answer(msgspec.Struct):
    """Its JSON is its fields. `print` shows it as its command would, and a notebook as a page."""

    def document(self) -> Document:
        raise NotImplementedError

    def failure(self) -> str | None:
        """Why its gate failed, if it did. The command then exits with 4."""
        return None

    def __repr__(self) -> str:
        values = [(name, getattr(self, name)) for name in self.__struct_fields__]
        plain = [f"{name}={value!r}" for name, value in values if isinstance(value, str | int | float)]
        lists = [f"{name}: {len(value):,}" for name, value in values if isinstance(value, list) and value]
        return f"<{type(self).__name__} {', '.join([*plain[:2], *lists][:_FIELDS_IN_REPR])}>"

    # The renderers take time to load, and JSON needs neither.
    def __str__(self) -> str:
        from msprof_py.present.terminal import as_text

        return as_text(self.document())

    def _repr_html_(self) -> str:
        from msprof_py.present.html import as_cell

        return as_cell(self.document())


class JobAnswer(msgspec.Struct, kw_only=True):
    job_id: int
    name: str
    step_ns: int | None
    """The typical step by a stopwatch; None if the job has none of the chosen steps."""
    marked: bool
    """False if the capture has no steps, so that the whole run stands for one."""
    steps_found: bool = False
    """True if the capture marks no steps, and they were found from the repetition of its kernels."""

    @property
    def a_step(self) -> str:
        return "a step" if self.marked else "the run"

    def facts(self) -> list[object]:
        """What stands under the job's title. Those that are empty or false are left out."""
        return [
            self.step_ns is not None and f"{self.a_step} takes {duration(self.step_ns)}",
            self.steps_found and STEPS_FOUND,
        ]

    def sections(self) -> Sequence[Section | None]:
        raise NotImplementedError


class ByJob(Answer, kw_only=True):
    """A subclass declares `jobs`, a list of its own kind of `JobAnswer`. Its page has a chapter for each."""

    database: str
    name: str
    selection: str
    """The chosen steps, ranks and window, in words."""
    out_of_date: str | None = None
    """Set if the input has changed since it was parsed, and could not be parsed again."""
    if TYPE_CHECKING:
        jobs: Sequence[JobAnswer]

    def document(self) -> Document:
        only = self.selection and f"{self.selection} only"
        chapters = [
            Chapter(job_title(self.name, job.job_id, job.name, len(self.jobs)), [*job.facts(), only], job.sections())
            for job in self.jobs
        ]
        return Document(self.name, [*warning(self.out_of_date), *chapters])


class _AboutResult(TypedDict):
    database: str
    name: str
    selection: str
    out_of_date: str | None


class _AboutJob(TypedDict):
    job_id: int
    name: str
    step_ns: int | None
    marked: bool
    steps_found: bool


def about(result: Result) -> _AboutResult:
    """The fields that every `ByJob` has."""
    return {
        "database": str(result.database),
        "name": result.name,
        "selection": str(result.selection),
        "out_of_date": result.out_of_date,
    }


def warning(out_of_date: str | None) -> list[Chapter]:
    """What leads a page whose input has changed."""
    return (
        [Chapter("", sections=[section("out-of-date", "", Text(f"Out of date: {out_of_date}", strong=True))])]
        if out_of_date
        else []
    )


def about_job(job: Job) -> _AboutJob:
    """The fields that every `JobAnswer` has."""
    marked = bool(job.step and job.step.marked)
    return {
        "job_id": job.job_id,
        "name": job.name,
        "step_ns": job.step_ns,
        "marked": marked,
        "steps_found": has_found_steps(job),
    }


def job_title(root: str, job_id: int, name: str, among: int) -> str:
    """A job that lies at the root is stored as `.`, or `.#2`, and goes by the root's name."""
    name = root + name[1:] if name.partition("#")[0] == "." else name
    return f"Job {job_id} ({name})" if among > 1 else name
