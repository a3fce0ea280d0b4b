"""Where a text may be cut: between sentences of prose, and between the lines of anything else.

No language is assumed. A boundary that might be inside a sentence is passed over, so a span may hold two sentences,
but never half of one. The segmenters sentencex, pySBD, ICU and BlingFire each split some wrapped lines, ordinals or
abbreviations, and none tells prose from a log.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mosaic.cutting.line_numbers import without_line_numbers
from mosaic.values.text import split

# A list item's bullet, number or letter: "-", "1.", "2.3", "(1a)", "b)", "(iv)".
MARKER = (
    r"(?:[-*+•◦▪–](?=[ \t])|\d{1,3}(?:\.\d{1,3})*[.)](?=[ \t])|\d{1,3}(?:\.\d{1,2})+(?=[ \t]+[A-Z])"
    r"|\((?:\d{1,3}[a-z]?|[A-Za-z]{1,2}|[ivx]{3,5})\)(?=\s)|(?:[a-z]{1,2}|[ivx]{3,5})\)(?=[ \t])"
    r"|(?:[a-z]|[ivx]{2,4})\.(?=[ \t]+[^\s.]{2})|（\w{1,3}）|[一二三四五六七八九十]{1,3}、)"
)

_OTHER_STOPS = "。！？।॥؟۔։።။។"  # no script uses these for abbreviations
_CLOSERS = "\"')]”’“»」』）*_"
_STOP = re.compile(
    rf"[.!?{_OTHER_STOPS}](?:[{re.escape(_CLOSERS)}]|\[\d{{1,3}}\]|</\w{{1,9}}>){{0,6}}+(?:\s++|(?<![!-~’”“»]))"
)
_FINAL_MARKS = tuple(".!?:;,：；，、" + _OTHER_STOPS)
_NEXT_WORD = re.compile(r"[\W_]{0,12}+(\w*)")
_BRACKETS = {"(": ")", "[": "]", "“": "”", "«": "»", "「": "」", "（": "）"}
_BREAK = re.compile(rf"\n(?:(?P<blank>(?:[ \t\r]*+\n)++)|(?=[ \t]*+{MARKER}))")
_ITEM = re.compile(rf"[ \t]*+{MARKER}")
_LINE = re.compile(r"[^\n]*+\n\s*\n|[^\n]*+\n|[^\n]++")
_COMMENT_MARKS = " \t#>/*"
_NOT_A_WORD = re.compile(r"[\d_={}<>/\\|$&@+\[\]]|\w[.(]\w")
_LETTER = re.compile(r"[^\W\d_]")
_COUNTER = re.compile(r"\w+")
_DIGITS = re.compile(r"\d+")

_LONGEST_SENTENCE = 4000  # characters; contracts come close
_LONGEST_UNFINISHED = 600  # of words that no punctuation ends
_LONGEST_ITEM = 1000  # within which a list shows its second item
_LONGEST_LINE, _LINE_PIECE = 240, 160  # a longer line that is no prose is cut into pieces
_LONGEST_ASIDE = 600  # a bracket or a quotation that has not closed by then never will
_EVIDENCE_REACH = 3000  # how far to each side a word is looked for
_FEW_LINES = 4  # too few to show a pattern


class Span(NamedTuple):
    """A sentence, or a line of something that is not prose, with the white space after it."""

    start: int
    end: int
    is_prose: bool


def sentences(text: str) -> list[tuple[int, int]]:
    """The start and end of each sentence, list item, or line of a log or of code. Together they cover the text."""
    plain, original_place = without_line_numbers(text)
    found = []
    for start, end in paragraphs(plain, 0, len(plain)):
        for span in spans(plain, start, end):
            found.append((original_place(span.start), original_place(span.end)))
    return found


def paragraphs(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The start and end of each paragraph or list item between two places of a text."""
    for found in _BREAK.finditer(text, start, end):
        if found.end() < end and _ends_a_paragraph(text, start, found, end):
            yield start, found.end()
            start = found.end()
    if start < end:
        yield start, end


