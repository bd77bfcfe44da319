"""HTML files that open offline: the report, and any other page."""

from pathlib import Path

from msprof_py import results
from msprof_py.exporters.destination import check_destination
from msprof_py.exporters.report import report_page
from msprof_py.present.document import Document
from msprof_py.present.html import as_page
from msprof_py.store.files import replacing
from msprof_py.vocabulary.ranks import Ranks
from msprof_py.vocabulary.selection import Steps


def report(
    target: results.PathArgument,
    output: results.PathArgument | None = None,
    *,
    steps: Steps = None,
    ranks: Ranks = None,
    window: str | tuple[int, int] | None = None,
    job: int | str | None = None,
) -> Path:
    """Write one HTML file with the findings, charts and tables, and return its path.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        output: The file to write. By default it lies beside the database, with `.html` in place of `.db`.
        steps: Only these steps: 3, "2-5", "2-" or (2, None).
        ranks: Only these ranks: 3, "0,4-7" or a list.
        window: Only this time from the start of the capture: "10ms-25ms", or a pair of nanoseconds.
        job: Only this job of a batch, by its number, its name or its folder.
    """
    with results.open(target, steps=steps, ranks=ranks, window=window, job=job) as result:
        database = result.database
        destination = Path(output) if output else database.with_name(f"{database.name.removesuffix('.db')}.html")
        check_destination(database, destination)  # before the work, so that a refusal is quick
        document = report_page(result)
    return write_page(document, destination)


def write_page(document: Document, output: results.PathArgument, *databases: results.PathArgument) -> Path:
    """Write the whole file or nothing. It never takes the place of the `databases`, or of their inputs."""
    for database in databases:
        check_destination(database, Path(output))
    page = as_page(document)
    with replacing(Path(output)) as draft:
        draft.write_text(page, "utf-8")
    return Path(output)
