"""Quotes of a user's other chats: each under its chat's label, with the words that opened that chat."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import groupby

from mosaic import tuning
from mosaic.chat.extents import ChatExtent
from mosaic.compiler import wording
from mosaic.compiler.history.other_chat_entries import OtherChatEntries
from mosaic.compiler.history.quotes import Quote, section_cost
from mosaic.compiler.history.recalled_quotes import RecalledQuotes
from mosaic.compiler.inputs import Inputs
from mosaic.cutting.sentences import sentences
from mosaic.search.terms import terms
from mosaic.values.messages import Message, memoized
from mosaic.values.times import in_zone, time_sent

OPENING_CHARACTERS = 160  # that are quoted of the words that opened a chat


class OtherChatQuotes(RecalledQuotes):
    """The quotes that fit in `room`. A chat that the request's `earlier` quotes have opened is not opened again."""

    def __init__(
        self,
        inputs: Inputs,
        entries: OtherChatEntries,
        room: int,
        tags: tuple[str, str],
        earlier: OtherChatQuotes | None = None,
    ) -> None:
        super().__init__(inputs.transcript, room, tags)
        self._entries = entries
        self._count = inputs.count  # a title is a user's text, so no cache of the whole process may keep it
        self._labelled: set[tuple[int, date | None]] = set()
        self._openings: dict[int, Quote | None] = dict.fromkeys(earlier._openings) if earlier else {}
        self._numbers: dict[int, int] = earlier.chat_numbers() if earlier else {}
        self._earlier = earlier
        self.chats: dict[int, ChatExtent] = {}
        """The chat of each quoted document."""

    def offer(self, quote: Quote) -> bool:
        if self.offer_together([quote]):
            return True
        return not self.quotes and self.offer_together([quote], opens_chats=False)  # a match is worth more than that

    def offer_together(self, quotes: Iterable[Quote], *, opens_chats: bool = True) -> bool:
        """Take all of the quotes, with the opening of each chat that is new, or none of them if they do not fit."""
        quotes = list(quotes)
        chats = {quote.entry: self._entries.library.chat_of(quote.entry) for quote in quotes}
        openings: dict[int, Quote | None] = {}
        added = list(quotes)
        cost = 0
        for chat in {chat.ordinal: chat for chat in chats.values()}.values():
            is_new = chat.ordinal not in self._openings
            opening = self._opening(chat) if is_new and opens_chats else self._openings.get(chat.ordinal)
            if opening and opening.entry in chats:  # a quote takes the opening's place
                if not is_new:
                    cost -= opening.cost
                opening = None
            if opening and is_new:
                added.append(opening)
                chats[opening.entry] = chat
            openings[chat.ordinal] = opening
        labels = {
            (chats[quote.entry].ordinal, quote.day): self._entries.title_of(chats[quote.entry]) for quote in added
        }
        titles = [title for key, title in labels.items() if key not in self._labelled]
        cost += sum([quote.cost for quote in added])
        cost += sum([self._count(wording.chat_label(10, datetime.max, title)) for title in titles])
        if cost > self.free:
            return False
        self.quotes += quotes
        self.chats |= chats
        self._openings |= openings
        self._labelled.update(labels)
        self.cost += cost
        return True

    def in_order(self) -> list[Quote]:
        """The quotes and the openings, oldest first. Those of unknown date come before all others."""
        return sorted([*self.quotes, *filter(None, self._openings.values())], key=_by_time)

    def chat_numbers(self) -> dict[int, int]:
        """By its ordinal, the number that each chat has in the request: the next one, where it is first quoted."""
        numbers = dict(self._numbers)
        for quote in self.in_order():
            numbers.setdefault(self.chats[quote.entry].ordinal, len(numbers) + 1)
        return numbers

    def render(self) -> tuple[str, int]:
        """The section and its tokens: more than `cost` only if chats took turns on a day, or share a minute."""
        quotes = self.in_order()
        lines: list[str] = []
        labels: list[str] = []
        numbers = self.chat_numbers()
        for _, group in groupby(quotes, lambda quote: (self.chats[quote.entry].ordinal, quote.day)):
            run = list(group)
            chat = self.chats[run[0].entry]
            sent = time_sent(run[0].source, self.transcript.zone)
            before = numbers.get(self._later_in_same_minute(run[0]), 0)
            labels.append(wording.chat_label(numbers[chat.ordinal], sent, self._entries.title_of(chat), before))
            lines += [labels[-1], *(quote.line for quote in run)]
        cost = section_cost(self.meter, self._tags, quotes) + sum(map(self._count, labels))
        return wording.section(self._tags, lines), cost

    def _later_in_same_minute(self, quote: Quote) -> int:
        """The ordinal of an `earlier` chat whose lower number would wrongly seem to put it before this quote, or 0."""
        sent = time_sent(quote.source, UTC)
        if sent is None or self._earlier is None:
            return 0
        for then, ordinal in self._earlier._times:
            if then.replace(second=0, microsecond=0) <= sent < then and ordinal != self.chats[quote.entry].ordinal:
                return ordinal
        return 0

    @cached_property
    def _times(self) -> list[tuple[datetime, int]]:
        """The time of each dated quote, and its chat's ordinal. It is read only once all quotes are chosen."""
        dated = ((time_sent(quote.source, UTC), self.chats[quote.entry].ordinal) for quote in self.in_order())
        return [(sent, ordinal) for sent, ordinal in dated if sent]

    def _opening(self, chat: ChatExtent) -> Quote | None:
        """The first of the user's messages that is more than a greeting: whole if it is short, or else its start."""
        for document in self._entries.library.first_documents(chat, tuning.OPENING_MESSAGES):
            entry = self._entries.at(document)
            if entry is None or entry.message.role != "user":
                continue
            start = memoized(entry.message, _opening_words, _opening_words)
            if start:
                is_whole = start == entry.message.content
                return Quote.of(document, entry, int(not is_whole), start, self.transcript, whole=is_whole)
        return None


def _opening_words(message: Message) -> str:
    """The text if it is short, or else its first sentences. A greeting or a very long first sentence gives nothing."""
    text = message.content
    if len(text) > OPENING_CHARACTERS:
        longest = 2 * OPENING_CHARACTERS
        ends = [end for _, end in sentences(text[: longest + 1]) if end <= longest]
        within = [end for end in ends if end <= OPENING_CHARACTERS]
        text = text[: max(within or ends[:1], default=0)]
    return text if terms(text) else ""


def _by_time(quote: Quote) -> tuple[bool, datetime, int, int]:
    assert quote.source.timestamp is not None  # a stored message has one, if only that of its import
    return quote.day is not None, in_zone(quote.source.timestamp, UTC), quote.entry, quote.passage
