"""Old messages as quoted lines, each under its date and speaker."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from mosaic.compiler import wording
from mosaic.compiler.wire.repair import Entry
from mosaic.counting.meter import Meter
from mosaic.values.messages import Message, memoized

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
    def of(cls, number: int, entry: Entry, passage: int, text: str, meter: Meter, *, whole: bool) -> Quote:
        position, source, shown, _ = entry
        assert source is not None
        if whole:
            line = wording.entry(wording.speaker(source), text)
            cost = memoized(shown, _line_key(meter), lambda _: _line_cost(line, shown, meter))
        else:
            line = wording.entry(f"{wording.speaker(source)}, in part", text := text.strip())
            cost = meter.text(line)
        return cls(number, passage, position, source, source.day, text, line, cost)


def quoted_lines(quotes: Iterable[Quote]) -> tuple[list[str], list[str]]:
    """The quotes' lines with a date wherever it changes, and those dates' lines alone."""
    lines: list[str] = []
    days: list[str] = []
    for quote in quotes:
        if quote.day and [(label := wording.day(quote.day))] != days[-1:]:
            days.append(label)
            lines.append(label)
        lines.append(quote.line)
    return lines, days


def _line_cost(line: str, message: Message, meter: Meter) -> int:
    """From the message's known count where it can: a label and a newline change only its first and last words."""
    text = message.content
    first_space, last_space = text.find(" ", 0, _SHORT_WORD), text.rfind(" ", -_SHORT_WORD)
    is_plain = not (message.blocks or message.tool_calls or message.fields or message.name)
    # Tokens never span a space that follows a visible character.
    has_words = 0 < first_space < last_space < len(text) - 1
    splits = has_words and not (text[first_space - 1].isspace() or text[last_space - 1].isspace())
    if not (meter.adds_up and is_plain and splits and line.endswith(text, 0, -1)):
        return meter.text(line)
    opening = _opening_cost(meter, line[: -len(text) - 1], text[:first_space])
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


@lru_cache(maxsize=1024)
def label_cost(meter: Meter, text: str) -> int:
    return meter.text(text)
