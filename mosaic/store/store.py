"""`Store`: many chats, each changed one whole turn at a time."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self
from weakref import WeakValueDictionary

from mosaic.chat.cache import ChatCache
from mosaic.chat.changes import Change, Restore, WriteSlot, apply_changes
from mosaic.chat.state import ChatState
from mosaic.context.manager import ContextManager, context_from
from mosaic.errors import InputError, StoreError
from mosaic.store.backend import Backend, ChatInfo, ListPlace, StoreCheckout
from mosaic.store.memory import MemoryBackend
from mosaic.turns.checkout import Commit
from mosaic.turns.turn import Turn
from mosaic.values import checks
from mosaic.values.slots import Slot

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

    from mosaic.store.past import SlotWrite

_open_stores: WeakValueDictionary[int, Store] = WeakValueDictionary()
_serials = itertools.count()
_CURSOR = re.compile(r"(?P<written_at>\d+\.\d+)_(?P<tiebreak>(?:[0-9a-f]{2})+)")


class ChatPage(NamedTuple):
    """One page of `Store.list_chats`.

    Attributes:
        chats: The page's chats, the one that was written last first.
        cursor: What to pass to `list_chats` for the next page, or `None` if this page is the last.
    """

    chats: list[ChatInfo]
    cursor: str | None


class Store:
    """Many chats by id, in memory or in a SQLite or PostgreSQL database.

    Threads, tasks and forked processes may share a store. It connects, and creates its tables, on first use. A chat's
    or a user's id is any string that is not blank. Every method raises `InputError` for another id, and `StoreError`
    if the database cannot be used or the store is closed. As a `with` block, the store closes at the end.

    Args:
        database: A URL such as "sqlite:///chats.db" or "postgresql://user:password@host/db", or a synchronous
            SQLAlchemy engine. With `None`, chats live in this process's memory.
        timeout: How many seconds to wait for a database that is locked or unreachable.
        cache_bytes: Roughly the most memory that a database's recently used chats may take. 0 turns the cache off.

    Raises:
        InputError: `database` names no SQLite or PostgreSQL database, or a number is negative.
        StoreError: The URL is for PostgreSQL, and the `postgres` extra is not installed.
    """

    def __init__(
        self, database: str | URL | Engine | None = None, *, timeout: float = 30, cache_bytes: int = 256_000_000
    ) -> None:
        seconds = _seconds("timeout", timeout)
        checks.whole_number("cache_bytes", cache_bytes)
        self._backend: Backend
        if database is None:
            self._backend = MemoryBackend()
        else:
            from mosaic.store.sql.backend import SqlBackend  # on first use, as it needs SQLAlchemy

            self._backend = SqlBackend(database, seconds, cache_bytes)
        self._serial = next(_serials)
        _open_stores[self._serial] = self

    @property
    def key(self) -> str:
        """A name for `Store.find`, free of credentials. A database has the same one in every process."""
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
        for reference in reversed(_open_stores.valuerefs()):
            store = reference()
            if store is not None and store.key == key:
                return store
        raise StoreError(
            f"No store with the key {key!r} is open in this process. Create the Store first, and keep a reference to "
            "it. One that is in memory cannot be reached from another process."
        )

    def turn(self, chat_id: str, *, user: str | None = None, advance: bool = True, again: bool = False) -> Turn:
        """Make the chat's next turn, for `with` or `async with`. All its changes are stored together, at its end.

        Args:
            chat_id: The chat. An unknown id starts a chat, at turn 0.
            user: Whose chat it is. The first turn fixes that. With `None`, any user's chat opens.
            advance: If False, continue the current turn instead: the counter, knowledge and turn-scoped values stay,
                and nothing is written unless something changed.
            again: If True, take the place of the chat's last turn, which stays in `versions`.

        Returns:
            A turn that is not open yet. Entering it reads the chat, and gives a `ContextManager` to change.

        Raises:
            InputError: When the turn opens, the chat does not belong to `user`, or `again` finds no chat.
            ConflictError: When the turn ends, an overlapping turn has made a change that it cannot go on top of.
        """
        return Turn(self._checkout(chat_id, user, again=again), advance=advance or again, by_user=True)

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

    def chats(self, *, user: str | None = None) -> list[str]:
        """List the ids of the stored chats.

        Args:
            user: If given, only this user's chats are listed.

        Returns:
            The ids, sorted.
        """
        return sorted(self._backend.chats(_optional_user(user)))

    def list_chats(self, *, user: str | None = None, limit: int = 20, cursor: str | None = None) -> ChatPage:
        """List chats a page at a time, beginning with the one that was written last.

        Args:
            user: If given, only this user's chats are listed.
            limit: The most chats on the page.
            cursor: The `cursor` of the page before, or `None` for the first page.

        Returns:
            A page with `chats` and `cursor`. Each chat has `id`, `user`, `created_at`, `updated_at`, `messages` and
            `turns`. The cursor is `None` on the last page.

        Raises:
            InputError: `limit` is less than 1, or `cursor` did not come from this method.
        """
        if checks.whole_number("limit", limit) == 0:
            raise InputError("limit must be at least 1.")
        # One more than the limit shows whether another page follows.
        found = self._backend.listing(_optional_user(user), limit + 1, _place_of(cursor))
        chats = [row.chat for row in found[:limit]]
        if len(found) <= limit:
            return ChatPage(chats, None)
        return ChatPage(chats, _cursor_of(found[limit - 1].place))

    def rewind(self, chat_id: str, turn: int) -> None:
        """Take a chat and its slots back to before a turn. What that displaces stays in `versions`.

        The user's slots stay as they are.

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
        """Copy a chat, with its slots and their history, to a new chat of the same user.

        Args:
            chat_id: The chat to copy.
            new_id: An id that no chat has.
            turn: If given, the copy is of the chat as it was before this turn, counted from 0.

        Raises:
            InputError: There is no chat `chat_id`, `new_id` is in use, or `turn` is negative or later than the chat's
                next turn.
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
            return Commit(copy, changes)

        self._checkout(new_id).write(create)

    def versions(self, chat_id: str) -> list[ContextManager]:
        """Read what rewinds and `turn(again=True)` have displaced from a chat.

        Args:
            chat_id: The chat.

        Returns:
            Copies of the chat's messages and slots as they were before each rewind, newest first. The list is empty
            for an unknown id.
        """
        return [context_from(state) for state in self._backend.versions(_checked_id(chat_id))]

    def delete_user(self, user: str) -> list[str]:
        """Delete all of a user's chats, and the user's slots.

        Args:
            user: The user's id.

        Returns:
            The ids of the deleted chats, sorted.
        """
        return sorted(self._backend.delete_user(_checked_user(user)))

    def delete(self, chat_id: str) -> bool:
        """Delete a chat, with its slot history and versions. A turn that is running on it gets `ConflictError`.

        Args:
            chat_id: The chat.

        Returns:
            Whether the chat existed.
        """
        return self._backend.delete(_checked_id(chat_id))

    def expire(self, idle: timedelta | float) -> list[str]:
        """Delete the chats that have been idle for some time.

        Args:
            idle: How long ago a chat must have last been written, as a `timedelta` or in seconds.

        Returns:
            The ids of the deleted chats, sorted.

        Raises:
            InputError: `idle` is negative, or is no duration.
        """
        return sorted(self._backend.expire(time.time() - _seconds("idle", idle)))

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
        checkout.write(lambda _: Commit(chat, [Restore(chat)]))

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
        return self._backend.history(_checked_id(chat_id), name)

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

    async def achats(self, *, user: str | None = None) -> list[str]:
        """List the ids of the stored chats without blocking the event loop.

        Args:
            user: If given, only this user's chats are listed.

        Returns:
            The ids, sorted.
        """
        return await self._backend.runner.run(lambda: self.chats(user=user))

    async def adelete(self, chat_id: str) -> bool:
        """Delete a chat, as `delete` does, without blocking the event loop.

        Args:
            chat_id: The chat.

        Returns:
            Whether the chat existed.
        """
        return await self._backend.runner.run(lambda: self.delete(chat_id))

    def close(self) -> None:
        """Release the store's memory and connections. Chats in memory are lost. An engine it was given stays open."""
        _open_stores.pop(self._serial, None)
        self._backend.close()

    def _checkout(self, chat_id: object, user: object = None, *, again: bool = False) -> StoreCheckout:
        checkout = self._backend.checkout(_checked_id(chat_id))
        checkout.user = _optional_user(user)
        if again:
            checkout.before_turn = -1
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


def _cursor_of(place: ListPlace) -> str:
    return f"{place.written_at!r}_{place.tiebreak}"


def _place_of(cursor: str | None) -> ListPlace | None:
    if cursor is None:
        return None
    parts = _CURSOR.fullmatch(checks.text("cursor", cursor))
    if parts is None:
        raise InputError(f"cursor must be one that list_chats gave. Got {checks.brief(cursor)}.")
    return ListPlace(float(parts["written_at"]), parts["tiebreak"])


def _optional_user(user: object) -> str | None:
    return None if user is None else _checked_user(user)


def _checked_user(user: object) -> str:
    return checks.text("A user's id", checks.name("A user's id", user))


def _checked_id(chat_id: object) -> str:
    return checks.text("A chat's id", checks.name("A chat's id", chat_id))


def _seconds(what: str, duration: timedelta | float) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else checks.finite_number(what, duration)
    if seconds < 0:
        raise InputError(f"{what} must not be negative. Got {duration!r}.")
    return seconds
