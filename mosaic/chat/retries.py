"""Recognizing the messages that a caller sends again, as after a timeout, by the ids that the caller gave them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from mosaic.chat.state import ChatState
from mosaic.values.messages import Message

_RECENT_MESSAGES = 64  # a retry comes soon, and looking further back would make each turn slower as a chat grows


class RepeatedQuestion(NamedTuple):
    """A question that came again, and so was not stored, with the chat's turn and length at that moment."""

    id: str
    turn: int
    end: int

    def to_ask_again(self, state: ChatState) -> Message | None:
        """The stored question, if a request would otherwise end in what followed it and nothing has been said since."""
        history = state.messages
        if (state.turn, history.end) != (self.turn, self.end):
            return None
        last = history.newest(lambda message: message.role != "system")
        if last is None or last.id == self.id:
            return None
        is_in_tool_loop = last.role == "tool" or bool(last.tool_calls)
        question = history.newest(lambda message: message.role == "user")
        if is_in_tool_loop and question and question.id == self.id:
            return None
        return history.newest(lambda message: message.id == self.id)


def retried_positions(messages: Sequence[Message], state: ChatState) -> list[int]:
    """The chat's position for each message that it already has, up to the first one that is new."""
    positions: list[int] = []
    for message in messages:
        if message.id is None:
            break
        position = _later_copy(message, state, positions[-1]) if positions else None
        if position is None:
            position = _recent_copy(message, state, len(messages) + _RECENT_MESSAGES)
        if position is None:
            break
        positions.append(position)
    return positions


def _recent_copy(message: Message, state: ChatState, reach: int) -> int | None:
    history = state.messages
    for position, stored in islice(zip(history.positions_backwards(), reversed(history), strict=True), reach):
        if _repeats(message, stored):
            return position
        if message.role != "user" and stored.role == "user" and stored.turn == state.turn:
            return None  # it answers this turn's question, even if an earlier one got the same answer
    return None


def _later_copy(message: Message, state: ChatState, after: int) -> int | None:
    history = state.messages
    later = range(max(after + 1, history.first), history.end)
    return next((position for position in later if _repeats(message, history[position])), None)


def _repeats(message: Message, stored: Message) -> bool:
    return stored.id == message.id and _said(stored) == _said(message)


def _said(message: Message) -> tuple[object, ...]:
    return message.role, message.content, message.blocks, message.tool_calls, message.tool_call_id
