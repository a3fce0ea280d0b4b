"""Finding the question that a chat is waiting to have answered."""

from __future__ import annotations

from mosaic.context.manager import ContextManager
from mosaic.values.messages import Message


def open_question(context: ContextManager) -> Message | None:
    """The stored question that still waits for its reply."""
    history = context._state.messages
    return history[asked] if (asked := history.open_question()) < history.end else None


def question_in(context: ContextManager, asked: Message) -> Message:
    """The chat's open question, if the caller has already added this one."""
    stored = open_question(context)
    return stored if stored and stored.content == asked.content else asked
