"""Which parts of a tool's output stand out: its ends, its errors, and rare words of the task."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from mosaic import tuning
from mosaic.cutting.outline import Outline
from mosaic.cutting.relevance import NEIGHBOUR_WEIGHT, Focus

FOCUS_WORDS = 48  # words of the task that are looked for in each result
FOCUS_WEIGHT = 3.0  # for the one line with a word of the task; the first and the last line have 1
ERROR_WEIGHT = 2.0  # for the one line with a word of ERROR_WORDS
SHORTEST_FILLER = 12  # shorter lines, such as a closing brace, repeat for a reason

ERROR_WORDS = ("error", "exception", "traceback", "fail", "fatal", "denied", "not found", "no such", "timed out")

_ENCODED = re.compile(r"(?:[A-Za-z0-9+/=_-]|\\n){120}|\A[A-Za-z0-9+/]{60,}={0,2}\s*\Z")
_SHORTEST_ENCODED = 60
_CLOSING_TAG = re.compile(r"</\w+>$")
_DIGITS = re.compile(r"\d+")
_TASK_CHARACTERS = 6000


def by_position(outline: Outline) -> list[float]:
    """1 for the first and the last part, and less the further a part is from both. The head counts for more."""
    last = len(outline.parts) - 1
    head = tuning.SHORTENED_HEAD_SHARE
    return [1 / (1 + min(number / head, (last - number) / (1 - head))) for number in range(last + 1)]


def by_form(outline: Outline) -> list[float]:
    """Nearness to either end, lowered for encoded data, closing tags and repeated lines."""
    scores = by_position(outline)
    seen = set()
    for number in range(len(scores)):
        line = outline.content(number)
        is_repeat = line in seen and len(line) > SHORTEST_FILLER
        if is_repeat or is_encoded(line) or _CLOSING_TAG.match(line):
            scores[number] *= tuning.FILLER_WEIGHT
        seen.add(line)
    return scores


def by_words(outline: Outline, task_words: Sequence[str]) -> dict[int, float]:
    """What the parts with an error or a word of the task gain, and the parts after them. A rarer word gives more."""
    ends = [part.end for part in outline.parts]
    folded = outline.text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    gains: dict[int, float] = {}

    def add(numbers: list[int], weight: float) -> None:
        for number in numbers:
            gain = weight / len(numbers) ** 2
            following = min(number + 1, len(ends) - 1)
            gains[number] = gains.get(number, 0) + gain
            gains[following] = gains.get(following, 0) + gain * NEIGHBOUR_WEIGHT

    for word in ERROR_WORDS:
        add(_distinct(outline, _parts_with(word, folded, ends)), ERROR_WEIGHT)
    for word in task_words:
        found = _parts_with(word, folded, ends)
        add(found if word.isdigit() else _distinct(outline, found), FOCUS_WEIGHT)
    return gains


@lru_cache(maxsize=16)
def words_of(focus: Focus | None) -> tuple[str, ...]:
    """The stems of a task's longest words, to be looked for inside lines."""
    if focus is None:
        return ()
    terms = focus.terms_of(focus.question[:_TASK_CHARACTERS])
    stems = {term for term in terms if len(term) > (2 if term.isascii() else 1)}
    return tuple(sorted(stems, key=lambda stem: (-len(stem), stem))[:FOCUS_WORDS])


def is_encoded(text: str) -> bool:
    """Whether the text has base64 or the like. Looking for a long word first spares most texts the slow pattern."""
    has_long_word = len(text) >= _SHORTEST_ENCODED and max(map(len, text.split()), default=0) >= _SHORTEST_ENCODED
    return has_long_word and bool(_ENCODED.search(text))


def _distinct(outline: Outline, numbers: list[int]) -> list[int]:
    """The last of each set of lines that differ only in their figures, and so say one thing."""
    return list({_DIGITS.sub("", outline.content(number)): number for number in numbers}.values())


def _parts_with(word: str, text: str, ends: Sequence[int]) -> list[int]:
    """The numbers of the parts that have the word, or none if it is everywhere."""
    found: list[int] = []
    place = text.find(word)
    while place >= 0:
        end = place + len(word)
        if word.isdigit() and (text[place - 1 : place].isdigit() or text[end : end + 1].isdigit()):  # another number
            place = text.find(word, end)
            continue
        found.append(min(bisect_right(ends, place), len(ends) - 1))
        if len(found) > tuning.MOST_HITS:
            return []
        place = text.find(word, ends[found[-1]])
    return found
