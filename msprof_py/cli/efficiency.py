from typing import Annotated

import typer

from msprof_py.cli import terminal
from msprof_py.cli.arguments import JobOption, JsonOption, RanksOption, StepsOption, Target, TopOption, WindowOption


def command(
    target: Target,
    steps: StepsOption = None,
    ranks: RanksOption = None,
    window: WindowOption = None,
    job: JobOption = None,
    top: TopOption = 20,
    peak_tflops: Annotated[
        float | None,
        typer.Option(metavar="TFLOPS", help="Peak of one device, for the data type in which the job does most FLOPs."),
    ] = None,
    peak_bandwidth: Annotated[
        float | None, typer.Option(metavar="GB/S", help="Peak memory bandwidth of one device.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Give the MFU, and say how far each operator and shape is from the chip's limits.

    \b
    Examples:
      msprof-py efficiency ./PROF_xxx
      msprof-py efficiency ./dumps --steps 2- --peak-bandwidth 1600 --top 50 --json
    """
    from msprof_py.answers.efficiency import efficiency

    peaks = {"peak_tflops": peak_tflops, "peak_bandwidth": peak_bandwidth}
    terminal.answer(efficiency(target, steps=steps, ranks=ranks, window=window, job=job, top=top, **peaks), as_json)
