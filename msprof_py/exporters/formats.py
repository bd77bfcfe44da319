"""The export formats. Each is a module with `export(database, output, options)`, which returns the files written."""

from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from msprof_py.analysis.results import PathArgument, is_cluster, locate
from msprof_py.analysis.step_range import StepRange, Steps
from msprof_py.errors import UsageError
from msprof_py.exporters.options import ExportOptions


class Format(NamedTuple):
    module: str
    options: tuple[str, ...] = ()
    takes_clusters: bool = False


FORMATS = {
    "csv": Format("official_csv"),
    "timeline": Format("timeline", ("steps", "window", "ranks"), takes_clusters=True),
    "msprof-db": Format("msprof_db"),
    "communication": Format("communication_json"),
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
    database = locate(target)
    if is_cluster(database) and not chosen.takes_clusters:
        raise UsageError(f"{database}: the format {format} holds one rank. Name one rank's project or database.")
    destination = None if output is None else Path(output)
    if destination:
        check_destination(database, destination)
    written: list[Path] = import_module(f"{__package__}.{chosen.module}").export(database, destination, options)
    return written


def check_destination(database: Path, output: Path) -> None:
    """An output must not replace the result that it is made from, nor the trace file behind that result."""
    trace = database.with_name(database.name.removesuffix(".msprof-py.db"))
    if output.exists() and any(source.exists() and output.samefile(source) for source in (database, trace)):
        raise UsageError(f"{output}: is the input itself. Choose another --output.")
