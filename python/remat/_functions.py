"""Puts a function's calls in a region."""

import functools
import inspect
import types
from collections.abc import Callable, Generator
from typing import Any

from ._compiling import is_traced, step_aside
from ._native import Region
from ._options import Options


def own_code(function: Callable[..., Any]) -> None:
    """torch.compile limits how often one code object is compiled, so wrappers must not share theirs."""
    function.__code__ = function.__code__.replace()


def wrap(function: Callable[..., Any], options: Options) -> Callable[..., Any]:
    named = function.func if isinstance(function, functools.partial) else function
    region = Region(options, getattr(named, "__qualname__", type(named).__qualname__))
    kind, site = options.kind, options.site

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            step_aside(kind, site)
            return function(*args, **kwargs)
        with region:
            return function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Any:
        return (yield from _resume_in(region, function(*args, **kwargs)))

    async def wait(*args: Any, **kwargs: Any) -> Any:
        return await _resume_in(region, function(*args, **kwargs))

    if inspect.isasyncgenfunction(function):
        raise TypeError("a region cannot go on an async generator: put it on a function inside")
    wrapper: Callable[..., Any] = call
    if inspect.isgeneratorfunction(function):
        wrapper = generate
    elif inspect.iscoroutinefunction(function):
        wrapper = wait
    own_code(wrapper)
    return functools.update_wrapper(wrapper, function)


@types.coroutine
def _resume_in(region: Region, body: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Runs a generator or a coroutine. What runs while it is suspended is outside the region."""
    resume: Callable[[Any], Any] = body.send
    message: Any = None
    while True:
        try:
            with region:
                item = resume(message)
        except StopIteration as end:
            return end.value
        try:
            resume, message = body.send, (yield item)
        except BaseException as error:  # noqa: BLE001 (it is the body's, even GeneratorExit)
            resume, message = body.throw, error
