"""The ids, paths, dates and names in a text, with their labels: what an agent's later calls are made of."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

CODE, NAME, WORD, FIGURE = range(4)
"""The ranks: a code or a path; a compound name or a date; a word of JSON data; and a figure or a phrase of it."""

_LONGEST = 100
_MOST_SEARCHED, _MOST_FOUND = 4000, 400  # values, and different ones among them
_MOST_NAMES_IN_CODE = 60
_SEARCHED_CHARACTERS = 60_000
_LABELLED_WORD = re.compile(
    r"""(?:(?<![\w.-])([A-Za-z_]\w{0,30})["']?(?:=|: |":)["' ]{0,2})?((?:https?://|\w|(?<!<)/|\.\w|\./)[\w./@+-]*\w)"""
)
_CODE = re.compile(r"[A-Za-z][_-]?\d|\d[A-Za-z]|\w@\w|\w/\w.*[./]\w|\A[A-Z]{6}\Z")
_NAME = re.compile(r"[A-Za-z][_./][A-Za-z_]|[a-z][A-Z]|\d{4}-\d\d|\A\d{6,}\Z")
# What looks like one of those, and yet is only a way of writing.
_ORDINARY = re.compile(
    r"[^\W_]+(?:/[^\W_]+(?<![\dA-Z]))"  # and/or
    r"|[\d.,-]+(?:(?![a-f]{5})[^\W\dA-Z_]+|[AP]M|[KMGT]B)(?:-[a-z]+)*"  # 1990s, 10:30am, 128GB, 21st-century
    r"|[a-z]+-\d{1,4}s?"  # mid-1990s
    r"|(?:[A-Za-z]{1,2}\.)+[A-Za-z]{1,2}"  # U.S.A
    r"|[A-Za-z]+\.(?:[a-z]*[A-Z][A-Za-z]*|[a-z]{5,})"  # Math.floor, which unlike a file's name has no extension
)
_NAME_IN_CODE = re.compile(
    r"(?<![\w./])(?:[A-Za-z_]\w{0,40}(?:\.[A-Za-z_]\w{0,40}){1,4}|[A-Za-z][a-z]{1,30}[A-Z]\w{1,40})\b"
)
_PLAIN_VALUE = re.compile(r"[#$@+./~-]{0,2}\w[^;{}<>|\\^`]*")
_PLAIN_KEY = re.compile(r"[\w$@][\w .-]*")
_TIME = re.compile(r"\d\d:\d\d")
_ID_KEY = re.compile(r"(?:\A|_|[a-z](?=[A-Z]))(?i:id|key|code|number|ref|path|url)s?\Z")


class Identifier(NamedTuple):
    """A value under its label. The lower its rank, the harder it is to guess, and the likelier a call is to need it."""

    rank: int
    label: str
    value: str


def _unlisted(label: str) -> Identifier:
    """Stands for a label's values that were too long or too many to collect. It is counted, and never shown."""
    return Identifier(FIGURE, label, "")


def with_more_to_come(found: Collection[Identifier]) -> list[Identifier]:
    """The identifiers from a search that stopped early, so that any of their labels may have further values."""
    return list(dict.fromkeys([*found, *(_unlisted(identifier.label) for identifier in found)]))


def in_text(text: str) -> list[Identifier]:
    """The codes, paths, dates and compound names near the start of a text. Ordinary prose has none."""
    return _in_start(text[:_SEARCHED_CHARACTERS])


def in_code(code: str) -> list[Identifier]:
    """The first dotted and mixed-case names in code, such as `models.Model` and `QuerySet`."""
    names = dict.fromkeys(_NAME_IN_CODE.findall(code[:_SEARCHED_CHARACTERS]))
    return [Identifier(NAME, "", name) for name in islice(names, _MOST_NAMES_IN_CODE)]


def in_data(data: Any, label: str = "") -> list[Identifier]:
    """Every short value of JSON data, once for each key that it is under."""
    searched = list(islice(_walk(data, label), _MOST_SEARCHED))
    distinct = list(dict.fromkeys(searched))
    if len(searched) < _MOST_SEARCHED and len(distinct) <= _MOST_FOUND:
        return distinct
    return with_more_to_come(distinct[:_MOST_FOUND])


def each_value_once(found: Iterable[Identifier]) -> list[Identifier]:
    """The identifiers without those whose value an earlier one has, under whichever label."""
    first: dict[str, Identifier] = {}
    for identifier in found:
        first.setdefault(identifier.value, identifier)
    return list(first.values())


def listed(found: Sequence[Identifier], size: int, known: Container[str] = ()) -> str:
    """The best identifiers that fit in `size` characters and are not `known`, grouped by label in their own order.

    A label that has further values says so, since a model would otherwise take its list for the whole.
    """
    counts = Counter(identifier.label for identifier in found if identifier.label)
    lists = {label for label, count in counts.items() if count > 1}
    if len(lists) > 1:  # a model would pair a list of figures with another, though they do not line up
        found = [identifier for identifier in found if not (identifier.label in lists and _is_figure(identifier))]
    new = [identifier for identifier in each_value_once(found) if identifier.value and identifier.value not in known]
    labels = set()
    chosen = set()
    for identifier in sorted(new, key=lambda identifier: identifier.rank):
        size -= len(identifier.value) + 2
        if identifier.label not in labels:
            size -= len(identifier.label) + 1
        if size < 0:
            break
        labels.add(identifier.label)
        chosen.add(identifier)
    return grouped([identifier for identifier in new if identifier in chosen], counts)


def grouped(found: Iterable[Identifier], counts: Mapping[str, int]) -> str:
    """The identifiers as one line, such as "order_id: A1, A2, ...; path: src/a.py".

    The dots follow a label that has fewer values here than `counts` gives it.
    """
    by_label: dict[str, list[str]] = {}
    for _, label, value in found:
        by_label.setdefault(label, []).append(value)
    groups = []
    for label, values in by_label.items():
        if len(values) < counts.get(label, 0):
            values.append("...")
        listing = ", ".join(values)
        groups.append(f"{label}: {listing}" if label else listing)
    return "; ".join(groups)


def _is_figure(identifier: Identifier) -> bool:
    """Whether it is a number, a time or a flag, which says nothing apart from its record. A phrase does."""
    return identifier.rank == FIGURE and " " not in identifier.value


@lru_cache(maxsize=32)
def _in_start(text: str) -> list[Identifier]:
    # Passing over plain words first is several times faster than the pattern.
    tokens = text.split()
    unusual = []
    for number, token in enumerate(tokens):
        if len(token) > 4 and not (token.isalpha() and token.islower()) and not _is_word(token):
            has_label = number and tokens[number - 1].endswith(":")
            unusual.append(f"{tokens[number - 1]} {token}" if has_label else token)
    found = islice(_ranked(_LABELLED_WORD.finditer("\n".join(unusual))), _MOST_SEARCHED)
    return each_value_once(found)[:_MOST_FOUND]


def _ranked(words: Iterable[re.Match[str]]) -> Iterator[Identifier]:
    for found in words:
        label, word = found.groups("")
        if not 4 < len(word) <= _LONGEST or _ORDINARY.fullmatch(word):
            continue
        # "QuerySet" is a name in code, and "YouTube" a word of prose. Only what stands around them can tell.
        if word.isalpha() and not word.isupper() and not found.string.startswith(("(", "`"), found.end()):
            continue
        is_called = found.string.startswith("(", found.end())
        if is_called and "." in word and word.replace(".", "").isalpha():  # console.log(), and no file of that name
            continue
        if _CODE.search(word):
            yield Identifier(CODE, label, word)
        elif _NAME.search(word):
            yield Identifier(NAME, label, word)


def _is_word(token: str) -> bool:
    word = token.strip(".,:;!?'\"()")
    return word.isalpha() and (word.islower() or word.istitle())


def _walk(data: Any, label: str, parent: str = "") -> Iterator[Identifier]:
    """`label` is the data's own key, and `parent` the key of the object that has it."""
    if isinstance(data, dict):
        for key, item in data.items():
            is_short_word = len(key) <= _LONGEST and " " not in key
            if is_short_word and not isinstance(item, str) and _CODE.search(key):  # a table of things by their ids
                yield Identifier(CODE, label, key)
                yield from _walk(item, label, parent)
            else:
                yield from _walk(item, key[:40].strip() if _PLAIN_KEY.fullmatch(key[:40]) else "", label)
    elif isinstance(data, list):
        for item in data:
            yield from _walk(item, label, parent)
    elif data is not None:
        text = str(data)
        longest = _LONGEST // 2 if " " in text else _LONGEST
        is_value = len(text) <= longest and text.isprintable() and _PLAIN_VALUE.fullmatch(text)
        if " " in text or not is_value:
            yield from in_text(text)
        if is_value:
            rank = _rank(label, text, isinstance(data, str))
            # Only a code shows what it is. A name or a date may be the user's or a passenger's.
            yield Identifier(rank, f"{parent}.{label}" if parent and rank != CODE else label, text)
        elif text:
            yield _unlisted(f"{parent}.{label}" if parent else label)


@lru_cache(maxsize=1024)
def _names_an_id(label: str) -> bool:
    return bool(_ID_KEY.search(label))


def _rank(label: str, text: str, is_string: bool) -> int:
    if (" " not in text and _names_an_id(label)) or label == "error":
        return CODE
    if not is_string or " " in text or _TIME.search(text):
        return FIGURE
    if _CODE.search(text):
        return CODE
    return NAME if _NAME.search(text) else WORD
