"""A text as the parts that a cut keeps or leaves out, each with the others that give it its sense."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from mosaic.cutting.blocks import PLAIN_HEADING, Block, read_blocks, visible
from mosaic.cutting.line_numbers import without_line_numbers
from mosaic.cutting.lists import OpenLists
from mosaic.cutting.sentences import MARKER, Span, last_mark, lines, spans

# Words by which a sentence takes back part of the one before it. Whole paragraphs and sections keep most exceptions in
# any language; these hold where there is no room for those.
_OPENS_AN_EXCEPTION = re.compile(
    r"\W*(?:(?:\w{1,3}\) )?(?:but|yet|except\w*|unless|provided|note|warning|caution|important|aber"
    r"|doch|mais|pero|но)\b|但|然而|ただし|しかし|다만|그러나)"
)
_IN_AN_EXCEPTION = re.compile(
    r"\W(?:however|nevertheless|notwithstanding|not appl|jedoch|allerdings|abweichend|g[ie]lte?n? nicht|echter"
    r"|toutefois|cependant|néanmoins|ne s.appliquen?t? pas|sin embargo|no obstante|no se aplica|tuttavia|non si applica"
    r"|contudo|no entanto|não se aplica|однако|не применя|не распростран)"
)
_EXCEPTION_REACH = 100  # characters from a sentence's start
_INLINE_ITEM = re.compile(rf"\s*+{MARKER}")
_GLUED_TITLE = re.compile(r"[^\n]{0,60}\w\r?\n[ \t]*+[A-Z]")
_COLUMNS = re.compile(r"\S {2,}+\S[^\n]*?\S {2,}+\S")
_INDENT = re.compile(r"[ \t]*+")
_LEADS_ON = (":", "：", ",", "，", ";", "；")
_LONGEST_ROW = 3000  # a table's row stays in one piece up to here
_DEEPEST_INDENTS = 8
_FEW_NEEDS = 16  # of a lead-in; only a block of code that must be whole has more


@dataclass(slots=True)
class Part:
    """A sentence, a heading, a table's row or a line. It is never sent without the parts that it `needs`."""

    start: int
    end: int
    is_prose: bool
    paragraph: int
    needs: tuple[int, ...]
    opens: bool = False
    """Whether it is a heading or a lead-in, which says nothing without something that it leads into."""


class Paragraph(NamedTuple):
    """The parts of one block. A `group` is a paragraph with the list, table or code that it leads into."""

    parts: range
    group: int
    section: int
    kind: str


class Outline:
    """A text's parts, which cover it in order, and its paragraphs."""

    def __init__(self, text: str) -> None:
        plain, original_place = without_line_numbers(text)
        reader = _Reader(plain)
        self.text = text
        self.parts = reader.parts
        self.paragraphs = reader.paragraphs
        self.has_headings = reader.has_headings
        if plain is not text:
            for part in self.parts:
                part.start = original_place(part.start)
                part.end = original_place(part.end)

    def content(self, number: int) -> str:
        part = self.parts[number]
        return self.text[part.start : part.end]

    def size(self, parts: range) -> int:
        """The characters of a run of parts."""
        return self.parts[parts[-1]].end - self.parts[parts[0]].start

    def with_needs(self, numbers: Iterable[int], known: set[int]) -> Iterator[int]:
        """These parts and all that they need, but for the `known` ones, whose needs are met.

        A heading or a lead-in that would have nothing under it brings the part that follows it.
        """
        waiting = list(numbers)
        seen: set[int] = set()
        bare: list[int] = []
        led_into: set[int] = set()  # the parts that a later one needs
        while waiting or bare:
            if not waiting:
                opener = bare.pop()
                if opener not in led_into and opener + 1 < len(self.parts):
                    waiting.append(opener + 1)
                continue
            number = waiting.pop()
            if number in seen or number in known:
                continue
            seen.add(number)
            part = self.parts[number]
            waiting += part.needs
            if part.opens:
                bare.append(number)
            # A list's closing clause and its lead-in need each other, and still need an item.
            earlier = (need for need in part.needs if need < number)
            led_into.update([need for need in earlier if number not in self.parts[need].needs[:_FEW_NEEDS]])
            yield number

    def keep_code_whole(self) -> None:
        """Make each fenced block of code one that is sent whole or not at all."""
        for paragraph in self.paragraphs:
            if paragraph.kind == "code":
                self.parts[paragraph.parts[0]].needs += tuple(paragraph.parts)


