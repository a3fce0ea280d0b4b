"""A streamed reply, whose turn is stored when it ends or is stopped."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterable
from typing import Any, TypeVar

from mosaic.basics.flows import Io, awaiting, blocking, finish

T = TypeVar("T")
StoreReply = Callable[[Io, list[T]], Coroutine[Any, Any, None]]


def stored_at_end(
    stream: Iterable[T], store: StoreReply[T], *, keep_stopped: bool = True, store_stopped: StoreReply[T] | None = None
) -> Generator[T, None, None]:
    """Pass a stream on, and store its turn when it ends.

    Args:
        stream: The reply's chunks.
        store: A flow that is given an `Io` and the list of chunks, and commits the turn.
        keep_stopped: Whether to store the chunks so far if the reader closes the stream early.
        store_stopped: The flow that stores a stopped stream, if that is not `store`.

    Yields:
        Each chunk, as it comes. If the stream raises, the error passes through and nothing is stored.
    """
    chunks = []
    try:
        for chunk in stream:
            chunks.append(chunk)
            yield chunk
    except GeneratorExit:
        if keep_stopped:
            finish((store_stopped or store)(blocking, chunks))
        raise
    finish(store(blocking, chunks))


async def astored_at_end(
    stream: AsyncIterable[T],
    store: StoreReply[T],
    *,
    keep_stopped: bool = True,
    store_stopped: StoreReply[T] | None = None,
) -> AsyncGenerator[T, None]:
    """Pass an async stream on, and store its turn when it ends.

    Args:
        stream: The reply's chunks.
        store: A flow that is given an `Io` and the list of chunks, and commits the turn.
        keep_stopped: Whether to store the chunks so far if the reader closes the stream early or is cancelled.
        store_stopped: The flow that stores a stopped stream, if that is not `store`. Only this flow is called for a
            stream that is stopped before its first chunk.

    Yields:
        Each chunk, as it comes. If the stream raises, the error passes through and nothing is stored.
    """
    chunks: list[T] = []

    async def keep() -> None:
        if keep_stopped and (chunks or store_stopped):
            await (store_stopped or store)(awaiting, chunks)

    async with WhenStopped(keep):
        async for chunk in stream:
            chunks.append(chunk)
            yield chunk
    await store(awaiting, chunks)


class WhenStopped:
    """An `async with` block that awaits `keep()` if its task is cancelled, or its generator is closed."""

    def __init__(self, keep: Callable[[], Coroutine[Any, Any, object]]) -> None:
        self._keep = keep

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, GeneratorExit | asyncio.CancelledError):
            await asyncio.shield(self._keep())  # a server goes on cancelling a request whose client has left
