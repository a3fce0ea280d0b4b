"""LangChain's messages to Mosaic's and back, with nothing lost."""

from __future__ import annotations

import base64
import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    MessageLikeRepresentation,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from pydantic_core import to_jsonable_python

from langchain_mosaic.conversion.packing import NO_CLASSES, Classes, class_name, pack, unpack
from mosaic import InputError, Message, ToolCall
from mosaic.adapters import Api
from mosaic.compiler.wording import MEDIA_OMITTED
from mosaic.providers.rules import ORIGIN
from mosaic.values import blocks, checks
from mosaic.values.checks import thaw
from mosaic.values.messages import Role, arguments_object, given_id
from mosaic.values.openai_format import media_block

NATIVE = "langchain"
ORIGINAL = "$original"
KEPT = {"request": "mosaic_request", "sources": "sources"}
"""Where a reply in an agent's state has what a stored one has in its metadata."""

_CLASSES: dict[Role, type[BaseMessage]] = {
    "user": HumanMessage,
    "assistant": AIMessage,
    "system": SystemMessage,
    "tool": ToolMessage,
}
_CHAT_ROLES: dict[str, Role] = {"assistant": "assistant", "ai": "assistant", "system": "system", "developer": "system"}
# Keys of `additional_kwargs` that go back to the provider, and so are counted.
_SENT_KEYS = ("reasoning", "reasoning_content", "reasoning_details", "refusal", "function_call", "thinking_blocks")
_ORIGINS: dict[str, Api] = {
    "openai": "openai",
    "anthropic": "anthropic",
    "bedrock_converse": "bedrock",
    "google_genai": "gemini",
    "mistralai": "mistral",
    "ollama": "ollama",
}
_PINNED = "pinned"
_ATTRIBUTES = ("response_metadata", "usage_metadata")

_logger = logging.getLogger("mosaic.langchain")


def from_langchain(messages: Iterable[MessageLikeRepresentation]) -> list[Message]:
    """Read anything that LangChain takes as a list of messages. `to_langchain` gives the same messages back."""
    return [read_message(message) for message in as_messages(messages)]


def to_langchain(messages: Iterable[Message], *, classes: Iterable[type] = ()) -> list[BaseMessage]:
    """Write Mosaic's messages, such as a prompt's or a view's, as LangChain's.

    `classes` are your own in artifacts or metadata. Without them, their objects come back as dicts.
    """
    named = {class_name(kind): kind for kind in classes}
    return [write_message(message, named) for message in messages]


def as_messages(messages: Any) -> list[BaseMessage]:
    if isinstance(messages, str | Mapping | BaseMessage):
        raise InputError(f"Expected a list of messages. Got {checks.brief(messages)}; put it in a list.")
    try:
        return [message_chunk_to_message(message) for message in convert_to_messages(messages)]
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(f"Expected a list of messages. Got {checks.brief(messages)}: {error}") from error


def read_message(message: BaseMessage, original: int | None = None) -> Message:
    """A caller that keeps the original gives its index, which is stored in the place of its artifact and metadata."""
    if message.type == "remove":
        raise InputError("A RemoveMessage cannot be stored: a chat only grows. Use a lens to leave messages out.")
    fields = {key: value for key, value in message.additional_kwargs.items() if value and _is_sent(key)}
    native = _native_of(message, fields) if original is None else {ORIGINAL: original}
    content = message.content
    return Message(
        _role_of(message),
        content if isinstance(content, str) else pack(content, _as_data),
        tool_calls=_calls_of(message) if isinstance(message, AIMessage) else (),
        tool_call_id=message.tool_call_id if isinstance(message, ToolMessage) else None,
        name=message.name,
        id=message.id,
        pinned=message.additional_kwargs.get(_PINNED, False),
        metadata=_kept_in(message) if original is None and "mosaic_request" in message.response_metadata else None,
        fields=pack(fields, _as_data) if fields else None,
        native={NATIVE: native, **_origin_of(message, fields)} if native else None,
    )


