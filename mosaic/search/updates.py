"""The later passages that may correct an old one, so that a stale fact is not sent alone."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.search import shortlist
from mosaic.search.columns import Numbers, picked
from mosaic.search.index import TELLS_OF_A_CHANGE, Index
from mosaic.search.personal import STATEMENT_TOKENS, Personal
from mosaic.search.question import Question
from mosaic.search.ranking import Ranking
from mosaic.search.shortlist import best_few, is_ranked_whole
from mosaic.search.terms import terms

CHECKED_STATEMENTS = 2  # the user's best matching statements, whose updates are looked for by words too
ASKED_TERM_WEIGHT = 3.0  # a statement's words that the question has too say what it is about, and pasted ones do not
CHANGE_WEIGHT = 0.75  # for telling of a change: half of the score for one rare word
RARE_CODE_FREQUENCY = 16  # an identifier in more passages is the customer's own, and not one order's
CORRECTING_COSINE = 0.5  # from which a later passage that tells of a change may be about the same thing

_PART_OF_A_CODE = re.compile(r"\d(?:\d\d|(?<=[A-Z]\d))")  # every `_CODE` has one, and it is far quicker to look for
# An identifier, such as an order's. Only ASCII continues one, since some scripts put no space around it.
_CODE = re.compile(r"(?a:\b)(?:[A-Za-z]++[_-]?+\d{3}[A-Za-z\d_-]*+|[A-Z]++\d[A-Z\d]{3,}+)|(?<![A-Za-z\d_])\d{5,}+")


@dataclass
class Updates:
    """Finds the passages that may correct those that a search found for one question.

    Every statement is compared by meaning. The few best are also compared by words, which serves every language.

    Attributes:
        index: The index that was searched.
        question: What it was searched for.
        ranking: What the search found.
        is_wanted: Whether a passage, by its number, may be added.
        uses_vectors: Whether to look by the built-in vectors too.
    """

    index: Index
    question: Question
    ranking: Ranking
    is_wanted: Callable[[int], bool]
    uses_vectors: bool

    def put_among(self, best: list[int], room: int, before: int) -> list[int]:
        """The `best` passages that may fit in `room` tokens, each beside those that may correct it.

        A match that is older than passage `before` gets them even if it is not in `best`, as the request may show it.
        """
        passages, scores, need = self.ranking
        old = passages.numbers.searchsorted(before)
        count = math.ceil(CHECKED_STATEMENTS * need)
        ranked = list(best)
        of_statements = (scores * passages.pick(self.index.from_user))[:old]
        for statement in reversed(passages.numbers[best_few(of_statements, count)].tolist()):
            place = ranked.index(statement) + 1 if statement in ranked else min(len(ranked), 1)
            ranked[place:place] = filter(self.is_wanted, self._said_after(statement))
        # Twice as many, since a question outranks the result that answers it.
        for match in reversed(passages.numbers[best_few(scores[:old], 2 * count)].tolist()):
            place = ranked.index(match) if match in ranked else 0  # if only one of them fits, it is the newer
            ranked[place:place] = filter(self.is_wanted, self._latest_with_same_codes(match))
        return self._after_corrections(ranked, room) if self.uses_vectors else ranked

    def _after_corrections(self, ranked: list[int], room: int) -> list[int]:
        """The passages that may be quoted, each after its likeliest corrections, so that it is never sent alone."""
        sizes = picked(self.index.sizes, np.array(ranked, np.intp))
        likely = ranked[: sizes.cumsum().searchsorted(2 * room) + 1]
        corrections = corrections_of(self.index, likely)
        placed: dict[int, None] = {}

        def place(number: int) -> None:
            for later in corrections.get(number, ()):
                if later not in placed and self.is_wanted(later):
                    place(later)
            placed[number] = None

        for number in likely:
            place(number)
        return list(placed)

    def _latest_with_same_codes(self, number: int) -> list[int]:
        """The newest passages that share an identifier with this one, whoever wrote them: a tool may move an order."""
        index = self.index
        text = index.passage(number)
        first = _PART_OF_A_CODE.search(text)
        if first is None:
            return []
        codes = [terms(code)[-1] for code in _CODE.findall(text, text.rfind(" ", 0, first.start()) + 1)]
        rare = {code: 1.0 for code in codes if 1 < index.frequency(code) <= RARE_CODE_FREQUENCY}
        if not rare:
            return []
        found, _ = index.first_look(rare, self._next_message_start(number), len(rare) * RARE_CODE_FREQUENCY)
        return sorted(set(found.tolist()), reverse=True)[: tuning.FOLLOWERS]

    def _said_after(self, number: int) -> list[int]:
        """The user's later passages that share most rare words with this one, above all if they tell of a change."""
        index = self.index
        start = self._next_message_start(number)
        if start == len(index):
            return []
        own = set(index.terms_of(number))
        common = index.common
        rare = {term: 1.0 for term, count in index.rarest(own, tuning.QUERY_TERMS).items() if 1 < count <= common}
        asked = sorted(own & self.question.terms)  # a set's order, and so the sums, would differ between processes
        rare |= {term: ASKED_TERM_WEIGHT for term in asked if 1 < index.frequency(term) <= common}
        changes = index.marked(TELLS_OF_A_CHANGE, tuning.COMPARED_CHANGES)
        if is_ranked_whole(index):
            among = self.ranking.passages
        else:
            among = shortlist.best_statements(index, rare, start, changes[-tuning.FOLLOWERS :])
        scores = index.match(rare, among)
        changes = among.places_of(changes)
        # A short correction need not name its subject: "Actually, make that Friday."
        is_short = picked(index.sizes, among.numbers[changes]) <= STATEMENT_TOKENS
        scores[changes] = 2 * scores[changes] + CHANGE_WEIGHT * is_short
        scores *= among.pick(index.from_user)
        scores[: among.numbers.searchsorted(start)] = 0
        best = [place for place in best_few(scores, tuning.FOLLOWERS) if scores[place] > CHANGE_WEIGHT / 2]
        later: list[int] = among.numbers[best].tolist()
        return later

    def _next_message_start(self, number: int) -> int:
        """The number of the first passage after this passage's message."""
        return self.index.first_passage[self.index.document[number] + 1]


