"""Finding where a list of messages that a caller sends stands in a chat."""

from __future__ import annotations

import os
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import count, islice
from typing import NamedTuple

from mosaic.chat.history import History
from mosaic.compiler import wording
from mosaic.values.blocks import MEDIA_KINDS, Block, kind_of, media_of
from mosaic.values.messages import Message

_RECENT = 200  # how far back an id is looked for, beyond the length of the list that has it
_MARKDOWN = str.maketrans("", "", "*_`#")


Essence = Callable[[Message], Hashable]


class Match(NamedTuple):
    """The first `length` given messages stand for the stored ones that come just before `end`."""

    end: int
    length: int


def match_by_ids(history: History, given: Sequence[Message]) -> Match | None:
    """With `end` as a position. A message that has a stored id and other content is an edit, and ends the match."""
    ids = {message.id for message in given if message.id}
    recent = islice(history.positions_backwards(), len(given) + _RECENT) if ids else ()
    places = {history[position].id: position for position in recent if history[position].id in ids}
    match = None
    for index, message in enumerate(given):
        if (position := places.get(message.id)) is not None:
            if essence_of(history[position]) != essence_of(message):
                return Match(position, index)
            match = Match(position + 1, index + 1)
    return match


def match_of(stored: Sequence[Message], given: Sequence[Message], essence: Essence | None = None) -> Match:
    essence = essence or essence_of
    # As strings with one character for each message, runs are found by substring search.
    letters: dict[Hashable, str] = defaultdict(map(chr, count()).__next__)
    old, new = ("".join(letters[essence(message)] for message in part) for part in (stored, given))
    in_chat = set(old)
    worded = [
        index
        for index, message in enumerate(given)
        if wording.is_own_wording(message.content) and new[index] not in in_chat
    ]
    if old and worded:  # an earlier request
        newest = new.rfind(old[-1])
        known = newest if newest >= 0 else max(map(new.rfind, in_chat))
        closing = [message.content for message in given[worded[-1] + 1 :][:1]] == [wording.ACKNOWLEDGEMENT.content]
        return Match(len(old), max(known, worded[-1] + closing) + 1)
    greeting = int(bool(given) and given[0].role == "assistant" and new[0] not in in_chat)  # the client's own
    match = _aligned(old, new[greeting:])
    if not match.end and essence is essence_of and (loose := match_of(stored, given, _loose_essence)).length > 1:
        return loose if loose.end == len(stored) and len(given) < len(stored) else match
    return match._replace(length=match.length + greeting) if match.end else match


def _aligned(old: str, new: str) -> Match:
    """A client may leave out any stretch of older messages. Where it has changed one, the match ends."""
    start = _longest_run(old, new)
    overlap = bisect_left(range(1, len(old) + 1), True, key=lambda size: old[-size:] not in new[start.length :])
    if start.end == len(old) or overlap < 2:
        return start
    found = new.find(old[-overlap:], start.length)
    between = new[start.length : found]
    if set(between) <= set(old) and len(between) < len(old) - overlap - start.end + (not between):
        return Match(len(old), found + overlap)
    return start if start.length else Match(max(len(old) - overlap - found, 0), 0)


def _longest_run(old: str, new: str) -> Match:
    """The longest start of `new` that is in `old`. One message amid the chat is a coincidence."""
    length = bisect_left(range(1, len(new) + 1), True, key=lambda size: new[:size] not in old)
    end = old.rfind(new[:length]) + length
    if length > 1 or (length and end == len(old)):
        return Match(end, length)
    return Match(1, 1) if length and old[0] == new[0] else Match(0, 0)


def essence_of(message: Message) -> Hashable:
    """What survives a trip through a framework or a client, whichever framework wrote the message."""
    media = tuple(_location(block) for block in message.blocks if kind_of(block) in MEDIA_KINDS)
    calls = tuple((call.id, call.name) for call in message.tool_calls)
    text = unicodedata.normalize("NFC", message.content.replace(wording.MEDIA_OMITTED, ""))
    text = "".join((text.translate(_MARKDOWN) if message.role == "assistant" else text).split())
    return message.role, text, message.tool_call_id, calls, tuple(filter(None, media))


def _loose_essence(message: Message) -> Hashable:
    """For a client that has reformatted every message."""
    return message.role, "".join(filter(str.isalnum, message.content.casefold()))


def _location(block: Block) -> str | None:
    path = block.get("path")  # a file that is gone is handed out as a marker
    return media_of(block).location or (path if isinstance(path, str) and os.path.isfile(path) else None)
