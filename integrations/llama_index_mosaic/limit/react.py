"""A `ReActAgent`'s steps as a tool loop, and back.

That agent writes a call as a reply, and its result as a user message. Taken as they stand, the newest result would be
the question, which is never shortened, and the user's real question would give way like any old message.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock, ToolCallBlock

from mosaic import Message

# As `ActionReasoningStep` and `ObservationReasoningStep` write themselves.
_ACTION = re.compile(r"^Action: (.*)\nAction Input: ", re.MULTILINE)
_THOUGHT = "Thought: "
_OBSERVATION = "Observation: "
_CALL_ID = "reAct"  # with four digits, an id that every provider's rules leave as it is


def steps_as_calls(messages: Sequence[ChatMessage]) -> Sequence[ChatMessage]:
    """The messages, with each action and observation at their end as a tool call and its result."""
    start = len(messages)
    while start >= 2 and _tool_of_step(messages[start - 2], messages[start - 1]):
        start -= 2
    if start == len(messages):
        return messages
    converted = list(messages[:start])
    for number, place in enumerate(range(start, len(messages), 2)):
        action, observation = messages[place : place + 2]
        call_id = f"{_CALL_ID}{number:04}"
        call = ToolCallBlock(tool_call_id=call_id, tool_name=_tool_of_step(action, observation))
        result = TextBlock(text=(observation.content or "").removeprefix(_OBSERVATION))
        converted.append(ChatMessage(role="assistant", blocks=[*action.blocks, call]))
        converted.append(ChatMessage(role="tool", blocks=[result], additional_kwargs={"tool_call_id": call_id}))
    return converted


def steps_as_text(messages: Sequence[Message]) -> list[Message]:
    """A request's messages, with the calls and results that `steps_as_calls` made in the agent's own words again."""
    written = []
    for message in messages:
        if message.tool_calls and message.tool_calls[0].id.startswith(_CALL_ID):
            written.append(Message("assistant", message.content or f"Action: {message.tool_calls[0].name}"))
        elif message.tool_call_id and message.tool_call_id.startswith(_CALL_ID):
            written.append(Message("user", _OBSERVATION + message.content))
        else:
            written.append(message)
    return written


def _tool_of_step(action: object, observation: object) -> str:
    """The name of the tool, if two messages are one of the agent's steps, or else an empty string."""
    if not (isinstance(action, ChatMessage) and isinstance(observation, ChatMessage)):
        return ""
    if action.role != MessageRole.ASSISTANT or "tool_call_id" in observation.additional_kwargs:
        return ""
    text = action.content or ""
    if not (text.startswith(_THOUGHT) and (observation.content or "").startswith(_OBSERVATION)):
        return ""
    found = _ACTION.search(text)
    return found[1] if found else ""
