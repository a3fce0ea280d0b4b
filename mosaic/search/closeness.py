"""How close in meaning passages are to a question, and what that adds to their scores by words."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mosaic.search.columns import Scores

MEANING_WEIGHT = 0.4  # of the best match by meaning, against the best by words
MATCHING_DEVIATIONS = 1  # above the usual cosine, from which a passage matches; twice as many if no word does
# For the caller's embedder alone
MEANING_LIFT = 0.2  # for each standard deviation of similarity
MEANING_FLOOR, MEANING_FLOOR_LIFT = 0.04, 0.8  # of the best score, so that room to spare goes to the next closest
# For what the user has said of themselves
LEAST_BEARING, LEAST_BEARING_ON_A_STATEMENT = 1, 4  # deviations with the head start, below which nothing is added
PERSONAL_SHARE = 0.1  # of the best score, for one deviation beyond that

# Of the cosines between a question and unrelated messages, by the built-in vectors.
_USUAL_COSINE = 0.09
_USUAL_DEVIATION = 0.11
_LEAST_COSINE = 0.15  # of a match by any embedder


class Closeness(NamedTuple):
    """Each passage's cosine with the question, and by how many standard deviations that is above the usual one."""

    cosines: Scores
    deviations: Scores
    is_built_in: bool

    @classmethod
    def of_built_in(cls, cosines: Scores) -> Closeness:
        return cls(cosines, (cosines - _USUAL_COSINE) * (1 / _USUAL_DEVIATION), is_built_in=True)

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
        least = MATCHING_DEVIATIONS if beside_words else 2 * MATCHING_DEVIATIONS
        standing_out = np.maximum(self.deviations - least, 0)
        if not self.is_built_in:  # where nothing is close, the least distant stands out all the same
            standing_out *= self.cosines > least * _LEAST_COSINE
        matches: Scores = standing_out * np.float32(MEANING_WEIGHT / max(standing_out.max(), 1e-4))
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

    def bearing(self, head_starts: Scores, is_asking: bool) -> Scores:
        """The share of the best score that each passage gets for what it says of the user, given its head start."""
        least = LEAST_BEARING if is_asking else LEAST_BEARING_ON_A_STATEMENT
        beyond = np.maximum(self.deviations + head_starts - least, 0)
        shares: Scores = beyond * np.sqrt(beyond) * PERSONAL_SHARE
        return shares