def spans(text: str, start: int, end: int) -> Iterator[Span]:
    """The sentences of one paragraph of a text, or its lines where it is not prose."""
    for stop in _STOP.finditer(text, start, end):
        if stop.end() < end and _ends_a_sentence(text, start, stop):
            yield from _sentence_or_lines(text, start, stop.end())
            start = stop.end()
    yield from _sentence_or_lines(text, start, end)


def lines(text: str, start: int, end: int, longest: int = _LONGEST_LINE) -> Iterator[Span]:
    """The lines between two places of a text. One of more than `longest` characters is given in pieces."""
    for line in _LINE.finditer(text, start, end):
        first, last = line.span()
        if last - first <= longest:
            yield Span(first, last, False)
        else:
            for piece_start, piece_end in split(line[0], _LINE_PIECE):
                yield Span(first + piece_start, first + piece_end, False)


def last_mark(text: str) -> str:
    """The character that a text ends with, inside any closing quotation marks, brackets or emphasis."""
    return text.rstrip().rstrip(_CLOSERS)[-1:]


def _ends_a_paragraph(text: str, start: int, found: re.Match[str], end: int) -> bool:
    """Whether the paragraph that begins at `start` ends at these blank lines, or before this list marker."""
    words = text[max(start, found.start() - 40) : found.start()].split()
    if not words:
        return found.start() - start > 40
    last = words[-1]
    is_unfinished = last[-1].isalpha() or last[-1] == ","
    style = _style_of_item(text, found.end(), end)
    if found["blank"]:  # text from a PDF has blank lines inside its sentences
        runs_on = is_unfinished and not style and text[found.end()].islower()
        return not runs_on or bool(_style_of_item(text, start, end))
    may_run_on = is_unfinished or (last[-1] == "." and _may_be_abbreviation(last[:-1]))
    if not may_run_on or style == _style_of_item(text, start, end):
        return True
    # A wrapped line may happen to begin with a dash or an ordinal, but a list has a second item.
    later = _BREAK.finditer(text, found.end(), min(end, found.end() + _LONGEST_ITEM))
    return any(_style_of_item(text, other.end(), end) == style for other in later)


def _style_of_item(text: str, start: int, end: int) -> str:
    """The indent and marker of the list item at `start`, the same for all of its list. Empty if there is none."""
    item = _ITEM.match(text, start, end)
    return _COUNTER.sub("0", item[0]) if item else ""


def _ends_a_sentence(text: str, start: int, stop: re.Match[str]) -> bool:
    """Whether the sentence that begins at `start` surely ends with this full stop, question or exclamation mark."""
    sentence = text[max(start, stop.start() - _LONGEST_ASIDE) : stop.end()]
    if stop.start() - start < _LONGEST_ASIDE and _is_inside_an_aside(sentence):
        return False
    mark = stop[0][0]
    if mark in _OTHER_STOPS:
        return True
    following = _NEXT_WORD.match(text, stop.end())
    next_word = following[1] if following else ""
    before = text[max(start, stop.start() - 24) : stop.start()].split()
    word = before[-1].lstrip("\"'([“‘«*_") if before else ""
    if next_word[:1].islower() and not sentence.islower():  # some people use no capitals at all
        return mark == "." and "\n" in stop[0] and _is_shown_to_end(text, stop.start(), word, next_word)
    if next_word[:1].isdigit():  # as in "approx. 20"
        return False
    if mark != ".":
        return True
    return not _may_be_abbreviation(word) or _is_shown_to_end(text, stop.start(), word, next_word)


def _is_inside_an_aside(sentence: str) -> bool:
    if sentence.count('"') % 2:
        return True
    if sentence.isascii():
        return sentence.rfind("(") > sentence.rfind(")") or sentence.rfind("[") > sentence.rfind("]")
    return any(sentence.rfind(opening) > sentence.rfind(closing) for opening, closing in _BRACKETS.items())


