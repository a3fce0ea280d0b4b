"""Postings: for each term, the passages that have it. An item is a passage's number and a count, as one integer."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b

import numpy as np

from mosaic.chat.volumes import Arrays, Contents

COUNT_BITS = 4
MOST_COUNTED = (1 << COUNT_BITS) - 1

_REMEMBERED_TERMS = 4096
_NONE = array("I")


class LivePostings:
    """Those that this process has made. Most terms occur once, and for these a bare integer takes a third the room."""

    def __init__(self) -> None:
        self._several: dict[str, array[int]] = {}
        self._single: dict[str, int] = {}

    def add(self, passage: int, terms: Iterable[str]) -> list[str]:
        """Give the terms that it did not have before."""
        several, single, base, new = self._several, self._single, passage << COUNT_BITS, []
        for term, count in Counter(terms).items():
            item = base + (count if count < MOST_COUNTED else MOST_COUNTED)
            if posting := several.get(term):
                posting.append(item)
            elif term in single:
                several[term] = array("I", (single.pop(term), item))
            else:
                single[term] = item
                new.append(term)
        return new

    def remove_newest(self, term: str) -> None:
        if not self._single.pop(term, None):
            posting = self._several[term]
            posting.pop()
            if len(posting) == 1:
                self._single[term] = self._several.pop(term)[0]

    def of(self, term: str) -> array[int]:
        return self._several.get(term) or (array("I", [self._single[term]]) if term in self._single else _NONE)

    def between(self, first: int, stop: int) -> dict[str, array[int]]:
        """Those of the passages from `first` up to `stop`."""
        low, high = first << COUNT_BITS, stop << COUNT_BITS
        recent = ((term, posting) for term, posting in self._several.items() if posting[-1] >= low)
        runs = {term: run for term, p in recent if (run := p[bisect_left(p, low) : bisect_left(p, high)])}
        return runs | {term: array("I", [item]) for term, item in self._single.items() if low <= item < high}


class StoredPostings:
    """Those in volumes: under sorted digests of their terms, so that one is found without reading the rest."""

    def __init__(self, parts: Sequence[Contents] = ()) -> None:
        self._parts = [(_view(a["terms"], "Q"), _view(a["stops"], "I"), a["postings"]) for a, _ in parts]
        self._found: dict[str, array[int]] = {}

    def of(self, term: str) -> array[int]:
        if (found := self._found.get(term)) is None:
            if len(self._found) > _REMEMBERED_TERMS:
                self._found.clear()
            digest, runs = _digest(term), []
            for terms, stops, postings in self._parts:
                if (place := bisect_left(terms, digest)) < len(terms) and terms[place] == digest:
                    runs.append(postings[4 * stops[place - 1] if place else 0 : 4 * stops[place]])
            found = self._found[term] = array("I", b"".join(runs))
        return found


def as_arrays(postings: Mapping[str, array[int]]) -> Arrays:
    ordered = sorted(zip(map(_digest, postings), postings.values(), strict=True))
    stops = np.cumsum([len(run) for _, run in ordered], dtype=np.uint32)
    return {
        "terms": array("Q", [digest for digest, _ in ordered]),
        "stops": stops.tobytes(),
        "postings": b"".join([run for _, run in ordered]),
    }


def merged(parts: Sequence[Contents]) -> Arrays:
    """The postings of volumes that follow one another, as those of one."""
    sizes = [np.diff(np.frombuffer(arrays["stops"], np.uint32), prepend=0) for arrays, _ in parts]
    digests = np.concatenate([np.frombuffer(arrays["terms"], np.uint64) for arrays, _ in parts])
    owners = np.repeat(digests, np.concatenate(sizes))
    postings = np.frombuffer(b"".join([arrays["postings"] for arrays, _ in parts]), np.uint32)
    terms, counts = np.unique(owners, return_counts=True)
    return {
        "terms": terms.tobytes(),
        "stops": np.cumsum(counts, dtype=np.uint32).tobytes(),
        "postings": postings[np.argsort(owners, kind="stable")].tobytes(),
    }


def _view(data: bytes, code: str) -> Sequence[int]:
    view: Sequence[int] = memoryview(data).cast(code)  # type: ignore[call-overload]
    return view


def _digest(term: str) -> int:
    return int.from_bytes(blake2b(term.encode(errors="surrogatepass"), digest_size=8).digest())
