"""What a request held, with none of its text: as figures for a trace, and as the record that its reply keeps."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from mosaic.chat.history import History
from mosaic.compiler.reporting.report import Fate, Item, Report
from mosaic.compiler.section import message_item
from mosaic.compiler.sections.knowledge import KnowledgeSection
from mosaic.errors import InputError
from mosaic.values.messages import Message

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout

RECORD = "request"
"""Its key in a reply's metadata."""
_VERSION = 1


class Held(NamedTuple):
    """Positions in the chat, in order."""

    sent: list[int]
    shortened: list[int]
    quoted: dict[str, list[int]]

    @classmethod
    def of(cls, layout: Layout) -> Held:
        sections, system = layout.plan.sections, layout.plan.inputs.selection.system
        entries = [entry for section in sections for entry in section.entries() if entry.source]
        sent = [*(position for position, _ in system), *[entry.position for entry in entries]]
        quoted = {
            section.name: sorted(set(positions))
            for section in sections
            if (positions := section.excerpted(layout.plan))
        }
        return cls(sent, [entry.position for entry in entries if entry.cut], quoted)


def figures_of(layout: Layout, held: Held) -> dict[str, Any]:
    inputs, knowledge = layout.plan.inputs, layout.plan[KnowledgeSection]
    quoted = len({position for positions in held.quoted.values() for position in positions})
    stored = len(inputs.state.messages) + (inputs.request.question is not None)
    return {
        "lens": inputs.lens.name,
        "limit": inputs.options.usable,
        "tokens": layout.tokens,
        "sections": layout.section_tokens,
        "stable_messages": layout.stable,
        "stable_tokens": layout.stable_tokens,
        "messages_whole": len(held.sent) - len(held.shortened),
        "messages_shortened": len(held.shortened),
        "messages_quoted": quoted,
        "messages_left_out": max(stored - len(held.sent) - quoted, 0),
        "chunks_sent": len(knowledge.sent),
        "chunks_left_out": len(knowledge.left_out),
    }


def record_of(layout: Layout, held: Held) -> str:
    inputs, summary = layout.plan.inputs, layout.plan.summary
    history, selected = inputs.state.messages, inputs.selection.history
    chat = [history.end, _mark(history.newest()), selected[0] if selected else inputs.asked]
    figures = [inputs.lens.name, inputs.options.usable, inputs.meter.name, layout.stable_tokens, layout.section_tokens]
    summarized = [summary.stored.first, summary.stored.end] if summary.stored and summary.message else [0, 0]
    runs = [_runs(held.sent), _runs(held.shortened), {name: _runs(quoted) for name, quoted in held.quoted.items()}]
    return json.dumps([_VERSION, chat, figures, summarized, runs], separators=(",", ":"))


def _runs(positions: list[int]) -> list[int]:
    """By turns, how many positions to skip and how many to take."""
    runs: list[int] = []
    end = 0
    for position in positions:
        if position == end and runs:
            runs[-1] += 1
        else:
            runs += [position - end, 1]
        end = position + 1
    return runs


def _positions(runs: Iterable[int]) -> set[int]:
    edges = list(accumulate(runs))
    return {position for start, end in zip(edges[::2], edges[1::2], strict=True) for position in range(start, end)}


def _mark(message: Message | None) -> int:
    return zlib.crc32(str(message and message.id).encode(errors="replace")) & 0xFFFF


class PastReport(Report):
    """The report of a request that was made earlier. Its items are the chat's messages, with no token counts."""

    __slots__ = ()

    def _not_found(self, text: str) -> str:
        if not self.items:
            return "Messages before this reply were erased, or were not in its thread, so its record cannot name them."
        return f"{text!r} was in no message at that time. The record does not have the text of slots or knowledge."


def past_report(history: History, turn: int | None) -> PastReport:
    """From the last reply of the turn, or of the chat, that has a record."""
    reply = history.newest(lambda m: m.role == "assistant" and turn in (None, m.turn) and RECORD in m.metadata)
    if reply is None:
        raise InputError(
            f"No reply of {'this chat' if turn is None else f'turn {turn}'} has a record of its request. Mosaic's "
            "chains, agents and engines keep one; otherwise add the reply with metadata=prompt.record."
        )
    try:
        _, (end, mark, selected), (lens, limit, counter, stable, sections), summarized, runs = json.loads(
            reply.metadata[RECORD]
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"The reply's metadata[{RECORD!r}] is not Mosaic's record, but your own value.") from error
    is_intact = end <= history.first or (end <= history.end and _mark(history[end - 1]) == mark)
    items = list(_items(history, end, selected, range(*summarized), *runs)) if is_intact else []
    return PastReport(lens, limit, sum(sections.values()), stable, counter, False, sections, items)


def _items(
    history: History,
    end: int,
    selected: int,
    summarized: range,
    sent_runs: list[int],
    shortened_runs: list[int],
    quoted_runs: dict[str, list[int]],
) -> Iterator[Item]:
    sent, shortened = _positions(sent_runs), _positions(shortened_runs)
    quoted = {position: name for name, runs in quoted_runs.items() for position in _positions(runs)}
    for position in sorted(history.positions_backwards()):
        if position >= end and position not in sent:
            break
        fate: Fate
        if position in sent and position not in shortened:
            fate, reason = "kept", ""
        elif position in quoted:
            fate, reason = "recalled", "it was quoted, whole or in part"
        elif position in shortened:
            fate, reason = "shortened", "only a part of it was sent"
        elif position < selected:
            fate, reason = "cut by the lens", "older than what the lens selects"
        else:
            covered = "the summary covered it" if position in summarized else "it was not recalled"
            fate, reason = "left out", f"not in the window, and {covered}"
        yield message_item(quoted.get(position, "history"), position, history[position], fate, reason, 0)
