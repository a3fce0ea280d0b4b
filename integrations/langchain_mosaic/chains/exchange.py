"""Finding the messages to store in a chain's input and output."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
)
from langchain_core.prompt_values import PromptValue
from langchain_core.utils.json import parse_json_markdown
from pydantic_core import PydanticSerializationError, to_jsonable_python

from langchain_mosaic.conversion.messages import as_messages
from mosaic import InputError
from mosaic.values import checks

_OUTPUT_KEYS = ("parsed", "output", "answer", "response", "result", "text", "messages", "raw")


def input_key_of(given: Mapping[str, Any], candidates: Sequence[str], option: str = "input_messages_key") -> str:
    """Return the first of the candidates that the input has, or else its only key. The error names `option`."""
    for key in candidates:
        if key in given:
            return key
    if len(given) == 1:
        return next(iter(given))
    raise InputError(f"The question could be under any of {list(given)}. Name its key with {option}=.")


def input_messages(value: Any) -> list[BaseMessage]:
    """Return the messages in a chain's input: a string, a prompt value, one or more messages, or content blocks."""
    if isinstance(value, str):
        return [HumanMessage(value, id=None)]
    if isinstance(value, PromptValue):
        return value.to_messages()
    listed = [value] if isinstance(value, BaseMessage | Mapping) else value
    if not isinstance(listed, list | tuple) or not listed:
        raise InputError(f"The input must be a string, a message or a list of messages. Got {checks.brief(value)}.")
    if all(map(_is_content_block, listed)):
        return [HumanMessage(list(listed))]
    return as_messages(listed)


def _is_content_block(item: object) -> bool:
    return isinstance(item, dict) and "type" in item and "role" not in item and "content" not in item


def output_messages(output: Any, key: str | None, replies: Sequence[AIMessage]) -> list[BaseMessage]:
    """Return the messages to store for a chain's output. In a dict, `key` names the reply.

    `replies` are the models' own messages. One that says the same as the output is stored, with all its fields.
    """
    if isinstance(output, Mapping):
        output = _under_key(output, key, replies)
    if isinstance(output, PromptValue) or output is None:
        return []
    listed = [output] if isinstance(output, BaseMessage) else output
    if isinstance(listed, list | tuple) and listed and all(isinstance(item, BaseMessage) for item in listed):
        return as_messages(listed)
    if not isinstance(output, str):
        output = _as_data(output)
    for reply in reversed(replies):
        if _says(reply, output) and not reply.tool_calls:
            return [reply]
    if isinstance(output, str):
        return [AIMessage(str(output))]
    return [AIMessage(json.dumps(output, ensure_ascii=False))]


def reply_so_far(output: Any, key: str | None) -> Any:
    """Return the reply in the output of a stream that was stopped, or None if the reply had not begun.

    A dict may so far have only other keys, such as the documents. A call that was cut off is left out.
    """
    if isinstance(output, Mapping):
        keys = _OUTPUT_KEYS if key is None else (key,)
        output = next((output[name] for name in keys if output.get(name)), None)
    if isinstance(output, AIMessage):
        return AIMessage(str(output.text), id=output.id) if output.text else None
    return output or None


def without_echo(messages: list[BaseMessage], handed: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return an output's messages without those that the chain was handed, which an agent returns before its own."""
    start = [(message.type, message.content) for message in messages[: len(handed)]]
    if start == [(message.type, message.content) for message in handed]:
        return messages[len(handed) :]
    return messages


def _under_key(output: Mapping[str, Any], key: str | None, replies: Sequence[AIMessage]) -> Any:
    """Return the reply in an output that is a dict, or the whole dict if no single value is the reply."""
    if key is not None:
        if key not in output:
            raise InputError(f"output_messages_key is {key!r}, but the chain returned the keys {list(output)}.")
        return output[key]
    if replies and (_says(replies[-1], output) or any(call["args"] == output for call in replies[-1].tool_calls)):
        return output  # a structured reply, whose keys are its own
    for name in _OUTPUT_KEYS:
        if output.get(name) is not None:
            return output[name]
    values = list(output.values())
    spoken = [value for value in values if _is_reply(value, replies)]
    if len(spoken) == 1:
        return spoken[0]
    if len(values) == 1 and isinstance(values[0], str | list):
        return values[0]
    return output


def _is_reply(value: object, replies: Sequence[AIMessage]) -> bool:
    return isinstance(value, AIMessage) or (isinstance(value, str) and any(_says(reply, value) for reply in replies))


def _says(reply: AIMessage, output: Any) -> bool:
    """Whether a model's reply is this output: the same text, or the JSON that it was parsed from."""
    if isinstance(output, str):
        return reply.text == output
    with suppress(ValueError):
        return bool(parse_json_markdown(reply.text, parser=json.loads) == output)
    return False


def _as_data(output: Any) -> Any:
    try:
        return to_jsonable_python(output)
    except (PydanticSerializationError, ValueError) as error:
        raise InputError(
            f"The chain returned {checks.brief(output)}, which cannot be stored as a reply: {error}. "
            "Return text, a message or JSON data, or name the reply's key with output_messages_key=."
        ) from error
