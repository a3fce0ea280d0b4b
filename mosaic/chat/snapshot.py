"""A chat as JSON data, and back. Databases and checkpoints hold the same records."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from mosaic.chat.cache import ChatCache
from mosaic.chat.changes import (
    AddKnowledge,
    Append,
    Change,
    ClearMessages,
    DropKnowledge,
    Erase,
    NextTurn,
    Pin,
    Restore,
    Rewind,
    WriteSlot,
)
from mosaic.chat.history import History, Log
from mosaic.chat.records import CorruptRecordError, SnapshotRecord, check
from mosaic.chat.state import ChatState, Derived, Embedding, PastTurnUsage, Retrieved, Summary, valid_embeddings
from mosaic.errors import InputError, SnapshotError
from mosaic.values import checks
from mosaic.values.checks import freeze, thaw
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.messages import Message, ToolCall, id_by_position
from mosaic.values.slots import SlotEntry

T = TypeVar("T")

FORMAT_VERSION = 2
Record = dict[str, Any]

FAULTS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What the loaders here raise for a corrupt record."""


_MESSAGE_LABELS = {"toolCallId": "tool_call_id", "name": "name", "id": "id", "turn": "turn"}
_MESSAGE_MAPPINGS = ("tags", "metadata", "fields", "native")
_ENTRY_KEYS = {
    "present": "present",
    "lifecycle": "lifecycle",
    "persistence": "persistence",
    "writeCount": "write_count",
    "writer": "writer",
    "turn": "turn",
    "position": "position",
}


def dump_state(state: ChatState) -> Record:
    return {
        "version": FORMAT_VERSION,
        "turnCount": state.turn,
        **({"user": state.user} if state.user else {}),
        "messages": [dump_message(message) for message in state.messages.for_readers()],
        "droppedMessages": state.messages.first,
        **({"sparedMessages": list(state.messages.spared)} if state.messages.spared else {}),
        "slots": {name: thaw(entry.data) for name, entry in state.slots.items() if entry.present},
        "slotDetails": {name: _dump_details(entry) for name, entry in state.slots.items()},
        "knowledge": [dump_retrieved(retrieved) for retrieved in state.knowledge],
        "derived": dump_derived(state.derived),
        "embeddings": dump_embeddings(state.embeddings),
    }


def load_state(snapshot: object) -> ChatState:
    """Validate all of a snapshot, and give the state that it describes."""
    if not isinstance(snapshot, Mapping):
        raise SnapshotError(f"A snapshot is a dict, as snapshot() or json.load gives it. Got {checks.brief(snapshot)}.")
    version = snapshot.get("version", FORMAT_VERSION)
    if type(version) is int and version > FORMAT_VERSION:
        raise SnapshotError(
            f"This snapshot has format version {version}, and this Mosaic reads up to {FORMAT_VERSION}. "
            "Upgrade mosaic-context to open it."
        )
    try:
        check(SnapshotRecord, dict(snapshot))
        return _state_of(snapshot)
    except CorruptRecordError as error:
        raise SnapshotError(f"The snapshot is corrupt at {error} Nothing was restored.") from error


def _state_of(snapshot: Mapping[str, Any]) -> ChatState:
    """Someone may have edited or cut its messages, so nothing may point past the last one or outlive its source."""
    messages, latest, turn = [], 0, snapshot["turnCount"]
    dropped = snapshot.get("droppedMessages", 0)
    spared = sorted({position for position in snapshot.get("sparedMessages", ()) if position < dropped})
    for index, record in enumerate(snapshot["messages"]):
        position = spared[index] if index < len(spared) else dropped + index - len(spared)
        try:
            messages.append(message := load_message(record, position))
        except FAULTS as error:
            raise CorruptRecordError(f"messages[{index}]", cause_of(error)) from error
        if message.turn is not None and not latest <= (latest := message.turn) <= turn:
            raise CorruptRecordError(f"messages[{index}]", f"Its turn, {latest}, is out of order or past turnCount.")
    history = History.of(messages[len(spared) :], dropped, dict(zip(spared, messages, strict=False)))
    details, values, slots = snapshot.get("slotDetails", {}), snapshot["slots"], {}
    for name in {**details, **values}:
        record = {**details.get(name, {}), "value": values.get(name), "present": name in values}
        entry = _loaded(f"slots[{checks.brief(name)}]", load_entry, record)
        is_within = entry.position <= history.end
        slots[name] = entry if is_within else replace(entry, position=history.end, previous=None)
    retrieved = [_loaded("knowledge", load_retrieved, record) for record in snapshot.get("knowledge", ())]
    knowledge = Log.of([Retrieved(chunk, min(position, history.end)) for chunk, position in retrieved])
    derived = _loaded("derived", partial(load_derived, history=history), snapshot.get("derived", {}))
    embeddings = Log[Embedding]().extended(_loaded("embeddings", load_embeddings, snapshot.get("embeddings", {})))
    embeddings = valid_embeddings(embeddings, history)
    state = ChatState(history, slots, knowledge, turn, derived.valid_for(history), embeddings, ChatCache())
    return state._replace(user=snapshot.get("user") or None)


