"""An inverted index of a chat's passages, which grows and shrinks at its end."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mosaic import tuning
from mosaic.chat.lazy import lazy_list
from mosaic.chat.volumes import Contents, array_in, list_in
from mosaic.search.postings import COUNT_BITS, MOST_COUNTED, LivePostings, StoredPostings, as_arrays
from mosaic.search.terms import ENGLISH, LANGUAGES, language_of, terms, terms_of_speaker
from mosaic.values.messages import Message
from mosaic.values.text import rough_tokens, split

Scores = NDArray[np.float32]
Numbers = NDArray[np.intp]

_LABEL_TOKENS = 10
_OF_PASSAGES = (
    "document",
    "worth",
    "sizes",
    "from_user",
    "in_long_reply",
    "days",
    "_starts",
    "_stops",
    "_lengths",
)


class Index:
    """A chat's passages by their terms. A document is one message, and the arrays have one item for each passage."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.first_passage = array("I", [0])
        self.document = array("I")
        self.worth = array("f")  # higher for passages that cost fewer tokens, or bring more new words
        self.sizes = array("f")
        self.from_user = array("B")
        self.in_long_reply = array("B")
        self.days = array("i")
        self.languages: Counter[str] = Counter()
        self.generation = 0
        self.stored = 0  # how many documents came from volumes; those cannot be truncated
        self._stored_postings = StoredPostings()
        self._speakers: dict[int, str] = {}
        self._language_codes = array("B")
        self._starts, self._stops = array("I"), array("I")
        self._lengths = array("f")
        self._total_length = 0
        self._postings = LivePostings()

    @classmethod
    def from_volumes(cls, parts: Sequence[Contents], text_of: Callable[[int], str]) -> Index:
        index = cls()
        for name in (*_OF_PASSAGES, "_language_codes"):
            setattr(index, name, array_in(parts, name, getattr(index, name).typecode))
        index.first_passage += array_in(parts, "first_passage")
        index.stored, index._stored_postings = len(index._language_codes), StoredPostings(parts)
        index.texts, index._speakers = lazy_list(index.stored, text_of), dict(list_in(parts, "speakers"))
        index._total_length = int(np.array(index._lengths).sum(dtype=np.float64))
        counts = enumerate(np.bincount(np.array(index._language_codes, np.intp)).tolist())
        index.languages = Counter({LANGUAGES[code]: count for code, count in counts if count})
        return index

    def contents(self, start: int, end: int) -> Contents:
        """The documents from `start` up to `end`, none of them `stored`, for a volume."""
        first, stop = self.first_passage[start], self.first_passage[end]
        arrays = {name: getattr(self, name)[first:stop] for name in _OF_PASSAGES}
        arrays["_language_codes"] = self._language_codes[start:end]
        arrays["first_passage"] = self.first_passage[start + 1 : end + 1]
        speakers = [
            (document, self._speakers[document]) for document in range(start, end) if document in self._speakers
        ]
        return Contents({**arrays, **as_arrays(self._postings.between(first, stop))}, {"speakers": speakers})

    def __len__(self) -> int:
        return len(self.document)

    def passage(self, number: int) -> str:
        return self.texts[self.document[number]][self._starts[number] : self._stops[number]]

    def add(self, text: str, *, speaker: str = "", role: str = "", day: int = 0) -> None:
        """Add a message. Its speaker counts among the terms of each passage, and `day` is an ordinal."""
        language = language_of(text, self.language)
        speaker_terms = terms_of_speaker(speaker, text, language)
        for start, end in passages(text):
            passage = text[start:end]
            found = terms(passage, language) + speaker_terms
            new = self._postings.add(len(self.document), found)
            news = sum([not self._stored_postings.of(term) for term in new]) if self.stored else len(new)
            self.document.append(len(self.texts))
            self.sizes.append(size := rough_tokens(passage) + _LABEL_TOKENS)
            novelty = (1 + min(news, tuning.MOST_NEW_TERMS)) ** tuning.NEW_TERMS_EXPONENT
            self.worth.append(novelty * size**-tuning.LENGTH_PENALTY_EXPONENT)
            self.from_user.append(role == "user")
            self.in_long_reply.append(role == "assistant" and len(text) > tuning.LONG_REPLY_CHARACTERS)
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

    def add_message(self, text: str, message: Message) -> None:
        self.add(text, speaker=message.name or "", role=message.role, day=message.day.toordinal() if message.day else 0)

    @property
    def language(self) -> str:
        """That of the newest message, which a short one that follows is taken to be in too."""
        return LANGUAGES[self._language_codes[-1]] if self._language_codes else ENGLISH

    def terms_of(self, number: int) -> list[str]:
        document = self.document[number]
        language, speaker = LANGUAGES[self._language_codes[document]], self._speakers.get(document, "")
        return terms(self.passage(number), language) + terms_of_speaker(speaker, self.texts[document], language)

    def truncate(self, documents: int) -> None:
        if documents >= len(self.texts):
            return
        size = self.first_passage[documents]
        for number in range(size, len(self)):
            for term in set(self.terms_of(number)):
                self._postings.remove_newest(term)
        self._total_length -= int(sum(self._lengths[size:]))
        self.languages -= Counter(LANGUAGES[code] for code in self._language_codes[documents:])
        for document in range(documents, len(self.texts)):
            self._speakers.pop(document, None)
        for name in _OF_PASSAGES:
            del getattr(self, name)[size:]
        del self.texts[documents:], self._language_codes[documents:], self.first_passage[documents + 1 :]
        self.generation += 1

    def frequency(self, term: str) -> int:
        """How many passages have the term."""
        return len(self._postings.of(term)) + (self.stored and len(self._stored_postings.of(term)))

    def has_together(self, wanted: Collection[str]) -> bool:
        """Whether some passage has all of the terms."""
        numbers = [np.frombuffer(bytes(run), np.uint32) >> COUNT_BITS for run in self._postings_of(wanted)]
        return bool(len(reduce(np.intersect1d, numbers)))

    def is_only_in_long_replies(self, term: str) -> bool:
        for posting in chain(self._postings.of(term), self._stored_postings.of(term) if self.stored else ()):
            if not self.in_long_reply[posting >> COUNT_BITS]:
                return False
        return True

    @property
    def common(self) -> float:
        """The frequency above which a match on a term alone says nothing."""
        return max(len(self) * tuning.COMMON_TERM_SHARE, tuning.FEWEST_COMMON)

    def rarest(self, found: Iterable[str], count: int) -> list[str]:
        known = sorted([(frequency, term) for term in set(found) if (frequency := self.frequency(term))])
        return [term for _, term in known[:count]]

    def match_any(self, text: str) -> Scores:
        """Every passage's score for the rarer words of a text."""
        query = dict.fromkeys(self.rarest(terms(text, self.language), 4 * tuning.QUERY_TERMS), 1.0)
        return self.match(query) if query else np.zeros(len(self), np.float32)

    def match(self, query: Mapping[str, float], among: Numbers | None = None) -> Scores:
        """The BM25 score for weighted terms, of every passage or of those `among`, which are in order."""
        postings = self._postings_of(query)
        packed, sizes = np.frombuffer(b"".join(postings), np.uint32), _sizes(postings)
        weights = self._rarities(sizes) * list(query.values())
        if among is None or len(among) == len(self):
            return np.bincount(*self._scored(packed, weights.repeat(sizes)), len(self)).astype(np.float32)
        is_wanted = np.zeros(len(self), bool)
        is_wanted[among] = True
        kept = is_wanted.take(packed >> COUNT_BITS).nonzero()[0]
        numbers, scores = self._scored(packed[kept], weights[sizes.cumsum().searchsorted(kept, "right")])
        return np.bincount(among.searchsorted(numbers), scores, len(among)).astype(np.float32)

    def first_look(self, query: Mapping[str, float], start: int, most: int) -> tuple[Numbers, NDArray[np.float64]]:
        """Up to `most` matches from passage `start` on, those of the rarest terms first, and of these the newest.

        It gives each one's passage, and that passage's score for all of these matches.
        """
        runs = list(postings := self._postings_of(query))
        for place in sorted(range(len(runs)), key=lambda place: len(postings[place])):
            run = runs[place]
            runs[place] = run[max(bisect_left(run, start << COUNT_BITS), len(run) - most) :]
            most -= len(runs[place])
        weights = self._rarities(_sizes(postings)) * list(query.values())
        numbers, scores = self._scored(np.frombuffer(b"".join(runs), np.uint32), weights.repeat(_sizes(runs)))
        totals = np.empty(len(self))  # only the places that are read are ever touched
        totals[numbers] = 0
        np.add.at(totals, numbers, scores)
        return numbers, totals[numbers]

    def _rarities(self, frequencies: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.log1p((len(self) + 0.5 - frequencies) / (frequencies + 0.5))

    def _scored(self, packed: NDArray[np.uint32], weights: NDArray[np.float64]) -> tuple[Numbers, NDArray[np.float64]]:
        """The passage of each posting, and what it adds to that passage's score."""
        numbers, counts = (packed >> COUNT_BITS).astype(np.intp), (packed & MOST_COUNTED).astype(np.float32)
        per_term = tuning.BM25_K1 * tuning.BM25_B * len(self) / max(self._total_length, 1)
        damping = tuning.BM25_K1 * (1 - tuning.BM25_B) + per_term * picked(self._lengths, numbers)
        return numbers, weights * (counts / (counts + damping))

    def _postings_of(self, wanted: Collection[str]) -> list[array[int]]:
        live = map(self._postings.of, wanted)
        return list(map(add, map(self._stored_postings.of, wanted), live) if self.stored else live)


def picked(values: array[Any], numbers: Numbers) -> NDArray[Any]:
    """Those items, as a copy: an array cannot grow while numpy has a view of it."""
    return np.frombuffer(values, values.typecode).take(numbers)


def _sizes(postings: list[array[int]]) -> NDArray[np.intp]:
    return np.array(list(map(len, postings)), np.intp)


def passages(text: str) -> Iterator[tuple[int, int]]:
    """Start and end of each. A text of moderate length is one passage."""
    if len(text) <= tuning.WHOLE_PASSAGE_TOKENS or (tokens := rough_tokens(text)) <= tuning.WHOLE_PASSAGE_TOKENS:
        yield 0, len(text)
        return
    yield from split(text, max(len(text) * tuning.PASSAGE_TOKENS // tokens, 2))
