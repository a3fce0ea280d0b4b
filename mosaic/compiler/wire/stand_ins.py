"""Providers' own calls, results and settings, as the plain messages that the compiler knows how to fit.

A call that exists only as a block gets a `ToolCall`. Its answer becomes a tool's result, with the text that may be
cut as its content, and the rest in a field that is counted but never cut. `restoring` gives each its own form again.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mosaic.compiler import wording
from mosaic.values.blocks import Block, kind_of, text_block, type_of
from mosaic.values.checks import characters_in
from mosaic.values.messages import Message, ToolCall, memoized
from mosaic.values.provider_blocks import (
    UNSEEN,
    answers,
    asked_ids,
    bare,
    calls_made_by_code,
    is_answer,
    is_lasting,
    is_provider_block,
    own_ids,
    referred_ids,
)

STAND_IN = "stand_in"
"""The key under which a stand-in notes what it stands for: in `native`, and for what is counted, in `fields`."""
PROVIDERS_OWN = "providers_own"
"""A key in `Message.native`, for an answer to a provider's own call. No rule for ordinary results applies to it."""

Path = tuple[str | int, ...]
"""The keys and indexes that lead to a value inside a block."""

_CONTINUATION = "continuation"
PAUSE = Message("tool", tool_call_id=_CONTINUATION, native={UNSEEN: True, STAND_IN: {"role": None}})
"""It stands as the result of a paused reply, which makes that reply a step. It is never sent."""

_ARGUMENT_KEYS = ("input", "args", "arguments", "tool_kwargs")
_LABEL_KEYS = ("type", "id", "name", "status", "index")
_LEAST_TEXT_SHARE = 0.8


def is_stand_in(call: ToolCall) -> bool:
    """Whether a call is only a block in the message as it was given."""
    return STAND_IN in call.fields


def is_whole(message: Message) -> bool:
    """Whether a message stands in for one that is sent exactly as it was given, or not at all.

    If it is a result, its content is only the notes that Mosaic has added to it.
    """
    return STAND_IN in message.native and "path" not in message.native[STAND_IN]


def is_setting(message: Message) -> bool:
    """Whether a message stands in for a later system message that has a provider's own blocks."""
    return STAND_IN in message.native and message.native[STAND_IN]["role"] == "system"


def for_setting(message: Message) -> Message:
    """The stand-in for a later system message with a provider's own blocks, such as a change of tools."""

    def make(_: Message) -> Message:
        given = {"role": "system", "content": message.blocks, "fields": message.fields}
        blocks = [block for block in message.blocks if is_provider_block(block)]
        if message.content.strip():
            blocks.insert(0, text_block(wording.enclosed("note", message.content)))
        return message.replace(role="user", content=blocks, native={**message.native, STAND_IN: given})

    return memoized(message, for_setting, make)


def for_paused(reply: Message) -> Message:
    """A paused reply with a call, which `PAUSE` answers."""
    call = ToolCall(_CONTINUATION, "continue", fields={STAND_IN: True})
    return memoized(reply, for_paused, lambda _: reply.replace(tool_calls=[call]))


def as_results(message: Message, reply: Message) -> list[Message]:
    """The results that a message holds for a reply: itself if it is a tool's, or one for each block of an answer."""
    if message.role == "tool":
        return [message]
    if not answers(message, reply):
        return []
    asked = asked_ids(reply)
    results = []
    for block in message.blocks:
        call_id = next(block_id for block_id in referred_ids(block) if block_id in asked)
        results.append(message.replace(content=[block], tool_call_id=call_id))
    return results


def as_tools(answer: Message) -> Message:
    """A user's message that only answers calls, in a tool's role, so that nothing quotes it as the user's words."""
    if answer.role == "tool":
        return answer
    copy = answer.replace(role="tool")
    object.__setattr__(copy, "_ref", answer._ref)
    return copy


def with_block_calls(reply: Message, results: Sequence[Message]) -> Message:
    """The reply with a call for each of its blocks that one of the results answers, and that has none."""
    listed = {call.id for call in reply.tool_calls}
    added = []
    for result in results:
        call_id = result.tool_call_id or ""
        block = block_of_call(reply, call_id)
        if block is not None and call_id not in listed:
            listed.add(call_id)
            added.append(_call_for(block, call_id, is_ordinary=kind_of(block) == "call" and result.role == "tool"))
    if not added:
        return reply
    return memoized(reply, (STAND_IN, *added), lambda _: reply.replace(tool_calls=[*reply.tool_calls, *added]))


def block_of_call(reply: Message, call_id: str) -> Block | None:
    """The block that makes a call, if the reply has one."""
    candidates = (block for block in reply.blocks if is_provider_block(block) or kind_of(block) == "call")
    return next((block for block in candidates if call_id in own_ids(block)), None)


def _call_for(block: Block, call_id: str, *, is_ordinary: bool) -> ToolCall:
    inner = bare(block)
    details: Any = {key: value for key, value in inner.items() if key not in _LABEL_KEYS and not key.endswith("_id")}
    if kind_of(block) == "call":
        details = next((inner[key] for key in _ARGUMENT_KEYS if key in inner), {})
    arguments = details if isinstance(details, str) else json.dumps(details, ensure_ascii=False)
    name = str(inner.get("name") or type_of(inner))
    return ToolCall(call_id, name, arguments, {} if is_ordinary else {STAND_IN: True})


