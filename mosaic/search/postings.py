"""Postings: for each term, the passages that have it.

A posting is one integer: a passage's number in the high bits, and in the low bits how often the passage has the term.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from mosaic.chat.segments import Dump

COUNT_BITS = 4
MOST_COUNTED = (1 << COUNT_BITS) - 1

_REMEMBERED_TERMS = 4096
_NO_POSTINGS = array("I")


class LivePostings:
    """The postings of the passages that this process has indexed."""

    def __init__(self) -> None:
        self._several: dict[str, array[int]] = {}
        # Most terms occur once, and a bare integer takes a third of an array's room.
        self._single: dict[str, int] = {}

    def add(self, passage: int, terms: Iterable[str]) -> list[str]:
        """Add the newest passage, and give the terms that no earlier passage here has."""
        several = self._several
        single = self._single
        passage_bits = passage << COUNT_BITS
        new_terms = []
        for term, count in Counter(terms).items():
            posting = passage_bits + (count if count < MOST_COUNTED else MOST_COUNTED)  # quicker than `min`
            if postings := several.get(term):
                postings.append(posting)
            elif term in single:
                several[term] = array("I", (single.pop(term), posting))
            else:
                single[term] = posting
                new_terms.append(term)
        return new_terms

    def remove_newest(self, term: str) -> None:
        """Remove the term's last posting."""
        if term in self._single:
            del self._single[term]
            return
        postings = self._several[term]
        postings.pop()
        if len(postings) == 1:
            self._single[term] = self._several.pop(term)[0]

    def count(self, term: str) -> int:
        """How many postings the term has."""
        if postings := self._several.get(term):
            return len(postings)
        return int(term in self._single)

    def of(self, term: str) -> array[int]:
        """The term's postings, in the order of their passages."""
        if postings := self._several.get(term):
            return postings
        if term in self._single:
            return array("I", [self._single[term]])
        return _NO_POSTINGS

    def dump(self, first: int, stop: int) -> Dump:
        """The postings of the passages from `first` up to `stop`, for `StoredPostings.load`."""
        by_digest = sorted([(_digest(term), found) for term, found in self._between(first, stop).items()])
        stops = np.cumsum([len(postings) for _, postings in by_digest], dtype=np.uint32)
        arrays = {
            "terms": array("Q", [digest for digest, _ in by_digest]),
            "stops": array("I", stops.tobytes()),
            "postings": array("I", b"".join([postings for _, postings in by_digest])),
        }
        return Dump(arrays, {})

    def _between(self, first: int, stop: int) -> dict[str, array[int]]:
        low = first << COUNT_BITS
        high = stop << COUNT_BITS
        found = {term: array("I", [posting]) for term, posting in self._single.items() if low <= posting < high}
        for term, postings in self._several.items():
            if postings[-1] < low:
                continue
            within = postings[bisect_left(postings, low) : bisect_left(postings, high)]
            if within:
                found[term] = within
        return found


class _TermTable(NamedTuple):
    """The postings of one dump. Its terms are sorted digests, so that one is found without reading the rest."""

    digests: Sequence[int]
    stops: Sequence[int]
    """Where each term's postings end, and the next term's begin."""
    postings: memoryview

    def find(self, digest: int) -> memoryview | bytes:
        place = bisect_left(self.digests, digest)
        if place == len(self.digests) or self.digests[place] != digest:
            return b""
        start = self.stops[place - 1] if place else 0
        return self.postings[start : self.stops[place]]


class StoredPostings:
    """The postings that were loaded from dumps. They never change."""

    def __init__(self, tables: Sequence[_TermTable] = ()) -> None:
        self._tables = tables
        self._found: dict[str, array[int]] = {}

    @classmethod
    def load(cls, dumps: Sequence[Dump]) -> StoredPostings:
        """The postings of adjacent dumps, which are read in place."""
        tables = []
        for dump in dumps:
            digests = memoryview(dump.arrays["terms"]).cast("Q")
            stops = memoryview(dump.arrays["stops"]).cast("I")
            postings = memoryview(dump.arrays["postings"]).cast("I")
            tables.append(_TermTable(digests, stops, postings))
        return cls(tables)

    def has(self, term: str) -> bool:
        """Whether the term has any postings. That is far quicker to tell than to join them."""
        digest = _digest(term)
        return any(table.find(digest) for table in self._tables)

    def of(self, term: str) -> array[int]:
        """The term's postings, in the order of their passages."""
        found = self._found.get(term)
        if found is None:
            if len(self._found) > _REMEMBERED_TERMS:
                self._found.clear()
            digest = _digest(term)
            found = array("I", b"".join([table.find(digest) for table in self._tables]))
            self._found[term] = found
        return found


def merge_postings(dumps: Sequence[Dump]) -> Dump:
    """The postings of adjacent dumps, as one dump."""
    digests = np.concatenate([np.frombuffer(dump.arrays["terms"], np.uint64) for dump in dumps])
    sizes = np.concatenate([np.diff(np.frombuffer(dump.arrays["stops"], np.uint32), prepend=0) for dump in dumps])
    postings = np.frombuffer(b"".join([dump.arrays["postings"] for dump in dumps]), np.uint32)
    term_of_posting = np.repeat(digests, sizes.astype(np.intp))
    terms, counts = np.unique(term_of_posting, return_counts=True)
    arrays = {
        "terms": terms.tobytes(),
        "stops": np.cumsum(counts, dtype=np.uint32).tobytes(),
        "postings": postings[np.argsort(term_of_posting, kind="stable")].tobytes(),
    }
    return Dump(arrays, {})


def is_among(passage: int, postings: Sequence[int]) -> bool:
    """Whether one of a term's postings is of this passage."""
    place = bisect_left(postings, passage << COUNT_BITS)
    return place < len(postings) and postings[place] >> COUNT_BITS == passage


def _digest(term: str) -> int:
    return int.from_bytes(blake2b(term.encode(errors="surrogatepass"), digest_size=8).digest())
