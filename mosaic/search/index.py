"""An inverted index of a chat's passages, which grows and shrinks at its end."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC
from functools import reduce
from itertools import chain
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.chat.lazy import lazy_list
from mosaic.chat.segments import Dump, joined_array, joined_list
from mosaic.cutting.passages import passages as sentence_passages
from mosaic.cutting.passages import with_context, with_lead_in
from mosaic.search.personal import Personal, may_tell_of_a_change, said_of_self
from mosaic.search.postings import COUNT_BITS, MOST_COUNTED, LivePostings, StoredPostings
from mosaic.search.static_vectors import DIMENSIONS, Vector, unit, vector_of
from mosaic.search.terms import ENGLISH, LANGUAGES, language_of, terms, terms_of_speaker
from mosaic.values.messages import Message
from mosaic.values.text import rough_tokens
from mosaic.values.times import Zone, day_sent

WHOLE_PASSAGE_TOKENS = 260  # a longer message is searched in passages
BM25_K1, BM25_B = 1.2, 0.75  # the usual values
LENGTH_PENALTY_EXPONENT = 0.15  # of two equal matches, the shorter leaves room for a third
NEW_TERMS_EXPONENT, MOST_NEW_TERMS = 0.25, 12  # facts are where something is first named; later mentions comment
COMMON_TERM_SHARE = 0.3  # a term that more of the passages have is no match on its own,
FEWEST_COMMON = 6  # unless the chat is tiny
LONG_REPLY_CHARACTERS = 500

Scores = NDArray[np.float32]
Numbers = NDArray[np.intp]

_LABEL_TOKENS = 10
_VECTORS_AT_ONCE = 1024
_MOST_AWAITING = 4096  # since the vectors may never be asked for
_ROWS_IN_CACHE = 512  # as floats, so many vectors stay in the processor's cache
_VECTOR_SCALE = 254  # a unit vector's items are nearly always within a half, and are kept as one byte each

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
        self.worth = array("f")  # higher for passages that cost fewer tokens, or bring more new words
        self.sizes = array("f")  # rough tokens, with a quote's label
        self.from_user = array("B")
        self.in_long_reply = array("B")
        self.personal = array("B")  # a `Personal` grade
        self.days = array("i")
        self._starts = array("I")  # in the document's text
        self._stops = array("I")
        self._lengths = array("f")  # in terms
        self._vectors = array("b")  # the rows of the first passages; the others' are made when they are needed

        self.languages: Counter[str] = Counter()
        self.generation = 0  # how often the index was truncated
        self._speakers: dict[int, str] = {}  # by document
        self._awaiting_vector: dict[int, str] = {}  # by passage, what the user says of themselves in it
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
        arrays["vectors"] = self._vectors[first_passage * DIMENSIONS : stop_passage * DIMENSIONS]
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
        index._vectors = joined_array(dumps, "vectors", "b")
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
        for start, end in passages(text):
            passage = text[start:end]
            found = terms(passage, language) + speaker_terms
            new_terms = self._count_new(found, self._postings.add(len(self.document), found))
            grade = self._add_personal(passage) if role == "user" else Personal.OTHER
            size = rough_tokens(passage) + _LABEL_TOKENS
            novelty = (1 + min(new_terms, MOST_NEW_TERMS)) ** NEW_TERMS_EXPONENT
            self.document.append(len(self.texts))
            self.sizes.append(size)
            self.worth.append(novelty * size**-LENGTH_PENALTY_EXPONENT)
            self.from_user.append(role == "user")
            self.in_long_reply.append(role == "assistant" and len(text) > LONG_REPLY_CHARACTERS)
            self.personal.append(grade)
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
        self._postings.add(len(self), self._marks(passage, grade))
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
            return len([term for term in new_here if not self._stored_postings.of(term)])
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
        self.languages -= Counter(LANGUAGES[code] for code in self._language_codes[documents:])
        for document in range(documents, len(self.texts)):
            self._speakers.pop(document, None)
        for values in self._passage_arrays().values():
            del values[size:]
        del self.texts[documents:]
        del self._language_codes[documents:]
        del self.first_passage[documents + 1 :]
        del self._vectors[len(self) * DIMENSIONS :]
        self.generation += 1

    def marked(self, mark: str, most: int) -> Numbers:
        """The newest passages, at `most`, that are listed under a mark such as `SAYS_WHAT_LASTS`."""
        (postings,) = self._postings_of([mark])
        return (np.frombuffer(postings[-most:], np.uint32) >> COUNT_BITS).astype(np.intp)

    def by_day(self, numbers: Numbers) -> Numbers:
        """These passages, oldest day first. Those of one day keep their order."""
        return numbers[picked(self.days, numbers).argsort(kind="stable")]

    def vectors(self, numbers: Numbers) -> NDArray[np.float32]:
        """The built-in vector of each of these passages."""
        vectors = self._rows(numbers).astype(np.float32)
        vectors *= 1 / _VECTOR_SCALE
        return vectors

    def cosines(self, numbers: Numbers, vector: Vector) -> Scores:
        """The cosine of each of these passages with a unit vector."""
        rows = self._rows(numbers)
        cosines = np.empty(len(rows), np.float32)
        for first in range(0, len(rows), _ROWS_IN_CACHE):
            some = slice(first, first + _ROWS_IN_CACHE)
            cosines[some] = rows[some].astype(np.float32) @ vector
        cosines /= _VECTOR_SCALE
        return cosines

    def _rows(self, numbers: Numbers) -> NDArray[np.int8]:
        """The passages' vectors as they are kept."""
        self.make_vectors()
        return np.frombuffer(self._vectors, np.int8).reshape(-1, DIMENSIONS).take(numbers, axis=0)

    def make_vectors(self) -> None:
        """Give a vector to each passage that has none yet."""
        for first in range(len(self._vectors) // DIMENSIONS, len(self), _VECTORS_AT_ONCE):
            numbers = range(first, min(first + _VECTORS_AT_ONCE, len(self)))
            scaled = np.rint(np.array([self._vector_of(number) for number in numbers]) * _VECTOR_SCALE).clip(-127, 127)
            self._vectors.frombytes(scaled.astype(np.int8).tobytes())

    def _vector_of(self, number: int) -> Vector:
        """Long replies have none: they are most of a chat's text, and mostly echo what the user said."""
        of_self = self._awaiting_vector.pop(number, None)
        if self.in_long_reply[number] or self.language_of(self.document[number]) != ENGLISH:
            return np.zeros(DIMENSIONS, np.float32)
        text = self.passage(number)
        vector = vector_of(text)
        if self.personal[number] > Personal.OTHER:  # what the user says of themselves may be a small part of a question
            of_self = of_self or said_of_self(text).sentences
            vector = unit(vector + (vector if of_self == text else vector_of(of_self)))
        return vector

    def frequency(self, term: str) -> int:
        """How many passages have the term."""
        count = len(self._postings.of(term))
        if self._is_loaded:
            count += len(self._stored_postings.of(term))
        return count

    def has_together(self, wanted: Collection[str]) -> bool:
        """Whether some passage has all of the terms."""
        numbers = [np.frombuffer(bytes(found), np.uint32) >> COUNT_BITS for found in self._postings_of(wanted)]
        return bool(len(reduce(np.intersect1d, numbers)))

    def is_only_in_long_replies(self, term: str) -> bool:
        return all(self.in_long_reply[posting >> COUNT_BITS] for posting in chain(*self.posting_lists(term)))

    def posting_lists(self, term: str) -> list[array[int]]:
        """A term's postings, in the pieces in which they are held, so that none is copied."""
        if self._is_loaded:
            return [self._postings.of(term), self._stored_postings.of(term)]
        return [self._postings.of(term)]

    @property
    def common(self) -> float:
        """The frequency above which a match on a term alone says nothing."""
        return max(len(self) * COMMON_TERM_SHARE, FEWEST_COMMON)

    def rarest(self, found: Iterable[str], count: int) -> list[str]:
        """Up to `count` of the terms that the index has, the rarest first."""
        known = []
        for term in set(found):
            if frequency := self.frequency(term):
                known.append((frequency, term))
        known.sort()
        return [term for _, term in known[:count]]

    def match_any(self, text: str) -> Scores:
        """Every passage's score for the rarer words of a text."""
        query = dict.fromkeys(self.rarest(terms(text, self.language), 4 * tuning.QUERY_TERMS), 1.0)
        if not query:
            return np.zeros(len(self), np.float32)
        return self.match(query)

    def match(self, query: Mapping[str, float], among: Numbers | None = None) -> Scores:
        """The BM25 score for weighted terms, of every passage or only of the sorted passages `among`."""
        postings = self._postings_of(query)
        sizes = _sizes(postings)
        packed = np.frombuffer(b"".join(postings), np.uint32)
        weights = self._rarities(sizes) * list(query.values())
        if among is None or len(among) == len(self):
            numbers, scores = self._scored(packed, weights.repeat(sizes))
            return np.bincount(numbers, scores, len(self)).astype(np.float32)
        is_wanted = np.zeros(len(self), bool)
        is_wanted[among] = True
        kept = is_wanted.take(packed >> COUNT_BITS).nonzero()[0]
        term_of_kept = sizes.cumsum().searchsorted(kept, "right")
        numbers, scores = self._scored(packed[kept], weights[term_of_kept])
        return np.bincount(among.searchsorted(numbers), scores, len(among)).astype(np.float32)

    def first_look(self, query: Mapping[str, float], start: int, most: int) -> tuple[Numbers, NDArray[np.float64]]:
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
        weights = self._rarities(_sizes(postings)) * list(query.values())
        numbers, scores = self._scored(np.frombuffer(b"".join(chosen), np.uint32), weights.repeat(_sizes(chosen)))
        totals = np.empty(len(self))  # only the places that are read are ever touched
        totals[numbers] = 0
        np.add.at(totals, numbers, scores)
        return numbers, totals[numbers]

    def _rarities(self, frequencies: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.log1p((len(self) + 0.5 - frequencies) / (frequencies + 0.5))

    def _scored(self, packed: NDArray[np.uint32], weights: NDArray[np.float64]) -> tuple[Numbers, NDArray[np.float64]]:
        """The passage of each posting, and what it adds to that passage's score."""
        numbers = (packed >> COUNT_BITS).astype(np.intp)
        counts = (packed & MOST_COUNTED).astype(np.float32)
        per_term = BM25_K1 * BM25_B * len(self) / max(self._total_length, 1)
        damping = BM25_K1 * (1 - BM25_B) + per_term * picked(self._lengths, numbers)
        return numbers, weights * (counts / (counts + damping))

    def _postings_of(self, wanted: Collection[str]) -> list[array[int]]:
        """The postings of each term, stored and live together."""
        if self._is_loaded:
            return [self._stored_postings.of(term) + self._postings.of(term) for term in wanted]
        return list(map(self._postings.of, wanted))


class Column(Protocol):
    """What stands in for one of the arrays in a view of an index."""

    def take(self, numbers: Numbers) -> NDArray[Any]: ...


def picked(values: array[Any] | Column, numbers: Numbers) -> NDArray[Any]:
    """A copy of the items at these places. It is no view, since an array cannot grow while numpy has a view of it."""
    if isinstance(values, array):
        return np.frombuffer(values, values.typecode).take(numbers)
    return values.take(numbers)


def ranges(firsts: Numbers, sizes: Numbers) -> Numbers:
    """So many numbers from each of `firsts` on, end to end, with no loop in Python."""
    starts_in_result = sizes.cumsum() - sizes
    numbers: Numbers = np.arange(sizes.sum()) + (firsts - starts_in_result).repeat(sizes)
    return numbers


def _sizes(postings: list[array[int]]) -> NDArray[np.intp]:
    return np.array(list(map(len, postings)), np.intp)


def passages(text: str) -> Iterator[tuple[int, int]]:
    """The start and the end of each passage of a text. A text of moderate length is one passage."""
    if len(text) <= WHOLE_PASSAGE_TOKENS:  # too short to be worth estimating
        yield 0, len(text)
        return
    tokens = rough_tokens(text)
    if tokens <= WHOLE_PASSAGE_TOKENS:
        yield 0, len(text)
    else:
        yield from sentence_passages(text, max(len(text) * tuning.PASSAGE_TOKENS // tokens, 2))
