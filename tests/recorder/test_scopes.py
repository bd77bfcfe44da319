import asyncio
import inspect
import subprocess
import sys
import threading

import pytest

from msprof_py import recorder
from msprof_py.recorder import record_function


def names(scopes):
    return [scope.name for scope in scopes]


def test_only_the_standard_library_is_imported():
    program = """
import sys
before = set(sys.modules)
from msprof_py import recorder
import msprof_py.recorder.onnx_runtime, msprof_py.recorder.onnxifi
print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{'msprof_py'}\n"


def test_a_scope_carries_what_it_was_given(ended):
    recorder.set_default_node_id(3)
    with record_function("outer"), record_function("inner", kind="backward", sequence_number=7, node_id=0):
        pass
    inner, outer = ended
    assert (inner.name, inner.kind, inner.sequence_number, inner.node_id) == ("inner", "backward", 7, 0)
    assert (outer.kind, outer.sequence_number, outer.node_id) == ("user", None, 3)
    assert outer.start_ns <= inner.start_ns <= inner.end_ns <= outer.end_ns
    assert inner.id != outer.id


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_exceptions_pass_through_and_the_scope_ends(ended, error):
    with pytest.raises(error), record_function("failing"):
        raise error
    assert names(ended) == ["failing"]


def test_thread_ids_are_never_reused(ended):
    for _ in range(20):
        thread = threading.Thread(target=record_function("work")(lambda: None))
        thread.start()
        thread.join()
    assert len({scope.thread_id for scope in ended}) == 20


def test_a_function_decorated_while_idle_is_recorded_later():
    @record_function("factorial")
    def factorial(n, scale=1):
        """Its docstring."""
        return n * factorial(n - 1) if n else scale

    seen = []
    recorder.add_callback(lambda scope: seen.append(scope.inputs), needs_inputs=True)
    assert factorial(2, scale=1) == 2
    assert seen == [(2, 1), (1,), (0,)]
    assert (factorial.__name__, factorial.__doc__) == ("factorial", "Its docstring.")


def test_methods_of_every_sort_are_decorated(ended):
    class Model:
        @record_function("static")
        @staticmethod
        def static(x):
            return x

        @record_function("bound")
        def bound(self, x):
            return self.static(x)

    assert Model().bound(4) == 4
    assert names(ended) == ["static", "bound"]


def test_a_decorator_without_a_name_says_so():
    with pytest.raises(TypeError, match="needs a name"):
        record_function(len)("abc")


def test_a_coroutine_is_timed_until_it_returns(ended):
    @record_function("nap")
    async def nap():
        await asyncio.sleep(0.02)
        return 5

    assert inspect.iscoroutinefunction(nap)
    assert asyncio.run(nap()) == 5
    assert ended[0].end_ns - ended[0].start_ns > 15e6


def test_a_generator_has_a_scope_for_each_resumption(ended):
    @record_function("load")
    def echo():
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"
        return "done"

    generator = echo()
    assert (next(generator), len(ended)) == (1, 1)
    assert (generator.send("x"), generator.throw(KeyError())) == ("x", "caught")
    with pytest.raises(StopIteration, match="done"):
        next(generator)
    assert len(ended) == 4


def test_an_async_generator_is_closed_with_its_wrapper(ended):
    closed = []

    @record_function("stream")
    async def stream():
        try:
            yield 1
            yield 2
        finally:
            closed.append(True)

    async def consume():
        early = stream()
        await anext(early)
        await early.aclose()
        return [item async for item in stream()]

    assert asyncio.run(consume()) == [1, 2]
    assert (len(closed), len(ended)) == (2, 4)


def test_one_object_may_be_entered_again_and_shared_by_tasks(ended):
    shared = record_function("shared")
    with shared, shared:
        pass
    assert ended[0].start_ns > ended[1].start_ns

    async def nap(seconds):
        with shared:
            await asyncio.sleep(seconds)

    async def both():
        await asyncio.gather(nap(0), nap(0.01))

    asyncio.run(both())
    assert ended[2].start_ns < ended[3].start_ns


def test_a_shared_object_keeps_its_pairs_under_sampling():
    shared, here = record_function("shared"), None
    pairs = []
    recorder.add_callback(lambda _: here, lambda _, there: pairs.append((there, here)), sample_rate=0.3, seed=0)

    async def descend(task, depth):
        nonlocal here
        here = (task, depth)
        with shared:
            await (descend(task, depth - 1) if depth else asyncio.sleep(0))
            here = (task, depth)

    async def many():
        await asyncio.gather(*(descend(task, 3) for task in range(50)))

    asyncio.run(many())
    assert len(pairs) > 30 and all(start == end for start, end in pairs)


def test_a_scope_may_end_on_another_thread(ended):
    scope = record_function("handed over")
    scope.__enter__()
    thread = threading.Thread(target=scope.__exit__, args=(None, None, None))
    thread.start()
    thread.join()
    assert names(ended) == ["handed over"]
