"""Which sentence leads into a list's item, where lists nest by indent or only by their markers, as a statute's do."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mosaic.cutting.blocks import Block

_COUNTER = re.compile(r"\w+")
_ROMAN = re.compile(r"[ivx]+")
_FIRST_COUNTERS = ("", "1", "a", "aa", "A", "i", "一")
_COMMENTS_BEFORE_A_LIST = 2  # paragraphs that may stand between a lead-in and its list
_DEEPEST = 8


@dataclass(slots=True)
class _List:
    indent: int
    style: str
    counter: str
    """The number or letter of the latest item."""
    lead_in: tuple[int, ...]


class OpenLists:
    """The lists that a further item could belong to, the outermost first. Parts are given by their numbers."""

    def __init__(self) -> None:
        self._lists: list[_List] = []
        self._announcement: tuple[int, ...] = ()
        self._paragraphs_since = 0

    def announce(self, part: int) -> None:
        """Note a sentence that ends with a colon, whose list may come after a comment."""
        self._announcement = (part,)
        self._paragraphs_since = 0

    def pass_paragraph(self) -> None:
        """Note a paragraph that announces nothing."""
        self._paragraphs_since += 1
        if self._paragraphs_since > _COMMENTS_BEFORE_A_LIST:
            self._announcement = ()

    def lead_in(
        self, item: Block, before: int | None, *, is_led_into: bool, interrupts: bool = False
    ) -> tuple[int, ...]:
        """Add an item, and give the parts that lead into it.

        Args:
            item: The item's block.
            before: The last part before the item, if its section has one.
            is_led_into: Whether that part is in no list, and leaves its sentence open.
            interrupts: Whether that part is in no list, and is not indented under one.
        """
        counter = "".join(_COUNTER.findall(item.marker)[-1:])
        style = self._style(item.marker, counter)
        announced = (*self._announcement, *([] if before is None else [before]))
        self._announcement = ()
        for depth, open_list in reversed(list(enumerate(self._lists))):
            if open_list.indent == item.level and open_list.style == style:
                del self._lists[depth + 1 :]
                open_list.counter = counter
                if interrupts and counter in _FIRST_COUNTERS:
                    # A paragraph that ends with a full stop may open a new list, or only comment on the old one.
                    kept = () if is_led_into else open_list.lead_in[:1]
                    open_list.lead_in = (*kept, *announced)
                return open_list.lead_in
        del self._lists[_DEEPEST:]
        self._lists.append(_List(item.level, style, counter, announced))
        return announced

    def closed_by(self, paragraph: Block) -> tuple[int, ...]:
        """The lead-in of the innermost list that a paragraph stands after, and not inside."""
        depth = self._depth_closed_by(paragraph)
        return () if depth is None else self._lists[depth].lead_in[-1:]

    def close(self, paragraph: Block) -> tuple[int, ...]:
        """End the list that a paragraph stands after, and give its lead-in."""
        lead_in = self.closed_by(paragraph)
        if (depth := self._depth_closed_by(paragraph)) is not None:
            del self._lists[depth:]
        return lead_in

    def _depth_closed_by(self, paragraph: Block) -> int | None:
        if paragraph.marker:
            return None
        for depth in reversed(range(len(self._lists))):
            if self._lists[depth].indent <= paragraph.level:
                return depth
        return None

    def _style(self, marker: str, counter: str) -> str:
        """What the markers of one list share. "(i)" is a letter after "(h)", and else a Roman numeral."""
        if counter[:1].isdigit():
            return _COUNTER.sub("1", marker)
        if _ROMAN.fullmatch(counter):
            letter_before = chr(ord(counter[0]) - 1)
            if len(counter) > 1 or not any(open_list.counter == letter_before for open_list in self._lists):
                return _COUNTER.sub("i", marker)
        return _COUNTER.sub(("A" if counter.isupper() else "a") * len(counter), marker)
