"""Sequences of kernel names with planted steps."""

import numpy as np
import pytest

from msprof_py.arrays import encode
from msprof_py.calculators.common.repetition import NoSteps, find_steps


def model(attention="paged", layers=12, product="gemm"):
    layer = ["norm", product, "rope", attention, product, "norm", product, "silu", product]
    return ["copy", "embed", "cast", *layer * layers, "norm", "head", "softmax", "argmax"]


def found(steps, skip=0, drop=0):
    """The edges that are found and those that were planted, with `skip` and `drop` kernels cut from the two ends."""
    names = np.array([name for step in steps for name in step], object)
    edges = np.cumsum([0, *map(len, steps)])
    times = 10 * np.arange(len(names)) + 500 * np.searchsorted(edges, np.arange(len(names)), "right")
    kept = slice(skip, len(names) - drop)
    result = find_steps(encode(names[kept]), times[kept], np.full(len(names), 8)[kept])
    planted = [edge - skip for edge in edges.tolist() if skip <= edge <= len(names) - drop]
    return result if isinstance(result, NoSteps) else result.tolist(), planted


@pytest.mark.parametrize(
    "steps",
    [
        [model()] * 2,
        [model()] * 50,
        [model("flash"), *[model()] * 5],
        [*[model()] * 5, model("flash", product="large_gemm"), *[model()] * 6],
        [model() + ["zeros"] * 9, *[model()] * 5],
        [model() + ["log"] * (step % 4 == 1) for step in range(12)],
        [model("flash"), *[model()] * 7] * 4,
        [["a", "a", "b", "b", "b"]] * 7,
    ],
    ids=[
        "two",
        "many",
        "prefill first",
        "prefill between",
        "first update",
        "logging",
        "waves of requests",
        "no kernel runs once",
    ],
)
def test_planted_steps_are_found(steps):
    edges, planted = found(steps)
    assert edges == planted


def test_a_capture_may_begin_and_end_anywhere():
    random = np.random.default_rng(1)
    for _ in range(100):
        step = model(layers=int(random.integers(8, 30)))
        skip, drop = random.integers(0, len(step), 2).tolist()
        edges, planted = found([step] * int(random.integers(5, 12)), skip, drop)
        assert edges == planted


@pytest.mark.parametrize("steps", [[model(layers=32)], [model()[:-4]], [[str(name) for name in range(500)]]])
def test_layers_are_not_taken_for_steps(steps):
    assert isinstance(found(steps)[0], NoSteps)


def test_chance_is_not_taken_for_steps():
    random = np.random.default_rng(2)
    for names in (3, 10, 100, 1000):
        for length in (30, 300, 3000):
            assert isinstance(found([random.integers(0, names, length).tolist()])[0], NoSteps)


def test_a_busy_server_is_cut_at_every_step():
    """Prefills come at random, and each batch size has products of its own, some of which run only a few times."""
    random = np.random.default_rng(3)
    for _ in range(20):
        sizes, prefills = random.geometric(0.15, 200).tolist(), (random.random(200) < 0.3).tolist()
        steps = [
            [f"pad{size}", *model("flash" if is_prefill else "paged", product=f"gemm{size // 4}")]
            for size, is_prefill in zip(sizes, prefills, strict=True)
        ]
        edges, planted = found(steps)
        assert set(planted[1:-1]) <= set(edges) <= set(planted)


def test_accumulated_micro_batches_are_one_step():
    edges, planted = found([model() * 4 + ["adam"] * 9] * 5)
    assert edges == planted
