"""The pages of quotes from before the window: the user's lasting messages of any age, and the newest lines that fit."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import pairwise
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import round_up
from mosaic.compiler import wording
from mosaic.compiler.history.earlier_lines import EarlierLines, Page, line_of, standing_quote
from mosaic.compiler.history.quotes import Quote, label_cost, quoted_lines
from mosaic.compiler.history.rulebook import Note
from mosaic.compiler.inputs import Inputs
from mosaic.counting.meter import Meter
from mosaic.values.messages import Message, memoized

_BLANK = Message("user", "")


class Earlier(NamedTuple):
    """The pages that one request sends. The page of lasting messages, if there is one, is the first."""

    pages: Sequence[Page] = ()
    lasting: Page | None = None
    cost: int = 0

    @property
    def whole(self) -> list[int]:
        """The entries that the pages show whole."""
        return [entry for page in self.pages for entry in page.whole]


NO_EARLIER = Earlier()


class EarlierPages:
    """Makes and measures the pages of one request's transcript."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._page_size = max(int(inputs.budget * tuning.EARLIER_PAGE_SHARE), tuning.SMALLEST_PAGE)
        labels = label_cost(inputs.meter, "".join([*wording.EARLIER, wording.day(date.max)]))
        self._framing = labels + 2 * inputs.meter.message(wording.ACKNOWLEDGEMENT)
        """What a page costs beside its lines, with a date for its first."""

    def room_wanted(self, end: int, cap: int) -> int:
        """The room to set aside, up to `cap`, for the lines before entry `end`."""
        totals = self._lines(end).totals
        tokens = totals[end] - totals[min(self._inputs.first, end)]
        if not tokens:
            return 0
        return min(tokens + self._framing_within(tokens), cap)

    def lasting_room(self, end: int, cap: int) -> int:
        """The room to set aside, up to `cap`, for the lasting messages before entry `end`."""
        page = self._lasting_page(end, cap)
        return self._cost([page]) if page else 0

    def place(self, end: int, room: int, lasting_cap: int) -> Earlier:
        """Fill `room` with what comes before entry `end`. The start is on a grid, so that it moves rarely."""
        totals = self._lines(end).totals
        first = min(self._inputs.first, end)
        step = self._page_size if room >= 2 * self._page_size else 1
        to_skip = totals[end] - max(room - self._framing_within(room), 0)
        while True:
            start = first
            if to_skip > totals[first]:
                start = bisect_left(totals, round_up(to_skip, step), first, end)
            earlier = self._from(start, end, room, lasting_cap)
            if earlier.cost <= room or start == end:
                return earlier
            to_skip = totals[start] + earlier.cost - room
            if to_skip >= totals[end]:
                to_skip = totals[end] + 1
                step = 1

    def _from(self, start: int, end: int, room: int, lasting_cap: int) -> Earlier:
        """The lasting messages before entry `start`, and the lines from there up to `end`."""
        lasting = self._lasting_page(start, lasting_cap)
        if lasting and self._cost([lasting]) > room:
            lasting = self._lasting_page(start, room)
        pages = [lasting] if lasting else []
        for low, high in pairwise([start, *self._page_breaks(start, end), end]):
            page = self._page(low, high, is_first=low == start)
            if page.quotes:
                pages.append(page)
        return Earlier(pages, lasting, self._cost(pages))

    def _page_breaks(self, start: int, end: int) -> list[int]:
        """The entries where pages begin. They are on a grid, and leave no page of under half the usual size."""
        totals = self._lines(end).totals
        size = self._page_size
        edges = range(round_up(totals[start] + size // 2, size), totals[end] - size // 2, size)
        return [bisect_left(totals, edge, start, end) for edge in edges]

    def _framing_within(self, tokens: int) -> int:
        return self._framing * (1 + tokens // self._page_size)

    def _cost(self, pages: Iterable[Page]) -> int:
        meter = self._inputs.meter
        return sum([meter.message(page.message) + meter.message(wording.ACKNOWLEDGEMENT) for page in pages])

    def _lines(self, end: int) -> EarlierLines:
        return EarlierLines.of(self._inputs.transcript, end)

    def _page(self, start: int, end: int, *, is_first: bool) -> Page:
        def made() -> Page:
            lines = [line_of(self._inputs.transcript, entry) for entry in range(start, end)]
            tags = wording.EARLIER if is_first else wording.MORE_EARLIER
            return _page_of([quote for quote in lines if quote], tags, self._inputs.meter)

        return self._lines(end).pages.setdefault((start, end, is_first), made)

    def _lasting_page(self, end: int, cap: int) -> Page | None:
        """The lasting messages from before entry `end` that fit in `cap` tokens."""
        inputs = self._inputs
        lines = self._lines(end)
        low = lines.rules.place_of(inputs.first)
        high = lines.rules.place_of(end)
        if low >= high:
            return None

        def made() -> Page:
            quotes = self._rules_within(lines.rules.in_order_of_worth(inputs.first, end), cap - self._framing)
            return _page_of(sorted(quotes), wording.STANDING, inputs.meter)

        pins = frozenset(inputs.state.messages.pins.items())
        page = lines.pages.setdefault((low, high, cap, pins), made)
        return page if page.quotes else None

    def _rules_within(self, rules: Iterable[list[Note]], room: int) -> Iterable[Quote]:
        """A rule is sent with its plainest revision, or not at all."""
        transcript, misses, stated = self._inputs.transcript, 0, set[str]()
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
        return self._inputs.state.messages.pins.get(self._inputs.transcript.positions[entry], False)


def _page_of(quotes: list[Quote], tags: tuple[str, str], meter: Meter) -> Page:
    lines, days = quoted_lines(quotes)
    message = Message("user", wording.section(tags, lines))
    if meter.adds_up and quotes:  # its lines are counted already
        labels = sum([label_cost(meter, label) for label in (*tags, *days)])
        memoized(message, meter, lambda _: meter.message(_BLANK) + labels + sum([quote.cost for quote in quotes]))
    return Page(message, quotes, [quote.entry for quote in quotes if not quote.passage])
