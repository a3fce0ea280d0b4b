"""The one rule for where a caller's list of messages stands in a chat: by ids, and then by exact overlap."""

from __future__ import annotations

import json
import os
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from mosaic.chat.history import History
from mosaic.compiler import wording
from mosaic.errors import InputError
from mosaic.values.blocks import MEDIA_KINDS, Block, kind_of, media_of
from mosaic.values.messages import Message, arguments_object

_RECENT = 200  # how far back an id is looked for, beyond the length of the list that has it
_LEAST_RUN = 2  # one equal message, such as "Yes", may be a coincidence


class Match(NamedTuple):
    """Where a list stands in a chat."""

    known: int
    """How many of the list's first messages are not new."""
    end: int
    """The position at which the rest belongs. If it is before the chat's end, the list has gone back."""


class Said(NamedTuple):
    """All of a message that survives a trip through a client or another framework. Two equal ones are one message."""

    role: str
    text: str
    tool_call_id: str | None
    calls: tuple[Hashable, ...]
    media: tuple[str, ...]

    @classmethod
    def of(cls, message: Message) -> Said:
        # Engines strip a reply, and join text blocks in their own ways, so spacing does not count.
        text = " ".join(message.content.replace(wording.MEDIA_OMITTED, "").split())
        calls = tuple((call.id, call.name, _normalized(call.arguments)) for call in message.tool_calls)
        locations = [_location(block) for block in message.blocks if kind_of(block) in MEDIA_KINDS]
        return cls(message.role, text, message.tool_call_id, calls, tuple(filter(None, locations)))


def find_match(history: History, given: Sequence[Message], *, is_input: bool, handed_out: int = 0) -> Match:
    """Find where a list of messages stands in a chat. System messages take no part.

    Args:
        history: The chat's messages.
        given: The caller's list.
        is_input: Whether the list ends in a call's input, and is not only the history before it.
        handed_out: How many of the list's first messages are known to be a request that was made from the chat.

    Raises:
        InputError: The list has earlier replies, and nothing shows where in the chat they belong.
    """
    all_new = Match(0, history.end)
    if history.newest(_is_spoken) is None:
        return all_new
    greeting = list(takewhile(_is_greeting, given))
    start = max(len(greeting), handed_out)
    places = [index for index in range(start, len(given)) if _is_spoken(given[index])]
    if not places:
        return Match(start, history.end)

    messages = [given[index] for index in places]
    match = _by_ids(history, messages) or _by_content(history, messages, is_input, is_request=handed_out > 0)
    if match.known:
        return Match(places[match.known - 1] + 1, match.end)
    is_new_greeting = bool(greeting) and not handed_out and Said.of(greeting[-1]) not in _said_backwards(history)
    if is_new_greeting and match.end == history.end:
        return all_new
    return Match(start, match.end)


def _by_ids(history: History, given: Sequence[Message]) -> Match | None:
    """Match up to the last message that has a stored id. One with a stored id and other content is an edit."""
    ids = {message.id for message in given if message.id}
    if not ids:
        return None
    recent = islice(history.positions_backwards(), len(given) + _RECENT)
    positions = {history[position].id: position for position in recent if history[position].id in ids}
    match = None
    for index, message in enumerate(given):
        position = positions.get(message.id)
        if position is None:
            continue
        if Said.of(history[position]) != Said.of(message):
            return Match(index, position)
        match = Match(index + 1, position + 1)
    return match


def _by_content(history: History, given: Sequence[Message], is_input: bool, *, is_request: bool) -> Match:
    said = [Said.of(message) for message in given]
    if is_input and not _has_reply(said):  # the usual call, which costs the same for any chat
        return Match(_overlap_with_end(history, said), history.end)

    # A call's own input is the user's text, whatever it looks like.
    worded = _end_of_request(history, given[:-1] if is_input else given)
    if is_request or worded:  # a request leaves out and rewords messages, so it never shows that the chat went back
        rest = said[worded:]
        known = _overlap_with_end(history, rest)
        if not known:
            known = max((run.known for run in _runs(_comparable(history, rest), rest)), default=0)
        return Match(worded + known, history.end)

    overlap = _overlap_with_end(history, said)
    if overlap and not _has_reply(said[overlap:]):
        return Match(overlap, history.end)
    stored = _comparable(history, said)
    if edit := _single_edit(stored, said):
        return edit
    departure = _departure(stored, said)
    if departure and departure.known >= overlap:
        return departure
    if overlap or not _has_reply(said):
        return Match(overlap, history.end)
    raise InputError(
        "These messages have earlier replies, and neither their ids nor their text shows where they belong in the "
        "stored chat, so nothing was changed. If you keep the history yourself, use with_limit(llm, limit=...), which "
        "stores nothing. If Mosaic keeps it, pass only the new messages. To start over, reset or delete the chat first."
    )


