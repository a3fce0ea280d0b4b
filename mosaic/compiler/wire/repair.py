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
from mosaic.compiler.wire import stand_ins
from mosaic.lenses import MessageFilter
from mosaic.values.blocks import MEDIA_KINDS, Block, is_signed, kind_of, text_block
from mosaic.values.messages import Message, ToolCall, is_blank, memoized, with_substitution, with_text
from mosaic.values.provider_blocks import answers, has_provider_blocks, is_answer, is_paused, is_provider_block
from mosaic.values.refs import ref_of

Cut = Literal["masked", "shortened"]
"""How the budget made a message smaller: to a marker alone, or to a part of it."""

IS_PRESENTABLE = "presentable"
"""A key in `Message.native`, for a message that Mosaic wrote for an earlier request. Its tags are real."""

JOINT_TOKENS = 2  # what `suffixed` may add between a message and the note after it

_WORTH_MEMOIZING = 2000
_ARGUMENT_KEYS = ("input", "args", "arguments", "partial_json", "tool_kwargs")
_INLINE_REASONING = re.compile(r"\s*<(think|thinking)>.*?</\1>\s*", re.DOTALL)


class Entry(NamedTuple):
    """A message as a prompt shows it. `source` is the one at `position` that it stands for; a filler has none."""

    position: int
    source: Message | None
    message: Message
    cut: Cut | None = None

    @property
    def ref(self) -> int:
        """The number by which a marker names the message."""
        return ref_of(self.source, self.position)


Unit = list[Entry]
"""One entry, or a call and its results: what stays or goes together."""


class CallIds:
    """Gives a repeated call id a new one, since some providers want them unique. It is the same in every process."""

    def __init__(self, *earlier: CallIds) -> None:
        self.used: dict[str, int] = {}
        self.earlier = earlier
        self._earlier_end: float = math.inf  # the ids in `earlier` count as taken only before this position

    def unique(self, wanted: str, position: int) -> str:
        """Take an id for the call at `position`: the wanted one if it is free, or else one made from it."""
        given = wanted
        while not given or self._is_taken(given):
            digest = hashlib.sha256(f"{position} {given!a}".encode()).hexdigest()
            given = wanted[:-9] + digest[:9]  # providers limit an id's length, and Mistral wants exactly nine
        self.used[given] = position
        return given

    def _is_taken(self, call_id: str) -> bool:
        return call_id in self.used or any(ids.used.get(call_id, math.inf) < self._earlier_end for ids in self.earlier)

    def as_before(self, position: int) -> CallIds:
        """The ids as they were before `position`, so that a call that is repaired again gets the same ones."""
        ids = CallIds(self)
        ids._earlier_end = position
        return ids

    @property
    def any_used(self) -> bool:
        return bool(self.used)

    def forget_from(self, position: int) -> None:
        """Free the ids of the calls from `position` on."""
        while self.used and next(reversed(self.used.values())) >= position:
            self.used.popitem()


def units(
    messages: Sequence[tuple[int, Message]], lens: MessageFilter, ids: CallIds, *, is_open: bool = False
) -> Iterator[Unit]:
    """The messages as units that can be sent. `is_open` says that they are the tool loop of an unanswered question.

    Blank messages and results without a call are left out. A call without a result gets a filler.
    """
    answered_to = 0  # a user's message before this index may be part of an exchange already
    asking = wording.NO_REPLY
    for index, (position, message) in enumerate(messages):
        if message.role == "tool" or (index < answered_to and answers(message, asking)):
            continue
        if message.tool_calls or (message.role == "assistant" and message.blocks):
            asking = message
            answered_to = index + 1
            while answered_to < len(messages) and may_follow_a_call(messages[answered_to][1]):
                answered_to += 1
            following = messages[index + 1 : answered_to]
            results = [(at, given, part) for at, given in following for part in stand_ins.as_results(given, message)]
            with_calls_listed = stand_ins.with_block_calls(message, [part for _, _, part in results])
            if with_calls_listed.tool_calls:
                # The loop goes on over the results, so that system notes among them come after the unit.
                yield _exchange(Entry(position, message, with_calls_listed), results, lens, ids)
                continue
        if message.role == "system" and has_provider_blocks(message):
            yield [Entry(position, message, stand_ins.for_setting(message))]
            continue
        shown = presentable(lens.clip_once(message))
        if is_open and is_paused(shown):
            yield [Entry(position, message, stand_ins.for_paused(shown)), Entry(position, None, stand_ins.PAUSE)]
        elif not is_blank(shown):
            yield [Entry(position, message, shown)]


def may_follow_a_call(message: Message) -> bool:
    """Whether a message can stand between a call and the next reply or question: as a result, or a system note."""
    return message.role in ("tool", "system") or is_answer(message)


def presentable(message: Message) -> Message:
    """The message with no blank text block and none of Mosaic's tags. A system message becomes a user's note."""
    if message.blocks or message.role == "system" or len(message.content) > _WORTH_MEMOIZING:
        return memoized(message, "presentable", _changed) or message
    if "<" in message.content or message.name is not None or _only_refuses(message):
        return _changed(message) or message
    return message


