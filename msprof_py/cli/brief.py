"""What `parse` and `batch` show of the result that they have written."""

from pathlib import Path

from msprof_py.analyses.summary import summary_of
from msprof_py.analyses.summary.page import brief
from msprof_py.cli import terminal
from msprof_py.results import Result
from msprof_py.vocabulary.selection import Selection


def after_parse(database: Path) -> None:
    """The step and the top tables, with the warnings on stderr. No rule runs, so that parsing stays quick."""
    with Result(database, Selection()) as result:
        summary = summary_of(result, 5, "figures")
    terminal.show(brief(summary))
    terminal.say("", f"Wrote {database}. For what to change, run `msprof-py advise`.")
    for note in summary.jobs[0].diagnostics:
        if note.severity == "warning":
            terminal.complain(str(note))


def after_batch(database: Path) -> None:
    """The jobs, and of the worst ones the step and the findings that need no replay."""
    with Result(database, Selection()) as result:
        terminal.show(brief(summary_of(result, 3, "glance")))