def for_result(result: Message, reply: Message) -> Message:
    """The stand-in for one of a reply's results. An ordinary result is returned itself."""
    call_id = result.tool_call_id or ""
    block = block_of_call(reply, call_id)
    is_providers_own = result.role == "user" or (block is not None and is_provider_block(block))
    is_unseen = call_id in calls_made_by_code(reply)
    if not (is_providers_own or is_unseen or any(map(is_provider_block, result.blocks))):
        return result
    key = (STAND_IN, is_providers_own, is_unseen)
    return memoized(result, key, lambda _: _stand_in(result, is_providers_own, is_unseen)) or result


def for_missing_result(reply: Message, call_id: str) -> Message:
    """The filler for a call that has no result. A provider's own type of call gets the result of that type."""
    filler = Message("tool", wording.NO_RESULT, tool_call_id=call_id)
    block = block_of_call(reply, call_id)
    if block is None or not is_provider_block(block) or not type_of(bare(block)).endswith("_call"):
        return filler
    wrapper = {"type": f"{type_of(bare(block))}_output", "output": wording.NO_RESULT}
    return for_result(filler.replace(content=[wrapper]), reply)


def readable(message: Message) -> Message:
    """A result whose text is inside a block, with that text as its content. Any other message is returned itself."""
    is_result = message.role == "tool" or is_answer(message)
    found = _text_inside(message.blocks, may_be_a_small_part=True) if is_result else None
    if found is None:
        return message
    _, text = found
    return message.replace(content=text)


def _stand_in(result: Message, is_providers_own: bool, is_unseen: bool) -> Message | None:
    given: dict[str, Any] = {"role": result.role, "fields": result.fields, "is_providers_own": is_providers_own}
    native = {**result.native, STAND_IN: given}
    if is_unseen:
        given["content"] = result.blocks or result.content
        return result.replace(role="tool", content="", native={**native, UNSEEN: True})

    # An ordinary tool's data may list tools too, and changes nothing.
    is_lasting_result = any(map(is_lasting if is_providers_own else _refers_to_a_tool, result.blocks))
    found = None if is_lasting_result else _text_inside(result.blocks, may_be_a_small_part=is_providers_own)
    if found:
        path, text = found
        hollow = [with_value(result.blocks[0], path, "")]
        given.update(content=hollow, path=path)
        return result.replace(role="tool", content=text, fields={STAND_IN: hollow}, native=native)

    counted = list(result.blocks)
    if result.content.startswith(("data:image/", "https://")) and not result.blocks:  # a screenshot, as a bare URL
        counted = [{"type": "image_url", "image_url": {"url": result.content}}]
    is_plain_text = all(kind_of(block) == "text" for block in counted)
    if is_plain_text or not (is_providers_own or is_lasting_result):
        return None
    given["content"] = result.blocks or result.content
    return result.replace(role="tool", content="", fields={STAND_IN: counted}, native=native)


def _refers_to_a_tool(block: Block) -> bool:
    content = block.get("content")
    inner = content if isinstance(content, list | tuple) else ()
    return any(isinstance(part, Mapping) and type_of(bare(part)) == "tool_reference" for part in (block, *inner))


def _text_inside(blocks: Sequence[Block], *, may_be_a_small_part: bool = False) -> tuple[Path, str] | None:
    """The place and the text of the longest string in a result that is one provider's block."""
    if len(blocks) != 1 or not is_provider_block(blocks[0]):
        return None
    longest = max(_strings(blocks[0], ()), key=lambda found: len(found[1]), default=None)
    if longest is None:
        return None
    _, text = longest
    is_most_of_it = len(text) >= characters_in(blocks[0]) * _LEAST_TEXT_SHARE
    is_prose_or_lines = any(space in text.strip() for space in " \n")  # and so no id, URL or encoded data
    return longest if is_prose_or_lines and (is_most_of_it or may_be_a_small_part) else None


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _strings(item, (*path, index))
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if key not in _LABEL_KEYS and not key.endswith("_id"):
                yield from _strings(item, (*path, key))


def with_value(container: Any, path: Sequence[str | int], value: str) -> Any:
    """A copy of nested dicts and lists, with another value at the end of `path`."""
    if not path:
        return value
    copy: Any = dict(container) if isinstance(container, Mapping) else list(container)
    copy[path[0]] = with_value(container[path[0]], path[1:], value)
    return copy


def as_given(stand_in: Message) -> Message:
    """The message that a stand-in stands for, with the stand-in's text in the place of the text that may be cut."""
    if STAND_IN not in stand_in.native or stand_in.native[STAND_IN]["role"] is None:
        return stand_in
    return memoized(stand_in, as_given, _as_given)


def _as_given(stand_in: Message) -> Message:
    given = stand_in.native[STAND_IN]
    native = {key: value for key, value in stand_in.native.items() if key != STAND_IN}
    if given.get("is_providers_own"):
        native[PROVIDERS_OWN] = True
    content = given["content"]
    if "path" in given:
        content = with_value(content, (0, *given["path"]), stand_in.content)
    call_id = stand_in.tool_call_id if given["role"] == "tool" else None
    return stand_in.replace(
        role=given["role"], content=content, fields=given["fields"], native=native, tool_call_id=call_id
    )
