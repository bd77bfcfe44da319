"""Tracks against a list of intervals, looked at one by one."""

from itertools import count

import numpy as np
import pytest

from msprof_py.arrays import Frame
from msprof_py.tracks import lanes, track
from msprof_py.tracks.track import Curve, Name, Track
from msprof_py.vocabulary.selection import Window


def random_track(seed, folder):
    """Bars that nest, overlap, coincide or take no time, added in three slices."""
    chance, files = np.random.default_rng(seed), (folder / str(number) for number in count())
    start = np.sort(chance.integers(0, 100_000, 900))
    rows = Frame(
        start_ns=start, end_ns=start + chance.choice([0, 3, 40, 200, 9000], 900, p=[0.1, 0.4, 0.3, 0.19, 0.01])
    )
    rows.update(id=np.arange(900), name=chance.integers(0, 5, 900))
    made = Track("t", "t", "task", [Name(f"n{at}", "compute") for at in range(5)], files.__next__)
    for low, high in ((0, 30_000), (30_000, 31_000), (31_000, 10**6)):
        part = np.flatnonzero((start >= low) & (start < high))
        made.add(rows.take(chance.permutation(part)))
    return made, rows, chance


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(lanes, "_IN_MEMORY", 100)
    monkeypatch.setattr(lanes, "_SEARCHED_AT_ONCE", 7)


def whole(lane):
    return lane.shown(Window(-1, 10**7), 10**4)


@pytest.mark.parametrize("seed", range(8))
def test_any_viewport_keeps_every_bar_its_time_and_the_long_ones_apart(seed, tmp_path):
    made, rows, chance = random_track(seed, tmp_path)
    assert sorted(np.concatenate([whole(lane).id for lane in made.lanes])) == list(range(900))
    for lane in made.lanes:
        own = rows.take(whole(lane).id)
        assert (np.diff(own.start_ns) >= 0).all() and (np.diff(own.end_ns) >= 0).all()
        for _ in range(20):
            (start, end), bins = np.sort(chance.choice(110_000, 2, replace=False)), int(chance.integers(1, 60))
            seen, shown = own.take((own.end_ns >= start) & (own.start_ns < end)), lane.shown(Window(start, end), bins)
            assert shown.length <= 2 * bins + 4 and shown["count"].sum() == seen.length
            assert shown.busy_ns.sum() == (seen.end_ns - seen.start_ns).sum()
            assert (shown.start_ns[:1] == seen.start_ns[:1]).all() and (shown.end_ns[-1:] == seen.end_ns[-1:]).all()
            is_lone = np.append(seen.start_ns[1:] >= seen.end_ns[:-1], True)[: seen.length] & (seen.start_ns >= start)
            is_long = (seen.end_ns - seen.start_ns > 2 * (end - start) / bins + 2) & is_lone
            assert set(seen.id[is_long]) <= set(shown.id[shown["count"] == 1])


@pytest.mark.parametrize("seed", range(4))
def test_a_search_finds_the_nearest_bar_of_a_name(seed, tmp_path):
    made, rows, chance = random_track(seed, tmp_path)
    assert made.name_counts.tolist() == np.bincount(rows.name).tolist()
    lane = made.lanes[0]
    own = rows.take(whole(lane).id)
    own = own.take(own.name == 2)
    for time_ns in (-5, *chance.integers(0, 100_000, 30), 10**6):
        later, earlier = (lane.next_named(np.arange(5) == 2, time_ns, backwards=back) for back in (False, True))
        assert ([] if later is None else [later["id"]]) == own.id[own.start_ns >= time_ns][:1].tolist()
        assert ([] if earlier is None else [earlier["id"]]) == own.id[own.start_ns < time_ns][-1:].tolist()


def test_calls_lie_under_their_callers_and_the_deepest_lane_takes_the_rest(monkeypatch):
    monkeypatch.setattr(track, "_DEEPEST", 3)
    start, end = np.array([(0, 4), (0, 10), (4, 10), (5, 9), (6, 7), (10, 12)]).T
    made = Track("t", "t", "span", [Name("call", "host")])
    made.add(Frame(start_ns=start, end_ns=end, id=np.arange(6), name=np.zeros(6, int)))
    assert [whole(lane).id.tolist() for lane in made.lanes] == [[1, 5], [0, 2], [3, 4]]


def test_a_thinned_curve_keeps_a_brief_peak_and_its_last_value():
    values = np.where(np.arange(50_000) == 12_345, 10**9, np.arange(50_000))
    curve = Curve("m", "m", "bytes", Frame(time_ns=10 * np.arange(50_000), value=values), is_minor=False)
    drawn = curve.drawing(Window(0, 500_000), 0, 100)
    assert len(drawn.times) <= 202 and (max(drawn.values), drawn.values[-1]) == (10**9, 49_999)
