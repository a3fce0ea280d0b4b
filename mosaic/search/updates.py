"""The later passages that may correct an old one, so that a stale fact is not sent alone."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

import numpy as np

from mosaic import tuning
from mosaic.search import cues, shortlist
from mosaic.search.index import Index, Numbers, Scores, picked
from mosaic.search.shortlist import best_places, is_ranked_whole
from mosaic.search.terms import terms

_DIGIT = re.compile(r"\d")
# An identifier, such as an order's. Only ASCII continues one, since some scripts put no space around it.
_CODE = re.compile(r"(?a:\b)(?:[A-Za-z]++[_-]?+\d{3}[A-Za-z\d_-]*+|[A-Z]++\d[A-Z\d]{3,}+)|(?<![A-Za-z\d_])\d{5,}+")


@dataclass
class Updates:
    """Finds the passages that may correct those that a search found for one question.

    Attributes:
        index: The index that was searched.
        passages: The numbers of the passages that the search ranked.
        asked: The question's terms.
        language: The question's language.
        need: From 0 to 1, how far the question asks about the past.
        is_asking: Whether any sentence of the question asks something.
    """

    index: Index
    passages: Numbers
    asked: set[str]
    language: str
    need: float
    is_asking: bool

    def insert(self, ranked: list[int], scores: Scores, room: int, is_wanted: Callable[[int], bool]) -> set[int]:
        """Insert into `ranked`, beside each of the best passages, those that may correct it. Return what was added."""
        if not len(scores):
            return set()
        index = self.index
        among = self.passages[: len(scores)]
        count = math.ceil(tuning.CHECKED_STATEMENTS * self.need)
        added = set()
        for statement in reversed(among[best_places(scores * picked(index.from_user, among), count)].tolist()):
            place = ranked.index(statement) + 1 if statement in ranked else min(len(ranked), 1)
            ranked[place:place] = later = list(filter(is_wanted, self._said_after(statement, room)))
            added.update(later)
        likely = among[best_places(scores, tuning.CHECKED_FOR_CODES * count)].tolist()
        found = ((best, latest) for best in likely if (latest := self._latest_with_same_codes(best)))
        for best, latest in reversed(list(islice(found, count))):
            place = ranked.index(best) if best in ranked else 0  # if only one of them fits, it is the newer
            ranked[place:place] = later = list(filter(is_wanted, latest))
            added.update(later)
        return added

    def _latest_with_same_codes(self, number: int) -> list[int]:
        """The newest passages that share an identifier with this one, whoever wrote them: a tool may move an order."""
        index = self.index
        start = self._next_message_start(number)
        text = index.passage(number)
        codes = [terms(code)[-1] for code in _CODE.findall(text)] if _DIGIT.search(text) else []
        rare = {code: 1.0 for code in codes if 1 < index.frequency(code) <= tuning.RARE_CODE_FREQUENCY}
        found = index.first_look(rare, start, len(rare) * tuning.RARE_CODE_FREQUENCY)[0].tolist() if rare else []
        return sorted(set(found), reverse=True)[: tuning.FOLLOWERS]

    def _said_after(self, number: int, room: int) -> list[int]:
        """The user's later passages that bear most on this one, as a correction of it would.

        A correction may share no word with it. So the short statements that tell of any change come too, since they
        cost little.
        """
        index = self.index
        start = self._next_message_start(number)
        if start == len(index):
            return []
        own = set(index.terms_of(number))
        common = index.common
        rare = {term: 1.0 for term in index.rarest(own, tuning.QUERY_TERMS) if 1 < index.frequency(term) <= common}
        rare |= {term: tuning.ASKED_TERM_WEIGHT for term in own & self.asked if 1 < index.frequency(term) <= common}
        own |= self.asked
        related = {term: 1.0 for kind in cues.kinds_of_fact() if not own.isdisjoint(kind) for term in kind}
        if is_ranked_whole(index):
            among, has_change = self.passages, self._has_change_anywhere
        else:
            among = shortlist.best_statements(index, rare | related, start)
            has_change = self._has_change(among)
        shared, kindred = (index.match(query, among) if query else 0 for query in (rare, related))
        scores = shared + has_change * (shared + kindred + tuning.ONE_RARE_MATCH / 2)
        scores *= picked(index.from_user, among)
        scores[: among.searchsorted(start)] = 0
        best = best_places(scores, 2 * tuning.FOLLOWERS)
        worth = dict(zip(among[best].tolist(), scores[best].tolist(), strict=True))
        later = [other for other in worth if worth[other] > tuning.ONE_RARE_MATCH / 4]
        if _DIGIT.search(index.passage(number)):  # a figure is replaced by a figure
            later.sort(key=lambda other: -worth[other] * (1 + bool(_DIGIT.search(index.passage(other)))))
        later = later[: tuning.FOLLOWERS]
        if self.is_asking and (count := room // tuning.BRIEF_EVERY):
            brief = best_places(scores * has_change * (picked(index.sizes, among) <= tuning.BRIEF_TOKENS), count)
            later += [other for other in among[brief].tolist() if other not in later]
        return later

    def _next_message_start(self, number: int) -> int:
        """The number of the first passage after this passage's message."""
        return self.index.first_passage[self.index.document[number] + 1]

    def _has_change(self, among: Numbers | None) -> Scores:
        """From 0 to 1, how clearly each of these passages, or with None of all, tells of a change."""
        capped: Scores = np.minimum(self.index.match(_change_terms(self.language), among) / tuning.ONE_RARE_MATCH, 1)
        return capped

    @cached_property
    def _has_change_anywhere(self) -> Scores:
        return self._has_change(None)


@cache
def _change_terms(language: str) -> dict[str, float]:
    return dict.fromkeys(terms(cues.CHANGE_WORDS) + terms(cues.CHANGE_WORDS, language), 1.0)
