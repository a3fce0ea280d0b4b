"""`Store`: many chats, each changed one whole turn at a time."""

from __future__ import annotations

import itertools
import math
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
from mosaic.store.backend import Backend, ChatInfo, StoreCheckout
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


class ChatPage(NamedTuple):
    chats: list[ChatInfo]
    cursor: str | None


class Store:
    """Chats by id: in memory, or in the SQLite or PostgreSQL database that a URL or SQLAlchemy engine names.

    Threads, tasks and forked processes may share it. `timeout` is how many seconds to wait for a database that is
    locked or unreachable. `cache_bytes` is roughly the most memory that a database's recently used chats may take.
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
            from mosaic.store.sql.backend import SqlBackend

            self._backend = SqlBackend(database, seconds, cache_bytes)
        self._serial = next(_serials)
        _open_stores[self._serial] = self

    @property
    def key(self) -> str:
        """A name for `Store.find`, free of credentials. A database has the same one in every process."""
        return self._backend.key

    @staticmethod
    def find(key: str) -> Store:
        """The open store of this process that has this `key`."""
        for reference in reversed(_open_stores.valuerefs()):
            if (store := reference()) and store.key == key:
                return store
        raise StoreError(
            f"No store with the key {key!r} is open in this process. Create the Store first, and keep a reference to "
            "it. One that is in memory cannot be reached from another process."
        )

    def turn(self, chat_id: str, *, user: str | None = None, advance: bool = True, again: bool = False) -> Turn:
        """The chat's next turn, for `with` or `async with`. An unknown id starts a chat, at turn 0, for that `user`.

        With `advance=False` it continues the current turn instead: the counter, knowledge and turn-scoped values stay,
        and nothing is written unless something changed. With `again`, it takes the place of the last turn.
        """
        return Turn(self._checkout(chat_id, user, again=again), advance=advance or again, by_user=True)

    def load(self, chat_id: str, *, user: str | None = None) -> ContextManager:
        """A copy of the chat, empty if it is unknown. Changes to the copy are not stored."""
        return context_from(_as_read(self._checkout(chat_id, user)))

    def chats(self, *, user: str | None = None) -> list[str]:
        """The id of every chat, or of every one of a user's, sorted."""
        return sorted(self._backend.chats(_checked_user(user)))

    def list_chats(self, *, user: str | None = None, limit: int = 20, cursor: str | None = None) -> ChatPage:
        """The chats that were written last, and the `cursor` for those before them, if there are any."""
        if not checks.whole_number("limit", limit):
            raise InputError("limit must be at least 1.")
        found = self._backend.listing(_checked_user(user), limit + 1, _place_of(cursor))
        last = found[limit - 1] if len(found) > limit else None
        return ChatPage([row.chat for row in found[:limit]], last and f"{last.written_at!r}_{last.tiebreak}")

    def rewind(self, chat_id: str, turn: int) -> None:
        """Take the chat, with its slots, back to before a turn. What that displaces stays in `versions`."""
        checkout = self._checkout(chat_id)
        checkout.before_turn = checks.whole_number("turn", turn)
        state = checkout.read()
        if state and turn <= state.turn:
            checkout.write(partial(_changed, state, checkout.opening(state)))

    def fork(self, chat_id: str, new_id: str, *, turn: int | None = None) -> None:
        """Copy a chat to an unused id, for the same user: all of it, or as it was before a turn."""
        source = self._checkout(chat_id)
        source.before_turn = None if turn is None else checks.whole_number("turn", turn)
        if (state := source.read()) is None:
            raise InputError(f"There is no chat {chat_id!r} to fork. Check its id.")
        state = apply_changes(state, source.opening(state))
        copy = state._replace(messages=state.messages.detached(), slots=state.slots_of("chat"), cache=ChatCache())
        writes = [write for name in copy.slots for write in self._backend.history(chat_id, name)]

        def created(head: ChatState | None) -> Commit:
            if head:
                raise InputError(
                    f"There is a chat {new_id!r} already. Fork to an unused id, or delete that chat first."
                )
            return Commit(copy, [_as_change(write, copy) for write in writes if (write.turn or 0) <= copy.turn])

        self._checkout(new_id).write(created)

    def versions(self, chat_id: str) -> list[ContextManager]:
        """Copies of the chat as it was before each rewind, newest first."""
        return list(map(context_from, self._backend.versions(_checked_id(chat_id))))

    def delete_user(self, user: str) -> list[str]:
        """Delete a user's chats and slots, and give the chats' ids."""
        return sorted(self._backend.delete_user(checks.text("A user's id", checks.name("A user's id", user))))

    def delete(self, chat_id: str) -> bool:
        """Delete a chat, and say whether it existed. A turn that is running on it gets `ConflictError`."""
        return self._backend.delete(_checked_id(chat_id))

    def expire(self, idle: timedelta | float) -> list[str]:
        """Delete the chats that nothing was written to for `idle` (seconds, if a number), and give their ids."""
        return sorted(self._backend.expire(time.time() - _seconds("idle", idle)))

    def snapshot(self, chat_id: str) -> dict[str, Any]:
        """Export a chat as a JSON-ready dict."""
        return self.load(chat_id).snapshot()

    def restore(self, chat_id: str, snapshot: Mapping[str, Any], *, user: str | None = None) -> None:
        """Import a snapshot, in the place of any chat with this id. If any of it is faulty, nothing changes."""
        from mosaic.chat.snapshot import load_state

        checkout = self._checkout(chat_id, user)
        chat = load_state(snapshot)
        checkout.write(lambda _: Commit(chat, [Restore(chat)]))

    def slot_history(self, chat_id: str, slot: Slot[Any] | str) -> list[SlotWrite]:
        """The committed writes to a slot, oldest first: `writer`, `turn`, `value` as JSON data, and `present`."""
        name = slot.name if isinstance(slot, Slot) else checks.name("A slot's name", slot)
        return self._backend.history(_checked_id(chat_id), name)

    async def aload(self, chat_id: str, *, user: str | None = None) -> ContextManager:
        return await self._backend.runner.run(lambda: self.load(chat_id, user=user))

    async def achats(self, *, user: str | None = None) -> list[str]:
        return await self._backend.runner.run(lambda: self.chats(user=user))

    async def adelete(self, chat_id: str) -> bool:
        return await self._backend.runner.run(lambda: self.delete(chat_id))

    def close(self) -> None:
        """Release the store's memory and connections. An engine that it was given stays open."""
        _open_stores.pop(self._serial, None)
        self._backend.close()

    def _checkout(self, chat_id: object, user: object = None, *, again: bool = False) -> StoreCheckout:
        checkout = self._backend.checkout(_checked_id(chat_id))
        checkout.user, checkout.before_turn = _checked_user(user), -1 if again else None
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


