from msprof_py.cli import terminal
from msprof_py.cli.arguments import JobOption, JsonOption, RanksOption, StepsOption, Target, WindowOption


def command(
    target: Target,
    steps: StepsOption = None,
    ranks: RanksOption = None,
    window: WindowOption = None,
    job: JobOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the chain of work that sets the length of a step.

    \b
    Examples:
      msprof-py critical-path ./PROF_xxx
      msprof-py critical-path ./dumps --step 12 --json
    """
    from msprof_py.answers.replay import critical_path

    terminal.answer(critical_path(target, steps=steps, ranks=ranks, window=window, job=job), as_json)
