"""Writing a flow once for sync and async callers.

A flow is a coroutine that awaits nothing but `io(function, async_function, *arguments)`. Await it with `awaiting`, or
give it `blocking` and pass it to `finish`, which needs no event loop.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar, cast

T = TypeVar("T")


class Io(Protocol):
    async def __call__(self, call: Callable[..., T], acall: Callable[..., Awaitable[T]], /, *arguments: Any) -> T: ...


async def blocking(call: Callable[..., T], acall: object, /, *arguments: Any) -> T:
    return call(*arguments)


async def awaiting(call: object, acall: Callable[..., Awaitable[T]], /, *arguments: Any) -> T:
    return await acall(*arguments)


def finish(flow: Coroutine[Any, Any, T]) -> T:
    try:
        flow.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("A blocking flow awaited something other than its `io`.")


def in_thread(function: Callable[..., T]) -> Callable[..., Awaitable[T]]:
    """The async form of a function that blocks."""
    import asyncio

    return lambda *arguments: asyncio.to_thread(function, *arguments)
