"""`@analysis`: the one declaration from which every face gets a question."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol, TypeVar, cast, get_args

from msprof_py import results
from msprof_py.analyses._answer import Answer
from msprof_py.present.document import Section
from msprof_py.vocabulary.options import JobOption, Option, RanksOption, StepsOption, Target, WindowOption

Returned = TypeVar("Returned", bound=Answer, covariant=True)
ReportSections = Callable[[results.Job], Iterable[Section | None]]


class Function(Protocol[Returned]):
    analysis: "Analysis"

    def __call__(self, *arguments: Any, **options: Any) -> Returned: ...


@dataclass(frozen=True)
class Analysis:
    name: str
    function: Callable[..., Answer]
    """What `msprof_py` offers under that name."""
    of_result: Callable[..., Answer] | None
    """The same for a result that is open already. None if it does not read one result, as `diff` does not."""
    description: str
    examples: tuple[str, ...]
    """The arguments of some command lines."""
    report: ReportSections | bool

    @property
    def command(self) -> str:
        return self.name.replace("_", "-")

    @property
    def record(self) -> Any:
        return inspect.signature(self.function).return_annotation

    @property
    def options(self) -> list[tuple[inspect.Parameter, Option]]:
        """In order. A `*changes` is for Python alone, and is not among them."""
        parameters = inspect.signature(self.function).parameters.values()
        return [(each, option_of(each)) for each in parameters if each.kind != each.VAR_POSITIONAL]

    def report_sections(self, job: results.Job) -> Iterable[Section | None]:
        if callable(self.report):
            return self.report(job)
        if not self.report or not self.of_result:
            return ()
        chapters = self.of_result(job.result.only(job)).document().chapters
        return [section for chapter in chapters for section in chapter.sections]


def analysis(
    *, examples: Iterable[str] = (), report: ReportSections | bool = True
) -> Callable[[Callable[..., Returned]], Function[Returned]]:
    """Declare a function that returns an `Answer`. Its docstring is its help, and each argument has an `Option`.

    If its first argument is a `Result`, callers give a path in its place, and may choose steps, ranks, a window and
    a job.

    Args:
        examples: The arguments of some command lines, for `--help`.
        report: What each job's chapter of the report shows of it: its page, nothing, or what a function gives.
    """

    def declare(body: Callable[..., Returned]) -> Function[Returned]:
        first, *_ = inspect.signature(body).parameters.values()
        reads_a_result = first.annotation is results.Result
        function = _opening_its_target(body) if reads_a_result else body
        description = inspect.getdoc(body) or ""
        function.__doc__ = f"{description}\n\nArgs:\n{_explained(function)}"
        declared = cast(Function[Returned], function)
        declared.analysis = Analysis(
            name=body.__name__,
            function=function,
            of_result=body if reads_a_result else None,
            description=description,
            examples=tuple(examples),
            report=report,
        )
        return declared

    return declare


def option_of(parameter: inspect.Parameter) -> Option:
    for extra in get_args(parameter.annotation):
        if isinstance(extra, Option):
            return extra
    raise TypeError(f"The argument {parameter.name} needs an annotation of the form Annotated[type, Option(...)].")


def _opening_its_target(body: Callable[..., Returned]) -> Callable[..., Returned]:
    def function(
        target: Target,
        *arguments: Any,
        steps: StepsOption = None,
        ranks: RanksOption = None,
        window: WindowOption = None,
        job: JobOption = None,
        **options: Any,
    ) -> Returned:
        with results.open(target, steps=steps, ranks=ranks, window=window, job=job) as result:
            return body(result, *arguments, **options)

    target, *shared = inspect.signature(function).parameters.values()
    selection = [parameter for parameter in shared if parameter.kind == parameter.KEYWORD_ONLY]
    _, *own = inspect.signature(body).parameters.values()
    wraps(body, assigned=("__module__", "__name__", "__qualname__"))(function)
    function.__signature__ = inspect.signature(body).replace(parameters=[target, *own, *selection])  # type: ignore[attr-defined]
    return function


def _explained(function: Callable[..., Answer]) -> str:
    options = {name: option_of(parameter) for name, parameter in inspect.signature(function).parameters.items()}
    return "\n".join(f"    {name}: {option.meaning} {option.in_python}".rstrip() for name, option in options.items())
