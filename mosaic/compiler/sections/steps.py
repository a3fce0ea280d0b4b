"""The two sections on tool steps that have left the window: the worthiest whole, and a line for each recent one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import CountedText, Section, message_item

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class KeptStepsSection(Section):
    """Whole calls and results. They stand before the window, and change only when it moves."""

    name = "kept steps"
    look = ("Ks", "#d3dd8c")

    def write(self, layout: Layout) -> int:
        message = layout.plan.history.kept_steps.message
        return layout.add(message) if message else 0

    def excerpted(self, plan: Plan) -> Iterable[int]:
        return plan.history.kept_steps.positions

    def explain(self, plan: Plan) -> Iterator[Item]:
        inputs = self.inputs
        kept = plan.history.kept_steps
        for position, quote in zip(kept.positions, kept.quotes.values(), strict=True):
            message = inputs.state.messages[position]
            tokens = inputs.scaled(inputs.meter.text(quote))
            reason = "quoted with its call, from before the window"
            yield message_item(self.name, position, message, "recalled", reason, tokens, quote)


class StepsSection(Section):
    """Lines and identifiers. They go with the question."""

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
