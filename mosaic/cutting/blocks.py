"""A text as headings, paragraphs, list items, tables and code, whether it is Markdown, reStructuredText, HTML or plain.

Chunks and tool results name no format, mix several, and begin or end anywhere. So this reads what the formats share.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from mosaic.cutting.sentences import MARKER, last_mark, paragraphs
from mosaic.cutting.tables import tables

PLAIN_HEADING = 99
"""The level of a title that has no markup."""

_AFTER_BLANK = r"(?:\A|(?<=\n\n)|(?<=\n\r\n))"
_MARKUP = re.compile(
    r"^(?:(?P<hashes>(?:\#{1,6}(?:[ \t][^\n]*+)?(?:\n|\Z))++)"
    r"|(?P<comment>[ \t]*+<!--.*?(?:-->|\Z))"
    r"|(?P<code>[ \t]*+(?P<fence>```++|~~~++)[^\n`]*+\n.*?(?:^[ \t]*+(?P=fence)[^\n]*+|\Z))"
    rf"|{_AFTER_BLANK}(?:(?P<front>(?P<title>---\r?\n\w++:[^\n]*+\n)(?:[^\n]*+\n){{0,40}}?---(?=\s))"
    r"|(?P<underlined>(?:[=\-~^*#]{3,}+\r?\n)?[^\n|]{1,150}+\n(?P<rule>[=\-~^\"'*+#])(?P=rule){2,}+[ \t\r]*+$)))",
    re.MULTILINE | re.DOTALL,
)
_HAS_HTML = re.compile(r"</(?:p|li|tr|h[1-6]|div)>", re.IGNORECASE)
_HTML_BLOCK = re.compile(
    r"<(?:(?P<table>table\b(?=.{0,1000}?<tr\b).*?(?:</table>|\Z))"
    r"|(?P<code>(?P<tag>pre|script|style)\b.*?(?:</(?P=tag)>|\Z))"
    r"|(?P<heading>h(?P<level>[1-6])\b.{0,600}?</h(?P=level)>))",
    re.DOTALL | re.IGNORECASE,
)
_HTML_ROW = re.compile(r".+?(?:</tr>\s*+|\Z)", re.DOTALL | re.IGNORECASE)
_HTML_OPENING = re.compile(r"(?:<(?:p|li|ul|ol|dl|dt|dd|div|section|blockquote)\b[^<>]{0,400}+>\s*+)++", re.IGNORECASE)
_HTML_LIST_TAG = re.compile(r"<(/?)[uo]l\b", re.IGNORECASE)
_HTML_ITEM = re.compile(r"<li\b", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]{0,400}+>")
_METADATA = re.compile(r"([^\n:]{2,40}: )[^\n]{0,300}+\n(?:[^\n:]{2,40}: [^\n]{0,300}+\n){0,20}+\r?\n")
_OPENING = re.compile(rf"(?:[ \t\r]*+\n)*+(?P<indent>[ \t]*+)(?P<marker>{MARKER})?")
_RST_COMMENT = re.compile(r"\s*+\.\. (?![\w-]++::)")
_BLANK_LINES = re.compile(r"(?:[ \t\r]*+\n)*+")
_LONGEST_TITLE = 80


@dataclass(slots=True)
class Block:
    """A stretch of a text, with the blank lines after it."""

    kind: Literal["heading", "paragraph", "table", "code", "comment"]
    start: int
    end: int
    level: int = 0
    """A heading's level, or a paragraph's indent."""
    marker: str = ""
    """The bullet, number or letter of a paragraph that is a list's item."""
    rows: Sequence[tuple[int, int]] = ()
    """A table's rows, its header first."""


def read_blocks(text: str) -> list[Block]:
    """The blocks of a text, which together cover it."""
    blocks = list(_Reader(text).blocks())
    for block, following in pairwise(blocks):
        block.end = following.start
    if blocks:
        blocks[0].start = 0
        blocks[-1].end = len(text)
    elif text:
        blocks.append(Block("comment", 0, len(text)))
    _find_plain_headings(text, blocks)
    return blocks


def metadata_of(text: str) -> str:
    """The lines of "key: value" that a text opens with, as LlamaIndex puts them before a node's own text."""
    found = _METADATA.match(text)
    if not found or found.end() == len(text) or last_mark(found[0]) == ".":
        return ""
    return found[0]


def visible(markup: str) -> str:
    """The text without its HTML tags and its outer white space."""
    if "<" in markup:
        markup = _TAG.sub("", markup)
    return markup.strip()


