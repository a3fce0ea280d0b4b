"""A chat as JSON data, and back. Databases and checkpoints hold the same records."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain, count
from typing import Any, TypeVar

from mosaic.chat.cache import ChatCache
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

FORMAT_VERSION = 3
Record = dict[str, Any]

FAULTS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What the loaders here raise for a corrupt record."""

# From a record's key to the attribute that it holds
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
    """A chat's snapshot."""
    history = state.messages
    snapshot: Record = {"version": FORMAT_VERSION, "turnCount": state.turn}
    if state.user:
        snapshot["user"] = state.user
    snapshot["messages"] = [dump_message(message) for message in history.for_readers()]
    snapshot["droppedMessages"] = history.first
    if history.spared:
        snapshot["sparedMessages"] = list(history.spared)
    snapshot["slots"] = {name: thaw(entry.data) for name, entry in state.slots.items() if entry.present}
    snapshot["slotDetails"] = {name: _dump_details(entry) for name, entry in state.slots.items()}
    snapshot["knowledge"] = [dump_retrieved(retrieved) for retrieved in state.knowledge]
    snapshot["derived"] = dump_derived(state.derived)
    snapshot["embeddings"] = dump_embeddings(state.embeddings)
    return snapshot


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
    """The chat in a snapshot of the right shape.

    Someone may have edited or cut its messages, so nothing may point past the last one or outlive its source.
    """
    history = _history_of(snapshot)
    slots = _slots_of(snapshot, history.end)
    retrieved = [_loaded("knowledge", load_retrieved, record) for record in snapshot.get("knowledge", ())]
    derived = _loaded("derived", partial(load_derived, history=history), snapshot.get("derived", {}))
    embeddings = _loaded("embeddings", load_embeddings, snapshot.get("embeddings", {}))
    return ChatState(
        messages=history,
        slots=slots,
        knowledge=Log.of([Retrieved(chunk, min(position, history.end)) for chunk, position in retrieved]),
        turn=snapshot["turnCount"],
        derived=derived.valid_for(history),
        embeddings=valid_embeddings(Log.of(embeddings), history),
        cache=ChatCache(),
        user=snapshot.get("user") or None,
    )


def _history_of(snapshot: Mapping[str, Any]) -> History:
    """A snapshot's messages. The first ones are those that retention spared, at the positions in `sparedMessages`."""
    dropped = snapshot.get("droppedMessages", 0)
    spared = sorted({position for position in snapshot.get("sparedMessages", ()) if position < dropped})
    positions = chain(spared, count(dropped))
    messages = []
    latest_turn = 0
    for index, record in enumerate(snapshot["messages"]):
        try:
            message = load_message(record, next(positions))
        except FAULTS as error:
            raise CorruptRecordError(f"messages[{index}]", cause_of(error)) from error
        if message.turn is not None:
            if not latest_turn <= message.turn <= snapshot["turnCount"]:
                cause = f"Its turn, {message.turn}, is out of order or past turnCount."
                raise CorruptRecordError(f"messages[{index}]", cause)
            latest_turn = message.turn
        messages.append(message)
    return History.of(messages[len(spared) :], dropped, dict(zip(spared, messages, strict=False)))


def _slots_of(snapshot: Mapping[str, Any], end: int) -> dict[str, SlotEntry]:
    """A snapshot's slots, with no position past `end`."""
    details = snapshot.get("slotDetails", {})
    values = snapshot["slots"]
    slots = {}
    for name in {**details, **values}:
        record = {**details.get(name, {}), "value": values.get(name), "present": name in values}
        entry = _loaded(f"slots[{checks.brief(name)}]", load_entry, record)
        if entry.position > end:
            entry = replace(entry, position=end, previous=None)
        slots[name] = entry
    return slots


def _loaded(place: str, load: Callable[[Any], T], record: object) -> T:
    """Load a record, and name its place in the snapshot if it is corrupt."""
    try:
        return load(record)
    except FAULTS as error:
        raise CorruptRecordError(place, cause_of(error)) from error


