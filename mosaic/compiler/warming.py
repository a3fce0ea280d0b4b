"""Keeping the slow part of a first request off the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from mosaic.chat.state import ChatState
from mosaic.compiler.history.earlier_lines import EarlierLines
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.request import Request
from mosaic.counting.meter import is_loaded

_QUICK_MESSAGES, _QUICK_CHARACTERS = 100, 100_000  # about ten milliseconds


async def warm_up(state: ChatState, model: str | None, request: Callable[[], Request]) -> None:
    """`request` may need the model's vocabulary too."""
    history, start = state.messages, state.cache.compiled_to
    is_quick = history.end - start < _QUICK_MESSAGES and is_loaded(model)
    if not (is_quick and sum([len(message.content) for message in history.since(start)]) < _QUICK_CHARACTERS):
        await asyncio.to_thread(lambda: _work(state, request()))


def _work(state: ChatState, request: Request) -> None:
    with state.cache.lock:
        inputs = Inputs(state, request)
        if request.options.recall and inputs.transcript.totals[-1] > inputs.budget:
            from mosaic.compiler.history.recall import index_of

            index_of(inputs.transcript)
            EarlierLines.of(inputs.transcript, len(inputs.transcript.entries))
        state.cache.compiled_to = state.messages.end
