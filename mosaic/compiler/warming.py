"""Keeping slow compiling off the event loop."""

from __future__ import annotations

from mosaic.chat.state import ChatState
from mosaic.compiler.history.earlier_lines import EarlierLines
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.request import Request
from mosaic.counting.meter import is_loaded
from mosaic.values.messages import Message, plain_text

_QUICK_SECONDS = 0.01
# This much new text takes about that long.
_QUICK_MESSAGES = 100
_QUICK_CHARACTERS = 100_000


def is_quick(state: ChatState, model: str | None, question: Message | None = None) -> bool:
    """Whether compiling the chat, with a question that is not stored yet, is likely to be quick enough for the loop."""
    history = state.messages
    cache = state.cache
    start = cache.compiled_to
    if question is not None or history.asked >= start:
        start = min(start, cache.compiled_turn_from)  # a turn's steps are indexed only once the turn is over
    if cache.compile_seconds > _QUICK_SECONDS or history.end - start >= _QUICK_MESSAGES or not is_loaded(model):
        return False
    texts = [*map(plain_text, history.since(start)), *(retrieved.chunk.content for retrieved in state.knowledge)]
    if question is not None:
        texts.append(question.content)
    return sum(map(len, texts)) < _QUICK_CHARACTERS


def fill_caches(state: ChatState, request: Request) -> None:
    """Count and index the chat's new messages, as preparing and compiling the request would."""
    with state.cache.lock:
        inputs = Inputs(state, request)
        if request.options.recall and inputs.transcript.totals[-1] > inputs.budget:
            from mosaic.compiler.history.recall import index_of

            index = index_of(inputs.transcript)
            if request.options.embed is not False:
                index.make_vectors()
            EarlierLines.of(inputs.transcript, len(inputs.transcript.entries))
