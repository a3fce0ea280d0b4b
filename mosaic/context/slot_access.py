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
    """Reading and writing the slots of `_context`. Writes are checked and recorded as `_writer`'s."""

    _context: ContextManager
    _writer: str | None = None

    def get(self, slot: Slot[T]) -> T | None:
        """Read a slot. Reading a consume-once slot clears it.

        Args:
            slot: The slot to read.

        Returns:
            A copy of its value, or `None` if it is unset. Changes of an open transaction are included.

        Raises:
            SlotValueError: The stored value does not suit the slot's type.
        """
        context = self._context
        with context._lock:
            context._declare(slot)
            value: T | None = read_slot(context._state, slot.name, slot)
            if slot.lifecycle == "consume-once" and self.has(slot):
                self._write(slot, None, present=False)
        return value

    def peek(self, slot: Slot[T]) -> T | None:
        """Read a slot as it was before any open transaction, without clearing a consume-once slot.

        Args:
            slot: The slot to read.

        Returns:
            A copy of its committed value, or `None` if it is unset.

        Raises:
            SlotValueError: The stored value does not suit the slot's type.
        """
        context = self._context
        with context._lock:
            context._declare(slot)
            value: T | None = read_slot(context._committed or context._state, slot.name, slot)
        return value

    def has(self, slot: Slot[Any]) -> bool:
        """Whether a slot holds a value. This tells a stored `None` from an unset slot, and consumes nothing.

        Args:
            slot: The slot to look at.
        """
        self._context._declare(slot)
        entry = self._context._state.slots.get(slot.name)
        return entry is not None and entry.present

    def set(self, slot: Slot[T], value: T) -> None:
        """Store a copy of a value in a slot.

        Args:
            slot: The slot to write.
            value: A value of the slot's type.

        Raises:
            SlotValueError: The value does not suit the slot, or would not come back equal from storage.
            OwnershipError: The call is made through `as_`, by a writer that does not own the slot.
            InputError: The slot has `scope="user"`, and the chat has no user.
        """
        self._check_write(slot)
        self._write(slot, slot.encode(value))

    def update(self, slot: Slot[T], change: Callable[[T | None], T]) -> T:
        """Read and write a slot in one step, so that no other thread's write comes between.

        Args:
            slot: The slot to write.
            change: A function from the current value, or `None` if the slot is unset, to the new one. It is called
                again if a parallel step of the same turn wrote the slot first, so it should have no side effects.

        Returns:
            The new value.

        Raises:
            SlotValueError: The new value does not suit the slot, or would not come back equal from storage.
            OwnershipError: The call is made through `as_`, by a writer that does not own the slot.
            InputError: The slot has `scope="user"`, and the chat has no user.
        """
        with self._context._lock:
            self._check_write(slot)
            value = change(read_slot(self._context._state, slot.name, slot))
            self._write(slot, slot.encode(value), update=partial(_updated, slot, change))
        return value

    def clear(self, slot: Slot[Any]) -> None:
        """Remove a slot's value, so that it is unset.

        Args:
            slot: The slot to clear.

        Raises:
            OwnershipError: The call is made through `as_`, by a writer that does not own the slot.
            InputError: The slot has `scope="user"`, and the chat has no user.
        """
        self._check_write(slot)
        self._write(slot, None, present=False)

    def _check_write(self, slot: Slot[Any]) -> None:
        self._context._declare(slot)
        slot.check_writer(self._writer)
        if slot.scope == "user" and not self._context._state.user:
            raise InputError(f"Slot {slot.name!r} belongs to a user, and this chat has none. {HOW_TO_NAME_A_USER}")

    def _write(self, slot: Slot[Any], data: Any, *, present: bool = True, update: Any = None) -> None:
        context = self._context
        with context._lock:
            count = context._state.write_count(slot.name) + 1
            entry = SlotEntry(data, present, slot.lifecycle, slot.persistence, count, self._writer, scope=slot.scope)
            context._apply(WriteSlot(slot.name, entry, is_update=update is not None, update=update))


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
        """Whether the transaction has been neither committed nor rolled back."""
        return self._context.transaction is self

    def commit(self) -> None:
        """Keep every change since `begin_turn`. Raises `TransactionError` if the transaction is already closed."""
        self._close(keep=True)

    def rollback(self) -> None:
        """Undo every change since `begin_turn`. Raises `TransactionError` if the transaction is already closed."""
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
    """The data that an `update` gives when it is made again, on top of another step's write."""
    current = slot.decode(newer.data) if newer.present else None
    return slot.encode(change(current))
