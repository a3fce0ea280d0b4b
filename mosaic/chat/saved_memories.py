"""Memories, and a turn's edits to them, as JSON data. This is a stored format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from mosaic.chat.memories import AddNote, ForgetNote, MessageKey, QuotingChat
from mosaic.values.memories import Memory, MemorySource


def dump_memory(note: Memory) -> dict[str, Any]:
    return {
        "id": note.id,
        "text": note.text,
        "source": _dump_source(note.source) if note.source else None,
        "createdAt": note.created_at.isoformat(),
        "statedAt": note.stated_at.isoformat(),
        "expires": _dump_time(note.expires),
        "earlierSources": list(map(_dump_source, note.earlier_sources)),
    }


def load_memory(record: Mapping[str, Any]) -> Memory:
    return Memory(
        id=record["id"],
        text=record["text"],
        source=_load_source(record["source"]) if record["source"] else None,
        created_at=datetime.fromisoformat(record["createdAt"]),
        stated_at=datetime.fromisoformat(record["statedAt"]),
        expires=_load_time(record["expires"]),
        earlier_sources=tuple(map(_load_source, record["earlierSources"])),
    )


def dump_forgotten(memory_id: str, messages: Iterable[MessageKey]) -> dict[str, Any]:
    """What is left of a forgotten memory: its id, and which messages are kept out of recall."""
    return {"id": memory_id, "messages": [{"id": key.id, "sent": _dump_time(key.sent)} for key in messages]}


def load_forgotten(record: Mapping[str, Any]) -> ForgetNote:
    return ForgetNote(record["id"], tuple(MessageKey(key["id"], _load_time(key["sent"])) for key in record["messages"]))


def dump_quoting(chats: Mapping[str, QuotingChat]) -> dict[str, Any]:
    return {"quoting": [[chat_id, sorted(chat.sources), chat.marks] for chat_id, chat in chats.items()]}


def load_quoting(record: Mapping[str, Any]) -> dict[str, QuotingChat]:
    return {chat_id: QuotingChat(frozenset(sources), marks) for chat_id, sources, marks in record["quoting"]}


def dump_edit(edit: AddNote | ForgetNote) -> dict[str, Any]:
    if isinstance(edit, AddNote):
        return {"add": dump_memory(edit.note), "replaces": edit.replaces}
    return dump_forgotten(edit.id, edit.messages)


def load_edit(record: Mapping[str, Any]) -> AddNote | ForgetNote:
    if "add" in record:
        return AddNote(load_memory(record["add"]), record["replaces"])
    return load_forgotten(record)


def _dump_source(source: MemorySource) -> dict[str, str]:
    return {"chat": source.chat, "messageId": source.message_id}


def _load_source(record: Mapping[str, str]) -> MemorySource:
    return MemorySource(record["chat"], record["messageId"])


def _dump_time(time: datetime | None) -> str | None:
    return time.isoformat() if time else None


def _load_time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
