"""What a store needs from the place where its chats are kept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from mosaic.chat.extents import ChatExtent, UserChanges
from mosaic.chat.memories import UserMemories
from mosaic.chat.segments import Segment
from mosaic.chat.state import ChatState
from mosaic.store.checkout import Slots, StoreCheckout
from mosaic.store.copies import erase_outdated_copies
from mosaic.store.erasures import Freshness
from mosaic.store.memory_records import MemoryRecords
from mosaic.turns.checkout import Runner

if TYPE_CHECKING:
    from mosaic.store.libraries import Libraries
    from mosaic.store.slot_history import SlotWrite, WriteRow
    from mosaic.store.versions import Version

T = TypeVar("T")

ROLE_MARK = "#role-"
"""In a PostgreSQL store's key, what comes before the digest of its role. Keys of release 0.2.0 end before it."""
MOST_ROWS = 2**62  # a LIMIT must fit in 64 bits


def key_of_any_role(key: str) -> str:
    """A store's key without the part that tells one PostgreSQL role from another."""
    return key.partition(ROLE_MARK)[0]


class ChatInfo(NamedTuple):
    """A chat as `Store.list_chats` lists it.

    Attributes:
        id: The chat's id.
        user: Whose chat it is, or `None` if nobody's.
        created_at: When the chat was first stored, in UTC.
        updated_at: When the chat was last written, in UTC.
        messages: How many messages it holds.
        turns: How many turns it has had.
        title: What `Store.set_title` has called it, or `None`.
    """

    id: str
    user: str | None
    created_at: datetime
    updated_at: datetime
    messages: int
    turns: int
    title: str | None = None


class ListPlace(NamedTuple):
    """A chat's place in a listing, which runs from the greatest place to the least."""

    written_at: float
    tiebreak: str
    """Hex digits that differ for every chat."""


class Listed(NamedTuple):
    """A chat, and its place in a listing."""

    place: ListPlace
    chat: ChatInfo


class Backend(ABC):
    """The place where a store's chats are kept. `Store` has checked every argument."""

    runner = Runner()
    caches_indexes = False
    """Whether it can keep the segments of a user's library."""
    key: str
    """Names the place, without credentials."""
    cache_bytes: int
    """Roughly the most memory that the users' libraries may take."""

    @abstractmethod
    def checkout(self, chat_id: str) -> StoreCheckout:
        """Access to a chat for one turn. Nothing is read yet."""

    @abstractmethod
    def chats(self, user: str | None) -> list[str]:
        """The ids of a user's chats, or of all chats, in any order."""

    @abstractmethod
    def listing(self, user: str | None, count: int, before: ListPlace | None) -> list[Listed]:
        """Up to `count` chats, newest first, and only those with a place less than `before` if that is given."""

    @abstractmethod
    def set_title(self, chat_id: str, title: str | None, user: str | None) -> bool:
        """Name a chat, and say whether it exists. Raises `InputError` if `user` is given and is not its owner."""

    @abstractmethod
    def user_slots(self, user: str) -> Slots:
        """The slots that all of a user's chats share."""

    @abstractmethod
    def erasure_counts(self, subjects: Sequence[bytes]) -> Mapping[bytes, int]:
        """How often each of these subjects has been erased, without those that never were."""

    @abstractmethod
    def delete(self, chat_id: str) -> bool:
        """Delete a chat, and say whether it existed. It is an erasure either way, as a first turn may be open."""

    @abstractmethod
    def expire(self, before: float) -> list[str]:
        """Delete the chats that were last written before this Unix time, and give their ids."""

    @abstractmethod
    def delete_user(self, user: str) -> list[str]:
        """Delete a user's chats, slots and memories, and give the chats' ids."""

    @abstractmethod
    def slot_rows(self, chat_id: str, slot: str, count: int) -> Sequence[WriteRow]:
        """Up to `count` rows of a slot's history, newest first."""

    def history(self, chat_id: str, slot: str) -> list[SlotWrite]:
        """A chat's writes to a slot, oldest first."""
        from mosaic.store.slot_history import slot_writes  # on first use, as it needs pydantic

        rows = self.slot_rows(chat_id, slot, MOST_ROWS)
        with self.decoding(chat_id):
            return slot_writes(slot, [row.record for row in reversed(rows)])

    def decoding(self, chat_id: str) -> AbstractContextManager[None]:
        """A block that reads a chat's records. In a database they may be corrupt, which it reports as such."""
        return nullcontext()

    @abstractmethod
    def versions(self, chat_id: str) -> list[Version]:
        """The chat as it was before each rewind, newest first."""

    @abstractmethod
    def close(self) -> None:
        """Release memory and connections. Later calls raise `StoreError`."""

    # For a user's memories

    @abstractmethod
    def read_memories(self, user: str, work: Callable[[MemoryRecords], T]) -> T:
        """Run `work` on one consistent view of a user's records."""

    @abstractmethod
    def write_memories(self, user: str, work: Callable[[MemoryRecords], T]) -> T:
        """Run `work` as one transaction, which may be tried again."""

    def erase_in_memories(self, user: str, work: Callable[[MemoryRecords], T]) -> T:
        """Run `work` as `write_memories` does. What it forgets also leaves other chats' results, and the files."""
        result = self.write_memories(user, work)
        self._scrub()
        erase_outdated_copies(self, user)
        return result

    @abstractmethod
    def _scrub(self) -> None:
        """Get deleted text out of the store's files, if it has any."""

    def memories(self, user: str) -> UserMemories:
        """A user's memories as they are stored now."""
        return self.read_memories(user, lambda records: records.read())

    # For searching a user's chats

    @abstractmethod
    def changes(self, user: str, after: int) -> UserChanges:
        """The user's chats that were written, named or deleted after the change with this number."""

    @abstractmethod
    def peek(self, chat_id: str, user: str) -> tuple[ChatExtent, ChatState] | None:
        """A chat's extent and state, or `None` unless the chat is the user's. It takes no place in a cache."""

    def user_segments(self, user: str, group: int | None = None) -> list[Segment]:
        """The stored segments of the user's library: those of one group of chats, or all, of any version."""
        return []

    def add_user_segment(
        self, user: str, segment: Segment, previous: bytes, after: int, is_outdated: Callable[[UserChanges], bool]
    ) -> None:
        """Store a segment of the user's library, if the segment before it still has the checksum `previous`.

        Nothing is stored if `is_outdated` says so of the user's changes since number `after`.
        """
        return

    @cached_property
    def libraries(self) -> Libraries:
        """The users' libraries that this process holds."""
        from mosaic.store.libraries import Libraries  # on first use, as it needs numpy

        return Libraries(self)

    def _make_reads_stale(self, erased_user: str | None = None) -> None:
        """Make this process's open turns read the store again, and drop the library of an erased user."""
        Freshness.make_all_stale()
        if erased_user and "libraries" in vars(self):  # reading the property would create it
            self.libraries.forget(erased_user)

    def _forget_all_libraries(self) -> None:
        vars(self).pop("libraries", None)