def read_wording(message: BaseMessage) -> Message:
    """A template's message. It gets a new id each time, and without that it is counted only once."""
    if type(message) in (SystemMessage, HumanMessage) and isinstance(message.content, str):
        is_plain = not (message.name or message.additional_kwargs or message.response_metadata or message.model_extra)
        if is_plain and (message.id or "lc_").startswith("lc_"):
            return Message(_role_of(message), message.content)
    return read_message(message)


def write_message(message: Message, classes: Classes = NO_CLASSES) -> BaseMessage:
    if not (
        message.native
        or message.blocks
        or message.fields
        or message.tool_calls
        or message.pinned
        or message.role == "tool"
    ):
        return _CLASSES[message.role](content=message.content, name=message.name, id=given_id(message))
    native = unpack(message.native.get(NATIVE, {}), classes)
    native.pop(ORIGINAL, None)
    parts = sent_parts(message, native.pop("invalid", {}))
    parts["content"] = _respelled(parts["content"], native.pop("strings", None))
    parts["additional_kwargs"] = _current(native.pop("additional_kwargs", {}), message) | unpack(message.fields)
    parts["additional_kwargs"] |= {_PINNED: True} if message.pinned else {}
    kind = _CLASSES[message.role]
    if "role" in native:
        kind = FunctionMessage if native["role"] == "function" and native.pop("role") else ChatMessage
    if kind is not AIMessage and message.tool_calls:  # merged with a message of another class
        kind, native = AIMessage, {}
    return kind(**native, **parts, name=message.name, id=given_id(message))


def sent_parts(message: Message, errors: Mapping[str, str | None]) -> dict[str, Any]:
    """The parts that a prompt may change. `errors` are those of the invalid calls, by name."""
    parts: dict[str, Any] = {
        "content": (unpack(_langchain_blocks(message)) or "") if message.blocks else message.content
    }
    if message.role == "tool":
        parts["tool_call_id"] = message.tool_call_id or ""
    if message.tool_calls:
        calls = [_written_call(call, errors) for call in message.tool_calls]
        parts["tool_calls"] = [call for call in calls if call["type"] == "tool_call"]
        parts["invalid_tool_calls"] = [call for call in calls if call["type"] != "tool_call"]
    return parts


def _role_of(message: BaseMessage) -> Role:
    if isinstance(message, ChatMessage):
        return _CHAT_ROLES.get(message.role, "user")
    return next((role for role, kind in _CLASSES.items() if isinstance(message, kind)), "user")


def _kept_in(reply: BaseMessage) -> dict[str, Any]:
    return {key: reply.response_metadata[name] for key, name in KEPT.items() if name in reply.response_metadata}


def _origin_of(message: BaseMessage, fields: Mapping[str, Any]) -> dict[str, Api]:
    """The API of a reply that has more than plain text and calls."""
    metadata = message.response_metadata
    if isinstance(message.content, str) and not fields:
        return {}
    api = (
        "responses" if str(metadata.get("id")).startswith("resp_") else _ORIGINS.get(metadata.get("model_provider", ""))
    )
    return {ORIGIN: api} if api else {}


def _is_sent(key: str) -> bool:
    return key in _SENT_KEYS or key.rstrip("_s").endswith("signature")


def _calls_of(message: AIMessage) -> list[ToolCall]:
    valid = [
        ToolCall(call["id"] or "", call["name"], json.dumps(pack(call["args"], _as_data), ensure_ascii=False))
        for call in message.tool_calls
    ]
    return valid + [
        ToolCall(call["id"] or "", call["name"] or "", call["args"] or "") for call in message.invalid_tool_calls
    ]


def _written_call(call: ToolCall, errors: Mapping[str, str | None]) -> dict[str, Any]:
    named = {"name": call.name, "id": call.id or None}
    if (key := _call_key(call.name, call.arguments)) not in errors:
        with suppress(ValueError):
            if (arguments := arguments_object(call.arguments)) is not None:
                return named | {"type": "tool_call", "args": unpack(arguments)}
    return named | {"type": "invalid_tool_call", "args": call.arguments, "error": errors.get(key)}


def _call_key(name: str | None, arguments: str | None) -> str:
    """Not the id, which a prompt may change."""
    return f"{name or ''}:{len(arguments or '')}"


def call_errors(message: BaseMessage) -> dict[str, str | None]:
    invalid = message.invalid_tool_calls if isinstance(message, AIMessage) else ()
    return {_call_key(call["name"], call["args"]): call.get("error") for call in invalid}


