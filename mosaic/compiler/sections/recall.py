"""The recall section: old passages that matter for the question, in room that history leaves."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section, quote_items

if TYPE_CHECKING:
    from mosaic.compiler.history.recall import Recall, RecalledQuotes
    from mosaic.compiler.plan import Plan

_USEFUL_ROOM = 60


class RecallSection(Section):
    name, look = "recall", ("R", "#f2a0c8")
    takes_share = True

    quotes: RecalledQuotes | None = None
    room = 0

    @cached_property
    def ranking(self) -> Recall:
        from mosaic.compiler.history.recall import recall_for  # on first use, as it needs numpy

        return recall_for(self.inputs)

    def text(self) -> tuple[str, int]:
        return self.quotes.render() if self.quotes else ("", 0)

    def excerpted(self) -> Iterable[int]:
        return [quote.position for quote in self.quotes.quotes] if self.quotes else ()

    def explain(self, plan: Plan) -> Iterable[Item]:
        return quote_items(self, self.quotes.quotes, self.ranking.why_chosen) if self.quotes else ()

    def why_not(self) -> str:
        if not self.inputs.options.recall:
            return "recall is off"
        if not self.inputs.query:
            return "there is no question to recall by"
        if "ranking" in vars(self) and not self.ranking.need:
            return "the new message asks nothing of the past"
        if self.room < _USEFUL_ROOM:
            return "too little room is left for recall"
        return "not among the best matches for the question"


SECTION = RecallSection
