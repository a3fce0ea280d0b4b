"""A lookup by whatever the caller's `embed` says: the built-in vectors, words alone, or an embedder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.basics.flows import blocking, finish
from mosaic.preparation.calls import logging_failure
from mosaic.preparation.embedding import cosines_of
from mosaic.search.index import Index
from mosaic.search.lookup import Found, for_an_embedder, look_up, order_by_embedder

T = TypeVar("T")


class Candidate(NamedTuple, Generic[T]):
    """A passage that may be a hit, with the text that an embedder may see, and what the caller makes of it."""

    found: Found
    text: str
    hit: T


class Lookup:
    """One query. Take `passages` under the index's lock, and then `hits` without it, since that may call a model."""

    def __init__(self, query: str, embed: Any) -> None:
        self._query = query
        self._embed = embed
        self._calls_a_model = not isinstance(embed, bool | None)
        self.least_candidates = tuning.EMBEDDED_PASSAGES if self._calls_a_model else 0
        """How many candidates `hits` should be given, however few hits are wanted."""

    def passages(self, index: Index, most: int) -> list[Found]:
        """The index's passages that may be hits, best first."""
        if self._calls_a_model:
            return for_an_embedder(index, self._query)
        return look_up(index, self._query, most, uses_vectors=self._embed is not False)

    def hits(self, candidates: Sequence[Candidate[T]], known: BoundedCache[str, bytes]) -> list[T]:
        """The candidates that are hits, best first. `known` has the vectors of earlier lookups."""
        if not (self._calls_a_model and candidates):
            return [candidate.hit for candidate in candidates]
        with logging_failure("The embedder failed, so the search goes on by words alone"):
            texts = [candidate.text for candidate in candidates]
            cosines = finish(cosines_of(blocking, self._embed, self._query, texts, known))
            order = order_by_embedder([candidate.found for candidate in candidates], cosines)
            return [candidates[place].hit for place in order]
        return [candidate.hit for candidate in candidates if candidate.found.by_words]