def _native_of(message: BaseMessage, fields: Mapping[str, Any]) -> dict[str, Any]:
    attributes, content = vars(message), message.content
    parts = {
        **(message.model_extra or {}),
        "additional_kwargs": {
            key: value for key, value in message.additional_kwargs.items() if key not in (*fields, _PINNED)
        },
        **{name: attributes.get(name) for name in _ATTRIBUTES},
        "role": "function" if isinstance(message, FunctionMessage) else attributes.get("role"),
        "status": "error" if attributes.get("status") == "error" else None,
        "invalid": call_errors(message),
    }
    native: dict[str, Any] = {name: pack(part, _as_data) for name, part in parts.items() if part}
    if isinstance(content, list) and (not content or any(isinstance(block, str) for block in content)):
        native["strings"] = [index for index, block in enumerate(content) if isinstance(block, str)]
    if attributes.get("artifact") is not None:
        native["artifact"] = pack(attributes["artifact"], _refuse_artifact)
    return native


def _as_data(value: object) -> Any:
    """A provider's own object in a reply must not cost the user that reply."""
    _logger.warning("A message holds a %s, which is stored as plain data or text.", type(value).__name__)
    return pack(to_jsonable_python(value, fallback=repr, bytes_mode="base64"), repr)


def _refuse_artifact(value: object) -> NoReturn:
    raise InputError(
        f"A tool's artifact holds {checks.brief(value)} ({type(value).__name__}), which would not come back equal from "
        "storage. Use JSON data, bytes, Documents, or a pydantic model or dataclass; or keep it elsewhere "
        "and pass a reference."
    )


def _respelled(content: Any, strings: list[int] | None) -> Any:
    """LangChain also takes bare strings among blocks, and an empty list."""
    if strings is None or (isinstance(content, str) and content):
        return content
    return [
        block["text"] if index in strings and list(block) == ["type", "text"] else block
        for index, block in enumerate(content)
    ]


def _current(additional: dict[str, Any], message: Message) -> dict[str, Any]:
    """Without a provider's raw copy of the calls, once their ids have changed."""
    raw = additional.get("tool_calls")
    if raw and isinstance(raw[0], dict) and {call.get("id") for call in raw} != {c.id for c in message.tool_calls}:
        del additional["tool_calls"]
    return additional


def _langchain_blocks(message: Message) -> list[Any]:
    return [own for block in message.blocks if (own := _own_block(block)) is not None]


def _own_block(block: blocks.Block) -> Any:
    """LangChain reads OpenAI's and Anthropic's blocks itself. LlamaIndex's have no `type`."""
    if "block_type" not in block or "type" in block:
        return thaw(block)
    kind = blocks.kind_of(block)
    if kind == "text":
        return {"type": "text", "text": block["text"]}
    if kind in blocks.MEDIA_KINDS:
        return _media_block(_with_file(blocks.media_of(block), block.get("path"))) or blocks.text_block(MEDIA_OMITTED)
    if blocks.is_signed(block):
        signature = block["additional_information"]["signature"]
        return {"type": "thinking", "thinking": blocks.reasoning_text(block), "signature": signature}
    if nested := [part["text"] for part in block.get("content") or () if isinstance(part, Mapping) and "text" in part]:
        return blocks.text_block("\n".join(nested))  # a citable block
    return None  # a call is in `tool_calls` too, and no model of LangChain's takes the rest


def _with_file(media: blocks.Media, path: object) -> blocks.Media:
    """LlamaIndex's clients read a block's file as they send it, and LangChain's do not."""
    if media.location or not isinstance(path, str) or not Path(path).is_file():
        return media
    return media._replace(base64=base64.b64encode(Path(path).read_bytes()).decode())


def _media_block(media: blocks.Media) -> blocks.Block | None:
    if media.text or (media.kind == "image" and media.location):
        return media_block(media)
    source = {"base64": media.base64, "url": media.url, "file_id": media.file_id}
    parts = source | {"mime_type": media.media_type, "filename": media.filename}
    return {"type": media.kind} | {key: part for key, part in parts.items() if part} if any(source.values()) else None
