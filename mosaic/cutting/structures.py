"""Shortening JSON, so that it is still JSON, and of the same shape."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from mosaic import tuning
from mosaic.basics.allocator import fair_shares
from mosaic.cutting import identifiers
from mosaic.cutting.identifiers import Identifier
from mosaic.cutting.lines import ERROR_WORDS, Lines, is_encoded

_SHORTEST_PART = 60  # less than a marker
_DEEPEST = 100
_LONGEST_KEPT = 60_000

compact = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))


def parsed(text: str) -> Any:
    """The object or array that the text is, or else `None`."""
    if text[:20].lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
            return data if _depth(data) <= _DEEPEST else None
    return None


def identifiers_in_json(text: str) -> list[Identifier] | None:
    """`None` if the text is not JSON. Each smaller form of a result asks for them, so the latest are kept."""
    return (_in_json if len(text) <= _LONGEST_KEPT else _in_json.__wrapped__)(text)


@lru_cache(maxsize=32)
def _in_json(text: str) -> list[Identifier] | None:
    return identifiers.in_data(data) if (data := parsed(text)) else None


class Structure:
    """JSON data. `focus` has the words of the task."""

    def __init__(self, data: Any, focus: Sequence[str]) -> None:
        self._data, self._focus = data, focus
        self._texts: dict[int, str] = {}
        self._orders: dict[int, list[int]] = {}
        self._lines: dict[int, Lines] = {}

    def within(self, size: int, gap: Callable[[int, str], str], *, keeps_keys: bool = False) -> str:
        """About `size` characters. `gap` words a marker, given the characters and identifiers left out."""
        if keeps_keys:
            shares = fair_shares([len(self._text(item)) for item in self._data.values()], size)
            parts = zip(self._data.items(), shares, strict=True)
            return compact({key: self._shrunk(item, share, gap, key) for (key, item), share in parts})
        return compact(self._shrunk(self._data, size, gap, ""))

    def _shrunk(self, data: Any, size: int, gap: Callable[[int, str], str], label: str) -> Any:
        if not isinstance(data, str | list | dict) or len(self._text(data)) <= max(size, _SHORTEST_PART):
            return data
        if isinstance(data, str):
            if " " not in data and is_encoded(data[:400]):
                return gap(len(data), "").strip()
            lines = self._lines[id(data)] = self._lines.get(id(data)) or Lines(data, self._focus)
            return lines.within(max(size - _SHORTEST_PART // 2, 0), gap).strip()
        keys = list(data) if isinstance(data, dict) else [label] * len(data)
        items = list(data.values()) if isinstance(data, dict) else data
        names = [len(key) + 4 if isinstance(data, dict) else 1 for key in keys]
        chosen = self._chosen(data, items, names, size)
        if len(chosen) < len(items):
            chosen = self._chosen(data, items, names, int(size * (1 - tuning.OMITTED_ITEMS_SHARE)))
        left = sorted(set(range(len(items))).difference(chosen))
        spared = int(size * tuning.OMITTED_ITEMS_SHARE) * bool(left)
        needs = [len(self._text(items[n])) for n in chosen]
        shares = fair_shares(needs, size - spared - sum([names[n] for n in chosen]))
        kept = [self._shrunk(items[n], share, gap, keys[n]) for n, share in zip(chosen, shares, strict=True)]
        rest = {keys[n]: items[n] for n in left} if isinstance(data, dict) else [items[n] for n in left]
        omitted = sum([len(self._text(items[n])) + names[n] for n in left])
        markers = [gap(omitted, identifiers.listed(identifiers.in_data(rest, label), spared)).strip()] if left else []
        if isinstance(data, list):
            return kept + markers
        return dict(zip([*(keys[n] for n in chosen), "..."], kept + markers, strict=False))

    def _chosen(self, data: Any, items: list[Any], names: list[int], size: int) -> list[int]:
        """An object keeps as many keys as it can, and an array a few items whole."""
        least = _SHORTEST_PART if isinstance(data, dict) else size // 2
        chosen = []
        for number in self._order(data, items):
            if (size := size - names[number] - min(len(self._text(items[number])), least)) < 0:
                break
            chosen.append(number)
        return sorted(chosen)

    def _order(self, data: Any, items: list[Any]) -> list[int]:
        """Those with an error or a rare word of the task, and then the others from the first on."""
        if id(data) not in self._orders:
            keys = list(data) if isinstance(data, dict) else [""] * len(items)
            texts = [(key + self._text(item)).lower() for key, item in zip(keys, items, strict=True)]
            scores, whole = [0.0] * len(items), " ".join(texts)
            for word in (word for word in (*ERROR_WORDS, *self._focus) if 0 < whole.count(word) <= tuning.MOST_HITS):
                hits = [number for number, text in enumerate(texts) if word in text]
                for number in hits:
                    scores[number] += 1 / len(hits)
            self._orders[id(data)] = sorted(range(len(items)), key=scores.__getitem__, reverse=True)
        return self._orders[id(data)]

    def _text(self, data: Any) -> str:
        if id(data) not in self._texts:
            self._texts[id(data)] = compact(data)
        return self._texts[id(data)]


def _depth(data: Any) -> int:
    level, depth = [data], 0
    while level and depth <= _DEEPEST:
        children = (item for part in level for item in (part.values() if isinstance(part, dict) else part))
        level, depth = [item for item in children if isinstance(item, dict | list)], depth + 1
    return depth
