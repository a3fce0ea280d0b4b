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
from mosaic.store.backend import Backend, ChatInfo, Listed, Slots, StoreCheckout
from mosaic.turns.checkout import Commit, MakeCommit

if TYPE_CHECKING:
    from mosaic.search.library import ChatExtent
    from mosaic.store.past import SlotWrite

_generations = itertools.count()


@dataclass
class _Chat:
    state: ChatState
    created_at: float = field(default_factory=time.time)
    written_at: float = 0
    generation: int = field(default_factory=_generations.__next__)
    writes: list[tuple[str, bytes]] = field(default_factory=list)
    versions: list[bytes] = field(default_factory=list)


class MemoryBackend(Backend, Guarded):
    """None is ever evicted."""

    _held_across_forks = True

    def __init__(self) -> None:
        super().__init__()
        self.key = f"memory:{os.urandom(16).hex()}"
        self._kept: dict[str, _Chat] | None = {}
        self._slots: dict[str, Slots] = {}
        self._owned: dict[str, dict[str, _Chat]] = {}

    @property
    def _chats(self) -> dict[str, _Chat]:
        if self._kept is None:
            raise StoreError("This store is closed. Create another.")
        return self._kept

    def checkout(self, chat_id: str) -> StoreCheckout:
        return _MemoryCheckout(self, chat_id)

    def chats(self, user: str | None) -> list[str]:
        return list(self._of(user))

    def listing(self, user: str | None, count: int, before: tuple[float, str]) -> list[Listed]:
        def listed(chat_id: str, chat: _Chat) -> Listed:
            times, state = (datetime.fromtimestamp(at, UTC) for at in (chat.created_at, chat.written_at)), chat.state
            info = ChatInfo(chat_id, state.user or None, next(times), next(times), len(state.messages), state.turn + 1)
            return Listed(chat.written_at, chat_id.encode(errors="surrogatepass").hex(), info)

        return nlargest(count, (row for row in itertools.starmap(listed, self._of(user).items()) if row[:2] < before))

    def delete(self, chat_id: str) -> bool:
        with self._lock:
            if chat := self._chats.pop(chat_id, None):
                self._owned.get(chat.state.user or "", {}).pop(chat_id, None)
                self._forget_library(chat.state.user)
            return chat is not None

    def expire(self, before: float) -> list[str]:
        with self._lock:
            return [
                chat_id for chat_id, chat in self._of(None).items() if chat.written_at < before and self.delete(chat_id)
            ]

    def delete_user(self, user: str) -> list[str]:
        with self._lock:
            deleted = list(filter(self.delete, self.chats(user)))
            self._slots.pop(user, None)
            self._owned.pop(user, None)
            return deleted

    def history(self, chat_id: str, slot: str) -> list[SlotWrite]:
        from mosaic.store.past import slot_writes

        with self._lock:
            chat = self._chats.get(chat_id)
            return slot_writes(slot, [record for name, record in chat.writes if name == slot] if chat else [])

    def versions(self, chat_id: str) -> list[ChatState]:
        from mosaic.store.past import earlier_versions

        with self._lock:
            chat = self._chats.get(chat_id)
            return earlier_versions(chat.state, chat.versions) if chat else []

    def extents(self, user: str) -> dict[str, ChatExtent]:
        from mosaic.search.library import ChatExtent

        with self._lock:
            return {
                chat_id: ChatExtent(chat.generation, chat.state.messages.end)
                for chat_id, chat in self._of(user).items()
            }

    def peek(self, chat_id: str, user: str) -> tuple[int, ChatState] | None:
        with self._lock:
            chat = self._chats.get(chat_id)
            return (chat.generation, chat.state) if chat and chat.state.user == user else None

    def close(self) -> None:
        self._kept, self._slots, self._owned = None, {}, {}
        vars(self).pop("libraries", None)

    def _of(self, user: str | None) -> dict[str, _Chat]:
        with self._lock:
            chats = self._chats
            return dict(chats if user is None else self._owned.get(user, {}))


class _MemoryCheckout(StoreCheckout):
    _backend: MemoryBackend

    def _read(self) -> ChatState | None:
        chat = self._backend._chats.get(self.chat_id)
        return chat.state if chat else None

    def write(self, make_commit: MakeCommit) -> None:
        backend = self._backend
        with backend._lock:
            head = self._read()
            commit, shared = self._parted(head, make_commit(head))
            chat = backend._chats.get(self.chat_id) or _Chat(commit.state)
            if not commit.state.continues(chat.state) or any(
                isinstance(c, WriteSlot | Restore) for c in commit.changes
            ):
                self._record_past(chat, head, commit)
            chat.state, chat.written_at = commit.state, time.time()
            backend._chats[self.chat_id] = chat
            if user := commit.state.user:
                backend._owned.setdefault(user, {})[self.chat_id] = chat
                backend._slots[user] = {**self._user_slots(user), **shared}

    def _user_slots(self, user: str) -> Slots:
        return self._backend._slots.get(user, {})

    def _record_past(self, chat: _Chat, head: ChatState | None, commit: Commit) -> None:
        from mosaic.store import past  # on first use, as it needs pydantic

        if head and not commit.state.continues(head):
            records, replaces = past.versions_after(head, commit, lambda: chat.versions)
            chat.versions, chat.generation = records + chat.versions * (not replaces), next(_generations)
            self._backend._forget_library(head.user if replaces else None)
        for rewind in commit.of_kind(Rewind):
            chat.writes = [(name, kept) for name, old in chat.writes if (kept := past.rewound_record(old, rewind))]
        chat.writes = [] if commit.of_kind(Restore) else chat.writes
        chat.writes.extend(past.write_records(head, commit))
