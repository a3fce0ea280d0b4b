"""Quoting the best passages of a search, as far as they fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote, label_cost, quoted_lines, section_cost, whole_text
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.wire.repair import Entry
from mosaic.search.index import Index
from mosaic.search.question import Question

WHOLE_BEST_SHARE = 0.55  # the best match is quoted whole if it takes no more of the room
WHOLE_REPLIES = 3  # long replies that are quoted whole too, for a question about one
BEST_PART_SHARE = 0.7  # of the room, for part of a match that is too long; tokens are denser in some parts
ALIKE_QUOTES = 3  # further passages that differ from these only in figures come after all others

_LABEL_TOKENS = 16  # about what a quote's date, number and speaker take
_FIGURES = b"0123456789"


class RecalledQuotes:
    """The quotes that fit in `room`, in the order offered. The transcript gives the meter and the time zone."""

    def __init__(self, transcript: Transcript, room: int, tags: tuple[str, str]) -> None:
        self.transcript = transcript
        self.meter = transcript.meter
        self._room = room
        self._tags = tags
        self._days: set[date | None] = set()
        self.quotes: list[Quote] = []
        self.cost = section_cost(self.meter, tags, ())

    @property
    def free(self) -> int:
        return self._room - self.cost

    def render(self) -> tuple[str, int]:
        """The section and its tokens: more than `cost` only if the chat's timestamps go back and forth."""
        tags = self._tags
        lines, labels = quoted_lines(sorted(self.quotes, key=_in_order))
        return wording.section(tags, lines), section_cost(self.meter, [*tags, *labels], self.quotes)

    def offer(self, quote: Quote) -> bool:
        """Take the quote if it fits, and say whether it did."""
        cost = quote.cost
        if quote.day not in self._days:
            cost += self._dates_cost(self._days | {quote.day}) - self._dates_cost(self._days)
        if cost > self.free:
            return False
        self._days.add(quote.day)
        self.quotes.append(quote)
        self.cost += cost
        return True

    def widen(self, whole: Quote) -> None:
        """Quote a message whole, in the place of its passages, if there is room."""
        parts = [quote for quote in self.quotes if quote.entry == whole.entry]
        extra = whole.cost - sum(part.cost for part in parts)
        if extra <= self.free:
            self.quotes[self.quotes.index(parts[0])] = whole
            self.quotes = [quote for quote in self.quotes if quote is whole or quote.entry != whole.entry]
            self.cost += extra

    def _dates_cost(self, days: set[date | None]) -> int:
        """The tokens of a label for each of the days. Quotes that are all undated have none."""
        dated = len(days) - 1 if None in days else len(days)
        cost = dated * label_cost(self.meter, wording.day(date.max))
        if dated and None in days:
            cost += label_cost(self.meter, wording.day(None))
        return cost


def _in_order(quote: Quote) -> tuple[int, int]:
    return quote.entry, quote.passage


def quote_best(
    recalled: RecalledQuotes,
    ranked: list[int],
    index: Index,
    question: Question,
    entry_at: Callable[[int], Entry | None],
) -> None:
    """The best match is quoted whole if that is cheap, and in part if need be. Leftover room makes others whole.

    `entry_at` gives the entry for one of the index's documents, unless it may not be shown.
    """
    room = recalled.free
    meter = recalled.meter
    misses = 0
    quoted: set[str] = set()
    partly_quoted: dict[int, Entry] = {}
    quoted_whole: set[int] = set()

    def quote(document: int, entry: Entry, number: int, text: str) -> Quote:
        is_whole = len(text) == len(index.texts[document])
        return Quote.of(document, entry, number, text, recalled.transcript, whole=is_whole)

    def is_among_best(document: int, number: int) -> bool:
        if document in partly_quoted:
            return False
        is_wanted_reply = question.is_about_a_reply and index.in_long_reply[number]
        return not quoted or bool(is_wanted_reply and len(quoted_whole) < WHOLE_REPLIES)

    for number in _repeats_last(ranked, index):
        document = index.document[number]
        entry = None if document in quoted_whole else entry_at(document)
        if entry is None:
            continue
        text = index.quotable(number)
        whole = whole_text(entry)
        if entry.message is not entry.source and text not in whole:  # it was clipped, or lost a credential
            text = whole
        if text in quoted or not text.strip():
            continue
        if is_among_best(document, number) and meter.message(entry.message) <= recalled.free * WHOLE_BEST_SHARE:
            quoted_whole.add(document)
            text = whole
        offered = quote(document, entry, number, text)
        for_text = room - _LABEL_TOKENS
        if not quoted and offered.cost > for_text > 2 * tuning.SHORTEST_QUOTE:
            text = question.best_part(whole, int(len(text) * for_text / offered.cost * BEST_PART_SHARE))
            offered = quote(document, entry, number, text)
        if recalled.offer(offered):
            quoted.add(text)
            if len(text) < len(whole):
                partly_quoted[document] = entry
            continue
        misses += 1
        if misses > tuning.RECALL_MISSES or recalled.free < tuning.SHORTEST_QUOTE:
            break

    for document, entry in partly_quoted.items():
        may_fit = recalled.free > tuning.SHORTEST_QUOTE and meter.message(entry.message) <= room
        if may_fit and document not in quoted_whole:
            recalled.widen(quote(document, entry, index.first_passage[document], whole_text(entry)))


def _repeats_last(ranked: list[int], index: Index) -> Iterator[int]:
    """The passages in their order, but with only a few that differ in nothing but figures before all the others."""
    seen: Counter[bytes] = Counter()
    repeats = []
    for number in ranked:
        shape = index.passage(number).encode(errors="surrogatepass").translate(None, _FIGURES)  # quicker as bytes
        seen[shape] += 1
        if seen[shape] <= ALIKE_QUOTES:
            yield number
        else:
            repeats.append(number)
    yield from repeats
