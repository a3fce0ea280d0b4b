"""Finding the messages to store in a chain's input, output and stream."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    BaseMessageChunk,
    HumanMessage,
    message_chunk_to_message,
)
from langchain_core.prompt_values import PromptValue
from langchain_core.utils.json import parse_json_markdown
from pydantic_core import PydanticSerializationError, to_jsonable_python

from langchain_mosaic.conversion.messages import as_messages
from mosaic import InputError
from mosaic.values import checks

_OUTPUT_KEYS = ("parsed", "output", "answer", "response", "result", "text", "messages", "raw")


def input_key_of(given: Mapping[str, Any], candidates: Sequence[str], option: str = "input_messages_key") -> str:
    """The first of the candidates that is there, or the input's only key."""
    key = next((key for key in candidates if key in given), next(iter(given)) if len(given) == 1 else None)
    if key is None:
        raise InputError(f"The question could be under any of {list(given)}. Name its key with {option}=.")
    return key


def input_messages(value: Any) -> list[BaseMessage]:
    if isinstance(value, str):
        return [HumanMessage(value, id=None)]
    if isinstance(value, PromptValue):
        return value.to_messages()
    listed = [value] if isinstance(value, BaseMessage | Mapping) else value
    if not isinstance(listed, list | tuple) or not listed:
        raise InputError(f"The input must be a string, a message or a list of messages. Got {checks.brief(value)}.")
    if all(isinstance(item, dict) and "type" in item and not {"role", "content"} & set(item) for item in listed):
        return [HumanMessage(list(listed))]  # content blocks
    return as_messages(listed)


def output_messages(output: Any, key: str | None, replies: Sequence[AIMessage]) -> list[BaseMessage]:
    """`replies` are the models' own messages. One that says the same as the output is stored, with all its fields."""
    if isinstance(output, Mapping):
        output = _under_key(output, key, replies)
    if isinstance(output, PromptValue) or output is None:
        return []
    listed = [output] if isinstance(output, BaseMessage) else output
    if isinstance(listed, list | tuple) and listed and all(isinstance(item, BaseMessage) for item in listed):
        return as_messages(listed)
    if not isinstance(output, str):
        output = _as_data(output)
    said = next((reply for reply in reversed(replies) if _says(reply, output) and not reply.tool_calls), None)
    return [said or AIMessage(str(output) if isinstance(output, str) else json.dumps(output, ensure_ascii=False))]


def without_echo(messages: list[BaseMessage], handed: Sequence[BaseMessage]) -> list[BaseMessage]:
    """An agent returns the messages that it was given, followed by its own."""
    start = [(message.type, message.content) for message in messages[: len(handed)]]
    return messages[len(handed) :] if start == [(message.type, message.content) for message in handed] else messages


def _under_key(output: Mapping[str, Any], key: str | None, replies: Sequence[AIMessage]) -> Any:
    if key is not None:
        if key not in output:
            raise InputError(f"output_messages_key is {key!r}, but the chain returned the keys {list(output)}.")
        return output[key]
    if replies and (_says(replies[-1], output) or any(call["args"] == output for call in replies[-1].tool_calls)):
        return output  # a structured reply, whose keys are its own
    known = [output[name] for name in _OUTPUT_KEYS if output.get(name) is not None]
    spoken = [value for value in output.values() if _is_reply(value, replies)]
    lone = [value for value in output.values() if len(output) == 1 and isinstance(value, str | list)]
    return next(iter(known or (spoken if len(spoken) == 1 else lone)), output)


def _is_reply(value: object, replies: Sequence[AIMessage]) -> bool:
    return isinstance(value, AIMessage) or (isinstance(value, str) and any(_says(reply, value) for reply in replies))


def _says(reply: AIMessage, output: Any) -> bool:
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


def joined(chunks: Sequence[Any], *, cumulative: bool = False) -> Any:
    """A stream's chunks as `invoke`'s value. With `cumulative`, each list is the whole output so far."""
    if not chunks:
        return None
    first, last = chunks[0], chunks[-1]
    if all(isinstance(chunk, str) for chunk in chunks):
        return "".join(chunks)
    if all(isinstance(chunk, BaseMessageChunk) for chunk in chunks):
        rest = list(chunks[1:])
        return _whole(first + rest if isinstance(first, AIMessageChunk) else sum(rest, first))
    if all(isinstance(chunk, dict) and hasattr(chunk, "__add__") for chunk in chunks):
        keys = dict.fromkeys(key for chunk in chunks for key in chunk)
        return {key: joined([chunk[key] for chunk in chunks if key in chunk], cumulative=cumulative) for key in keys}
    if not cumulative and all(isinstance(chunk, list) for chunk in chunks):
        return [item for chunk in chunks for item in chunk]
    return next((chunk for chunk in reversed(chunks) if chunk is not None), last)


def graph_messages(chunks: Sequence[Any]) -> dict[str, list[Any]] | None:
    """A graph streams each node's update, and not its output."""
    if chunks and all(isinstance(chunk, tuple) for chunk in chunks):
        raise InputError(
            "This stream mode does not give the graph's messages whole. Use MosaicMiddleware in the agent."
        )
    updates = [update for chunk in chunks if type(chunk) is dict for update in chunk.values()]
    given = [update["messages"] for update in updates if isinstance(update, dict) and update.get("messages")]
    items = [item for part in given for item in (part if isinstance(part, list) else [part])]
    if not all(isinstance(item, BaseMessage | tuple) for item in items):
        return None
    messages: dict[object, BaseMessage] = {}
    for message in as_messages(items):
        messages.pop(key := message.id or id(message), None)  # an agent's update has the whole state
        messages[key] = message
    return {"messages": list(messages.values())} if messages else None


def _whole(summed: BaseMessageChunk) -> BaseMessage:
    message = message_chunk_to_message(summed)
    if isinstance(message.content, list):
        message.content = [_whole_block(block) if isinstance(block, dict) else block for block in message.content]
    return message


def _whole_block(block: dict[str, Any]) -> dict[str, Any]:
    """Without what only served to put the chunks together."""
    whole = {key: value for key, value in block.items() if key != "index"}
    if "partial_json" in whole:
        with suppress(ValueError):
            whole["input"] = json.loads(whole["partial_json"] or "null") or whole.get("input") or {}
            del whole["partial_json"]
    return whole
