"""Ranking a few short texts, such as a user's memories, for a question."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mosaic.search import static_vectors
from mosaic.search.terms import terms


class NoteSearch:
    """Ranks texts by the words that they share with a question, and by how near they are in meaning."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._with_term: dict[str, list[int]] = {}
        for number, text in enumerate(texts):
            for term in set(terms(text)):
                self._with_term.setdefault(term, []).append(number)

    def best_first(self, question: str, *, by_meaning: bool) -> list[int]:
        """The numbers of all the texts, best first. Of equals, the later text comes first."""
        scores = self._by_words(question)
        if by_meaning:
            scores += self._vectors @ static_vectors.vector_of(question)
        ranked: list[int] = scores.argsort(kind="stable")[::-1].tolist()
        return ranked

    def _by_words(self, question: str) -> NDArray[np.float32]:
        """Each text's score. A term that it alone has counts as much as having the very same meaning."""
        count = len(self._texts)
        scores = np.zeros(count, np.float32)
        for term in sorted(set(terms(question)) & self._with_term.keys()):
            numbers = self._with_term[term]
            scores[numbers] += np.log((count + 1) / len(numbers)) / np.log(count + 1)
        return scores

    @cached_property
    def _vectors(self) -> NDArray[np.float32]:
        return static_vectors.embed(self._texts)
