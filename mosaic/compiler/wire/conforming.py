"""Mending what one provider would refuse in a message. Only the request changes, and never the chat."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from mosaic.compiler import wording
from mosaic.compiler.wire.attachments import OMITTED, as_taken
from mosaic.compiler.wire.repair import with_calls
from mosaic.providers.rules import NO_ORIGIN, ORIGIN, Rules
from mosaic.values.blocks import (
    MEDIA_KINDS,
    Block,
    is_reasoning_item,
    is_signed,
    kind_of,
    media_of,
    text_block,
    type_of,
)
from mosaic.values.messages import Message, ToolCall, arguments_object, is_blank, memoized, plain_text
from mosaic.values.openai_format import media_block
from mosaic.values.text import SURROGATE, encodable

_ESCAPED_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)
_FILE_HOLDERS = {
    "file-": ("openai", "responses"),
    "file_": ("anthropic",),
    "files/": ("gemini",),
    "gs://": ("gemini", "openai"),  # a gateway may pass it on
    "s3://": ("bedrock", "openai"),
}
_HOMES = {
    **dict.fromkeys(("input_text", "output_text", "input_image", "input_file"), ("responses",)),
    "text-plain": ("anthropic",),
    **dict.fromkeys(("citable", "citation", "server_tool_use"), ("anthropic", "bedrock")),
    "json": ("bedrock",),
    "media": ("gemini",),
}
_RESULT_BLOCK = re.compile(
    r"\w+_(?:result|output|reference|screenshot|state|content)|searchResult|text|json|cache\w*|non_standard"
)
_ID_LENGTH, _NAME_LENGTH = 9, 64  # every provider takes these


def may_be_refused(messages: Sequence[Message]) -> list[int]:
    """The indexes of those that are more than plain ASCII text, which is most often few."""
    return [
        index
        for index, m in enumerate(messages)
        if m.blocks
        or m.tool_calls
        or m.tool_call_id
        or m.name
        or m.fields
        or ORIGIN in m.native
        or not m.content.isascii()
    ]


def conformed(message: Message, rules: Rules) -> Message:
    is_text = not (message.blocks or message.tool_calls or message.tool_call_id or message.name or message.fields)
    if is_text and ORIGIN not in message.native and not memoized(message, _has_surrogate, _has_surrogate):
        return message
    return memoized(message, rules, lambda _: _changed(message, rules)) or message


def _has_surrogate(message: Message) -> bool:
    return bool(SURROGATE.search(message.content))


def _changed(given: Message, rules: Rules) -> Message | Literal[False]:
    """False if the message is fine as it is, so that its memo does not refer back to it."""
    message = _without_foreign_parts(given, rules) if given.role == "assistant" else given
    message = _as_text(message) if rules.refuses_calls else message
    calls = tuple(_legal_call(call, rules) for call in message.tool_calls)
    if calls != message.tool_calls:
        message = with_calls(message, calls)
    blocks = tuple(_legal_block(block, message, place, rules) for place, block in enumerate(message.blocks))
    parts = {
        "content": encodable(blocks or message.content),
        "fields": encodable(message.fields),
        "name": message.name and _legal_name(message.name, rules.speaker_names),
        "tool_call_id": message.tool_call_id and _legal_id(message.tool_call_id, rules),
    }
    if list(parts.values()) != [message.blocks or message.content, message.fields, message.name, message.tool_call_id]:
        message = message.replace(**parts)
    if message is given:
        return False
    return message.replace(content=wording.MEDIA_OMITTED) if is_blank(message) else message


def _without_foreign_parts(reply: Message, rules: Rules) -> Message:
    """Another provider's reply keeps its text and its calls. Its reasoning, ids and own tools mean nothing here."""
    origin = reply.native.get(ORIGIN)
    if origin and rules.origins is not None and origin not in rules.origins:
        has_media = any(kind_of(block) in MEDIA_KINDS for block in reply.blocks)
        text = f"{reply.content}\n{wording.MEDIA_OMITTED}".lstrip() if has_media else reply.content
        calls = [ToolCall(call.id, call.name, call.arguments) for call in reply.tool_calls]
        return Message("assistant", text, tool_calls=calls, name=reply.name)
    kept = [block for block in reply.blocks if not _is_reasoning(block) or _takes_reasoning(block, origin, rules)]
    for place in reversed(range(len(kept))):  # a reasoning item needs the item that followed it, known by its id
        following = kept[place + 1] if place + 1 < len(kept) else None
        is_followed = "id" in following or kind_of(following) == "call" if following else bool(reply.tool_calls)
        if is_reasoning_item(kept[place]) and not is_followed and rules.origins is not None:
            del kept[place]
    return reply if len(kept) == len(reply.blocks) else reply.replace(content=kept or "")


def _is_reasoning(block: Block) -> bool:
    return kind_of(block) == "reasoning" or is_signed(block)


def _takes_reasoning(block: Block, origin: str | None, rules: Rules) -> bool:
    """Where a reply does not say where it came from, the form of its reasoning does."""
    if is_signed(block) and origin != "gemini":
        sources, is_refused = {origin} if origin else {"anthropic", "bedrock"}, rules.refuses_signed
    else:
        sources = {origin or ("responses" if is_reasoning_item(block) else NO_ORIGIN)}
        is_refused = rules.refuses_unsigned
    return not is_refused and (rules.origins is None or not sources.isdisjoint(rules.origins))