def without_blank_text(message: Message) -> Message:
    blocks = [block for block in message.blocks if kind_of(block) != "text" or block["text"].strip()]
    if len(blocks) == len(message.blocks):
        return message
    return message.replace(content=blocks)


def with_knowledge(message: Message, knowledge: str) -> Message:
    """A template's message, with `knowledge` in the place of its marks."""
    if KNOWLEDGE_MARK not in message.content:
        return message
    filled = without_blank_text(with_substitution(message, KNOWLEDGE_MARK, knowledge))
    if is_blank(filled):
        return with_text(filled, wording.NO_KNOWLEDGE)
    return filled


def without_inline_reasoning(message: Message) -> Message:
    """A reply without the `<think>` text that some models open with. No model reads it in a finished turn."""
    found = _INLINE_REASONING.match(message.content)
    if not found:
        return message
    rest = message.content[found.end() :]
    if not rest and not message.tool_calls:  # nothing would be left to send
        return message
    return memoized(message, "unreasoned", lambda _: without_blank_text(with_text(message, rest)))


def without_thinking(message: Message) -> Message:
    """The message without its blocks of signed thinking."""
    if not any(map(is_signed, message.blocks)):
        return message
    unsigned = [block for block in message.blocks if not is_signed(block)]
    return memoized(message, "unsigned", lambda _: message.replace(content=unsigned))


def _changed(message: Message) -> Message | Literal[False]:
    """The presentable form, or False if the message is fine as it is, so that its memo does not refer back to it."""
    if IS_PRESENTABLE in message.native:
        return False
    if message.role == "system":
        return _as_note(message)
    if _only_refuses(message):
        fields = dict(message.fields)
        return message.replace(content=fields.pop("refusal"), fields=fields)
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
    if content == (message.blocks or message.content) and name == message.name:
        return False
    return message.replace(content=content, name=name)


def _as_note(system: Message) -> Message | Literal[False]:
    """A system message's text and attachments as a user's message, or False if it has neither."""
    media = [block for block in system.blocks if kind_of(block) in MEDIA_KINDS]
    if not (media or system.content.strip()):
        return False
    note = wording.enclosed("note", system.content)
    return Message("user", [text_block(note), *media] if media else note)


def _only_refuses(message: Message) -> bool:
    """OpenAI gives a refusal in a field, with no content. Left out as blank, it would leave its question unanswered."""
    return message.role == "assistant" and isinstance(message.fields.get("refusal"), str) and is_blank(message)


def _is_sendable(block: Block, message: Message) -> bool:
    kind = kind_of(block)
    if kind == "text":
        return bool(block["text"].strip())
    if kind == "call":
        return bool(message.tool_calls)
    return True


def _exchange(
    request: Entry, results: Sequence[tuple[int, Message, Message]], lens: MessageFilter, ids: CallIds
) -> Unit:
    """A message that calls tools, with exactly one result for each call, under ids that are unique.

    Each of the `results` is a position, the message that is there, and one result that it holds.
    """
    reply = request.message
    calls = reply.tool_calls
    given = tuple(call.id if stand_ins.is_stand_in(call) else ids.unique(call.id, request.position) for call in calls)
    shown = presentable(lens.clip_once(reply))
    if given != tuple(call.id for call in calls):
        shown = memoized(shown, given, partial(_with_call_ids, given))
    elif shown.content.isspace():
        shown = without_blank_text(shown) if shown.blocks else shown.replace(content="")
    waiting: dict[str, list[str]] = {}
    for call, new_id in zip(calls, given, strict=True):
        waiting.setdefault(call.id, []).append(new_id)
    unit = [request._replace(message=shown)]
    for place, source, result in results:
        if new_ids := waiting.get(result.tool_call_id or ""):
            if reply.blocks or result.blocks:
                result = stand_ins.for_result(result, reply)
            if not stand_ins.is_whole(result):
                result = presentable(lens.clip_once(result))
            unit.append(Entry(place, stand_ins.as_tools(source), _as_result(result, new_ids.pop(0))))
    last = unit[-1].position
    unanswered = [new_id for new_ids in waiting.values() for new_id in new_ids]
    return unit + [Entry(last, None, stand_ins.for_missing_result(shown, new_id)) for new_id in unanswered]


def _as_result(result: Message, call_id: str) -> Message:
    if is_blank(result) and not stand_ins.is_whole(result):
        return result.replace(content=wording.EMPTY_RESULT, tool_call_id=call_id)
    if result.tool_call_id == call_id:
        return result
    return memoized(result, ("result", call_id), lambda _: result.replace(tool_call_id=call_id))


def _with_call_ids(ids: Sequence[str], message: Message) -> Message:
    return with_calls(message, [replace(call, id=new) for call, new in zip(message.tool_calls, ids, strict=True)])


