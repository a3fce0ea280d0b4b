"""How much a question asks of the past, and which passages are worth their tokens for it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.cutting.text import Cutter
from mosaic.search import cues, shortlist
from mosaic.search.closeness import Closeness
from mosaic.search.dates import Period, periods_in
from mosaic.search.focus import focus_on
from mosaic.search.index import Index, Numbers, Scores, picked
from mosaic.search.personal import Personal
from mosaic.search.shortlist import LONG_MESSAGE_DAMPING, REACH, best_places, is_ranked_whole, reply_weights
from mosaic.search.spelling import other_spellings
from mosaic.search.static_vectors import vector_of
from mosaic.search.terms import ENGLISH, is_said_by, language_of, refers_back, said_by, stop_words, terms
from mosaic.search.updates import Updates

LEAST_NEED = 0.4  # of recall's room, for a question that is not about the past,
FAVOUR_NEED = 0.65  # at most for one such as "Can you ...?",
STATEMENT_NEED = 0.18  # and for a message that asks nothing
PAST_CUE_LIFT = 2  # a question about the past needs it all if it is half of its message,
NOVELTY_LIFT = 1.6  # and another one if two thirds of the message ask about something new
RARE_FREQUENCY = 8  # "Yes, add sesame" asks something of the past if no more passages have such a word
SPEAKER_WEIGHT = 1.0  # for being said by someone whom the question names
SPELLING_WEIGHT = 0.8  # for another spelling of a word of a question about the past
LONG_REPLY_WEIGHT = 0.1  # such a reply echoes its question in many passages
DATE_WEIGHT = 0.3  # of the best word match, for being of a day that the question names
DATE_LIFT = 0.5  # and how much more a match counts there
FIRST_MESSAGES = 2  # what "at the start" names
COMMON_TERMS_LIFT = 1.5  # such terms still order what the others found
KINDRED_WEIGHT = 0.3  # for "street" in a question about an address
FOLLOW_UP_TERMS = 3  # a question with no more terms may borrow
BORROWED_TERMS = 8  # this many from the latest exchange,
FOLLOW_UP_WEIGHT = 0.4  # at this weight if it has a word such as "it",
SHORT_QUESTION_WEIGHT = 0.1  # and otherwise at this
FURTHER_PASSAGE_WEIGHT = 0.5  # for a message's passages after its best one
PERSONAL_WEIGHTS = (0.5, 0.8, 1, 1, 1)  # by `Personal` grade: a statement outranks a question
RESUMING_TERMS, RESUMING_SHARE = 5, 0.65  # a message with so many words of an old one returns to its subject,
RESUMED_MESSAGES, RESUMED_WEIGHT = 30, 0.4  # and what the user said in so many messages after that comes too

Query = dict[str, float]

_PUNCTUATION = ".,;:!?\"'()[]{}"
_QUERY_CHARACTERS = 4000
_NEIGHBOURS = np.array(tuning.NEIGHBOUR_LIFT, np.float32)
_BEST_OR_FURTHER = np.array([1, FURTHER_PASSAGE_WEIGHT], np.float32)
_CAPITALIZED = re.compile(r" ([A-Z][a-z]{1,3})\b")

_cutter = lru_cache(maxsize=2)(Cutter.of_output)  # a huge message may be the best match of several requests


class Search:
    """One question, put to an index.

    Args:
        index: The passages to search.
        question: The user's words.
        latest: The texts of the exchange that the question follows, with the user's first.
        today: The days that may be the question's "today", from which its dates are counted.
        uses_vectors: Whether to search by the built-in vectors too.

    Attributes:
        need: From 0, for a message that asks nothing of the past, to 1 for a question about it.
        query: The terms to look for, each with its weight.
        is_about_a_reply: Whether the question asks about something that the assistant wrote.
        passages: The numbers of the passages that the latest call of `scores` ranked.
    """

    def __init__(
        self, index: Index, question: str, latest: Sequence[str], today: Sequence[date], *, uses_vectors: bool = True
    ) -> None:
        self._uses_vectors = uses_vectors
        self._index = index
        self._question = _clipped(question)
        self._latest = list(map(_clipped, latest))
        self._language = language_of(question, index.language)
        self._question_terms = set(terms(self._question, self._language))
        self.passages: Numbers = np.arange(0)
        self._asking_sentences = [sentence for sentence in cues.sentences(self._question) if cues.asks(sentence)]
        self._periods: list[Period] = []
        if self._asking_sentences:
            self._periods = [period for day in today for period in periods_in(self._question, day)]
        thing = set(terms(cues.reworked_thing(self._question), self._language))
        self._returns_to_work = len(thing) > 1 and thing.isdisjoint(self._latest_terms) and index.has_together(thing)
        self.is_about_a_reply = self._returns_to_work or cues.refers_to_a_reply(self._question)
        self._resumed = self._passage_resumed()
        self.need = self._need()
        self.query = self._query() if self.need else {}

    def scores(self, embedded: Scores | None = None, start: int = 0) -> Scores | None:
        """Choose the `passages` to rank, and give each one's relevance for its size, or `None` if nothing matches.

        `embedded` is each passage's cosine with the question by the caller's embedder, which replaces the built-in
        vectors. Passages before number `start` score 0.
        """
        index = self._index
        query = self.query
        too_often = index.common
        rare_terms = {term: weight for term, weight in query.items() if index.frequency(term) <= too_often}
        by_date = self._date_scores()
        if embedded is None and by_date is None and not is_ranked_whole(index):
            among = shortlist.around_best_matches(index, rare_terms, start, self._reply_weight)
        else:
            among = np.arange(len(index))
        self.passages = among
        if not len(among):
            return None
        closeness = self._closeness(embedded)
        if not rare_terms and closeness is None and by_date is None:
            return None

        scores = index.match(rare_terms, among) if rare_terms else np.zeros(len(among), np.float32)
        scores /= max(scores.max(), 1e-9)
        if closeness is not None:
            scores += closeness.as_matches(beside_words=bool(rare_terms))
        if by_date is not None:
            scores += by_date * (DATE_WEIGHT + DATE_LIFT * scores)
        scores = _with_neighbours(index, among, np.square(scores))  # squared, a strong match outweighs many weak ones
        if len(rare_terms) < len(query):  # common terms only order what the others found
            common = index.match({term: weight for term, weight in query.items() if term not in rare_terms}, among)
            scores *= 1 + common * (COMMON_TERMS_LIFT / (common.max() or 1))
        if self._resumed is not None and not self._asking_sentences:
            scores += self._after_resumed(self._resumed) * (scores.max() * RESUMED_WEIGHT)
        grades = picked(index.personal, among)
        if closeness is not None:
            scores = closeness.lifted(scores)
            if self._may_bear_on_tastes():
                scores = closeness.with_personal(
                    scores, grades, picked(index.sizes, among), is_asking=bool(self._asking_sentences)
                )
        scores *= np.array(PERSONAL_WEIGHTS, np.float32).take(grades)
        scores *= picked(index.worth, among)
        scores *= reply_weights(index, among, self._reply_weight)
        scores[: among.searchsorted(start)] = 0
        _put_statement_before_question(scores, grades)
        return scores if scores.any() else None

    def _may_bear_on_tastes(self) -> bool:
        """Whether the message may ask for something new, and does not look up what happened or what somebody said."""
        names_a_speaker = any(map(is_said_by, self.query))
        is_about_the_past = self._periods or any(map(cues.is_about_the_past, self._asking_sentences))
        return not (names_a_speaker or is_about_the_past or self.is_about_a_reply or self._resumed is not None)

    def _closeness(self, embedded: Scores | None) -> Closeness | None:
        """How close in meaning each of the `passages` is to the question, unless that cannot be told."""
        if embedded is not None:
            return Closeness.of_embedder(embedded)
        is_a_greeting = not self._asking_sentences and len(self._question_terms) <= 1  # it is only like other greetings
        if not self._uses_vectors or self._language != ENGLISH or is_a_greeting:
            return None
        asked = vector_of(self._question)
        return Closeness.of_built_in(self._index, self.passages, asked) if asked.any() else None

    def best_first(self, scores: Scores, count: int) -> list[int]:
        """The numbers of up to `count` passages with the best `scores`, the best first."""
        best: list[int] = self.passages[best_places(scores, count)].tolist()
        return best

    @cached_property
    def updates(self) -> Updates:
        """The finder of later corrections for this question. Call `scores` first, since that chooses the passages."""
        return Updates(self._index, self.passages, self._question_terms, self._language, self.need, self._uses_vectors)

    def best_part(self, text: str, size: int) -> str:
        """The whole sentences, of at most `size` characters, that bear most on the question; or else all."""
        return _cutter(text, focus_on(self._question, text)).excerpt(size) or text

    def matching_words(self, text: str) -> list[str]:
        """Up to five of the text's words that match the query, as they are written there, for the report."""
        found = ((term, word) for word in text.split() for term in terms(word, self._language) if term in self.query)
        words = {term: word.strip(_PUNCTUATION)[:24] for term, word in found}
        return list(dict.fromkeys(words[term] for term in self.query if term in words))[:5]

    def _need(self) -> float:
        """A message needs the past as far as it is a question, and about something other than the latest reply."""
        question = self._question
        if cues.only_goes_on(question) or self._only_assents():
            return 0
        if self._returns_to_work or (self._periods and cues.asks(question)) or cues.refers_to_the_chat(question):
            return 1
        if self._resumed is not None:
            return 1
        asking = self._asking_sentences
        if not asking:
            return STATEMENT_NEED
        if self._question_terms <= cues.vague_terms() and not cues.has_a_subject(question):
            return LEAST_NEED
        in_question = set(terms(" ".join(asking), self._language))
        focus = len(in_question) / len(self._question_terms) if self._question_terms else 1
        if any(map(cues.is_about_the_past, asking)):
            return max(min(focus * PAST_CUE_LIFT, 1), LEAST_NEED)
        is_follow_up = len(self._question_terms) <= FOLLOW_UP_TERMS and refers_back(self._question)
        if is_follow_up:
            return LEAST_NEED  # the latest exchanges matter more to it than anything that search finds
        repeated = in_question.intersection(set().union(*self._terms_of_each_latest[1:]))
        index = self._index  # a word that is everywhere, such as a speaker's name, is in the latest reply by chance
        repeated = {term for term in repeated if index.frequency(term) <= index.common}
        novelty = 1 - len(repeated) / len(in_question) if in_question else 0
        need = max(min(focus * novelty * NOVELTY_LIFT, 1) ** 2, LEAST_NEED)
        # A favour may well be about the latest reply, whatever its words, so it never pushes the window aside.
        return min(need, FAVOUR_NEED) if all(map(cues.asks_a_favour, asking)) else need

    def _passage_resumed(self) -> int | None:
        """The user's passage that has most of the message's words, if it returns to that from another subject."""
        wanted = self._question_terms
        least = max(RESUMING_TERMS, RESUMING_SHARE * len(wanted))
        if len(wanted) < least or len(wanted - self._latest_terms) < least:
            return None
        index = self._index
        common = index.common
        rare = [term for term in wanted if 0 < index.frequency(term) <= common]
        if len(rare) < least:
            return None
        query = dict.fromkeys(index.rarest(rare, tuning.QUERY_TERMS), 1.0)
        numbers, scores = index.first_look(query, 0, tuning.FIRST_LOOK_CORRECTIONS)
        best = int(numbers[(scores * picked(index.from_user, numbers)).argmax()])
        return best if index.from_user[best] and len(wanted.intersection(index.terms_of(best))) >= least else None

    def _after_resumed(self, resumed: int) -> Scores:
        """From 1 down, for what the user went on to say after the passage that the message returns to."""
        index = self._index
        distances = picked(index.document, self.passages).astype(np.intp) - index.document[resumed]
        follows = (distances > 0) & (distances <= RESUMED_MESSAGES) & (picked(index.from_user, self.passages) > 0)
        return np.where(follows, 1 - distances / (2 * RESUMED_MESSAGES), 0).astype(np.float32)

    def _only_assents(self) -> bool:
        """Whether the message only agrees, and names nothing rare from earlier in the chat."""
        if self._asking_sentences or not cues.is_assent(self._question):
            return False
        news = self._question_terms - self._latest_terms - cues.vague_terms()
        return not any(0 < self._index.frequency(term) <= RARE_FREQUENCY for term in news)

    @cached_property
    def _latest_terms(self) -> set[str]:
        """The terms of the latest exchange."""
        return set().union(*self._terms_of_each_latest)

    @cached_property
    def _terms_of_each_latest(self) -> list[set[str]]:
        return [set(terms(text, self._language)) for text in self._latest]

    def _query(self) -> Query:
        """The question's rarest terms, in each of the chat's languages. A short follow-up borrows some more."""
        index = self._index
        question = self._question
        asked = self._question_terms
        if others := [terms(question, language) for language in index.languages if language != self._language]:
            asked = asked | set().union(*others).difference(terms(stop_words(question, self._language)))
        query = dict.fromkeys(index.rarest(asked, tuning.QUERY_TERMS), 1.0)
        names = [*query, *(word.lower() for word in _CAPITALIZED.findall(question))]  # "Will" is no term
        query |= dict.fromkeys(filter(index.frequency, map(said_by, names)), SPEAKER_WEIGHT)
        if self.need >= tuning.STRONG_NEED:
            spellings = other_spellings(" ".join(self._asking_sentences), self._language, index.frequency)
            query = dict.fromkeys(sorted(spellings), SPELLING_WEIGHT) | query
        for kind in cues.kinds_of_fact():
            if kind[0] in self._question_terms:
                query = dict.fromkeys(filter(index.frequency, kind), KINDRED_WEIGHT) | query
        if weight := self._borrowing_weight(query):
            for latest in self._terms_of_each_latest:
                borrowed = index.rarest(latest, BORROWED_TERMS)
                query = dict.fromkeys(borrowed, weight) | query
                weight /= 2  # the user's own words name the subject better than the reply's
        return query

    def _borrowing_weight(self, query: Query) -> float:
        """The weight of the terms that a short question borrows from the latest exchange, or 0 if it needs none."""
        if len(self._question_terms) > FOLLOW_UP_TERMS or self._periods:
            return 0
        if refers_back(self._question):
            return FOLLOW_UP_WEIGHT
        if self._question_terms <= query.keys() and cues.asks(self._question):
            return SHORT_QUESTION_WEIGHT
        return 0

    @cached_property
    def _reply_weight(self) -> float:
        """Long replies mostly echo what the user said. They count as far as the question's words are theirs alone."""
        if self.is_about_a_reply:
            return 1
        known = self._question_terms & self.query.keys()
        share = sum(map(self._index.is_only_in_long_replies, known)) / max(len(known), 1)
        return LONG_REPLY_WEIGHT + (1 - LONG_REPLY_WEIGHT) * share**2

    def _date_scores(self) -> Scores | None:
        """1 for the passages of the time that the question names, and less for the week after, which tells of them."""
        if cues.refers_to_the_start(self._question):
            return (np.array(self._index.document) < FIRST_MESSAGES).astype(np.float32)
        if not self._periods:
            return None
        days = np.array(self._index.days)
        by_date = np.zeros(len(self._index), np.float32)
        for first, last in self._periods:
            by_date[(days >= first) & (days <= last)] = 1
            by_date[(days >= first) & (days <= last + 7) & (by_date == 0)] = 0.5
        return by_date if by_date.any() else None


