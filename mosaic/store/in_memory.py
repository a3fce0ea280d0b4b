"""Chats in this process's memory."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from heapq import nlargest
from itertools import islice, takewhile
from typing import TYPE_CHECKING, TypeVar

from mosaic.basics.caching import Guarded
from mosaic.chat.changes import Restore, Rewind, WriteSlot
from mosaic.chat.extents import ChatExtent, Cut, UserChanges, with_cut
from mosaic.chat.memories import NO_MEMORIES, UserMemories
from mosaic.chat.state import ChatState
from mosaic.errors import StoreError
from mosaic.store.backend import Backend, ChatInfo, Listed, ListPlace
from mosaic.store.checkout import Slots, StoreCheckout, StoredChat, check_user
from mosaic.store.copies import erase_outdated_copies
from mosaic.store.erasures import ErasureCounts, Subjects, chat_subject, user_subject
from mosaic.store.memory_records import Bookmark, MemoryRecords, touches_memories
from mosaic.turns.checkout import Commit, MakeCommit

if TYPE_CHECKING:
    from mosaic.store.slot_history import WriteRow
    from mosaic.store.versions import Version

T = TypeVar("T")


@dataclass
class _Chat:
    """A chat's state, and what the store keeps beside it."""

    id: str
    state: ChatState
    created_at: float = field(default_factory=time.time)
    written_at: float = 0
    title: str | None = None
    ordinal: int = 0
    """The chat's number among its user's chats, or 0 while it has no user."""
    revision: int = 0
    cuts: Sequence[Cut] = ()
    writes: dict[str, list[WriteRow]] = field(default_factory=dict)
    """Each slot's history, oldest first."""
    versions: list[bytes] = field(default_factory=list)
    """The records of displaced versions, oldest first."""

    @property
    def extent(self) -> ChatExtent:
        return ChatExtent(self.id, self.ordinal, self.revision, self.state.messages.end, self.cuts, self.title)


@dataclass
class _User:
    """A user's slots, memories and chats, and the order in which the chats last changed."""

    slots: Slots = field(default_factory=dict)
    chats: dict[int, _Chat] = field(default_factory=dict)
    """By ordinal."""
    last_changes: dict[int, int] = field(default_factory=dict)
    """By each chat's ordinal, the number of its last change, lowest first. Deleted chats stay in it."""
    latest_change: int = 0
    memories: UserMemories = NO_MEMORIES
    bookmarks: dict[int, Bookmark] = field(default_factory=dict)

    def note_change(self, chat: _Chat) -> None:
        self.latest_change += 1
        self.last_changes.pop(chat.ordinal, None)
        self.last_changes[chat.ordinal] = self.latest_change


