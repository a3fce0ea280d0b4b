"""The sentences of retrieved texts that bear on a question: verbatim, in order, and with gaps marked."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from mosaic import tuning
from mosaic.cutting.parts import parts_of
from mosaic.search.terms import ENGLISH, language_of, terms

GAP = "[...]"

_GAP_TOKENS = 3
_LEAST_REPEAT = 60  # a shorter sentence may be in two places for a reason


class Costs(NamedTuple):
    count: Callable[[str], int]
    frame: Callable[[int], int]
    """The tokens of a text's tags."""


class Excerpts:
    """`texts` are in the order of their worth. `similarity` has the cosines of parts with the question, if any."""

    def __init__(self, texts: Sequence[str], question: str, similarity: Mapping[str, float]) -> None:
        self.parts = parts_of(texts)
        language = language_of(" ".join([question, *texts[:1]]), ENGLISH)
        self._terms = [set(terms(part.content, language)) for part in self.parts]
        self._frequency = Counter(chain.from_iterable(self._terms))
        self._asked = set(terms(question, language))
        matches = self._matches(self._asked)
        self.matching = {part.text for part, match in zip(self.parts, matches, strict=True) if match}
        """The texts that have a word of the question."""
        self._scores = self._scored(matches, similarity)

    @property
    def have_a_lead(self) -> bool:
        return any(self._scores)

    def choose(
        self, texts: Mapping[int, Hashable], room: int, costs: Costs, shown: Mapping[Hashable, Sequence[str]]
    ) -> dict[int, str]:
        """The excerpt of each of these texts that gets one in about `room` tokens.

        Each text is given with its document, of which no sentence comes twice under one heading, or if it is `shown`.
        """
        parts, chosen, opened, misses = self.parts, set[int](), set[int](), 0
        said: set[tuple[Hashable, ...]] = set()
        wanted = [number for number, part in enumerate(parts) if part.text in texts and self._scores[number]]
        for number in sorted(wanted, key=self._scores.__getitem__, reverse=True):
            text, content, needs, _, wants = parts[number]
            document, words = texts[text], [parts[n].content.strip() for n in (number, *needs)]
            if len(content.strip()) >= _LEAST_REPEAT and ((document, *words) in said or _has(shown, document, words)):
                said.add((document, *words))
                continue
            gaps = 1 - (number - 1 in chosen) - (number + 1 in chosen)
            framing = 0 if text in opened else costs.frame(text) + _GAP_TOKENS
            # The best match alone is better than nothing.
            for group in ({number, *needs, *wants}, {number, *needs}, *[{number}] * (not chosen)):
                new = group - chosen
                cost = sum([costs.count(parts[n].content) for n in new]) + gaps * _GAP_TOKENS * bool(new) + framing
                if cost <= room:
                    room, chosen, opened = room - cost, chosen | new, opened | {text}
                    said.add((document, *words))
                    break
            else:
                if (misses := misses + 1) > tuning.SKIPPED_CHUNKS:
                    break
        excerpts = dict.fromkeys(sorted(opened), "")
        for number, part in enumerate(parts):
            if number in chosen:
                excerpts[part.text] += part.content
            elif part.text in opened and not (so_far := excerpts[part.text]).rstrip().endswith(GAP):
                ends_a_line = not so_far or so_far.endswith("\n")
                excerpts[part.text] += f"{GAP}\n" if ends_a_line else f"{GAP} "
        return {text: excerpt.rstrip() for text, excerpt in excerpts.items()}

    def _matches(self, wanted: set[str]) -> list[float]:
        rarity = self._rarities(wanted)
        return [math.fsum(map(rarity.__getitem__, found & wanted)) for found in self._terms]

    def _rarities(self, wanted: set[str]) -> dict[str, float]:
        return {term: math.log(1 + len(self.parts) / count) for term in wanted if (count := self._frequency[term])}

    def _scored(self, matches: list[float], similarity: Mapping[str, float]) -> list[float]:
        """A part counts for its own words, for its paragraph's, and for the names that it shares with the best part."""
        parts, best = self.parts, max(matches, default=0) or 1
        around = self._surrounding_matches()
        top = max(around, default=0) or 1
        own = [
            match / best + tuning.PARAGRAPH_WEIGHT * (near / top) ** 2
            for match, near in zip(matches, around, strict=True)
        ]
        if similarity:
            cosines = [similarity.get(part.content, 0) for part in parts]
            mean, most = sum(cosines) / len(cosines), max(cosines)
            meant = (max(cosine - mean, 0) / (most - mean or 1) for cosine in cosines)
            own = [
                score + tuning.SENTENCE_MEANING_WEIGHT * meaning**2 for score, meaning in zip(own, meant, strict=True)
            ]
        if not any(own):
            return own
        lead = max(range(len(own)), key=own.__getitem__)
        links = self._matches(
            {term for term in self._terms[lead] - self._asked if self._frequency[term] <= tuning.LINK_PARTS}
        )
        strongest = max((link for number, link in enumerate(links) if number != lead), default=0) or 1
        nearby = map(max, self._fading(own, 1), self._fading(own, -1))
        return [
            (score + near + tuning.LINK_WEIGHT * min(link / strongest, 1)) / (1 + tuning.RANK_DECAY * part.text)
            for part, score, near, link in zip(parts, own, nearby, links, strict=True)
        ]

    def _surrounding_matches(self) -> list[float]:
        """For each part, the question's words near it in its paragraph. A PDF's or a log's may be the whole text."""
        reach, sizes = tuning.PARAGRAPH_REACH, np.array([len(part.content) for part in self.parts], np.int64)
        ends = sizes.cumsum() + reach * np.array([part.paragraph for part in self.parts])  # none is near another
        starts, around, places = ends - sizes, np.zeros(len(sizes)), defaultdict(list)
        for number, found in enumerate(self._terms):
            for term in found & self._asked:
                places[term].append(number)
        for term, rarity in sorted(self._rarities(self._asked).items()):
            begun = starts[places[term]].searchsorted(ends + reach)
            around += rarity * (begun > ends[places[term]].searchsorted(starts - reach, "right"))
        return around.tolist()

    def _fading(self, scores: list[float], direction: int) -> list[float]:
        """What each part gets from those on one side of it, so that spare room goes to a match's surroundings."""
        lifts, lift, text = [], 0.0, -1
        for part, score in zip(self.parts[::direction], scores[::direction], strict=True):
            lifts.append(lift := lift * tuning.NEXT_SENTENCE_WEIGHT * (part.text == text))
            lift, text = max(lift, score), part.text
        return lifts[::direction]


def _has(shown: Mapping[Hashable, Sequence[str]], document: Hashable, words: Sequence[str]) -> bool:
    return any(all(map(passage.__contains__, words)) for passage in shown.get(document, ()))
