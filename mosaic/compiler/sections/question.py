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
        selection, lens, worded = inputs.selection, inputs.lens.messages, inputs.frame.question
        self._entries = [unit[0] for unit in units(selection.notes, lens, CallIds())]
        position, source = selection.question or (inputs.state.messages.end, worded)
        self.is_asked = source is not None
        if source is not None:
            shown = presentable(worded or lens.clip_once(source))
            shown = with_text(shown, wording.EMPTY_MESSAGE) if is_blank(shown) else shown
            self._entries.append(Entry(position, source, shown))
        self.required = sum([inputs.cost(entry.message) for entry in self._entries])

    @property
    def filler_cost(self) -> int:
        """The most that the messages which keep roles alternating can add around the question."""
        last = self.inputs.transcript.shown[-1:]
        fillers = [wording.NO_REPLY for message in last if message.role == "tool" and self._entries]
        if self.inputs.frame.question_follows:
            fillers += [wording.ACKNOWLEDGEMENT, wording.OPENER]
        elif not self._entries:
            fillers.append(wording.OPENER)
        return sum(map(self.inputs.meter.message, fillers))

    def write(self, layout: Layout) -> int:
        layout.end_stable_part()
        meter, block, follows = self.inputs.meter, layout.attached, self.inputs.frame.question_follows
        notes = [entry.message for entry in self._entries]
        asked = notes.pop() if self.is_asked else None
        for note in notes:
            layout.add(note)
        if layout.attachments and asked and not follows:
            layout.add(asked.replace(content=[*filter(None, [block]), *layout.attachments, *blocks_of(asked)]))
            return self.required
        if block and asked and not follows:
            adds_up = meter.adds_up and not asked.blocks and not asked.content[0].isspace() and asked.content[0] != "/"
            layout.add(prefixed(asked, block), meter.message(asked) + layout.attached_cost if adds_up else None)
            return self.required
        if block:
            layout.add(Message("user", block))
        if follows and layout.messages and layout.messages[-1].role in ("user", "tool"):
            layout.add(wording.ACKNOWLEDGEMENT if block else wording.NO_REPLY)
        if asked:
            layout.add(asked)
        return self.required

    def entries(self) -> list[Entry]:
        return self._entries

    def explain(self, plan: Plan) -> Iterator[Item]:
        return (self.item_for(entry, "required") for entry in self._entries)
