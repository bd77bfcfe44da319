"""The viewer's pages: the timeline, the box for SQL, and the document of each analysis."""

from functools import cache
from itertools import islice
from pathlib import Path

from markupsafe import Markup

from msprof_py import analyses
from msprof_py.present.document import Document, Format, Section, Table, Text
from msprof_py.present.html import Application, as_page, environment
from msprof_py.results.sql import distinct_names, streaming_query
from msprof_py.units import counted
from msprof_py.viewer.session import Session

OWN = ("timeline", "sql")
_STATIC = Path(__file__).parent / "static"
_MOST_ROWS, _MOST_SECONDS = 1000, 10


@cache
def names() -> list[str]:
    """`whatif` needs a change to try, so it is asked from a selection on the timeline."""
    answers = [each.name for each in analyses.load_all() if each.of_result and each.name != "whatif"]
    return ["timeline", *sorted(answers, key=lambda name: name != "summary"), "report", "sql"]


def page(name: str, document: Document, session: Session, job: int, token: str) -> str:
    head = (
        environment(_STATIC)
        .get_template("viewer.html")
        .render(
            page=name,
            pages=names(),
            session=session,
            job=job,
            token=token,
            limits={"rows": _MOST_ROWS, "seconds": _MOST_SECONDS},
        )
    )
    return as_page(document, Application(Markup(head), _STATIC / "viewer.js"))


def answer(session: Session, sql: str) -> Section:
    with streaming_query(session.database, sql, job=session.chosen_job, seconds=_MOST_SECONDS) as (titles, cursor):
        rows = list(islice(cursor, _MOST_ROWS + 1))
    cut = f"These are the first {_MOST_ROWS:,} rows. `msprof-py query` gives them all."
    columns: dict[str, Format] = {
        title: str if all(isinstance(row[at], int | float | None) for row in rows) else None
        for at, title in enumerate(distinct_names(titles))
    }
    note = Text(cut if len(rows) > _MOST_ROWS else f"{counted(len(rows), 'row')}.", quiet=True)
    return Section("rows", "", [note, Table(columns, rows[:_MOST_ROWS])])
