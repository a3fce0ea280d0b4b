"""How close in meaning passages are to a question, and what that adds to their scores by words."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mosaic.search.index import Index, Numbers, Scores, picked
from mosaic.search.static_vectors import Vector

MEANING_WEIGHT = 0.4  # of the best embedding match, against the best word match
MEANING_LIFT = 0.2  # for each standard deviation of similarity
MEANING_FLOOR, MEANING_FLOOR_LIFT = 0.04, 0.8  # of the best score, so that room to spare goes to the next closest
MEANING_BESIDE_WORDS = (1, 0.15)  # the deviations above the mean, and the cosine, that count as a match
MEANING_ALONE = (2, 0.3)  # stricter, where no word confirms it
PERSONAL_HEAD_STARTS = (-9, -9, 0, 0.5, 3)  # by that grade, in deviations of closeness: a taste need be little alike
STATEMENT_TOKENS, LONG_STATEMENT_COST = 45, 3  # a longer passage loses these deviations for each such length
LEAST_BEARING, LEAST_BEARING_ON_A_STATEMENT = 1, 4  # deviations with the head start, below which nothing is added
PERSONAL_SHARE, BEARING_EXPONENT = 0.1, 1.5  # of the best score, for each deviation beyond that

# Of the cosines between a question and unrelated messages, by the built-in vectors.
_USUAL_COSINE = 0.09
_USUAL_DEVIATION = 0.11


class Closeness(NamedTuple):
    """Each passage's cosine with the question, and by how many standard deviations that is above the usual one."""

    cosines: Scores
    deviations: Scores
    is_built_in: bool

    @classmethod
    def of_built_in(cls, index: Index, passages: Numbers, question: Vector) -> Closeness:
        cosines = np.full(len(passages), _USUAL_COSINE, np.float32)
        with_vectors = np.flatnonzero(picked(index.in_long_reply, passages) == 0)
        cosines[with_vectors] = index.cosines(passages[with_vectors], question)
        return cls(cosines, (cosines - _USUAL_COSINE) / _USUAL_DEVIATION, is_built_in=True)

    @classmethod
    def of_embedder(cls, cosines: Scores) -> Closeness:
        """Embedders differ in their range of cosines, so each is judged against its own. NaN counts as the usual."""
        is_known = ~np.isnan(cosines)
        known = cosines[is_known]
        cosines = np.where(is_known, cosines, known.mean())
        deviations = np.clip((cosines - known.mean()) / (known.std() + 1e-6), -4, 8)
        return cls(cosines, deviations, is_built_in=False)

    def as_matches(self, *, beside_words: bool) -> Scores:
        """What each passage gets for its meaning, where the best match by words has 1."""
        least_deviation, least_cosine = MEANING_BESIDE_WORDS if beside_words else MEANING_ALONE
        standing_out = np.maximum(self.deviations - least_deviation, 0) * (self.cosines > least_cosine)
        matches: Scores = standing_out * (MEANING_WEIGHT / max(standing_out.max(), 1e-4))
        return matches

    def lifted(self, scores: Scores) -> Scores:
        """With the caller's embedder, what is closer ranks higher, and spare room goes to the next closest.

        The built-in vectors are too weak for that to gain anything.
        """
        if self.is_built_in:
            return scores
        scores = scores * np.exp(MEANING_LIFT * self.deviations)
        floor: Scores = MEANING_FLOOR * np.exp(MEANING_FLOOR_LIFT * self.deviations.clip(max=2))
        lifted: Scores = scores + scores.max() * floor
        return lifted

    def with_personal(self, scores: Scores, grades: NDArray[Any], sizes: NDArray[Any], *, is_asking: bool) -> Scores:
        """The scores, with a share for what the user has said of themselves, by its `Personal` grade.

        That needs only a slight likeness: "I can't eat nuts" bears on a request for a recipe, and is hardly like it.
        A long passage needs more, since its "I" is often that of a task or of pasted text.
        """
        least = LEAST_BEARING if is_asking else LEAST_BEARING_ON_A_STATEMENT
        bearing = self.deviations + np.array(PERSONAL_HEAD_STARTS, np.float32).take(grades) - least
        bearing -= np.maximum(sizes.astype(np.float32) / STATEMENT_TOKENS - 1, 0) * LONG_STATEMENT_COST
        shares: Scores = np.maximum(bearing, 0) ** BEARING_EXPONENT * PERSONAL_SHARE * (scores.max() or 1)
        shares += scores
        return shares
