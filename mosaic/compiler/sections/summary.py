"""The summary section: the stored summary that a lens may see, in room that history sets aside."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.chat.state import Summary
from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section
from mosaic.compiler.shorten import cut_to_fit
from mosaic.lenses import Lens
from mosaic.values.messages import Message

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class SummarySection(Section):
    name, look = "summary", ("Su", "#7fd4cf")
    takes_share = True

    stored: Summary | None = None
    message: Message | None = None
    cap = 0
    is_in_loop = False

    @property
    def cost(self) -> int:
        return self.inputs.meter.message(self.message) if self.message and not self.is_in_loop else 0

    def fit(self, plan: Plan, offer: int) -> int:
        """Give the room to set aside. It is the same however long the text is, so that a renewal moves nothing."""
        if self.is_in_loop:
            return 0
        self._fit(plan, offer)
        return self.cap

    def fit_in_loop(self, plan: Plan, room: int) -> tuple[str, int]:
        """The text and its room, if it reaches into the open tool loop. It then follows the steps that it covers."""
        stored, asked = usable_summary(self.inputs), self.inputs.state.messages.past_question()
        self.is_in_loop = bool(
            (plan.is_preparing and self.inputs.options.summarizer) or (stored and stored.end > asked)
        )
        if not self.is_in_loop:
            return "", 0
        self._fit(plan, int(room * tuning.OLDER_CALLS_SHARE))
        return self.message.content if self.message else "", self.cap

    def _fit(self, plan: Plan, offer: int) -> None:
        inputs, self.stored = self.inputs, usable_summary(self.inputs) if offer > 0 else None
        is_wanted = self.stored or (plan.is_preparing and inputs.options.summarizer)
        default = min(plan.room * tuning.SUMMARY_SHARE, tuning.SUMMARY_TOKENS)
        self.cap = max(min(inputs.options.cap(self.name, plan.room, default), offer), 0) if is_wanted else 0
        self.message = self._shown(self.stored.text) if self.stored else None

    def write(self, layout: Layout) -> int:
        return layout.add(self.message) if self.message and self.cost else 0

    def explain(self, plan: Plan) -> Iterator[Item]:
        if self.stored and self.message:
            reason = f"stands for messages {self.stored.first} to {self.stored.end - 1}"
            yield Item(self.name, "summary", "added", reason, self.inputs.scaled(self.cost), self.message.content)

    def _shown(self, text: str) -> Message | None:
        meter = self.inputs.meter

        def as_message(text: str) -> Message:
            return Message("user", wording.enclosed("summary", text))

        def fitted() -> Message | None:
            if meter.message(whole := as_message(text)) <= self.cap:
                return whole if text else None
            cut = cut_to_fit(text, lambda part: meter.message(as_message(part)), self.cap)
            return as_message(cut) if cut else None

        shown = self.inputs.state.cache.shared(SummarySection, lambda: BoundedCache[Hashable, Message | None](2))
        return shown.setdefault((text, self.cap, meter), fitted)


def summary_key(lens: Lens) -> str:
    return f"{lens.name}|{lens.messages.key}"


def selection_digest(inputs: Inputs, first: int, end: int) -> str:
    """Which of the positions from `first` up to `end` the lens rejects; empty if none.

    Messages that `max_messages` has discarded are not held against a summary: it is all that is left of them.
    """
    history, selection = inputs.state.messages, inputs.selection
    start = max(first, history.first, len(history.leading_system()))
    asked = [position for position, _ in (*selection.notes, *filter(None, [selection.question]))]
    runs = [run[bisect_left(run, start) : bisect_left(run, end)] for run in (selection.history, asked, selection.loop)]
    if sum(map(len, runs)) >= end - start:
        return ""
    return hashlib.sha256(str(list(chain(*runs))).encode()).hexdigest()[:16]


def usable_summary(inputs: Inputs) -> Summary | None:
    summaries = inputs.state.derived.summaries
    summary = summaries.get(summary_key(inputs.lens)) if summaries else None
    return summary if summary and is_usable(summary, inputs) else None


def is_usable(summary: Summary, inputs: Inputs) -> bool:
    """Whether the lens still selects exactly the messages that the summary was written from."""
    if inputs.lens.messages.filter and summary.first < inputs.state.messages.first:
        return False  # the filter cannot be asked about messages that are gone
    return summary.selection == selection_digest(inputs, summary.first, summary.end)


SECTION = SummarySection
