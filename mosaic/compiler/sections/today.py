"""The today section: a note before the question that says what day it is, and that the question follows."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, date, datetime
from functools import cached_property
from typing import TYPE_CHECKING

from mosaic.compiler import wording
from mosaic.compiler.history.days import change_of_day
from mosaic.compiler.history.quotes import label_cost
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import NO_TEXT, CountedText, Section
from mosaic.values.times import day_sent

if TYPE_CHECKING:
    from mosaic.compiler.plan import Plan


class TodaySection(Section):
    """It is sent only if the request shows a date, or quotes before the question. History pays for it."""

    name = "today"
    look = ("D", "#d9c7a7")

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        question = inputs.selection.question
        self._is_asked = bool(question or inputs.frame.question)
        self.change_of_day = ""
        """The words that date the user's message before the question, if that was of another day."""
        if question:
            previous = inputs.transcript.user_message_before(len(inputs.transcript.entries), inputs.first)
            self.change_of_day = change_of_day(previous, question.message, inputs.zone)

    @cached_property
    def steady_cost(self) -> int:
        """The tokens of the note without a change of day. They are the same on every turn."""
        return label_cost(self.inputs.meter, self._note(date.max, ""))

    @cached_property
    def cost(self) -> int:
        """The tokens of the note at its longest."""
        if not self.change_of_day:
            return self.steady_cost
        return self.inputs.meter.text(self._note(date.max, self.change_of_day))

    @cached_property
    def has_changed_in_loop(self) -> bool:
        """Whether the turn's earlier requests gave another day, as when a run is resumed after a pause."""
        question = self.inputs.selection.question
        asked = day_sent(question.message, self.inputs.zone) if question else None
        return asked is not None and asked != self._today

    def text(self, plan: Plan) -> CountedText:
        if not plan.history.has_room_for_today:
            return NO_TEXT
        if self.change_of_day or any(section.shows_dates(plan) for section in plan.sections):
            note = self._note(self._today, self.change_of_day)
        elif self._is_asked and any(section.quotes_before_question(plan) for section in plan.sections):
            note = self._note(None, "")
        else:
            return NO_TEXT
        return CountedText(note, label_cost(self.inputs.meter, note))

    def explain(self, plan: Plan) -> Iterator[Item]:
        note, tokens = self.text(plan)
        if note:
            reason = "it sets the question apart from what is older"
            yield Item(self.name, "note", "added", reason, self.inputs.scaled(tokens), note)

    @cached_property
    def _today(self) -> date:
        """The day of the question or of its latest step, so that a stored chat gives the same request on any day."""
        inputs = self.inputs
        newest = inputs.selection.question.message if inputs.selection.question else None
        if inputs.selection.loop:
            newest = inputs.state.messages[inputs.selection.loop[-1]]
        day = day_sent(newest, inputs.zone) if newest else None
        return day or datetime.now(UTC).astimezone(inputs.zone).date()

    def _note(self, today: date | None, change: str) -> str:
        sentences = [wording.today(today, self.inputs.zone) if today else "", change]
        if self._is_asked:
            sentences.append(wording.NEW_MESSAGE)
        return wording.time_note(" ".join(filter(None, sentences)))
