"""Reading results: `open(path)` gives jobs, their ranks and their devices. A project is a job of one rank."""

from msprof_py.results.locate import PathArgument
from msprof_py.results.model import Device, Job, Rank
from msprof_py.results.result import Result, open

__all__ = ["Device", "Job", "PathArgument", "Rank", "Result", "open"]
