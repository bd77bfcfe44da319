import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from random import Random

import pytest

from msprof_py import recorder
from msprof_py.recorder import record_function


def scope(name="scope", **options):
    with record_function(name, **options):
        pass


def watch(log, label, **options):
    def start(scope):
        log.append(f"{label} start")
        return label

    return recorder.add_callback(start, lambda scope, context: log.append(f"{context} end"), **options)


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_callbacks_run_in_the_order_added_global_first():
    log = []
    watch(log, "local", thread_local=True)
    watch(log, "first")
    watch(log, "second")
    scope()
    assert log == [f"{label} {edge}" for edge in ("start", "end") for label in ("first", "second", "local")]
    log.clear()
    on_another_thread(scope)
    assert log == ["first start", "second start", "first end", "second end"]


def test_groups_are_asked_about_and_cleared():
    def present():
        return [recorder.has_callbacks(thread_local=group) for group in (None, False, True)]

    assert present() == [False, False, False]
    recorder.add_callback(thread_local=True)
    assert (present(), on_another_thread(present)) == ([True, False, True], [False, False, False])
    recorder.add_callback()
    recorder.clear_callbacks(thread_local=True)
    assert present() == [True, True, False]
    recorder.clear_callbacks()
    assert present() == [False, False, False]


def test_changes_within_a_scope_keep_starts_and_ends_paired():
    log = []
    leaving = watch(log, "leaving")
    with record_function("open"):
        recorder.remove_callback(leaving)
        recorder.remove_callback(leaving)
        watch(log, "late")
        recorder.set_enabled(False)
    assert log == ["leaving start", "leaving end"]


def test_a_running_thread_sees_a_new_global_callback():
    log = []
    recorder.add_callback(sample_rate=1e-12)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(scope).result()
        watch(log, "new")
        pool.submit(scope).result()
    assert log == ["new start", "new end"]


def test_filters_decide_who_is_called_and_what_is_gathered():
    gathered, seen = [], []
    recorder.add_callback(lambda scope: seen.append((scope.name, scope.inputs, scope.id is not None)))
    recorder.add_callback(kinds="backward", needs_inputs=True)
    recorder.add_callback(predicate=lambda scope: scope.name == "c", needs_ids=True)
    for name, kind in [("a", "user"), ("b", "backward"), ("c", "function")]:
        scope(name, kind=kind, inputs=lambda name=name: gathered.append(name) or [1])
    assert seen == [("a", None, False), ("b", (1,), False), ("c", None, True)]
    assert gathered == ["b"]


@pytest.mark.parametrize("part", ["start", "end", "predicate"])
def test_a_failing_callback_is_logged_once_and_harms_nobody(part, caplog):
    log = []
    recorder.add_callback(**{part: lambda *_: 1 / 0})
    watch(log, "sound")
    for _ in range(3):
        scope()
    assert log == ["sound start", "sound end"] * 3
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


def test_scopes_inside_a_callback_are_not_observed(ended):
    recorder.add_callback(lambda _: scope("in start"), lambda *_: scope("in end"))
    scope("outer")
    assert [scope.name for scope in ended] == ["outer"]


def test_the_switch_is_per_thread(ended):
    with recorder.set_enabled(False):
        scope("hidden")
        on_another_thread(lambda: scope("other thread"))
        assert not recorder.is_enabled()
    scope("after")
    assert [scope.name for scope in ended] == ["other thread", "after"]


def test_a_threads_state_is_lent_to_another():
    log = []
    handle = watch(log, "mine", thread_local=True)
    lent = recorder.thread_state().applied()(scope)
    with recorder.set_enabled(False):
        silent = recorder.thread_state().applied()(scope)
    with ThreadPoolExecutor(1) as pool:
        for job in (lent, scope, silent, lent):
            pool.submit(job).result()
        recorder.remove_callback(handle)
        pool.submit(lent).result()
    assert log == ["mine start", "mine end"] * 2


def sampled_positions(rates, count, **options):
    hits = [[] for _ in rates]
    for seed, (rate, own) in enumerate(zip(rates, hits, strict=True)):
        recorder.add_callback(lambda s, own=own: own.append(s.sequence_number), sample_rate=rate, seed=seed, **options)
    for position in range(count):
        with record_function("s", None, "user" if position % 2 else "function", position):
            pass
    return hits


def assert_binomial(hits, trials, rate):
    assert abs(hits - trials * rate) <= 4 * math.sqrt(trials * rate * (1 - rate))


@pytest.mark.parametrize(
    ("rates", "count"), [([0.001], 10**6), ([0.0005, 0.002, 0.01], 400_000), ([0.9, 0.5, 0.001, 1, 0], 30_000)]
)
def test_each_callback_gets_the_rate_that_it_asked_for(rates, count):
    for rate, hits in zip(rates, sampled_positions(rates, count), strict=True):
        assert_binomial(len(hits), count, rate)


def test_samples_are_independent_of_each_other_and_of_filters():
    first, second = sampled_positions([0.2, 0.2], 40_000, kinds=["user"])
    assert_binomial(len(first), 20_000, 0.2)
    assert_binomial(len({*first} & {*second}), 20_000, 0.04)
    assert_binomial(sum(after - before == 2 for before, after in pairwise(first)), len(first), 0.2)


def test_the_rate_holds_when_countdowns_are_often_drawn_anew():
    hits = []
    recorder.add_callback(hits.append, sample_rate=0.05, seed=1)
    for _ in range(10_000):
        recorder.set_enabled(True)
        scope()
    assert_binomial(len(hits), 10_000, 0.05)


def test_rare_sampling_draws_once_a_sample(monkeypatch):
    draws, original = [], Random.random
    monkeypatch.setattr(Random, "random", lambda self: draws.append(1) or original(self))
    (hits,) = sampled_positions([0.001], 20_000)
    assert len(draws) == len(hits) + 1


@pytest.mark.parametrize("rate", [-0.1, 1.5, math.nan])
def test_an_impossible_rate_is_refused(rate):
    with pytest.raises(ValueError, match="sample_rate"):
        recorder.add_callback(sample_rate=rate)
