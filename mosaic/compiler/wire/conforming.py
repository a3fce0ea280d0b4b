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
from mosaic.compiler.wire.repair import with_calls, with_name_in_text
from mosaic.compiler.wire.stand_ins import PROVIDERS_OWN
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
from mosaic.values.provider_blocks import bare, hides_earlier_text, is_provider_block
from mosaic.values.text import SURROGATE, encodable

_ESCAPED_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)
_APIS_BY_FILE_PREFIX = {
    "file-": ("openai", "responses"),
    "file_": ("anthropic",),
    "files/": ("gemini",),
    "gs://": ("gemini", "openai"),  # a gateway may pass it on
    "s3://": ("bedrock", "openai"),
}
_APIS_BY_BLOCK_TYPE = {
    **dict.fromkeys(("input_text", "output_text", "input_image", "input_file"), ("responses",)),
    **dict.fromkeys(("additional_tools", "configuration_update"), ("responses",)),
    **dict.fromkeys(("tool_addition", "tool_removal"), ("anthropic",)),
    "text-plain": ("anthropic",),
    **dict.fromkeys(("citable", "citation", "server_tool_use"), ("anthropic", "bedrock")),
    "json": ("bedrock",),
    "media": ("gemini",),
}
_APIS_WITH_SETTINGS = ("anthropic", "responses")
_RESULT_BLOCK = re.compile(
    r"\w+_(?:result|output|reference|screenshot|state|content)|searchResult|text|json|cache\w*|non_standard"
)
# Every provider takes ids and names of these lengths.
_ID_LENGTH = 9
_NAME_LENGTH = 64


def may_be_refused(messages: Sequence[Message]) -> list[int]:
    """The indexes of the messages that are more than plain ASCII text. Most often they are few."""
    return [
        index
        for index, m in enumerate(messages)
        if m.blocks
        or m.tool_calls
        or m.tool_call_id
        or m.name
        or m.fields
        or ORIGIN in m.native
        or (m.native and m.role == "system")
        or not m.content.isascii()
    ]


def conformed(message: Message, rules: Rules) -> Message:
    """The message in a form that the provider takes. One that needs no change is returned itself."""
    has_parts = message.blocks or message.tool_calls or message.tool_call_id or message.name or message.fields
    may_be_misspelt = message.role == "system" and message.native  # as "developer"
    may_change = has_parts or may_be_misspelt or ORIGIN in message.native
    if not (may_change or memoized(message, _has_surrogate, _has_surrogate)):
        return message
    return memoized(message, rules, lambda _: _changed(message, rules)) or message


def is_foreign(reply: Message, rules: Rules) -> bool:
    """Whether a reply is known to come from another provider than the one whose rules these are."""
    origin = reply.native.get(ORIGIN)
    return bool(origin) and rules.origins is not None and origin not in rules.origins


def reads(block: Block, rules: Rules) -> bool:
    """Whether the provider may read a block: it is not known to be another API's own."""
    readers = _only_readers(bare(block))
    return readers is None or rules.origins is None or not rules.origins.isdisjoint(readers)


def takes_setting(message: Message, rules: Rules) -> bool:
    """Whether the provider takes the blocks by which a later message changes a setting, such as the set of tools."""
    if rules.origins is not None and rules.origins.isdisjoint(_APIS_WITH_SETTINGS):
        return False
    return all(reads(block, rules) for block in message.blocks if is_provider_block(block))


def _has_surrogate(message: Message) -> bool:
    return bool(SURROGATE.search(message.content))


def _changed(given: Message, rules: Rules) -> Message | Literal[False]:
    """The conformed message, or False if it is fine as it is, so that its memo does not refer back to it."""
    message = given
    if message.role == "assistant":
        message = _without_foreign_parts(message, rules)
    if rules.refuses_calls:
        message = _as_text(message)
    if rules.refuses_extra_fields:
        message = _without_extra_fields(message)
    calls = tuple(_legal_call(call, rules) for call in message.tool_calls)
    if calls != message.tool_calls:
        message = with_calls(message, calls)

    blocks = message.blocks
    if PROVIDERS_OWN not in message.native:
        blocks = tuple(_legal_block(block, message, place, rules) for place, block in enumerate(blocks))
    fields = encodable(message.fields)
    if fields.get("tool_calls") == []:  # some servers reply with it, and OpenAI refuses it
        del fields["tool_calls"]
    legal = {
        "content": encodable(blocks or message.content),
        "fields": fields,
        "name": message.name and _legal_name(message.name, rules.speaker_names),
        "tool_call_id": message.tool_call_id and _legal_id(message.tool_call_id, rules),
    }
    if list(legal.values()) != [message.blocks or message.content, message.fields, message.name, message.tool_call_id]:
        message = message.replace(**legal)

    if message is given:
        return False
    if is_blank(message):
        return message.replace(content=wording.MEDIA_OMITTED)
    return message


