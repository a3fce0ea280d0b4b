"""Turning any run of messages into a sequence that every provider takes. The stored messages stay as they are."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from mosaic.compiler import wording
from mosaic.compiler.request import KNOWLEDGE_MARK
from mosaic.lenses import MessageFilter
from mosaic.values.blocks import Block, is_signed, kind_of, text_block
from mosaic.values.messages import Message, ToolCall, is_blank, memoized, with_substitution, with_text

Cut = Literal["masked", "shortened"]
"""How the budget made a message smaller: to a marker alone, or to a part of it."""

_WORTH_MEMOIZING = 2000
_ARGUMENT_KEYS = ("input", "args", "arguments", "partial_json", "tool_kwargs")
_INLINE_REASONING = re.compile(r"\s*<(think|thinking)>.*?</\1>\s*", re.DOTALL)


class Entry(NamedTuple):
    """A message as a prompt shows it. `source` is the one at `position` that it stands for; a filler has none."""

    position: int
    source: Message | None
    message: Message
    cut: Cut | None = None


Unit = list[Entry]
"""One entry, or a call and its results: what stays or goes together."""


class CallIds:
    """Gives a repeated call id a new one, since some providers want them unique. It is the same in every process."""

    def __init__(self, *earlier: CallIds) -> None:
        self.used: dict[str, int] = {}
        self.earlier = earlier
        self._horizon: float = math.inf

    def unique(self, wanted: str, position: int) -> str:
        given = wanted
        while not given or self._is_taken(given):
            digest = hashlib.sha256(f"{position} {given!a}".encode()).hexdigest()
            given = wanted[:-9] + digest[:9]  # providers limit an id's length, and Mistral wants exactly nine
        self.used[given] = position
        return given

    def _is_taken(self, call_id: str) -> bool:
        return call_id in self.used or any(ids.used.get(call_id, math.inf) < self._horizon for ids in self.earlier)

    def as_before(self, position: int) -> CallIds:
        """For repairing a call again, to the same ids."""
        ids = CallIds(self)
        ids._horizon = position
        return ids

    @property
    def any_used(self) -> bool:
        return bool(self.used)

    def forget_from(self, position: int) -> None:
        while self.used and next(reversed(self.used.values())) >= position:
            self.used.popitem()


def units(messages: Sequence[tuple[int, Message]], lens: MessageFilter, ids: CallIds) -> Iterator[Unit]:
    """Blank messages and results without a call are left out. A call without a result gets a filler."""
    index = 0
    while index < len(messages):
        position, message = messages[index]
        index += 1
        if message.tool_calls:
            end = index
            while end < len(messages) and messages[end][1].role in ("tool", "system"):
                end += 1
            yield _exchange(position, message, messages[index:end], lens, ids)
            # The loop goes on over the results, so that system notes among them come after the unit.
        elif message.role != "tool" and not is_blank(shown := presentable(lens.clip_once(message))):
            yield [Entry(position, message, shown)]


def presentable(message: Message) -> Message:
    """With no blank text block and none of Mosaic's tags; a system message becomes a note from the user's side."""
    if message.blocks or message.role == "system" or len(message.content) > _WORTH_MEMOIZING:
        return memoized(message, "presentable", _changed) or message
    return (("<" in message.content or message.name is not None) and _changed(message)) or message


def without_blank_text(message: Message) -> Message:
    blocks = [block for block in message.blocks if kind_of(block) != "text" or block["text"].strip()]
    return message if len(blocks) == len(message.blocks) else message.replace(content=blocks)


def with_knowledge(message: Message, knowledge: str) -> Message:
    """A template's message, with `knowledge` in the place of its marks."""
    if KNOWLEDGE_MARK not in message.content:
        return message
    filled = without_blank_text(with_substitution(message, KNOWLEDGE_MARK, knowledge))
    return with_text(filled, wording.NO_KNOWLEDGE) if is_blank(filled) else filled


def without_inline_reasoning(message: Message) -> Message:
    """A reply without the `<think>` text that some models open with. No model reads it in a finished turn."""
    found = _INLINE_REASONING.match(message.content)
    rest = message.content[found.end() :] if found else ""
    if not (found and (rest or message.tool_calls)):
        return message
    return memoized(message, "unreasoned", lambda _: without_blank_text(with_text(message, rest)))


def without_thinking(message: Message) -> Message:
    if not any(map(is_signed, message.blocks)):
        return message
    unsigned = [block for block in message.blocks if not is_signed(block)]
    return memoized(message, "unsigned", lambda _: message.replace(content=unsigned))


def _changed(message: Message) -> Message | Literal[False]:
    """The presentable form, or False if the message is fine as it is, so that its memo does not refer back to it."""
    if message.role == "system":
        return bool(message.content.strip()) and Message("user", wording.enclosed("note", message.content))
    escape = str if message.role == "assistant" else wording.escape_tags
    blocks = [
        {**block, "text": escape(block["text"])} if kind_of(block) == "text" else block
        for block in message.blocks
        if _is_sendable(block, message)
    ]
    if message.role != "assistant":
        blocks = wording.escape_split_tags(blocks)
    content = tuple(blocks) if message.blocks else escape(message.content)
    name = message.name and wording.escape_tags(message.name)
    is_same = (content, name) == (message.blocks or message.content, message.name)
    return False if is_same else message.replace(content=content, name=name)


