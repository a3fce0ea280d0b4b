"""Choosing the passages of a user's other chats that matter for the question."""

from __future__ import annotations

from datetime import date
from functools import cache

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote
from mosaic.compiler.history.recall import RecalledQuotes, quote_best, search_for
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.wire.repair import Entry
from mosaic.search.library import Library


class UserRecall:
    """`text` is the section and its tokens, and `found` has each quote's label, text and tokens."""

    def __init__(self, inputs: Inputs, room: int) -> None:
        self._inputs = inputs
        with inputs.state.other_chats() as (library, hidden):
            quotes = self._chosen(library, hidden, room)
            self.found = [(f"chat {library.chat_of(q.entry)} ({q.source.role})", q.text, q.cost) for q in quotes.quotes]
        self.text = quotes.render(_by_day) if quotes.quotes else ("", 0)

    def _chosen(self, library: Library, hidden: NDArray[np.bool_], room: int) -> RecalledQuotes:
        index, lens, search = library.index, self._inputs.lens.messages, search_for(self._inputs, library.index)
        room = min(room, max(int(tuning.RECALL_TOKENS * search.need), tuning.LEAST_RECALL_ROOM))
        quotes = RecalledQuotes(self._inputs.meter, room, wording.OTHER_CHATS)
        is_wanted = search.need and len(index) and room >= tuning.SHORTEST_QUOTE
        if not is_wanted or (scores := search.scores(None, hidden=hidden)) is None:
            return quotes
        scores[scores <= scores.max() * tuning.WEAK_NEED_SHARE_OF_BEST * (1 - search.need)] = 0
        ranked = search.best_first(scores, room // tuning.SHORTEST_QUOTE * (4 if lens.filter else 1))
        search.updates.insert(ranked, scores, room, lambda number: not hidden[number])

        @cache
        def entry_at(document: int) -> Entry | None:
            message = library.message(document)
            return Entry(document, message, lens.clip_once(message)) if message and lens.accepts(message) else None

        quote_best(quotes, ranked, index, search, entry_at)
        return quotes


def _by_day(quote: Quote) -> tuple[date, int, int]:
    return quote.day or date.min, quote.entry, quote.passage
