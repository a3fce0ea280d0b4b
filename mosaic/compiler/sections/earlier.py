"""The earlier section: the user's own words from before the window, in room that history sets aside."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.basics.allocator import round_up
from mosaic.compiler import wording
from mosaic.compiler.history.earlier_lines import EarlierLines, Page, line_of, standing_quote
from mosaic.compiler.history.quotes import Quote, label_cost, quoted_lines
from mosaic.compiler.history.rulebook import Note
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section, quote_items
from mosaic.counting.meter import Meter
from mosaic.values.messages import Message, memoized

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan

_BLANK = Message("user", "")


class EarlierSection(Section):
    """Standing instructions and preferences of any age, and then the newest lines that fit."""

    name, look = "earlier", ("E", "#b9d7f0")
    takes_share = True

    _pages: Sequence[Page] = ()
    _standing: Page | None = None
    cost = 0

    @property
    def quoted(self) -> list[int]:
        """The entries that it shows whole."""
        return [entry for page in self._pages for entry in page.whole]

    def clear(self) -> None:
        self._pages, self._standing, self.cost = (), None, 0

    def room_wanted(self, end: int, cap: int) -> int:
        """The room to set aside, up to `cap`, for the lines before entry `end`."""
        totals = self._lines(end).totals
        tokens = totals[end] - totals[min(self.inputs.first, end)]
        return min(tokens + self._framing * (1 + tokens // self._page_size), cap) if tokens else 0

    def standing_room(self, end: int, cap: int) -> int:
        """The room to set aside, up to `cap`, for the standing rules alone."""
        page = self._standing_page(end, cap)
        return self._cost([page]) if page else 0

    def place(self, end: int, room: int, standing_cap: int) -> None:
        """Fill `room` with what comes before entry `end`. The start is on a grid, so that it moves rarely."""
        totals, first, size = self._lines(end).totals, min(self.inputs.first, end), self._page_size
        needed = totals[end] - max(room - self._framing * (1 + room // size), 0)
        step = size if room >= 2 * size else 1
        while True:
            start = bisect_left(totals, round_up(needed, step), first, end) if needed > totals[first] else first
            self._standing = self._standing_page(start, standing_cap)
            if self._standing and self._cost([self._standing]) > room:
                self._standing = self._standing_page(start, room)
            edges = [
                bisect_left(totals, edge, start, end)
                for edge in range(round_up(totals[start] + size // 2, size), totals[end] - size // 2, size)
            ]
            pages = (self._page(low, high, low == start) for low, high in pairwise([start, *edges, end]))
            self._pages = [page for page in (self._standing, *pages) if page and page.quotes]
            self.cost = self._cost(self._pages)
            if self.cost <= room or start == end:
                return
            needed = totals[start] + self.cost - room
            if needed >= totals[end]:
                needed, step = totals[end] + 1, 1

    def write(self, layout: Layout) -> int:
        return sum([layout.add(page.message) + layout.add(wording.ACKNOWLEDGEMENT) for page in self._pages])

    def excerpted(self) -> Iterable[int]:
        return [quote.position for page in self._pages for quote in page.quotes]

    def explain(self, plan: Plan) -> Iterator[Item]:
        standing = self._standing.quotes if self._standing else []
        yield from quote_items(self, standing, lambda _: "a standing instruction or preference")
        others = [quote for page in self._pages if page is not self._standing for quote in page.quotes]
        yield from quote_items(self, others, lambda _: "quoted, from before the window")

    @cached_property
    def _page_size(self) -> int:
        return max(int(self.inputs.budget * tuning.EARLIER_PAGE_SHARE), tuning.SMALLEST_PAGE)

    @cached_property
    def _framing(self) -> int:
        """What a page costs beside its lines, with a date for its first."""
        meter = self.inputs.meter
        return label_cost(meter, "".join([*wording.EARLIER, wording.day(date.max)])) + 2 * meter.message(
            wording.ACKNOWLEDGEMENT
        )

    def _cost(self, pages: Iterable[Page]) -> int:
        meter = self.inputs.meter
        return sum([meter.message(page.message) + meter.message(wording.ACKNOWLEDGEMENT) for page in pages])

    def _lines(self, end: int) -> EarlierLines:
        return EarlierLines.of(self.inputs.transcript, end)

    def _page(self, start: int, end: int, is_first: bool) -> Page:
        def made() -> Page:
            quotes = list(filter(None, map(partial(line_of, self.inputs.transcript), range(start, end))))
            return _page_of(quotes, wording.EARLIER if is_first else wording.MORE_EARLIER, self.inputs.meter)

        return self._lines(end).pages.setdefault((start, end, is_first), made)

    def _standing_page(self, end: int, cap: int) -> Page | None:
        """The rules from before entry `end` that fit."""
        lines = self._lines(end)
        low, high = map(lines.rules.place_of, (self.inputs.first, end))

        def made() -> Page:
            quotes = self._rules_within(lines.rules.in_order_of_worth(self.inputs.first, end), cap - self._framing)
            return _page_of(sorted(quotes), wording.STANDING, self.inputs.meter)

        pins = frozenset(self.inputs.state.messages.pins.items())
        page = lines.pages.setdefault((low, high, cap, pins), made) if low < high else None
        return page if page and page.quotes else None

    def _rules_within(self, rules: Iterable[list[Note]], room: int) -> Iterable[Quote]:
        """A rule is sent with its plainest revision, or not at all."""
        transcript, misses, stated = self.inputs.transcript, 0, set[str]()
        chosen: dict[int, Quote] = {}
        dated = label_cost(transcript.meter, wording.day(date.max))
        for notes in rules:
            quotes = [standing_quote(transcript, note) for note in notes]
            if quotes[0].line in stated:
                continue
            stated.add(quotes[0].line)
            for group in (quotes, quotes[:2]):
                new = {q.entry: q for q in group if q.entry not in chosen and not self._is_pinned(q.entry)}
                if (cost := sum([quote.cost + dated for quote in new.values()])) <= room:
                    chosen, room = chosen | new, room - cost
                    break
            else:
                if (misses := misses + 1) > tuning.RECALL_MISSES:
                    break
        return chosen.values()

    def _is_pinned(self, entry: int) -> bool:
        return self.inputs.state.messages.pins.get(self.inputs.transcript.positions[entry], False)


def _page_of(quotes: list[Quote], tags: tuple[str, str], meter: Meter) -> Page:
    lines, days = quoted_lines(quotes)
    message = Message("user", wording.section(tags, lines))
    if meter.adds_up and quotes:  # its lines are counted already
        labels = sum([label_cost(meter, label) for label in (*tags, *days)])
        memoized(message, meter, lambda _: meter.message(_BLANK) + labels + sum([quote.cost for quote in quotes]))
    return Page(message, quotes, [quote.entry for quote in quotes if not quote.passage])


SECTION = EarlierSection
