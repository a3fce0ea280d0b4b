"""Old messages as quoted lines, each with its number and speaker, under its date."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from mosaic.compiler import wording
from mosaic.compiler.wire.repair import Entry
from mosaic.counting.meter import Meter
from mosaic.values.messages import Message, memoized
from mosaic.values.times import day_sent

if TYPE_CHECKING:
    from mosaic.compiler.history.transcript import Transcript

_SHORT_WORD = 24


class Quote(NamedTuple):
    """A passage of a transcript's entry, or all of it. Quotes sort in the chat's order."""

    entry: int
    passage: int
    position: int
    source: Message
    day: date | None
    text: str
    line: str
    cost: int

    @classmethod
    def of(cls, number: int, entry: Entry, passage: int, text: str, transcript: Transcript, *, whole: bool) -> Quote:
        """Quote `text`, which is all or a part of entry `number`, by the transcript's meter and time zone."""
        position, source, shown, _ = entry
        assert source is not None
        meter = transcript.meter
        if whole:
            words = wording.quoted(source, text, is_whole=True)
            cost = memoized(shown, _line_key(meter), lambda _: _line_cost(words, shown, meter))
        else:
            text = text.strip()
            words = wording.quoted(source, text, is_whole=False)
            cost = meter.text(words)
        numbered = wording.message_number(position)
        day = day_sent(source, transcript.zone)
        return cls(number, passage, position, source, day, text, numbered + words, label_cost(meter, numbered) + cost)


def whole_text(entry: Entry) -> str:
    """All that may be searched and quoted of an entry. One that Mosaic made up, such as a missing result, has none."""
    return "" if entry.source is None else wording.quotable(entry.source, entry.message)


class QuotedLines(NamedTuple):
    """The lines of some quotes, among which are `labels`, such as their dates."""

    lines: list[str]
    labels: list[str]


def quoted_lines(quotes: Sequence[Quote]) -> QuotedLines:
    """The quotes' lines, with a label wherever the date changes. If none has a date, there is no label."""
    lines: list[str] = []
    labels: list[str] = []
    is_dated = has_dates(quotes)
    day = None
    for quote in quotes:
        if is_dated and (quote.day != day or not labels):
            day = quote.day
            labels.append(wording.day(day))
            lines.append(labels[-1])
        lines.append(quote.line)
    return QuotedLines(lines, labels)


def has_dates(quotes: Iterable[Quote]) -> bool:
    """Whether any of the quotes has a date."""
    return any(quote.day for quote in quotes)


def section_cost(meter: Meter, labels: Iterable[str], quotes: Iterable[Quote]) -> int:
    """The tokens of a section of these quotes, with its tags and other labels."""
    return sum([label_cost(meter, label) for label in labels]) + sum([quote.cost for quote in quotes])


@lru_cache(maxsize=8192)
def label_cost(meter: Meter, text: str) -> int:
    """The tokens of a short text of Mosaic's own, which many requests have."""
    return meter.text(text)


def _line_cost(line: str, message: Message, meter: Meter) -> int:
    """From the message's known count where it can: a label and a newline change only its first and last words."""
    text = message.content
    is_plain = not (message.blocks or message.tool_calls or message.fields or message.name)
    if not (meter.adds_up and is_plain and line.endswith(text, 0, -1)):
        return meter.text(line)
    first_space = text.find(" ", 0, _SHORT_WORD)
    last_space = text.rfind(" ", -_SHORT_WORD)
    has_words = 0 < first_space < last_space < len(text) - 1
    # Tokens never span a space that follows a visible character.
    if not has_words or text[first_space - 1].isspace() or text[last_space - 1].isspace():
        return meter.text(line)
    label = line[: -len(text) - 1]
    opening = _opening_cost(meter, label, text[:first_space])
    return meter.message(message) + opening + _ending_cost(meter, text[last_space:])


@lru_cache(maxsize=64)
def _line_key(meter: Meter) -> Hashable:
    """One object, since every quoted message keeps it."""
    return Quote, meter


@lru_cache(maxsize=4096)
def _opening_cost(meter: Meter, label: str, word: str) -> int:
    return meter.text(label + word) - meter.message(Message("user", word))


@lru_cache(maxsize=4096)
def _ending_cost(meter: Meter, word: str) -> int:
    return meter.text(word + "\n") - meter.text(word)
