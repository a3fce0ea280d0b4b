"""The request by which a model takes notes on a user's messages, and the reading of its reply."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from mosaic.compiler import wording
from mosaic.compiler.shorten import head_and_tail
from mosaic.values.credentials import without_credentials
from mosaic.values.memories import Memory, checked_text
from mosaic.values.messages import Message
from mosaic.values.times import Zone, day_sent, in_zone

# The most notes that one request shows.
LEARNING_NOTES = 150
# A longer message is mostly pasted, so only its start and end are read.
LEARNED_MESSAGE_CHARACTERS = 2000
# The length of an earlier message that is shown only as context.
LEARNED_CONTEXT_CHARACTERS = 300

Action = Literal["add", "replace", "retire", "forget"]
_ACTIONS: tuple[Action, ...] = ("add", "replace", "retire", "forget")


class UnreadMessage(NamedTuple):
    """A message of the user's that a model is to read."""

    chat: str
    position: int
    message: Message
    context: Sequence[Message]
    """Earlier messages of the user's in that chat, by which a model can tell a role-play, for example."""

    @property
    def text(self) -> str:
        return _clipped(self.message.content, LEARNED_MESSAGE_CHARACTERS)


class Decision(NamedTuple):
    """One item of a model's reply: what to do, because of which message, to which note, and with what text."""

    action: Action
    said: UnreadMessage
    old: Memory | None
    text: str
    expires: datetime | None


class NoteTaking:
    """One request: some messages, and the notes that they may change. Its dates are those of the user's `zone`."""

    def __init__(self, messages: Sequence[UnreadMessage], notes: Sequence[Memory], zone: Zone) -> None:
        self._zone = zone
        self._messages = dict(enumerate(messages, 1))
        self.notes = _notes_to_show(notes, messages)

    def request(self) -> str:
        """The whole text to send."""
        notes = [
            wording.entry(f"note {number}, {in_zone(note.stated_at, self._zone).date()}", note.text)
            for number, note in enumerate(self.notes, 1)
        ]
        so_far = wording.section(wording.NOTES_SO_FAR, notes) or wording.NO_NOTES_SO_FAR
        return wording.LEARNING_REQUEST + so_far + wording.section(wording.TO_LEARN_FROM, self._message_lines())

    def decisions(self, reply: str) -> list[Decision]:
        """What a reply asks for. Raises `ValueError` if any part of it is faulty, with none of the reply's text."""
        return [self._decision(item) for item in _items_in(reply)]

    def _message_lines(self) -> list[str]:
        lines = []
        chat_numbers: dict[str, int] = {}
        label = ""
        for number, said in self._messages.items():
            is_first_of_chat = said.chat not in chat_numbers
            chat_number = chat_numbers.setdefault(said.chat, len(chat_numbers) + 1)
            own_label = wording.chat_label(chat_number, day_sent(said.message, self._zone))
            if own_label != label:
                label = own_label
                lines.append(label)
            for earlier in said.context if is_first_of_chat else ():
                context = _clipped(without_credentials(earlier.content), LEARNED_CONTEXT_CHARACTERS)
                lines.append(wording.entry("earlier", context))
            speaker = f" ({wording.label(said.message.name)})" if said.message.name else ""
            lines.append(wording.entry(f"{number}{speaker}", without_credentials(said.text)))
        return lines

    def _decision(self, item: object) -> Decision:
        if not isinstance(item, dict):
            raise ValueError("an item of it is no JSON object")
        actions = [action for action in _ACTIONS if item.get(action) is not None]
        if len(actions) != 1:
            raise ValueError(f"an item of it does not have exactly one of {', '.join(_ACTIONS)}")
        (action,) = actions
        said = self._messages.get(_number(item.get("message")))
        if said is None:
            raise ValueError("it cites a message that it was not given")
        if action == "add":
            return Decision(action, said, None, _note_text(item["add"]), _expiry(item, self._zone))
        number = _number(item[action])
        if not 0 < number <= len(self.notes):
            raise ValueError("it names a note that it was not given")
        if action == "replace":
            return Decision(
                action, said, self.notes[number - 1], _note_text(item.get("with")), _expiry(item, self._zone)
            )
        return Decision(action, said, self.notes[number - 1], "", None)


def _notes_to_show(notes: Sequence[Memory], messages: Sequence[UnreadMessage]) -> Sequence[Memory]:
    """All the notes or, if they are too many, those that are nearest to each of the messages."""
    if len(notes) <= LEARNING_NOTES:
        return notes
    from mosaic.search.notes import NoteSearch  # on first use, as it needs numpy

    search = NoteSearch([note.text for note in notes])
    rankings = [search.best_first(said.text, by_meaning=True)[:LEARNING_NOTES] for said in messages]
    by_turns = dict.fromkeys(chain.from_iterable(zip(*rankings, strict=True)))
    return [notes[number] for number in sorted(islice(by_turns, LEARNING_NOTES))]


def _clipped(text: str, characters: int) -> str:
    return text if len(text) <= characters else head_and_tail(text, characters)


def _items_in(reply: str) -> list[Any]:
    """The JSON list in a reply. Models often put it in a code fence, or after their reasoning."""
    answer = reply.rpartition("</think>")[2]
    try:
        items: list[Any] = json.loads(answer[answer.index("[") : answer.rindex("]") + 1])
    except (ValueError, RecursionError):
        raise ValueError("it is no JSON list") from None
    return items


def _number(value: object) -> int:
    """The number that a model gave, perhaps as a string, or 0 for anything else."""
    digits = str(value).strip()
    return int(digits) if digits.isdecimal() and len(digits) < 10 else 0


def _note_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a note of it has no text")
    return checked_text(value)  # whose `InputError` is a `ValueError`


def _expiry(item: Mapping[str, Any], zone: Zone) -> datetime | None:
    """The end of the day that the item's "until" names."""
    if not item.get("until"):
        return None
    try:
        return in_zone(datetime.combine(date.fromisoformat(str(item["until"])), time.max, zone), UTC)
    except ValueError:
        raise ValueError('an "until" of it is no date') from None
