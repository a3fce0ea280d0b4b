"""What a question's words may have been written as in the chat: joined, apart, or without a slip of the finger."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from string import ascii_lowercase

from mosaic.search.terms import terms

MISSPELT_WORDS, SHORTEST_MISSPELT = 2, 6  # of the words that the chat lacks; a slip in a shorter one is a new word

_WORD = re.compile(r"[^\W\d_]+")
_SHORTEST_PART = 3
_LONGEST_WORD = 24
_MOST_WORDS = 40


def other_spellings(question: str, language: str, is_known: Callable[[str], object]) -> set[str]:
    """Known terms such as "icecream" for "ice cream", the reverse, and "Tennessee" for "Tennesee"."""
    words = _WORD.findall(question)[:_MOST_WORDS]
    stems = {}
    for word in words:
        word_terms = terms(word, language)
        if len(word_terms) == 1:
            stems[word] = word_terms[0]

    joined = " ".join([first + second for first, second in pairwise(words) if first in stems and second in stems])
    found = set(filter(is_known, terms(joined, language)))

    lengths = range(SHORTEST_MISSPELT, _LONGEST_WORD)
    unknown = (word for word, stem in stems.items() if len(stem) in lengths and not is_known(stem))
    for word in islice(unknown, MISSPELT_WORDS):
        if halves := _known_halves(word, language, is_known):
            found.update(halves)
        else:
            found.update(filter(is_known, _misspellings(stems[word])))
    return found


def _known_halves(word: str, language: str, is_known: Callable[[str], object]) -> list[str]:
    """The two known terms into which the word can be cut, or none."""
    for cut in range(_SHORTEST_PART, len(word) - _SHORTEST_PART + 1):
        halves = terms(f"{word[:cut]} {word[cut:]}", language)
        if len(halves) == 2 and all(map(is_known, halves)):
            return halves
    return []


def _misspellings(stem: str) -> Iterator[str]:
    """The stem with one letter dropped, swapped with the next, or added.

    The first letter stays, since people seldom get it wrong. No letter is replaced, since that makes another word.
    """
    letters = ascii_lowercase if stem.isascii() else set(stem)
    for cut in range(1, len(stem)):
        head, tail = stem[:cut], stem[cut:]
        yield head + tail[1:]
        yield head + tail[1:2] + tail[0] + tail[2:]
        yield from [head + letter + tail for letter in letters]
