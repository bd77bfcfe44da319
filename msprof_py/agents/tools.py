"""The tools: one for each analysis, made from its declaration, and a few for SQL and parsing."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import islice
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

import msprof_py
from msprof_py import analyses
from msprof_py.agents.fitting import MOST_CHARACTERS
from msprof_py.analyses._declare import option_of
from msprof_py.results.sql import distinct_names, streaming_query
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.options import JobOption, Option, RanksOption, Target

_MOST_ROWS, _MOST_SECONDS = 10_000, 60
_LIMIT = Annotated[int, msgspec.Meta(ge=2000, description="A longer answer is cut to this many characters.")]
FindSteps = Annotated[
    bool | str | None,
    Option(
        "True takes even two repeats of the kernels for steps, false none. A name starts one at each such host span."
    ),
]


@dataclass(frozen=True)
class Tool:
    function: Callable[..., object]
    description: str
    reads_only: bool = True
    """Such a tool may still parse a profile that has no database yet, as its command would."""

    @cached_property
    def arguments(self) -> type[msgspec.Struct]:
        """The function's own, without those that name a file to write."""
        fields: list[Any] = []
        for parameter in inspect.signature(self.function).parameters.values():
            option = option_of(parameter)
            if parameter.kind != parameter.VAR_POSITIONAL and not option.writes:
                meaning = msgspec.Meta(description=f"{option.meaning} {option.in_python}".strip())
                kind = Annotated[_in_json(get_args(parameter.annotation)[0]), meaning]  # type: ignore[valid-type]
                fields.append((parameter.name, kind, *[parameter.default] * (parameter.default is not parameter.empty)))
        fields.append(("max_characters", _LIMIT, MOST_CHARACTERS))
        return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)

    def schema(self) -> dict[str, Any]:
        _, components = msgspec.json.schema_components([self.arguments])
        return dict(components["Arguments"])

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        try:
            arguments = msgspec.structs.asdict(msgspec.convert(given, self.arguments))
        except msgspec.ValidationError as error:
            raise UsageError(f"{error}. The arguments are {', '.join(self.arguments.__struct_fields__)}.") from error
        return {name: tuple(value) if isinstance(value, list) else value for name, value in arguments.items()}


def _in_json(python: Any) -> Any:
    """The nearest type that JSON can carry."""
    origin = get_origin(python) or python
    if origin in (Union, UnionType):
        return reduce(or_, map(_in_json, get_args(python)))
    if python in (bool, int, float, str, NoneType):
        return python
    if issubclass(origin, os.PathLike):
        return str
    if issubclass(origin, Mapping):
        return dict[str, float]
    return list[str | int | None] if issubclass(origin, Iterable) else str


def query(
    target: Target,
    sql: Annotated[str, Option("One SELECT statement. It may use median(x), percentile(x, 95) and stdev(x).")],
    params: Annotated[Iterable[str | int], Option("Values for its ? placeholders.")] = (),
    ranks: RanksOption = None,
    job: JobOption = None,
) -> dict[str, object]:
    """Run read-only SQL (SQLite) on a result, for a minute at most. Look up the names with `tables` first.

    Times are nanoseconds. On a folder of ranks, the ranks' own tables have the further columns job_id and rank_id.
    """
    with streaming_query(target, sql, list(params), ranks=ranks, job=job, seconds=_MOST_SECONDS) as (names, cursor):
        names = distinct_names(names)
        rows = [dict(zip(names, row, strict=True)) for row in islice(cursor, _MOST_ROWS)]
        more = {"more": f"There are over {_MOST_ROWS:,} rows. Add LIMIT and OFFSET."} if next(cursor, None) else {}
    return {"rows": rows, **more}


def tables(
    target: Target,
    name: Annotated[str | None, Option("A table or view, for its columns. Or a word to look for.")] = None,
) -> dict[str, object]:
    """Look up the tables and columns that `query` can read. With no name, list those to start with."""
    if not name:
        first = "SELECT name, meaning FROM help WHERE start_here AND column_name IS NULL"
        others = "SELECT name FROM help WHERE NOT start_here AND column_name IS NULL"
        return {
            "start_here": msprof_py.query(target, first),
            "others": " ".join(row["name"] for row in msprof_py.query(target, others)),
        }
    select = "SELECT name, column_name, meaning FROM help WHERE "
    mentioned = "instr(lower(name || ' ' || ifnull(column_name, '') || ' ' || meaning), lower(?))"
    exact = msprof_py.query(target, f"{select} name = ? COLLATE NOCASE", [name])
    return {"rows": exact or msprof_py.query(target, select + mentioned, [name])}


def parse(
    project: Annotated[str, Option("One profile: a folder, a file or an archive.")], find_steps: FindSteps = None
) -> object:
    """Parse one profile into a database beside it. The other tools do this by themselves, with the defaults."""
    return {"database": msprof_py.parse(project, find_steps=find_steps, progress=True).database}


def batch(root: Annotated[str, Option("A folder with profiles at any depth.")], find_steps: FindSteps = None) -> object:
    """Parse what is new under a folder, compare the ranks of each job, and add the jobs to the history for `trend`."""
    return msprof_py.batch(root, find_steps=find_steps, progress=True)


@cache
def all_tools() -> dict[str, Tool]:
    declared = {each.name: Tool(each.function, each.description) for each in analyses.load_all()}
    own: dict[Callable[..., object], bool] = {query: True, tables: True, parse: False, batch: False}
    return declared | {
        function.__name__: Tool(function, inspect.getdoc(function) or "", reads_only)
        for function, reads_only in own.items()
    }
