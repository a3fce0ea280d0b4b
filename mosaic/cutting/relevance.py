"""How much each part of some documents bears on a question."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from mosaic import tuning
from mosaic.cutting.outline import Outline

PARAGRAPH_WEIGHT = 1.5  # for the question's words in a sentence's paragraph; its own count 1
NEXT_SENTENCE_WEIGHT = 0.2
SENTENCE_MEANING_WEIGHT = 1.5
LINK_WEIGHT, LINK_PARTS = 0.4, 4  # for a word of the best sentence that no more sentences than this have
RANK_DECAY = 0.25  # for each place further down the retriever's list


class Focus(NamedTuple):
    """What a cut should keep: a question or a task, and the function that gives the search terms of a text."""

    question: str
    terms_of: Callable[[str], Iterable[str]]


class Place(NamedTuple):
    """A part: the number of its document, and its number in that document's outline."""

    document: int
    number: int


class Relevance:
    """A part counts for its own words, for its paragraph's, and for the names that it shares with the best part.

    Args:
        outlines: The documents, in the order of their worth.
        focus: The question.
        similarity: The cosines of parts with the question, by the parts' text, if there is an embedder.

    Attributes:
        places: Every part of the documents, in order.
        scores: The score of each place. All are 0 if nothing bears on the question.
        strengths: How well each place itself matches, from 0 to 1, whatever the rank of its document.
        matching: The numbers of the documents that have a word of the question.
    """

    def __init__(self, outlines: Sequence[Outline], focus: Focus, similarity: Mapping[str, float]) -> None:
        self._outlines = outlines
        self.places = [
            Place(document, number) for document, outline in enumerate(outlines) for number in range(len(outline.parts))
        ]
        self._contents = [outlines[document].content(number) for document, number in self.places]
        self._terms_of = focus.terms_of
        self._having: dict[str, list[int]] = defaultdict(list)  # for each term, the places that have it
        for index, content in enumerate(self._contents):
            for term in set(focus.terms_of(content)):
                self._having[term].append(index)
        self._asked = set(focus.terms_of(focus.question)) & self._having.keys()
        matches = self._matches(self._asked)
        self.matching = {place.document for place, match in zip(self.places, matches, strict=True) if match}
        own = self._own_scores(matches, similarity)
        self.strengths = _up_to_one(own)
        self.scores = self._spread(own) if any(own) else own

    def _rarity(self, term: str) -> float:
        return math.log(1 + len(self.places) / len(self._having[term]))

    def _matches(self, wanted: set[str]) -> list[float]:
        matches = [0.0] * len(self.places)
        for term in sorted(wanted):  # sums must not depend on a set's order
            rarity = self._rarity(term)
            for index in self._having[term]:
                matches[index] += rarity
        return matches

    def _own_scores(self, matches: list[float], similarity: Mapping[str, float]) -> list[float]:
        scores = [
            match + PARAGRAPH_WEIGHT * near**2
            for match, near in zip(_up_to_one(matches), _up_to_one(self._nearby_matches()), strict=True)
        ]
        if similarity:
            cosines = [similarity.get(content, 0) for content in self._contents]
            mean = sum(cosines) / len(cosines)
            meanings = _up_to_one([max(cosine - mean, 0) for cosine in cosines])
            for index, meaning in enumerate(meanings):
                scores[index] += SENTENCE_MEANING_WEIGHT * meaning**2
        return scores

    def _nearby_matches(self) -> list[float]:
        """For each part, the question's words near it in its paragraph, which in a PDF may be the whole text."""
        matches = [0.0] * len(self.places)
        for term in sorted(self._asked):
            rarity = self._rarity(term)
            counted_to = 0
            for index in self._having[term]:
                first = index
                while first > counted_to and self._are_near(first - 1, index):
                    first -= 1
                end = max(index + 1, counted_to)
                while end < len(matches) and self._are_near(index, end):
                    end += 1
                for near in range(max(first, counted_to), end):
                    matches[near] += rarity
                counted_to = end
        return matches

    def _are_near(self, earlier: int, later: int) -> bool:
        one, other = self.places[earlier], self.places[later]
        if one.document != other.document:
            return False
        parts = self._outlines[one.document].parts
        first, second = parts[one.number], parts[other.number]
        is_one_paragraph = first.paragraph == second.paragraph and first.is_prose and second.is_prose
        return is_one_paragraph and second.start - first.end < tuning.PARAGRAPH_REACH

    def _spread(self, own: list[float]) -> list[float]:
        """The scores, raised for standing near a match or sharing a rare word with the best, and lowered by rank."""
        best = max(range(len(own)), key=own.__getitem__)
        names = set(self._terms_of(self._contents[best])) - self._asked
        links = self._matches({term for term in names if len(self._having[term]) <= LINK_PARTS})
        links[best] = 0
        links = _up_to_one(links)
        links[best] = 1
        from_before = self._fading(own, range(len(own)))
        from_after = self._fading(own, reversed(range(len(own))))
        scores = []
        for index, place in enumerate(self.places):
            score = own[index] + max(from_before[index], from_after[index]) + LINK_WEIGHT * links[index]
            scores.append(score / (1 + RANK_DECAY * place.document))
        return scores

    def _fading(self, scores: list[float], order: Iterable[int]) -> list[float]:
        """What each part gets from those before it in `order`, so that spare room goes to a match's surroundings."""
        lifts = [0.0] * len(scores)
        lift = 0.0
        document = -1
        for index in order:
            if self.places[index].document != document:
                document = self.places[index].document
                lift = 0.0
            lifts[index] = lift * NEXT_SENTENCE_WEIGHT
            lift = max(lifts[index], scores[index])
        return lifts


def _up_to_one(scores: list[float]) -> list[float]:
    best = max(scores, default=0) or 1
    return [score / best for score in scores]
