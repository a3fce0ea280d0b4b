"""The base of a context: its current state, the lock around it, and the slots that it has declared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mosaic.basics.caching import Guarded
from mosaic.chat.changes import Change, DeclareSlot
from mosaic.chat.merging import apply_changes
from mosaic.chat.retries import RepeatedQuestion
from mosaic.chat.state import ChatState
from mosaic.chat.store_link import StoreLink
from mosaic.errors import InputError, TransactionError
from mosaic.lenses import Lens, LensLike, as_lens
from mosaic.values.slots import Slot, checked_slot


class StateHolder(Guarded):
    """Holds a chat's immutable state, and swaps it for a new one at each change."""

    def __init__(self, state: ChatState, max_messages: int) -> None:
        Guarded.__init__(self)
        self._state = state
        self._max_messages = max_messages
        self._declared: dict[str, Slot[Any]] = {}
        self._store_link: StoreLink | None = None  # in the working copy of a store's turn
        self._ended = False  # true for a working copy whose turn is over
        self._repeated_question: RepeatedQuestion | None = None  # it shapes requests, and never what is stored

    def _apply(self, *changes: Change) -> ChatState:
        return self._update(lambda state: apply_changes(state, changes))

    def _update(self, update: Callable[[ChatState], ChatState]) -> ChatState:
        with self._lock:
            if self._ended:
                raise TransactionError("This turn has ended, so the change would not be stored. Open a new turn.")
            self._state = update(self._state)
            return self._state

    def _end(self) -> ChatState:
        """The final state of a working copy. Later writes are refused, since nothing would store them."""
        with self._lock:
            self._ended = True
            return self._state

    def _declare(self, slot: Slot[Any]) -> None:
        """Make a slot known to this context. Another `Slot` object of the same name must have the same definition."""
        entry = self._state.slots.get(checked_slot(slot).name)
        if entry and entry.scope == "user" and slot.scope == "chat":
            raise InputError(f"The chat's user has a slot {slot.name!r}. Give this one scope='user', or another name.")
        if self._declared.get(slot.name) is slot:
            return
        with self._lock:
            known = self._declared.get(slot.name)
            if known and repr(known) != repr(slot):
                raise InputError(f"Slot {slot.name!r} is already defined as {known}. Use that one, or another name.")
            self._declared[slot.name] = slot
            if slot.name in self._state.slots:
                self._state = self._with_declarations(self._state)

    def _declare_lens(self, lens: LensLike | None) -> Lens:
        """The lens as a `Lens`, with each of its slots declared."""
        definition = as_lens(lens)
        for slot in definition.slots.values():
            if isinstance(slot, Slot):
                self._declare(slot)
        return definition

    def _with_declarations(self, state: ChatState) -> ChatState:
        """The state, with its stored slots given the lifecycle and persistence that this context declares."""
        slots = self._declared.values()
        return apply_changes(state, [DeclareSlot(slot.name, slot.lifecycle, slot.persistence) for slot in slots])