def with_calls(message: Message, calls: Sequence[ToolCall]) -> Message:
    """The message with other ids or arguments for its calls, in the blocks that repeat them too."""
    pending = list(zip(message.tool_calls, calls, strict=True))
    blocks = [_restated(block, pending) if _may_repeat_a_call(block) else block for block in message.blocks]
    text = message.content if message.content.strip() else ""
    return message.replace(content=blocks or text, tool_calls=calls)


def _may_repeat_a_call(block: Block) -> bool:
    return kind_of(block) == "call" or is_provider_block(block)


def _restated(block: Block, pending: list[tuple[ToolCall, ToolCall]]) -> Block:
    """A block that repeats a call, changed as that call was. Its (old, new) pair is taken out of `pending`."""
    id_key = next((key for key in ("call_id", "tool_call_id") if key in block), "id")
    index = next((index for index, (old, _) in enumerate(pending) if old.id == block.get(id_key)), None)
    if index is None:
        return block
    old, new = pending.pop(index)
    restated = {**block, id_key: new.id}
    if is_provider_block(block):  # only its id is understood
        return restated
    if new.arguments != old.arguments:
        for key in block.keys() & _ARGUMENT_KEYS:
            restated[key] = new.arguments if isinstance(block[key], str) else json.loads(new.arguments)
    for key in block.keys() & ("name", "tool_name"):
        restated[key] = new.name
    return restated


def needs_joining(before: Message, after: Message) -> bool:
    """Whether two messages may not be neighbours: they have one role, or a user speaks straight after a tool."""
    if before.role == "tool":
        return after.role == "user"
    return before.role == after.role


def merged(run: Sequence[Message]) -> Message:
    """Messages of one role as one. Where their names differ, each text says whose it is."""
    if len(run) == 1:
        return run[0]
    name = run[-1].name
    if any(message.name != name for message in run):
        run = [with_name_in_text(message) for message in run]
        name = None

    content: str | list[Block]
    if any(message.blocks for message in run):
        content = wording.escape_split_tags([block for message in run for block in blocks_of(message)])
    else:
        paragraphs = [text_block(f"{message.content}\n\n") for message in run if message.content]
        content = "".join(block["text"] for block in wording.escape_split_tags(paragraphs)).removesuffix("\n\n")
    # Only the last can have tool calls, since results follow them.
    return run[-1].replace(content=content, name=name)


def with_name_in_text(message: Message) -> Message:
    """The message with its speaker's name, if it has one, before its text and its attachments."""
    if not message.name:
        return message
    label = f"{wording.escape_tags(message.name)}: "
    blocks = list(message.blocks)
    if not any(kind_of(block) in MEDIA_KINDS for block in blocks):
        return with_text(message, label + message.content)
    first = next(place for place, block in enumerate(blocks) if kind_of(block) in ("text", *MEDIA_KINDS))
    if kind_of(blocks[first]) == "text":
        blocks[first] = {**blocks[first], "text": label + blocks[first]["text"]}
    else:
        blocks.insert(first, text_block(label))
    return message.replace(content=blocks)


def blocks_of(message: Message) -> Sequence[Block]:
    """The message's content as blocks, even if it is plain text."""
    if message.blocks:
        return message.blocks
    return [text_block(message.content)] if message.content else []


def prefixed(message: Message, text: str) -> Message:
    if message.blocks:
        return message.replace(content=[text_block(text), *message.blocks])
    return message.replace(content=text + message.content)


def suffixed(message: Message, text: str) -> Message:
    if message.blocks:
        return message.replace(content=[*message.blocks, text_block(text)])
    return message.replace(content=f"{message.content}\n{text}")


class Joiner:
    """Mends the places where two messages may not be neighbours.

    It remembers the last request's merged messages, so that their tokens are counted once.
    """

    def __init__(self) -> None:
        # The key is the originals' `id()`s. The value holds on to them, so that no other object can get those.
        self._merges: dict[tuple[int, ...], tuple[Sequence[Message], Message]] = {}

    def join(self, messages: list[Message], seams: Sequence[int]) -> list[tuple[int, int, Message]]:
        """Edits, as (start, stop, replacement). `seams` are the indexes of messages that clash with the one before."""
        earlier = self._merges
        self._merges = {}
        edits = []
        for span in _spans_to_replace(messages, seams):
            run = messages[span.start : span.stop]
            key = tuple(map(id, run))
            if key in earlier:
                _, replacement = earlier[key]
            elif run:
                replacement = merged(run)
            else:
                replacement = wording.NO_REPLY
            self._merges[key] = (run, replacement)
            edits.append((span.start, span.stop, replacement))
        return edits


def _spans_to_replace(messages: list[Message], seams: Sequence[int]) -> list[range]:
    """Each run of one role, which is merged, and an empty span after a tool's result, where a reply is put in."""
    spans: list[range] = []
    for seam in seams:
        if messages[seam - 1].role == "tool":
            spans.append(range(seam, seam))
        elif spans and seam - 1 in spans[-1]:
            spans[-1] = range(spans[-1].start, seam + 1)
        else:
            spans.append(range(seam - 1, seam + 1))
    return spans
