"""An inverted index of a chat's passages, which grows and shrinks at its end."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC
from functools import reduce
from math import log1p
from operator import mul
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.chat.lazy import lazy_list
from mosaic.chat.segments import Dump, joined_array, joined_list
from mosaic.cutting.passages import with_context, with_lead_in
from mosaic.search.columns import Numbers, Scores, Selection, picked
from mosaic.search.passages import passages
from mosaic.search.personal import MATCH_WEIGHTS, Personal, head_start, may_tell_of_a_change, said_of_self
from mosaic.search.postings import COUNT_BITS, MOST_COUNTED, LivePostings, StoredPostings, is_among
from mosaic.search.static_vectors import DIMENSIONS, Vector, unit, vector_of
from mosaic.search.terms import ENGLISH, LANGUAGES, language_of, terms, terms_of_speaker
from mosaic.search.vector_table import VectorTable
from mosaic.values.messages import Message
from mosaic.values.text import rough_tokens
from mosaic.values.times import Zone, day_sent

LONG_REPLY_CHARACTERS = 500
BM25_K1, BM25_B = 1.2, 0.75  # the usual values
LENGTH_PENALTY_EXPONENT = 0.15  # of two equal matches, the shorter leaves room for a third
NEW_TERMS_EXPONENT, MOST_NEW_TERMS = 0.25, 12  # facts are where something is first named; later mentions comment
COMMON_TERM_SHARE = 0.3  # a term that more of the passages have is no match on its own
FEWEST_COMMON = 6  # passages that make a term common, however short the chat is

_LABEL_TOKENS = 10
_VECTORS_AT_ONCE = 1024
_MOST_AWAITING = 4096  # texts that are kept for making vectors, which may never be asked for

# Terms that no text has, by which some of the user's passages are listed.
SAYS_WHAT_LASTS = "#lasts"
TELLS_OF_A_CHANGE = "#change"


class Index:
    """A chat's passages by their terms. A document is one message, and the arrays have one item for each passage."""

    def __init__(self) -> None:
        # One item for each document
        self.texts: list[str] = []
        self.first_passage = array("I", [0])  # and one more, for where the last document ends
        self._language_codes = array("B")
        # One item for each passage
        self.document = array("I")
        self.worth = array("f")  # higher for statements, and for passages that are short or bring new words
        self.sizes = array("f")  # rough tokens, with a quote's label
        self.from_user = array("B")
        self.in_long_reply = array("B")
        self.personal = array("B")  # a `Personal` grade
        self.head_starts = array("f")  # how little it need be like a request to bear on it
        self.days = array("i")
        self._starts = array("I")  # in the document's text
        self._stops = array("I")
        self._lengths = array("f")  # in terms
        self._vector_rows = array("I")  # in `_vectors`; it lags behind until `make_vectors` is called

        self.languages: Counter[str] = Counter()
        self.has_long_replies = False  # or ever had; without any, a search has less to do
        self.generation = 0  # how often the index was truncated
        self._speakers: dict[int, str] = {}  # by document
        self._awaiting_vector: dict[int, str] = {}  # by passage, what the user says of themselves in it
        self._vectors = VectorTable()
        self._total_length = 0
        self._postings = LivePostings()
        self._stored_postings = StoredPostings()
        self._is_loaded = False  # whether any document came from a dump

    def _passage_arrays(self) -> dict[str, array[Any]]:
        """The arrays that have one item for each passage, by their names in a dump."""
        return {
            "document": self.document,
            "worth": self.worth,
            "sizes": self.sizes,
            "from_user": self.from_user,
            "in_long_reply": self.in_long_reply,
            "personal": self.personal,
            "head_starts": self.head_starts,
            "days": self.days,
            "passage_starts": self._starts,
            "passage_stops": self._stops,
            "passage_lengths": self._lengths,
        }

    def dump(self, first: int, stop: int) -> Dump:
        """The documents from `first` up to `stop`, without their texts. None of them may have been loaded."""
        first_passage = self.first_passage[first]
        stop_passage = self.first_passage[stop]
        arrays = {name: values[first_passage:stop_passage] for name, values in self._passage_arrays().items()}
        self.make_vectors()
        arrays["vectors"] = self._vectors.dump(self._rows_before(first_passage), self._rows_before(stop_passage))
        arrays["language_codes"] = self._language_codes[first:stop]
        arrays["first_passage"] = self.first_passage[first + 1 : stop + 1]
        speakers = [(number, self._speakers[number]) for number in range(first, stop) if number in self._speakers]
        return Dump(arrays, {"speakers": speakers}) | self._postings.dump(first_passage, stop_passage)

    @classmethod
    def load(cls, dumps: Sequence[Dump], text_of: Callable[[int], str], postings: Sequence[Dump] = ()) -> Self:
        """The index of adjacent dumps. `text_of` is asked for a document's text when that is first needed.

        More documents can be added, but the loaded ones cannot be truncated. `postings` may give the dumps'
        postings in merged form.
        """
        index = cls()
        for name, values in index._passage_arrays().items():
            for dump in dumps:
                values.frombytes(dump.arrays[name])
        for dump in dumps:
            index._vectors.load(dump.arrays["vectors"])
        has_vector = np.array(index.in_long_reply) == 0
        index._vector_rows.frombytes((has_vector.cumsum(dtype=np.uint32) * has_vector).tobytes())
        index.has_long_replies = not has_vector.all()
        index.first_passage += joined_array(dumps, "first_passage")
        index._language_codes = joined_array(dumps, "language_codes", "B")
        index.texts = lazy_list(len(index._language_codes), text_of)
        index._speakers = dict(joined_list(dumps, "speakers"))
        index._stored_postings = StoredPostings.load(postings or dumps)
        index._is_loaded = bool(dumps)
        index._total_length = int(np.array(index._lengths).sum(dtype=np.float64))
        counts = np.bincount(np.array(index._language_codes, np.intp)).tolist()
        index.languages = Counter({LANGUAGES[code]: count for code, count in enumerate(counts) if count})
        return index

    def __len__(self) -> int:
        return len(self.document)

    def passage(self, number: int) -> str:
        return self.texts[self.document[number]][self._starts[number] : self._stops[number]]

    def quotable(self, number: int) -> str:
        """A passage, with what it needs of the rest of its message to keep its sense."""
        text = self.texts[self.document[number]]
        start, stop = self._starts[number], self._stops[number]
        if stop - start == len(text):
            return text
        if self.in_long_reply[number]:
            return with_lead_in(text, start, stop)
        return with_context(text, start, stop)

    def add(self, text: str, *, speaker: str = "", role: str = "", day: int = 0, after_language: str = "") -> None:
        """Add a message. Its speaker counts among the terms of each passage, and `day` is an ordinal.

        `after_language` is the language of the message that it follows, if that is not the index's newest.
        """
        language = language_of(text, after_language or self.language)
        speaker_terms = terms_of_speaker(speaker, text, language)
        is_long_reply = role == "assistant" and len(text) > LONG_REPLY_CHARACTERS
        self.has_long_replies |= is_long_reply
        for start, end in passages(text):
            passage = text[start:end]
            found = terms(passage, language) + speaker_terms
            new_terms = self._count_new(found, self._postings.add(len(self.document), found))
            grade = self._add_personal(passage) if role == "user" else Personal.OTHER
            size = rough_tokens(passage) + _LABEL_TOKENS
            novelty = (1 + min(new_terms, MOST_NEW_TERMS)) ** NEW_TERMS_EXPONENT
            self.document.append(len(self.texts))
            self.sizes.append(size)
            self.worth.append(novelty * size**-LENGTH_PENALTY_EXPONENT * MATCH_WEIGHTS[grade])
            self.from_user.append(role == "user")
            self.in_long_reply.append(is_long_reply)
            self.personal.append(grade)
            self.head_starts.append(head_start(grade, size))
            self.days.append(day)
            self._starts.append(start)
            self._stops.append(end)
            self._lengths.append(len(found))
            self._total_length += len(found)
        if speaker:
            self._speakers[len(self.texts)] = speaker
        self.texts.append(text)
        self._language_codes.append(LANGUAGES.index(language))
        self.languages[language] += 1
        self.first_passage.append(len(self.document))

    def _add_personal(self, passage: str) -> Personal:
        """Grade the user's passage that is being added, and list it under its marks."""
        grade, sentences = said_of_self(passage)
        if marks := self._marks(passage, grade):
            self._postings.add(len(self), marks)
        if sentences and len(self._awaiting_vector) < _MOST_AWAITING:
            self._awaiting_vector[len(self)] = sentences
        return grade

    def _marks(self, passage: str, grade: int) -> list[str]:
        """The lists that a passage of the user's is on."""
        marks = [SAYS_WHAT_LASTS] if grade >= Personal.PRESENT else []
        if grade > Personal.QUESTION and may_tell_of_a_change(passage):
            marks.append(TELLS_OF_A_CHANGE)
        return marks

    def _count_new(self, found: list[str], new_here: list[str]) -> int:
        """How many of a passage's terms no earlier one has. `new_here` are those that this process had not indexed."""
        if self._is_loaded:
            return len([term for term in new_here if not self._stored_postings.has(term)])
        return len(new_here)

    def add_message(self, text: str, message: Message, zone: Zone = UTC, after_language: str = "") -> None:
        """Add a text, with the speaker, the role and the day, in this zone, of the message that it is from."""
        day = day_sent(message, zone)
        ordinal = day.toordinal() if day else 0
        self.add(text, speaker=message.name or "", role=message.role, day=ordinal, after_language=after_language)

    @property
    def language(self) -> str:
        """The language of the newest message. A short message that follows is taken to be in it too."""
        return LANGUAGES[self._language_codes[-1]] if self._language_codes else ENGLISH

    def language_of(self, document: int) -> str:
        return LANGUAGES[self._language_codes[document]]

    def terms_of(self, number: int) -> list[str]:
        """The terms that a passage is indexed by."""
        document = self.document[number]
        language = self.language_of(document)
        speaker = self._speakers.get(document, "")
        return terms(self.passage(number), language) + terms_of_speaker(speaker, self.texts[document], language)

    def truncate(self, documents: int) -> None:
        """Keep only the first so many documents."""
        if documents >= len(self.texts):
            return
        size = self.first_passage[documents]
        for number in range(size, len(self)):
            marks = self._marks(self.passage(number), self.personal[number]) if self.from_user[number] else []
            for term in {*self.terms_of(number), *marks}:
                self._postings.remove_newest(term)
            self._awaiting_vector.pop(number, None)
        self._total_length -= int(sum(self._lengths[size:]))
        self._vectors.truncate(self._rows_before(size))
        del self._vector_rows[size:]
        self.languages -= Counter(LANGUAGES[code] for code in self._language_codes[documents:])
        for document in range(documents, len(self.texts)):
            self._speakers.pop(document, None)
        for values in self._passage_arrays().values():
            del values[size:]
        del self.texts[documents:]
        del self._language_codes[documents:]
        del self.first_passage[documents + 1 :]
        self.generation += 1

    def marked(self, mark: str, most: int) -> Numbers:
        """The newest passages, at `most`, that are listed under a mark such as `SAYS_WHAT_LASTS`."""
        (postings,) = self._postings_of([mark])
        return (np.frombuffer(postings[-most:], np.uint32) >> COUNT_BITS).astype(np.intp)

    def are_blank(self, numbers: Numbers) -> NDArray[np.bool_]:
        """Whether each of these passages is of a message with no text."""
        are_blank: NDArray[np.bool_] = picked(self._stops, numbers) == 0
        return are_blank

    def by_day(self, numbers: Numbers) -> Numbers:
        """These passages, oldest day first. Those of one day keep their order."""
        return numbers[picked(self.days, numbers).argsort(kind="stable")]

    def vectors(self, numbers: Numbers) -> NDArray[np.float32]:
        """The built-in vector of each of these passages."""
        self.make_vectors()
        return self._vectors.vectors(picked(self._vector_rows, numbers))

    def cosines(self, passages: Selection, vector: Vector) -> Scores:
        """The cosine of each of these passages with a unit vector. It is 0 for one that has no vector."""
        self.make_vectors()
        return self._vectors.cosines(passages.pick(self._vector_rows), vector)

    def make_vectors(self) -> None:
        """Give each passage its vector. Long replies get none: they are most of a chat, and mostly echo the user."""
        for first in range(len(self._vector_rows), len(self), _VECTORS_AT_ONCE):
            numbers = range(first, min(first + _VECTORS_AT_ONCE, len(self)))
            wanted = [number for number in numbers if not self.in_long_reply[number]]
            rows = {number: row for row, number in enumerate(wanted, len(self._vectors))}
            self._vectors.extend(list(map(self._vector_of, wanted)))
            self._vector_rows.extend([rows.get(number, 0) for number in numbers])

    def _vector_of(self, number: int) -> Vector:
        of_self = self._awaiting_vector.pop(number, None)
        if self.language_of(self.document[number]) != ENGLISH:
            return np.zeros(DIMENSIONS, np.float32)
        text = self.passage(number)
        vector = vector_of(text)
        if self.personal[number] > Personal.OTHER:  # what the user says of themselves may be a small part of a question
            of_self = of_self or said_of_self(text).sentences
            if of_self != text:
                vector = unit(vector + vector_of(of_self))
        return vector

    def _rows_before(self, number: int) -> int:
        """How many rows of vectors the passages before this one take, with the row of zeros."""
        for earlier in reversed(range(min(number, len(self._vector_rows)))):
            if self._vector_rows[earlier]:
                return self._vector_rows[earlier] + 1
        return 1

    def frequency(self, term: str) -> int:
        """How many passages have the term."""
        count = self._postings.count(term)
        if self._is_loaded:
            count += len(self._stored_postings.of(term))
        return count

    def has_together(self, wanted: Collection[str]) -> bool:
        """Whether some passage has all of the terms."""
        numbers = [np.frombuffer(bytes(found), np.uint32) >> COUNT_BITS for found in self._postings_of(wanted)]
        return bool(len(reduce(np.intersect1d, numbers)))

    def has_some_of(self, number: int, wanted: Collection[str], least: float) -> bool:
        """Whether a passage has at least so many of the terms."""
        may_lack = len(wanted) - least
        for term in wanted:
            if not any(is_among(number, postings) for postings in self.posting_lists(term)):
                may_lack -= 1
                if may_lack < 0:
                    return False
        return True

    def is_only_in_long_replies(self, term: str) -> bool:
        in_long_reply = self.in_long_reply
        for postings in self.posting_lists(term):
            for posting in postings:
                if not in_long_reply[posting >> COUNT_BITS]:
                    return False
        return True

    def posting_lists(self, term: str) -> list[array[int]]:
        """A term's postings, in the pieces in which they are held, so that none is copied."""
        if self._is_loaded:
            return [self._postings.of(term), self._stored_postings.of(term)]
        return [self._postings.of(term)]

    @property
    def common(self) -> float:
        """The frequency above which a match on a term alone says nothing."""
        return max(len(self) * COMMON_TERM_SHARE, FEWEST_COMMON)

    def rarest(self, found: Iterable[str], count: int) -> dict[str, int]:
        """Up to `count` of the terms that the index has, the rarest first, each with its frequency."""
        known = sorted([(frequency, term) for term in set(found) if (frequency := self.frequency(term))])
        return {term: frequency for frequency, term in known[:count]}

    def match_any(self, text: str) -> Scores:
        """Every passage's score for the rarer words of a text."""
        return self.match(dict.fromkeys(self.rarest(terms(text, self.language), 4 * tuning.QUERY_TERMS), 1.0))

    def match(self, query: Mapping[str, float], among: Selection | None = None) -> Scores:
        """The BM25 score for weighted terms, of every passage or only of those `among` some."""
        postings = self._postings_of(query)
        weights = self._weights(query, postings).repeat(list(map(len, postings)))
        packed = np.frombuffer(b"".join(postings), np.uint32)
        if among is None or among.is_all:
            numbers, scores = self._scored(packed, weights)
            return np.bincount(numbers, scores, len(self)).astype(np.float32)
        is_wanted = np.zeros(len(self), bool)
        is_wanted[among.numbers] = True
        kept = is_wanted.take(packed >> COUNT_BITS).nonzero()[0]
        numbers, scores = self._scored(packed[kept], weights[kept])
        return np.bincount(among.numbers.searchsorted(numbers), scores, len(among)).astype(np.float32)

    def first_look(self, query: Mapping[str, float], start: int, most: int) -> tuple[Numbers, Scores]:
        """Up to `most` matches from passage `start` on, preferring rare terms, and for each term the newest passages.

        It gives each match's passage, and that passage's score over all of the chosen matches.
        """
        postings = self._postings_of(query)
        chosen = list(postings)
        for term in sorted(range(len(postings)), key=lambda term: len(postings[term])):
            found = postings[term]
            first = max(bisect_left(found, start << COUNT_BITS), len(found) - most)
            chosen[term] = found[first:]
            most -= len(chosen[term])
        weights = self._weights(query, postings).repeat(list(map(len, chosen)))
        numbers, scores = self._scored(np.frombuffer(b"".join(chosen), np.uint32), weights)
        totals = np.empty(len(self), np.float32)  # only the places that are read are ever touched
        totals[numbers] = 0
        np.add.at(totals, numbers, scores)
        return numbers, totals[numbers]

    def _weights(self, query: Mapping[str, float], postings: Sequence[array[int]]) -> Scores:
        """Each term's weight in the query, times its rarity."""
        total = len(self)
        rarities = [log1p((total - len(found) + 0.5) / (len(found) + 0.5)) for found in postings]
        return np.array(list(map(mul, rarities, query.values())), np.float32)

    def _scored(self, packed: NDArray[np.uint32], weights: Scores) -> tuple[Numbers, Scores]:
        """The passage of each posting, and what it adds to that passage's score."""
        numbers = (packed >> COUNT_BITS).astype(np.intp)
        counts = (packed & MOST_COUNTED).astype(np.float32)
        per_term = BM25_K1 * BM25_B * len(self) / max(self._total_length, 1)
        damping = BM25_K1 * (1 - BM25_B) + per_term * picked(self._lengths, numbers)
        return numbers, weights * counts / (counts + damping)

    def _postings_of(self, wanted: Collection[str]) -> list[array[int]]:
        """The postings of each term, stored and live together."""
        if self._is_loaded:
            return [self._stored_postings.of(term) + self._postings.of(term) for term in wanted]
        return list(map(self._postings.of, wanted))