class _Previous(NamedTuple):
    """The latest block that was no comment."""

    parts: range
    block: Block
    leads_on: bool


class _Reader:
    """Reads a text's blocks in order, and keeps track of the headings, lists and indents that are open."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.parts: list[Part] = []
        self.paragraphs: list[Paragraph] = []
        self.has_headings = False
        self._group = 0
        self._section = 0
        self._headings: list[tuple[int, int]] = []  # the level and the part of each
        self._start_section()
        for block in read_blocks(text):
            self._read(block)

    def _start_section(self) -> None:
        self._lists = OpenLists()
        self._indents: list[tuple[int, int]] = []  # the indent and the part of each line that deeper ones belong to
        self._previous: _Previous | None = None
        self._statement: Sequence[int] = ()  # the latest prose, which an exception would be to
        self._unfinished: int | None = None  # a part that makes no sense without the next

    def _read(self, block: Block) -> None:
        first = len(self.parts)
        if block.kind == "heading":
            self._read_heading(block)
        elif block.kind == "comment":
            self._add(lines(self._text, block.start, block.end), ())
        else:
            self._read_content(block)
        self.paragraphs.append(Paragraph(range(first, len(self.parts)), self._group, self._section, block.kind))

    def _read_heading(self, block: Block) -> None:
        # Titles with no markup show their ranks only by standing one above the other.
        is_subtitle = block.level == PLAIN_HEADING and self._previous is None and len(self._headings) < 4
        while self._headings and self._headings[-1][0] >= block.level and not is_subtitle:
            self._headings.pop()
        if self._previous is not None:
            self._section += 1
            self._group += 1
        heading = self._add([Span(block.start, block.end, True)], self._heading())[0]
        self.parts[heading].opens = True
        self.has_headings = True
        self._headings.append((block.level, heading))
        self._start_section()

    def _heading(self) -> tuple[int, ...]:
        return (self._headings[-1][1],) if self._headings else ()

    def _read_content(self, block: Block) -> None:
        lead_in = self._lead_in(block)
        if self._previous and not lead_in and not (block.kind == "paragraph" and block.level):
            self._group += 1
        if self._previous and self._previous.leads_on and self._previous.parts[-1] in lead_in:
            self.parts[self._previous.parts[-1]].opens = True
        needs = (*self._heading(), *lead_in)
        leads_on = False
        if block.kind == "table":
            added = self._read_table(block, needs)
        elif block.kind == "code":
            added = self._read_code(block, needs)
        else:
            added = self._add(spans(self._text, block.start, block.end), needs)
        if self._unfinished is not None:
            self.parts[self._unfinished].needs += (added[0],)
            self._unfinished = None
        if block.kind == "paragraph":
            leads_on = self._link_paragraph(block, added)
        self._previous = _Previous(added, block, leads_on)

    def _lead_in(self, block: Block) -> tuple[int, ...]:
        """The parts that lead into a block: a list's lead-in, or a sentence that ends with a colon."""
        previous = self._previous
        if block.marker:
            if previous is None:
                return self._lists.lead_in(block, None, is_led_into=False)
            is_led_into = previous.leads_on and not previous.block.marker
            interrupts = not previous.block.marker and previous.block.level <= block.level
            return self._lists.lead_in(block, previous.parts[-1], is_led_into=is_led_into, interrupts=interrupts)
        if previous is None:
            return ()
        needs = (previous.parts[-1],) if previous.leads_on else ()
        if previous.block.marker and block.kind == "paragraph" and self._continues_a_list(block, previous):
            lead_in = self._lists.close(block)
            for number in lead_in:  # as in "..., unless the employer objects", which holds for every item
                self.parts[number].needs += (len(self.parts),)
            return lead_in or needs
        return needs

    def _continues_a_list(self, block: Block, item: _Previous) -> bool:
        """Whether a paragraph is the end of the sentence that the list before it is in."""
        if block.level > item.block.level:
            return False
        opening = visible(self._text[block.start : min(block.end, block.start + 200)])
        return opening.lstrip("(")[:1].islower() or last_mark(self._words(item.parts[-1])) == ","

    def _read_table(self, block: Block, needs: tuple[int, ...]) -> range:
        starts = [block.start, *(start for start, _ in block.rows[1:])]
        rows: list[Span] = []
        for start, end in zip(starts, [*starts[1:], block.end], strict=True):
            if end - start <= _LONGEST_ROW:
                rows.append(Span(start, end, False))
            else:
                rows += lines(self._text, start, end)
        added = self._add(rows, (*needs, len(self.parts)))
        if self._text.startswith("<", block.rows[0][0]):  # HTML's closing tag
            self.parts[added[0]].needs += (added[-1],)
        return added

    def _read_code(self, block: Block, needs: tuple[int, ...]) -> range:
        """Every line needs the opening fence, and that needs the closing one."""
        added = self._add(lines(self._text, block.start, block.end), (*needs, len(self.parts)))
        self.parts[added[0]].needs += (added[-1],)
        self._link_indents(added, [])
        return added

    def _link_paragraph(self, block: Block, added: range) -> bool:
        """Link a paragraph's parts to each other and to those around it. Returns whether it leads into the next."""
        self._link_indents(added, self._indents)
        self._link_sentences(block, added)
        first, last = self.parts[added[0]], self.parts[added[-1]]
        if not first.is_prose and _COLUMNS.search(self._text, first.start, first.end):  # a table aligned by spaces
            header_end = self._text.find("\n", first.start, first.start + _LONGEST_ROW)
            header = tuple(takewhile(lambda number: self.parts[number].start < header_end, added))
            for number in added:
                self.parts[number].needs += header
        is_exception = self._is_exception(added[0])
        if is_exception:
            for number in (*self._statement, *self._lists.closed_by(block)):
                self.parts[number].needs += (added[0],)
            first.needs += tuple(self._statement[-1:])
        if first.is_prose:
            self._statement = added
        mark = last_mark(self._words(added[-1]))
        is_broken_off = last.is_prose and not block.marker and (mark.isalpha() or mark == ",")
        if is_broken_off or (is_exception and mark == ":"):
            self._unfinished = added[-1]
        if mark in (":", "：") and not block.marker:
            self._lists.announce(added[-1])
        else:
            self._lists.pass_paragraph()
        return is_broken_off or (mark in _LEADS_ON and (last.is_prose or mark == ":"))

    def _link_sentences(self, block: Block, added: range) -> None:
        """Link sentences to an item's opening, a title, a lead-in or an exception inside their own paragraph."""
        opening = added[0] if block.marker else None
        lead_in = None
        for number in added:
            part = self.parts[number]
            if not part.is_prose:
                continue
            content = self._text[part.start : part.end]
            starts_a_line = self._text[part.start - 1 : part.start] in ("", "\n")
            if opening is not None:
                part.needs += (opening,)
            if lead_in is not None and (starts_a_line or _INLINE_ITEM.match(content)):
                part.needs += (lead_in,)
            if number > added[0] and self._is_exception(number):
                self.parts[number - 1].needs += (number,)
                part.needs += (number - 1,)
            if ":\n" in content or ":\r" in content or ": (" in content:
                lead_in = number
            elif number == added[0] and _GLUED_TITLE.match(content):
                opening = number

    def _link_indents(self, added: range, indents: list[tuple[int, int]]) -> None:
        """Let each line need the nearest one above it that is indented less, such as its function's or its key's."""
        text = self._text
        for number in added:
            part = self.parts[number]
            if part.is_prose and number > added[0]:
                if indents:  # what is indented next belongs to the paragraph's last sentence
                    part.needs += tuple(owner for _, owner in indents[-2:-1])
                    indents[-1] = (indents[-1][0], number)
                continue
            if part.start and text[part.start - 1] != "\n":
                continue
            found = _INDENT.match(text, part.start)
            indent = len(found[0]) if found else 0
            while indents and indents[-1][0] >= indent:
                indents.pop()
            if indents:
                part.needs += (indents[-1][1],)
            if len(indents) < _DEEPEST_INDENTS:
                indents.append((indent, number))

    def _is_exception(self, number: int) -> bool:
        part = self.parts[number]
        if not part.is_prose and not self._text.startswith(".. ", part.start):
            return False
        opening = visible(self._text[part.start : min(part.end, part.start + _EXCEPTION_REACH)])
        words = " " + " ".join(opening.lower().split())
        return bool(_OPENS_AN_EXCEPTION.match(words) or _IN_AN_EXCEPTION.search(words))

    def _words(self, number: int) -> str:
        """The end of a part, without HTML's tags."""
        part = self.parts[number]
        return visible(self._text[max(part.start, part.end - 200) : part.end])

    def _add(self, found: Iterable[Span], needs: tuple[int, ...]) -> range:
        first = len(self.parts)
        paragraph = len(self.paragraphs)
        self.parts += [Part(start, end, is_prose, paragraph, needs) for start, end, is_prose in found]
        return range(first, len(self.parts))