def best_first(scores: Scores, count: int) -> list[int]:
    """Up to `count` passages that score well beside the best one; of equals, the newest first."""
    best: list[int] = best_places(scores, count).tolist()
    return best


def _put_statement_before_question(scores: Scores, grades: NDArray[Any]) -> None:
    """The same question, asked before, matches better than its answer does. So the best statement goes before it."""
    best = scores.argmax()
    if grades[best] == Personal.QUESTION:
        statement = (scores * (grades > Personal.OTHER)).argmax()
        if grades[statement] > Personal.OTHER and scores[statement] > scores[best] * tuning.LEAST_SHARE_OF_BEST:
            scores[statement] = scores[best] * 1.01


def _with_neighbours(index: Index, passages: Numbers, scores: Scores) -> Scores:
    """A match lifts the messages around it, since an answer seldom repeats the words of its question.

    A long message has many chances to match, so its passages count for less, above all those after its best one.
    """
    if len(index) == len(index.texts):
        return scores + np.convolve(scores, _NEIGHBOURS)[REACH:-REACH]
    message = picked(index.document, passages).astype(np.intp)
    if len(passages) < len(index):  # the shortlist's messages are numbered without gaps
        message = np.cumsum(np.diff(message, prepend=message[0]) > 0)
    parts = np.bincount(message)
    scores /= LONG_MESSAGE_DAMPING.take(parts, mode="clip").take(message)
    best = np.zeros(len(parts), np.float32)
    np.maximum.at(best, message, scores)
    lift = np.convolve(best, _NEIGHBOURS)[REACH:-REACH] / parts.astype(np.float32)
    spread: Scores = scores * _BEST_OR_FURTHER.take(scores < best.take(message)) + lift.take(message)
    return spread


def _clipped(text: str) -> str:
    """The text, or only its two ends if it is too long to search by."""
    if len(text) <= _QUERY_CHARACTERS:
        return text
    half = _QUERY_CHARACTERS // 2
    return f"{text[:half]} {text[-half:]}"
