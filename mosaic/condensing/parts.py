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
    r"|(?P<html><table\b.*?(?:</table>|\Z))"
    r"|(?P<heading>^#{1,6} [^\n]*+\n+)"
    rf"|(?P<list>(?:^{_ITEM}[^\n]*+\n*+(?:(?!{_ITEM})[ \t][^\n]*+\n*+)*+){{2,}})"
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
_METADATA = re.compile(r"(?:[^\n:]{1,40}: [^\n]*+\n)++\n")
_TITLE = re.compile(r"(?! {0,3}(?:```|~~~))[^\n|]{1,100}(?<![.!?。])\n+")


class Part(NamedTuple):
    """A sentence, a row or a block of one text. It is shown only with the parts that it `needs`, such as a header."""

    text: int
    content: str
    needs: tuple[int, ...]
    paragraph: int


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
            for sentence in _SENTENCE.findall(line):
                self._add_in_pieces(sentence)
            self._paragraph = len(self._parts) if line.count("\n", len(line.rstrip())) > 1 else self._paragraph
        return (len(self._parts) - 1,) if prose.rstrip().endswith((":", "：")) else ()

    def _add_block(self, kind: str, block: str, lead_in: tuple[int, ...]) -> None:
        if kind == "heading":
            level, self._paragraph = block.index(" "), len(self._parts)
            self._headings = {above: part for above, part in self._headings.items() if above < level}
            self._headings[level] = self._add(block)
            return
        self._paragraph = self._parts[lead_in[0]].paragraph if lead_in else self._paragraph
        if kind in ("code", "list") and len(block) <= _LONGEST_BLOCK:
            self._add(block, lead_in)
        elif kind == "list":
            for item in _ROWS[kind].findall(block):
                self._add_in_pieces(item, lead_in)
        else:  # a row needs its table's header and the rule under it, and a line of code both fences
            rows, first = _ROWS[kind].findall(block), len(self._parts)
            has_rule, is_closed = kind == "table" and "--" in rows[1], kind != "table"
            frame = (*lead_in, *range(first, first + 1 + has_rule), *[first + len(rows) - 1] * is_closed)
            for row in rows:
                self._paragraph = self._add(row, frame) + 1
        self._paragraph = len(self._parts)

    def _add_in_pieces(self, text: str, needs: tuple[int, ...] = ()) -> None:
        size = _LONGEST_PART if text.isascii() else _LONGEST_PART * len(text) // len(text.encode(errors="replace"))
        for start, end in split(text, size):
            self._add(text[start:end], needs)

    def _add(self, content: str, needs: tuple[int, ...] = ()) -> int:
        self._parts.append(Part(self._number, content, (*self._headings.values(), *needs), self._paragraph))
        return len(self._parts) - 1


def _unwrapped(prose: str) -> Iterator[str]:
    """Its lines, of which those that were only wrapped, as a PDF's are, stay together."""
    lines, start = _LINE.findall(prose), 0
    for end in range(1, len(lines)):  # the last one is empty
        if not _runs_on(lines[end - 1], lines[end]):
            yield "".join(lines[start:end])
            start = end


def _runs_on(line: str, following: str) -> bool:
    words, opening = line.rstrip(), following.lstrip()[:1]
    is_open = line.count("\n") == 1 and (words[-1:].isalnum() or words.endswith((",", "-", ")", "，", "、")))
    is_full = len(words.encode(errors="replace")) >= _FULL_LINE
    return is_open and opening.isalnum() and (is_full or (opening.islower() and words.count(" ") > 3))
