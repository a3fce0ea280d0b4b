"""Chats in this process's memory."""

from __future__ import annotations

import itertools
import os
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from heapq import nlargest
from typing import TYPE_CHECKING

from mosaic.basics.caching import Guarded
from mosaic.chat.changes import Restore, Rewind, WriteSlot
from mosaic.chat.state import ChatState
from mosaic.errors import StoreError
from mosaic.store.backend import Backend, ChatInfo, Listed, ListPlace, Slots, StoreCheckout
from mosaic.turns.checkout import Commit, MakeCommit

if TYPE_CHECKING:
    from mosaic.search.library import ChatExtent
    from mosaic.store.past import SlotWrite

_generations = itertools.count()


@dataclass
class _Chat:
    """A chat's state, and what the store keeps beside it."""

    state: ChatState
    created_at: float = field(default_factory=time.time)
    written_at: float = 0
    generation: int = field(default_factory=_generations.__next__)
    writes: list[tuple[str, bytes]] = field(default_factory=list)
    """The slot's name and the record of each write, oldest first."""
    versions: list[bytes] = field(default_factory=list)
    """The records of displaced versions, newest first."""


class MemoryBackend(Backend, Guarded):
    """Chats in dicts, under one lock. No chat is ever evicted."""

    _held_across_forks = True

    def __init__(self) -> None:
        super().__init__()
        self.key = f"memory:{os.urandom(16).hex()}"
        self._chats_unless_closed: dict[str, _Chat] | None = {}
        self._slots_by_user: dict[str, Slots] = {}
        self._chats_by_user: dict[str, dict[str, _Chat]] = {}

    @property
    def _chats(self) -> dict[str, _Chat]:
        if self._chats_unless_closed is None:
            raise StoreError("This store is closed. Create another.")
        return self._chats_unless_closed

    def checkout(self, chat_id: str) -> StoreCheckout:
        return _MemoryCheckout(self, chat_id)

    def chats(self, user: str | None) -> list[str]:
        return list(self._chats_of(user))

    def listing(self, user: str | None, count: int, before: ListPlace | None) -> list[Listed]:
        rows = [_listed(chat_id, chat) for chat_id, chat in self._chats_of(user).items()]
        return nlargest(count, [row for row in rows if before is None or row.place < before])

    def delete(self, chat_id: str) -> bool:
        with self._lock:
            chat = self._chats.pop(chat_id, None)
            if chat is None:
                return False
            if user := chat.state.user:
                self._chats_by_user.get(user, {}).pop(chat_id, None)
                self._forget_library(user)
            return True

    def expire(self, before: float) -> list[str]:
        with self._lock:
            idle = [chat_id for chat_id, chat in self._chats.items() if chat.written_at < before]
            for chat_id in idle:
                self.delete(chat_id)
            return idle

    def delete_user(self, user: str) -> list[str]:
        with self._lock:
            deleted = self.chats(user)
            for chat_id in deleted:
                self.delete(chat_id)
            self._slots_by_user.pop(user, None)
            self._chats_by_user.pop(user, None)
            return deleted

    def history(self, chat_id: str, slot: str) -> list[SlotWrite]:
        from mosaic.store.past import slot_writes

        with self._lock:
            chat = self._chats.get(chat_id)
            if chat is None:
                return []
            return slot_writes(slot, [record for name, record in chat.writes if name == slot])

    def versions(self, chat_id: str) -> list[ChatState]:
        from mosaic.store.past import earlier_versions

        with self._lock:
            chat = self._chats.get(chat_id)
            if chat is None:
                return []
            return earlier_versions(chat.state, chat.versions)

    def extents(self, user: str) -> dict[str, ChatExtent]:
        from mosaic.search.library import ChatExtent

        with self._lock:
            return {
                chat_id: ChatExtent(chat.generation, chat.state.messages.end)
                for chat_id, chat in self._chats_of(user).items()
            }

    def peek(self, chat_id: str, user: str) -> tuple[int, ChatState] | None:
        with self._lock:
            chat = self._chats.get(chat_id)
            if chat is None or chat.state.user != user:
                return None
            return chat.generation, chat.state

    def close(self) -> None:
        self._chats_unless_closed = None
        self._slots_by_user = {}
        self._chats_by_user = {}
        self._forget_all_libraries()

    def _chats_of(self, user: str | None) -> dict[str, _Chat]:
        """A copy of the dict of a user's chats, or of all chats."""
        with self._lock:
            chats = self._chats  # which raises if the store is closed
            if user is not None:
                chats = self._chats_by_user.get(user, {})
            return dict(chats)


def _listed(chat_id: str, chat: _Chat) -> Listed:
    info = ChatInfo(
        id=chat_id,
        user=chat.state.user or None,
        created_at=datetime.fromtimestamp(chat.created_at, UTC),
        updated_at=datetime.fromtimestamp(chat.written_at, UTC),
        messages=len(chat.state.messages),
        turns=chat.state.turn + 1,
    )
    return Listed(ListPlace(chat.written_at, chat_id.encode(errors="surrogatepass").hex()), info)


class _MemoryCheckout(StoreCheckout):
    _backend: MemoryBackend

    def _read(self) -> ChatState | None:
        chat = self._backend._chats.get(self.chat_id)
        return chat.state if chat else None

    def write(self, make_commit: MakeCommit) -> None:
        backend = self._backend
        with backend._lock:
            head = self._read()
            commit, user_slots = self._split_commit(head, make_commit(head))
            chat = backend._chats.get(self.chat_id) or _Chat(commit.state)
            writes_slots = any(isinstance(change, WriteSlot | Restore) for change in commit.changes)
            if writes_slots or not commit.state.continues(chat.state):
                self._record_past(chat, head, commit)
            chat.state = commit.state
            chat.written_at = time.time()
            backend._chats[self.chat_id] = chat
            if user := commit.state.user:
                backend._chats_by_user.setdefault(user, {})[self.chat_id] = chat
                backend._slots_by_user[user] = {**self._user_slots(user), **user_slots}

    def _user_slots(self, user: str) -> Slots:
        return self._backend._slots_by_user.get(user, {})

    def _record_past(self, chat: _Chat, head: ChatState | None, commit: Commit) -> None:
        """Bring the chat's versions and slot history up to date with a commit."""
        from mosaic.store import past  # on first use, as it needs pydantic

        if head and not commit.state.continues(head):
            records, replaces_all = past.versions_after(head, commit, lambda: chat.versions)
            chat.generation = next(_generations)
            if replaces_all:
                chat.versions = records
                self._backend._forget_library(head.user)
            else:
                chat.versions = records + chat.versions
        for rewind in commit.of_kind(Rewind):
            rewound = [(name, past.rewound_record(record, rewind)) for name, record in chat.writes]
            chat.writes = [(name, record) for name, record in rewound if record is not None]
        if commit.of_kind(Restore):
            chat.writes = []
        chat.writes.extend(past.write_records(head, commit))