def _as_read(checkout: StoreCheckout) -> ChatState:
    state = checkout.read()
    return apply_changes(state or ChatState.empty(), checkout.opening(state))


def _changed(base: ChatState, changes: Sequence[Change], head: ChatState | None) -> Commit:
    return Commit(apply_changes(head or base, changes, is_gone=not (head and head.continues(base))), changes)


def _as_change(write: SlotWrite, chat: ChatState) -> WriteSlot:
    entry = replace(
        chat.slots[write.slot], data=write.value, present=write.present, writer=write.writer, turn=write.turn
    )
    return WriteSlot(write.slot, entry)


def _place_of(cursor: str | None) -> tuple[float, str]:
    if cursor is None:
        return math.inf, ""
    if not (parts := re.fullmatch(r"(\d+\.\d+)_((?:[0-9a-f]{2})+)", checks.text("cursor", cursor))):
        raise InputError(f"cursor must be one that list_chats gave. Got {checks.brief(cursor)}.")
    return float(parts[1]), parts[2]


def _checked_user(user: object) -> str | None:
    return None if user is None else checks.text("A user's id", checks.name("A user's id", user))


def _checked_id(chat_id: object) -> str:
    return checks.text("A chat's id", checks.name("A chat's id", chat_id))


def _seconds(what: str, duration: timedelta | float) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else checks.finite_number(what, duration)
    if seconds < 0:
        raise InputError(f"{what} must not be negative. Got {duration!r}.")
    return seconds
