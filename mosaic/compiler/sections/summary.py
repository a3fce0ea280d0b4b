"""The summary section: the stored summary, before the messages that follow on from it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class SummarySection(Section):
    """A summary that covers steps of the open tool loop is sent by the tool loop section, and only explained here."""

    name = "summary"
    look = ("Su", "#7fd4cf")
    takes_share = True

    def write(self, layout: Layout) -> int:
        message = layout.plan.history.summary.message
        return layout.add(message) if message else 0

    def explain(self, plan: Plan) -> Iterator[Item]:
        summary = plan.summary
        if not (summary.stored and summary.message):
            return
        tokens = self.inputs.meter.message(summary.message) if summary is plan.history.summary else 0
        reason = f"stands for messages {summary.stored.first} to {summary.stored.end - 1}"
        yield Item(self.name, "summary", "added", reason, self.inputs.scaled(tokens), summary.message.content)
