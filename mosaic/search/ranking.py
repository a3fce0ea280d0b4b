"""Which passages are worth their tokens for a question."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.search import cues, shortlist
from mosaic.search.closeness import Closeness
from mosaic.search.columns import Scores, Selection
from mosaic.search.index import Index
from mosaic.search.personal import Personal
from mosaic.search.question import Question
from mosaic.search.shortlist import LONG_MESSAGE_DAMPING, REACH, best_places, is_ranked_whole
from mosaic.search.static_vectors import vector_of
from mosaic.search.terms import ENGLISH

LONG_REPLY_WEIGHT = 0.1  # such a reply echoes its question in many passages
COMMON_TERMS_LIFT = 1.5  # a term that is too common to be a match still orders what the others found
DATE_WEIGHT = 0.3  # of the best word match, for being of a day that the question names
DATE_LIFT = 0.5  # how much more a match counts on such a day
RESUMING_TERMS, RESUMING_SHARE = 5, 0.65  # a message with so many words of an old one returns to its subject
RESUMED_MESSAGES, RESUMED_WEIGHT = 30, 0.4  # what the user said in so many messages after that one comes too

_FIRST_EXCHANGE = 2  # the messages that "at the start" names
_NEIGHBOURS = np.array(tuning.NEIGHBOUR_LIFT[::-1], np.float32)


class Ranking(NamedTuple):
    """The passages that were ranked for a question, and each one's relevance for its size."""

    passages: Selection
    scores: Scores
    need: float
    """The question's need of the past, which is full if it turned out to return to an old subject."""

    def best_first(self, scores: Scores, count: int) -> list[int]:
        """The numbers of up to `count` of the passages by these scores, the best first."""
        best: list[int] = self.passages.numbers[best_places(scores, count)].tolist()
        return best


def rank(
    index: Index,
    question: Question,
    embedded: Scores | None = None,
    start: int = 0,
    *,
    uses_vectors: bool,
    days: NDArray[np.int32] | None = None,
) -> Ranking | None:
    """Rank the index's passages for a question, or give `None` if nothing matches.

    `embedded` is each passage's cosine with the question by the caller's embedder, which replaces the built-in vectors.
    Passages before number `start` score 0. `days` has each passage's day, if the index's are of another time zone.
    """
    too_often = index.common
    rare = {term: weight for term, weight in question.query.items() if index.frequency(term) <= too_often}
    common = {term: weight for term, weight in question.query.items() if term not in rare}
    reply_weight = _reply_weight(index, question)
    by_date = _date_scores(index, question, days)
    if embedded is None and by_date is None and not is_ranked_whole(index):
        passages = shortlist.around_best_matches(index, rare, start, reply_weight)
    else:
        passages = Selection.of_all(len(index))
    if not len(passages):
        return None
    closeness = _closeness(index, question, passages, embedded, uses_vectors)
    if not rare and closeness is None and by_date is None:
        return None

    scores = index.match(rare, passages)
    resumed = _passage_resumed(index, question, passages, scores)
    scores /= max(scores.max(), 1e-9)
    if closeness is not None:
        scores += closeness.as_matches(beside_words=bool(rare))
    if by_date is not None:
        scores += by_date * (DATE_WEIGHT + DATE_LIFT * scores)
    scores = _with_neighbours(index, passages, scores * scores)  # squared, a strong match outweighs many weak ones
    if common:
        by_common = index.match(common, passages)
        scores *= 1 + by_common * (COMMON_TERMS_LIFT / (by_common.max() or 1))
    if resumed is not None and not question.asking:
        scores += _after(index, passages, resumed) * (scores.max() * RESUMED_WEIGHT)
    if closeness is not None:
        scores = closeness.lifted(scores)
        if question.may_bear_on_tastes and resumed is None:
            scores += closeness.bearing(passages.pick(index.head_starts), bool(question.asking)) * (scores.max() or 1)
    scores *= passages.pick(index.worth)
    if index.has_long_replies:
        scores *= shortlist.reply_weights(passages.pick(index.in_long_reply), reply_weight)
    if start:
        scores[: passages.numbers.searchsorted(start)] = 0
    best = scores.argmax()
    if not scores[best]:
        return None
    if index.personal[passages.numbers[best]] == Personal.QUESTION:
        _put_statement_first(scores, passages.pick(index.personal))
    return Ranking(passages, scores, question.need if resumed is None else 1)


