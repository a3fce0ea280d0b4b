"""What each message of a transcript shrinks to once it has left the window."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Hashable
from datetime import date
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote, label_cost
from mosaic.compiler.history.rulebook import Note, Rulebook
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.shorten import head_and_tail, rules_of
from mosaic.search import cues
from mosaic.values.messages import Message

_CACHED_PAGES = 24


class Page(NamedTuple):
    """Quotes as one message. A reply follows each, so that it stays the same message when later ones change."""

    message: Message
    quotes: list[Quote]
    whole: list[int]


class EarlierLines:
    """For each entry up to some point, the cost of its line. The user's words have one, and so has a short reply.

    `totals[i]` is the cost of the lines before entry `i`, with their dates.
    """

    def __init__(self) -> None:
        self.totals = array("I", [0])
        self.rules = Rulebook()
        self.pages: BoundedCache[Hashable, Page] = BoundedCache(_CACHED_PAGES)

    @classmethod
    def of(cls, transcript: Transcript, end: int) -> EarlierLines:
        """The transcript's lines, known up to entry `end`."""
        lines = transcript.earlier = transcript.earlier or cls()
        if end >= len(lines.totals):
            lines._extend(transcript, end)
        return lines

    def _extend(self, transcript: Transcript, end: int) -> None:
        for number in range(len(self.totals) - 1, end):
            quote, source = line_of(transcript, number), transcript.entries[number].source
            is_new_day = quote and quote.day and quote.day != _day_before(transcript, number)
            dated = label_cost(transcript.meter, wording.day(quote.day)) if quote and quote.day and is_new_day else 0
            self.totals.append(self.totals[-1] + (quote.cost + dated if quote else 0))
            if quote and source and source.role == "user":
                self.rules.read(number, source.name, transcript.shown[number].content)

    def truncate(self, entries: int) -> None:
        if entries < len(self.totals) - 1:
            self.pages.clear()
        del self.totals[entries + 1 :]
        self.rules = self.rules.before(entries)


def line_of(transcript: Transcript, number: int) -> Quote | None:
    entry, meter = transcript.entries[number], transcript.meter
    if entry.source is None or entry.source.role == "tool" or entry.message.tool_calls:
        return None
    text, cost = wording.quotable(entry.source, entry.message), meter.message(entry.message)
    if not text.strip() or _is_filler(transcript, number):
        return None
    if entry.source.role == "assistant":
        return Quote.of(number, entry, 0, text, meter, whole=True) if cost <= tuning.SHORT_REPLY_TOKENS else None
    size = len(text) * tuning.EARLIER_MESSAGE_TOKENS // cost
    if entry.message.blocks or size >= len(text):
        size = max(size, min(len(text), tuning.EARLIER_MESSAGE_TOKENS * 4))
    is_whole = size >= len(text)
    text = text if is_whole else head_and_tail(text, size, entry.position, rules_of(entry.message))
    return Quote.of(number, entry, int(not is_whole), text, meter, whole=is_whole)


def standing_quote(transcript: Transcript, note: Note) -> Quote:
    """A short message whole, and of a longer one the sentences that set or revise a rule."""
    entry = transcript.entries[note.entry]
    is_short = transcript.meter.message(entry.message) <= tuning.SHORT_REPLY_TOKENS
    is_whole = is_short or note.text == entry.message.content
    text = entry.message.content if is_whole else note.text
    return Quote.of(note.entry, entry, int(not is_whole), text, transcript.meter, whole=is_whole)


def _is_filler(transcript: Transcript, number: int) -> bool:
    """Whether an exchange only goes on with, or repeats, the one before it, as in a run of "continue"."""
    openings, shown = transcript.openings, transcript.shown
    place = bisect_right(openings, number) - 1
    if place < 1:
        return False
    asked, before = shown[openings[place]].content, shown[openings[place - 1]].content
    if asked == before:
        return True
    follows_a_line = transcript.meter.message(shown[openings[place] - 1]) <= tuning.SHORT_REPLY_TOKENS
    return cues.only_goes_on(asked) and (cues.only_goes_on(before) or not follows_a_line)


def _day_before(transcript: Transcript, number: int) -> date | None:
    source = transcript.entries[number - 1].source if number else None
    return source.day if source else None
