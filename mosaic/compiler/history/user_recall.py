"""Choosing the passages of a user's other chats that matter for the question."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import cache

from mosaic import tuning
from mosaic.chat.extents import ChatExtent
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote, section_cost
from mosaic.compiler.history.recall import search_for
from mosaic.compiler.history.recalled_quotes import RecalledQuotes, quote_best
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.wire.repair import Entry
from mosaic.cutting.sentences import sentences
from mosaic.search.library_view import LibraryView
from mosaic.search.terms import terms
from mosaic.values.times import in_zone

_FILTERED_LIFT = 4  # times as many matches are ranked where a lens's filter may reject most of them


class OtherChatQuotes(RecalledQuotes):
    """Quotes of several chats. Each chat's come under its label, and with its opening, which says what it was about."""

    def __init__(self, inputs: Inputs, library: LibraryView, room: int, tags: tuple[str, str]) -> None:
        super().__init__(inputs.transcript, room, tags)
        self._library = library
        self._count = inputs.count  # a title is a user's text, so no cache of the whole process may keep it
        self._lens = inputs.lens.messages
        self._forgotten = inputs.forgotten
        self._titles: dict[str, str | None] = {}
        self._labelled: set[tuple[str, date | None]] = set()
        self._openings: dict[str, Quote | None] = {}
        self.entry_at: Callable[[int], Entry | None] = cache(self._entry_at)
        self.chats: dict[int, str] = {}
        """The id of each quoted document's chat."""

    def offer(self, quote: Quote) -> bool:
        extent = self._library.chat_of(quote.entry)
        chat = extent.chat
        self._titles[chat] = extent.title
        if chat in self._openings:
            return self._take(chat, quote, None)
        if self._take(chat, quote, self._opening(extent)):
            return True
        return not self.quotes and self._take(chat, quote, None)  # the best match is worth more than its context

    def in_order(self) -> list[Quote]:
        """The quotes and the openings, oldest first. Those of unknown date come before all others."""
        return sorted([*self.quotes, *filter(None, self._openings.values())], key=_by_time)

    def render(self) -> tuple[str, int]:
        """The section and its tokens: more than `cost` only if two chats took turns on one day."""
        tags = self._tags
        quotes = self.in_order()
        numbers: dict[str, int] = {}
        lines: list[str] = []
        labels: list[str] = []
        for quote in quotes:
            chat = self.chats[quote.entry]
            number = numbers.setdefault(chat, len(numbers) + 1)
            label = wording.chat_label(number, quote.day, self._titles[chat])
            if labels[-1:] != [label]:
                labels.append(label)
                lines.append(label)
            lines.append(quote.line)
        cost = section_cost(self.meter, tags, quotes) + sum(map(self._count, labels))
        return wording.section(tags, lines), cost

    def _take(self, chat: str, quote: Quote, new_opening: Quote | None) -> bool:
        """Add a quote, with its chat's opening if that is new, provided that both fit."""
        opening = self._openings.get(chat, new_opening)
        added = [quote, new_opening] if new_opening else [quote]
        cost = sum([each.cost for each in added])
        if opening and opening.entry == quote.entry:  # the quote takes the opening's place
            cost -= opening.cost
            opening = None
        labels = {(chat, each.day) for each in added} - self._labelled
        cost += len(labels) * self._count(wording.chat_label(10, date.max, self._titles[chat]))
        if cost > self.free:
            return False
        self.quotes.append(quote)
        self.chats.update({each.entry: chat for each in added})
        self._openings[chat] = opening
        self._labelled |= labels
        self.cost += cost
        return True

    def _opening(self, chat: ChatExtent) -> Quote | None:
        """The first of the user's messages that is more than a greeting: whole if it is short, or else its start."""
        for document in self._library.first_documents(chat, tuning.OPENING_MESSAGES):
            entry = self.entry_at(document)
            if entry is None or entry.message.role != "user":
                continue
            text = entry.message.content
            start = _first_sentences(text)
            if terms(start):
                return Quote.of(document, entry, 0, start, self.transcript, whole=start == text)
        return None

    def _entry_at(self, document: int) -> Entry | None:
        message = self._library.message(document)
        if message is None or not self._lens.accepts(message) or self._forgotten.has(message):
            return None
        return Entry(self._library.position_of(document), message, self._lens.clip_once(message))


def recall_other_chats(inputs: Inputs, room: int, tags: tuple[str, str]) -> OtherChatQuotes | None:
    """What the user's other chats say about the question, within `room` tokens; `None` if nothing."""
    with inputs.state.other_chats.opened() as library:
        quotes = _chosen(inputs, library, room, tags)
    return quotes if quotes and quotes.quotes else None


def _chosen(inputs: Inputs, library: LibraryView, room: int, tags: tuple[str, str]) -> OtherChatQuotes | None:
    index = library.index
    search = search_for(inputs, index)
    room = min(room, max(int(tuning.RECALL_TOKENS * search.need), tuning.LEAST_RECALL_ROOM))
    if not search.need or not len(index) or room < tuning.SHORTEST_QUOTE:
        return None
    scores = search.scores(None)
    if scores is None:
        return None
    scores[scores <= scores.max() * tuning.WEAK_NEED_SHARE_OF_BEST * (1 - search.need)] = 0
    count = room // tuning.SHORTEST_QUOTE
    if inputs.lens.messages.filter:
        count *= _FILTERED_LIFT
    ranked = search.best_first(scores, count)
    search.updates.insert(ranked, scores, room, lambda _: True)
    quotes = OtherChatQuotes(inputs, library, room, tags)
    quote_best(quotes, ranked, index, search, quotes.entry_at)
    return quotes


def _first_sentences(text: str) -> str:
    """The text if it is short, or else the sentences that it starts with. A very long first one gives nothing."""
    if len(text) <= tuning.OPENING_CHARACTERS:
        return text
    longest = 2 * tuning.OPENING_CHARACTERS
    ends = [end for _, end in sentences(text[: longest + 1]) if end <= longest]
    within = [end for end in ends if end <= tuning.OPENING_CHARACTERS]
    return text[: max(within or ends[:1], default=0)]


def _by_time(quote: Quote) -> tuple[bool, datetime, int, int]:
    assert quote.source.timestamp is not None  # a stored message has one, if only that of its import
    return quote.day is not None, in_zone(quote.source.timestamp, UTC), quote.entry, quote.passage
