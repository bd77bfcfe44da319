import msprof_py
from msprof_py.cli import terminal
from msprof_py.cli.arguments import JobOption, JsonOption, RanksOption, StepsOption, Target, TopOption, WindowOption


def command(
    target: Target,
    steps: StepsOption = None,
    ranks: RanksOption = None,
    window: WindowOption = None,
    job: JobOption = None,
    top: TopOption = 10,
    as_json: JsonOption = False,
) -> None:
    """Say how long a step takes, and where the time went.

    \b
    Examples:
      msprof-py summary ./PROF_xxx
      msprof-py summary ./dumps --steps 2- --json
    """
    summary = msprof_py.summary(target, steps=steps, top=top, ranks=ranks, window=window, job=job, all_jobs=as_json)
    terminal.answer(summary, as_json)
