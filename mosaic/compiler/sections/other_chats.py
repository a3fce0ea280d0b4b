"""The section for `recall="user"`: passages of the user's other chats that matter for the question."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import has_dates
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import NO_TEXT, CountedText, Section
from mosaic.errors import HOW_TO_NAME_A_USER, InputError

if TYPE_CHECKING:
    from mosaic.compiler.history.user_recall import OtherChatQuotes
    from mosaic.compiler.plan import Plan


class OtherChatsSection(Section):
    """It claims the same whatever is asked, so that no question moves the window."""

    name = "other chats"
    look = ("O", "#e3b8ee")
    share = (tuning.OTHER_CHATS_SHARE, 1.0)
    takes_share = True
    rank = 3

    _recalled: OtherChatQuotes | None = None

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._is_wanted = inputs.options.recall == "user"
        if self._is_wanted and inputs.state.other_chats is None:
            raise InputError(f"recall='user' needs a stored chat that has a user. {HOW_TO_NAME_A_USER}")

    def need(self, enough: int) -> int:
        return tuning.RECALL_TOKENS if self._is_wanted else 0

    def shares(self) -> tuple[float, float]:
        least, greatest = super().shares()
        return (least if self._is_wanted else 0), greatest

    def fit(self, plan: Plan, offer: int) -> int:
        if not self._is_wanted or plan.is_preparing or not self.inputs.query:
            return 0
        from mosaic.compiler.history.user_recall import recall_other_chats  # on first use, as it needs numpy

        has_other_quotes = plan.history.earlier.pages or plan.history.recalled.quotes
        tags = wording.other_chats_tags(is_first=not has_other_quotes)
        self._recalled = recall_other_chats(self.inputs, min(offer, tuning.RECALL_TOKENS), tags)
        return self._recalled.cost if self._recalled else 0

    def text(self, plan: Plan) -> CountedText:
        return CountedText(*self._recalled.render()) if self._recalled else NO_TEXT

    def shows_dates(self, plan: Plan) -> bool:
        return self._recalled is not None and has_dates(self._recalled.quotes)

    def quotes_before_question(self, plan: Plan) -> bool:
        return self._recalled is not None

    def explain(self, plan: Plan) -> Iterator[Item]:
        recalled = self._recalled
        if not recalled:
            return
        matches = {quote.entry for quote in recalled.quotes}
        for quote in recalled.in_order():
            label = f"chat {recalled.chats[quote.entry]} ({quote.source.role})"
            reason = "from another chat of this user" if quote.entry in matches else "it opens a chat that is quoted"
            yield Item(self.name, label, "recalled", reason, self.inputs.scaled(quote.cost), quote.text)
