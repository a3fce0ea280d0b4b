"""Shortening logs, tables, code and prose, by choosing among their lines."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, islice

from mosaic import tuning
from mosaic.cutting import identifiers
from mosaic.values.text import character_boundary, split

_ENCODED = re.compile(r"(?:[A-Za-z0-9+/=_-]|\\n){120}|\A[A-Za-z0-9+/]{60,}={0,2}\s*\Z")
ERROR_WORDS = ("error", "exception", "traceback", "fail", "fatal", "denied", "not found", "no such", "timed out")

_LONGEST_LINE, _SHORTEST_ENCODED = 240, 60
_OUTLINE = re.compile(r"(?:\s*\d+[:\t -])?\s*(?:(?:async )?def|class|function|func|fn|interface|struct|export|#{1,4}) ")
_CLOSING_TAG = re.compile(r"</\w+>$")
_DIGITS = re.compile(r"\d+")
_FURTHER_GAP = "\n[...]\n"


class Lines:
    """A text's lines, ranked once. Long ones count as several. `focus` has the words of the task."""

    def __init__(self, text: str, focus: Sequence[str]) -> None:
        self._text, self._lines = text, list(_lines_of(text))
        scores = self._scores(focus)
        self._best = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
        self._is_one_plain_line = "\n" not in text and max(scores, default=0) <= 1
        self._worthwhile = sum([score > tuning.FILLER_WEIGHT for score in scores])

    def within(self, size: int, gap: Callable[[int, str], str]) -> str:
        """The best lines in their order. `gap` words the first gap, given the characters and identifiers left out."""
        found = identifiers.in_text(self._text)
        spared = min(int(size * tuning.IDENTIFIERS_SHARE), sum([len(identifier.value) + 2 for identifier in found]))
        chosen = self._chosen(size - spared)
        if not chosen or self._is_one_plain_line:
            head, tail = ends(self._text, size - spared)
            return head + gap(len(self._text) - len(head + tail), identifiers.listed(found, spared, head + tail)) + tail
        kept = "".join([self._lines[number] for number in chosen])
        marker = gap(len(self._text) - len(kept), identifiers.listed(found, spared, kept))
        shown, last = "", -1
        for number in (*chosen, len(self._lines)):
            if number > last + 1:
                shown, marker = shown.removesuffix("\n") + marker, _FURTHER_GAP
            shown, last = shown + "".join(self._lines[number : number + 1]), number
        return shown

    def gist(self, size: int) -> str:
        """The very best lines, as one."""
        chosen = self._chosen(size, self._worthwhile)
        lines = [self._lines[number] for number in chosen] or [ends(self._lines[self._best[0]], size)[0]]
        unrepeated = (" ".join(word for word, _ in groupby(line.split())) for line in lines)
        return " ... ".join(dict.fromkeys(filter(None, unrepeated)))

    def _chosen(self, size: int, most: int | None = None) -> list[int]:
        chosen, misses = [], 0
        for number in islice(self._best, most):
            if (length := len(self._lines[number])) <= size:
                size -= length
                chosen.append(number)
            elif (misses := misses + 1) > tuning.SKIPPED_LINES:
                break
        return sorted(chosen)

    def _scores(self, focus: Sequence[str]) -> list[float]:
        """Nearness to either end, lowered for filler, and raised for an outline, an error or a word of the task."""
        lines, last, head = self._lines, len(self._lines) - 1, tuning.SHORTENED_HEAD_SHARE
        scores, seen = [], set()
        for number, line in enumerate(lines):
            score = 1 / (1 + min(number / head, (last - number) / (1 - head)))
            if (line in seen and len(line) > tuning.SHORTEST_FILLER) or is_encoded(line) or _CLOSING_TAG.match(line):
                score *= tuning.FILLER_WEIGHT
            elif _OUTLINE.match(line):
                score += tuning.OUTLINE_WEIGHT
            seen.add(line)
            scores.append(score)
        stops, folded = list(accumulate(map(len, lines))), self._text.replace("İ", "I").lower()
        for words, weight in ((ERROR_WORDS, tuning.ERROR_WEIGHT), (focus, tuning.FOCUS_WEIGHT)):
            for word in words:
                # Lines that differ only in their figures say one thing.
                hits = {_DIGITS.sub("", lines[n]): n for n in _lines_with(word, folded, stops)}
                for number in hits.values():
                    scores[number] += (lift := weight / len(hits) ** 2)
                    scores[min(number + 1, last)] += lift * tuning.NEXT_LINE_WEIGHT
        return scores


def is_encoded(text: str) -> bool:
    """Whether it has base64 or the like. Looking for a long word first spares most texts the slow pattern."""
    has_long_word = len(text) >= _SHORTEST_ENCODED and max(map(len, text.split()), default=0) >= _SHORTEST_ENCODED
    return has_long_word and bool(_ENCODED.search(text))


def ends(text: str, size: int) -> tuple[str, str]:
    """The text's head and tail, with at most `size` characters together."""
    head = character_boundary(text, round(size * tuning.SHORTENED_HEAD_SHARE))
    tail = character_boundary(text, len(text) - int(size * (1 - tuning.SHORTENED_HEAD_SHARE)))
    return text[:head], text[tail:]


def _lines_of(text: str) -> Iterator[str]:
    for line in text.splitlines(keepends=True):
        if len(line) <= _LONGEST_LINE:
            yield line
        else:
            yield from (line[start:end] for start, end in split(line, _LONGEST_LINE * 2 // 3))


def _lines_with(word: str, text: str, stops: Sequence[int]) -> list[int]:
    """The numbers of the lines that have the word, or none if it is everywhere."""
    found: list[int] = []
    place = text.find(word)
    while place >= 0:
        found.append(min(bisect_right(stops, place), len(stops) - 1))
        if len(found) > tuning.MOST_HITS:
            return []
        place = text.find(word, stops[found[-1]])
    return found
