"""LangChain's messages to Mosaic's and back, with nothing lost."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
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

from langchain_mosaic.conversion.content import langchain_blocks
from langchain_mosaic.conversion.packing import NO_CLASSES, Classes, class_name, pack, unpack
from mosaic import InputError, Message, ToolCall
from mosaic.adapters import Api
from mosaic.chat.history import History
from mosaic.providers.rules import ORIGIN
from mosaic.values import checks
from mosaic.values.checks import thaw
from mosaic.values.messages import Role, arguments_object, given_id

NATIVE = "langchain"
"""The key in `Message.native` of the parts that only LangChain knows."""
ORIGINAL = "$original"
"""The key, among LangChain's native parts, of a message's index in a list that its caller keeps."""
KEPT = {"request": "mosaic_request", "sources": "sources"}
"""For each key of a stored reply's metadata, its key in the `response_metadata` of a reply in an agent's state."""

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
    """Convert LangChain's messages to Mosaic's. `to_langchain` gives the same messages back.

    Artifacts and metadata may hold JSON data, tuples, sets, bytes, dates, Documents, dataclasses and pydantic models.
    Any other object in metadata is stored as plain data or text with a logged warning, so that the reply is not lost.

    Args:
        messages: A list of anything that LangChain takes as a message: objects, (role, text) pairs, dicts or strings.

    Returns:
        One `Message` for each, with its id, blocks, tool calls, artifact and metadata.

    Raises:
        InputError: This is not a list of messages, it has a `RemoveMessage`, or a tool's artifact cannot be stored.
    """
    return [read_message(message) for message in as_messages(messages)]


def to_langchain(messages: Iterable[Message], *, classes: Iterable[type] = ()) -> list[BaseMessage]:
    """Convert Mosaic's messages to LangChain's.

    Args:
        messages: Mosaic's messages, such as a prompt's or a view's.
        classes: Your own classes whose objects are in artifacts or metadata. Objects of other classes come back as
            dicts, because stored data never chooses what to import.

    Returns:
        A new LangChain message for each.
    """
    named = {class_name(kind): kind for kind in classes}
    return [write_message(message, named) for message in messages]


def as_messages(messages: Any) -> list[BaseMessage]:
    """Return message objects for a list of anything that LangChain takes as messages. Chunks become whole messages."""
    if isinstance(messages, str | Mapping | BaseMessage):
        raise InputError(f"Expected a list of messages. Got {checks.brief(messages)}; put it in a list.")
    try:
        return [message_chunk_to_message(message) for message in convert_to_messages(messages)]
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(f"Expected a list of messages. Got {checks.brief(messages)}: {error}") from error


def read_message(message: BaseMessage, original: int | None = None) -> Message:
    """Convert one message to Mosaic's.

    A caller that keeps the LangChain message gives its index as `original`. The index is then stored in the place of
    the message's artifact and metadata, which need not be converted.
    """
    if message.type == "remove":
        raise InputError("A RemoveMessage cannot be stored: a chat only grows. Use a lens to leave messages out.")
    fields = {key: value for key, value in message.additional_kwargs.items() if value and _is_sent(key)}
    if original is None:
        native = _native_of(message, fields)
        metadata = _record_of_request(message)
    else:
        native = {ORIGINAL: original}
        metadata = None
    content = message.content
    if not isinstance(content, str):
        content = pack(content, _as_data)
    return Message(
        _role_of(message),
        content,
        tool_calls=_calls_of(message),
        tool_call_id=message.tool_call_id if isinstance(message, ToolMessage) else None,
        name=message.name,
        id=message.id,
        pinned=message.additional_kwargs.get(_PINNED, False),
        metadata=metadata,
        fields=pack(fields, _as_data) if fields else None,
        native={NATIVE: native, **_origin_of(message, fields)} if native else None,
    )


def read_wording(message: BaseMessage) -> Message:
    """Convert a template's message. A plain one loses the id that LangChain made up, so that it is counted once."""
    if type(message) in (SystemMessage, HumanMessage) and isinstance(message.content, str):
        has_extras = message.name or message.additional_kwargs or message.response_metadata or message.model_extra
        has_own_id = message.id and not message.id.startswith("lc_")
        if not (has_extras or has_own_id):
            return Message(_role_of(message), message.content)
    return read_message(message)


def write_message(message: Message, classes: Classes = NO_CLASSES) -> BaseMessage:
    """Convert one message to LangChain's, with the class and the parts that it came with."""
    has_more_than_text = message.native or message.blocks or message.fields or message.tool_calls or message.pinned
    if not has_more_than_text and message.role != "tool":
        return _CLASSES[message.role](content=message.content, name=message.name, id=given_id(message))

    native = unpack(message.native.get(NATIVE, {}), classes)
    native.pop(ORIGINAL, None)
    parts = sent_parts(message, native.pop("invalid", {}))
    parts["content"] = _with_bare_strings(parts["content"], native.pop("strings", None))
    additional = _without_stale_calls(native.pop("additional_kwargs", {}), message) | unpack(message.fields)
    if message.pinned:
        additional[_PINNED] = True

    kind = _CLASSES[message.role]
    if native.get("role") == "function":
        kind = FunctionMessage
        del native["role"]
    elif "role" in native:
        kind = ChatMessage
    if kind is not AIMessage and message.tool_calls:  # merged with a message of another class
        kind = AIMessage
        native = {}
    return kind(**native, **parts, additional_kwargs=additional, name=message.name, id=given_id(message))


