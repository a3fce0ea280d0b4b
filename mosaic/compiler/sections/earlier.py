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
        pages = layout.plan.history.earlier.pages
        return sum([layout.add(page.message) + layout.add(wording.ACKNOWLEDGEMENT) for page in pages])

    def excerpted(self, plan: Plan) -> Iterable[int]:
        return [quote.position for page in plan.history.earlier.pages for quote in page.quotes]

    def explain(self, plan: Plan) -> Iterator[Item]:
        earlier = plan.history.earlier
        if earlier.lasting:
            yield from quote_items(self, earlier.lasting.quotes, lambda _: "a standing instruction or preference")
        others = [quote for page in earlier.pages if page is not earlier.lasting for quote in page.quotes]
        yield from quote_items(self, others, lambda _: "quoted, from before the window")
