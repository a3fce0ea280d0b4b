"""The section for `recall="user"`: what the user's other chats say of them, and what they say about the question."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import has_dates
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import NO_TEXT, CountedText, Section
from mosaic.errors import HOW_TO_NAME_A_USER, InputError
from mosaic.values.messages import Message

if TYPE_CHECKING:
    from mosaic.compiler.history.other_chat_quotes import OtherChatQuotes
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan

OTHER_CHATS_SHARE = 0.25  # kept for a user's other chats, however long this one is
ABOUT_THE_USER_SHARE, ABOUT_THE_USER_TOKENS = 0.2, 1200  # of the room, and at most, whatever is asked


class OtherChatsSection(Section):
    """It claims the same whatever is asked, so that no question moves the window.

    What it says of the user is a message of its own, before history. What it finds goes with the question.
    """

    name = "other chats"
    look = ("O", "#e3b8ee")
    share = (OTHER_CHATS_SHARE, 1.0)
    takes_share = True
    rank = 3

    _about: OtherChatQuotes | None = None
    _found: OtherChatQuotes | None = None

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._is_wanted = inputs.options.recall == "user"
        if self._is_wanted and inputs.state.other_chats is None:
            raise InputError(f"recall='user' needs a stored chat that has a user. {HOW_TO_NAME_A_USER}")

    def need(self, enough: int) -> int:
        return tuning.RECALL_TOKENS + ABOUT_THE_USER_TOKENS if self._is_wanted else 0

    def shares(self) -> tuple[float, float]:
        least, greatest = super().shares()
        return (least if self._is_wanted else 0), greatest

    def fit(self, plan: Plan, offer: int) -> int:
        if not self._is_wanted or plan.is_preparing:
            return 0
        from mosaic.compiler.history.user_recall import recall_other_chats  # on first use, as it needs numpy

        meter = self.inputs.meter
        framing = meter.message(Message("user", "")) + meter.message(wording.CONTINUED)
        steady_room = int(min(plan.room * ABOUT_THE_USER_SHARE, ABOUT_THE_USER_TOKENS))
        while steady_room > max(offer - framing, 0):  # in large steps, since each change loses the cache
            steady_room //= 2
        self._about, self._found = recall_other_chats(self.inputs, steady_room, offer - framing)
        return (self._about.cost + framing if self._about else 0) + (self._found.cost if self._found else 0)

    def write(self, layout: Layout) -> int:
        if not self._about:
            return 0
        text, _ = self._about.render()
        known = self.inputs.state.cache.shared(OtherChatsSection, lambda: BoundedCache[Hashable, Message](1))
        return layout.add(known.setdefault(text, lambda: Message("user", text))) + layout.add(wording.CONTINUED)

    def text(self, plan: Plan) -> CountedText:
        return CountedText(*self._found.render()) if self._found else NO_TEXT

    def shows_dates(self, plan: Plan) -> bool:
        return any(has_dates(quotes.quotes) for quotes in (self._about, self._found) if quotes)

    def quotes_before_question(self, plan: Plan) -> bool:
        return self._found is not None

    def explain(self, plan: Plan) -> Iterator[Item]:
        for quotes in filter(None, (self._about, self._found)):
            chosen = {quote.entry for quote in quotes.quotes}
            for quote in quotes.in_order():
                label = f"chat {quotes.chats[quote.entry].chat} ({quote.source.role})"
                reason = "from another chat of this user" if quote.entry in chosen else "it opens a chat that is quoted"
                yield Item(self.name, label, "recalled", reason, self.inputs.scaled(quote.cost), quote.text)