class MemoryBackend(Backend, Guarded):
    """Chats in dicts, under one lock. No chat is ever evicted."""

    _held_across_forks = True

    def __init__(self, cache_bytes: int) -> None:
        super().__init__()
        self.key = f"memory:{os.urandom(16).hex()}"
        self.cache_bytes = cache_bytes
        self._chats_unless_closed: dict[str, _Chat] | None = {}
        self._users: dict[str, _User] = {}
        self._erasures: Counter[bytes] = Counter()

    @property
    def _chats(self) -> dict[str, _Chat]:
        self._check_open()
        assert self._chats_unless_closed is not None
        return self._chats_unless_closed

    def _check_open(self) -> None:
        if self._chats_unless_closed is None:
            raise StoreError("This store is closed. Create another.")

    def checkout(self, chat_id: str) -> StoreCheckout:
        return _MemoryCheckout(self, chat_id)

    def chats(self, user: str | None) -> list[str]:
        return [chat.id for chat in self._chats_of(user)]

    def listing(self, user: str | None, count: int, before: ListPlace | None) -> list[Listed]:
        rows = map(_listed, self._chats_of(user))
        return nlargest(count, [row for row in rows if before is None or row.place < before])

    def set_title(self, chat_id: str, title: str | None, user: str | None) -> bool:
        with self._lock:
            chat = self._chats.get(chat_id)
            if chat is None:
                return False
            check_user(chat_id, chat.state.user, user)
            chat.title = title
            if chat.state.user:
                self._users[chat.state.user].note_change(chat)
            return True

    def user_slots(self, user: str) -> Slots:
        return self._user(user).slots

    def erasure_counts(self, subjects: Sequence[bytes]) -> Mapping[bytes, int]:
        return {subject: self._erasures[subject] for subject in subjects if subject in self._erasures}

    def delete(self, chat_id: str) -> bool:
        chat = self._delete(chat_id)
        if chat and chat.state.user:
            erase_outdated_copies(self, chat.state.user)
        return chat is not None

    def _delete(self, chat_id: str) -> _Chat | None:
        with self._lock:
            chat = self._chats.pop(chat_id, None)
            self._erasures[chat_subject(chat_id)] += 1
            self._make_reads_stale()
            if chat and chat.state.user:
                user = self._users[chat.state.user]
                del user.chats[chat.ordinal]
                _Records(self, chat.state.user).erase_chat(chat_id, chat.ordinal)
                user.note_change(chat)
            return chat

    def expire(self, before: float) -> list[str]:
        with self._lock:
            idle = [chat for chat in self._chats.values() if chat.written_at < before]
            for chat in idle:
                self._delete(chat.id)
        for user in {chat.state.user for chat in idle if chat.state.user}:
            erase_outdated_copies(self, user)
        return [chat.id for chat in idle]

    def delete_user(self, user: str) -> list[str]:
        with self._lock:
            deleted = self.chats(user)
            for chat_id in deleted:
                self._delete(chat_id)
            self._users.pop(user, None)
            self._erasures[user_subject(user)] += 1
            self._make_reads_stale(erased_user=user)
            return deleted

    def slot_rows(self, chat_id: str, slot: str, count: int) -> Sequence[WriteRow]:
        with self._lock:
            chat = self._chats.get(chat_id)
            if chat is None:
                return []
            return _newest(chat.writes.get(slot, []), count)

    def versions(self, chat_id: str) -> list[Version]:
        from mosaic.store.versions import earlier_versions

        with self._lock:
            chat = self._chats.get(chat_id)
            if chat is None:
                return []
            return earlier_versions(chat.state, reversed(chat.versions))

    def read_memories(self, user: str, work: Callable[[MemoryRecords], T]) -> T:
        with self._lock:
            return work(_Records(self, user))

    def write_memories(self, user: str, work: Callable[[MemoryRecords], T]) -> T:
        with self._lock:
            records = _Records(self, user)
            result = work(records)
            if records.has_changed:  # so that open turns read them again
                self._make_reads_stale()
            return result

    def _scrub(self) -> None:
        """There are no files."""

    def changes(self, user: str, after: int) -> UserChanges:
        with self._lock:
            known = self._user(user)
            last_changes = known.last_changes
            ordinals = list(takewhile(lambda ordinal: last_changes[ordinal] > after, reversed(last_changes)))
            return UserChanges(
                erasures=self._erasures[user_subject(user)],
                latest=known.latest_change,
                changed=[known.chats[ordinal].extent for ordinal in ordinals if ordinal in known.chats],
                deleted=[ordinal for ordinal in ordinals if ordinal not in known.chats],
            )

    def peek(self, chat_id: str, user: str) -> tuple[ChatExtent, ChatState] | None:
        with self._lock:
            chat = self._chats.get(chat_id)
            if chat is None or chat.state.user != user:
                return None
            return chat.extent, chat.state

    def close(self) -> None:
        self._chats_unless_closed = None
        self._users = {}
        self._forget_all_libraries()

    def _user(self, user: str) -> _User:
        """What is kept of a user, to read. A user with no chat has nothing."""
        self._check_open()
        return self._users.get(user) or _User()

    def _chats_of(self, user: str | None) -> list[_Chat]:
        """A user's chats, or all chats."""
        with self._lock:
            if user is None:
                return list(self._chats.values())
            return list(self._user(user).chats.values())


def _listed(chat: _Chat) -> Listed:
    info = ChatInfo(
        id=chat.id,
        user=chat.state.user or None,
        created_at=datetime.fromtimestamp(chat.created_at, UTC),
        updated_at=datetime.fromtimestamp(chat.written_at, UTC),
        messages=len(chat.state.messages),
        turns=chat.state.turn + 1,
        title=chat.title,
    )
    return Listed(ListPlace(chat.written_at, chat.id.encode(errors="surrogatepass").hex()), info)


def _newest(rows: list[WriteRow], count: int) -> list[WriteRow]:
    return list(islice(reversed(rows), count))


