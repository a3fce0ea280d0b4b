"""Keeping slow compiling off the event loop."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from itertools import accumulate, chain

from mosaic.chat.state import ChatState
from mosaic.compiler.history.earlier_lines import EarlierLines
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.request import Request
from mosaic.counting.meter import is_loaded
from mosaic.values.messages import Message, plain_text
from mosaic.values.text import rough_tokens

_QUICK_SECONDS = 0.01
# This much new text takes about that long.
_QUICK_MESSAGES = 100
_QUICK_CHARACTERS = 100_000
# By a rough count, a chat or notes of this size are sure to be sent whole, with no search.
_SMALL_SHARE = 0.25
_FEW_NOTES_SHARE = 0.05
_FEW_NOTES_TOKENS = 500
_FRAMING_TOKENS = 4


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


def has_vectors() -> bool:
    """Whether this process has read the table of the built-in vectors."""
    module = sys.modules.get("mosaic.search.static_vectors")  # importing it is slow too, as it needs numpy
    return module is not None and module.is_loaded()


def may_need_vectors(state: ChatState, request: Request) -> bool:
    """Whether compiling may search by the built-in vectors. A request that is plainly small does not."""
    options = request.options
    if options.embed is False:
        return False
    if options.select_tools or (options.recall == "user" and state.other_chats):
        return True
    notes = state.memories.current.notes.values() if state.memories else ()
    if _is_over((note.text for note in notes), min(options.usable * _FEW_NOTES_SHARE, _FEW_NOTES_TOKENS)):
        return True
    texts: Iterable[str] = map(str, request.tools or ())
    if options.recall:
        frame = request.frame
        messages = chain(frame.before, frame.after, filter(None, [request.question]), reversed(state.messages))
        chunks = (retrieved.chunk.content for retrieved in state.knowledge)
        texts = chain(texts, [request.system or ""], chunks, map(plain_text, messages))
    return _is_over(texts, options.usable * _SMALL_SHARE)


def _is_over(texts: Iterable[str], tokens: float) -> bool:
    return any(total > tokens for total in accumulate(rough_tokens(text) + _FRAMING_TOKENS for text in texts))


def fill_caches(state: ChatState, request: Request) -> None:
    """Count and index the chat's new messages, as preparing and compiling the request would."""
    if not has_vectors() and may_need_vectors(state, request):
        from mosaic.search import static_vectors

        static_vectors.load()
    with state.cache.lock:
        inputs = Inputs(state, request)
        if request.options.recall and inputs.transcript.totals[-1] > inputs.budget:
            from mosaic.compiler.history.recall import search_index_of

            index = search_index_of(inputs.transcript)
            if request.options.embed is not False:
                index.make_vectors()
            EarlierLines.of(inputs.transcript, len(inputs.transcript.entries))
