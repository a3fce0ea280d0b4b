"""A `ReActAgent`'s steps as a tool loop, and back.

That agent writes a call as a reply, and its result as a user message. Taken as they stand, the newest result would be
the question, which is never shortened, and the user's real question would give way like any old message.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock, ToolCallBlock

from mosaic import Message
from mosaic.values.messages import arguments_object

# As `ActionReasoningStep` and `ObservationReasoningStep` write themselves.
_ACTION = re.compile(r"(?P<thought>Thought: .*?)\nAction: (?P<tool>[^\n]+)\nAction Input: (?P<input>.*)", re.DOTALL)
_OBSERVATION = "Observation: "
_CALL_ID = "reAct"  # with four digits, an id that every provider's rules leave as it is


def steps_as_calls(messages: Sequence[ChatMessage]) -> Sequence[ChatMessage]:
    """The messages, with each action and observation at their end as a tool call and its result.

    If there are none, it is the same list.
    """
    actions = []
    start = len(messages)
    while start >= 2 and (action := _action_of_step(messages[start - 2], messages[start - 1])):
        actions.append(action)
        start -= 2
    if not actions:
        return messages
    converted = list(messages[:start])
    for number, (action, observation) in enumerate(zip(reversed(actions), messages[start + 1 :: 2], strict=True)):
        call_id = f"{_CALL_ID}{number:04}"
        call = ToolCallBlock(tool_call_id=call_id, tool_name=action["tool"], tool_kwargs={"input": action["input"]})
        result = TextBlock(text=(observation.content or "").removeprefix(_OBSERVATION))
        converted.append(ChatMessage(role="assistant", blocks=[TextBlock(text=action["thought"]), call]))
        converted.append(ChatMessage(role="tool", blocks=[result], additional_kwargs={"tool_call_id": call_id}))
    return converted


def steps_as_text(messages: Sequence[Message]) -> list[Message]:
    """A request's messages, with the calls and results that `steps_as_calls` made in the agent's own words again."""
    written = []
    for message in messages:
        if message.tool_calls and message.tool_calls[0].id.startswith(_CALL_ID):
            call = message.tool_calls[0]
            given = (arguments_object(call.arguments) or {}).get("input", call.arguments)
            text = f"{message.content}\nAction: {call.name}\nAction Input: {given}"
            written.append(Message("assistant", text.lstrip()))
        elif message.tool_call_id and message.tool_call_id.startswith(_CALL_ID):
            written.append(Message("user", _OBSERVATION + message.content))
        else:
            written.append(message)
    return written


def _action_of_step(action: object, observation: object) -> re.Match[str] | None:
    """The parts of the action, if two messages are one of the agent's steps."""
    if not (isinstance(action, ChatMessage) and isinstance(observation, ChatMessage)):
        return None
    if action.role != MessageRole.ASSISTANT or "tool_call_id" in observation.additional_kwargs:
        return None
    if not (observation.content or "").startswith(_OBSERVATION):
        return None
    return _ACTION.match(action.content or "")


def has_only_steps(messages: Sequence[ChatMessage]) -> bool:
    """Whether there are tool results among the messages, and `steps_as_calls` made them all."""
    ids = [str(m.additional_kwargs.get("tool_call_id")) for m in messages if m.role == MessageRole.TOOL]
    return bool(ids) and all(call_id.startswith(_CALL_ID) for call_id in ids)
