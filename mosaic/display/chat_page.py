"""A context, and a lens's view of one. Notebooks get shared, so neither shows an internal slot's value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from mosaic.chat.state import ChatState
from mosaic.compiler.reporting.report import document_of
from mosaic.context.inspection import entry_of
from mosaic.context.manager import ContextManager
from mosaic.display.markup import (
    LOOKS,
    Html,
    Node,
    abridged,
    allowance,
    chip,
    heading,
    note,
    page,
    passage,
    row,
    table,
    table_gap,
    tag,
    words,
)
from mosaic.values.blocks import kind_of
from mosaic.values.knowledge import KnowledgeChunk, KnowledgeFilter
from mosaic.values.messages import Message, plain_text
from mosaic.values.slots import Slot, SlotEntry
from mosaic.values.text import counted, one_line
from mosaic.views import View

_MOST_MESSAGES = 16
_MOST_PINS = 6
_MOST_CHUNKS = 12
_MOST_SLOTS = 40
_CHARACTERS = allowance(_MOST_MESSAGES + _MOST_PINS + _MOST_CHUNKS)
_SLOT_COLUMNS = ("Slot", "Value", "Type", "Kind", "Owner", "Last writer")


def context_page(context: ContextManager) -> Html:
    state, declared = context._state, dict(context._declared)
    names = {name: name for name in {**declared, **state.slots}}
    return page(
        "Context",
        [*_facts(state), "a transaction is open, and its changes are shown" if context.transaction else ""],
        _slots(state, names, declared, f"{len(names):,} known"),
        _chunks(KnowledgeFilter().select(state.chunks), f"{counted(len(state.knowledge), 'chunk')} for this turn"),
        _messages(context.all_messages(), counted(len(state.messages), "message")),
    )


def view_page(view: View) -> Html:
    state, messages, chunks = view._state, view.messages, view.knowledge
    names = view.lens.slot_names(state.slots)
    return page(
        ["Lens", words(view.lens.name, most=60)],
        _facts(state),
        _slots(state, names, view.slots._declared, f"{len(names):,} selected"),
        _chunks(chunks, f"{len(chunks):,} of {counted(len(state.knowledge), 'chunk')}"),
        _messages(messages, f"{len(messages):,} of {counted(len(state.messages), 'message')}"),
    )


def _facts(state: ChatState) -> list[str]:
    return [f"turn {state.turn:,}", f"user {one_line(state.user, 60)}" if state.user else ""]


def _slots(state: ChatState, names: Mapping[str, str], declared: Mapping[str, Slot[Any]], detail: str) -> Node:
    def show(alias: str) -> Html:
        name = names[alias]
        slot = declared.get(name)
        return _slot(alias if alias == name else f"{alias} ({name})", entry_of(state, name, slot), slot)

    rows = abridged(list(names), _MOST_SLOTS, show, "slot", table_gap(len(_SLOT_COLUMNS)))
    return heading("Slots", detail), table("mo-slots", _SLOT_COLUMNS, rows) if rows else None


def _slot(label: str, entry: SlotEntry, slot: Slot[Any] | None) -> Html:
    kind = (entry.persistence or "not declared") + f", {entry.lifecycle}" * (entry.lifecycle != "persistent")
    kind += ", the user's" * (entry.scope == "user")
    owners = "not declared" if slot is None else "anyone" if slot.owners is None else ", ".join(slot.owners) or "no one"
    writer = "none" if entry.turn is None else f"{entry.writer or 'the context'}, turn {entry.turn}"
    facts = (slot.type_name if slot else "not declared", kind, owners, writer)
    cells = (tag("td", "", words(fact, most=60), data_name=n) for n, fact in zip(_SLOT_COLUMNS[2:], facts, strict=True))
    return tag("tr", "", tag("th", "", words(label, most=60), scope="row"), tag("td", "mo-value", _value(entry)), cells)


def _value(entry: SlotEntry) -> Html:
    if entry.present and entry.visible:
        return words("None" if entry.text is None else entry.text or '""', "mo-code", 200)
    return tag("i", "mo-soft", "hidden" if entry.present else "not set")


def _chunks(chunks: Sequence[KnowledgeChunk], detail: str) -> Node:
    return heading("Knowledge", detail), abridged(chunks, _MOST_CHUNKS, _chunk, "chunk")


def _chunk(chunk: KnowledgeChunk) -> Html:
    label = f"{chunk.source}: {document}" if (document := document_of(chunk)) else chunk.source
    score = None if chunk.score is None else tag("span", "mo-soft", f"score {chunk.score:.3g}")
    return row(None, label, chunk.content, passage(chunk.content, _CHARACTERS), end=score)


def _messages(messages: Sequence[Message], detail: str) -> Node:
    """The newest, after what still bears on them: pinned messages, and the question of a long tool loop."""
    start = max(len(messages) - _MOST_MESSAGES, 0)
    pins = [index for index in range(start) if messages[index].pinned][-_MOST_PINS:]
    asked = next((index for index in reversed(range(len(messages))) if messages[index].role == "user"), start)
    shown = sorted({*pins, min(asked, start), *range(start, len(messages))}) if messages else []
    parts, end = [heading("Turns", detail)], 0
    for _, run in groupby(enumerate(shown), lambda pair: (pair[1] - pair[0], messages[pair[1]].turn)):
        indexes = [index for _, index in run]
        if skipped := indexes[0] - end:
            parts.append(note(f"⋯ {counted(skipped, 'more message' if end else 'earlier message')} ⋯"))
        parts.append(_turn([messages[index] for index in indexes]))
        end = indexes[-1] + 1
    return parts


def _turn(messages: list[Message]) -> Html:
    name = "no turn" if messages[0].turn is None else f"turn {messages[0].turn:,}"
    return tag("div", "mo-turn", note(name), tag("div", "", map(_message, messages)))


def _message(message: Message) -> Html:
    others = [f"[{kind}]" for kind in map(kind_of, message.blocks) if kind not in ("text", "call")]
    text = " ".join([*others, plain_text(message)])
    tags = ", ".join(f"{key}: {value}" for key, value in message.tags.items())
    end = [words(tags, "mo-soft", 28)] if tags else []
    if message.pinned:
        end.append(tag("span", "mo-pinned", chip(LOOKS["pinned"]), "pinned"))
    return row(None, message.role, text, passage(text, _CHARACTERS), end=end)