def _loaded(place: str, load: Callable[[Any], T], record: object) -> T:
    try:
        return load(record)
    except FAULTS as error:
        raise CorruptRecordError(place, cause_of(error)) from error


def dump_message(message: Message) -> Record:
    record: Record = {"role": message.role, "content": message.content}
    if message.timestamp:
        record["timestamp"] = message.timestamp.isoformat()
    if message.pinned:
        record["pinned"] = True
    if message.undated:
        record["undated"] = True
    if message.blocks:
        record["blocks"] = thaw(list(message.blocks))
    if message.tool_calls:
        record["toolCalls"] = [
            {"id": call.id, "name": call.name, "arguments": call.arguments, "fields": thaw(call.fields)}
            for call in message.tool_calls
        ]
    for key, attribute in _MESSAGE_LABELS.items():
        if (label := getattr(message, attribute)) is not None:
            record[key] = label
    for key in _MESSAGE_MAPPINGS:
        if mapping := getattr(message, key):
            record[key] = thaw(mapping)
    return record


def load_message(record: Mapping[str, Any], position: int | None = None) -> Message:
    get = record.get
    return Message(
        record["role"],
        get("blocks") or record["content"],
        tool_calls=[ToolCall(**call) for call in record["toolCalls"]] if "toolCalls" in record else (),
        tool_call_id=get("toolCallId"),
        name=get("name"),
        id=get("id") or (None if position is None else id_by_position(position)),
        tags=get("tags"),
        metadata=get("metadata"),
        fields=get("fields"),
        native=get("native"),
        timestamp=datetime.fromisoformat(record["timestamp"]),
        turn=get("turn"),
        pinned=get("pinned", False),
        undated=get("undated", False),
    )


def dump_entry(entry: SlotEntry) -> Record:
    return {"value": thaw(entry.data), **_dump_details(entry)}


def load_entry(record: Mapping[str, Any]) -> SlotEntry:
    previous = None
    for earlier in record.get("earlier", ()):
        previous = _load_write(earlier, previous)
    return _load_write(record, previous)


def dump_retrieved(retrieved: Retrieved) -> Record:
    chunk = retrieved.chunk
    labels = {key: getattr(chunk, key) for key in ("content", "score", "source", "id", "citation")}
    labels |= {} if chunk.rank is None else {"rank": chunk.rank}
    labels |= {"attachments": thaw(list(chunk.attachments))} if chunk.attachments else {}
    return {**labels, "meta": _as_json(chunk.meta), "position": retrieved.position}


def load_retrieved(record: Mapping[str, Any]) -> Retrieved:
    fields = dict(record)
    position = fields.pop("position", 0)
    return Retrieved(KnowledgeChunk(**{**fields, "meta": freeze(fields.get("meta"), "A chunk's meta")}), position)


def dump_derived(derived: Derived) -> Record:
    return {
        "demands": [list(usage) for usage in derived.past_turns],
        "summaries": {key: _dump_summary(summary) for key, summary in derived.summaries.items()},
        "usage_ratios": dict(derived.usage_ratios),
    }


def load_derived(record: Mapping[str, Any], history: History) -> Derived:
    return Derived(
        tuple(PastTurnUsage(*usage) for usage in record.get("demands", ())),
        {key: _load_summary(summary, history) for key, summary in record.get("summaries", {}).items()},
        dict(record.get("usage_ratios", {})),
    )


def dump_embeddings(embeddings: Iterable[Embedding]) -> Record:
    return {
        key if source is None else f"{key}:{source:x}": base64.b64encode(vector).decode()
        for key, vector, source in embeddings
    }


def load_embeddings(record: Mapping[str, Any]) -> list[Embedding]:
    embeddings = []
    for label, text in record.items():
        parts, vector = re.fullmatch("(.*):([0-9a-f]+)", label, re.DOTALL), base64.b64decode(text, validate=True)
        if len(vector) % 2:
            raise InputError("A vector is cut short.")
        embeddings.append(Embedding(parts[1], vector, int(parts[2], 16)) if parts else Embedding(label, vector))
    return embeddings


