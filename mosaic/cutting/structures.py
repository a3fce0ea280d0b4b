"""Shortening JSON, so that it is still JSON, and of the same shape."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import fair_shares
from mosaic.cutting import identifiers
from mosaic.cutting.identifiers import Identifier
from mosaic.cutting.outline import Outline
from mosaic.cutting.relevance import Focus, Relevance
from mosaic.cutting.salience import ERROR_WORDS, is_encoded, words_of
from mosaic.cutting.text import Cutter, GapWording

OMITTED_ITEMS_SHARE = 0.4  # and of omitted JSON items, which mostly repeat the keys of those shown
EXCERPTED_ITEM = 2000  # characters; longer items of an array, such as a search's hits, are cut to make room for more

_MARKER_CHARACTERS = 60
_DEEPEST = 100
_LONGEST_CACHED = 60_000

compact = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))


def parsed(text: str) -> Any:
    """The object or array that the text is, or else `None`."""
    if text[:20].lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
            return data if _depth(data) <= _DEEPEST else None
    return None


def identifiers_in_json(text: str) -> list[Identifier] | None:
    """The short values of a text, or `None` if it is not JSON."""
    if len(text) > _LONGEST_CACHED:
        return _identifiers_in_json.__wrapped__(text)
    return _identifiers_in_json(text)


@lru_cache(maxsize=32)  # each smaller form of a result asks for them
def _identifiers_in_json(text: str) -> list[Identifier] | None:
    data = parsed(text)
    return identifiers.in_data(data) if data else None


class _Member(NamedTuple):
    """An object's key and value, or an array's item under the array's own key."""

    key: str
    value: Any
    size: int
    """The characters of the value."""
    framing: int
    """The characters of its key and punctuation."""


