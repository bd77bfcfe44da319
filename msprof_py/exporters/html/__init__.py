"""The report: one HTML file that opens offline."""

from pathlib import Path

from msprof_py.analysis.results import PathArgument, is_cluster, locate, open_result
from msprof_py.exporters.destination import check_destination
from msprof_py.exporters.html.cluster import cluster_page
from msprof_py.exporters.html.project import project_page
from msprof_py.files import replacing
from msprof_py.selection import StepRange, Steps


def report(target: PathArgument, output: PathArgument | None = None, *, steps: Steps = None) -> Path:
    """Write the report of a project or a cluster, by default beside its database, and return its path."""
    database, chosen = locate(target), StepRange.parse(steps)
    destination = Path(output) if output else database.with_name(f"{database.name.removesuffix('.db')}.html")
    check_destination(database, destination)
    with open_result(database) as view:
        page = (cluster_page if is_cluster(database) else project_page)(view, database, chosen)
    with replacing(destination) as draft:
        draft.write_text(page, "utf-8", errors="replace")
    return destination
