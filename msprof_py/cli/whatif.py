from typing import Annotated

import typer

from msprof_py.cli import terminal
from msprof_py.cli.arguments import JobOption, JsonOption, RanksOption, StepsOption, Target, WindowOption
from msprof_py.errors import UsageError


def command(
    target: Target,
    scale: Annotated[
        list[str] | None,
        typer.Option(metavar="REGEX=FACTOR", help="Multiply the durations of the kernels whose names match."),
    ] = None,
    no_host: Annotated[bool, typer.Option("--no-host", help="Make the host infinitely fast.")] = False,
    network: Annotated[
        float | None, typer.Option(metavar="FACTOR", help="Multiply the durations of transfers: 0.5 is twice as fast.")
    ] = None,
    mend_rank: Annotated[list[str] | None, typer.Option(metavar="N", help="Make a rank as fast as its peers.")] = None,
    balance: Annotated[bool, typer.Option("--balance", help="Spread the work evenly over ranks and stages.")] = False,
    steps: StepsOption = None,
    ranks: RanksOption = None,
    window: WindowOption = None,
    job: JobOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict the step time after a change, and what would limit it then.

    \b
    Examples:
      msprof-py whatif ./PROF_xxx --scale 'MatMul=0.5' --no-host
      msprof-py whatif ./dumps --mend-rank 3 --network 0.5 --json
    """
    from msprof_py.answers.replay import whatif

    prediction = whatif(
        target,
        scale=[_pattern_and_factor(text) for text in scale or ()],
        no_host=no_host,
        network=network,
        mend_ranks=",".join(mend_rank) if mend_rank else None,
        balance=balance,
        steps=steps,
        ranks=ranks,
        window=window,
        job=job,
    )
    terminal.answer(prediction, as_json)


def _pattern_and_factor(text: str) -> tuple[str, float]:
    try:
        pattern, factor = text.rsplit("=", 1)
        return pattern, float(factor)
    except ValueError:
        raise UsageError(f"--scale takes REGEX=FACTOR, such as MatMul=0.5 to halve the time, not {text!r}.") from None
