"""What a question's wording says: how much it asks of the past, and which terms and days to look for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property, lru_cache

from mosaic import tuning
from mosaic.cutting.text import Cutter
from mosaic.search import cues
from mosaic.search.dates import Period, periods_in
from mosaic.search.focus import focus_on
from mosaic.search.index import Index
from mosaic.search.kinds import kindred_terms
from mosaic.search.spelling import other_spellings
from mosaic.search.terms import is_said_by, language_of, refers_back, said_by, stop_words, terms

# How much of recall's room a message needs
STATEMENT_NEED = 0.18  # if it asks nothing
LEAST_NEED = 0.4  # if it asks anything
FAVOUR_NEED = 0.65  # at most, if it asks as "Can you ...?" does
PAST_CUE_LIFT = 2  # a question about the past needs it all if it is half of its message
NOVELTY_LIFT = 1.6  # another question needs it all if two thirds of the message ask about something new

FOLLOW_UP_TERMS = 3  # a question with no more terms, and with a word such as "it", leans on the latest exchange
BORROWED_TERMS, BORROWED_WEIGHT = 8, 0.4  # that such a follow-up takes from there

_PUNCTUATION = ".,;:!?\"'()[]{}"
_SEARCHED_CHARACTERS = 4000
_SHORT_NAME = re.compile(r" ([A-Z][a-z]{1,3})\b")

_cutter = lru_cache(maxsize=2)(Cutter.of_output)  # a huge message may be the best match of several requests


class Question:
    """The user's new message, as it is put to one index.

    Args:
        index: The passages to search.
        text: The user's words.
        latest: The texts of the exchange that the message follows, with the user's first.
        today: The days that may be the message's "today", from which its dates are counted.

    Attributes:
        terms: All of the message's terms.
        asking: Its sentences that ask for something.
        periods: The days that it asks about.
        is_about_a_reply: Whether it speaks of something that the assistant wrote.
        need: From 0, for a message that asks nothing of the past, to 1 for a question about it.
        query: The terms to look for, each with its weight.
    """

    def __init__(self, index: Index, text: str, latest: Sequence[str], today: Sequence[date]) -> None:
        self._index = index
        self._latest = latest
        self.text = _clipped(text)
        self.language = language_of(text, index.language)
        self.terms = set(terms(self.text, self.language))
        self.asking = list(filter(cues.asks, cues.sentences(self.text)))
        self.periods: list[Period] = []
        if self.asking:
            self.periods = [period for day in today for period in periods_in(self.text, day)]
        self._is_about_the_past = any(map(cues.is_about_the_past, self.asking))
        self._returns_to_work = self._reworks_something_earlier()
        self.is_about_a_reply = self._returns_to_work or cues.refers_to_a_reply(self.text)
        self.need = self._need()
        self.query = self._query() if self.need else {}

    @property
    def may_bear_on_tastes(self) -> bool:
        """Whether it may ask for something new, and does not look up what happened or what somebody said."""
        names_a_speaker = any(map(is_said_by, self.query))
        return not (names_a_speaker or self.periods or self._is_about_the_past or self.is_about_a_reply)

    @cached_property
    def terms_of_latest(self) -> list[set[str]]:
        """The terms of each message of the latest exchange."""
        return [set(terms(_clipped(text), self.language)) for text in self._latest]

    def best_part(self, text: str, size: int) -> str:
        """The whole sentences, of at most `size` characters, that bear most on the question; or else all."""
        return _cutter(text, focus_on(self.text, text)).excerpt(size) or text

    def matching_words(self, text: str) -> list[str]:
        """Up to five of the text's words that match the query, as they are written there, for the report."""
        found = ((term, word) for word in text.split() for term in terms(word, self.language) if term in self.query)
        words = {term: word.strip(_PUNCTUATION)[:24] for term, word in found}
        return list(dict.fromkeys(words[term] for term in self.query if term in words))[:5]

    def _need(self) -> float:
        """A message needs the past as far as it is a question, and about something other than the latest reply."""
        if cues.only_goes_on(self.text):
            return 0
        if self._returns_to_work or (self.periods and cues.asks(self.text)) or cues.refers_to_the_chat(self.text):
            return 1
        if not self.asking:
            return STATEMENT_NEED
        asked = set(terms(" ".join(self.asking), self.language))
        focus = len(asked) / len(self.terms) if self.terms else 1
        if self._is_about_the_past:
            return max(min(focus * PAST_CUE_LIFT, 1), LEAST_NEED)
        if self._is_a_follow_up() or (focus * NOVELTY_LIFT) ** 2 <= LEAST_NEED:
            return LEAST_NEED
        need = max(min(focus * self._novelty(asked) * NOVELTY_LIFT, 1) ** 2, LEAST_NEED)
        # A favour may well be about the latest reply, whatever its words, so it never pushes the window aside.
        return min(need, FAVOUR_NEED) if all(map(cues.asks_a_favour, self.asking)) else need

    def _novelty(self, asked: set[str]) -> float:
        """The share of these terms that the latest reply does not have."""
        if not asked:
            return 0
        in_reply = asked.intersection(set().union(*self.terms_of_latest[1:]))
        # A word that is everywhere, such as a speaker's name, is in the latest reply by chance.
        repeated = [term for term in in_reply if self._index.frequency(term) <= self._index.common]
        return 1 - len(repeated) / len(asked)

    def _reworks_something_earlier(self) -> bool:
        """Whether it asks to change a thing, such as "the cover letter", that only an older exchange names."""
        thing = set(terms(cues.reworked_thing(self.text), self.language))
        return len(thing) > 1 and all(map(thing.isdisjoint, self.terms_of_latest)) and self._index.has_together(thing)

    def _is_a_follow_up(self) -> bool:
        return len(self.terms) <= FOLLOW_UP_TERMS and refers_back(self.text)

    def _query(self) -> dict[str, float]:
        """The rarest terms, in each of the chat's languages, and the speakers that they name."""
        index = self._index
        asked = self.terms
        if others := [terms(self.text, language) for language in index.languages if language != self.language]:
            asked = asked | set().union(*others).difference(terms(stop_words(self.text, self.language)))
        wanted = list(index.rarest(asked, tuning.QUERY_TERMS))
        names = [*wanted, *map(str.lower, _SHORT_NAME.findall(self.text))]  # "Will" is no term
        wanted += filter(index.frequency, map(said_by, names))
        if self.need >= tuning.STRONG_NEED:
            wanted += sorted(other_spellings(" ".join(self.asking), self.language, index.frequency))
        query = kindred_terms(self.terms) | dict.fromkeys(wanted, 1.0)
        if self._is_a_follow_up() and not self.periods:
            weight = BORROWED_WEIGHT
            for latest in self.terms_of_latest:
                query = dict.fromkeys(index.rarest(latest, BORROWED_TERMS), weight) | query
                weight /= 2  # the user's own words name the subject better than the reply's
        return query


def _clipped(text: str) -> str:
    """The text, or only its two ends if it is too long to search by."""
    if len(text) <= _SEARCHED_CHARACTERS:
        return text
    half = _SEARCHED_CHARACTERS // 2
    return f"{text[:half]} {text[-half:]}"