def _is_sendable(block: Block, message: Message) -> bool:
    kind = kind_of(block)
    return bool(block["text"].strip()) if kind == "text" else kind != "call" or bool(message.tool_calls)


def _exchange(
    position: int,
    request: Message,
    following: Sequence[tuple[int, Message]],
    lens: MessageFilter,
    ids: CallIds,
) -> Unit:
    given = tuple(ids.unique(call.id, position) for call in request.tool_calls)
    shown = presentable(lens.clip_once(request))
    if given != tuple(call.id for call in request.tool_calls):
        shown = memoized(shown, given, partial(_with_call_ids, given))
    elif shown.content.isspace():
        shown = shown.replace(content="")
    waiting: dict[str, list[str]] = {}
    for call, new_id in zip(request.tool_calls, given, strict=True):
        waiting.setdefault(call.id, []).append(new_id)
    unit = [Entry(position, request, shown)]
    for place, result in following:
        if result.role == "tool" and (new_ids := waiting.get(result.tool_call_id or "")):
            unit.append(Entry(place, result, _as_result(presentable(lens.clip_once(result)), new_ids.pop(0))))
    last = unit[-1].position
    unanswered = [new_id for new_ids in waiting.values() for new_id in new_ids]
    return unit + [Entry(last, None, Message("tool", wording.NO_RESULT, tool_call_id=new_id)) for new_id in unanswered]


def _as_result(result: Message, call_id: str) -> Message:
    if is_blank(result):
        return result.replace(content=wording.EMPTY_RESULT, tool_call_id=call_id)
    if result.tool_call_id == call_id:
        return result
    return memoized(result, ("result", call_id), lambda _: result.replace(tool_call_id=call_id))


def _with_call_ids(ids: Sequence[str], message: Message) -> Message:
    return with_calls(message, [replace(call, id=new) for call, new in zip(message.tool_calls, ids, strict=True)])


def with_calls(message: Message, calls: Sequence[ToolCall]) -> Message:
    """The message with other ids or arguments for its calls, in the blocks that repeat them too."""
    pending = list(zip(message.tool_calls, calls, strict=True))
    blocks = [_restated(block, pending) if kind_of(block) == "call" else block for block in message.blocks]
    return message.replace(content=blocks or (message.content.strip() and message.content), tool_calls=calls)


def _restated(block: Block, pending: list[tuple[ToolCall, ToolCall]]) -> Block:
    key = next((key for key in ("call_id", "tool_call_id") if key in block), "id")
    for index, (old, new) in enumerate(pending):
        if old.id == block.get(key):
            del pending[index]
            held = [name for name in _ARGUMENT_KEYS if name in block and new.arguments != old.arguments]
            stated = {
                name: new.arguments if isinstance(block[name], str) else json.loads(new.arguments) for name in held
            }
            named = {name: new.name for name in ("name", "tool_name") if name in block}
            return {**block, key: new.id, **stated, **named}
    return block


def needs_joining(before: Message, after: Message) -> bool:
    """Two of one role become one message, and a user may not speak straight after a tool."""
    return after.role == "user" if before.role == "tool" else before.role == after.role


def merged(run: Sequence[Message]) -> Message:
    """Messages of one role as one. Where their names differ, each text says whose it is."""
    if len(run) == 1:
        return run[0]
    named = len({message.name for message in run}) > 1
    parts = [
        with_text(part, f"{wording.escape_tags(part.name)}: {part.content}") if named and part.name else part
        for part in run
    ]
    texts = [text_block(f"{part.content}\n\n") for part in parts if part.content]
    content: str | list[Block] = "".join(block["text"] for block in wording.escape_split_tags(texts))[:-2]
    if any(part.blocks for part in parts):
        content = wording.escape_split_tags([block for part in parts for block in blocks_of(part)])
    # Only the last can have tool calls, since results follow them.
    return run[-1].replace(content=content, name=None if named else run[-1].name)


def blocks_of(message: Message) -> Sequence[Block]:
    return message.blocks or ([text_block(message.content)] if message.content else [])


def prefixed(message: Message, text: str) -> Message:
    return message.replace(content=[text_block(text), *message.blocks] if message.blocks else text + message.content)


def suffixed(message: Message, text: str) -> Message:
    return message.replace(
        content=[*message.blocks, text_block(text)] if message.blocks else f"{message.content}\n{text}"
    )


class Joiner:
    """Joins messages at their seams. It remembers the last request's merges, so that they are counted once."""

    def __init__(self) -> None:
        self._merges: dict[tuple[int, ...], tuple[Sequence[Message], Message]] = {}

    def join(self, messages: list[Message], seams: Sequence[int]) -> list[tuple[int, int, Message]]:
        """Edits, as (start, stop, replacement), for the indexes in `seams` whose message needs joining."""
        spans: list[list[int]] = []
        for seam in seams:
            if messages[seam - 1].role == "tool":
                spans.append([seam, seam])
            elif spans and spans[-1][0] < spans[-1][1] == seam:
                spans[-1][1] += 1
            else:
                spans.append([seam - 1, seam + 1])
        earlier, self._merges = self._merges, {}
        edits = []
        for start, stop in spans:
            run = messages[start:stop]
            key = tuple(map(id, run))
            self._merges[key] = earlier.get(key) or (run, merged(run) if run else wording.NO_REPLY)
            edits.append((start, stop, self._merges[key][1]))
        return edits
