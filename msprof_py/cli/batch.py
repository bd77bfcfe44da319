from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import msprof_py
from msprof_py.cli import terminal
from msprof_py.cli.arguments import CommunicationOption, ForceOption, JsonOption, WorkersOption

if TYPE_CHECKING:
    from msprof_py.scheduling.record import BatchResult

_SOME_FAILED = 3


def command(
    root: Annotated[Path, typer.Option("--root", "-r", metavar="R", help="A folder with projects at any depth.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write all databases here, and nothing under R."),
    ] = None,
    workers: WorkersOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Parse on this Dask cluster: an address or a scheduler file.")
    ] = None,
    settle: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="Leave projects that changed this recently for the next run."),
    ] = 0,
    ranks: Annotated[str | None, typer.Option("--ranks", metavar="LIST", help="Only these ranks: 0,4-7.")] = None,
    job_depth: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="A job is all that lies under a folder N levels below R. [default: the projects in one folder]",
        ),
    ] = None,
    force: ForceOption = False,
    communication: CommunicationOption = None,
    as_json: JsonOption = False,
) -> None:
    """Parse every new or changed project under a folder, and compare the ranks in cluster.db.

    Exits with 3 if some projects failed; the others are analysed all the same.

    \b
    Examples:
      msprof-py batch --root ./dumps
      msprof-py batch --root /data/dumps --output /data/results --settle 300 --json
      msprof-py batch --root ./job_with_a_folder_per_node --job-depth 0
    """
    result = msprof_py.batch(
        root,
        output,
        workers=workers,
        scheduler=scheduler,
        settle=settle,
        ranks=ranks,
        job_depth=job_depth,
        force=force,
        communication_patterns=communication or (),
        progress=True,
    )
    if as_json:
        terminal.say_json(result)
    else:
        terminal.say(*_describe(result, job_depth))
    _complain(result)
    if result.failed:
        raise typer.Exit(_SOME_FAILED)


def _describe(result: "BatchResult", job_depth: int | None) -> list[str]:
    from msprof_py.analysis.cluster_summary import ClusterSummary
    from msprof_py.cli.cluster_text import brief
    from msprof_py.scheduling.record import describe_skipped
    from msprof_py.units import counted

    counts = {"parsed": result.parsed, "unchanged": result.unchanged, "left for the next run": result.deferred}
    outcomes = ", ".join(f"{count:,} {what}" for what, count in {**counts, "failed": result.failed}.items() if count)
    summary = msprof_py.summary(result.database, top=3)
    assert isinstance(summary, ClusterSummary)
    lines = [
        f"{counted(len(result.projects), 'project')}: {outcomes}.",
        *describe_skipped(result.skipped),
        *brief(summary),
        "",
    ]
    if job_depth is None and sum(job.missing_ranks is not None for job in result.jobs) > 1:
        lines.append("Several jobs lack ranks. If they are one job with a folder for each node, use --job-depth.")
    return [*lines, f"The results are in {result.database}. See them with `msprof-py summary`."]


def _complain(result: "BatchResult") -> None:
    from msprof_py.cli.cluster_text import note_text

    for note in result.diagnostics:
        if note.severity == "warning":
            terminal.complain(
                note_text(note) + (f" (job {note.job_id})" if len(result.jobs) > 1 and note.job_id else "")
            )
    for project in result.projects:
        if project.message:
            terminal.complain(f"{project.outcome}: {project.message}")
