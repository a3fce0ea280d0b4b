"""Messages to and from the dicts of OpenAI's Chat Completions."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from mosaic.errors import InputError
from mosaic.values import checks
from mosaic.values.blocks import MEDIA_KINDS, Block, Media, kind_of, media_of, text_block, type_of
from mosaic.values.checks import freeze, thaw
from mosaic.values.messages import Message, ToolCall

_ABSENT = "absent"
_OWN_MEDIA_TYPES = ("image_url", "input_audio", "video_url")


class SupportsModelDump(Protocol):
    def model_dump(self, *, exclude_none: bool) -> Mapping[str, Any]: ...


def from_openai(messages: Iterable[Mapping[str, Any] | Message | SupportsModelDump]) -> list[Message]:
    """Read messages in the form of OpenAI's Chat Completions.

    Args:
        messages: Dicts, or the OpenAI SDK's message objects. A `Message` among them is kept as it is.

    Returns:
        A `Message` for each. Unknown fields are kept, so `to_openai` gives the same dicts back.

    Raises:
        InputError: `messages` is not a list, or one of them is faulty. The error gives its index.
    """
    if isinstance(messages, Mapping | str) or not isinstance(messages, Iterable):
        raise InputError(f"Expected a list of messages. Got {checks.brief(messages)}.")
    read = []
    for index, message in enumerate(messages):
        try:
            read.append(message if isinstance(message, Message) else read_message(message))
        except InputError as error:
            raise InputError(f"Message {index}: {error}") from None
    return read


def to_openai(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Write messages in the form of OpenAI's Chat Completions.

    Args:
        messages: The messages to write. Text and media blocks of other dialects are converted where OpenAI has a
            form for them.

    Returns:
        A new dict for each message. Ids, tags and metadata are left out.
    """
    return [_write(message) for message in messages]


def read_message(message: object) -> Message:
    """One Chat Completions message, as a dict or an SDK object, as a `Message`."""
    message = _plain(message)
    if not isinstance(message, Mapping) or "role" not in message:
        raise InputError(f"A message must be a dict with a 'role'. Got {checks.brief(message)}.")
    fields = dict(message)
    role = fields.pop("role")
    content = fields.pop("content", None)
    if isinstance(content, list):
        content = list(map(_plain, content))
    named = {key: fields.pop(key) for key in ("name", "tool_call_id", "pinned") if fields.get(key) is not None}
    calls = fields.pop("tool_calls") if fields.get("tool_calls") else []
    if not isinstance(calls, list | tuple):
        raise InputError(f"tool_calls must be a list. Got {checks.brief(calls)}.")
    # Where the dict differs from what `to_openai` would write, note how, so that it comes back the same.
    spelling: dict[str, Any] = {}
    usual_empty_content = None if calls else ""
    if role == "developer":
        spelling["role"] = role
        role = "system"
    if "content" not in message:
        spelling["content"] = _ABSENT
    elif not content and content != usual_empty_content:
        spelling["content"] = content
    return Message(
        role,
        "" if content is None else content,
        tool_calls=[_read_call(_plain(call)) for call in calls],
        fields=fields,
        native={"openai": spelling} if spelling else None,
        **named,
    )


def _plain(value: object) -> Any:
    """An SDK's object as a dict, and anything else as it is. The SDKs take their own objects inside a dict too."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def _read_call(call: Mapping[str, Any]) -> ToolCall:
    fields = dict(call) if isinstance(call, Mapping) else {}
    if fields.get("type") == "custom":  # a tool that takes free text
        body = fields.pop("custom", None)
        arguments_key = "input"
    else:
        fields.pop("type", None)
        body = fields.pop("function", None)
        arguments_key = "arguments"
    if not isinstance(body, Mapping) or "name" not in body:
        raise InputError(f"A tool call needs a 'function' with a 'name' and 'arguments'. Got {checks.brief(call)}.")
    arguments = body.get(arguments_key, "{}")
    if isinstance(arguments, dict):
        arguments = json.dumps(freeze(arguments, "A tool call"), ensure_ascii=False)
    return ToolCall(fields.pop("id", None) or "", body["name"], arguments, fields)


def _write(message: Message) -> dict[str, Any]:
    written: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.blocks:
        blocks = (block for block in message.blocks if not message.tool_calls or kind_of(block) != "call")
        written["content"] = list(map(_write_block, blocks)) or ""
    if message.tool_calls:
        written["content"] = written["content"] or None
        written["tool_calls"] = [_write_call(call) for call in message.tool_calls]
    if message.tool_call_id is not None:
        written["tool_call_id"] = message.tool_call_id
    if message.name is not None:
        written["name"] = message.name
    if message.fields:
        written = thaw(message.fields) | written
    if spelling := message.native.get("openai"):
        _respell(written, spelling)
    return written


def _respell(written: dict[str, Any], spelling: Mapping[str, Any]) -> None:
    """Give a written message back the role and the form of empty content that `read_message` noted."""
    if written["role"] == "system":
        written["role"] = spelling.get("role", "system")
    if "content" in spelling and not written["content"]:
        written["content"] = thaw(spelling["content"])
        if spelling["content"] == _ABSENT:
            del written["content"]


def _write_call(call: ToolCall) -> dict[str, Any]:
    if call.fields.get("type") == "custom":
        return {"id": call.id, "custom": {"name": call.name, "input": call.arguments}, **thaw(call.fields)}
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function, **thaw(call.fields)}


def _write_block(block: Block) -> Any:
    kind = kind_of(block)
    if kind == "text" and block.get("type") != "text":
        return text_block(block["text"])
    if kind in MEDIA_KINDS and type_of(block) not in _OWN_MEDIA_TYPES and "file" not in block:
        return media_block(media_of(block)) or thaw(block)
    return thaw(block)


def media_block(media: Media) -> Block | None:
    """The media as a Chat Completions content block, or `None` if that API has no form for it."""
    if media.text:
        return text_block(media.text)
    if media.kind == "image" and media.location:
        detail = {"detail": media.detail} if media.detail else {}
        return {"type": "image_url", "image_url": {"url": media.location, **detail}}
    if media.kind == "audio" and media.base64:
        encoding = (media.media_type or "audio/wav").partition("/")[2].replace("mpeg", "mp3")
        return {"type": "input_audio", "input_audio": {"data": media.base64, "format": encoding}}
    if media.kind == "file" and media.base64:
        return {"type": "file", "file": {"file_data": media.location, "filename": media.filename or "file"}}
    if media.kind == "file" and media.file_id:
        return {"type": "file", "file": {"file_id": media.file_id}}
    return None
