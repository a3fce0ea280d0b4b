"""How much a question asks of the past, and which passages are worth their tokens for it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property, lru_cache

import numpy as np

from mosaic import tuning
from mosaic.cutting.text import Cutter
from mosaic.search import cues, shortlist
from mosaic.search.dates import Period, periods_in
from mosaic.search.focus import focus_on
from mosaic.search.index import Index, Numbers, Scores, picked
from mosaic.search.shortlist import LONG_MESSAGE_DAMPING, REACH, best_places, is_ranked_whole, reply_weights
from mosaic.search.spelling import other_spellings
from mosaic.search.terms import language_of, refers_back, said_by, stop_words, terms
from mosaic.search.updates import Updates

Query = dict[str, float]

_PUNCTUATION = ".,;:!?\"'()[]{}"
_QUERY_CHARACTERS = 4000
_NEIGHBOURS = np.array(tuning.NEIGHBOUR_LIFT, np.float32)
_BEST_OR_FURTHER = np.array([1, tuning.FURTHER_PASSAGE_WEIGHT], np.float32)
_CAPITALIZED = re.compile(r" ([A-Z][a-z]{1,3})\b")

_cutter = lru_cache(maxsize=2)(Cutter.of_output)  # a huge message may be the best match of several requests


class Search:
    """One question, put to an index.

    Args:
        index: The passages to search.
        question: The user's words.
        latest: The texts of the exchange that the question follows, with the user's first.
        today: The days that may be the question's "today", from which its dates are counted.

    Attributes:
        need: From 0, for a message that asks nothing of the past, to 1 for a question about it.
        query: The terms to look for, each with its weight.
        is_about_a_reply: Whether the question asks about something that the assistant wrote.
        passages: The numbers of the passages that the latest call of `scores` ranked.
    """

    def __init__(self, index: Index, question: str, latest: Sequence[str], today: Sequence[date]) -> None:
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
        self.need = self._need()
        self.query = self._query() if self.need else {}

    def scores(self, similarity: Scores | None, start: int = 0) -> Scores | None:
        """Choose the `passages` to rank, and give each one's relevance for its size, or `None` if nothing matches.

        `similarity` is each passage's cosine with the question, if there is an embedder. Passages before number
        `start` score 0.
        """
        index = self._index
        query = self.query
        too_often = index.common
        rare_terms = {term: weight for term, weight in query.items() if index.frequency(term) <= too_often}
        by_date = self._date_scores()
        if not rare_terms and similarity is None and by_date is None:
            return None
        if similarity is None and by_date is None and not is_ranked_whole(index):
            among = shortlist.around_best_matches(index, rare_terms, start, self._reply_weight)
        else:
            among = np.arange(len(index))
        self.passages = among
        if not len(among):
            return None
        scores = index.match(rare_terms, among) if rare_terms else np.zeros(len(among), np.float32)
        scores /= max(scores.max(), 1e-9)
        if similarity is not None:
            # Embedders differ in their range of cosines, so each is judged against the chat's own.
            deviations = np.clip((similarity - similarity.mean()) / (similarity.std() + 1e-6), -4, 8)
            least_deviation, least_cosine = tuning.MEANING_BESIDE_WORDS if rare_terms else tuning.MEANING_ALONE
            standing_out = np.maximum(deviations - least_deviation, 0) * (similarity > least_cosine)
            scores += standing_out * (tuning.MEANING_WEIGHT / max(standing_out.max(), 1e-4))
        if by_date is not None:
            scores += by_date * (tuning.DATE_WEIGHT + tuning.DATE_LIFT * scores)
        scores = _with_neighbours(
            index, among, np.square(scores)
        )  # squared, one strong match outweighs several weak ones
        if len(rare_terms) < len(query):  # common terms only order what the others found
            common = index.match({term: weight for term, weight in query.items() if term not in rare_terms}, among)
            scores *= 1 + common * (tuning.COMMON_TERMS_LIFT / (common.max() or 1))
        if similarity is not None:
            scores *= np.exp(tuning.MEANING_LIFT * deviations)
            scores += scores.max() * tuning.MEANING_FLOOR * np.exp(tuning.MEANING_FLOOR_LIFT * deviations.clip(max=2))
        scores *= picked(index.worth, among)
        scores *= reply_weights(index, among, self._reply_weight)
        scores[: among.searchsorted(start)] = 0
        return scores

    def best_first(self, scores: Scores, count: int) -> list[int]:
        """The numbers of up to `count` passages with the best `scores`, the best first."""
        best: list[int] = self.passages[best_places(scores, count)].tolist()
        return best

    @cached_property
    def updates(self) -> Updates:
        """The finder of later corrections for this question. Call `scores` first, since that chooses the passages."""
        is_asking = bool(self._asking_sentences)
        return Updates(self._index, self.passages, self._question_terms, self._language, self.need, is_asking)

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
        asking = self._asking_sentences
        if not asking:
            return tuning.STATEMENT_NEED
        if self._question_terms <= cues.vague_terms() and not cues.has_a_subject(question):
            return tuning.LEAST_NEED
        in_question = set(terms(" ".join(asking), self._language))
        focus = len(in_question) / len(self._question_terms) if self._question_terms else 1
        if any(map(cues.is_about_the_past, asking)):
            return max(min(focus * tuning.PAST_CUE_LIFT, 1), tuning.LEAST_NEED)
        is_follow_up = len(self._question_terms) <= tuning.FOLLOW_UP_TERMS and refers_back(self._question)
        if is_follow_up or all(map(cues.asks_a_favour, asking)):
            return tuning.LEAST_NEED  # the latest exchanges matter more to it than anything that search finds
        repeated = in_question.intersection(terms(" ".join(self._latest[1:]), self._language))
        index = self._index  # a word that is everywhere, such as a speaker's name, is in the latest reply by chance
        repeated = {term for term in repeated if index.frequency(term) <= index.common}
        novelty = 1 - len(repeated) / len(in_question) if in_question else 0
        return max(min(focus * novelty * tuning.NOVELTY_LIFT, 1) ** 2, tuning.LEAST_NEED)

    def _only_assents(self) -> bool:
        """Whether the message only agrees, and names nothing rare from earlier in the chat."""
        if self._asking_sentences or not cues.is_assent(self._question):
            return False
        news = self._question_terms - self._latest_terms - cues.vague_terms()
        return not any(0 < self._index.frequency(term) <= tuning.RARE_FREQUENCY for term in news)

    @cached_property
    def _latest_terms(self) -> set[str]:
        """The terms of the latest exchange."""
        return set(terms(" ".join(self._latest), self._language))

    def _query(self) -> Query:
        """The question's rarest terms, in each of the chat's languages. A short follow-up borrows some more."""
        index = self._index
        question = self._question
        asked = self._question_terms
        if others := [terms(question, language) for language in index.languages if language != self._language]:
            asked = asked | set().union(*others).difference(terms(stop_words(question, self._language)))
        query = dict.fromkeys(index.rarest(asked, tuning.QUERY_TERMS), 1.0)
        names = [*query, *(word.lower() for word in _CAPITALIZED.findall(question))]  # "Will" is no term
        query |= dict.fromkeys(filter(index.frequency, map(said_by, names)), tuning.SPEAKER_WEIGHT)
        if self.need >= tuning.STRONG_NEED:
            spellings = other_spellings(" ".join(self._asking_sentences), self._language, index.frequency)
            query = dict.fromkeys(sorted(spellings), tuning.SPELLING_WEIGHT) | query
        for kind in cues.kinds_of_fact():
            if kind[0] in self._question_terms:
                query = dict.fromkeys(filter(index.frequency, kind), tuning.KINDRED_WEIGHT) | query
        if weight := self._borrowing_weight(query):
            for text in self._latest:
                borrowed = index.rarest(set(terms(text, self._language)), tuning.BORROWED_TERMS)
                query = dict.fromkeys(borrowed, weight) | query
                weight /= 2  # the user's own words name the subject better than the reply's
        return query

    def _borrowing_weight(self, query: Query) -> float:
        """The weight of the terms that a short question borrows from the latest exchange, or 0 if it needs none."""
        if len(self._question_terms) > tuning.FOLLOW_UP_TERMS or self._periods:
            return 0
        if refers_back(self._question):
            return tuning.FOLLOW_UP_WEIGHT
        if self._question_terms <= query.keys() and cues.asks(self._question):
            return tuning.SHORT_QUESTION_WEIGHT
        return 0

    @cached_property
    def _reply_weight(self) -> float:
        """Long replies mostly echo what the user said. They count as far as the question's words are theirs alone."""
        if self.is_about_a_reply:
            return 1
        known = self._question_terms & self.query.keys()
        share = sum(map(self._index.is_only_in_long_replies, known)) / max(len(known), 1)
        return tuning.LONG_REPLY_WEIGHT + (1 - tuning.LONG_REPLY_WEIGHT) * share**2

    def _date_scores(self) -> Scores | None:
        """1 for the passages of the time that the question names, and less for the week after, which tells of them."""
        if cues.refers_to_the_start(self._question):
            return (np.array(self._index.document) < tuning.FIRST_MESSAGES).astype(np.float32)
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
