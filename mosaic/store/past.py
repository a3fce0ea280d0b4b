"""What a store keeps of a chat's past: each write to a slot, and the versions that rewinds displaced."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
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
from mosaic.values.slots import SlotEntry

_WORTH_A_DELTA = 200  # bytes of a value


class SlotWrite(NamedTuple):
    """One write to a slot, as `Store.slot_history` gives it.

    Attributes:
        slot: The slot's name.
        value: The value as JSON data.
        present: False if the write cleared or consumed the value.
        writer: The name that was given to `as_`, or `None`.
        turn: The turn of the write, or `None` if a restored snapshot did not say.
    """

    slot: str
    value: Any
    present: bool
    writer: str | None
    turn: int | None


def write_records(head: ChatState | None, commit: Commit) -> Iterator[tuple[str, bytes]]:
    """The slot's name and the record of each of a commit's writes.

    A record is `[value, present, writer, turn]`. For a long value it is `[difference, present, writer, turn, "delta"]`,
    with the difference from the slot's value before.
    """
    writes = [(change.name, change.entry) for change in commit.of_kind(WriteSlot)]
    latest: dict[str, SlotEntry] = {}
    if writes and head and commit.state.continues(head):
        latest = head.slots_of("chat")
    if commit.of_kind(Restore):
        writes = list(commit.state.slots.items())
    for name, entry in writes:
        yield name, _write_record(entry, latest.get(name))
        latest[name] = entry


def _write_record(entry: SlotEntry, before: SlotEntry | None) -> bytes:
    value = thaw(entry.data)
    details = [entry.present, entry.writer, entry.turn]
    if before and before.present and entry.scope == "chat":  # another chat may have written a user's slot in between
        text = dumped(value)
        if len(text) > _WORTH_A_DELTA:
            return dumped([_difference(dumped(thaw(before.data)), text), *details, "delta"])
    return dumped([value, *details])


def slot_writes(slot: str, records: Iterable[bytes]) -> list[SlotWrite]:
    """The writes that all of one slot's records describe, oldest first."""
    writes: list[SlotWrite] = []
    for value, present, writer, turn, *is_delta in map(loaded, records):
        if is_delta:
            value = loaded(_patched(dumped(writes[-1].value), _Difference(*value)))
        writes.append(SlotWrite(slot, value, present, writer, turn))
    return writes


def rewound_record(record: bytes, rewind: Rewind) -> bytes | None:
    """A write's record after a rewind, or `None` if the rewind undoes the write."""
    value, present, writer, turn, *rest = loaded(record)
    if turn is None or turn <= rewind.turn:
        return record
    if rewind.slots is not None:
        return None
    # The slots keep their values, so the write now counts as one of the last turn that stays.
    return dumped([value, present, writer, max(rewind.turn, 0), *rest])


def rewind_to(turn: int, state: ChatState, writes_of: Callable[[str], list[SlotWrite]]) -> Rewind:
    """The change that takes a chat to before a turn, with its slots."""
    if turn > state.turn + 1:
        raise InputError(f"This chat's last turn is {state.turn}, so it cannot go back to before turn {turn}.")
    slots = {}
    for name, entry in state.slots_of("chat").items():
        earlier = [write for write in writes_of(name) if write.turn is None or write.turn < turn]
        if not earlier:
            continue
        last = earlier[-1]
        has_expired = entry.lifecycle == "turn-scoped" and last.turn != turn - 1
        present = last.present and not has_expired
        slots[name] = replace(
            entry,
            data=freeze(last.value, name) if present else None,
            present=present,
            writer=last.writer,
            turn=last.turn,
            write_count=len(earlier),
            position=0,
            previous=None,
        )
    return Rewind(state.messages.start_of_turn(turn), turn - 1, state.progress, slots)