def _without_extra_fields(message: Message) -> Message:
    """The message with no fields but the standard ones. A user's name goes into the text."""
    if message.name and message.role == "user":
        message = with_name_in_text(message)
    changes = {
        "name": message.name if message.role == "tool" else None,
        "fields": {key: value for key, value in message.fields.items() if key == "prefix"},
        "tool_calls": tuple(replace(call, fields={}) for call in message.tool_calls),
        "native": {key: value for key, value in message.native.items() if key != "openai" or message.role != "system"},
    }
    if all(getattr(message, key) == value for key, value in changes.items()):
        return message
    return message.replace(**changes)


def _without_foreign_parts(reply: Message, rules: Rules) -> Message:
    """Another provider's reply keeps its text and its calls. Its reasoning, ids and own tools mean nothing here."""
    origin = reply.native.get(ORIGIN)
    if is_foreign(reply, rules):
        text = reply.content
        if any(kind_of(block) in MEDIA_KINDS for block in reply.blocks):
            text = f"{text}\n{wording.MEDIA_OMITTED}".lstrip()
        calls = [ToolCall(call.id, call.name, call.arguments) for call in reply.tool_calls]
        return Message("assistant", text, tool_calls=calls, name=reply.name)
    kept = [block for block in reply.blocks if not _is_reasoning(block) or _takes_reasoning(block, origin, rules)]
    if rules.origins is not None:
        for place in reversed(range(len(kept))):
            if is_reasoning_item(kept[place]) and not _leads_to_an_item(kept, place, reply):
                del kept[place]
    if len(kept) == len(reply.blocks):
        return reply
    return reply.replace(content=kept or "")


def _leads_to_an_item(blocks: Sequence[Block], place: int, reply: Message) -> bool:
    """Whether a reasoning item is still followed by what it needs: a call, or another item that has its id."""
    if place + 1 < len(blocks) and (following := blocks[place + 1]):
        return "id" in bare(following) or "call_id" in bare(following) or kind_of(following) == "call"
    return bool(reply.tool_calls)


def _is_reasoning(block: Block) -> bool:
    return kind_of(block) == "reasoning" or is_signed(block)


def _takes_reasoning(block: Block, origin: str | None, rules: Rules) -> bool:
    """Whether the provider takes this reasoning back. If its `origin` is not known, the block's form tells."""
    if is_signed(block) and origin != "gemini":
        is_refused = rules.refuses_signed
        likely_origins = {"anthropic", "bedrock"}
    else:
        is_refused = rules.refuses_unsigned
        likely_origins = {"responses" if is_reasoning_item(block) else NO_ORIGIN}
    if is_refused:
        return False
    if rules.origins is None:
        return True
    if origin:
        return origin in rules.origins
    return not likely_origins.isdisjoint(rules.origins)


def _legal_block(block: Block, message: Message, place: int, rules: Rules) -> Block:
    """The block in a form that the provider reads, or else its text, or else a marker."""
    kind = kind_of(block)
    readers = _only_readers(block)
    if readers is None and kind == "unknown" and message.role == "tool" and not _is_a_result_block(block):
        readers = ()  # the tool's data, which no API reads as it is
    is_unreadable = readers is not None and rules.origins is not None and rules.origins.isdisjoint(readers)

    if kind in MEDIA_KINDS:
        if is_unreadable:
            media = media_of(block)
            if media.url and not media.url.startswith("http"):
                return OMITTED
            # Every client reads the blocks of Chat Completions.
            block = media_block(media._replace(file_id=None)) or OMITTED
        if kind_of(block) in MEDIA_KINDS:
            block = as_taken(block, message, place, rules)
    elif is_unreadable or (kind == "unknown" and _is_refused(block, rules)):
        return _as_text_block(block, message)

    if block.keys().isdisjoint(rules.refused_keys):
        return block
    return {key: value for key, value in block.items() if key not in rules.refused_keys}


def _as_text_block(block: Block, message: Message) -> Block:
    """What stands for a block that the provider cannot read: a tool's data as JSON, or any text that is in it."""
    is_tool_data = message.role == "tool" and "block_type" not in block
    text = json.dumps(block, ensure_ascii=False) if is_tool_data else _text_in(block)
    if not text:
        return OMITTED
    return text_block(wording.escape_tags(text))


def _is_a_result_block(block: Block) -> bool:
    """Whether the block has a type or, as on Bedrock, a key that some API takes in a tool's result."""
    names = [type_of(block)]
    if "type" not in block:
        names.extend(block)
    return any(map(_RESULT_BLOCK.fullmatch, names))


def _is_refused(block: Block, rules: Rules) -> bool:
    return rules.refuses_unknown_blocks or not {type_of(block), *block}.isdisjoint(rules.refused_types)


