"""Wrappers that put a scope around the work of a function, whichever way that function does its work."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

from msprof_py.recorder import callbacks

ScopeFor = Callable[[tuple[Any, ...], dict[str, Any]], AbstractContextManager[None]]


def wrap(function: Callable[..., Any], scope_for: ScopeFor) -> Callable[..., Any]:
    """A generator gets a scope each time it is resumed, so that its consumer's time is not counted."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(wrap(function.__func__, scope_for))

    def call(*args: Any, **kwargs: Any) -> Any:
        if not callbacks.watched:
            return function(*args, **kwargs)
        with scope_for(args, kwargs):
            return function(*args, **kwargs)

    async def wait(*args: Any, **kwargs: Any) -> Any:
        with scope_for(args, kwargs):
            return await function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        resume, value = generator.send, None
        while True:
            try:
                with scope_for(args, kwargs):
                    item = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = generator.send, (yield item)
            except GeneratorExit:
                generator.close()
                raise
            except BaseException as error:
                resume, value = generator.throw, error

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        resume, value = generator.asend, None
        while True:
            try:
                with scope_for(args, kwargs):
                    item = await resume(value)
            except StopAsyncIteration:
                return
            try:
                resume, value = generator.asend, (yield item)
            except GeneratorExit:
                await generator.aclose()
                raise
            except BaseException as error:
                resume, value = generator.athrow, error

    wrappers: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
        (inspect.iscoroutinefunction, wait),
        (inspect.isgeneratorfunction, generate),
        (inspect.isasyncgenfunction, generate_async),
    ]
    return functools.wraps(function)(next((wrapper for fits, wrapper in wrappers if fits(function)), call))