class _Reader:
    """Finds the blocks that markup delimits, and then the paragraphs between them."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._is_html = "</" in text and bool(_HAS_HTML.search(text))
        self._list_depth = 0
        self._underlines: list[str] = []  # reStructuredText ranks its headings in the order that their rules appear

    def blocks(self) -> Iterator[Block]:
        text = self._text
        start = len(metadata_of(text))
        if start:
            yield Block("heading", 0, start)
        for found in _MARKUP.finditer(text, start):
            if marked := self._marked(found):
                yield from self._between(start, found.start())
                yield from marked
                start = self._after_blank_lines(found.end())
        yield from self._between(start, len(text))

    def _marked(self, found: re.Match[str]) -> list[Block]:
        start, end = found.span()
        if found["hashes"]:
            return _hash_headings(found[0], start)
        if found["front"]:
            return [Block("heading", start, found.end("title")), Block("comment", found.end("title"), end)]
        if found["underlined"]:
            if found["rule"] not in self._underlines:
                self._underlines.append(found["rule"])
            return [Block("heading", start, end, 1 + self._underlines.index(found["rule"]))]
        return [Block("code" if found["code"] else "comment", start, end)]

    def _between(self, start: int, end: int) -> Iterator[Block]:
        for found in _HTML_BLOCK.finditer(self._text, start, end) if self._is_html else ():
            yield from self._tables_and_paragraphs(start, found.start())
            if found["table"]:
                rows = [row.span() for row in _HTML_ROW.finditer(self._text, *found.span())]
                yield Block("table", *found.span(), rows=rows)
            elif found["heading"]:
                yield Block("heading", *found.span(), int(found["level"]))
            else:
                yield Block("code", *found.span())
            start = self._after_blank_lines(found.end())
        yield from self._tables_and_paragraphs(start, end)

    def _tables_and_paragraphs(self, start: int, end: int) -> Iterator[Block]:
        for rows in tables(self._text, start, end):
            yield from self._paragraphs(start, rows[0][0])
            yield Block("table", rows[0][0], rows[-1][1], rows=rows)
            start = self._after_blank_lines(rows[-1][1])
        yield from self._paragraphs(start, end)

    def _paragraphs(self, start: int, end: int) -> Iterator[Block]:
        for tags in _HTML_OPENING.finditer(self._text, start, end) if self._is_html else ():
            yield from self._plain_paragraphs(start, tags.start())
            start = tags.start()
        yield from self._plain_paragraphs(start, end)

    def _plain_paragraphs(self, start: int, end: int) -> Iterator[Block]:
        text = self._text
        for first, last in paragraphs(text, start, end):
            if not text[first:last].isspace():
                yield self._paragraph(first, last)

    def _paragraph(self, start: int, end: int) -> Block:
        text = self._text
        opening = _OPENING.match(text, start, end)
        assert opening is not None
        block = Block("paragraph", start, end, len(opening["indent"].expandtabs()), opening["marker"] or "")
        if _RST_COMMENT.match(text, start, end):
            block.kind = "comment"
        if self._is_html:
            self._read_tags(block)
        return block

    def _read_tags(self, block: Block) -> None:
        """Let an HTML paragraph's lists stand for its indent."""
        text = self._text
        tags = _HTML_OPENING.match(text, block.start, block.end)
        words_start = tags.end() if tags else block.start
        self._count_lists(block.start, words_start)
        if tags:
            block.level = self._list_depth
            block.marker = "-" if _HTML_ITEM.search(tags[0]) else ""
        self._count_lists(words_start, block.end)
        if not visible(text[block.start : block.end]):
            block.kind = "comment"

    def _count_lists(self, start: int, end: int) -> None:
        for is_closing in _HTML_LIST_TAG.findall(self._text, start, end):
            self._list_depth = max(self._list_depth + (-1 if is_closing else 1), 0)

    def _after_blank_lines(self, place: int) -> int:
        blank = _BLANK_LINES.match(self._text, place)
        return blank.end() if blank else place


def _hash_headings(lines: str, start: int) -> list[Block]:
    """Markdown's headings. Two lines in a row of one level are none, but a comment in a program."""
    headings: list[Block] = []
    for line in lines.removesuffix("\n").split("\n"):
        level = len(line) - len(line.lstrip("#"))
        if headings and headings[-1].level == level:
            return []
        headings.append(Block("heading", start, start + len(line), level))
        start += len(line) + 1
    return headings


def _find_plain_headings(text: str, blocks: list[Block]) -> None:
    """Make a heading of each short line that stands alone with no punctuation at its end, such as "Article 5"."""
    before = None
    for block, following in pairwise(blocks):
        if block.kind == "paragraph" and block.end - block.start < 4 * _LONGEST_TITLE:
            is_listed = block.marker and (following.marker or (before and before.marker))
            is_led_into = before and last_mark(visible(text[before.start : before.end])) in (":", ",")
            runs_on = following.marker and _words_of_item(text, following)[:1].islower()
            if not (is_listed or is_led_into or runs_on or block.level) and _is_title(
                visible(text[block.start : block.end])
            ):
                block.kind = "heading"
                block.level = PLAIN_HEADING
                block.marker = ""
        before = block


def _words_of_item(text: str, item: Block) -> str:
    return visible(text[item.start : min(item.end, item.start + 200)]).removeprefix(item.marker).lstrip()


def _is_title(line: str) -> bool:
    if len(line) > _LONGEST_TITLE or "\n" in line or line[:1].islower() or "=" in line:
        return False
    return last_mark(line).isalnum()
