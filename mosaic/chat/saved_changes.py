"""Changes that wait in a checkpoint or a saved run, as JSON data."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from mosaic.basics.caching import BoundedCache
from mosaic.chat.changes import (
    AddKnowledge,
    Append,
    Change,
    ClearMessages,
    DropKnowledge,
    EditMemories,
    Erase,
    NextTurn,
    Pin,
    Restore,
    Rewind,
    WriteSlot,
)
from mosaic.chat.saved_memories import dump_edit, load_edit
from mosaic.chat.snapshot import (
    Record,
    dump_entry,
    dump_message,
    dump_retrieved,
    dump_state,
    load_entry,
    load_message,
    load_retrieved,
    load_state,
)
from mosaic.chat.state import Retrieved
from mosaic.values.checks import thaw
from mosaic.values.slots import SlotEntry

# The functions of saved updates of users' slots, which another of the user's chats may overtake at any time.
_updates: BoundedCache[str, Callable[[SlotEntry], Any]] = BoundedCache(1000)


def dump_change(change: Change) -> Record | None:
    """A change's record, or `None` for a change that is not saved, since it is simply made again.

    Values and chunks are JSON text, since a checkpoint's own format takes no integer past 64 bits.
    """
    match change:
        case Append():
            return {"messages": list(map(dump_message, change.messages)), "keep": change.keep}
        case ClearMessages():
            return {"replace": [], "seen": list(change.seen)}
        case Rewind():
            slots = None
            if change.slots is not None:
                slots = {name: dump_entry(entry) for name, entry in change.slots.items()}
            return {"rewind": [change.end, change.turn], "seen": list(change.seen), "slots": slots}
        case Erase():
            return {"erase": change.message_id, "content": thaw(change.content)}
        case Restore():
            return {"restore": dump_state(change.chat), "seen": list(change.seen)}
        case WriteSlot():
            return _dump_write(change)
        case AddKnowledge():
            return {"chunks": [json.dumps(dump_retrieved(Retrieved(chunk, 0))) for chunk in change.chunks]}
        case DropKnowledge():
            only = json.dumps(list(change.only)) if change.only else change.only
            return {"forget": change.source, "only": only}
        case Pin():
            return {"pin": change.message_id, "pinned": change.pinned}
        case EditMemories():
            return {"memory": json.dumps(dump_edit(change.edit))}
        case NextTurn():
            return {"nextTurn": [list(change.kept_slots), change.kept_chunks]}
    return None


def load_change(record: Mapping[str, Any]) -> Change:
    """The change in a record that `dump_change` made, in this release or an earlier one."""
    match record:
        case {"messages": messages}:
            return Append(list(map(load_message, messages)), record.get("keep", 0))
        case {"replace": [], "seen": seen}:
            return ClearMessages(tuple(seen))
        case {"rewind": [end, turn], "seen": seen, "slots": slots}:
            if slots is not None:
                slots = {name: load_entry(entry) for name, entry in slots.items()}
            return Rewind(end, turn, tuple(seen), slots)
        case {"erase": message_id, "content": content}:
            return Erase(message_id, content)
        case {"restore": chat}:
            return Restore(load_state(chat), tuple(record.get("seen", ())))
        case {"slot": name, "write": entry, "update": is_update}:
            return WriteSlot(name, load_portable_entry(entry), is_update, _updates.get(record.get("function", "")))
        case {"forget": source}:
            if only := record.get("only"):
                return DropKnowledge(source, frozenset(map(tuple, json.loads(only))))
            return DropKnowledge(source)
        case {"pin": message_id, "pinned": pinned}:
            return Pin(message_id, pinned)
        case {"memory": edit}:
            return EditMemories(load_edit(json.loads(edit)))
        case {"nextTurn": kept}:
            return NextTurn(*kept)
    chunks = record["chunks"] if "chunks" in record else [record["chunk"]]  # release 0.1.0 wrote them one by one
    return AddKnowledge([load_retrieved(json.loads(chunk)).chunk for chunk in chunks])


def _dump_write(write: WriteSlot) -> Record:
    record = {"slot": write.name, "write": dump_portable_entry(write.entry), "update": write.is_update}
    if write.update and write.entry.scope == "user":
        key = uuid.uuid4().hex
        _updates.put(key, write.update)
        record["function"] = key
    return record


def dump_portable_entry(entry: SlotEntry) -> Record:
    """A slot's entry, without its place among the messages, and with its value as JSON text."""
    record = dump_entry(replace(entry, position=0, previous=None))
    return record | {"value": json.dumps(record["value"])}


def load_portable_entry(record: Record) -> SlotEntry:
    """The entry in a record that `dump_portable_entry` made."""
    return load_entry(record | {"value": json.loads(record["value"])})
