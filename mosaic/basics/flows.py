"""Writing a flow once for sync and async callers.

A flow is a coroutine that awaits nothing but `io(function, async_function, *arguments)`. Await it with `awaiting`, or
give it `blocking` and pass it to `finish`, which needs no event loop.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar, cast

T = TypeVar("T")


class Io(Protocol):
    """How a flow makes a call that has a sync and an async form: either `blocking` or `awaiting`.

    A flow is a coroutine that is written once for both kinds of caller. It takes an `Io`, and awaits nothing but
    `io(call, acall, *arguments)`.
    """

    async def __call__(self, call: Callable[..., T], acall: Callable[..., Awaitable[T]], /, *arguments: Any) -> T: ...


async def blocking(call: Callable[..., T], acall: object, /, *arguments: Any) -> T:
    """The `Io` of a sync caller: make the sync call, and return its result. Run the flow with `finish`.

    Args:
        call: The sync function.
        acall: Its async form, which is not used.
        *arguments: What to pass to `call`.
    """
    return call(*arguments)


async def awaiting(call: object, acall: Callable[..., Awaitable[T]], /, *arguments: Any) -> T:
    """The `Io` of an async caller: await the async call, and return its result.

    Args:
        call: The sync function, which is not used.
        acall: Its async form.
        *arguments: What to pass to `acall`.
    """
    return await acall(*arguments)


def finish(flow: Coroutine[Any, Any, T]) -> T:
    """Run a flow to its end with no event loop, and return its result.

    Args:
        flow: A coroutine that was given `blocking` as its `Io`, and awaits nothing else.

    Raises:
        RuntimeError: The flow awaited something that needs an event loop.
    """
    try:
        flow.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("A blocking flow awaited something other than its `io`.")


def in_thread(function: Callable[..., T]) -> Callable[..., Awaitable[T]]:
    """Make the async form of a function that blocks, which runs it in a thread.

    Args:
        function: The blocking function. Its async form takes the same positional arguments.
    """
    import asyncio

    return lambda *arguments: asyncio.to_thread(function, *arguments)
