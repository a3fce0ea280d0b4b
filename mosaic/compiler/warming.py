"""Keeping the slow part of a first request off the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from mosaic.chat.state import ChatState
from mosaic.compiler.history.earlier_lines import EarlierLines
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.request import Request
from mosaic.counting.meter import is_loaded

# This much new text takes about ten milliseconds.
_QUICK_MESSAGES = 100
_QUICK_CHARACTERS = 100_000


async def warm_up(state: ChatState, model: str | None, request: Callable[[], Request]) -> None:
    """Count and index the chat's new messages in a thread, unless that is quick enough for the event loop.

    `request` is a function, since making the request may load the model's vocabulary, which is slow too.
    """
    if not _is_quick(state, model):
        await asyncio.to_thread(lambda: _fill_caches(state, request()))


def _is_quick(state: ChatState, model: str | None) -> bool:
    history = state.messages
    start = state.cache.compiled_to
    if history.end - start >= _QUICK_MESSAGES or not is_loaded(model):
        return False
    return sum([len(message.content) for message in history.since(start)]) < _QUICK_CHARACTERS


def _fill_caches(state: ChatState, request: Request) -> None:
    with state.cache.lock:
        inputs = Inputs(state, request)
        if request.options.recall and inputs.transcript.totals[-1] > inputs.budget:
            from mosaic.compiler.history.recall import index_of

            index_of(inputs.transcript)
            EarlierLines.of(inputs.transcript, len(inputs.transcript.entries))
        state.cache.compiled_to = state.messages.end
