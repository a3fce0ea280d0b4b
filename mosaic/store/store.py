"""`Store`: many chats, each changed one whole turn at a time."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self
from weakref import WeakValueDictionary

from mosaic.chat.cache import ChatCache
from mosaic.chat.changes import Change, Restore, WriteSlot
from mosaic.chat.merging import apply_changes
from mosaic.chat.state import ChatState
from mosaic.context.manager import ContextManager, context_from
from mosaic.errors import InputError, StoreError
from mosaic.store.arguments import checked_id, checked_user, in_seconds, optional_user
from mosaic.store.backend import Backend, key_of_any_role
from mosaic.store.checkout import StoreCheckout
from mosaic.store.erasing import ErasingMethods
from mosaic.store.in_memory import MemoryBackend
from mosaic.store.memories import Memories
from mosaic.store.sidebar import SidebarMethods
from mosaic.turns.checkout import Commit
from mosaic.turns.turn import Turn
from mosaic.values import checks
from mosaic.values.slots import Slot

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

    from mosaic.store.slot_history import SlotWrite

_open_stores: WeakValueDictionary[int, Store] = WeakValueDictionary()
_serials = itertools.count()


class Store(SidebarMethods, ErasingMethods):
    """Many chats by id, in memory or in a SQLite or PostgreSQL database.

    Threads, tasks and forked processes may share a store. It connects, and creates its tables, on first use. A chat's
    or a user's id is any string that is not blank. Every method raises `InputError` for another id, and `StoreError`
    if the database cannot be used or the store is closed. As a `with` block, the store closes at the end.

    An engine of your own keeps its settings, except that SQLite's `secure_delete` is turned on.

    Args:
        database: A URL such as "sqlite:///chats.db" or "postgresql://user:password@host/db", or a synchronous
            SQLAlchemy engine. With `None`, chats live in this process's memory.
        timeout: How many seconds to wait for a database that is locked or unreachable.
        cache_bytes: Roughly the most memory that a database's recently used chats may take. The indexes of
            users' chats may take as much again. 0 turns both caches off.

    Raises:
        InputError: `database` names no SQLite or PostgreSQL database, or a number is negative.
        StoreError: The URL is for PostgreSQL, and the `postgres` extra is not installed.
    """

    def __init__(
        self, database: str | URL | Engine | None = None, *, timeout: float = 30, cache_bytes: int = 256_000_000
    ) -> None:
        seconds = in_seconds("timeout", timeout)
        checks.whole_number("cache_bytes", cache_bytes)
        self._backend: Backend
        if database is None:
            self._backend = MemoryBackend(cache_bytes)
        else:
            from mosaic.store.sql.backend import SqlBackend  # on first use, as it needs SQLAlchemy

            self._backend = SqlBackend(database, seconds, cache_bytes)
        self._serial = next(_serials)
        _open_stores[self._serial] = self

    @property
    def key(self) -> str:
        """A name for `Store.find`, free of credentials. A database and role have the same one in every process."""
        return self._backend.key

    @staticmethod
    def find(key: str) -> Store:
        """Find an open store of this process by its key.

        Args:
            key: The store's `key`.

        Returns:
            The store with that key. Of several, it is the one that was created last.

        Raises:
            StoreError: No such store is open in this process.
        """
        stores = [store for reference in _open_stores.valuerefs() if (store := reference()) is not None]
        by_key = {store.key: store for store in stores}
        if key in by_key:
            return by_key[key]
        of_any_role = [store for store in by_key.values() if key_of_any_role(store.key) == key]
        if len(of_any_role) == 1:
            return of_any_role[0]
        if of_any_role:
            raise StoreError(
                f"The key {key!r} was saved by a release that did not record the role, and stores of several roles are "
                "open on that database. Restore it in a process that has only its own store open."
            )
        raise StoreError(
            f"No store with the key {key!r} is open in this process. Create the Store first, and keep a reference to "
            "it. One that is in memory cannot be reached from another process."
        )

    def turn(self, chat_id: str, *, user: str | None = None, advance: bool = True, again: bool | str = False) -> Turn:
        """Make the chat's next turn, for `with` or `async with`. All its changes are stored together, at its end.

        If another chat writes one of the user's slots meanwhile, a turn whose tools have run is still stored: its `set`
        wins, and its `update` is applied again. A process keeps the functions of its last 1,000 such updates, so a
        paused run that is resumed in another process gets `ConflictError`.

        Args:
            chat_id: The chat. An unknown id starts a chat, at turn 0.
            user: Whose chat it is. The first turn fixes that. With `None`, any user's chat opens.
            advance: If False, continue the current turn instead: the counter, knowledge and turn-scoped values stay,
                and nothing is written unless something changed.
            again: True takes the place of the chat's last turn, to regenerate a reply. A message's id takes the place
                of that message's turn and all later ones, to edit a question. What is displaced stays in `versions`.

        Returns:
            A turn that is not open yet. Entering it reads the chat, and gives a `ContextManager` to change.

        Raises:
            InputError: When the turn opens, the chat does not belong to `user`, or `again` finds nothing.
            ConflictError: When the turn ends, an overlapping turn has made a change that it cannot go on top of. When
                it compiles or ends, its chat or its user has been erased.
        """
        return Turn(self._checkout(chat_id, user, again=again), advance=advance or bool(again), by_user=True)

    def memories(self, user: str) -> Memories:
        """Get at a user's memories: short notes about them, which are sent in each of their chats.

        Args:
            user: The user's id. They need not have a chat yet.

        Returns:
            An object with `add`, `list`, `edit`, `forget` and `learn`, and their async forms. Making it reads nothing.
        """
        return Memories(self._backend, checked_user(user))

    def load(self, chat_id: str, *, user: str | None = None) -> ContextManager:
        """Read a chat.

        Args:
            chat_id: The chat.
            user: Whose chat it must be. With `None`, any user's chat opens.

        Returns:
            A copy of the chat, which is empty if the id is unknown. Changes to the copy are not stored.

        Raises:
            InputError: The chat does not belong to `user`.
        """
        checkout = self._checkout(chat_id, user)
        state = checkout.read()
        return context_from(apply_changes(state or ChatState.empty(), checkout.opening(state)))

    def rewind(self, chat_id: str, turn: int) -> None:
        """Take a chat and its slots back to before a turn. What that displaces stays in `versions`.

        The user's slots stay as they are. The memories that came from the displaced messages are deleted.

        Args:
            chat_id: The chat.
            turn: The first turn to undo, counted from 0. The turn after the chat's last changes nothing.

        Raises:
            InputError: There is no such chat, or `turn` is negative or later than the chat's next turn.
            ConflictError: Another turn changed the chat meanwhile.
        """
        checkout = self._checkout(chat_id)
        checkout.before_turn = checks.whole_number("turn", turn)
        state = checkout.read()
        if state and turn <= state.turn:
            checkout.write(partial(_commit_of, state, checkout.opening(state)))

    def fork(self, chat_id: str, new_id: str, *, turn: int | None = None) -> None:
        """Copy a chat, with its slots and their history but not its title, to a new chat of the same user.

        Args:
            chat_id: The chat to copy.
            new_id: An id that no chat has.
            turn: If given, the copy is of the chat as it was before this turn, counted from 0.

        Raises:
            InputError: There is no chat `chat_id`, `new_id` is in use, or `turn` is negative or later than the chat's
                next turn.
            ConflictError: The chat or its user was erased meanwhile.
        """
        source = self._checkout(chat_id)
        if turn is not None:
            source.before_turn = checks.whole_number("turn", turn)
        state = source.read()
        if state is None:
            raise InputError(f"There is no chat {chat_id!r} to fork. Check its id.")
        state = apply_changes(state, source.opening(state))
        copy = state._replace(messages=state.messages.detached(), slots=state.slots_of("chat"), cache=ChatCache())
        writes = [write for name in copy.slots for write in self._backend.history(chat_id, name)]
        changes = [_as_change(write, copy) for write in writes if (write.turn or 0) <= copy.turn]

        def create(head: ChatState | None) -> Commit:
            if head:
                raise InputError(
                    f"There is a chat {new_id!r} already. Fork to an unused id, or delete that chat first."
                )
            return Commit(copy, changes, is_fork=True)

        target = self._checkout(new_id, copy.user or None)
        target.watch = source.watch
        target.write(create)
        target.close()

    def versions(self, chat_id: str) -> list[ContextManager]:
        """Read what rewinds and `turn(again=True)` have displaced from a chat.

        Args:
            chat_id: The chat.

        Returns:
            Copies of the chat's messages and slots as they were before each rewind, newest first. The list is empty
            for an unknown id.
        """
        return [context_from(version.state) for version in self._backend.versions(checked_id(chat_id))]

    def snapshot(self, chat_id: str) -> dict[str, Any]:
        """Export a chat, without its slot history and versions.

        Args:
            chat_id: The chat. An unknown id gives the snapshot of an empty chat.

        Returns:
            A dict that `json.dumps` and `restore` accept.
        """
        return self.load(chat_id).snapshot()

    def restore(self, chat_id: str, snapshot: Mapping[str, Any], *, user: str | None = None) -> None:
        """Import a snapshot, in the place of any chat with this id, and of its slot history and versions.

        Args:
            chat_id: The id to store the chat under.
            snapshot: A dict from `Store.snapshot` or `ContextManager.snapshot`.
            user: Whose chat it is, if the snapshot names nobody.

        Raises:
            SnapshotError: The snapshot is corrupt, or of a newer format. Nothing is changed.
            InputError: The snapshot, `user` and the chat that has this id disagree on whose chat it is.
        """
        from mosaic.chat.snapshot import load_state  # on first use, as it needs pydantic

        checkout = self._checkout(chat_id, user)
        chat = load_state(snapshot)
        checkout.ignores_content = True  # so that a corrupt chat can be restored
        checkout.write(lambda _: Commit(chat, [Restore(chat)]))
        checkout.close()

    def slot_history(self, chat_id: str, slot: Slot[Any] | str) -> list[SlotWrite]:
        """Read the writes to a slot that a chat's turns have committed.

        Args:
            chat_id: The chat.
            slot: The slot, or its name.

        Returns:
            The writes, oldest first, each with `writer`, `turn`, `value` as JSON data, and `present`. The list is
            empty for an unknown chat or slot.
        """
        name = slot.name if isinstance(slot, Slot) else checks.name("A slot's name", slot)
        return self._backend.history(checked_id(chat_id), name)

    async def aload(self, chat_id: str, *, user: str | None = None) -> ContextManager:
        """Read a chat without blocking the event loop.

        Args:
            chat_id: The chat.
            user: Whose chat it must be. With `None`, any user's chat opens.

        Returns:
            A copy of the chat, which is empty if the id is unknown. Changes to the copy are not stored.

        Raises:
            InputError: The chat does not belong to `user`.
        """
        return await self._backend.runner.run(lambda: self.load(chat_id, user=user))

    async def arewind(self, chat_id: str, turn: int) -> None:
        """Take a chat back to before a turn, as `rewind` does, without blocking the event loop.

        Args:
            chat_id: The chat.
            turn: The first turn to undo, counted from 0.

        Raises:
            InputError: There is no such chat, or `turn` is negative or later than the chat's next turn.
            ConflictError: Another turn changed the chat meanwhile.
        """
        await self._backend.runner.run(lambda: self.rewind(chat_id, turn))

    async def afork(self, chat_id: str, new_id: str, *, turn: int | None = None) -> None:
        """Copy a chat, as `fork` does, without blocking the event loop.

        Args:
            chat_id: The chat to copy.
            new_id: An id that no chat has.
            turn: If given, the copy is of the chat as it was before this turn, counted from 0.

        Raises:
            InputError: There is no chat `chat_id`, `new_id` is in use, or `turn` is out of range.
            ConflictError: The chat or its user was erased meanwhile.
        """
        await self._backend.runner.run(lambda: self.fork(chat_id, new_id, turn=turn))

    def close(self) -> None:
        """Release the store's memory and connections. Chats in memory are lost. An engine it was given stays open."""
        _open_stores.pop(self._serial, None)
        self._backend.close()

    def _claim(self, chat_id: object, user: object) -> None:
        """Give a chat its owner before it has a message, as for a run whose question a checkpointer already holds."""
        checkout = self._checkout(chat_id, user)
        if checkout.read() is None:
            checkout.write(lambda head: Commit(head or ChatState.empty()._replace(is_unstarted=True), []))

    def _checkout(self, chat_id: object, user: object = None, *, again: bool | str = False) -> StoreCheckout:
        checkout = self._backend.checkout(checked_id(chat_id))
        checkout.user = optional_user(user)
        if isinstance(again, str):
            checkout.before_message = again
        elif again is True:
            checkout.before_turn = -1
        elif again:
            raise InputError(f"again must be True, False or the id of a stored message. Got {checks.brief(again)}.")
        return checkout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.key}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Store cannot be pickled. Create one in each process, from the database's URL.")


def _commit_of(base: ChatState, changes: Sequence[Change], head: ChatState | None) -> Commit:
    """The commit of changes that were decided on `base`, where `head` is the chat as it is stored now."""
    is_gone = head is None or not head.continues(base)
    return Commit(apply_changes(head or base, changes, is_gone=is_gone), changes)


def _as_change(write: SlotWrite, chat: ChatState) -> WriteSlot:
    """The change that puts a past write into the slot history of a fork."""
    entry = replace(
        chat.slots[write.slot], data=write.value, present=write.present, writer=write.writer, turn=write.turn
    )
    return WriteSlot(write.slot, entry)
