"""How much each part of some documents bears on a question."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from mosaic import tuning
from mosaic.cutting.outline import Outline, Part

PARAGRAPH_WEIGHT = 1.5  # for the question's words in a sentence's paragraph; its own count 1
MEANING_WEIGHT = 1.5  # for a sentence's closeness in meaning, where there is an embedder
NEIGHBOUR_WEIGHT = 0.2  # of a part's score, for the parts beside it, which often qualify it
RANK_DECAY = 0.25  # lowers a part's score for each place that its document is down the retriever's list


class Focus(NamedTuple):
    """What a cut should keep: a question or a task, and the function that gives the search terms of a text."""

    question: str
    terms_of: Callable[[str], Iterable[str]]


class Match(NamedTuple):
    """A part that bears on a question.

    Attributes:
        document: The rank of its document.
        number: Its number in that document's outline.
        strength: How well the part itself matches, from 0 to 1, whatever the rank of its document.
        score: What parts are chosen by.
    """

    document: int
    number: int
    strength: float
    score: float


Place = tuple[int, int]
"""The rank of a document, and the number of a part in its outline."""


def best_matches(outlines: Mapping[int, Outline], focus: Focus, similarity: Mapping[str, float]) -> list[Match]:
    """The parts that bear on the question, the best first. Each counts for its own words and for its paragraph's.

    Args:
        outlines: The documents by their ranks, from 0 for the best.
        focus: The question.
        similarity: The cosines of parts with the question, by the parts' text, if there is an embedder.
    """
    own = _by_words(outlines, focus)
    if similarity:
        for place, meaning in _by_meaning(outlines, similarity).items():
            own[place] += MEANING_WEIGHT * meaning**2

    scores = dict(own)
    for (document, number), score in own.items():
        for beside in (number - 1, number + 1):
            if 0 <= beside < len(outlines[document].parts):
                scores[document, beside] = scores.get((document, beside), 0) + NEIGHBOUR_WEIGHT * score

    strengths = _up_to_one(own)
    matches = [
        Match(document, number, strengths.get((document, number), 0), score / (1 + RANK_DECAY * document))
        for (document, number), score in sorted(scores.items())
    ]
    return sorted(matches, key=attrgetter("score"), reverse=True)


def _by_words(outlines: Mapping[int, Outline], focus: Focus) -> defaultdict[Place, float]:
    """The score of each part that has a term of the question, or is near one that has. A rarer term gives more."""
    asked = set(focus.terms_of(focus.question))
    having: dict[str, list[Place]] = defaultdict(list)
    for document, outline in outlines.items():
        for number, part in enumerate(outline.parts):
            for term in asked.intersection(focus.terms_of(outline.text[part.start : part.end])):
                having[term].append((document, number))

    all_parts = sum([len(outline.parts) for outline in outlines.values()])
    in_part: dict[Place, float] = defaultdict(float)
    in_paragraph: dict[Place, float] = defaultdict(float)
    for _, places in sorted(having.items()):  # sums must not depend on a set's order
        rarity = math.log(1 + all_parts / len(places))
        nearby: set[Place] = set()
        for document, number in places:
            in_part[document, number] += rarity
            nearby.update([(document, near) for near in _near(outlines[document].parts, number)])
        for place in nearby:
            in_paragraph[place] += rarity

    scores = defaultdict(float, _up_to_one(in_part))
    for place, score in _up_to_one(in_paragraph).items():
        scores[place] += PARAGRAPH_WEIGHT * score**2
    return scores


def _near(parts: Sequence[Part], number: int) -> range:
    """A part and the sentences close to it in its paragraph, which in a PDF may be the whole text."""
    first = last = number
    while first and _are_near(parts[first - 1], parts[number]):
        first -= 1
    while last + 1 < len(parts) and _are_near(parts[number], parts[last + 1]):
        last += 1
    return range(first, last + 1)


def _are_near(earlier: Part, later: Part) -> bool:
    is_one_paragraph = earlier.paragraph == later.paragraph and earlier.is_prose and later.is_prose
    return is_one_paragraph and later.start - earlier.end < tuning.PARAGRAPH_REACH


def _by_meaning(outlines: Mapping[int, Outline], similarity: Mapping[str, float]) -> dict[Place, float]:
    """The parts that are closer to the question than most, each with a score of up to 1."""
    cosines = {
        (document, number): similarity.get(outline.content(number), 0)
        for document, outline in outlines.items()
        for number in range(len(outline.parts))
    }
    mean = sum(cosines.values()) / max(len(cosines), 1)
    return _up_to_one({place: cosine - mean for place, cosine in cosines.items() if cosine > mean})


def _up_to_one(scores: Mapping[Place, float]) -> dict[Place, float]:
    best = max(scores.values(), default=0) or 1
    return {place: score / best for place, score in scores.items()}
