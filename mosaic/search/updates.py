"""The later passages that may correct an old one, so that a stale fact is not sent alone."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.search import cues, shortlist
from mosaic.search.index import TELLS_OF_A_CHANGE, Index, Numbers, Scores, picked
from mosaic.search.shortlist import best_places, is_ranked_whole
from mosaic.search.terms import terms

CHECKED_STATEMENTS = 2  # the user's best matching statements, whose updates are looked for
ASKED_TERM_WEIGHT = 3.0  # a statement's words that the question has too say what it is about, and pasted ones do not
CHECKED_FOR_CODES = 3  # times as many matches of any speaker, since a question outranks the result that answers it
RARE_CODE_FREQUENCY = 16  # an identifier in more passages is the customer's own, and not one order's
ONE_RARE_MATCH = 1.5  # about the BM25 score for one rare word
CORRECTING_COSINES = (0.5, 0.55)  # for the closest later passage that tells of a change, and for the next
CORRECTION_ROUNDS = 2  # a correction may have been corrected too

_PART_OF_A_CODE = re.compile(r"\d(?:\d\d|(?<=[A-Z]\d))")  # every `_CODE` has one, and it is far quicker to look for
# An identifier, such as an order's. Only ASCII continues one, since some scripts put no space around it.
_CODE = re.compile(r"(?a:\b)(?:[A-Za-z]++[_-]?+\d{3}[A-Za-z\d_-]*+|[A-Z]++\d[A-Z\d]{3,}+)|(?<![A-Za-z\d_])\d{5,}+")


@dataclass
class Updates:
    """Finds the passages that may correct those that a search found for one question.

    Every statement is compared by meaning. The few best are also compared by words, which serves every language.

    Attributes:
        index: The index that was searched.
        passages: The numbers of the passages that the search ranked.
        asked: The question's terms.
        language: The question's language.
        need: From 0 to 1, how far the question asks about the past.
        uses_vectors: Whether to look by the built-in vectors too.
    """

    index: Index
    passages: Numbers
    asked: set[str]
    language: str
    need: float
    uses_vectors: bool

    def insert(self, ranked: list[int], scores: Scores, room: int, is_wanted: Callable[[int], bool]) -> set[int]:
        """Insert into `ranked`, beside each of the best passages, those that may correct it. Return what was added."""
        if not len(scores):
            return set()
        index = self.index
        among = self.passages[: len(scores)]
        count = math.ceil(CHECKED_STATEMENTS * self.need)
        added = set()
        for statement in reversed(among[best_places(scores * picked(index.from_user, among), count)].tolist()):
            place = ranked.index(statement) + 1 if statement in ranked else min(len(ranked), 1)
            ranked[place:place] = later = list(filter(is_wanted, self._said_after(statement)))
            added.update(later)
        likely = among[best_places(scores, CHECKED_FOR_CODES * count)].tolist()
        found = ((best, latest) for best in likely if (latest := self._latest_with_same_codes(best)))
        for best, latest in reversed(list(islice(found, count))):
            place = ranked.index(best) if best in ranked else 0  # if only one of them fits, it is the newer
            ranked[place:place] = later = list(filter(is_wanted, latest))
            added.update(later)
        if self.uses_vectors:
            added.update(self._insert_by_meaning(ranked, room, is_wanted))
        return added

    def _insert_by_meaning(self, ranked: list[int], room: int, is_wanted: Callable[[int], bool]) -> list[int]:
        """Put its likeliest corrections before each statement that may be quoted, so that it is never sent alone."""
        index = self.index
        numbers = np.array(ranked, np.intp)
        likely = numbers[: picked(index.sizes, numbers).cumsum().searchsorted(2 * room) + 1]
        corrections = corrections_of(index, likely.tolist())
        placed: dict[int, None] = {}

        def place(number: int) -> None:
            for later in corrections.get(number, ()):
                if later not in placed and is_wanted(later):
                    place(later)
            placed[number] = None

        for number in likely.tolist():
            place(number)
        added = list(placed.keys() - set(ranked))
        ranked[:] = placed
        return added

    def _latest_with_same_codes(self, number: int) -> list[int]:
        """The newest passages that share an identifier with this one, whoever wrote them: a tool may move an order."""
        index = self.index
        start = self._next_message_start(number)
        text = index.passage(number)
        codes = [terms(code)[-1] for code in _CODE.findall(text)] if _PART_OF_A_CODE.search(text) else []
        rare = {code: 1.0 for code in codes if 1 < index.frequency(code) <= RARE_CODE_FREQUENCY}
        found = index.first_look(rare, start, len(rare) * RARE_CODE_FREQUENCY)[0].tolist() if rare else []
        return sorted(set(found), reverse=True)[: tuning.FOLLOWERS]

    def _said_after(self, number: int) -> list[int]:
        """The user's later passages that share most rare words with this one, above all if they tell of a change."""
        index = self.index
        start = self._next_message_start(number)
        if start == len(index):
            return []
        own = set(index.terms_of(number))
        common = index.common
        rare = {term: 1.0 for term in index.rarest(own, tuning.QUERY_TERMS) if 1 < index.frequency(term) <= common}
        rare |= {term: ASKED_TERM_WEIGHT for term in own & self.asked if 1 < index.frequency(term) <= common}
        own |= self.asked
        related = {term: 1.0 for kind in cues.kinds_of_fact() if not own.isdisjoint(kind) for term in kind}
        if is_ranked_whole(index):
            among, has_change = self.passages, self._has_change_anywhere
        else:
            among = shortlist.best_statements(index, rare | related, start)
            has_change = self._has_change(among)
        shared, kindred = (index.match(query, among) if query else 0 for query in (rare, related))
        scores = shared + has_change * (shared + kindred + ONE_RARE_MATCH / 2)
        scores *= picked(index.from_user, among)
        scores[: among.searchsorted(start)] = 0
        best = best_places(scores, tuning.FOLLOWERS)
        later: list[int] = among[best[scores[best] > ONE_RARE_MATCH / 4]].tolist()
        return later

    def _next_message_start(self, number: int) -> int:
        """The number of the first passage after this passage's message."""
        return self.index.first_passage[self.index.document[number] + 1]

    def _has_change(self, among: Numbers | None) -> Scores:
        """From 0 to 1, how clearly each of these passages, or with None of all, tells of a change."""
        capped: Scores = np.minimum(self.index.match(_change_terms(self.language), among) / ONE_RARE_MATCH, 1)
        return capped

    @cached_property
    def _has_change_anywhere(self) -> Scores:
        return self._has_change(None)


