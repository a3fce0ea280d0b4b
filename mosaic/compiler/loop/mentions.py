"""The identifiers of messages that a request leaves out or shortens, listed by the message that they are from."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import filterfalse, groupby, islice
from operator import attrgetter, itemgetter
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import longest_fitting
from mosaic.compiler import wording
from mosaic.compiler.history.transcript import Transcript
from mosaic.cutting import identifiers
from mosaic.cutting.identifiers import Identifier
from mosaic.cutting.structures import identifiers_in_json
from mosaic.values.messages import Message, memoized
from mosaic.values.text import one_line, rough_tokens

OWN_WORDS_WEIGHT = 2  # what the agent or the user wrote comes up again more often than what a tool listed
IN_USE_WEIGHT = 4  # for the other values under a label of which a call has used one

# These two keep a step's cost flat.
_MENTIONING_MESSAGES = 300
_MENTIONS_OF_A_MESSAGE = 100
_LEAST_TOKENS = 3  # that an identifier takes


_Mention = tuple[int, Identifier]  # an entry, and one of its identifiers; a loop has thousands, so it is a plain tuple
_Origin = tuple[int | None, str]  # a message's ref, if refs are shown, and the tool or the role that it is from


class Mentions:
    """The identifiers of some entries, which are given newest first, ranked by their worth."""

    def __init__(self, transcript: Transcript, entries: Iterable[int], *, shows_refs: bool) -> None:
        self._transcript = transcript
        self._shows_refs = shows_refs
        self._entries = list(islice(entries, _MENTIONING_MESSAGES))
        self._best_first = _best_first(transcript, self._entries)

    def demand(self, shown: str, room: int) -> int:
        """The tokens that the identifiers which are not in `shown` would take, or `room` if that is less."""
        return min(self._transcript.meter.text(self._written(self._unshown(shown, room))), room)

    def section(self, shown: str, room: int) -> tuple[str, int]:
        """A section of the worthiest identifiers that are not in `shown`, within `room`, and its tokens."""
        room = max(room, 0)
        unshown = self._unshown(shown, room)

        @cache
        def first(count: int) -> tuple[str, int]:
            text = self._written(unshown[:count])
            return text, self._transcript.meter.text(text)

        fitting = longest_fitting(len(unshown) + 1, lambda count: first(count)[1], room, slack=room // 25)
        return first(fitting or 0)

    def _unshown(self, shown: str, room: int) -> list[_Mention]:
        """The best that are not in `shown`: by a low estimate, as many as fill `room`."""
        if not self._best_first:
            return []
        is_shown = _finder(shown)
        unshown = []
        for entry, identifier in self._best_first[:room]:
            if not is_shown(identifier.value):
                unshown.append((entry, identifier))
                room -= max(rough_tokens(identifier.value), _LEAST_TOKENS)
                if room < 0:
                    break
        return unshown

    def _written(self, mentions: Iterable[_Mention]) -> str:
        by_origin: dict[_Origin, list[Identifier]] = {}
        entry_of = itemgetter(0)
        for entry, same in groupby(sorted(mentions, key=entry_of), entry_of):
            by_origin.setdefault(self._origin(entry), []).extend([identifier for _, identifier in same])
        lines = [
            wording.mention_line(*origin, identifiers.grouped(found, self._values_by_label.get(origin, {})))
            for origin, found in by_origin.items()
        ]
        return wording.section(wording.MENTIONS, lines)

    @cached_property
    def _values_by_label(self) -> dict[_Origin, Counter[str]]:
        """How many different values each origin has under each label. Without refs, a tool's results share a line."""
        by_origin: dict[_Origin, set[Identifier]] = {}
        for entry in self._entries:
            if labelled := _read(self._transcript.shown[entry]).labelled:
                by_origin.setdefault(self._origin(entry), set()).update(labelled)
        return {origin: Counter(map(attrgetter("label"), found)) for origin, found in by_origin.items()}

    def _origin(self, number: int) -> _Origin:
        entry = self._transcript.entries[number]
        name: str = entry.message.role
        if name == "tool":
            name = one_line(self._transcript.call_of(number, entry.message).name, 64)
        return (entry.ref if self._shows_refs else None), name


