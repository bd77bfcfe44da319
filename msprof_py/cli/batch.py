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
            help="A job is all that lies under a folder N levels below R. [default: by folder, rank and time]",
        ),
    ] = None,
    force: ForceOption = False,
    communication: CommunicationOption = None,
    find_steps: Annotated[
        bool | None,
        typer.Option(
            "--find-steps/--no-find-steps",
            help="A capture with no marks gets steps where its kernels plainly repeat. Take even two repeats, or none.",
            show_default=False,
        ),
    ] = None,
    step_span: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take each host span of this name as the start of a step.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Parse every new or changed project under a folder, and compare the ranks in cluster.db.

    Exits with 3 if a project failed, a job has no usable rank, or history.db could not be written. The rest is
    analysed all the same.

    \b
    Examples:
      msprof-py batch --root ./dumps
      msprof-py batch --root /data/dumps --output /data/results --settle 300 --json
      msprof-py batch --root ./one_job_in_many_folders --job-depth 0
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
        find_steps=find_steps if step_span is None else step_span,
        progress=True,
    )
    show(result, as_json, job_depth)


def show(result: "BatchResult", as_json: bool = False, job_depth: int | None = None) -> None:
    """Print a run's outcome, with its warnings on stderr, and exit with 3 if projects could not be used."""
    if as_json:
        terminal.say_json(result)
    else:
        _describe(result, job_depth)
    for line in result.complaints():
        terminal.complain(line)
    if not result.is_complete:
        raise typer.Exit(_SOME_FAILED)


def _describe(result: "BatchResult", job_depth: int | None) -> None:
    from msprof_py.cli.brief import after_batch
    from msprof_py.scheduling.record import describe_skipped
    from msprof_py.units import counted

    counts = {"parsed": result.parsed, "unchanged": result.unchanged, "left for the next run": result.deferred}
    outcomes = ", ".join(f"{count:,} {what}" for what, count in {**counts, "failed": result.failed}.items() if count)
    terminal.say(f"{counted(len(result.projects), 'project')}: {outcomes}.", *describe_skipped(result.skipped), "")
    after_batch(Path(result.database))
    terminal.say("")
    if job_depth is None and sum(job.missing_ranks is not None for job in result.jobs) > 1:
        terminal.say("Several jobs lack ranks. If they are one job all the same, say so with --job-depth.")
    terminal.say(f"The results are in {result.database}. For what to change, run `msprof-py advise`.")
