"""What a new chat is told of the user's others, whatever is asked: what lasts most, and how the latest one ended.

It depends on those chats alone, so it stays in the provider's cache while this one goes on.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.compiler.history.other_chat_entries import OtherChatEntries
from mosaic.compiler.history.other_chat_quotes import OtherChatQuotes
from mosaic.compiler.history.quotes import Quote
from mosaic.compiler.history.rulebook import Rulebook
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.shorten import cut_to_fit
from mosaic.compiler.wire.repair import Entry
from mosaic.search.columns import picked
from mosaic.search.index import SAYS_WHAT_LASTS
from mosaic.search.kinds import changes_of_the_same_kind
from mosaic.search.library import MAY_REVISE_A_RULE, SETS_A_RULE
from mosaic.search.updates import corrections_of
from mosaic.values.messages import memoized

ENDING_SHARE = 0.3  # of the room, for the end of the latest chat
TOKENS_OF_A_GRADE = 50  # a statement this much shorter ranks as one of the next grade: it is about nothing else
COMPARED_RULES, COMPARED_STATEMENTS = 300, 4000  # the newest, so that a turn's cost stays flat

_ENDING_MESSAGES = 12  # among which the last words of the user and of the assistant are looked for

# Each of a user's chats asks for the same groups. Only numbers are kept, so an erasure has nothing to find here.
_known_groups = BoundedCache[Hashable, list[list[int]]](512)


def about_the_user(inputs: Inputs, entries: OtherChatEntries, room: int, tags: tuple[str, str]) -> OtherChatQuotes:
    """Quotes within `room` tokens: rules and facts first, then the latest chat's end, and then tastes and the like."""
    quotes = OtherChatQuotes(inputs, entries, room, tags)
    chooser = _Chooser(inputs, entries, quotes)
    chooser.take_each(chooser.rules())
    chooser.take_ending(int(room * ENDING_SHARE))
    chooser.take_each(chooser.statements())
    return quotes


class _Chooser:
    def __init__(self, inputs: Inputs, entries: OtherChatEntries, quotes: OtherChatQuotes) -> None:
        self._inputs = inputs
        self._entries = entries
        self._index = entries.library.index
        self._quotes = quotes
        self._said: set[str] = set()

    def take_each(self, groups: Iterator[Sequence[int]]) -> None:
        """Quote groups of passages while they fit. A group is a statement and its corrections: all or none."""
        misses = 0
        for group in groups:
            quotes = list(filter(None, map(self._quote, group)))
            has_a_hidden_part = len(quotes) < len(group)  # a statement must not be sent without its correction
            if has_a_hidden_part or self._is_sent(quotes[0]):
                continue
            if self._quotes.offer_together(quote for quote in quotes if not self._is_sent(quote)):
                self._said.update(quote.text for quote in quotes)
                continue
            misses += 1
            if misses > tuning.RECALL_MISSES:
                return

    def rules(self) -> Iterator[Sequence[int]]:
        """The short messages that say that they last beyond their chat, each with what may take it back."""
        index = self._index
        rules = index.marked(SETS_A_RULE, COMPARED_RULES)
        if not len(rules):
            return iter(())
        revisions = index.marked(MAY_REVISE_A_RULE, COMPARED_RULES)
        in_order = index.by_day(np.union1d(rules, revisions)).tolist()
        texts = tuple(map(index.passage, in_order))
        key = (len(texts), hash(texts))
        groups = _known_groups.get(key)
        if groups is None:  # `setdefault` would make other users' threads wait
            groups = _known_groups.put(key, _rules_with_revisions(texts))
        is_a_rule = set(rules.tolist()).__contains__
        return ([in_order[place] for place in group] for group in groups if is_a_rule(in_order[group[0]]))

    def statements(self) -> Iterator[Sequence[int]]:
        """What the user has said of their tastes and circumstances: the plainest and shortest first."""
        index = self._index
        numbers = index.marked(SAYS_WHAT_LASTS, COMPARED_STATEMENTS)[::-1]
        worth = picked(index.personal, numbers) - picked(index.sizes, numbers) / TOKENS_OF_A_GRADE
        most = max(self._quotes.free, 0) // (2 * tuning.SHORTEST_QUOTE)
        best = numbers[(-worth).argsort(kind="stable")][:most].tolist()
        corrections = corrections_of(index, best) if self._inputs.options.embed is not False else {}
        for number, changes in changes_of_the_same_kind(index, best).items():
            corrections.setdefault(number, []).extend(changes)
        for number in best:
            group = [number]
            for member in group:  # it grows, since a correction may have been corrected too
                group += [later for later in dict.fromkeys(corrections.get(member, ())) if later not in group]
            yield group

    def take_ending(self, room: int) -> None:
        """Quote the last words of the user and of the assistant in the chat that was written in last."""
        last: dict[str, Quote | None] = {}
        for document in reversed(self._entries.library.end_of_latest_chat(_ENDING_MESSAGES)):
            entry = self._entries.at(document)
            if entry is None or entry.message.role == "tool" or (entry.source and entry.source.tool_calls):
                continue
            if entry.message.role not in last and entry.message.content.strip():
                last[entry.message.role] = self._cut_to(document, entry, room // 2)
        self._quotes.offer_together(quote for quote in last.values() if quote and not self._is_sent(quote))

    def _cut_to(self, document: int, entry: Entry, room: int) -> Quote | None:
        transcript = self._inputs.transcript
        if transcript.meter.message(entry.message) <= room:
            return Quote.of(document, entry, 0, entry.message.content, transcript, whole=True)
        text = memoized(
            entry.message,
            (_Chooser, transcript.meter, room),
            lambda message: cut_to_fit(message.content, transcript.meter.text, room),
        )
        return Quote.of(document, entry, 1, text, transcript, whole=False) if text else None

    def _quote(self, number: int) -> Quote | None:
        """The quote of a passage's message, or of the passage alone in a long one. `None` if it may not be shown."""
        document = self._index.document[number]
        entry = self._entries.at(document)
        if entry is None:
            return None
        if len(self._index.passage(number)) == len(self._index.texts[document]):
            return Quote.of(document, entry, 0, entry.message.content, self._inputs.transcript, whole=True)
        if entry.message is not entry.source:  # a lens or a credential has changed the text that the index knows
            return None
        return Quote.of(document, entry, 1, self._index.quotable(number), self._inputs.transcript, whole=False)

    def _is_sent(self, quote: Quote) -> bool:
        return quote.text in self._said or any(sent.entry == quote.entry for sent in self._quotes.quotes)


def _rules_with_revisions(texts: Sequence[str]) -> list[list[int]]:
    """The places among these messages of each rule and of the revisions that it needs, the worthiest rule first."""
    book = Rulebook()
    for place, text in enumerate(texts):
        book.read(place, None, text)
    statements = book.in_order_of_worth(0, len(texts))
    return [[note.entry for note in (statement.note, *statement.needed)] for statement in statements]
