"""Seeing through the line numbers that many tools put before each line of a file."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable

_NUMBER = re.compile(r"^ *+(\d{1,7})(?:\t|→|: ?|\| ?|$)", re.MULTILINE)
_JUDGED_CHARACTERS = 2000


def without_line_numbers(text: str) -> tuple[str, Callable[[int], int]]:
    """The text without its line numbers, if it has any, and a function from a place in that to the place in `text`."""
    if not _has_line_numbers(text):
        return text, _unmoved
    places: list[int] = []
    removed = [0]
    for number in _NUMBER.finditer(text):
        places.append(number.start() - removed[-1])
        removed.append(removed[-1] + len(number[0]))
    plain = _NUMBER.sub("", text)

    def original_place(place: int) -> int:
        if place == len(plain):
            return len(text)
        return place + removed[bisect_left(places, place)]

    return plain, original_place


def _unmoved(place: int) -> int:
    return place


def _has_line_numbers(text: str) -> bool:
    """Whether the second, third and fourth lines count up. The first may be the tool's own."""
    opening = text[:_JUDGED_CHARACTERS].split("\n", 4)
    if len(opening) < 4 or not (second := _NUMBER.match(opening[1])):
        return False
    if "\t" in opening[0] and not _NUMBER.match(opening[0]):  # a table's header, above a column of ids
        return False
    following = [_NUMBER.match(line) for line in opening[2:4]]
    first = int(second[1])
    return [found and int(found[1]) for found in following] == [first + 1, first + 2]
