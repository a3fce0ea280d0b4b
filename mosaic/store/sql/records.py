"""A commit as the bytes that the tables hold. The records inside are those of a snapshot."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mosaic.chat import snapshot
from mosaic.chat.extents import Cut
from mosaic.chat.history import History, Log
from mosaic.chat.packs import corrupt, dumped, loaded
from mosaic.chat.records import CommitRecord, PartRecord, check
from mosaic.chat.state import ChatState
from mosaic.store.sql.tables import digest
from mosaic.values.messages import Message
from mosaic.values.slots import SlotEntry

_logger = logging.getLogger("mosaic.store")


def subject_of(chat_id: str) -> str:
    """How an error names a chat."""
    return f"Chat {chat_id!r}"


@contextmanager
def decoding(chat_id: str) -> Iterator[None]:
    """Turn the errors of reading a corrupt record of a chat into a `StoreError` that names the chat."""
    try:
        yield
    except snapshot.FAULTS as error:
        raise corrupt(subject_of(chat_id), error) from error


def dump_cuts(cuts: Sequence[Cut]) -> str:
    return json.dumps(cuts, separators=(",", ":"))


def load_cuts(record: str | None) -> Sequence[Cut]:
    if record is None:
        return ()
    return [Cut(*cut) for cut in json.loads(record)]


def dump_commit(new: ChatState, messages_from: int, vectors_from: int) -> bytes:
    """The record of a commit that appends the chat's messages and vectors from these numbers on."""
    record: snapshot.Record = {"turn": new.turn}
    if new.is_unstarted:
        record["unstarted"] = True
    if messages := new.messages.since(messages_from):
        record["messages"] = list(map(snapshot.dump_message, messages))
    if embeddings := new.embeddings.since(vectors_from):
        record["embeddings"] = snapshot.dump_embeddings(embeddings)
    if new.messages.first > messages_from:
        spared = [(position, snapshot.dump_message(message)) for position, message in new.messages.spared.items()]
        record |= {"dropped": new.messages.first, "spared": spared}
    return dumped(record)


def dump_slot(name: str, entry: SlotEntry, place: int = 0) -> bytes:
    """The record of a slot, which is number `place` among its chat's slots."""
    return dumped({"slot": name, "place": place, "entry": snapshot.dump_entry(entry)})


def load_slots(records: Iterable[bytes]) -> dict[str, SlotEntry]:
    """A user's slots, sorted by name so that every process states them in the same order.

    A corrupt one is left out, with a warning, since it would otherwise fail every chat of the user.
    """
    slots = {}
    for record in records:
        try:
            (part,) = _checked(PartRecord, [record])
            slots[part["slot"]] = snapshot.load_entry(part["entry"])
        except snapshot.FAULTS as error:
            cause = snapshot.cause_of(error)
            _logger.warning("A user's slot is corrupt in mosaic_user_slots, and is unset until it is set: %s", cause)
    return dict(sorted(slots.items()))


def dump_parts(old: ChatState, new: ChatState) -> Iterator[tuple[bytes, bytes]]:
    """The digest and the record of each part that differs between two states of a chat."""
    for place, (name, entry) in enumerate(new.slots.items()):
        if entry is not old.slots.get(name):
            yield digest(f"slot:{name}"), dump_slot(name, entry, place)
    if new.messages.pins != old.messages.pins:
        yield digest("pins"), dumped({"pins": list(new.messages.pins.items())})
    if new.knowledge is not old.knowledge:
        yield digest("knowledge"), dumped({"knowledge": list(map(snapshot.dump_retrieved, new.knowledge))})
    if new.derived != old.derived:
        was = snapshot.dump_derived(old.derived)
        for field, value in snapshot.dump_derived(new.derived).items():
            if value != was[field]:
                yield digest(f"derived:{field}"), dumped({"derived": {field: value}})


def with_commits(state: ChatState, records: Iterable[bytes]) -> ChatState:
    """The chat with the messages and vectors that these commits appended."""
    messages = state.messages
    embeddings = []
    new: list[Message] = []
    for record in _checked(CommitRecord, records):
        state = state._replace(turn=record["turn"], is_unstarted=record.get("unstarted", False))
        if "dropped" in record:  # only a snapshot brings a gap, so this is the chat's first record
            spared = {position: snapshot.load_message(message) for position, message in record.get("spared", ())}
            messages = History.of((), record["dropped"], spared)
        for position, message in enumerate(record.get("messages", ()), messages.end + len(new)):
            new.append(snapshot.load_message(message, position))
        if "embeddings" in record:
            embeddings.extend(snapshot.load_embeddings(record["embeddings"]))
    return state._replace(messages=messages.extended(new), embeddings=state.embeddings.extended(embeddings))


def with_parts(state: ChatState, records: Iterable[bytes]) -> ChatState:
    """The chat with these parts in the place of its own."""
    slots = dict(state.slots)
    knowledge = state.knowledge
    derived_fields = {}
    # Prompts state slots in the order of their first writes, so every process must agree on it.
    for part in sorted(_checked(PartRecord, records), key=lambda part: part.get("place", 0)):
        if "slot" in part:
            slots[part["slot"]] = snapshot.load_entry(part["entry"])
        elif "pins" in part:
            state = state._replace(messages=state.messages.with_pins(dict(part["pins"])))
        elif "knowledge" in part:
            knowledge = Log.of(list(map(snapshot.load_retrieved, part["knowledge"])))
        else:
            derived_fields.update(part["derived"])
    derived = state.derived
    if derived_fields:
        derived = snapshot.load_derived({**snapshot.dump_derived(derived), **derived_fields}, state.messages)
    return state._replace(slots=slots, knowledge=knowledge, derived=derived)


def _checked(shape: type, records: Iterable[bytes]) -> Iterator[Any]:
    for record in map(loaded, records):
        check(shape, record)
        yield record
