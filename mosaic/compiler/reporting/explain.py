"""Writing the report. It is built only when read, from values that later turns do not change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.layout import Layout
from mosaic.compiler.plan import Plan
from mosaic.compiler.reporting.report import Fate, Item, Report
from mosaic.compiler.section import message_item
from mosaic.compiler.sections.history import HistorySection
from mosaic.compiler.sections.tool_loop import ToolLoopSection
from mosaic.compiler.wire.attachments import why_refused
from mosaic.compiler.wire.repair import CallIds, units
from mosaic.values.blocks import MEDIA_KINDS, kind_of
from mosaic.values.messages import Message, is_blank
from mosaic.values.text import counted

_ORPHAN = "a tool result whose call is missing or not selected"


def explain(layout: Layout) -> Report:
    """The report of a request: an item for every part that is in it, and for every part that is not."""
    plan = layout.plan
    inputs = plan.inputs
    order = list(layout.sections)
    items = [item for section in plan.sections for item in section.explain(plan)]
    items = _with_omissions(items, layout)
    items += _absent(plan, {item.position for item in items if item.fate != "added"})
    items.sort(key=lambda item: (order.index(item.section), item.position or 0))
    return Report(
        inputs.lens.name,
        inputs.options.usable,
        layout.tokens,
        layout.stable_tokens,
        inputs.meter.name,
        inputs.meter.estimates(layout.messages),
        layout.section_tokens,
        items,
    )


def _with_omissions(items: list[Item], layout: Layout) -> list[Item]:
    """The items, with the reason for each attachment that the provider's rules took out."""
    reasons = {}
    rules = layout.plan.inputs.rules
    positions = {entry.message.id: entry.position for section in layout.plan.sections for entry in section.entries()}
    for before, after in layout.mended:
        lost = [block for block in before.blocks if kind_of(block) in MEDIA_KINDS and block not in after.blocks]
        if lost and after.content.count(wording.MEDIA_OMITTED) > before.content.count(wording.MEDIA_OMITTED):
            causes = filter(None, (why_refused(block, before, rules) for block in lost))
            reason = f"an attachment is left out: {next(causes, 'the provider takes no more of them')}"
            reasons[positions.get(before.id)] = reason
    explained = []
    for item in items:
        if item.position is not None and item.position in reasons and item.fate != "added":
            explained.append(replace(item, fate="shortened", reason=reasons[item.position]))
        else:
            explained.append(item)
    return explained


def _absent(plan: Plan, placed: set[int | None]) -> Iterator[Item]:
    """The items for the messages that no section has."""
    inputs = plan.inputs
    history = inputs.state.messages
    selection = inputs.selection
    runs = history.at(selection.history), history.at(selection.loop)
    selected = {position for position, _ in chain(*runs, selection.notes)}
    entries = chain.from_iterable(unit for run in runs for unit in units(run, inputs.lens.messages, CallIds()))
    sendable = {entry.position for entry in entries if entry.source}
    placed.update(position for position, _ in selection.system)
    for position, message in zip(history.positions_backwards(), reversed(history), strict=True):
        if position in placed:
            continue
        fate: Fate
        if position not in selected:
            fate, reason = "cut by the lens", _why_not_selected(inputs, message)
        elif position not in sendable:
            is_empty = message.role != "tool" and is_blank(message)
            fate, reason = "left out", "it is blank" if is_empty else _ORPHAN
        else:
            fate, reason = "cut by the budget", plan[HistorySection].why_absent(plan, position)
        section = ToolLoopSection if position > inputs.asked else HistorySection
        tokens = inputs.scaled(inputs.meter.message(message))
        yield message_item(section.name, position, message, fate, reason, tokens)


def _why_not_selected(inputs: Inputs, message: Message) -> str:
    lens = inputs.lens.messages
    if not lens.in_turns(message, inputs.state.turn):
        return f"not in the last {counted(lens.turns or 0, 'turn')}"
    if not lens.accepts(message):
        return "the filter rejects it"
    return f"not in the last {counted(lens.last or 0, 'message')}"