def _put_statement_first(scores: Scores, grades: NDArray[np.uint8]) -> None:
    """The same question, asked before, matches better than its answer does. So the best statement goes before it."""
    of_statements = scores * (grades > Personal.OTHER)
    best = scores.max()
    if of_statements.max() > best * tuning.LEAST_SHARE_OF_BEST:
        scores[of_statements.argmax()] = best * 1.01


def _closeness(
    index: Index, question: Question, passages: Selection, embedded: Scores | None, uses_vectors: bool
) -> Closeness | None:
    """How close in meaning each of the passages is to the question, unless that cannot be told."""
    if embedded is not None:
        return Closeness.of_embedder(embedded)
    is_a_greeting = not question.asking and len(question.terms) <= 1  # it is only like other greetings
    if not uses_vectors or question.language != ENGLISH or is_a_greeting:
        return None
    asked = vector_of(question.text)
    return Closeness.of_built_in(index.cosines(passages, asked)) if asked.any() else None


def _reply_weight(index: Index, question: Question) -> float:
    """Long replies mostly echo what the user said. They count as far as the question's words are theirs alone."""
    if question.is_about_a_reply or not index.has_long_replies:
        return 1
    known = question.terms & question.query.keys()
    share = sum(map(index.is_only_in_long_replies, known)) / max(len(known), 1)
    return LONG_REPLY_WEIGHT + (1 - LONG_REPLY_WEIGHT) * share**2


def _date_scores(index: Index, question: Question, days: NDArray[np.int32] | None) -> Scores | None:
    """1 for the passages of the time that the question names, and less for the week after, which tells of them."""
    if question.asking and cues.refers_to_the_start(question.text):
        return (np.array(index.document) < _FIRST_EXCHANGE).astype(np.float32)
    if not question.periods:
        return None
    if days is None:
        days = np.array(index.days)
    by_date = np.zeros(len(index), np.float32)
    for first, last in question.periods:
        by_date[(days >= first) & (days <= last)] = 1
        by_date[(days >= first) & (days <= last + 7) & (by_date == 0)] = 0.5
    return by_date if by_date.any() else None


def _passage_resumed(index: Index, question: Question, passages: Selection, by_words: Scores) -> int | None:
    """The user's passage that has most of the message's words, if the message returns to it from another subject."""
    least = max(RESUMING_TERMS, RESUMING_SHARE * len(question.terms))
    if len(question.terms) < least:
        return None
    best = int(passages.numbers[(by_words * passages.pick(index.from_user)).argmax()])
    if not (index.from_user[best] and index.has_some_of(best, question.terms, least)):
        return None
    too_often = index.common
    rare = [term for term in question.terms if index.frequency(term) <= too_often]
    is_another_subject = len(question.terms.difference(*question.terms_of_latest)) >= least
    return best if is_another_subject and len(rare) >= least else None


def _after(index: Index, passages: Selection, resumed: int) -> Scores:
    """From 1 down, for what the user went on to say after the passage that the message returns to."""
    distances = passages.pick(index.document).astype(np.intp) - index.document[resumed]
    follows = (distances > 0) & (distances <= RESUMED_MESSAGES) & (passages.pick(index.from_user) > 0)
    return np.where(follows, 1 - distances / (2 * RESUMED_MESSAGES), 0).astype(np.float32)


def _with_neighbours(index: Index, passages: Selection, scores: Scores) -> Scores:
    """A match lifts the messages around it, since an answer seldom repeats the words of its question.

    A long message has many chances to match, so its passages count for less.
    """
    if len(index) == len(index.texts):  # every message is one passage
        return scores + _lift_of(scores)
    documents = passages.pick(index.document)
    is_first = np.ones(len(documents) + 1, bool)  # of its message, with one more for the end
    is_first[1:-1] = documents[1:] != documents[:-1]
    bounds = is_first.nonzero()[0]
    parts = bounds[1:] - bounds[:-1]
    scores /= LONG_MESSAGE_DAMPING.take(parts, mode="clip").repeat(parts)
    best = np.maximum.reduceat(scores, bounds[:-1])
    lift = _lift_of(best)
    lift /= parts
    scores += lift.repeat(parts)
    return scores


def _lift_of(scores: Scores) -> Scores:
    """What each of these adjacent messages gets from the scores of those around it."""
    return np.correlate(scores, _NEIGHBOURS, "full")[REACH:-REACH]