def corrections_of(index: Index, passages: list[int]) -> dict[int, list[int]]:
    """For each of the user's passages, and each that is found for one, the closest later ones that tell of a change."""
    changes = index.marked(TELLS_OF_A_CHANGE, tuning.COMPARED_CHANGES)
    found: dict[int, list[int]] = {}
    if not len(changes):
        return found
    change_vectors = index.vectors(changes)
    change_times = _times(index, changes)
    for _ in range(CORRECTION_ROUNDS):
        numbers = np.array([number for number in dict.fromkeys(passages) if number not in found], np.intp)
        numbers = numbers[picked(index.personal, numbers) * picked(index.from_user, numbers) > 0]
        if not len(numbers):
            break
        cosines = index.vectors(numbers) @ change_vectors.T
        cosines[_times(index, numbers)[:, None] >= change_times] = 0
        rows = np.arange(len(numbers))
        found |= {number: [] for number in numbers.tolist()}
        passages = []
        for least in CORRECTING_COSINES:
            best = cosines.argmax(axis=1)
            is_close = cosines[rows, best] >= least
            cosines[rows, best] = 0
            for number, change in zip(numbers[is_close].tolist(), changes[best[is_close]].tolist(), strict=True):
                found[number].append(change)
                passages.append(change)
    return found


def _times(index: Index, passages: Numbers) -> NDArray[np.int64]:
    """A number for each passage that is greater for a later message. Among several chats, only the day can tell."""
    times: NDArray[np.int64] = (picked(index.days, passages).astype(np.int64) << 32) + picked(index.document, passages)
    return times


@cache
def _change_terms(language: str) -> dict[str, float]:
    return dict.fromkeys(terms(cues.CHANGE_WORDS) + terms(cues.CHANGE_WORDS, language), 1.0)
