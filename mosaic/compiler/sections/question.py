"""The question section: the question, after the system notes just before it and the text of the volatile sections."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section
from mosaic.compiler.wire.repair import CallIds, Entry, blocks_of, prefixed, presentable, units
from mosaic.values.messages import Message, is_blank, with_text

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class QuestionSection(Section):
    name = "question"
    look = ("Q", "#f99e6c")

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        lens = inputs.lens.messages
        worded = inputs.frame.question
        self._entries = [unit[0] for unit in units(inputs.selection.notes, lens, CallIds())]
        source = inputs.selection.question.message if inputs.selection.question else worded
        self.is_asked = source is not None
        if source is not None:
            shown = presentable(worded or lens.clip_once(source))
            if is_blank(shown):
                shown = with_text(shown, wording.EMPTY_MESSAGE)
            self._entries.append(Entry(inputs.asked, source, shown))
        self.required = sum([inputs.cost(entry.message) for entry in self._entries])

    @property
    def filler_cost(self) -> int:
        """The most that the messages which keep roles alternating can add around the question."""
        shown = self.inputs.transcript.shown
        fillers = []
        if self._entries and shown and shown[-1].role == "tool":
            fillers.append(wording.NO_REPLY)
        if self.inputs.frame.question_follows:
            fillers += [wording.CONTINUED, wording.OPENER]
        elif not self._entries:
            fillers.append(wording.OPENER)
        return sum(map(self.inputs.meter.message, fillers))

    def write(self, layout: Layout) -> int:
        layout.end_stable_part()
        notes = [entry.message for entry in self._entries]
        question = notes.pop() if self.is_asked else None
        for note in notes:
            layout.add(note)
        if question is None or self.inputs.frame.question_follows:
            self._write_apart(layout, question)
        else:
            self._write_together(layout, question)
        return self.required

    def entries(self) -> list[Entry]:
        return self._entries

    def explain(self, plan: Plan) -> Iterator[Item]:
        return (self.item_for(entry, "required") for entry in self._entries)

    def _write_together(self, layout: Layout, question: Message) -> None:
        """Add the volatile sections' text and the question as one message."""
        text = layout.attached
        if layout.attachments:
            layout.add(question.replace(content=[*filter(None, [text]), *layout.attachments, *blocks_of(question)]))
            return
        if not text:
            layout.add(question)
            return
        meter = self.inputs.meter
        # White space or a slash could become part of the token that ends the text.
        starts_a_token = not (question.blocks or question.content[0].isspace() or question.content[0] == "/")
        cost = meter.message(question) + layout.attached_cost if meter.adds_up and starts_a_token else None
        layout.add(prefixed(question, text), cost)

    def _write_apart(self, layout: Layout, question: Message | None) -> None:
        """Add the volatile sections' text as a message of its own, since the question is not Mosaic's to change."""
        if layout.attached:
            layout.add(Message("user", layout.attached))
        ends_without_reply = layout.messages and layout.messages[-1].role in ("user", "tool")
        if self.inputs.frame.question_follows and ends_without_reply:
            layout.add(wording.CONTINUED if layout.attached else wording.NO_REPLY)
        if question:
            layout.add(question)
