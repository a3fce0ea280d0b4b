"""The steps section: a line for each recent tool step of earlier turns that has left the window."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import CountedText, Section, message_item

if TYPE_CHECKING:
    from mosaic.compiler.plan import Plan


class StepsSection(Section):
    name = "steps"
    look = ("Sp", "#dfe6a8")
    takes_share = True

    def text(self, plan: Plan) -> CountedText:
        steps = plan.history.steps
        return CountedText(steps.text, steps.cost)

    def excerpted(self, plan: Plan) -> Iterable[int]:
        return plan.history.steps.lines

    def explain(self, plan: Plan) -> Iterator[Item]:
        inputs = self.inputs
        steps = plan.history.steps
        shown = {entry.position for section in plan.sections for entry in section.entries()}
        for position, line in steps.lines.items():
            if position not in shown:
                message = inputs.state.messages[position]
                tokens = inputs.scaled(inputs.meter.text(line))
                reason = "an older step, as one line"
                yield message_item(self.name, position, message, "shortened", reason, tokens, line)
        if steps.identifiers:
            tokens = inputs.scaled(inputs.meter.text(steps.identifiers))
            yield Item(self.name, "identifiers", "added", "named in steps that were cut", tokens, steps.identifiers)
