"""A question that a caller has sent again, though the chat has gone on since.

The repeat alone changes nothing, since it may be a message that was delivered twice. Only a request or a new reply
shows that the question is to be answered again.
"""

from __future__ import annotations

from typing import NamedTuple

from mosaic.chat.changes import Append, Change, Rewind
from mosaic.chat.history import History
from mosaic.chat.state import ChatState


class RepeatedQuestion(NamedTuple):
    """The stored question's position, and the chat's messages and turn when it came again."""

    position: int
    history: History
    turn: int

    def changes_to_answer(self, state: ChatState) -> list[Change]:
        """What makes it the chat's open question. There is nothing to do if it is, or if the chat has changed since."""
        history = state.messages
        if history is not self.history or state.turn != self.turn:
            return []
        question = history[self.position]
        later = history.since(self.position + 1)
        if any(message.role == "user" for message in later):  # those exchanges stay, so it is asked anew
            return [Append([question.replace(turn=None, timestamp=None)])]
        if any(message.role == "assistant" and not message.tool_calls for message in later):
            return [Rewind(self.position + 1, question.turn or 0, state.progress)]
        return []
