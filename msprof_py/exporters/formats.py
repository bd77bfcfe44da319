"""The export formats. Each is a module with `export(database, output, options)`, which returns the files written."""

import os
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from msprof_py.analysis.members import members
from msprof_py.analysis.results import PathArgument, is_cluster, locate
from msprof_py.errors import ProfileError, UsageError, cannot_write
from msprof_py.exporters.destination import check_destination, project_of
from msprof_py.exporters.options import ExportOptions
from msprof_py.selection import StepRange, Steps


class Format(NamedTuple):
    module: str
    options: tuple[str, ...] = ()
    takes_clusters: bool = False
    takes_folders: bool = False


FORMATS = {
    "csv": Format("official_csv", takes_folders=True),
    "timeline": Format("timeline", ("steps", "window", "ranks"), takes_clusters=True),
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
    ranks: str | None = None,
    level: str | None = None,
    endpoint: str | None = None,
) -> list[Path]:
    """Write a result in another format, and return the files written."""
    if format not in FORMATS:
        raise UsageError(f"there is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    chosen, options = FORMATS[format], ExportOptions(StepRange.parse(steps), window, ranks, level, endpoint)
    for name, value in vars(options).items():
        if value is not None and name not in chosen.options:
            raise UsageError(f"--{name} does not apply to the format {format}.")
    if output is None and endpoint is None:
        raise UsageError(
            f"say where the export goes, with --output{' or --endpoint' * ('endpoint' in chosen.options)}."
        )
    database, destination = locate(target), None if output is None else Path(output)
    write = import_module(f"{__package__}.{chosen.module}").export
    if destination:
        check_destination(database, destination)
    parts = [(database, destination)]
    if is_cluster(database) and not chosen.takes_clusters:
        parts = _rank_by_rank(database, destination, format)
    return [path for source, place in parts for path in write(source, place, options)]


def _rank_by_rank(cluster: Path, output: Path | None, format: str) -> list[tuple[Path, Path | None]]:
    """A folder for each project, at the path that it has under the cluster's root. A lone project needs none."""
    databases = list(dict.fromkeys(member.database for member in members(cluster)))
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