class JsonCutter:
    """JSON data that can be cut to any size. Its strings are cut as any other text is."""

    def __init__(self, data: Any, focus: Focus | None) -> None:
        self._data = data
        self._focus = focus
        # What is worked out for a value is kept under its id, since several sizes are tried.
        self._texts: dict[int, str] = {}
        self._members: dict[int, list[_Member]] = {}
        self._orders: dict[int, list[int]] = {}
        self._naming_sizes: dict[int, int] = {}
        self._cutters: dict[int, Cutter] = {}

    def within(self, size: int, gap: GapWording) -> str:
        """The data as JSON of about `size` characters."""
        return compact(self._shrunk(self._data, size, gap, ""))

    def _shrunk(self, data: Any, size: int, gap: GapWording, key: str) -> Any:
        if not isinstance(data, str | list | dict) or len(self._text(data)) <= max(size, tuning.SHORTEST_CUT):
            return data
        size = min(size, len(self._text(data)) - tuning.SHORTEST_CUT)
        if isinstance(data, str):
            return self._shrunk_string(data, size, gap)
        return self._shrunk_container(data, size, gap, key)

    def _shrunk_string(self, text: str, size: int, gap: GapWording) -> str:
        if " " not in text and is_encoded(text[:400]):
            return gap(len(text), "")
        if id(text) not in self._cutters:
            self._cutters[id(text)] = Cutter.of_output(text, self._focus)
        return self._cutters[id(text)].within(max(size - _MARKER_CHARACTERS // 2, 0), gap).strip()

    def _shrunk_container(self, data: list[Any] | dict[str, Any], size: int, gap: GapWording, key: str) -> Any:
        members = self._members_of(data, key)
        chosen = self._chosen(data, members, size)
        spared = 0  # for naming the identifiers of the members that are left out
        if len(chosen) < len(members):
            are_documents = isinstance(data, list) and _are_documents(members)
            share = tuning.IDENTIFIERS_SHARE if are_documents else OMITTED_ITEMS_SHARE
            spared = min(int(size * share), self._naming_size(data))
            chosen = self._chosen(data, members, size - spared)
        left_out = [member for number, member in enumerate(members) if number not in chosen]
        omitted = sum([member.size + member.framing for member in left_out])
        kept = [members[number] for number in sorted(chosen)]
        if omitted < tuning.SHORTEST_CUT:
            kept, left_out = members, []

        room = size - spared - sum([member.framing for member in kept])
        shares = fair_shares([member.size for member in kept], room)
        pairs = [
            (member.key, self._shrunk(member.value, share, gap, member.key))
            for member, share in zip(kept, shares, strict=True)
        ]
        if left_out:
            rest: Any = [member.value for member in left_out]
            if isinstance(data, dict):
                rest = {member.key: member.value for member in left_out}
            pairs.append(("...", gap(omitted, identifiers.listed(identifiers.in_data(rest, key), spared))))
        return dict(pairs) if isinstance(data, dict) else [value for _, value in pairs]

    def _naming_size(self, data: Any) -> int:
        """The characters that it would take to name all the identifiers of a container."""
        if id(data) not in self._naming_sizes:
            self._naming_sizes[id(data)] = _MARKER_CHARACTERS + len(identifiers.grouped(identifiers.in_data(data)))
        return self._naming_sizes[id(data)]

    def _members_of(self, data: list[Any] | dict[str, Any], key: str) -> list[_Member]:
        if id(data) not in self._members:
            if isinstance(data, dict):
                members = [_Member(name, item, len(self._text(item)), len(name) + 4) for name, item in data.items()]
            else:
                members = [_Member(key, item, len(self._text(item)), 1) for item in data]
            self._members[id(data)] = members
        return self._members[id(data)]

    def _chosen(self, data: Any, members: list[_Member], size: int) -> set[int]:
        """The members to keep, by number. An object keeps as many keys as it can, and an array a few items whole."""
        cut_size = _MARKER_CHARACTERS if isinstance(data, dict) else min(size // 2, EXCERPTED_ITEM)
        chosen = set()
        for number in self._order(data, members):
            member = members[number]
            least = member.size if member.size <= tuning.SHORTEST_CUT else min(member.size, cut_size)
            size -= member.framing + least
            if size < 0:
                break
            chosen.add(number)
        return chosen

    def _order(self, data: Any, members: list[_Member]) -> list[int]:
        """The numbers of the members: those that bear on the task or have an error, and then the others in order."""
        if id(data) not in self._orders:
            if self._focus and isinstance(data, list) and _are_documents(members):
                scores = _best_matches(members, self._focus)
            else:
                texts = [self._text(member.value).lower() for member in members]
                if isinstance(data, dict):
                    texts = [member.key.lower() + text for member, text in zip(members, texts, strict=True)]
                scores = _scores(texts, words_of(self._focus))
            self._orders[id(data)] = sorted(range(len(members)), key=scores.__getitem__, reverse=True)
        return self._orders[id(data)]

    def _text(self, data: Any) -> str:
        if id(data) not in self._texts:
            self._texts[id(data)] = compact(data)
        return self._texts[id(data)]


def _are_documents(members: list[_Member]) -> bool:
    """Whether an array's items are a few long texts, as a search's hits are."""
    size = sum([member.size for member in members])
    return len(members) * EXCERPTED_ITEM // 2 < size <= tuning.EXCERPTED_CHARACTERS


def _best_matches(members: list[_Member], focus: Focus) -> list[float]:
    """For each member, the score of its part that bears most on the question."""
    relevance = Relevance([Outline("\n\n".join(_strings(member.value))) for member in members], focus, {})
    scores = [0.0] * len(members)
    for place, score in zip(relevance.places, relevance.scores, strict=True):
        scores[place.document] = max(scores[place.document], score)
    return scores


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, list | dict):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _strings(item)


def _scores(texts: list[str], task_words: Sequence[str]) -> list[float]:
    """A text gains for each error or word of the task that few others have."""
    everything = " ".join(texts)
    scores = [0.0] * len(texts)
    for word in (*ERROR_WORDS, *task_words):
        if 0 < everything.count(word) <= tuning.MOST_HITS:
            hits = [number for number, text in enumerate(texts) if word in text]
            for number in hits:
                scores[number] += 1 / len(hits)
    return scores


def _depth(data: Any) -> int:
    level = [data]
    depth = 0
    while level and depth <= _DEEPEST:
        children = (item for part in level for item in (part.values() if isinstance(part, dict) else part))
        level = [item for item in children if isinstance(item, dict | list)]
        depth += 1
    return depth
