"""The earlier section: quotes of the user's own words from before the window."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mosaic.compiler import wording
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section, quote_items

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class EarlierSection(Section):
    name = "earlier"
    look = ("E", "#b9d7f0")
    takes_share = True

    def write(self, layout: Layout) -> int:
        tokens = 0
        for number, page in enumerate(layout.plan.history.earlier.pages):
            if number:
                tokens += layout.add(wording.CONTINUED)
            if page.quotes:
                tokens += layout.add(page.message)
        return tokens

    def excerpted(self, plan: Plan) -> Iterable[int]:
        return [quote.position for page in plan.history.earlier.pages for quote in page.quotes]

    def shows_dates(self, plan: Plan) -> bool:
        return any(page.has_dates for page in plan.history.earlier.pages)

    def explain(self, plan: Plan) -> Iterator[Item]:
        earlier = plan.history.earlier
        quotes = [quote for page in earlier.pages for quote in page.quotes]
        yield from quote_items(self, earlier.lasting, lambda _: "a standing instruction or preference")
        yield from quote_items(self, quotes[len(earlier.lasting) :], lambda _: "quoted, from before the window")