def earlier_versions(head: ChatState, records: Iterable[bytes]) -> list[ChatState]:
    """The versions that these records describe, newest first.

    Each record says how many messages its version `keeps` of the next newer one, and which messages follow them.
    """
    versions = []
    history = head.messages
    for record in map(loaded, records):
        kept = history.up_to(record["keeps"]).detached() if record["keeps"] else History()
        history = kept.extended(list(map(snapshot.load_message, record["messages"])))
        slots = {name: snapshot.load_entry(entry) for name, entry in record["slots"].items()}
        versions.append(ChatState.empty()._replace(messages=history, slots=slots, turn=record["turn"], user=head.user))
    return versions


def versions_after(head: ChatState, commit: Commit, read: Callable[[], list[bytes]]) -> tuple[list[bytes], bool]:
    """The records of versions that a commit adds, newest first, and whether they replace all the stored ones.

    `read` gives the stored records. It is called only if the commit erases a message.
    """
    if any(isinstance(change, Restore | ClearMessages) for change in commit.changes):
        return [], True
    new = commit.state.messages
    is_rewound = bool(commit.of_kind(Rewind))
    if erasures := commit.of_kind(Erase):
        versions = earlier_versions(head, read())
        if is_rewound:
            versions.insert(0, head)
        return _records_after_erasing(versions, erasures, head, new), True
    if not is_rewound:
        return [], False
    keeps = 0 if head.messages.first else head.messages.shared_with(new)
    tail = head.messages.since(keeps) if keeps else list(head.messages)
    return [_version_record(head, tail, keeps)], False


def _records_after_erasing(
    versions: list[ChatState], erasures: Sequence[Erase], head: ChatState, new: History
) -> list[bytes]:
    """The records of these versions, newest first, without the erased text."""
    records = []
    newer = list(new)
    current_ids = {message.id for message in new}
    for version in versions:
        messages = list(version.messages)
        for erasure in erasures:
            messages = _erased(messages, erasure, head, current_ids)
        keeps = 0 if new.first else _common_start(messages, newer)
        records.append(_version_record(version, messages[keeps:], keeps))
        newer = messages
    return records


def _erased(messages: list[Message], erasure: Erase, head: ChatState, current_ids: set[str | None]) -> list[Message]:
    """A version's messages after an erasure. A question that was asked again has another id, so its text counts too."""
    position = head.messages.position_of(erasure.message_id)
    said = None
    if position is not None:
        said = (head.messages[position].role, head.messages[position].content)
    kept = []
    for message in messages:
        is_copy = message.content and (message.role, message.content) == said and message.id not in current_ids
        if message.id != erasure.message_id and not is_copy:
            kept.append(message)
        elif edited := erasure.of(message):
            kept.append(edited)
    return kept


def _common_start(one: list[Message], other: list[Message]) -> int:
    """How many equal messages both lists begin with."""
    count = 0
    while count < min(len(one), len(other)) and one[count] == other[count]:
        count += 1
    return count


def _version_record(version: ChatState, tail: list[Message], keeps: int) -> bytes:
    slots = {
        name: snapshot.dump_entry(replace(entry, position=0, previous=None)) for name, entry in version.slots.items()
    }
    messages = list(map(snapshot.dump_message, tail))
    return dumped({"keeps": keeps, "messages": messages, "turn": version.turn, "slots": slots})


class _Difference(NamedTuple):
    """How to make new bytes from old ones."""

    head: int
    """How many bytes stay at the start."""
    middle: str
    """The new bytes after the head, as Latin-1, since they may begin or end inside a character."""
    tail: int
    """How many bytes stay at the end."""


def _difference(old: bytes, new: bytes) -> _Difference:
    most = min(len(old), len(new))
    # Bisecting compares whole slices, which is far quicker than a loop over bytes.
    head = bisect_left(range(1, most + 1), True, key=lambda size: old[:size] != new[:size])
    tail = bisect_left(range(1, most - head + 1), True, key=lambda size: old[-size:] != new[-size:])
    return _Difference(head, new[head : len(new) - tail].decode("latin-1"), tail)


def _patched(old: bytes, difference: _Difference) -> bytes:
    return old[: difference.head] + difference.middle.encode("latin-1") + old[len(old) - difference.tail :]