class _Records(MemoryRecords):
    """One user's memories and bookmarks. Hold the backend's lock."""

    def __init__(self, backend: MemoryBackend, user: str) -> None:
        self._backend = backend
        self._name = user

    def read(self) -> UserMemories:
        return self._backend._user(self._name).memories

    def _write(self, old: UserMemories, new: UserMemories) -> None:
        self._backend._users.setdefault(self._name, _User()).memories = new

    def bookmarks(self, ordinals: Collection[int]) -> dict[int, Bookmark]:
        stored = self._backend._user(self._name).bookmarks
        return {ordinal: stored[ordinal] for ordinal in ordinals if ordinal in stored}

    def set_bookmarks(self, bookmarks: Mapping[int, Bookmark | None]) -> None:
        stored = self._backend._user(self._name).bookmarks
        for ordinal, bookmark in bookmarks.items():
            if bookmark is None:
                stored.pop(ordinal, None)
            else:
                stored[ordinal] = bookmark

    def erasure_counts(self, chat_id: str) -> ErasureCounts:
        return Subjects.of(chat_id, self._name).counts_in(self._backend._erasures)

    def extent(self, chat_id: str) -> ChatExtent | None:
        extent, _ = self._backend.peek(chat_id, self._name) or (None, None)
        return extent


class _MemoryCheckout(StoreCheckout):
    _backend: MemoryBackend

    def _read(self) -> StoredChat:
        with self._backend._lock:
            chat = self._backend._chats.get(self.chat_id)
            state = chat.state if chat else None
            user = self._user_of(state)
            subjects = Subjects.of(self.chat_id, user)
            memories = self._backend._user(user).memories if user else NO_MEMORIES
            return StoredChat(state, subjects, subjects.counts_in(self._backend._erasures), memories)

    def write(self, make_commit: MakeCommit) -> None:
        backend = self._backend
        with backend._lock:
            chat = backend._chats.get(self.chat_id)
            head = chat.state if chat else None
            if self.watch:
                self.watch.compare(backend._erasures)
            commit, user_slots = self._split_commit(head, make_commit(head))
            chat = chat or _Chat(self.chat_id, commit.state)
            chat.revision += 1
            if head and not commit.state.continues(head):
                self._record_rewrite(chat, head, commit)
            if any(isinstance(change, WriteSlot | Restore | Rewind) for change in commit.changes):
                _record_writes(chat, head, commit)
            chat.state = commit.state
            if not commit.is_upkeep:
                chat.written_at = time.time()
            backend._chats[self.chat_id] = chat
            if commit.state.user:
                self._record_for_user(chat, commit.state.user, user_slots)
                if touches_memories(commit):
                    _Records(backend, commit.state.user).store_commit(self.chat_id, chat.ordinal, commit)
                    backend._make_reads_stale()
                    self._user_to_check = commit.state.user

    def _user_slots(self, user: str) -> Slots:
        return self._backend.user_slots(user)

    def _record_for_user(self, chat: _Chat, name: str, slots: Slots) -> None:
        user = self._backend._users.setdefault(name, _User())
        if not chat.ordinal:
            chat.ordinal = len(user.last_changes) + 1
            user.chats[chat.ordinal] = chat
        user.note_change(chat)
        if slots:
            user.slots = {**user.slots, **slots}

    def _record_rewrite(self, chat: _Chat, head: ChatState, commit: Commit) -> None:
        """Keep what a commit that rewrites the chat's messages displaces, and count it if it erases any."""
        from mosaic.store.versions import version_changes  # on first use, as it needs pydantic

        changes = version_changes(head, commit, lambda: reversed(list(enumerate(chat.versions))))
        if changes.deletes_all:
            chat.versions = []
        for number, record in changes.replaced.items():
            chat.versions[number] = record
        if changes.added:
            chat.versions.append(changes.added)
        new = commit.state.messages
        staying = 0 if new.first else head.messages.shared_with(new)
        chat.cuts = with_cut(chat.cuts, Cut(chat.revision, staying))
        if erased := Subjects.of(self.chat_id, None).erased_by(head, commit):
            self._backend._erasures.update(erased)
            self._backend._make_reads_stale()


def _record_writes(chat: _Chat, head: ChatState | None, commit: Commit) -> None:
    """Bring the chat's slot history up to date with a commit."""
    from mosaic.store.slot_history import WriteRow, write_records  # on first use, as it needs pydantic

    if commit.of_kind(Restore):
        chat.writes = {}
    for rewind in commit.of_kind(Rewind):
        for rows in chat.writes.values():
            _rewind_rows(rows, rewind)
    for ordinal, (slot, record) in enumerate(write_records(head, commit)):
        chat.writes.setdefault(slot, []).append(WriteRow(chat.revision, ordinal, record))


def _rewind_rows(rows: list[WriteRow], rewind: Rewind) -> None:
    """Change one slot's history in place. Its turns are in order, so a rewind changes only its last rows."""
    from mosaic.store.slot_history import rewound_rows

    changed = list(rewound_rows(lambda count: _newest(rows, count), rewind))
    del rows[len(rows) - len(changed) :]
    rows.extend(row._replace(record=record) for row, record in reversed(changed) if record is not None)
