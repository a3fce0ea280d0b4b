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
"""The record's key in a reply's metadata."""
_VERSION = 1


class SentPositions(NamedTuple):
    """Which of the chat's messages a request held, as positions in order. `quoted` has them by section."""

    sent: list[int]
    shortened: list[int]
    quoted: dict[str, list[int]]

    @classmethod
    def of(cls, layout: Layout) -> SentPositions:
        sections = layout.plan.sections
        entries = [entry for section in sections for entry in section.entries() if entry.source]
        sent = [position for position, _ in layout.plan.inputs.selection.system]
        sent += [entry.position for entry in entries]
        quoted = {}
        for section in sections:
            if positions := section.excerpted(layout.plan):
                quoted[section.name] = sorted(set(positions))
        return cls(sent, [entry.position for entry in entries if entry.cut], quoted)


def figures_of(layout: Layout, held: SentPositions) -> dict[str, Any]:
    """A request's sizes and counts, for a trace."""
    inputs = layout.plan.inputs
    knowledge = layout.plan[KnowledgeSection]
    quoted = len({position for positions in held.quoted.values() for position in positions})
    in_chat = len(inputs.state.messages)
    if inputs.request.question is not None:  # it is not stored yet
        in_chat += 1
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
        "messages_left_out": max(in_chat - len(held.sent) - quoted, 0),
        "chunks_sent": len(knowledge.sent),
        "chunks_left_out": len(knowledge.left_out),
    }


def record_of(layout: Layout, held: SentPositions) -> str:
    """What a request held, as compact JSON. This is a stored format, which `past_report` reads."""
    inputs = layout.plan.inputs
    history = inputs.state.messages
    selected = inputs.selection.history
    first_selected = selected[0] if selected else inputs.asked
    chat = [history.end, _id_checksum(history.newest()), first_selected]
    figures = [inputs.lens.name, inputs.options.usable, inputs.meter.name, layout.stable_tokens, layout.section_tokens]

    summary = layout.plan.summary
    summarized = [0, 0]
    if summary.stored and summary.message:
        summarized = [summary.stored.first, summary.stored.end]

    quoted = {name: _run_lengths(positions) for name, positions in held.quoted.items()}
    runs = [_run_lengths(held.sent), _run_lengths(held.shortened), quoted]
    return json.dumps([_VERSION, chat, figures, summarized, runs], separators=(",", ":"))


def _run_lengths(positions: list[int]) -> list[int]:
    """Positions in short form: by turns, how many to skip and how many to take. [2, 3, 4, 9] gives [2, 3, 4, 1]."""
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
    """The positions that `_run_lengths` wrote in short form."""
    edges = list(accumulate(runs))
    return {position for start, end in zip(edges[::2], edges[1::2], strict=True) for position in range(start, end)}


def _id_checksum(message: Message | None) -> int:
    """Two bytes of a message's id, which show later whether that message is still at its position."""
    return zlib.crc32(str(message and message.id).encode(errors="replace")) & 0xFFFF


class PastReport(Report):
    """The report of a request that was made earlier. Its items are the chat's messages, with no token counts."""

    __slots__ = ()

    def _not_found(self, text: str) -> str:
        if not self.items:
            return "Messages before this reply were erased, or were not in its thread, so its record cannot name them."
        return f"{text!r} was in no message at that time. The record does not have the text of slots or knowledge."


def past_report(history: History, turn: int | None) -> PastReport:
    """The report from the newest reply that has a record: of one turn, or with None of the whole chat."""
    reply = history.newest(lambda m: m.role == "assistant" and turn in (None, m.turn) and RECORD in m.metadata)
    if reply is None:
        where = "this chat" if turn is None else f"turn {turn}"
        raise InputError(
            f"No reply of {where} has a record of its request. Mosaic's "
            "chains, agents and engines keep one; otherwise add the reply with metadata=prompt.record."
        )
    try:
        _version, chat, figures, summarized, runs = json.loads(reply.metadata[RECORD])
        end, checksum, first_selected = chat
        lens, limit, counter, stable_tokens, sections = figures
    except (TypeError, ValueError) as error:
        raise InputError(f"The reply's metadata[{RECORD!r}] is not Mosaic's record, but your own value.") from error

    # If earlier messages were removed since, the record's positions would name the wrong ones.
    is_intact = end <= history.first or (end <= history.end and _id_checksum(history[end - 1]) == checksum)
    items: list[Item] = []
    if is_intact:
        items = list(_items(history, end, first_selected, range(*summarized), *runs))
    return PastReport(lens, limit, sum(sections.values()), stable_tokens, counter, False, sections, items)


def _items(
    history: History,
    end: int,
    first_selected: int,
    summarized: range,
    sent_runs: list[int],
    shortened_runs: list[int],
    quoted_runs: dict[str, list[int]],
) -> Iterator[Item]:
    sent = _positions(sent_runs)
    shortened = _positions(shortened_runs)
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
        elif position < first_selected:
            fate, reason = "cut by the lens", "older than what the lens selects"
        else:
            covered = "the summary covered it" if position in summarized else "it was not recalled"
            fate, reason = "left out", f"not in the window, and {covered}"
        yield message_item(quoted.get(position, "history"), position, history[position], fate, reason, 0)