def _legal_block(block: Block, message: Message, place: int, rules: Rules) -> Block:
    kind, home = kind_of(block), _home_of(block)
    if home is None and kind == "unknown" and message.role == "tool" and not _is_a_result_block(block):
        home = ()  # the tool's data, which no API reads as it is
    is_foreign = home is not None and rules.origins is not None and rules.origins.isdisjoint(home)
    if kind in MEDIA_KINDS:
        if is_foreign and (media := media_of(block)).url and not media.url.startswith("http"):
            return OMITTED
        if is_foreign:  # every client reads the blocks of Chat Completions
            block = media_block(media_of(block)._replace(file_id=None)) or OMITTED
        block = as_taken(block, message, place, rules) if kind_of(block) in MEDIA_KINDS else block
    elif is_foreign or (kind == "unknown" and _is_refused(block, rules)):
        is_data = message.role == "tool" and "block_type" not in block
        text = json.dumps(block, ensure_ascii=False) if is_data else _text_in(block)
        return text_block(wording.escape_tags(text)) if text else OMITTED
    if block.keys().isdisjoint(rules.refused_keys):
        return block
    return {key: value for key, value in block.items() if key not in rules.refused_keys}


def _is_a_result_block(block: Block) -> bool:
    """Whether it has a type or, as on Bedrock, a key that some API takes in a tool's result."""
    return any(map(_RESULT_BLOCK.fullmatch, [type_of(block)] if "type" in block else [type_of(block), *block]))


def _is_refused(block: Block, rules: Rules) -> bool:
    return rules.refuses_unknown_blocks or not {type_of(block), *block}.isdisjoint(rules.refused_types)


def _home_of(block: Block) -> tuple[str, ...] | None:
    """The APIs that alone read a block, if it is in one's own form or names a file that one holds."""
    kind, name = kind_of(block), type_of(block)
    media = media_of(block) if kind in MEDIA_KINDS else None
    place = (media.file_id or media.url or "") if media else ""
    if home := next((apis for prefix, apis in _FILE_HOLDERS.items() if place.startswith(prefix)), None):
        return home
    if "source" in block and media and "block_type" not in block:
        return ("anthropic",)
    if any(isinstance(block.get(key), Mapping) and "source" in block[key] for key in ("image", "document", "video")):
        return ("bedrock",)
    return (
        _HOMES["server_tool_use"]
        if kind == "unknown" and "tool_use_id" in block and name != "tool_result"
        else _HOMES.get(name)
    )


def _as_text(message: Message) -> Message:
    """A call or a result, for a request that offers no tools."""
    if message.role == "tool":
        return Message(
            "user",
            wording.enclosed("note", f"{wording.TOOL_SAID}\n{message.content or _text_in(list(message.blocks))}"),
        )
    return Message("assistant", plain_text(message), name=message.name) if message.tool_calls else message


def _text_in(value: Any) -> str:
    if isinstance(value, Mapping):
        return value["text"] if isinstance(value.get("text"), str) else _text_in(list(value.values()))
    return "\n".join(filter(None, map(_text_in, value))) if isinstance(value, list) else ""


def _legal_call(call: ToolCall, rules: Rules) -> ToolCall:
    arguments = encodable(call.arguments)
    is_custom = call.fields.get("type") == "custom"
    if rules.needs_object_arguments or _ESCAPED_SURROGATE.search(arguments):
        if arguments and (given := arguments_object(arguments)) is not None:
            arguments = arguments if (mended := encodable(given)) == given else json.dumps(mended, ensure_ascii=False)
        elif rules.needs_object_arguments:  # the model should still see what it wrote
            arguments = json.dumps({"input": arguments} if arguments.strip() else {}, ensure_ascii=False)
    fields = {} if is_custom and rules.needs_object_arguments else call.fields
    name = _legal_name(call.name, rules.tool_names)
    return replace(call, id=_legal_id(call.id, rules), name=name, arguments=arguments, fields=fields)


def _matches(text: str, patterns: Sequence[str]) -> bool:
    return all(re.fullmatch(pattern, text) for pattern in patterns) and not SURROGATE.search(text)


def _legal_id(given: str, rules: Rules) -> str:
    if _matches(given, rules.call_ids):
        return given
    digest = hashlib.sha256(given.encode(errors="surrogatepass")).digest()
    return base64.b64encode(digest, b"xy").decode()[:_ID_LENGTH]


def _legal_name(given: str, patterns: Sequence[str]) -> str:
    return given if _matches(given, patterns) else re.sub("[^a-zA-Z0-9_-]", "_", given)[:_NAME_LENGTH] or "unnamed"


def without_surplus_markers(messages: Sequence[Message], indexes: Sequence[int], room: int) -> dict[int, Message]:
    """Replacements for the oldest messages whose own cache markers have added up to more than there is `room` for."""
    marked = [index for index in indexes for block in messages[index].blocks if _is_marker(block)]
    older = [index for index in marked if messages[index].role != "system"][: max(len(marked) - room, 0)]
    return {index: memoized(messages[index], _unmarked, _unmarked) for index in older if index < marked[-1]}


def _is_marker(block: Block) -> bool:
    return "cache_control" in block or "cachePoint" in block


def _unmarked(message: Message) -> Message:
    blocks = [block for block in message.blocks if "cachePoint" not in block and type_of(block) != "cache"]
    return message.replace(content=[{k: v for k, v in block.items() if k != "cache_control"} for block in blocks] or "")