def _only_readers(block: Block) -> tuple[str, ...] | None:
    """The APIs that alone read a block, if it is in one's own form or names a file that one holds."""
    kind = kind_of(block)
    if kind in MEDIA_KINDS:
        media = media_of(block)
        location = media.file_id or media.url or ""
        for prefix, apis in _APIS_BY_FILE_PREFIX.items():
            if location.startswith(prefix):
                return apis
        if "source" in block and "block_type" not in block:
            return ("anthropic",)
    if any(isinstance(block.get(key), Mapping) and "source" in block[key] for key in ("image", "document", "video")):
        return ("bedrock",)
    block_type = type_of(block)
    is_server_tool_result = kind == "unknown" and "tool_use_id" in block and block_type != "tool_result"
    if is_server_tool_result or hides_earlier_text(block):
        return _APIS_BY_BLOCK_TYPE["server_tool_use"]
    return _APIS_BY_BLOCK_TYPE.get(block_type)


def _as_text(message: Message) -> Message:
    """A call or a result as plain text, for a request that offers no tools."""
    if message.role == "tool":
        text = message.content or _text_in(list(message.blocks))
        return Message("user", wording.enclosed("note", f"{wording.TOOL_SAID}\n{text}"))
    if message.tool_calls:
        return Message("assistant", plain_text(message), name=message.name)
    return message


def _text_in(value: Any) -> str:
    """Every `text` field of a nested value, each on a line."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text_in, value)))
    if not isinstance(value, Mapping):
        return ""
    text = value.get("text")
    if isinstance(text, str):
        return text
    return _text_in(list(value.values()))


def _legal_call(call: ToolCall, rules: Rules) -> ToolCall:
    fields = call.fields
    is_free_text = fields.get("type") == "custom"
    if rules.needs_object_arguments and is_free_text:
        fields = {}
    needs_object = rules.needs_object_arguments or (rules.may_parse_arguments and not is_free_text)
    return replace(
        call,
        id=_legal_id(call.id, rules),
        name=_legal_name(call.name, rules.tool_names),
        arguments=_legal_arguments(call.arguments, needs_object),
        fields=fields,
    )


def _legal_arguments(given: str, needs_object: bool) -> str:
    """A call's arguments with no lone surrogate, and as a JSON object if the provider needs one."""
    arguments: str = encodable(given)
    if not (needs_object or _ESCAPED_SURROGATE.search(arguments)):
        return arguments
    parsed = arguments_object(arguments) if arguments else None
    if parsed is not None:
        mended = encodable(parsed)
        if mended == parsed:
            return arguments
        return json.dumps(mended, ensure_ascii=False)
    if not needs_object:
        return arguments
    if not arguments.strip():
        return "{}"
    return json.dumps({"input": arguments}, ensure_ascii=False)  # the model should still see what it wrote


def _matches(text: str, patterns: Sequence[str]) -> bool:
    return all(re.fullmatch(pattern, text) for pattern in patterns) and not SURROGATE.search(text)


def _legal_id(given: str, rules: Rules) -> str:
    if _matches(given, rules.call_ids):
        return given
    return _digest(given)


def _digest(given: str) -> str:
    digest = hashlib.sha256(given.encode(errors="surrogatepass")).digest()
    return base64.b64encode(digest, b"xy").decode()[:_ID_LENGTH]


def _legal_name(given: str, patterns: Sequence[str]) -> str:
    """The name with `_` for each refused character, and a digest if that loses more than the gaps between its words."""
    if _matches(given, patterns):
        return given
    refused = {character for character in set(given) if not _matches(character, patterns)}
    name = "".join("_" if character in refused else character for character in given)
    if refused <= {" ", "."} and len(name) <= _NAME_LENGTH:
        return name or "unnamed"
    suffix = f"_{_digest(given)}"
    return name[: _NAME_LENGTH - len(suffix)] + suffix


def without_surplus_markers(messages: Sequence[Message], indexes: Sequence[int], room: int) -> dict[int, Message]:
    """Replacements for the oldest messages whose own cache markers have added up to more than there is `room` for."""
    marked = [index for index in indexes for block in messages[index].blocks if _is_marker(block)]
    surplus = max(len(marked) - room, 0)
    oldest = [index for index in marked if messages[index].role != "system"][:surplus]
    return {index: memoized(messages[index], _unmarked, _unmarked) for index in oldest if index < marked[-1]}


def _is_marker(block: Block) -> bool:
    return "cache_control" in block or "cachePoint" in block


def _unmarked(message: Message) -> Message:
    blocks = [block for block in message.blocks if "cachePoint" not in block and type_of(block) != "cache"]
    unmarked = [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]
    return message.replace(content=unmarked or "")
