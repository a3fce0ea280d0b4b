"""Choosing what a request quotes of a user's other chats."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.compiler import wording
from mosaic.compiler.history.about_the_user import about_the_user
from mosaic.compiler.history.other_chat_entries import OtherChatEntries
from mosaic.compiler.history.other_chat_quotes import OtherChatQuotes
from mosaic.compiler.history.recall import question_for
from mosaic.compiler.history.recalled_quotes import quote_best
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.wire.repair import Entry
from mosaic.search.columns import Scores
from mosaic.search.lookup import filled_with_newest
from mosaic.search.question import Question
from mosaic.search.ranking import rank
from mosaic.search.updates import Updates

_FILTERED_LIFT = 4  # times as many matches are ranked where a lens's filter may reject most of them


class FromOtherChats(NamedTuple):
    """The quotes that every request of the chat has, and those that were found for this question."""

    about_the_user: OtherChatQuotes | None = None
    found: OtherChatQuotes | None = None


def recall_other_chats(inputs: Inputs, steady_room: int, room: int) -> FromOtherChats:
    """Quote the user's other chats within `room` tokens, of which `steady_room` do not depend on the question."""
    with inputs.state.other_chats.opened() as library:
        if not len(library.index):
            return FromOtherChats()
        entries = OtherChatEntries(inputs, library)
        about = about_the_user(inputs, entries, steady_room, wording.ABOUT_THE_USER)
        if not about.quotes:
            return FromOtherChats(None, _found(inputs, entries, room, None))
        return FromOtherChats(about, _found(inputs, entries, room - about.cost, about))


def _found(
    inputs: Inputs, entries: OtherChatEntries, room: int, about: OtherChatQuotes | None
) -> OtherChatQuotes | None:
    """The passages that matter for the question, other than those that `about` has whole."""
    index = entries.library.index
    question = question_for(inputs, index)
    if not (inputs.query and question.need) or room < tuning.SHORTEST_QUOTE:
        return None
    uses_vectors = inputs.options.embed is not False
    days = _local_days(inputs, entries, question)
    ranking = rank(index, question, _embedded(inputs, entries, question), uses_vectors=uses_vectors, days=days)
    if ranking is None:
        return None
    share = tuning.FULL_NEED_LIFT if ranking.need >= 1 else ranking.need
    room = min(room, max(int(tuning.RECALL_TOKENS * share), tuning.LEAST_RECALL_ROOM))
    scores = ranking.scores
    scores[scores <= scores.max() * tuning.WEAK_NEED_SHARE_OF_BEST * (1 - ranking.need)] = 0
    count = room // tuning.SHORTEST_QUOTE
    if inputs.lens.messages.filter:
        count *= _FILTERED_LIFT
    updates = Updates(index, question, ranking, lambda _: True, uses_vectors)
    ranked = updates.put_among(ranking.best_first(scores, count), room, before=len(index))
    sent = {quote.entry for quote in about.in_order() if not quote.passage} if about else ()

    def unsent_entry(document: int) -> Entry | None:
        return None if document in sent else entries.at(document)

    quotes = OtherChatQuotes(inputs, entries, room, wording.FROM_OTHER_CHATS, about)
    quote_best(quotes, ranked, index, question, unsent_entry)
    return quotes if quotes.quotes else None


def _local_days(inputs: Inputs, entries: OtherChatEntries, question: Question) -> NDArray[np.int32] | None:
    """Each passage's day for a user who is not in UTC, if the question names any days."""
    if inputs.zone is UTC or not question.periods:
        return None
    return entries.library.days_in(inputs.zone, question.periods)


# The caller's embedder judges a bounded number of passages, since a user may have far more than one turn can embed.


def passages_to_embed(inputs: Inputs) -> list[str]:
    """The texts that `prepare` should have the caller's embedder compare with the question."""
    with inputs.state.other_chats.opened() as library:
        question = question_for(inputs, library.index)
        if not question.need:
            return []
        return list(_candidates(inputs, OtherChatEntries(inputs, library), question).values())


def prepared_cosines(inputs: Inputs) -> BoundedCache[str, Mapping[int, float]]:
    """For each of the latest questions, its cosine with those texts, by each text's hash."""
    return inputs.state.cache.shared(prepared_cosines, lambda: BoundedCache(4))


def _embedded(inputs: Inputs, entries: OtherChatEntries, question: Question) -> Scores | None:
    """Each passage's cosine by the caller's embedder, if the question was prepared. Any other has NaN."""
    prepared = prepared_cosines(inputs).get(inputs.query) if inputs.options.embedder is not None else None
    if not prepared:
        return None
    cosines = np.full(len(entries.library.index), np.nan, np.float32)
    for number, text in _candidates(inputs, entries, question).items():
        cosines[number] = prepared.get(hash(text), np.nan)
    return None if np.isnan(cosines).all() else cosines


def _candidates(inputs: Inputs, entries: OtherChatEntries, question: Question) -> dict[int, str]:
    """The best passages by words and built-in vectors, and then the newest, each with the text that may be sent."""
    index = entries.library.index
    ranking = rank(index, question, uses_vectors=True, days=_local_days(inputs, entries, question))
    promising = ranking.best_first(ranking.scores, tuning.EMBEDDED_PASSAGES) if ranking else []
    texts = {number: entries.text_of(number) for number in filled_with_newest(index, promising)}
    return {number: text for number, text in texts.items() if text.strip()}