def _may_be_abbreviation(word: str) -> bool:
    """Whether a full stop after the word may mark an abbreviation, an ordinal or an ellipsis."""
    if not word or word.endswith((".", "\\")):
        return True
    if word[-1] in _CLOSERS or word[-1] in "`%>":
        return False
    if word.isdigit():
        return len(word) < 4  # a longer number is a year or an amount
    if word.islower() and "." not in word:
        return len(word) <= 4
    return len(word) <= (8 if "." in word else 5)


def _is_shown_to_end(text: str, place: int, word: str, next_word: str) -> bool:
    """Whether the text around a doubtful full stop shows that it ends a sentence.

    It does if the word before it also stands without a stop, or if the word after it is a short one, such as "The",
    that also stands without a capital.
    """
    first = max(place - _EVIDENCE_REACH, 0)
    last = place + _EVIDENCE_REACH
    shortest = 2 if word.islower() else 4  # people write both "Mrs" and "Mrs."
    if len(word) >= shortest and word.isalpha() and text.find(f" {word} ", first, last) >= 0:
        return True
    if "." in word or len(word) < 2 or not (next_word.istitle() and len(next_word) <= 4):
        return False
    return text.find(f" {next_word.lower()} ", first, last) >= 0


def _sentence_or_lines(text: str, start: int, end: int) -> Iterator[Span]:
    """A stretch with no sentence's end inside it: whole if it is prose, and else line by line."""
    if end - start <= _LONGEST_SENTENCE and _is_prose(text[start:end]):
        yield Span(start, end, True)
        return
    # A log or a program may end in a wrapped sentence, such as a comment.
    sentence_start = end
    ending = text[max(start, end - _LONGEST_SENTENCE) : end]
    if last_mark(ending).endswith(_FINAL_MARKS):
        for line in reversed(ending.splitlines(keepends=True)[1:]):
            if line.strip() and _share_of_words(line) < 0.7:
                break
            sentence_start -= len(line)
        if not _is_prose(text[sentence_start:end]):
            sentence_start = end
    yield from lines(text, start, sentence_start)
    if sentence_start < end:
        yield Span(sentence_start, end, True)


def _is_prose(stretch: str) -> bool:
    """Whether a stretch with no sentence's end inside it may be one sentence."""
    stretch = stretch.strip()
    mark = last_mark(stretch)
    is_finished = mark.endswith(_FINAL_MARKS)
    if not _LETTER.search(stretch) or (not is_finished and len(stretch) > _LONGEST_UNFINISHED):
        return False
    is_one_line = "\n" not in stretch
    if is_one_line and is_finished and mark not in ",;:" and stretch.count(" ") * 40 > len(stretch):
        return True
    if _share_of_words(stretch) < (0.5 if is_finished else 0.7):
        return False
    if is_one_line:
        return True
    rows = [row for line in stretch.split("\n") if (row := line.strip().lstrip(_COMMENT_MARKS))]
    if len(rows) <= _FEW_LINES:
        return True
    return _are_wrapped(rows, is_finished)


def _are_wrapped(rows: list[str], is_finished: bool) -> bool:
    """Whether lines of words are one sentence. A log's lines open alike, or with capitals and at ragged lengths."""
    openings = {_DIGITS.sub("0", row.split(None, 1)[0]) for row in rows}
    if len(openings) * 3 <= len(rows):
        return False
    if not is_finished and all(row.isascii() and " " not in row for row in rows):  # a list of names
        return False
    running_on = sum([row[0].isalpha() and not row[0].isupper() for row in rows[1:]])
    if running_on * 4 >= len(rows) - 1:
        return True
    widths = [len(row) for row in rows[1:-1]]
    return min(widths) >= 0.6 * max(widths)


def _share_of_words(stretch: str) -> float:
    """The share of a stretch's words that are no figures, paths or code."""
    words = [word for word in stretch.split() if word.strip(_COMMENT_MARKS)]
    others = sum([not word.isalpha() and word.isascii() and bool(_NOT_A_WORD.search(word)) for word in words])
    return 1 - others / len(words) if words else 0
