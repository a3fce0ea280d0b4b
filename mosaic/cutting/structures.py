"""Shortening JSON, so that it is still JSON, and of the same shape."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import fair_shares
from mosaic.cutting import identifiers
from mosaic.cutting.identifiers import Identifier
from mosaic.cutting.outline import Outline
from mosaic.cutting.relevance import Focus, best_matches
from mosaic.cutting.salience import ERROR_WORDS, is_encoded, words_of
from mosaic.cutting.text import Cutter, GapWording

NAMING_SHARE = 0.5  # of a gist or a shortened array, for the identifiers of what is left out
EXCERPTED_ITEM = 2000  # characters; longer items of an array, such as a search's hits, are cut to make room for more

_MARKER_CHARACTERS = 60
_SEARCHED_MEMBERS, _MOST_NAMED = 4000, 400  # the search for identifiers ends with either
_DEEPEST = 100
_LONGEST_CACHED = 60_000
_CONTAINERS = (dict, list)

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def parsed(text: str) -> Any:
    """The object or array that the text is, or else `None`."""
    if text[:20].lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
            return None if _is_too_deep(data) else data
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
        self._identifiers: dict[int, list[Identifier]] = {}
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
            share = tuning.IDENTIFIERS_SHARE if are_documents else NAMING_SHARE
            all_named = identifiers.listed(self._named(data, key, members), size)
            spared = min(int(size * share), _MARKER_CHARACTERS + len(all_named))
            chosen = self._chosen(data, members, size - spared)
        kept = [members[number] for number in sorted(chosen)]
        # The brackets take two characters, and the last member has no comma.
        omitted = len(self._text(data)) - 1 - sum([member.size + member.framing for member in kept])
        if omitted < tuning.SHORTEST_CUT:
            kept = members

        room = size - spared - sum([member.framing for member in kept])
        shares = fair_shares([member.size for member in kept], room)
        pairs = [
            (member.key, self._shrunk(member.value, share, gap, member.key))
            for member, share in zip(kept, shares, strict=True)
        ]
        if len(kept) < len(members):
            left_out = (member for number, member in enumerate(members) if number not in chosen)
            pairs.append(("...", gap(omitted, identifiers.listed(self._named(data, key, left_out), spared))))
        return dict(pairs) if isinstance(data, dict) else [value for _, value in pairs]

    def _named(self, data: Any, key: str, members: Iterable[_Member]) -> list[Identifier]:
        """The identifiers in some members of a container. Each member is searched once, for all sizes."""
        named: dict[Identifier, None] = {}
        for searched, member in enumerate(members):
            if searched == _SEARCHED_MEMBERS or len(named) >= _MOST_NAMED:
                return identifiers.with_more_to_come(named)
            if id(member) not in self._identifiers:
                value = {member.key: member.value} if isinstance(data, dict) else member.value
                self._identifiers[id(member)] = identifiers.in_data(value, key)
            named.update(dict.fromkeys(self._identifiers[id(member)]))
        return list(named)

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
                scores = _scores_as_documents(members, self._focus)
            else:
                texts = [self._text(member.value).lower() for member in members]
                if isinstance(data, dict):
                    texts = [member.key.lower() + text for member, text in zip(members, texts, strict=True)]
                scores = _scores(texts, words_of(self._focus))
            self._orders[id(data)] = sorted(range(len(members)), key=scores.__getitem__, reverse=True)
        return self._orders[id(data)]

    def _text(self, data: Any) -> str:
        if type(data) in (int, float):  # several times faster, for an array of figures
            return str(data)
        if id(data) not in self._texts:
            self._texts[id(data)] = compact(data)
        return self._texts[id(data)]


def _are_documents(members: list[_Member]) -> bool:
    """Whether an array's items are a few long texts, as a search's hits are."""
    size = sum([member.size for member in members])
    return len(members) * EXCERPTED_ITEM // 2 < size <= tuning.EXCERPTED_CHARACTERS


def _scores_as_documents(members: list[_Member], focus: Focus) -> list[float]:
    """For each member, the score of its part that bears most on the question."""
    outlines = {rank: Outline("\n\n".join(_strings(member.value))) for rank, member in enumerate(members)}
    scores = [0.0] * len(members)
    for match in best_matches(outlines, focus, {}):
        scores[match.document] = max(scores[match.document], match.score)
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


def _is_too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(_DEEPEST):
        children = chain.from_iterable([part.values() if type(part) is dict else part for part in level])
        level = [item for item in children if type(item) in _CONTAINERS]
        if not level:
            return False
    return True
