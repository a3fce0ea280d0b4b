"""What a store keeps of a chat's past: each write to a slot, and the versions that rewinds displaced."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from mosaic.chat import snapshot
from mosaic.chat.changes import ClearMessages, Erase, Restore, Rewind, WriteSlot
from mosaic.chat.history import History
from mosaic.chat.packs import dumped, loaded
from mosaic.chat.state import ChatState
from mosaic.errors import InputError
from mosaic.turns.checkout import Commit
from mosaic.values.checks import freeze, thaw
from mosaic.values.messages import Message

_WORTH_A_DELTA = 200


class SlotWrite(NamedTuple):
    """One write to a slot. `value` is JSON data. `present` is false if the write cleared or consumed the value."""

    slot: str
    value: Any
    present: bool
    writer: str | None
    turn: int | None


def write_records(head: ChatState | None, commit: Commit) -> Iterator[tuple[str, bytes]]:
    """The slot and the record of each write. A long value is kept as its difference from the one before."""
    entries = [(change.name, change.entry) for change in commit.of_kind(WriteSlot)]
    is_unbroken = head and commit.state.continues(head)
    last = head.slots_of("chat") if head and is_unbroken and entries else {}
    for name, entry in commit.state.slots.items() if commit.of_kind(Restore) else entries:
        record, old = [thaw(entry.data), entry.present, entry.writer, entry.turn], last.get(name)
        if old and old.present and entry.scope == "chat" and len(text := dumped(record[0])) > _WORTH_A_DELTA:
            record = [_difference(dumped(thaw(old.data)), text), *record[1:], "delta"]
        last[name] = entry
        yield name, dumped(record)


def slot_writes(slot: str, records: Iterable[bytes]) -> list[SlotWrite]:
    writes: list[SlotWrite] = []
    for value, present, writer, turn, *is_delta in map(loaded, records):
        if is_delta:
            (head, middle, tail), old = value, dumped(writes[-1].value)
            value = loaded(old[:head] + middle.encode("latin-1") + old[len(old) - tail :])
        writes.append(SlotWrite(slot, value, present, writer, turn))
    return writes


def rewound_record(record: bytes, rewind: Rewind) -> bytes | None:
    """A write of a displaced turn goes if the slots go back, or else counts as of the last turn that stays."""
    value, present, writer, turn, *rest = loaded(record)
    if turn is None or turn <= rewind.turn:
        return record
    return dumped([value, present, writer, max(rewind.turn, 0), *rest]) if rewind.slots is None else None


def rewind_to(turn: int, state: ChatState, writes_of: Callable[[str], list[SlotWrite]]) -> Rewind:
    """The change that takes a chat to before a turn, with its slots."""
    if turn > state.turn + 1:
        raise InputError(f"This chat's last turn is {state.turn}, so it cannot go back to before turn {turn}.")
    slots = {}
    for name, entry in state.slots_of("chat").items():
        if earlier := [write for write in writes_of(name) if write.turn is None or write.turn < turn]:
            _, value, present, writer, written = earlier[-1]
            present = present and (entry.lifecycle != "turn-scoped" or written == turn - 1)
            details: dict[str, Any] = {"writer": writer, "turn": written, "write_count": len(earlier), "position": 0}
            slots[name] = replace(entry, data=freeze(value, name) if present else None, present=present, **details)
    slots = {name: replace(entry, previous=None) for name, entry in slots.items()}
    return Rewind(state.messages.start_of_turn(turn), turn - 1, state.progress, slots)


def earlier_versions(head: ChatState, records: Iterable[bytes]) -> list[ChatState]:
    """Each record, newest first, says how its version differs from the one after it."""
    versions, history = [], head.messages
    for record in map(loaded, records):
        start = history.up_to(record["keeps"]).detached() if record["keeps"] else History()
        history = start.extended(list(map(snapshot.load_message, record["messages"])))
        slots = {name: snapshot.load_entry(entry) for name, entry in record["slots"].items()}
        versions.append(ChatState.empty()._replace(messages=history, slots=slots, turn=record["turn"], user=head.user))
    return versions


def versions_after(head: ChatState, commit: Commit, read: Callable[[], list[bytes]]) -> tuple[list[bytes], bool]:
    """The records that a commit adds, newest first, and whether they take the place of all the others."""
    if any(isinstance(change, Restore | ClearMessages) for change in commit.changes):
        return [], True
    new, erasures = commit.state.messages, commit.of_kind(Erase)
    displaced = [head] if commit.of_kind(Rewind) else []
    if not erasures:
        keeps = 0 if head.messages.first else head.messages.shared_with(new)
        tail = head.messages.since(keeps) if keeps else list(head.messages)
        return [_version_record(version, tail, keeps) for version in displaced], False
    records, later, current = [], list(new), {message.id for message in new}
    for version in (*displaced, *earlier_versions(head, read())):
        messages = _erased(list(version.messages), erasures, head, current)
        keeps = 0 if new.first else len(list(takewhile(bool, map(eq, messages, later))))
        records.append(_version_record(version, messages[keeps:], keeps))
        later = messages
    return records, True


def _erased(
    messages: list[Message], erasures: Sequence[Erase], head: ChatState, current: set[str | None]
) -> list[Message]:
    """A question that was asked again is in a version under another id, so its text counts too."""
    for erasure in erasures:
        position = head.messages.position_of(erasure.message_id)
        said = None if position is None else (head.messages[position].role, head.messages[position].content)
        kept = []
        for message in messages:
            is_copy = message.content and (message.role, message.content) == said and message.id not in current
            kept.append(erasure.of(message) if is_copy or message.id == erasure.message_id else message)
        messages = list(filter(None, kept))
    return messages


def _version_record(version: ChatState, tail: list[Message], keeps: int) -> bytes:
    slots = {
        name: snapshot.dump_entry(replace(entry, position=0, previous=None)) for name, entry in version.slots.items()
    }
    return dumped(
        {"keeps": keeps, "messages": list(map(snapshot.dump_message, tail)), "turn": version.turn, "slots": slots}
    )


def _difference(old: bytes, new: bytes) -> tuple[int, str, int]:
    """How many bytes they share at the start, what is new after those, and how many they share at the end."""
    most = min(len(old), len(new))
    head = bisect_left(range(1, most + 1), True, key=lambda size: old[:size] != new[:size])
    tail = bisect_left(range(1, most - head + 1), True, key=lambda size: old[-size:] != new[-size:])
    return head, new[head : len(new) - tail].decode("latin-1"), tail
