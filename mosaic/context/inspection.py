"""A chat's state, laid out for debugging."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mosaic.chat.state import ChatState
from mosaic.values.slots import Lifecycle, Persistence, Slot, SlotEntry
from mosaic.views import read_slot


@dataclass(frozen=True, slots=True)
class SlotInfo:
    """The state of one slot, as `ContextManager.inspect` shows it.

    Attributes:
        value: A copy of its value, or `None` if it is unset.
        is_set: Whether it holds a value, which may be `None`.
        type: The name of its type, or `None` if this context has not declared the slot.
        lifecycle: When its value is cleared, as for `Slot`.
        persistence: Whether prompts hold it, as for `Slot`. `None` if neither a declaration nor the stored data says.
        owners: Who may write it through `as_`. `None` if anyone may, or if the slot is not declared.
        write_count: How often it was set or cleared.
        writer: The `as_` name of the last write, or `None` for a write on the context itself.
        turn: The turn of the last write.
    """

    value: Any
    is_set: bool
    type: str | None
    lifecycle: Lifecycle
    persistence: Persistence | None
    owners: tuple[str, ...] | None
    write_count: int
    writer: str | None
    turn: int | None


@dataclass(frozen=True, slots=True)
class Inspection:
    """What `ContextManager.inspect` returns.

    Attributes:
        message_count: The number of stored messages.
        depth: The number of user messages.
        turn_count: The current turn's number, from 0.
        knowledge_count: The number of this turn's chunks.
        slots: The slots that hold a value, by name.
        unset_slots: The slots that are declared or were once written, and hold no value, by name.
    """

    message_count: int
    depth: int
    turn_count: int
    knowledge_count: int
    slots: dict[str, SlotInfo]
    unset_slots: dict[str, SlotInfo]

    @property
    def slot_count(self) -> int:
        """The number of known slots, set or not."""
        return len(self.slots) + len(self.unset_slots)

    @property
    def active_slot_count(self) -> int:
        """The number of slots that hold a value."""
        return len(self.slots)


class SlotGroups(dict[str, dict[str, Any]]):
    """The slots that hold a value, by persistence and then by name."""

    @property
    def static(self) -> dict[str, Any]:
        """The values, by name, of the slots that are in every prompt whose lens selects them."""
        return self["static"]

    @property
    def transient(self) -> dict[str, Any]:
        """The values, by name, of the slots that are in a prompt if there is room."""
        return self["transient"]

    @property
    def internal(self) -> dict[str, Any]:
        """The values, by name, of the slots that are never in a prompt."""
        return self["internal"]


def inspect_state(state: ChatState, declared: Mapping[str, Slot[Any]], depth: int) -> Inspection:
    infos = {name: _slot_info(state, name, declared.get(name)) for name in {**declared, **state.slots}}
    active = {name: info for name, info in infos.items() if info.is_set}
    unset = {name: info for name, info in infos.items() if not info.is_set}
    return Inspection(len(state.messages), depth, state.turn, len(state.knowledge), active, unset)


def group_slots(state: ChatState, declared: Mapping[str, Slot[Any]]) -> SlotGroups:
    groups = SlotGroups(static={}, transient={}, internal={})
    for name, entry in state.slots.items():
        if entry.present:
            groups[entry.persistence or "internal"][name] = read_slot(state, name, declared.get(name))
    return groups


def entry_of(state: ChatState, name: str, slot: Slot[Any] | None) -> SlotEntry:
    """The slot's entry, or an empty one if it was never written."""
    if name in state.slots:
        return state.slots[name]
    if slot is None:
        return SlotEntry(None, False, write_count=0)
    return SlotEntry(None, False, slot.lifecycle, slot.persistence, write_count=0)


def _slot_info(state: ChatState, name: str, slot: Slot[Any] | None) -> SlotInfo:
    entry = entry_of(state, name, slot)
    return SlotInfo(
        read_slot(state, name, slot),
        entry.present,
        slot.type_name if slot else None,
        entry.lifecycle,
        entry.persistence,
        slot.owners if slot else None,
        entry.write_count,
        entry.writer,
        entry.turn,
    )
