"""The identifiers of messages that a request leaves out or shortens, listed by the message that they are from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Set
from functools import cache
from itertools import filterfalse, islice
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import longest_fitting
from mosaic.compiler import wording
from mosaic.compiler.history.transcript import Transcript
from mosaic.cutting import identifiers
from mosaic.cutting.code_names import CodeNames, code_names, is_projects_own
from mosaic.cutting.identifiers import Identifier
from mosaic.cutting.structures import identifiers_in_json
from mosaic.values.messages import Message, memoized
from mosaic.values.text import one_line, rough_tokens

MENTIONING_MESSAGES = 300  # how far back they are looked for, which keeps a step's cost flat
MENTIONS_OF_A_MESSAGE = 100
RECENCY_EXPONENT = 0.5  # worth falls slowly with age
OWN_WORDS_WEIGHT = 2  # what the agent or the user wrote comes up again more often than what a tool listed
RANK_WEIGHTS = (1, 0.7, 0.15)  # a code or a path; a compound name or a date; a word
IN_USE_WEIGHT = 4  # for the other values under a label of which a call has used one
CROWD_EXPONENT = 0.5  # the further down a long listing, the less
COST_EXPONENT = 0.5

_LEAST_TOKENS = 3  # that an identifier takes


class _Mention(NamedTuple):
    entry: int
    identifier: Identifier


def mentions(
    transcript: Transcript, entries: Iterable[int], shown: str, room: int, *, shows_refs: bool
) -> tuple[str, int]:
    """A section of the identifiers that are worth most and are not in `shown`, and its tokens.

    `entries` are the ones to take identifiers from, the newest first.
    """
    room = max(room, 0)
    is_shown = _finder(shown)
    best = _best_first(transcript, entries)[:room]
    unshown = (mention for mention in best if not is_shown(mention.identifier.value))
    chosen = list(islice(unshown, room // _LEAST_TOKENS))

    @cache
    def origin(entry: int) -> tuple[int | None, str]:
        message = transcript.entries[entry].message
        name = one_line(transcript.call_of(entry, message).name, 64) if message.role == "tool" else message.role
        return (transcript.entries[entry].ref if shows_refs else None), name

    @cache
    def section(count: int) -> tuple[str, int]:
        by_origin: dict[tuple[int | None, str], list[Identifier]] = {}
        for entry, identifier in sorted(chosen[:count], key=lambda mention: mention.entry):
            by_origin.setdefault(origin(entry), []).append(identifier)
        lines = [
            wording.mention_line(ref, name, identifiers.grouped(found)) for (ref, name), found in by_origin.items()
        ]
        text = wording.section(wording.MENTIONS, lines)
        return text, transcript.meter.text(text)

    fitting = longest_fitting(len(chosen) + 1, lambda count: section(count)[1], room, slack=room // 25)
    return section(fitting or 0)


def mention_count(message: Message) -> int:
    """How many identifiers a message has."""
    return len(memoized(message, mentions, _weighed))


def _best_first(transcript: Transcript, entries: Iterable[int]) -> list[_Mention]:
    """Each identifier once. It is worth more for each message that has it: above all a recent one, or a call."""
    worth: dict[str, float] = {}
    sources: dict[str, _Mention] = {}
    passed_on: set[str] = set()
    entries = list(islice(entries, MENTIONING_MESSAGES))
    defined: set[str] = set()
    for entry in entries:
        defined |= memoized(transcript.shown[entry], CodeNames, _code_names).defined
    for age, entry in enumerate(entries):
        recency = (age + tuning.RECENT_MESSAGES) ** -RECENCY_EXPONENT
        message = transcript.shown[entry]
        weighed = memoized(message, mentions, _weighed)
        if message.role != "tool":  # a file has far more names than a call is likely to use
            weighed = weighed + _weighed_code_names(message, defined)
        # An agent that has passed on one of a result's values is often working through those of that label.
        labels_in_use = {label for (_, label, value), _ in weighed if label and value in passed_on}
        if message.tool_calls:
            passed_on.update([identifier.value for identifier, _ in weighed])
        for identifier, weight in weighed:
            _, label, value = identifier
            if label in labels_in_use:
                weight *= IN_USE_WEIGHT
            worth[value] = worth.get(value, 0) + weight * recency
            if value not in sources or (label and not sources[value].identifier.label):
                sources[value] = _Mention(entry, identifier)
    return [sources[value] for value in sorted(worth, key=worth.__getitem__, reverse=True)]


def _finder(text: str) -> Callable[[str], bool]:
    """A function that says whether a value is in the text, and seldom has to read all of it."""
    words = set(text.split(" "))
    unusual_words = " ".join(filterfalse(str.isalpha, words))

    def is_in_text(value: str) -> bool:
        if value in words:
            return True
        if " " in value or value.isalpha():
            return value in text
        return value in unusual_words

    return is_in_text


def _weighed(message: Message) -> list[tuple[Identifier, float]]:
    """Each identifier of a message, and its worth for the tokens that it takes."""
    weight = 1 if message.role == "tool" else OWN_WORDS_WEIGHT
    weighed = []
    for text in (message.content, *(call.arguments for call in message.tool_calls)):
        found = identifiers_in_json(text)
        if found is None:
            found = identifiers.in_text(text)
        found = [identifier for identifier in found if identifier.rank != identifiers.FIGURE]  # alone, one misleads
        best = sorted(found, key=lambda identifier: identifier.rank)[:MENTIONS_OF_A_MESSAGE]
        for place, identifier in enumerate(best):
            weighed.append((identifier, weight * _worth(identifier, place)))
    return weighed


def _weighed_code_names(message: Message, defined: Set[str]) -> list[tuple[Identifier, float]]:
    """The names in code that a message uses and that the project defines, each with its worth."""
    used = memoized(message, CodeNames, _code_names).used
    found = [Identifier(identifiers.NAME, "", name) for name in used if is_projects_own(name, defined)]
    return [(identifier, OWN_WORDS_WEIGHT * _worth(identifier, place)) for place, identifier in enumerate(found)]


def _code_names(message: Message) -> CodeNames:
    arguments = [call.arguments.replace("\\n", "\n") for call in message.tool_calls]  # JSON escapes the ends of lines
    return code_names("\n".join([message.content, *arguments]))


def _worth(identifier: Identifier, place: int) -> float:
    """What an identifier at this place in its message's list is worth, for the tokens that it takes."""
    rarity: float = RANK_WEIGHTS[identifier.rank] * (place + 10) ** -CROWD_EXPONENT
    cost: float = (rough_tokens(identifier.value) + 4) ** COST_EXPONENT
    return rarity / cost
