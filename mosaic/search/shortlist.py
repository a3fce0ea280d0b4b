"""Which passages of a very long chat are worth ranking, so that a search costs the same however long it grows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.search.columns import Numbers, Scores, Selection, picked, ranges
from mosaic.search.index import SAYS_WHAT_LASTS, Index

LONG_MESSAGE_EXPONENT, MANY_PASSAGES = 0.6, 8  # a message has more chances to match with each passage, up to so many
FULLY_RANKED_PASSAGES = 24_000  # about two million tokens; up to here, ranking all costs no more than choosing some
FIRST_LOOK_MATCHES = 16_000  # of the question's rarest terms, by which the promising messages are chosen
PROMISING_MESSAGES = 200  # that are ranked with their neighbours: several times what recall holds

REACH = len(tuning.NEIGHBOUR_LIFT) // 2
"""How many messages on each side a match lifts."""
LONG_MESSAGE_DAMPING = np.arange(MANY_PASSAGES + 1, dtype=np.float32) ** LONG_MESSAGE_EXPONENT
"""What a passage's score is divided by, for each number of passages that its message may have."""

_QUICKLY_SORTED = 100


def is_ranked_whole(index: Index) -> bool:
    """Whether the index is small enough to rank every passage, with no shortlist."""
    return len(index) <= FULLY_RANKED_PASSAGES


def around_best_matches(index: Index, query: Mapping[str, float], start: int, reply_weight: float) -> Selection:
    """The passages of the messages that match best at a first look from number `start` on, and of their neighbours."""
    numbers, scores = index.first_look(query, start, FIRST_LOOK_MATCHES)
    documents = picked(index.document, numbers).astype(np.intp)
    matching = _distinct(documents)
    best_of = np.empty(len(index.texts), np.float32)  # only the matching ones are set, so that the cost stays flat
    best_of[matching] = 0
    worth = np.square(scores) * reply_weights(picked(index.in_long_reply, numbers), reply_weight)
    np.maximum.at(best_of, documents, worth)
    _, passage_counts = _extents(index, matching)
    damping = LONG_MESSAGE_DAMPING.take(passage_counts, mode="clip")
    best = matching[best_places(best_of[matching] / damping, PROMISING_MESSAGES)]
    best = np.append(best, picked(index.document, index.marked(SAYS_WHAT_LASTS, PROMISING_MESSAGES)))
    around = np.add.outer(best, range(-REACH, REACH + 1)).clip(0, len(index.texts) - 1)
    return Selection(ranges(*_extents(index, _distinct(around))))


def best_statements(index: Index, query: Mapping[str, float], start: int, others: Numbers) -> Selection:
    """The user's passages that match best at a first look from number `start` on, and the passages `others`."""
    numbers, scores = index.first_look(query, start, FIRST_LOOK_MATCHES // 4)
    worth = scores * picked(index.from_user, numbers)
    return Selection(_distinct(np.append(numbers[best_places(worth, PROMISING_MESSAGES)], others)))


def best_few(scores: Scores, count: int) -> list[int]:
    """What `best_places` gives, several times sooner if `count` is tiny."""
    rest = scores[::-1].copy()  # so that of equals the last comes first
    least = rest.max(initial=0) * tuning.LEAST_SHARE_OF_BEST
    places = []
    for _ in range(min(count, len(rest))):
        best = int(rest.argmax())
        if rest[best] <= least:
            break
        rest[best] = 0
        places.append(len(rest) - 1 - best)
    return places


def best_places(scores: NDArray[np.floating[Any]], count: int) -> NDArray[np.intp]:
    """The indexes of up to `count` scores that are not far below the best: the best first, and of equals the last."""
    least = scores.max(initial=0) * tuning.LEAST_SHARE_OF_BEST
    places: NDArray[np.intp] = (scores > least).nonzero()[0]
    if len(places) > max(count, _QUICKLY_SORTED):
        chosen = scores[places]
        places = places[chosen >= np.partition(chosen, -count)[-count]]
    ascending = scores[places].argsort(kind="stable")
    return places[ascending[: -count - 1 : -1]]


def reply_weights(in_long_reply: NDArray[np.uint8], weight: float) -> Scores:
    """`weight` for each passage of a long reply, and 1 for the others."""
    weights: Scores = 1 - in_long_reply * np.float32(1 - weight)
    return weights


def _extents(index: Index, documents: Numbers) -> tuple[Numbers, Numbers]:
    """For each of the documents, the number of its first passage, and how many passages it has."""
    firsts = picked(index.first_passage, documents).astype(np.intp)
    return firsts, picked(index.first_passage, documents + 1) - firsts


def _distinct(numbers: Numbers) -> Numbers:
    """The numbers in order, each once. This is several times faster than `np.unique`."""
    ordered = np.sort(numbers, None)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