def dump_change(change: Change) -> Record | None:
    """A change that waits in a checkpoint or a saved run, or `None` for one that is simply made again.

    Values and chunks are JSON text, since a checkpoint's own format takes no integer past 64 bits.
    """
    match change:
        case Append():
            return {"messages": list(map(dump_message, change.messages)), "keep": change.keep}
        case ClearMessages():
            return {"replace": [], "seen": list(change.seen)}
        case Rewind():
            slots = None if change.slots is None else {name: dump_entry(entry) for name, entry in change.slots.items()}
            return {"rewind": [change.end, change.turn], "seen": list(change.seen), "slots": slots}
        case Erase():
            return {"erase": change.message_id, "content": thaw(change.content)}
        case Restore():
            return {"restore": dump_state(change.chat), "seen": list(change.seen)}
        case WriteSlot():
            return {"slot": change.name, "write": dump_portable_entry(change.entry), "update": change.is_update}
        case AddKnowledge():
            return {"chunks": [json.dumps(dump_retrieved(Retrieved(chunk, 0))) for chunk in change.chunks]}
        case DropKnowledge():
            return {"forget": change.source, "only": change.only and json.dumps(list(change.only))}
        case Pin():
            return {"pin": change.message_id, "pinned": change.pinned}
        case NextTurn():
            return {"nextTurn": [list(change.kept_slots), change.kept_chunks]}
    return None


def load_change(record: Mapping[str, Any]) -> Change:
    match record:
        case {"messages": messages}:
            return Append(list(map(load_message, messages)), record.get("keep", 0))
        case {"replace": [], "seen": seen}:
            return ClearMessages(tuple(seen))
        case {"rewind": [end, turn], "seen": seen, "slots": slots}:
            return Rewind(end, turn, tuple(seen), slots and {name: load_entry(entry) for name, entry in slots.items()})
        case {"erase": message_id, "content": content}:
            return Erase(message_id, content)
        case {"restore": chat}:
            return Restore(load_state(chat), tuple(record.get("seen", ())))
        case {"slot": name, "write": entry, "update": is_update}:
            return WriteSlot(name, load_portable_entry(entry), is_update)
        case {"forget": source}:
            only = record.get("only")
            return DropKnowledge(source, frozenset(map(tuple, json.loads(only))) if only else None)
        case {"pin": message_id, "pinned": pinned}:
            return Pin(message_id, pinned)
        case {"nextTurn": kept}:
            return NextTurn(*kept)
    chunks = record["chunks"] if "chunks" in record else [record["chunk"]]  # release 0.1.0 wrote them one by one
    return AddKnowledge([load_retrieved(json.loads(chunk)).chunk for chunk in chunks])


def dump_portable_entry(entry: SlotEntry) -> Record:
    """A slot's entry, without its place among the messages, and with its value as JSON text."""
    record = dump_entry(replace(entry, position=0, previous=None))
    return record | {"value": json.dumps(record["value"])}


def load_portable_entry(record: Record) -> SlotEntry:
    return load_entry(record | {"value": json.loads(record["value"])})


def cause_of(error: Exception) -> str:
    return f"{error} is missing." if isinstance(error, KeyError) else str(error).rstrip(".") + "."


def _dump_details(entry: SlotEntry) -> Record:
    earlier = []
    older = entry.previous
    while older:
        earlier.append(dump_entry(replace(older, previous=None)))
        older = older.previous
    details = {key: getattr(entry, attribute) for key, attribute in _ENTRY_KEYS.items()}
    details |= {"scope": entry.scope} if entry.scope != "chat" else {}
    return {**details, "earlier": earlier[::-1]} if earlier else details


def _load_write(record: Mapping[str, Any], previous: SlotEntry | None) -> SlotEntry:
    details = {attribute: record[key] for key, attribute in _ENTRY_KEYS.items() if key in record}
    return SlotEntry(
        freeze(record.get("value"), "Its value"), previous=previous, scope=record.get("scope", "chat"), **details
    )


def _dump_summary(summary: Summary) -> list[Any]:
    return [summary.first, summary.end, f"{summary.selection}:{summary.digest:x}", summary.text]


def _load_summary(record: Sequence[Any], history: History) -> Summary:
    """Release 0.1.0 wrote no digest, so its summaries are taken to be of the messages that they come with."""
    first, end, fingerprint, text = record
    if first > end:
        raise InputError("A summary ends before it starts.")
    selection, _, digest = fingerprint.partition(":")
    return Summary(first, end, selection, int(digest, 16) if digest else history.digest(first, end), text)


def _as_json(value: Any, depth: int = 0) -> Any:
    """A retriever's metadata may hold anything, and must not fail the turn: other objects are stored as text."""
    if isinstance(value, int) and value.bit_length() > checks.MAX_INTEGER_BITS:
        raise InputError("A chunk's meta holds a number of over 4,000 digits, which JSON cannot store. Use a string.")
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if depth < checks.MAX_NESTING:
        if isinstance(value, Mapping):
            return {str(key): _as_json(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [_as_json(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((_as_json(item, depth + 1) for item in value), key=repr)
        if hasattr(value, "tolist") and not isinstance(value, type):
            return _as_json(value.tolist(), depth + 1)
    return value.isoformat() if isinstance(value, datetime) else str(value)
