"""Messages and their tool calls, to and from `ChatMessage`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ContentBlock, MessageRole, TextBlock, ToolCallBlock
from llama_index.core.tools import ToolSelection
from pydantic import BaseModel

from llama_index_mosaic.content import as_json, llama_block, sendable, stored_block
from mosaic import InputError, Message, ToolCall
from mosaic.values import checks
from mosaic.values.checks import thaw
from mosaic.values.messages import Content, Role, arguments_object

_NATIVE = "llama_index"
_PINNED = "pinned"
_LLAMA_ROLES = {role.value: role for role in MessageRole}
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("assistant", "chatbot", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
    "user": "user",
}
# Of a message's additional_kwargs, those that go back to a provider, and so cost tokens.
_SENT_KWARGS = ("reasoning_content", "refusal", "function_call", "thought_signatures")
# Those that describe a stream, and that the same reply lacks when it comes whole.
_STREAM_KWARGS = ("thinking_delta", "usage", "stop_reason")

_ID_KEYS = ("id", "tool_call_id", "tool_id", "toolUseId")
_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "input", "args", "tool_kwargs")
_WRAPPERS = ("function", "custom")
_ID, _NAME, _TEXT, _OBJECT = "$id", "$name", "$text", "$object"


def from_llama(message: ChatMessage) -> Message:
    if not isinstance(message, ChatMessage):
        raise InputError(
            f"Expected a ChatMessage, such as ChatMessage(role='user', content='Hi'). Got {checks.brief(message)}."
        )
    given_role = MessageRole(message.role).value
    role, kwargs = _ROLES[given_role], dict(message.additional_kwargs)
    kwargs.pop("images", None)  # ChatMessage has made blocks of them
    native: dict[str, Any] = {} if given_role == role else {"role": given_role}
    is_reply = role == "assistant"  # in any other message, a ToolCallBlock is a block like the rest
    calls = _read_calls(message.blocks, kwargs, native) if is_reply else []
    content = _read_content([b for b in message.blocks if not (is_reply and isinstance(b, ToolCallBlock))], native)
    call_id = str(kwargs.pop("tool_call_id")) if role == "tool" and kwargs.get("tool_call_id") is not None else None
    name = kwargs.pop("name") if isinstance(kwargs.get("name"), str) else None
    pinned = kwargs.pop(_PINNED, False)
    fields = {key: as_json(kwargs.pop(key)) for key in _SENT_KWARGS if kwargs.get(key)}
    if kwargs:
        native["kwargs"] = as_json(kwargs)
    return Message(
        role,
        content,
        tool_calls=calls,
        tool_call_id=call_id,
        name=name,
        fields=fields or None,
        pinned=pinned,
        native={_NATIVE: native} if native else None,
    )


def from_llama_index(messages: Iterable[ChatMessage]) -> list[Message]:
    if isinstance(messages, str | ChatMessage) or not isinstance(messages, Iterable):
        raise InputError(f"Expected a list of ChatMessage objects. Got {checks.brief(messages)}.")
    return [from_llama(message) for message in messages]


def as_question(message: str | ChatMessage) -> Message:
    question = Message("user", message) if isinstance(message, str) else from_llama(message)
    if question.role != "user":
        raise InputError(f"The question must be a user message, not {question.role!r}. Put others in the memory.")
    return question


def reply_of(message: ChatMessage, selections: Sequence[ToolSelection] = ()) -> Message:
    """A model's reply, the same whether it was streamed or not: a stream leaves an empty text block behind.

    `selections` are its calls as its model reads them. Some models make up the ids only then, and results carry those.
    """
    blocks = [block for block in message.blocks if not isinstance(block, TextBlock) or block.text]
    blocks = [block for block, after in zip_longest(blocks, blocks[1:]) if not _is_restated(block, after)]
    role = message.role if _ROLES[message.role] == "assistant" else MessageRole.ASSISTANT
    kwargs = {key: value for key, value in message.additional_kwargs.items() if key not in _STREAM_KWARGS}
    reply = from_llama(message.model_copy(update={"role": role, "blocks": blocks, "additional_kwargs": kwargs}))
    if not selections or [call.id for call in reply.tool_calls] == [chosen.tool_id for chosen in selections]:
        return reply
    return reply.replace(tool_calls=map(call_of_selection, selections))


def _is_restated(block: ContentBlock, after: ContentBlock | None) -> bool:
    """Mistral's client adds a block with all the text so far for each piece of a stream."""
    return isinstance(block, TextBlock) and isinstance(after, TextBlock) and after.text.startswith(block.text)


def to_llama(message: Message) -> ChatMessage:
    """A new object each time, since agents and output parsers change the messages that they are given."""
    if message.blocks or message.tool_calls or message.native or message.fields or not message.content:
        return _detailed(message)
    block = TextBlock(text=message.content)
    return ChatMessage.model_construct(
        role=_LLAMA_ROLES[message.role], additional_kwargs=_labels(message), blocks=[block]
    )


def to_llama_index(messages: Iterable[Message]) -> list[ChatMessage]:
    """As they were given."""
    written = [(message.pinned, to_llama(message)) for message in messages]
    for message in (message for is_pinned, message in written if is_pinned):
        message.additional_kwargs[_PINNED] = True  # never in a request, since some clients send every such key
    return [message for _, message in written]


def all_to_send(messages: Iterable[Message]) -> list[ChatMessage]:
    """As a model's client takes them."""
    return [_sendable(message) if message.blocks else to_llama(message) for message in messages]


def _sendable(message: Message) -> ChatMessage:
    sent = to_llama(message)
    sent.blocks = [sendable(b) for b in sent.blocks if message.role == "assistant" or not isinstance(b, ToolCallBlock)]
    return sent


