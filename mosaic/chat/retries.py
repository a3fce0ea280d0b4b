"""Recognizing a message that a caller sends again, as after a timeout, by the id that the caller gave it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from mosaic.chat.state import ChatState
from mosaic.values.messages import Message

_RECENT_MESSAGES = 64  # a retry comes soon, and looking further back would make each turn slower as a chat grows


def stored_copy(message: Message, state: ChatState) -> Message | None:
    """The recent message of the chat that this one repeats, with the same id and content, or `None` if it is new."""
    if message.id is None:
        return None
    for stored in islice(reversed(state.messages), _RECENT_MESSAGES):
        if stored.id == message.id and _said(stored) == _said(message):
            return stored
        if message.role != "user" and stored.role == "user" and stored.turn == state.turn:
            return None  # it answers this turn's question, even if an earlier one got the same answer
    return None


def without_retries(messages: Sequence[Message], state: ChatState) -> Sequence[Message]:
    """The messages, without those at their start that the chat already has."""
    retried = 0
    while retried < len(messages) and stored_copy(messages[retried], state):
        retried += 1
    return messages[retried:] if retried else messages


def _said(message: Message) -> tuple[object, ...]:
    return message.role, message.content, message.blocks, message.tool_calls, message.tool_call_id
