"""An application's tools, indexed so that they can be searched by words and by meaning."""

from __future__ import annotations

import copy
import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.counting.meter import Meter
from mosaic.counting.schemas import Declaration, Schema, read_tools
from mosaic.search import static_vectors
from mosaic.search.terms import terms
from mosaic.values.checks import thaw

PLAIN_TOOL_WORDS = 2.0  # a question plainly asks for a tool that has so many of its rare words
PLAIN_TOOL_COSINE = 0.4  # it also plainly asks for a tool that is so close to it in meaning
STRONG_TOOL_SHARE = 0.75  # of the best score: a question that plainly asks must be offered the tools above this

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[_.-]")
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's usual k1 and b
_QUERY_CHARACTERS = 4000
_CACHED_CATALOGS = 16
_CACHED_RANKINGS = 1024


class Ranking(NamedTuple):
    """The tools' numbers, the best match first. The first `strong` of them are what the query plainly asks for."""

    order: Sequence[int]
    strong: int


class Catalog:
    """The tools of a list that can be left out of a request, numbered in order. Get one with `catalog_of`.

    Attributes:
        functions: Each tool's name, description and parameters.
        places: Each tool's index in the list.
        numbers: Each tool's number, by its name.
    """

    def __init__(self, tools: Sequence[Schema]) -> None:
        self._tools: Any = copy.deepcopy(thaw(list(tools)))  # a copy, so that a change in place is noticed
        self.functions: list[Declaration] = []
        self.places: list[int] = []
        for place, tool in enumerate(tools):
            functions = read_tools([tool]).functions
            if len(functions) == 1 and "cache_control" not in tool:
                self.functions += functions
                self.places.append(place)
        self.numbers = {function.name: number for number, function in enumerate(self.functions)}

        headings = [f"{_spaced(function.name)} {function.description}" for function in self.functions]
        details = [" ".join(_parameter_texts(function.schema)) for function in self.functions]
        self._texts = [f"{heading} {detail}" for heading, detail in zip(headings, details, strict=True)]
        self._postings = _postings([f"{heading} {text}" for heading, text in zip(headings, self._texts, strict=True)])
        self._vectors: Any = None
        self._costs: BoundedCache[Meter, list[int]] = BoundedCache(4)
        self._rankings: BoundedCache[bytes, Ranking] = BoundedCache(_CACHED_RANKINGS)

    def costs(self, meter: Meter) -> list[int]:
        """The raw tokens that each tool adds to a request."""
        return self._costs.setdefault(meter, lambda: meter.each_tool([self._tools[place] for place in self.places]))

    def ranking(self, query: str, *, by_meaning: bool) -> Ranking:
        """The tools that match a query best, by words and, with `by_meaning`, by the built-in vectors."""
        query = query[:_QUERY_CHARACTERS]
        # The cache is shared by every chat that has these tools, so it holds no user's text.
        key = hashlib.blake2b(f"{by_meaning} {query}".encode(errors="surrogatepass"), digest_size=16).digest()
        return self._rankings.setdefault(key, lambda: self._ranking(query, by_meaning))

    def _ranking(self, query: str, by_meaning: bool) -> Ranking:
        if not self.functions:
            return Ranking((), 0)
        scores = np.zeros(len(self.functions), np.float32)
        for term in sorted(set(terms(_spaced(query)))):
            if term in self._postings:
                numbers, weights = self._postings[term]
                scores[numbers] += weights
        rarest_term = _rarity(1, len(self.functions))
        by_words = float(scores.max()) / rarest_term
        scores /= max(scores.max(), rarest_term)
        is_plain = by_words >= PLAIN_TOOL_WORDS
        if by_meaning:
            if self._vectors is None:
                self._vectors = static_vectors.embed(self._texts)
            cosines = self._vectors @ static_vectors.embed([query])[0]
            scores += cosines
            is_plain = is_plain or cosines.max() >= PLAIN_TOOL_COSINE

        order = np.argsort(-scores, kind="stable")[: 2 * tuning.MOST_LIKELY_TOOLS]
        order = order[scores[order] > 0]
        if not is_plain or not len(order):
            return Ranking(order.tolist(), 0)
        strong = int((scores[order] >= scores[order[0]] * STRONG_TOOL_SHARE).sum())
        return Ranking(order.tolist(), min(strong, tuning.FOUND_TOOLS))


_catalogs: BoundedCache[int, Catalog] = BoundedCache(_CACHED_CATALOGS)


def catalog_of(tools: Sequence[Schema]) -> Catalog:
    """The catalog of these schemas. It is made once for equal lists."""
    key = hash(tuple(str(tool.get("function", tool).get("name")) for tool in tools))
    catalog = _catalogs.get(key)
    if catalog is None or catalog._tools != list(tools):
        catalog = _catalogs.put(key, Catalog(tools))
    return catalog


def _spaced(name: str) -> str:
    return _WORD_BREAK.sub(" ", name)


def _parameter_texts(schema: Any) -> Iterator[str]:
    """The names, descriptions and allowed values of a schema's properties, at any depth."""
    if isinstance(schema, list):
        for item in schema:
            yield from _parameter_texts(item)
    elif isinstance(schema, Mapping):
        for key, value in schema.items():
            if key == "properties" and isinstance(value, Mapping):
                yield from map(_spaced, value)
                yield from _parameter_texts(list(value.values()))
            elif key == "description" and isinstance(value, str):
                yield value
            elif key == "enum" and isinstance(value, list):
                yield from map(str, value)
            else:
                yield from _parameter_texts(value)


def _postings(texts: Sequence[str]) -> dict[str, tuple[Any, Any]]:
    """For each term, the numbers of the texts that have it, and its BM25 weight in each."""
    counts = [Counter(terms(text)) for text in texts]
    usual_length = max(sum(count.total() for count in counts), 1) / max(len(texts), 1)
    weights: dict[str, dict[int, float]] = {}
    for number, count in enumerate(counts):
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * count.total() / usual_length)
        for term, times in count.items():
            weights.setdefault(term, {})[number] = times * (_SATURATION + 1) / (times + damping)
    return {
        term: (np.array(list(found)), np.array(list(found.values()), np.float32) * _rarity(len(found), len(texts)))
        for term, found in weights.items()
    }


def _rarity(having: int, total: int) -> float:
    return math.log(1 + (total - having + 0.5) / (having + 0.5))
