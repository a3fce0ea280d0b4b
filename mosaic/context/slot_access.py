"""Reading and writing slots, which a context, a transaction and a scoped handle all offer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from mosaic.chat.changes import WriteSlot
from mosaic.errors import HOW_TO_NAME_A_USER, InputError, TransactionError
from mosaic.values.slots import Slot, SlotEntry
from mosaic.views import read_slot

if TYPE_CHECKING:
    from mosaic.context.manager import ContextManager

T = TypeVar("T")


class SlotAccess:
    """The six calls on slots, made as `_writer`."""

    _context: ContextManager
    _writer: str | None = None

    def get(self, slot: Slot[T]) -> T | None:
        """A copy of the value, or `None` if it is unset. This clears a consume-once slot."""
        context = self._context
        with context._lock:
            context._declare(slot)
            value: T | None = read_slot(context._state, slot.name, slot)
            if slot.lifecycle == "consume-once" and self.has(slot):
                self._write(slot, None, present=False)
        return value

    def peek(self, slot: Slot[T]) -> T | None:
        """The committed value, whatever an open transaction has staged. It never consumes."""
        context = self._context
        with context._lock:
            context._declare(slot)
            value: T | None = read_slot(context._committed or context._state, slot.name, slot)
        return value

    def has(self, slot: Slot[Any]) -> bool:
        self._context._declare(slot)
        entry = self._context._state.slots.get(slot.name)
        return entry is not None and entry.present

    def set(self, slot: Slot[T], value: T) -> None:
        self._check_write(slot)
        self._write(slot, slot.encode(value))

    def update(self, slot: Slot[T], change: Callable[[T | None], T]) -> T:
        """Set the slot to `change(value)`, with no other write in between, and return the new value."""
        with self._context._lock:
            self._check_write(slot)
            value = change(read_slot(self._context._state, slot.name, slot))
            self._write(slot, slot.encode(value), update=partial(_updated, slot, change))
        return value

    def clear(self, slot: Slot[Any]) -> None:
        self._check_write(slot)
        self._write(slot, None, present=False)

    def _check_write(self, slot: Slot[Any]) -> None:
        self._context._declare(slot)
        slot.check_writer(self._writer)
        state = self._context._state
        if slot.scope == "user" and not state.user:
            raise InputError(f"Slot {slot.name!r} belongs to a user, and this chat has none. {HOW_TO_NAME_A_USER}")
        if slot.scope == "chat" and slot.name in state.slots and state.slots[slot.name].scope == "user":
            raise InputError(f"The chat's user has a slot {slot.name!r}. Give this one scope='user', or another name.")

    def _write(self, slot: Slot[Any], data: Any, *, present: bool = True, update: Any = None) -> None:
        context = self._context
        with context._lock:
            count = context._state.write_count(slot.name) + 1
            entry = SlotEntry(data, present, slot.lifecycle, slot.persistence, count, self._writer, scope=slot.scope)
            context._apply(WriteSlot(slot.name, entry, update is not None, update))


class ScopedContext(SlotAccess):
    """Slot access under a name: writes are checked against each slot's owners, and recorded under that name."""

    def __init__(self, context: ContextManager, writer: str) -> None:
        self._context = context
        self._writer = writer


class Transaction(SlotAccess):
    """Every change to the context from `begin_turn` on, kept or undone together.

    As a `with` block, it commits at the end and rolls back on any exception.
    """

    def __init__(self, context: ContextManager) -> None:
        self._context = context

    @property
    def is_open(self) -> bool:
        return self._context.transaction is self

    def commit(self) -> None:
        self._close(keep=True)

    def rollback(self) -> None:
        self._close(keep=False)

    def __enter__(self) -> Transaction:
        self._check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        if self.is_open:
            self._close(keep=kind is None)

    def _close(self, *, keep: bool) -> None:
        with self._context._lock:
            self._check_open()
            self._context._end_transaction(keep=keep)

    def _write(self, slot: Slot[Any], data: Any, *, present: bool = True, update: Any = None) -> None:
        with self._context._lock:
            self._check_open()
            super()._write(slot, data, present=present, update=update)

    def _check_open(self) -> None:
        if not self.is_open:
            raise TransactionError(
                "This transaction is already committed or rolled back. Start another with begin_turn()."
            )


def _updated(slot: Slot[T], change: Callable[[T | None], T], newer: SlotEntry) -> Any:
    return slot.encode(change(slot.decode(newer.data) if newer.present else None))
