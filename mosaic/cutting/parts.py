"""A retrieved text as the parts that an excerpt is made of, each with the others that give it its sense."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mosaic.values.text import split

_LONGEST_PART = 500  # bytes, which follow tokens in every script
_LONGEST_BLOCK, _LONGEST_HEADING, _FULL_LINE = 900, 300, 60
_ITEM = r"[ \t]*+(?:[-*+•]|\d{1,3}[.)]) "
_BLOCK = re.compile(
    r"(?P<code>^ {0,3}(?P<fence>```|~~~).*?(?:^ {0,3}(?P=fence)[^\n]*|\Z)\n?)"
    r"|(?P<html><table\b(?=.{0,300}?<tr\b).*?(?:</table>|\Z))"
    r"|(?P<heading>^#{1,6} [^\n]*+\n+)"
    rf"|(?P<list>(?:^{_ITEM}[^\n]*+\n*+(?:(?!{_ITEM}| {{0,3}}(?:```|~~~))[ \t][^\n]*+\n*+)*+){{2,}})"
    r"|(?P<table>(?:^[^\n|\t]*+[|\t][^\n]*+\n?){3,})",
    re.M | re.S,
)
_ROWS = {
    "html": re.compile(r".+?(?:</tr>|\Z)", re.S),
    "list": re.compile(rf".+?(?:\n(?={_ITEM})|\Z)", re.S),
    "code": (_lines := re.compile(r"[^\n]*\n|[^\n]+")),
    "table": _lines,
}
_LINE = re.compile(r"[^\n]*+(?:\n(?:[ \t\r]*+\n)*+|\Z)")
_ONWARDS = r".[^.!?؟।。！？]*+"  # to the next character that may end a sentence
_SENTENCE = re.compile(rf"(?:{_ONWARDS})+?(?:(?<!\b[A-Z])(?<!\b[A-Z][a-z])[.!?؟।][\"')\]]*\s+|[。！？]\s*|\Z)", re.S)
_METADATA = re.compile(r"(?:[^\n:]{2,40}: [^\n]*+\n)++\n")
_TITLE = re.compile(r"(?! {0,3}(?:```|~~~))[^\n|]{1,100}(?<![.!?。])\n+")


class Part(NamedTuple):
    """A sentence, a row or an item of one text. It `needs` others, such as a header, and `wants` its short block."""

    text: int
    content: str
    needs: tuple[int, ...]
    paragraph: int
    wants: Sequence[int] = ()


def heading_of(text: str) -> str:
    """The metadata or the title that a text opens with, if any."""
    found = _METADATA.match(text, 0, 4 * _LONGEST_HEADING) or _TITLE.match(text, 0, _LONGEST_HEADING)
    is_heading = found and found.end() < len(text) and not _runs_on(found[0], text[found.end() :][:_FULL_LINE])
    return found[0] if found and is_heading else ""


def parts_of(texts: Sequence[str]) -> list[Part]:
    parts: list[Part] = []
    for number, text in enumerate(texts):
        _Reader(parts, number).read(text)
    return parts


class _Reader:
    """Adds one text's parts to a list."""

    def __init__(self, parts: list[Part], number: int) -> None:
        self._parts, self._number, self._paragraph = parts, number, len(parts)
        self._headings: dict[int, int] = {}
        """The part of the open heading at each level. The text's own is at 0."""

    def read(self, text: str) -> None:
        if start := len(heading := heading_of(text)):
            self._headings[0] = self._add(heading)
        for block in _BLOCK.finditer(text, start):
            lead_in = self._add_prose(text[start : block.start()])
            self._add_block(str(block.lastgroup), block[0], lead_in)
            start = block.end()
        self._add_prose(text[start:])

    def _add_prose(self, prose: str) -> tuple[int, ...]:
        """Give the last sentence, if it leads into what follows."""
        for line in _unwrapped(prose):
            for piece in (piece for sentence in _SENTENCE.findall(line) for piece in _pieces(sentence)):
                self._add(piece)
            self._paragraph = len(self._parts) if line.count("\n", len(line.rstrip())) > 1 else self._paragraph
        return (len(self._parts) - 1,) if prose.rstrip().endswith((":", "：")) else ()

    def _add_block(self, kind: str, block: str, lead_in: tuple[int, ...]) -> None:
        first = len(self._parts)
        if kind == "heading":
            level, self._paragraph = block.index(" "), first
            self._headings = {above: part for above, part in self._headings.items() if above < level}
            self._headings[level] = self._add(block)
            return
        self._paragraph = self._parts[lead_in[0]].paragraph if lead_in else self._paragraph
        rows, is_short = _ROWS[kind].findall(block), kind in ("code", "list") and len(block) <= _LONGEST_BLOCK
        pieces = [piece for row in rows for piece in _pieces(row)]
        # A row needs its table's header and the rule under it, and a line of code both fences.
        header, is_closed = (kind != "list") + (kind == "table" and "--" in rows[1]), kind in ("code", "html")
        whole = range(first, first + len(pieces))
        for piece in pieces:
            self._add(piece, (*lead_in, *whole[:header], *[whole[-1]] * is_closed), whole if is_short else ())
            self._paragraph = self._paragraph if is_short or kind == "list" else len(self._parts)
        self._paragraph = len(self._parts)

    def _add(self, content: str, needs: tuple[int, ...] = (), wants: Sequence[int] = ()) -> int:
        self._parts.append(Part(self._number, content, (*self._headings.values(), *needs), self._paragraph, wants))
        return len(self._parts) - 1


def _pieces(text: str) -> list[str]:
    size = _LONGEST_PART if text.isascii() else _LONGEST_PART * len(text) // len(text.encode(errors="replace"))
    return [text[start:end] for start, end in split(text, size)]


def _unwrapped(prose: str) -> Iterator[str]:
    """Its lines, of which those that were only wrapped, as a PDF's are, stay together."""
    lines, start = _LINE.findall(prose), 0
    for end in range(1, len(lines)):  # the last one is empty
        if not _runs_on(lines[end - 1], lines[end]):
            yield "".join(lines[start:end])
            start = end


def _runs_on(line: str, following: str) -> bool:
    words, opening = line.rstrip(), following.lstrip().partition(" ")[0]
    is_open = line.count("\n") == 1 and (words[-1:].isalnum() or words.endswith((",", "-", ")", "，", "、")))
    is_a_word = opening[:1].isalpha() or opening.isdigit()  # a log's line opens with a date or a bracket
    is_full = len(words.encode(errors="replace")) >= _FULL_LINE
    return is_open and is_a_word and (is_full or (opening[0].islower() and words.lstrip().count(" ") > 3))