def corrections_of(index: Index, passages: list[int]) -> dict[int, list[int]]:
    """For each of the user's statements, the closest later passage that tells of a change, and the latest close one.

    The latest is there since a correction may have been corrected too.
    """
    statements = [number for number in passages if index.from_user[number] and index.personal[number] >= Personal.OTHER]
    changes = index.marked(TELLS_OF_A_CHANGE, tuning.COMPARED_CHANGES)
    if not (statements and len(changes)):
        return {}
    compared = np.concatenate([statements, changes])
    vectors = index.vectors(compared)
    cosines = vectors[: len(statements)] @ vectors[len(statements) :].T
    rows, columns = np.divmod(np.flatnonzero(cosines >= CORRECTING_COSINE), len(changes))
    if not len(rows):
        return {}
    old, new = compared[rows], changes[columns]
    times = _times(index, new)
    is_later = times > _times(index, old)
    old, new = old[is_later], new[is_later]

    def greatest_by(values: NDArray[Any]) -> dict[int, int]:
        ascending = values[is_later].argsort(kind="stable")  # so that the dict keeps each statement's greatest
        return dict(zip(old[ascending].tolist(), new[ascending].tolist(), strict=True))

    closest = greatest_by(cosines[rows, columns])
    latest = greatest_by(times)
    return {number: list(dict.fromkeys([closest[number], latest[number]])) for number in closest}


def _times(index: Index, passages: Numbers) -> NDArray[np.int64]:
    """A number for each passage that is greater for a later message. Among several chats, only the day can tell."""
    times: NDArray[np.int64] = (picked(index.days, passages).astype(np.int64) << 32) + picked(index.document, passages)
    return times
