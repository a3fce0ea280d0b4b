"""Looking something up when a person or a model asks: only what matches is found, by words or by meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mosaic import tuning
from mosaic.search.closeness import Closeness
from mosaic.search.columns import Numbers, Scores, Selection, picked
from mosaic.search.index import Index
from mosaic.search.static_vectors import vector_of
from mosaic.search.terms import ENGLISH, language_of, terms

LOOKUP_COSINE = 0.4  # for a hit of `search_history` or `store.search` that has no word of the query

_QUERY_CHARACTERS = 4000
_QUERY_TERMS = 64  # the rarest


class Found(NamedTuple):
    """A passage, and its score by words, where the best has 1."""

    number: int
    by_words: float


def look_up(index: Index, query: str, most: int, *, uses_vectors: bool) -> list[Found]:
    """Up to `most` passages that match the query, best first, and of equals the newest first."""
    query = query[:_QUERY_CHARACTERS]
    by_words = _by_words(index, query)
    scores = by_words
    if uses_vectors and len(index) and language_of(query, index.language) == ENGLISH:
        cosines = index.cosines(Selection.of_all(len(index)), vector_of(query))
        scores = by_words + _close_enough(Closeness.of_built_in(cosines))
    matches = np.flatnonzero(scores)
    best = matches[scores[matches].argsort(kind="stable")[: -most - 1 : -1]]
    return list(map(Found, best.tolist(), by_words[best].tolist()))


def for_an_embedder(index: Index, query: str) -> list[Found]:
    """The passages that the caller's embedder is to judge."""
    found = {match.number: match for match in look_up(index, query, tuning.EMBEDDED_PASSAGES, uses_vectors=True)}
    return [found.get(number) or Found(number, 0) for number in filled_with_newest(index, list(found))]


def filled_with_newest(index: Index, promising: Sequence[int]) -> list[int]:
    """The promising passages, and then the newest others, up to the number that one search may have embedded."""
    newest: Numbers = np.arange(len(index))[: -4 * tuning.EMBEDDED_PASSAGES : -1]
    newest = newest[picked(index.in_long_reply, newest) == 0]
    return list(dict.fromkeys([*promising, *newest.tolist()]))[: tuning.EMBEDDED_PASSAGES]


def order_by_embedder(found: Sequence[Found], cosines: Sequence[float]) -> list[int]:
    """The places in `found` of those that match by words or by these cosines, best first."""
    if not found:
        return []
    scores = _close_enough(Closeness.of_embedder(np.array(cosines, np.float32))) + [match.by_words for match in found]
    return [place for place in (-scores).argsort(kind="stable").tolist() if scores[place] > 0]


def terms_in_every_language(index: Index, text: str) -> set[str]:
    """The text's terms in each of the index's languages, since a few words seldom show which is theirs."""
    return {term for language in index.languages for term in terms(text, language)}


def _by_words(index: Index, query: str) -> Scores:
    known = index.rarest(terms_in_every_language(index, query), _QUERY_TERMS)
    scores = index.match(dict.fromkeys(known, 1.0))
    return scores / scores.max() if scores.any() else scores


def _close_enough(closeness: Closeness) -> Scores:
    """A hit that has no word of the query must be plainly about the same thing."""
    matches: Scores = closeness.as_matches(beside_words=True) * (closeness.cosines > LOOKUP_COSINE)
    return matches
