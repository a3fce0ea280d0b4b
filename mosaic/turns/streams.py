"""A streamed reply, whose turn is stored at its end."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterable
from typing import Any, TypeVar

from mosaic.basics.flows import Io, awaiting, blocking, finish

T = TypeVar("T")
StoreReply = Callable[[Io, list[T]], Coroutine[Any, Any, None]]


def stored_at_end(stream: Iterable[T], store: StoreReply[T], *, keep_stopped: bool) -> Generator[T, None, None]:
    """Pass a stream on, and store its turn when it ends.

    Args:
        stream: The reply's chunks.
        store: A flow that is given an `Io` and the list of chunks, and commits the turn.
        keep_stopped: Whether to store the chunks so far if the reader closes the stream early.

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
            finish(store(blocking, chunks))
        raise
    finish(store(blocking, chunks))


async def astored_at_end(
    stream: AsyncIterable[T], store: StoreReply[T], *, keep_stopped: bool
) -> AsyncGenerator[T, None]:
    """Pass an async stream on, and store its turn when it ends.

    Args:
        stream: The reply's chunks.
        store: A flow that is given an `Io` and the list of chunks, and commits the turn.
        keep_stopped: Whether to store the chunks so far if the reader closes the stream early or is cancelled.

    Yields:
        Each chunk, as it comes. If the stream raises, the error passes through and nothing is stored.
    """
    chunks = []
    try:
        async for chunk in stream:
            chunks.append(chunk)
            yield chunk
    except (GeneratorExit, asyncio.CancelledError):
        if keep_stopped and chunks:  # shielded, since a server goes on cancelling a request whose client has left
            await asyncio.shield(store(awaiting, chunks))
        raise
    await store(awaiting, chunks)