def dump_message(message: Message) -> Record:
    """A message's record, without the keys that have their defaults."""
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
    """The message in a record. Given its `position`, one without an id gets the same id in every process."""
    get = record.get
    message_id = get("id") or None
    if message_id is None and position is not None:
        message_id = id_by_position(position)
    return Message(
        record["role"],
        get("blocks") or record["content"],
        tool_calls=[ToolCall(**call) for call in record["toolCalls"]] if "toolCalls" in record else (),
        tool_call_id=get("toolCallId"),
        name=get("name"),
        id=message_id,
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
    """A slot's record, with its value."""
    return {"value": thaw(entry.data), **_dump_details(entry)}


def load_entry(record: Mapping[str, Any]) -> SlotEntry:
    """A slot's entry, with the chain of its `earlier` values in the current tool loop."""
    previous = None
    for earlier in record.get("earlier", ()):
        previous = _load_write(earlier, previous)
    return _load_write(record, previous)


def dump_retrieved(retrieved: Retrieved) -> Record:
    chunk = retrieved.chunk
    record: Record = {
        "content": chunk.content,
        "score": chunk.score,
        "source": chunk.source,
        "id": chunk.id,
        "citation": chunk.citation,
    }
    if chunk.rank is not None:
        record["rank"] = chunk.rank
    if chunk.attachments:
        record["attachments"] = thaw(list(chunk.attachments))
    record["meta"] = _as_json(chunk.meta)
    record["position"] = retrieved.position
    return record


def load_retrieved(record: Mapping[str, Any]) -> Retrieved:
    fields = dict(record)
    position = fields.pop("position", 0)
    fields["meta"] = freeze(fields.get("meta"), "A chunk's meta")
    return Retrieved(KnowledgeChunk(**fields), position)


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
    """Each vector in Base64, under "key:source" with the source in hex, or under its key if the source is unknown."""
    record = {}
    for key, vector, source in embeddings:
        label = key if source is None else f"{key}:{source:x}"
        record[label] = base64.b64encode(vector).decode()
    return record


def load_embeddings(record: Mapping[str, Any]) -> list[Embedding]:
    embeddings = []
    for label, text in record.items():
        vector = base64.b64decode(text, validate=True)
        if len(vector) % 2:
            raise InputError("A vector is cut short.")
        if parts := re.fullmatch("(?P<key>.*):(?P<source>[0-9a-f]+)", label, re.DOTALL):
            embeddings.append(Embedding(parts["key"], vector, int(parts["source"], 16)))
        else:
            embeddings.append(Embedding(label, vector))
    return embeddings


def cause_of(error: Exception) -> str:
    """One of the `FAULTS` as a sentence."""
    if isinstance(error, KeyError):
        return f"{error} is missing."
    return str(error).rstrip(".") + "."


def _dump_details(entry: SlotEntry) -> Record:
    """A slot's record, without its value."""
    details = {key: getattr(entry, attribute) for key, attribute in _ENTRY_KEYS.items()}
    if entry.scope != "chat":
        details["scope"] = entry.scope
    earlier = []
    older = entry.previous
    while older:
        earlier.append(dump_entry(replace(older, previous=None)))
        older = older.previous
    if earlier:
        details["earlier"] = earlier[::-1]
    return details


def _load_write(record: Mapping[str, Any], previous: SlotEntry | None) -> SlotEntry:
    details = {attribute: record[key] for key, attribute in _ENTRY_KEYS.items() if key in record}
    return SlotEntry(
        freeze(record.get("value"), "Its value"), previous=previous, scope=record.get("scope", "chat"), **details
    )


def _dump_summary(summary: Summary) -> list[Any]:
    return [summary.first, summary.end, f"{summary.selection}:{summary.digest:x}", summary.text]


def _load_summary(record: Sequence[Any], history: History) -> Summary:
    first, end, fingerprint, text = record
    if first > end:
        raise InputError("A summary ends before it starts.")
    selection, _, digest = fingerprint.partition(":")
    if not digest:  # release 0.1.0 wrote none, so its summaries are taken to be of the messages that they come with
        return Summary(first, end, selection, history.digest(first, end), text)
    return Summary(first, end, selection, int(digest, 16), text)


def _as_json(value: Any, depth: int = 0) -> Any:
    """A chunk's metadata as JSON data. It may hold anything and must not fail the turn, so the rest becomes text."""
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
