"""Calling users' summarizers and embedders.

Each call runs in a new `contextvars.Context`. Frameworks find their callbacks there, so this keeps a summarizer's
tokens out of the user's stream, and keeps a summarizer that uses Mosaic out of the user's turn. An adapter puts back
what is safe, such as the callbacks that count usage.
"""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context
from typing import Any

from mosaic.basics.flows import Io
from mosaic.values.messages import Message
from mosaic.values.text import encodable, rough_tokens

_LEAST_WINDOW = 2048
_logger = logging.getLogger("mosaic.prepare")
_context_fillers: list[Callable[[Context], None]] = []


def on_side_call(carry: Callable[[Context], None]) -> Callable[[Context], None]:
    """Register a function that copies what is safe into the new context of each call to a summarizer or embedder.

    Args:
        carry: It gets the new, empty `contextvars.Context`, and runs in the caller's own context.

    Returns:
        `carry` itself, so that this works as a decorator.
    """
    _context_fillers.append(carry)
    return carry


async def call_model(io: Io, model: Any, method: str | None, argument: Any) -> Any:
    """Call a function, or a model's method. Both frameworks name a method's async form with a leading `a`."""
    argument = encodable(argument)
    function = getattr(model, method) if method else model
    fresh = Context()
    for carry in _context_fillers:
        carry(fresh)

    async def in_task() -> Any:
        if method and hasattr(model, f"a{method}"):
            result = getattr(model, f"a{method}")(argument)
        else:
            result = await asyncio.to_thread(function, argument)
        if inspect.isawaitable(result):
            return await result
        return result

    def in_place() -> Any:
        result = fresh.run(function, argument)
        if not inspect.iscoroutine(result):
            return result
        with ThreadPoolExecutor(1) as thread:  # this thread may be running a loop already, as in a notebook
            return thread.submit(fresh.run, asyncio.run, result).result()

    return await io(in_place, lambda: asyncio.create_task(in_task(), context=fresh))


async def ask_for_text(io: Io, model: Any, request: str) -> str:
    """The reply of a chat model of either framework, or of a function from text to text."""
    method = next((name for name in ("invoke", "complete") if hasattr(model, name)), None)
    if getattr(model, "num_ctx", 0) is None:  # Ollama would cut it to a few thousand tokens, and say nothing
        needed = 2 * rough_tokens(request) + _LEAST_WINDOW
        model = model.model_copy(update={"num_ctx": 2 ** needed.bit_length()})
    if getattr(model, "track_previous_responses", False):  # OpenAI would add the last caller's request to it
        model = model.model_copy(
            update={"additional_kwargs": {**model.additional_kwargs, "previous_response_id": None}}
        )
    reply = await call_model(io, model, method, request)
    text = reply.content if isinstance(reply, Message) else getattr(reply, "text", reply)
    return str(text).strip() if isinstance(text, str) else ""


@contextmanager
def logging_failure(consequence: str) -> Iterator[None]:
    """Log any error as a warning that names its `consequence`, and go on."""
    try:
        yield
    except Exception as error:
        _logger.warning("%s: %s: %s", consequence, type(error).__name__, error)
