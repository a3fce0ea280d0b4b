"""The quotes from before the window: the user's lasting messages of any age, and then the newest lines that fit."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import round_up
from mosaic.compiler import wording
from mosaic.compiler.history.earlier_lines import EarlierLines, Page, lasting_quote, line_of
from mosaic.compiler.history.quotes import Quote, has_dates, label_cost, quoted_lines, section_cost
from mosaic.compiler.history.rule_notes import Note
from mosaic.compiler.history.rulebook import Statement
from mosaic.compiler.inputs import Inputs
from mosaic.values.messages import Message, memoized

EARLIER_STEP_SHARE = 0.1  # of the limit: what precedes the window changes by no less, since that loses the cache

_BLANK = Message("user", "")


class Earlier(NamedTuple):
    """The one or two pages that a request sends. The last is joined to the message after it.

    Two pages have a filler reply between them, so that the first stays in the provider's cache while the window moves.
    """

    pages: Sequence[Page] = ()
    lasting: Sequence[Quote] = ()
    """The quotes that are there because they say that they last. The first page opens with them."""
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
        meter = self._meter = inputs.meter
        self._step = max(int(inputs.budget * EARLIER_STEP_SHARE), 1)
        self._date_cost = label_cost(meter, wording.day(date.max))
        page = meter.message(_BLANK) + self._date_cost
        self._first_framing = page + section_cost(meter, wording.EARLIER, ())
        self._second_framing = page + section_cost(meter, wording.MORE_EARLIER, ()) + meter.message(wording.CONTINUED)

    def room_wanted(self, end: int, cap: int) -> int:
        """The room to set aside, up to `cap`, for the lines before entry `end`."""
        totals = self._lines(end).totals
        tokens = totals[end] - totals[min(self._inputs.first, end)]
        if not tokens:
            return 0
        return min(tokens + self._framing_of(tokens), cap)

    def lasting_room(self, end: int, cap: int) -> int:
        """The room to set aside, up to `cap`, for the lasting messages before entry `end`."""
        quotes = self._lasting(end, cap)
        return self._lasting_cost(quotes) if quotes else 0

    def place(self, end: int, room: int, lasting_cap: int) -> Earlier:
        """Fill `room` with what comes before entry `end`. The start is on a grid, so that it moves rarely."""
        totals = self._lines(end).totals
        first = min(self._inputs.first, end)
        step = self._step if room >= 2 * self._step else 1
        for_lines = max(room - self._framing_of(room), 0)
        to_skip = totals[end] - for_lines
        while True:
            start = first
            # The first page ends on the same grid, and moves when its start does: so it changes as seldom as it can.
            page_break = totals[end] - totals[end] % self._step
            if to_skip > totals[first]:
                skipped = round_up(to_skip, step)
                start = bisect_left(totals, skipped, first, end)
                page_break = min(page_break, skipped + for_lines - for_lines % self._step - self._step)
            lasting = self._lasting(start, lasting_cap)
            if self._lasting_cost(lasting) > room:
                lasting = self._lasting(start, room)
            earlier = self._pages(lasting, start, bisect_left(totals, page_break, start, end), end)
            if earlier.cost <= room:
                return earlier
            if start == end:
                return NO_EARLIER
            to_skip = totals[start] + earlier.cost - room
            if to_skip >= totals[end]:
                to_skip = totals[end] + 1
                step = 1

    def _pages(self, lasting: Sequence[Quote], start: int, middle: int, end: int) -> Earlier:
        """The lasting quotes and the lines from `start` up to `end`, with a break at `middle` if the cache gains."""
        totals = self._lines(end).totals
        # A summary stands before the pages, and changes whenever the window moves.
        is_worth_a_break = (
            totals[middle] - totals[start] >= tuning.WORTH_A_FILLER and not self._inputs.options.summarizer
        )
        if not is_worth_a_break:
            page = self._page(lasting, start, end, wording.EARLIER)
            return Earlier([page], lasting, self._meter.message(page.message)) if page.quotes else NO_EARLIER
        pages = [self._page(lasting, start, middle, wording.EARLIER), self._page((), middle, end, wording.MORE_EARLIER)]
        cost = sum([self._meter.message(page.message) for page in pages if page.quotes])
        return Earlier(pages, lasting, cost + self._meter.message(wording.CONTINUED))

    def _page(self, lasting: Sequence[Quote], start: int, end: int, tags: tuple[str, str]) -> Page:
        def made() -> Page:
            lines = [
                line_of(self._inputs.transcript, entry)
                for entry in range(start, end)
                if not self._inputs.is_forgotten(entry)
            ]
            return self._page_of([*lasting, *filter(None, lines)], tags)

        key = (start, end, tags, self._inputs.forgotten, *[quote.entry for quote in lasting])
        return self._lines(end).pages.setdefault(key, made)

    def _page_of(self, quotes: list[Quote], tags: tuple[str, str]) -> Page:
        meter = self._meter
        lines, labels = quoted_lines(quotes)
        message = Message("user", wording.section(tags, lines))
        if meter.adds_up and quotes:  # its lines are counted already
            memoized(message, meter, lambda _: meter.message(_BLANK) + section_cost(meter, [*tags, *labels], quotes))
        return Page(message, quotes, [quote.entry for quote in quotes if not quote.passage], has_dates(quotes))

    def _framing_of(self, tokens: int) -> int:
        """What the pages cost beside so many tokens of lines."""
        if tokens < tuning.WORTH_A_FILLER:
            return self._first_framing
        return self._first_framing + self._second_framing

    def _lines(self, end: int) -> EarlierLines:
        return EarlierLines.of(self._inputs.transcript, end)

    def _lasting(self, end: int, cap: int) -> Sequence[Quote]:
        """The lasting messages from before entry `end` that fit in `cap` tokens, in the chat's order."""
        inputs = self._inputs
        lines = self._lines(end)
        low = lines.rules.place_of(inputs.first)
        high = lines.rules.place_of(end)
        if low >= high:
            return ()

        def chosen() -> list[Quote]:
            return sorted(
                self._rules_within(lines.rules.in_order_of_worth(inputs.first, end), cap - self._first_framing)
            )

        pins = frozenset(inputs.state.messages.pins.items())
        return lines.lasting.setdefault((low, high, cap, pins, inputs.forgotten), chosen)

    def _lasting_cost(self, quotes: Sequence[Quote]) -> int:
        further_dates = quoted_lines(quotes).labels[1:]
        return self._first_framing + section_cost(self._meter, further_dates, quotes)

    def _rules_within(self, statements: Iterable[Statement], room: int) -> Iterable[Quote]:
        """The quotes of the rules that fit, each with the revisions that it needs, and then their further ones."""
        chosen: dict[int, Quote] = {}
        further: list[Note] = []
        stated = set()
        misses = 0

        def take(notes: Iterable[Note]) -> bool:
            nonlocal room
            unsent = [note for note in notes if note.entry not in chosen and not self._is_pinned(note.entry)]
            new = {note.entry: lasting_quote(self._inputs.transcript, note) for note in unsent}
            new_days = {quote.day for quote in new.values()} - {quote.day for quote in chosen.values()}
            dates = len(new_days) if chosen else max(len(new_days) - 1, 0)  # the page's framing has the first date
            cost = sum([quote.cost for quote in new.values()]) + dates * self._date_cost
            if cost > room:
                return False
            chosen.update(new)
            room -= cost
            return True

        for note, needed, others in statements:
            if any(self._inputs.is_forgotten(each.entry) for each in (note, *needed)):
                continue
            if (note.speaker, note.text) in stated:
                continue
            stated.add((note.speaker, note.text))
            if take([note, *needed]):
                further += [other for other in others if not self._inputs.is_forgotten(other.entry)]
                continue
            misses += 1
            if misses > tuning.RECALL_MISSES:
                break
        for note in further:
            take([note])
        return chosen.values()

    def _is_pinned(self, entry: int) -> bool:
        return self._inputs.state.messages.pins.get(self._inputs.transcript.positions[entry], False)
