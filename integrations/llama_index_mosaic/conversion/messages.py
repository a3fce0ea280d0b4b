"""Messages, to and from `ChatMessage`. What only LlamaIndex needs to rebuild one is kept in `Message.native`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ContentBlock, MessageRole, TextBlock, ToolCallBlock
from llama_index.core.tools import ToolSelection

from llama_index_mosaic.conversion.content import as_json, llama_block, sendable, stored_block
from llama_index_mosaic.conversion.tool_calls import (
    block_of_call,
    call_of_block,
    call_of_selection,
    read_entry,
    write_entries,
)
from mosaic import InputError, Message, ToolCall
from mosaic.values import checks
from mosaic.values.checks import thaw
from mosaic.values.messages import Content, Role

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
# The additional_kwargs that describe a stream, and that the same reply lacks when it comes whole.
_STREAM_KWARGS = ("thinking_delta", "usage", "stop_reason")


def from_llama(message: ChatMessage) -> Message:
    """One of LlamaIndex's messages as Mosaic's, with all that is needed to rebuild it."""
    if not isinstance(message, ChatMessage):
        raise InputError(
            f"Expected a ChatMessage, such as ChatMessage(role='user', content='Hi'). Got {checks.brief(message)}."
        )
    given_role = MessageRole(message.role).value
    role = _ROLES[given_role]
    kwargs = dict(message.additional_kwargs)
    kwargs.pop("images", None)  # ChatMessage has made blocks of them
    native: dict[str, Any] = {}
    if given_role != role:
        native["role"] = given_role
    calls = []
    blocks = message.blocks
    if role == "assistant":  # in any other message, a ToolCallBlock is a block like the rest
        calls = _read_calls(blocks, kwargs, native)
        blocks = [block for block in blocks if not isinstance(block, ToolCallBlock)]
    content = _read_content(blocks, native)
    call_id = None
    if role == "tool" and kwargs.get("tool_call_id") is not None:
        call_id = str(kwargs.pop("tool_call_id"))
    name = None
    if isinstance(kwargs.get("name"), str):
        name = kwargs.pop("name")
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
    """Convert LlamaIndex's messages to Mosaic's. `to_llama_index` gives them back as they were.

    Args:
        messages: `ChatMessage` objects. One with `additional_kwargs={"pinned": True}` is pinned.

    Returns:
        One `Message` for each.

    Raises:
        InputError: If `messages` is not a list of `ChatMessage` objects, or one holds data that is not JSON.
    """
    if isinstance(messages, str | ChatMessage) or not isinstance(messages, Iterable):
        raise InputError(f"Expected a list of ChatMessage objects. Got {checks.brief(messages)}.")
    return [from_llama(message) for message in messages]


def as_question(message: str | ChatMessage) -> Message:
    """What a caller passed as its question, as a user message."""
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
    """A message as LlamaIndex's. It is a new object each time, since agents and parsers change what they are given."""
    if message.blocks or message.tool_calls or message.native or message.fields or not message.content:
        return _detailed(message)
    block = TextBlock(text=message.content)
    return ChatMessage.model_construct(
        role=_LLAMA_ROLES[message.role], additional_kwargs=_labels(message), blocks=[block]
    )


def to_llama_index(messages: Iterable[Message]) -> list[ChatMessage]:
    """Convert Mosaic's messages to LlamaIndex's.

    Args:
        messages: Messages, such as those of a chat or a prompt.

    Returns:
        A new `ChatMessage` for each. One that came from LlamaIndex is as it was given.
    """
    converted = []
    for message in messages:
        chat_message = to_llama(message)
        if message.pinned:  # never in a request, since some clients send every such key
            chat_message.additional_kwargs[_PINNED] = True
        converted.append(chat_message)
    return converted


def all_to_send(messages: Iterable[Message]) -> list[ChatMessage]:
    """Messages as a model's client takes them: with no pins, and no names of files that are gone."""
    return [_sendable(message) if message.blocks else to_llama(message) for message in messages]


def _sendable(message: Message) -> ChatMessage:
    sent = to_llama(message)
    if message.role != "assistant":
        sent.blocks = [block for block in sent.blocks if not isinstance(block, ToolCallBlock)]
    sent.blocks = [sendable(block) for block in sent.blocks]
    return sent


def _read_content(content: Sequence[ContentBlock], native: dict[str, Any]) -> Content:
    if len(content) != 1 or not isinstance(content[0], TextBlock):
        return [stored_block(block) for block in content]
    if not content[0].text:
        native["empty_text"] = True
    return content[0].text


def _read_calls(blocks: Sequence[ContentBlock], kwargs: dict[str, Any], native: dict[str, Any]) -> list[ToolCall]:
    """A reply's tool calls. They are taken out of `kwargs`, and the form that they came in is noted in `native`."""
    placed = {place: block for place, block in enumerate(blocks) if isinstance(block, ToolCallBlock)}
    entries = []
    if kwargs.get("tool_calls"):
        entries = [read_entry(entry) for entry in kwargs.pop("tool_calls")]
        native["entries"] = [shape for _, shape in entries]
    if entries and not placed:
        native["places"] = []
    elif placed and min(placed) < len(blocks) - len(placed):  # the calls are not simply the last blocks
        native["places"] = list(placed)
    texts = [index for index, block in enumerate(placed.values()) if isinstance(block.tool_kwargs, str)]
    if texts:
        native["text_arguments"] = texts
    return [call_of_block(block) for block in placed.values()] or [call for call, _ in entries]


def _detailed(message: Message) -> ChatMessage:
    """Convert a message that is more than a text."""
    native = message.native.get(_NATIVE, {})
    kwargs = {**thaw(native.get("kwargs", {})), **thaw(message.fields), **_labels(message)}
    if message.tool_calls and "entries" in native:
        kwargs["tool_calls"] = write_entries(message.tool_calls, native["entries"])
    given_role = native.get("role", message.role)
    if _ROLES[given_role] != message.role:  # a repair has changed it
        given_role = message.role
    role = _LLAMA_ROLES[given_role]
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
    labels = {}
    if message.tool_call_id is not None:
        labels["tool_call_id"] = message.tool_call_id
    if message.name is not None:
        labels["name"] = message.name
    return labels
