"""Finding the question that a chat is waiting to have answered."""

from __future__ import annotations

from mosaic.context.manager import ContextManager
from mosaic.values.messages import Message


def open_question(context: ContextManager) -> Message | None:
    """Return the stored question that still waits for its reply, if there is one."""
    history = context._state.messages
    position = history.open_question()
    return history[position] if position < history.end else None


def question_in(context: ContextManager, asked: Message) -> Message:
    """Return the chat's open question if it says the same as `asked`, so that it is not sent twice, or else `asked`."""
    stored = open_question(context)
    if stored and stored.content == asked.content:
        return stored
    return asked
