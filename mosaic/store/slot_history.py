"""A slot's history: the record of each write, and taking a chat's slots back to an earlier turn."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from mosaic.chat.changes import Restore, Rewind, WriteSlot
from mosaic.chat.packs import dumped, loaded
from mosaic.chat.state import ChatState
from mosaic.turns.checkout import Commit
from mosaic.values.checks import freeze, thaw
from mosaic.values.slots import SlotEntry

_WORTH_A_DELTA = 200  # bytes of a value
_FIRST_PAGE = 8  # rows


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


class WriteRow(NamedTuple):
    """The record of one write, and its place: it is number `ordinal` among the writes of a chat's commit."""

    revision: int
    ordinal: int
    record: bytes


ReadNewest = Callable[[int], Sequence[WriteRow]]
"""Gives up to so many rows of a slot history, newest first."""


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


def rewound_rows(read: ReadNewest, rewind: Rewind) -> Iterator[tuple[WriteRow, bytes | None]]:
    """Each row that a rewind changes, with its new record, or with `None` if the rewind undoes the write."""
    last_revision = 0
    for row in _newest_first(read):
        if row.revision < last_revision:
            return
        value, present, writer, turn, *rest = loaded(row.record)
        if turn is None or turn <= rewind.turn:
            last_revision = row.revision  # earlier commits have no later turn, but a fork's one commit has any
        elif rewind.slots is not None:
            yield row, None
        else:  # the slots keep their values, so the write now counts as one of the last turn that stays
            yield row, dumped([value, present, writer, max(rewind.turn, 0), *rest])


def rewind_to(turn: int, state: ChatState, read: Callable[[str, int], Sequence[WriteRow]]) -> Rewind:
    """The change that takes a chat to before a turn, with its slots. `read` gives a slot's newest so many rows."""
    slots = {}
    for name, entry in state.slots_of("chat").items():
        is_unchanged = entry.turn is not None and entry.turn < turn
        if is_unchanged and (entry.lifecycle != "turn-scoped" or entry.turn != turn - 1):
            slots[name] = replace(entry, position=0, previous=None)
        elif earlier := _entry_before(turn, name, entry, partial(read, name)):
            slots[name] = earlier
    return Rewind(state.messages.start_of_turn(turn), turn - 1, state.progress, slots)


def _entry_before(turn: int, name: str, entry: SlotEntry, read: ReadNewest) -> SlotEntry | None:
    """A slot's entry as it was before a turn, or `None` if the slot had not been written by then."""
    undone = 0
    records: list[bytes] = []  # the last write before the turn, and any that it is a difference from
    for row in _newest_first(read):
        _, _, _, written_in, *is_delta = loaded(row.record)
        if not records and written_in is not None and written_in >= turn:
            undone += 1
            continue
        records.append(row.record)
        if not is_delta:
            break
    if not records:
        return None
    last = slot_writes(name, reversed(records))[-1]
    has_expired = entry.lifecycle == "turn-scoped" and last.turn != turn - 1
    present = last.present and not has_expired
    return replace(
        entry,
        data=freeze(last.value, name) if present else None,
        present=present,
        writer=last.writer,
        turn=last.turn,
        write_count=max(entry.write_count - undone, 1),
        position=0,
        previous=None,
    )


def _newest_first(read: ReadNewest) -> Iterator[WriteRow]:
    """The rows of a slot history, read in growing pages, so that going back a little costs little."""
    count = _FIRST_PAGE
    given = 0
    while True:
        rows = read(count)
        yield from rows[given:]
        if len(rows) < count:
            return
        given = count
        count *= 4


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
