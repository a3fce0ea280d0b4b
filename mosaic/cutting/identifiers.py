"""The ids, paths, dates and names in a text, with their labels: what an agent's later calls are made of."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

_LONGEST = 100
_MOST_FOUND = 400
_SEARCHED_CHARACTERS = 60_000
_WORD = re.compile(r"""(?:(?<![\w.-])([A-Za-z_]\w{0,30})["']?(?:=|: |":)["' ]{0,2})?((?:\w|/|\.\w|\./)[\w./@+-]*\w)""")
_CODE = re.compile(r"[A-Za-z][_-]?\d|\d[A-Za-z]|\w@\w|\w/\w.*[./]\w|\A[A-Z]{6}\Z")
_NAME = re.compile(r"[A-Za-z][_./][A-Za-z_]|[a-z][A-Z]|\d{4}-\d\d|\A\d{6,}\Z")
_EITHER_OR = re.compile(r"[^\W_]+/[^\W_]+(?<![\dA-Z])")
_TIME = re.compile(r"\d\d:\d\d")
_ID_KEY = re.compile(r"(?:\A|_|[a-z](?=[A-Z]))(?i:id|key|code|number|ref|path|url)s?\Z")


class Identifier(NamedTuple):
    """The lower its rank, the harder it would be to guess, and the likelier a call is to need it."""

    rank: int
    label: str
    value: str


def in_text(text: str) -> list[Identifier]:
    return _in_start(text[:_SEARCHED_CHARACTERS])


@lru_cache(maxsize=32)
def _in_start(text: str) -> list[Identifier]:
    """Plain words are passed over first, which is several times faster."""
    tokens = text.split()
    unusual = [n for n, token in enumerate(tokens) if len(token) > 4 and not (token.isalpha() and token.islower())]
    labelled = [
        f"{tokens[n - 1]} {tokens[n]}" if n and tokens[n - 1][-1] == ":" else tokens[n]
        for n in unusual
        if not _is_word(tokens[n])
    ]
    words = (word for word in _WORD.findall("\n".join(labelled)) if 4 < len(word[1]) <= _LONGEST)
    return _distinct(
        Identifier(int(not is_code), label, word)
        for label, word in words
        if not word.isalpha() or not (word.islower() or word.istitle())
        if not _EITHER_OR.fullmatch(word)
        if (is_code := _CODE.search(word)) or _NAME.search(word)
    )


def in_data(data: Any, label: str = "") -> list[Identifier]:
    """Every short value of JSON data, under its key."""
    return _distinct(_walk(data, label))


def listed(found: Iterable[Identifier], size: int, known: Container[str] = ()) -> str:
    """The best that fit in `size` characters and are not `known`, grouped by label in their own order."""
    new = [identifier for identifier in found if identifier.value not in known]
    labels, chosen = set(), set()
    for rank, label, value in sorted(new, key=lambda identifier: identifier.rank):
        size -= len(value) + 2 + (label not in labels) * (len(label) + 1)
        if size < 0:
            break
        labels.add(label)
        chosen.add((rank, label, value))
    return grouped(filter(chosen.__contains__, new))


def grouped(found: Iterable[Identifier]) -> str:
    groups: dict[str, list[str]] = {}
    for _, label, value in found:
        groups.setdefault(label, []).append(value)
    return "; ".join(f"{label}{': ' * bool(label)}{', '.join(values)}" for label, values in groups.items())


def _is_word(token: str) -> bool:
    word = token.strip(".,:;!?'\"()")
    return word.isalpha() and (word.islower() or word.istitle())


def _distinct(found: Iterable[Identifier]) -> list[Identifier]:
    first: dict[str, Identifier] = {}
    for identifier in islice(found, 10 * _MOST_FOUND):
        first.setdefault(identifier.value, identifier)
    return list(islice(first.values(), _MOST_FOUND))


def _walk(data: Any, label: str) -> Iterator[Identifier]:
    if isinstance(data, dict):
        for key, item in data.items():
            is_id = not isinstance(item, str) and len(key) <= _LONGEST and " " not in key and _CODE.search(key)
            yield from [Identifier(0, label, key)] if is_id else ()
            yield from _walk(item, label if is_id else " ".join(key[:40].split()))
    elif isinstance(data, list):
        for item in data:
            yield from _walk(item, label)
    elif data is not None and (text := str(data)):
        is_short = len(text) <= _LONGEST // 2 or (len(text) <= _LONGEST and " " not in text)
        if " " in text or not (is_short and text.isprintable()):
            yield from in_text(text)
        if is_short and text.isprintable():
            yield Identifier(_rank(label, text, isinstance(data, str)), label, text)


@lru_cache(maxsize=1024)
def _names_an_id(label: str) -> bool:
    return bool(_ID_KEY.search(label))


def _rank(label: str, text: str, is_string: bool) -> int:
    if (" " not in text and _names_an_id(label)) or label == "error":
        return 0
    if not is_string or " " in text or _TIME.search(text):
        return 3
    return 0 if _CODE.search(text) else 1 if _NAME.search(text) else 2
