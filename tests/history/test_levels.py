"""The gate on many seeded series. `python -m tests.history.rates` prints its rates."""

import random

import pytest

from msprof_py.arrays import robust_spread
from msprof_py.history.levels import judge, levels
from msprof_py.history.noise import between_samples, by_order
from tests.history.rates import gate_rates


@pytest.mark.parametrize(
    ("noise", "false_alarms", "first_night", "three_nights"), [(0.01, 0.001, 0.98, 1), (0.02, 0.015, 0.6, 0.9)]
)
def test_the_gate_is_seldom_wrong(noise, false_alarms, first_night, three_nights):
    rates = gate_rates(noise, series=60)
    assert rates.false_alarms <= false_alarms
    assert rates.caught_at_once >= first_night and rates.caught_in_three >= three_nights


def test_noise_alone_holds_the_gate_back_where_the_limit_does_not():
    assert gate_rates(0.05, limit=0, series=60).false_alarms < 0.04


def test_a_regression_does_not_become_its_own_baseline_for_a_week():
    verdicts = [judge([1000] * 5 + [1080] * nights).verdict for nights in range(1, 10)]
    assert verdicts == ["slower"] * 7 + ["unchanged"] * 2


def test_a_regression_that_is_half_mended_is_still_one():
    assert [judge([1000] * 6 + [1300] * 3 + [time]).verdict for time in (1150, 1000)] == ["slower", "unchanged"]


def test_an_improvement_becomes_the_baseline_once_it_lasts():
    assert judge([1000] * 9 + [900, 1000]).verdict == "unchanged"
    assert judge([1000] * 9 + [900] * 3 + [1000]).verdict == "slower"


def test_a_freak_night_neither_makes_a_level_nor_hides_a_regression():
    times = [1000, 1004, 3000, 997, 1001, 2000, 2000, 999, 1003]
    assert levels(times) == [[0, 1, 3, 4, 7, 8]]
    assert judge([*times, 1080]).verdict == "slower"


def test_a_change_that_was_taken_back_gives_three_levels():
    assert [level[0] for level in levels([1000] * 6 + [1100] * 4 + [1000] * 6)] == [0, 6, 10]


def test_steps_that_take_no_time_are_judged_too():
    assert judge([0] * 6).verdict == "unchanged"


@pytest.mark.parametrize("steps", [3, 6, 30])
def test_two_runs_of_one_program_seldom_differ_by_more_than_the_noise(steps):
    chance, alarms = random.Random(steps), 0
    for _ in range(500):
        a, b = (sorted(round(chance.gauss(1e6, 5e4)) for _ in range(steps)) for _ in "ab")
        noise = between_samples((robust_spread(a), steps), (robust_spread(b), steps), by_order(a, b))
        alarms += b[steps // 2] + b[(steps - 1) // 2] - a[steps // 2] - a[(steps - 1) // 2] > 2 * noise
    assert alarms / 500 < (0.06 if steps == 3 else 0.015)
