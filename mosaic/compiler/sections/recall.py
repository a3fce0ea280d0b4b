"""The recall section: old passages that matter for the question."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from mosaic.compiler.history.quotes import has_dates
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import NO_TEXT, CountedText, Section, quote_items

if TYPE_CHECKING:
    from mosaic.compiler.plan import Plan


class RecallSection(Section):
    name = "recall"
    look = ("R", "#f2a0c8")
    takes_share = True

    def text(self, plan: Plan) -> CountedText:
        recalled = plan.history.recalled.quotes
        return CountedText(*recalled.render()) if recalled else NO_TEXT

    def excerpted(self, plan: Plan) -> Iterable[int]:
        recalled = plan.history.recalled.quotes
        return [quote.position for quote in recalled.quotes] if recalled else ()

    def shows_dates(self, plan: Plan) -> bool:
        recalled = plan.history.recalled.quotes
        return recalled is not None and has_dates(recalled.quotes)

    def quotes_before_question(self, plan: Plan) -> bool:
        return plan.history.recalled.quotes is not None

    def explain(self, plan: Plan) -> Iterable[Item]:
        recalled = plan.history.recalled
        if not (recalled.ranking and recalled.quotes):
            return ()
        return quote_items(self, recalled.quotes.quotes, recalled.ranking.why_chosen)
