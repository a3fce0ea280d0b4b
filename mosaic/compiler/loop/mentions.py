"""The identifiers of messages that a request leaves out or shortens, listed under their references."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import filterfalse, islice

from mosaic import tuning
from mosaic.basics.allocator import longest_fitting
from mosaic.compiler import wording
from mosaic.compiler.history.transcript import Transcript
from mosaic.cutting import identifiers
from mosaic.cutting.identifiers import Identifier
from mosaic.cutting.structures import identifiers_in_json
from mosaic.values.messages import Message, memoized
from mosaic.values.text import one_line, rough_tokens


def mentions(transcript: Transcript, entries: Iterable[int], shown: str, room: int) -> tuple[str, int]:
    """A section of the identifiers that are worth most and not `shown`, and its tokens. `entries` run newest first.

    One is worth more for each message that has it: above all a recent one, a call, or one with few others.
    """
    worth: dict[str, float] = {}
    source: dict[str, tuple[int, Identifier]] = {}
    passed: set[str] = set()
    for age, entry in zip(range(tuning.MENTIONING_MESSAGES), entries, strict=False):
        recency = (age + tuning.RECENT_MESSAGES) ** -tuning.RECENCY_EXPONENT
        message = transcript.shown[entry]
        weighed = memoized(message, mentions, _weighed)
        # An agent that has passed on one of a result's values is often working through those of that label.
        in_use = {label for (_, label, value), _ in weighed if label and value in passed}
        if message.tool_calls:
            passed.update([found.value for found, _ in weighed])
        for identifier, own in weighed:
            _, label, value = identifier
            worth[value] = worth.get(value, 0) + (own * tuning.IN_USE_WEIGHT if label in in_use else own) * recency
            if value not in source or (label and not source[value][1].label):
                source[value] = entry, identifier
    best = sorted(worth, key=worth.__getitem__, reverse=True)[:room]
    chosen = [source[value] for value in islice(filterfalse(_finder(shown), best), max(room, 0) // 3)]
    origin = cache(partial(_origin, transcript))

    @cache
    def section(count: int) -> tuple[str, int]:
        return (text := _section(chosen[:count], origin)), transcript.meter.text(text)

    return section(longest_fitting(len(chosen) + 1, lambda count: section(count)[1], room, slack=room // 25) or 0)


def mention_count(message: Message) -> int:
    return len(memoized(message, mentions, _weighed))


def _finder(text: str) -> Callable[[str], bool]:
    """Whether a value is in the text. One without a space can only be inside a word, and few words could hold it."""
    words = set(text.split(" "))
    unusual = " ".join(filterfalse(str.isalpha, words))
    return lambda value: value in words or value in (text if " " in value or value.isalpha() else unusual)


def _origin(transcript: Transcript, entry: int) -> tuple[int, str]:
    """The entry's position, and the tool that it is a result of, if any."""
    position, _, message, _ = transcript.entries[entry]
    return position, one_line(transcript.call_of(entry, message).name, 64) if message.role == "tool" else ""


def _section(chosen: list[tuple[int, Identifier]], origin: Callable[[int], tuple[int, str]]) -> str:
    by_entry: dict[int, list[Identifier]] = {}
    for entry, identifier in chosen:
        by_entry.setdefault(entry, []).append(identifier)
    lines = [wording.mention_line(*origin(entry), identifiers.grouped(by_entry[entry])) for entry in sorted(by_entry)]
    return wording.section(wording.MENTIONS, lines)


def _weighed(message: Message) -> list[tuple[Identifier, float]]:
    """Each identifier, and its worth for the tokens that it takes."""
    weighed = []
    for text in (message.content, *(call.arguments for call in message.tool_calls)):
        found = identifiers.in_text(text) if (in_json := identifiers_in_json(text)) is None else in_json
        found = sorted(found, key=lambda identifier: identifier.rank)[: tuning.MENTIONS_OF_A_MESSAGE]
        weight = tuning.OWN_WORDS_WEIGHT if message.role != "tool" else 1
        for place, identifier in enumerate(found):
            rarity = tuning.RANK_WEIGHTS[identifier.rank] * (place + 10) ** -tuning.CROWD_EXPONENT
            weighed.append((identifier, weight * rarity / (rough_tokens(identifier.value) + 4) ** tuning.COST_EXPONENT))
    return weighed
