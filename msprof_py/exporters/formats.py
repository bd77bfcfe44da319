"""The export formats. Each is a module with a function that returns the files written.

Most write one project, with `export(database, output, options)`. One that can show several ranks together has
`export_result(result, output)` instead.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from msprof_py import results
from msprof_py.exporters.destination import check_destination
from msprof_py.exporters.options import ExportOptions
from msprof_py.results.locate import PathArgument, project_of
from msprof_py.vocabulary.errors import ProfileError, UsageError, cannot_write
from msprof_py.vocabulary.ranks import Ranks
from msprof_py.vocabulary.selection import Steps


class Format(NamedTuple):
    module: str
    options: tuple[str, ...] = ()
    takes_results: bool = False
    takes_folders: bool = False


FORMATS = {
    "csv": Format("official_csv", takes_folders=True),
    "timeline": Format("timeline", ("steps", "window"), takes_results=True),
    "msprof-db": Format("msprof_db", takes_folders=True),
    "communication": Format("communication_json", takes_folders=True),
    "otlp": Format("tracing.otlp", ("level", "endpoint")),
    "zipkin": Format("tracing.zipkin", ("level", "endpoint")),
}


def export(
    target: PathArgument,
    format: str,
    output: PathArgument | None = None,
    *,
    steps: Steps = None,
    window: str | None = None,
    ranks: Ranks = None,
    job: int | str | None = None,
    level: str | None = None,
    endpoint: str | None = None,
) -> list[Path]:
    """Write a result in another format, and return the files written.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        format: `csv`, `timeline`, `msprof-db`, `communication`, `otlp` or `zipkin`.
        output: The file to write; a folder for `csv` and `communication`, and for several ranks.
        steps: For `timeline`, only these steps: 3, "2-5", "2-" or (2, None).
        window: For `timeline`, only this time from the start of the capture, such as "10ms-25ms".
        ranks: Only these ranks: 3, "0,4-7" or a list.
        job: Only this job of a batch, by its number, its name or its folder.
        level: For `otlp` and `zipkin`, the deepest layer: `model`, `framework`, `library` or `hardware`.
        endpoint: For `otlp` and `zipkin`, the URL to send the spans to.
    """
    if format not in FORMATS:
        raise UsageError(f"there is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    chosen = FORMATS[format]
    for name, value in {"steps": steps, "window": window, "level": level, "endpoint": endpoint}.items():
        if value is not None and name not in chosen.options:
            raise UsageError(f"--{name} does not apply to the format {format}.")
    if output is None and endpoint is None:
        raise UsageError(
            f"say where the export goes, with --output{' or --endpoint' * ('endpoint' in chosen.options)}."
        )
    module, destination = import_module(f"{__package__}.{chosen.module}"), None if output is None else Path(output)
    with results.open(target, steps=steps, ranks=ranks, window=window, job=job) as result:
        if destination:
            check_destination(result, destination)
        if chosen.takes_results:
            return list(module.export_result(result, destination))
        parts, options = _rank_by_rank(result, destination, format), ExportOptions(level, endpoint)
    return [path for source, place in parts for path in module.export(source, place, options)]


def _rank_by_rank(result: results.Result, output: Path | None, format: str) -> list[tuple[Path, Path | None]]:
    """A folder for each project, at the path that it has under the cluster's root. A lone project needs none."""
    databases, cluster = result.databases, result.database
    if len(databases) == 1:
        return [(databases[0], output)]
    if output is None or not FORMATS[format].takes_folders:
        raise UsageError(f"{cluster}: the format {format} holds one rank. Name one, such as {databases[0]}.")
    parts: list[tuple[Path, Path | None]] = []
    for database in databases:
        project = Path(os.path.relpath(project_of(database), cluster.parent))
        if ".." in project.parts:
            raise ProfileError(f"{cluster}: names {database}, which lies outside its folder. Run `batch` again.")
        try:
            (output / project).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise cannot_write(output / project, error.strerror) from error
        parts.append((database, output / project))
    return parts
