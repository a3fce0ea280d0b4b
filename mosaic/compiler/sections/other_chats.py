"""The section for `recall="user"`: passages of the user's other chats that matter for the question."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import NO_TEXT, CountedText, Section
from mosaic.errors import HOW_TO_NAME_A_USER, InputError

if TYPE_CHECKING:
    from mosaic.compiler.history.user_recall import UserRecall
    from mosaic.compiler.plan import Plan


class OtherChatsSection(Section):
    """It claims the same whatever is asked, so that no question moves the window."""

    name = "other chats"
    look = ("O", "#e3b8ee")
    share = (tuning.OTHER_CHATS_SHARE, 1.0)
    takes_share = True
    rank = 3

    _recall: UserRecall | None = None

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
        from mosaic.compiler.history.user_recall import UserRecall  # on first use, as it needs numpy

        self._recall = UserRecall(self.inputs, min(offer, tuning.RECALL_TOKENS))
        return self.text(plan).tokens

    def text(self, plan: Plan) -> CountedText:
        return CountedText(*self._recall.text) if self._recall else NO_TEXT

    def explain(self, plan: Plan) -> Iterator[Item]:
        found: Sequence[tuple[str, str, int]] = self._recall.found if self._recall else ()
        for label, text, tokens in found:
            yield Item(self.name, label, "recalled", "from another chat of this user", self.inputs.scaled(tokens), text)