def _read_content(content: Sequence[ContentBlock], native: dict[str, Any]) -> Content:
    if len(content) != 1 or not isinstance(content[0], TextBlock):
        return [stored_block(block) for block in content]
    if not content[0].text:
        native["empty_text"] = True
    return content[0].text


def _read_calls(blocks: Sequence[ContentBlock], kwargs: dict[str, Any], native: dict[str, Any]) -> list[ToolCall]:
    placed = {place: block for place, block in enumerate(blocks) if isinstance(block, ToolCallBlock)}
    entries = [read_entry(entry) for entry in kwargs.pop("tool_calls")] if kwargs.get("tool_calls") else []
    if entries:
        native["entries"] = [shape for _, shape in entries]
    if entries and not placed:
        native["places"] = []
    elif placed and min(placed) < len(blocks) - len(placed):
        native["places"] = list(placed)
    if texts := [index for index, block in enumerate(placed.values()) if isinstance(block.tool_kwargs, str)]:
        native["text_arguments"] = texts
    return [call_of_block(block) for block in placed.values()] or [call for call, _ in entries]


def _detailed(message: Message) -> ChatMessage:
    native = message.native.get(_NATIVE, {})
    kwargs = {**thaw(native.get("kwargs", {})), **thaw(message.fields), **_labels(message)}
    if message.tool_calls and "entries" in native:
        kwargs["tool_calls"] = write_entries(message.tool_calls, native["entries"])
    given_role = native.get("role", message.role)
    role = _LLAMA_ROLES[given_role if _ROLES[given_role] == message.role else message.role]
    return ChatMessage.model_construct(role=role, additional_kwargs=kwargs, blocks=_blocks(message, native))


def _blocks(message: Message, native: Mapping[str, Any]) -> list[ContentBlock]:
    blocks = [block for block in map(llama_block, message.blocks) if block is not None]
    if not message.blocks and (message.content or "empty_text" in native):
        blocks.append(TextBlock(text=message.content))
    places = native.get("places", range(len(blocks), len(blocks) + len(message.tool_calls)))
    for index, (place, call) in enumerate(zip(places, message.tool_calls, strict=False)):
        blocks.insert(place, block_of_call(call, as_text=index in native.get("text_arguments", ())))
    return blocks


def _labels(message: Message) -> dict[str, Any]:
    labels = {} if message.tool_call_id is None else {"tool_call_id": message.tool_call_id}
    return labels if message.name is None else {**labels, "name": message.name}


def call_of_block(block: ToolCallBlock) -> ToolCall:
    return ToolCall(block.tool_call_id or "", block.tool_name, _arguments_text(block.tool_kwargs))


def call_of_selection(selection: ToolSelection) -> ToolCall:
    return ToolCall(selection.tool_id, selection.tool_name, _arguments_text(selection.tool_kwargs))


def block_of_call(call: ToolCall, *, as_text: bool) -> ToolCallBlock:
    arguments = call.arguments if as_text else _arguments_object(call.arguments)
    return ToolCallBlock(tool_call_id=call.id or None, tool_name=call.name, tool_kwargs=arguments)


# LLM classes keep calls in `ToolCallBlock`s, in `additional_kwargs["tool_calls"]`, or in both. A call's id, name and
# arguments are stored once, in its `ToolCall`. Beside it goes only the shape that it came in.


def read_entry(entry: Any) -> tuple[ToolCall, dict[str, Any]]:
    """An entry of `additional_kwargs["tool_calls"]`, as its call and its shape. An SDK's object is read as a dict."""
    if isinstance(entry, BaseModel):
        entry = entry.model_dump(exclude_none=True, exclude={"index"})  # only a streamed call has an index
    shape = as_json(entry)
    wrappers = (
        [shape[key] for key in _WRAPPERS if isinstance(shape.get(key), dict)] if isinstance(shape, dict) else [{}]
    )
    body = wrappers[0] if wrappers else shape
    name = _take(body, _NAME_KEYS, _NAME)
    if not isinstance(name, str):
        raise InputError(
            f"A tool call needs a name. Got {checks.brief(entry)}. Use a ToolCallBlock, or OpenAI's format."
        )
    is_text = any(isinstance(body.get(key), str) for key in _ARGUMENT_KEYS)
    arguments = _take(body, _ARGUMENT_KEYS, _TEXT if is_text else _OBJECT)
    return ToolCall(str(_take(shape, _ID_KEYS, _ID) or ""), name, _arguments_text(arguments)), shape


def write_entries(calls: Sequence[ToolCall], shapes: Sequence[Mapping[str, Any]]) -> list[Any]:
    return [_filled(shape, call) for call, shape in zip(calls, shapes, strict=False)]


def _take(fields: dict[str, Any], keys: Sequence[str], placeholder: str) -> Any:
    key = next((key for key in keys if fields.get(key) is not None), None)
    if key is None:
        return None
    value, fields[key] = fields[key], placeholder
    return value


def _filled(shape: Any, call: ToolCall) -> Any:
    if isinstance(shape, dict):
        return {key: _filled(value, call) for key, value in shape.items()}
    if shape == _OBJECT:
        return _arguments_object(call.arguments)
    values = {_ID: call.id, _NAME: call.name, _TEXT: call.arguments}
    return values.get(shape, shape) if isinstance(shape, str) else thaw(shape)


def _arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(as_json(arguments or {}), ensure_ascii=False)


def _arguments_object(text: str) -> dict[str, Any] | str:
    """Anthropic's and Gemini's clients take only a dict. Text that is no JSON object stays as the model wrote it."""
    return text if (arguments := arguments_object(text)) is None else arguments
