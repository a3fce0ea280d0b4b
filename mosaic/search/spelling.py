"""What a question's words may have been written as in the chat: joined, apart, or without a slip of the finger."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from string import ascii_lowercase

from mosaic import tuning
from mosaic.search.terms import terms

_WORD = re.compile(r"[^\W\d_]+")
_SHORTEST_PART, _LONGEST_WORD, _MOST_WORDS = 3, 24, 40


def other_spellings(question: str, language: str, is_known: Callable[[str], object]) -> set[str]:
    """Known terms such as "icecream" for "ice cream", the reverse, and "Tennessee" for "Tennesee"."""
    words = _WORD.findall(question)[:_MOST_WORDS]
    stems = {word: its[0] for word in words if len(its := terms(word, language)) == 1}
    joined = " ".join([first + second for first, second in pairwise(words) if first in stems and second in stems])
    found = set(filter(is_known, terms(joined, language)))
    is_long = range(tuning.SHORTEST_MISSPELT, _LONGEST_WORD).__contains__
    unknown = (word for word, stem in stems.items() if is_long(len(stem)) and not is_known(stem))
    for word in islice(unknown, tuning.MISSPELT_WORDS):
        cuts = range(_SHORTEST_PART, len(word) - _SHORTEST_PART + 1)
        halves = (terms(f"{word[:cut]} {word[cut:]}", language) for cut in cuts)
        pair = next((pair for pair in halves if len(pair) == 2 and all(map(is_known, pair))), None)
        found.update(pair or filter(is_known, _slips(stems[word])))
    return found


def _slips(stem: str) -> Iterator[str]:
    """With one letter more, fewer or moved. People seldom get the first wrong, and a changed one makes another word."""
    letters = ascii_lowercase if stem.isascii() else set(stem)
    for cut in range(1, len(stem)):
        head, tail = stem[:cut], stem[cut:]
        yield from (head + tail[1:], head + tail[1::-1] + tail[2:])
        yield from [head + letter + tail for letter in letters]
