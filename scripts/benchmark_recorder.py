#!/usr/bin/env python3
"""What a scope costs, as a ratio to `contextlib.nullcontext` and, if PyTorch is installed, to its profiler.

Every case is timed in each round, so that a busy machine slows them alike, and the median ratio is shown.
Times are CPU time of the whole process, and include the loop and the writing of the recording.
Needs nothing but the standard library: run it with any Python that has PyTorch.
"""

import argparse
import platform
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from msprof_py import recorder

BASELINE, TORCH = "contextlib.nullcontext", "torch.profiler.record_function, profiled"


def nanoseconds_each(scope, count, setting):
    with setting as finish:
        began = time.process_time_ns()
        for _ in range(count):
            with scope("name"):
                pass
        if finish:
            finish()
        return (time.process_time_ns() - began) / count


@contextmanager
def recording(**options):
    with tempfile.TemporaryDirectory() as folder, recorder.profile(folder, **options) as profile:
        yield profile.flush


@contextmanager
def torch_profiling():
    """PyTorch does most of its work when the profiler stops. That is left out, in its favour."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
        yield None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--scopes", type=int, default=200_000, help="a round; a tenth as many where all are recorded")
    arguments = parser.parse_args()
    many, few = arguments.scopes, max(arguments.scopes // 10, 1)
    cases = {
        BASELINE: (nullcontext, many, nullcontext),
        "idle": (recorder.record_function, many, nullcontext),
        "sampled at 0.1%": (recorder.record_function, many, lambda: recording(sample_rate=0.001)),
        "recorded": (recorder.record_function, few, recording),
    }
    versions = f"Python {platform.python_version()}"
    if find_spec("torch"):
        import torch

        cases[TORCH] = (torch.profiler.record_function, few, torch_profiling)
        versions += f", PyTorch {torch.__version__}"
    rounds = [
        {name: nanoseconds_each(scope, count, setting()) for name, (scope, count, setting) in cases.items()}
        for _ in range(arguments.rounds)
    ]

    def ratio(name, other):
        return statistics.median(times[name] / times[other] for times in rounds)

    print(f"{versions}\n{'':42}{'ns a scope':>11}{'x nullcontext':>15}")
    for name in cases:
        print(f"{name:42}{statistics.median(times[name] for times in rounds):11.0f}{ratio(name, BASELINE):15.2f}")
    if TORCH in cases:
        print(f"A recorded scope is {ratio(TORCH, 'recorded'):.1f} times cheaper than PyTorch's.")
    else:
        print("PyTorch is not installed, so it was not compared.")


if __name__ == "__main__":
    main()
