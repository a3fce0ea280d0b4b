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
from mosaic.values.memories import Memory
from mosaic.values.messages import Message, plain_text
from mosaic.values.slots import Slot, SlotEntry
from mosaic.values.text import counted, one_line
from mosaic.views import View, memories_in

_MOST_MESSAGES = 16
_MOST_PINS = 6
_MOST_CHUNKS = 12
_MOST_MEMORIES = 12
_MOST_SLOTS = 40
_CHARACTERS = allowance(_MOST_MESSAGES + _MOST_PINS + _MOST_CHUNKS)
_SLOT_COLUMNS = ("Slot", "Value", "Type", "Kind", "Owner", "Last writer")


def context_page(context: ContextManager) -> Html:
    state = context._state
    declared = dict(context._declared)
    names = {name: name for name in {**declared, **state.slots}}
    return page(
        "Context",
        [*_facts(state), "a transaction is open, and its changes are shown" if context.transaction else ""],
        _slots(state, names, declared, f"{len(names):,} known"),
        _memories(memories_in(state)),
        _chunks(KnowledgeFilter().select(state.chunks), f"{counted(len(state.knowledge), 'chunk')} for this turn"),
        _messages(context.all_messages(), counted(len(state.messages), "message")),
    )


def view_page(view: View) -> Html:
    state = view._state
    messages = view.messages
    chunks = view.knowledge
    names = view.lens.slot_names(state.slots)
    return page(
        ["Lens", words(view.lens.name, most=60)],
        _facts(state),
        _slots(state, names, view.slots._declared, f"{len(names):,} selected"),
        _memories(view.memories),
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
    """One row of the slots' table. `slot` is None if this context has not declared it."""
    type_name = slot.type_name if slot else "not declared"
    facts = (type_name, _kind(entry), _owners(slot), _last_writer(entry))
    columns = zip(_SLOT_COLUMNS[2:], facts, strict=True)
    cells = (tag("td", "", words(fact, most=60), data_name=column) for column, fact in columns)
    return tag("tr", "", tag("th", "", words(label, most=60), scope="row"), tag("td", "mo-value", _value(entry)), cells)


def _kind(entry: SlotEntry) -> str:
    parts: list[str] = [entry.persistence or "not declared"]
    if entry.lifecycle != "persistent":
        parts.append(str(entry.lifecycle))
    if entry.scope == "user":
        parts.append("the user's")
    return ", ".join(parts)


def _owners(slot: Slot[Any] | None) -> str:
    if slot is None:
        return "not declared"
    if slot.owners is None:
        return "anyone"
    return ", ".join(slot.owners) or "no one"


def _last_writer(entry: SlotEntry) -> str:
    if entry.turn is None:
        return "none"
    return f"{entry.writer or 'the context'}, turn {entry.turn}"


def _value(entry: SlotEntry) -> Html:
    if not entry.present:
        return tag("i", "mo-soft", "not set")
    if not entry.visible:
        return tag("i", "mo-soft", "hidden")
    if entry.text is None:
        return words("None", "mo-code", 200)
    return words(entry.text or '""', "mo-code", 200)


def _memories(notes: Sequence[Memory]) -> Node:
    if not notes:
        return None
    detail = f"{counted(len(notes), 'note')} about the user"
    return heading("Memories", detail), abridged(notes, _MOST_MEMORIES, _memory, "note")


def _memory(memory: Memory) -> Html:
    return row(None, str(memory.stated_at.date()), memory.text, passage(memory.text, _CHARACTERS))


def _chunks(chunks: Sequence[KnowledgeChunk], detail: str) -> Node:
    return heading("Knowledge", detail), abridged(chunks, _MOST_CHUNKS, _chunk, "chunk")


def _chunk(chunk: KnowledgeChunk) -> Html:
    label = chunk.source
    if document := document_of(chunk):
        label += f": {document}"
    score = None if chunk.score is None else tag("span", "mo-soft", f"score {chunk.score:.3g}")
    return row(None, label, chunk.content, passage(chunk.content, _CHARACTERS), end=score)


def _messages(messages: Sequence[Message], detail: str) -> Node:
    """The newest messages, after what still bears on them: pinned ones, and the question of a long tool loop."""
    start = max(len(messages) - _MOST_MESSAGES, 0)
    pins = [index for index in range(start) if messages[index].pinned][-_MOST_PINS:]
    asked = next((index for index in reversed(range(len(messages))) if messages[index].role == "user"), start)
    shown = sorted({*pins, min(asked, start), *range(start, len(messages))}) if messages else []
    parts = [heading("Turns", detail)]
    end = 0
    # A run is messages of one turn with no gap: their index less their place in `shown` is the same.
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