def mention_count(message: Message) -> int:
    """How many identifiers a message has."""
    return len(_read(message).weighed)


def _best_first(transcript: Transcript, entries: Iterable[int]) -> list[_Mention]:
    """Each identifier once. It is worth more for each message that has it: above all a recent one, or a call."""
    worth: dict[str, float] = {}
    sources: dict[str, _Mention] = {}
    passed_on: set[str] = set()
    for age, entry in enumerate(entries):
        message = transcript.shown[entry]
        weighed = _read(message).weighed
        if not weighed:
            continue
        recency = 1 / math.sqrt(age + tuning.RECENT_MESSAGES)
        # An agent that has passed on one of a result's values is often working through those of that label.
        labels_in_use = {label for (_, label, value), _ in weighed if label and value in passed_on}
        if message.tool_calls:
            passed_on.update([identifier.value for identifier, _ in weighed])
        for identifier, weight in weighed:
            _, label, value = identifier
            if label in labels_in_use:
                weight *= IN_USE_WEIGHT
            worth[value] = worth.get(value, 0) + weight * recency
            _, known = sources.setdefault(value, (entry, identifier))
            if label and not known.label:
                sources[value] = entry, identifier
    return [sources[value] for value in sorted(worth, key=worth.__getitem__, reverse=True)]


def _finder(text: str) -> Callable[[str], bool]:
    """A function that says whether a value is in the text, and seldom has to read all of it."""
    words = set(text.split(" "))
    unusual_words = " ".join(filterfalse(str.isalpha, words))

    def is_in_text(value: str) -> bool:
        if value in words:
            return True
        return _stands_in(text if " " in value or value.isalpha() else unusual_words, value)

    return is_in_text


def _stands_in(text: str, value: str) -> bool:
    """Whether the text has the value, and not only a longer code such as "ORD-123" for "ORD-12"."""
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
            return True
        start = text.find(value, end)
    return False


class _Reading(NamedTuple):
    """A message's identifiers: those that may be listed, each with its worth, and all that have a label."""

    weighed: list[tuple[Identifier, float]]
    labelled: list[Identifier]


def _read(message: Message) -> _Reading:
    return memoized(message, _Reading, _reading_of)


def _reading_of(message: Message) -> _Reading:
    weight = 1 if message.role == "tool" else OWN_WORDS_WEIGHT
    reading = _Reading([], [])
    for found in _identifiers_by_part(message):
        reading.labelled.extend([identifier for identifier in found if identifier.label])
        # Apart from its record, a plain word or a figure such as "insurance: no" is taken for a fact of another one.
        listable = identifiers.each_value_once(each for each in found if each.rank <= identifiers.NAME)
        best = sorted(listable, key=attrgetter("rank"))[:_MENTIONS_OF_A_MESSAGE]
        reading.weighed.extend([(identifier, weight) for identifier in best])
    # Only a call's names in code are listed, since a file has far more than the agent is likely to use.
    for call in message.tool_calls:
        code = call.arguments.replace("\\n", "\n")  # JSON escapes the ends of lines
        reading.weighed.extend([(identifier, weight) for identifier in identifiers.in_code(code)])
    return reading


def _identifiers_by_part(message: Message) -> Iterator[list[Identifier]]:
    """Those of the message's text, and then those of each call's arguments."""
    for text in (message.content, *(call.arguments for call in message.tool_calls)):
        in_json = identifiers_in_json(text)
        if in_json is not None:
            yield in_json
        elif message.role == "tool":
            yield identifiers.in_text(text)
        else:  # in talk, the word before a colon is no label, as in "Should I cancel: AB12CD?"
            yield [identifier._replace(label="") for identifier in identifiers.in_text(text)]