def _overlap_with_end(history: History, given: Sequence[Said]) -> int:
    """Return the length of the list's longest start that leads up to the chat's last message. It may have gaps."""
    last = next(_said_backwards(history))
    question = history.newest(lambda message: message.role == "user")
    last_question = Said.of(question) if question else None
    for length in range(len(given), 0, -1):
        if given[length - 1] != last:
            continue
        backwards = given[length - 1 :: -1]
        if next((said for said in backwards if said.role == "user"), last_question) != last_question:
            continue  # an equal reply to another question
        stored = _said_backwards(history)
        if all(said in stored for said in backwards):  # each search goes on where the one before it stopped
            return length
    return 0


class _Stored(NamedTuple):
    position: int
    said: Said


def _single_edit(stored: Sequence[_Stored], given: Sequence[Said]) -> Match | None:
    """Return the place of the edit in a list that has the whole chat with one message changed, or else None."""
    if len(given) < len(stored) or len(stored) - 1 < _LEAST_RUN:
        return None
    differing = [index for index, entry in enumerate(stored) if entry.said != given[index]]
    if len(differing) != 1:
        return None
    return Match(differing[0], stored[differing[0]].position)


def _departure(stored: Sequence[_Stored], given: Sequence[Said]) -> Match | None:
    """Return where a list that stops early, or has an edit, leaves the chat. None if that is not certain."""
    questions = [entry for entry in stored if entry.said.role == "user"]
    if not stored or not (_has_reply(given) or len(questions) == 1):
        return None

    runs = sorted(_runs(stored, given), reverse=True)
    if len(runs) > 1 and runs[0].known == runs[1].known:
        return None
    if runs:
        longest = runs[0]
        later = [entry for entry in stored if entry.position >= longest.end]
        rest = given[longest.known :]
        is_gap = bool(_runs(later, rest))  # then the list has only left messages out
        return None if is_gap else longest

    # The first exchange differs. The list is still this chat if it is as long, and has a question in the same place.
    pairs = list(zip(stored, given, strict=False))
    shares_a_question = any(entry.said == said and said.role == "user" for entry, said in pairs)
    if not shares_a_question or (len(given) < len(stored) and len(given) > 1):
        return None
    if stored[0].said == given[0]:
        return Match(1, stored[0].position + 1)
    return Match(0, stored[0].position)


def _runs(stored: Sequence[_Stored], given: Sequence[Said]) -> list[Match]:
    """Return each place where the chat has the list's first messages, one after another."""
    runs = []
    for start in range(len(stored)):
        length = 0
        while length < min(len(given), len(stored) - start) and stored[start + length].said == given[length]:
            length += 1
        if length >= _LEAST_RUN:
            runs.append(Match(length, stored[start + length - 1].position + 1))
    return runs


def _comparable(history: History, given: Sequence[Said]) -> list[_Stored]:
    """Return the chat from its first question on. Tool steps are left out if the list has none, as in most clients."""
    has_steps = any(said.calls or said.role == "tool" for said in given)
    stored: list[_Stored] = []
    for position, message in enumerate(history.since(history.first), history.first):
        is_step = bool(message.tool_calls) or message.role == "tool"
        if not _is_spoken(message) or (is_step and not has_steps) or (not stored and _is_greeting(message)):
            continue
        stored.append(_Stored(position, Said.of(message)))
    return stored


def _end_of_request(history: History, given: Sequence[Message]) -> int:
    """Return the index after the last message that has Mosaic's own wording, as a request does, or else 0."""
    for index in reversed(range(len(given))):
        message = given[index]
        if wording.is_own_wording(message.content) and Said.of(message) not in _said_backwards(history):
            following = [later.content for later in given[index + 1 : index + 2]]
            return index + 2 if following == [wording.CONTINUED.content] else index + 1
    return 0


def _said_backwards(history: History) -> Iterator[Said]:
    return (Said.of(message) for message in reversed(history) if _is_spoken(message))


def _has_reply(given: Sequence[Said]) -> bool:
    return any(said.role == "assistant" for said in given)


def _is_spoken(message: Message) -> bool:
    return message.role != "system"


def _is_greeting(message: Message) -> bool:
    """Whether a message that comes before any question may be a client's own greeting."""
    return message.role == "assistant" and not message.tool_calls


def _normalized(arguments: str) -> str:
    """Return a call's arguments in one spelling, since each framework writes its own JSON."""
    parsed = arguments_object(arguments)
    return arguments if parsed is None else json.dumps(parsed, sort_keys=True)


def _location(block: Block) -> str | None:
    """Return an attachment's URL, data or path. A file that is gone has none, since it is handed out as a marker."""
    path = block.get("path")
    location = media_of(block).location
    if not location and isinstance(path, str) and os.path.isfile(path):
        return path
    return location
