"""Putting a stream's chunks together."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage, BaseMessageChunk, message_chunk_to_message

from langchain_mosaic.conversion.messages import as_messages
from mosaic import InputError


def joined(chunks: Sequence[Any], *, cumulative: bool = False) -> Any:
    """Return the value that `invoke` would have given. With `cumulative`, each list is the whole output so far."""
    if not chunks:
        return None
    if all(isinstance(chunk, str) for chunk in chunks):
        return "".join(chunks)
    if all(isinstance(chunk, BaseMessageChunk) for chunk in chunks):
        return _joined_message(chunks)
    if all(isinstance(chunk, dict) and hasattr(chunk, "__add__") for chunk in chunks):
        keys = dict.fromkeys(key for chunk in chunks for key in chunk)
        return {key: joined([chunk[key] for chunk in chunks if key in chunk], cumulative=cumulative) for key in keys}
    if not cumulative and all(isinstance(chunk, list) for chunk in chunks):
        return [item for chunk in chunks for item in chunk]
    return next((chunk for chunk in reversed(chunks) if chunk is not None), None)


def graph_messages(chunks: Sequence[Any]) -> dict[str, list[Any]] | None:
    """Return the messages in a graph's stream of node updates, as its output has them. Other streams give None."""
    if chunks and all(isinstance(chunk, tuple) for chunk in chunks):
        raise InputError(
            "This stream mode does not give the graph's messages whole. Use MosaicMiddleware in the agent."
        )
    updates = [update for chunk in chunks if type(chunk) is dict for update in chunk.values()]
    items = []
    for update in updates:
        if not isinstance(update, dict) or not update.get("messages"):
            continue
        if isinstance(update["messages"], list):
            items.extend(update["messages"])
        else:
            items.append(update["messages"])
    if not items or not all(isinstance(item, BaseMessage | tuple) for item in items):
        return None

    # An agent's update has the whole state, so a message may come again. Its last place counts.
    messages: dict[object, BaseMessage] = {}
    for message in as_messages(items):
        key = message.id or id(message)
        messages.pop(key, None)
        messages[key] = message
    return {"messages": list(messages.values())}


def _joined_message(chunks: Sequence[Any]) -> BaseMessage:
    first, *rest = chunks
    # Adding a list merges all the chunks in one pass, which only a reply's chunks can do.
    summed = first + rest if isinstance(first, AIMessageChunk) else sum(rest, first)
    message = message_chunk_to_message(summed)
    if isinstance(message.content, list):
        message.content = [_whole_block(block) for block in message.content]
    return message


def _whole_block(block: str | dict[str, Any]) -> str | dict[str, Any]:
    """Return a block without the keys that only served to put its chunks together."""
    if not isinstance(block, dict):
        return block
    whole = {key: value for key, value in block.items() if key != "index"}
    if "partial_json" in whole:
        with suppress(ValueError):
            whole["input"] = json.loads(whole["partial_json"] or "null") or whole.get("input") or {}
            del whole["partial_json"]
    return whole
