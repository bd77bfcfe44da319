"""How often the gate is wrong, on made-up series whose truth is known."""

import random
from typing import NamedTuple

from msprof_py.history.levels import LEAST_JOBS, judge

_NIGHTS, _FIRST_SLOW = 14, 9


class Rates(NamedTuple):
    false_alarms: float
    """The share of nights that fail where nothing has changed."""
    caught_at_once: float
    caught_in_three: float
    """The share of regressions that fail the gate on one of their first three nights."""


def gate_rates(noise: float, *, limit: float = 0.05, regression: float = 0.08, series: int = 400) -> Rates:
    """Two weeks of nights with normal noise, once as they are and once slower from the tenth night on."""

    def fails(times: list[int]) -> bool:
        found = judge(times)
        return found.verdict == "slower" and times[-1] > (1 + limit) * found.baseline_ns

    chance, alarms, at_once, in_three = random.Random(1), [], 0, 0
    for _ in range(series):
        times = [round(chance.gauss(1e8, 1e8 * noise)) for _ in range(_NIGHTS)]
        alarms += [fails(times[:end]) for end in range(LEAST_JOBS, _NIGHTS + 1)]
        slower = times[:_FIRST_SLOW] + [round(time * (1 + regression)) for time in times[_FIRST_SLOW:]]
        caught = [fails(slower[: _FIRST_SLOW + nights]) for nights in (1, 2, 3)]
        at_once, in_three = at_once + caught[0], in_three + any(caught)
    return Rates(sum(alarms) / len(alarms), at_once / series, in_three / series)


if __name__ == "__main__":
    for share in (0.005, 0.01, 0.02, 0.03, 0.05):
        print(f"noise {share:.1%}:", *(f"{name} {rate:.2%}" for name, rate in gate_rates(share)._asdict().items()))
