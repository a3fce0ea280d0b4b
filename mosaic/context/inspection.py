"""Reading a chat without a lens: queries about its messages, and its state laid out for debugging."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from mosaic.chat.history import History
from mosaic.chat.state import ChatState
from mosaic.values import checks
from mosaic.values.messages import ROLES, Message, Role
from mosaic.values.slots import Lifecycle, Persistence, Slot, SlotEntry
from mosaic.views import read_slot


class MessageQueries:
    """The queries of a context. Counts are clamped: a fraction is rounded down, and a negative or NaN count is 0."""

    _state: ChatState

    @property
    def _messages(self) -> History:
        return self._state.messages.for_readers()

    def all_messages(self) -> list[Message]:
        return list(self._messages)

    def last_by_role(self, role: Role) -> Message | None:
        checks.one_of("role", role, ROLES)
        return self._messages.newest(lambda message: message.role == role)

    def recent(self, count: float) -> list[Message]:
        return list(islice(reversed(self._messages), checks.clamped(count)))[::-1]

    def recent_pairs(self, count: float) -> list[tuple[Message, Message]]:
        """The newest user messages that an assistant message follows directly, each with it, oldest first."""
        pairs = (
            (first, second)
            for second, first in pairwise(reversed(self._messages))
            if (first.role, second.role) == ("user", "assistant")
        )
        return list(islice(pairs, checks.clamped(count)))[::-1]

    def depth(self) -> int:
        """The number of user messages."""
        return sum(message.role == "user" for message in self._messages)

    def search(self, text: str, *, role: Role | None = None, limit: float | None = None) -> list[Message]:
        """The messages that contain `text` in any case, newest first."""
        wanted = checks.text("The text to search for", text).casefold()
        if role is not None:
            checks.one_of("role", role, ROLES)
        matches = (
            message
            for message in reversed(self._messages)
            if role in (None, message.role) and wanted in message.content.casefold()
        )
        return list(islice(matches, None if limit is None else checks.clamped(limit)))

    def get_by_tag(self, key: str, value: Any = ...) -> list[Message]:
        """The messages that have the tag, with this value if one is given."""
        tagged = (message for message in self._messages if key in message.tags)
        return [message for message in tagged if value is ... or message.tags[key] == value]


@dataclass(frozen=True, slots=True)
class SlotInfo:
    """One slot. `type` and `owners` are `None` if this process has not declared it."""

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
    """`slots` has those that hold a value, and `unset_slots` the other known ones."""

    message_count: int
    depth: int
    turn_count: int
    knowledge_count: int
    slots: dict[str, SlotInfo]
    unset_slots: dict[str, SlotInfo]

    @property
    def slot_count(self) -> int:
        return len(self.slots) + len(self.unset_slots)

    @property
    def active_slot_count(self) -> int:
        return len(self.slots)


class SlotGroups(dict[str, dict[str, Any]]):
    """The slots that hold a value, by persistence and then by name."""

    @property
    def static(self) -> dict[str, Any]:
        return self["static"]

    @property
    def transient(self) -> dict[str, Any]:
        return self["transient"]

    @property
    def internal(self) -> dict[str, Any]:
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