def as_given(message: Message, originals: Sequence[BaseMessage], history: History) -> BaseMessage:
    """Return a prompt's message as the caller's own object, or as a copy of that if the prompt has changed it.

    `history` has the messages that were read from `originals`, each with its index.
    """
    index = message.native.get(NATIVE, {}).get(ORIGINAL)
    if index is None:
        return write_message(message)
    source: BaseMessage = originals[index]
    if message is history[index]:
        return source
    if message.role != history[index].role:  # such as the answer to one provider's own call, which goes to another
        return write_message(message.replace(native=None))
    parts = sent_parts(message, call_errors(source))
    kwargs = source.additional_kwargs | thaw(message.fields)
    if history[index].tool_calls and not message.tool_calls:
        parts |= {"tool_calls": [], "invalid_tool_calls": []}
        kwargs.pop("tool_calls", None)
    return source.model_copy(update={**parts, "name": message.name, "additional_kwargs": kwargs})


def sent_parts(message: Message, errors: Mapping[str, str | None]) -> dict[str, Any]:
    """Return the LangChain fields that a prompt may change: content and calls. `errors` is from `call_errors`."""
    parts: dict[str, Any] = {"content": message.content}
    if message.blocks:
        parts["content"] = unpack(langchain_blocks(message)) or ""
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
    for role, kind in _CLASSES.items():
        if isinstance(message, kind):
            return role
    return "user"


def _record_of_request(reply: BaseMessage) -> dict[str, Any] | None:
    """Return the metadata that `MosaicMiddleware` has noted in a reply, under the keys that a stored reply has."""
    noted = reply.response_metadata
    if KEPT["request"] not in noted:
        return None
    return {key: noted[name] for key, name in KEPT.items() if name in noted}


def _origin_of(message: BaseMessage, fields: Mapping[str, Any]) -> dict[str, Api]:
    """Return the native entry that names the API of a reply, if the reply has more than plain text and calls."""
    if isinstance(message.content, str) and not fields:
        return {}
    metadata = message.response_metadata
    if str(metadata.get("id")).startswith("resp_"):
        return {ORIGIN: "responses"}
    api = _ORIGINS.get(metadata.get("model_provider", ""))
    return {ORIGIN: api} if api else {}


def _is_sent(key: str) -> bool:
    """Whether a key of `additional_kwargs` goes back to the provider, as signatures of any name do."""
    return key in _SENT_KEYS or key.rstrip("_s").endswith("signature")


def _calls_of(message: BaseMessage) -> list[ToolCall]:
    if not isinstance(message, AIMessage):
        return []
    calls = []
    for call in message.tool_calls:
        arguments = json.dumps(pack(call["args"], _as_data), ensure_ascii=False)
        calls.append(ToolCall(call["id"] or "", call["name"], arguments))
    for invalid in message.invalid_tool_calls:
        calls.append(ToolCall(invalid["id"] or "", invalid["name"] or "", invalid["args"] or ""))
    return calls


def _written_call(call: ToolCall, errors: Mapping[str, str | None]) -> dict[str, Any]:
    """Return LangChain's call. It is an invalid one if it came as one, or if its arguments are no JSON object."""
    named = {"name": call.name, "id": call.id or None}
    key = _call_key(call.name, call.arguments)
    if key not in errors:
        with suppress(ValueError):
            arguments = arguments_object(call.arguments)
            if arguments is not None:
                return named | {"type": "tool_call", "args": unpack(arguments)}
    return named | {"type": "invalid_tool_call", "args": call.arguments, "error": errors.get(key)}


def _call_key(name: str | None, arguments: str | None) -> str:
    """Return the key of an invalid call's error. The call's id would not do, since a prompt may change it."""
    return f"{name or ''}:{len(arguments or '')}"


def call_errors(message: BaseMessage) -> dict[str, str | None]:
    """Return the error of each of a reply's invalid calls."""
    invalid = message.invalid_tool_calls if isinstance(message, AIMessage) else ()
    return {_call_key(call["name"], call["args"]): call.get("error") for call in invalid}


def _native_of(message: BaseMessage, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return, as JSON data, the parts of a message that Mosaic keeps only in order to give them back."""
    attributes = vars(message)
    content = message.content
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
    """Return an unknown object as plain data or text: a provider's own object must not cost the user a reply."""
    _logger.warning("A message holds a %s, which is stored as plain data or text.", type(value).__name__)
    return pack(to_jsonable_python(value, fallback=repr, bytes_mode="base64"), repr)


def _refuse_artifact(value: object) -> NoReturn:
    raise InputError(
        f"A tool's artifact holds {checks.brief(value)} ({type(value).__name__}), which would not come back equal from "
        "storage. Use JSON data, bytes, Documents, or a pydantic model or dataclass; or keep it elsewhere "
        "and pass a reference."
    )


def _with_bare_strings(content: Any, strings: list[int] | None) -> Any:
    """Restore content that came as a list with bare strings, at the indexes `strings`, or as an empty list."""
    if strings is None or (isinstance(content, str) and content):
        return content
    restored = list(content)
    for index, block in enumerate(content):
        if index in strings and list(block) == ["type", "text"]:
            restored[index] = block["text"]
    return restored


def _without_stale_calls(additional: dict[str, Any], message: Message) -> dict[str, Any]:
    """Drop a provider's raw copy of the calls from `additional_kwargs`, once the calls' ids have changed."""
    raw_calls = additional.get("tool_calls")
    if raw_calls and isinstance(raw_calls[0], dict):
        raw_ids = {call.get("id") for call in raw_calls}
        if raw_ids != {call.id for call in message.tool_calls}:
            del additional["tool_calls"]
    return additional
