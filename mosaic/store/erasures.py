"""The one way in which an erasure stops the work that began before it.

A store counts the erasures of each chat and of each user. Work reads the counts together with its chat, and may send or
store something only while they are still the same. A count is kept under a digest of the id, and holds no text.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from mosaic.chat.changes import Erase
from mosaic.chat.merging import erasure_conflict
from mosaic.chat.state import ChatState
from mosaic.context.manager import ContextManager
from mosaic.turns.checkout import Commit

if TYPE_CHECKING:
    from mosaic.store.backend import Backend
    from mosaic.store.memory_link import StoredMemories
    from mosaic.store.store import Store
    from mosaic.store.versions import Version

_TRUSTED_SECONDS = 0.02  # far less than a request takes to reach its model, during which nothing can call it back
_READ_AHEAD_SECONDS = 1


class ErasureCounts(NamedTuple):
    """How often single messages of a chat, the whole chat, and its user have been erased."""

    messages: int = 0
    chat: int = 0
    user: int = 0

    def has_erased_all_since(self, earlier: ErasureCounts) -> bool:
        """Whether the whole chat, or its user, has been erased since the earlier counts."""
        return self.chat != earlier.chat or self.user > earlier.user

    def refuse_if_all_erased_since(self, earlier: ErasureCounts) -> None:
        """Raise `ConflictError` if the whole chat, or its user, has been erased since the earlier counts."""
        if self.has_erased_all_since(earlier):
            raise erasure_conflict("user" if self.user > earlier.user else "chat")

    def refuse_if_any_erased_since(self, earlier: ErasureCounts) -> None:
        """Raise `ConflictError` if anything of the chat has been erased since the earlier counts."""
        self.refuse_if_all_erased_since(earlier)
        if self.messages != earlier.messages:
            raise erasure_conflict("chat")


class Subjects(NamedTuple):
    """The digests under which a chat's `ErasureCounts` are kept."""

    messages: bytes
    chat: bytes
    user: bytes

    @classmethod
    @lru_cache(maxsize=1024)
    def of(cls, chat_id: str, user: str | None) -> Subjects:
        return cls(_digest(b"messages", chat_id), chat_subject(chat_id), user_subject(user or ""))

    def counts_in(self, counts: Mapping[bytes, int]) -> ErasureCounts:
        """The counts of these subjects. One that was never erased has none, which is 0."""
        return ErasureCounts(counts.get(self.messages, 0), counts.get(self.chat, 0), counts.get(self.user, 0))

    def of_message(self, message_id: str) -> bytes:
        """The subject of one message, by which a copy of the chat that is kept elsewhere learns what to drop."""
        return _digest(b"message", f"{self.chat.hex()} {message_id}")

    def erased_by(self, head: ChatState | None, commit: Commit) -> list[bytes]:
        """The subjects whose counts a commit raises. There are none if the commit erases nothing that is stored."""
        if head is None or commit.state.continues(head):
            return []
        if commit.replaces_chat:
            return [self.chat]
        erased = {self.of_message(erasure.message_id) for erasure in commit.of_kind(Erase)}
        return [self.messages, *erased] if erased else []


def chat_subject(chat_id: str) -> bytes:
    return _digest(b"chat", chat_id)


def user_subject(user: str) -> bytes:
    return _digest(b"user", user)


def _digest(kind: bytes, name: str) -> bytes:
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16, person=kind).digest()


class Freshness:
    """Says whether something that was read from a store has to be read again before it goes into a request.

    An erasure or a change of memories makes it stale: at once in this process, and within `_TRUSTED_SECONDS` in others.
    """

    _last_change = object()  # of any store in this process

    def __init__(self) -> None:
        self._seen_change = Freshness._last_change
        self._read_at = time.monotonic()
        self._trusted_seconds = _TRUSTED_SECONDS

    @staticmethod
    def make_all_stale() -> None:
        """Make all that this process has read stale. Call it once an erasure or a change of memories is committed."""
        Freshness._last_change = object()

    def trust_until_compiled(self) -> None:
        """Allow for the wait between an async caller's read, in a thread, and its `compile` on the event loop."""
        self._trusted_seconds = _READ_AHEAD_SECONDS

    @property
    def is_new(self) -> bool:
        """Whether the read is too recent to repeat, even in a thread."""
        return self._is_within(_TRUSTED_SECONDS)

    @property
    def is_trusted(self) -> bool:
        """Whether a request may be built on the read."""
        return self._is_within(self._trusted_seconds)

    def _is_within(self, seconds: float) -> bool:
        return self._seen_change is Freshness._last_change and time.monotonic() - self._read_at < seconds


class ErasureWatch:
    """The counts that some work began with, and the check that they are still the same. It is a `StoreLink`.

    `freshness` must have been made before the counts were read. Each check also brings the user's `memories` up to
    date, since one may have been forgotten, or erased with another chat.
    """

    def __init__(
        self,
        backend: Backend,
        subjects: Subjects,
        counts: ErasureCounts,
        freshness: Freshness,
        memories: StoredMemories | None = None,
    ) -> None:
        self.subjects = subjects
        self.counts = counts
        self.is_open = True
        """Whether the work is still going on. Afterwards, its copy of the chat is the caller's own."""
        self._backend = backend
        self._freshness = freshness
        self._memories = memories

    def compare(self, counts: Mapping[bytes, int]) -> None:
        """Raise `ConflictError` unless the subjects' present counts are those that the work began with."""
        self.subjects.counts_in(counts).refuse_if_any_erased_since(self.counts)

    def erased_among(self, message_ids: Iterable[str]) -> set[str]:
        """The ids of those of the chat's messages that have ever been removed or edited. It reads the store."""
        by_subject = {self.subjects.of_message(message_id): message_id for message_id in message_ids}
        return {by_subject[subject] for subject in self._backend.erasure_counts(list(by_subject))}

    def check(self) -> None:
        if self.is_open and not self._freshness.is_trusted:
            self._read_again()

    async def acheck(self) -> None:
        if self.is_open and not self._freshness.is_new:
            await self._backend.runner.run(self._read_again)
        self._freshness.trust_until_compiled()

    def _read_again(self) -> None:
        freshness = Freshness()
        self.compare(self._backend.erasure_counts(self.subjects))
        if self._memories:
            self._memories.read_again()
        self._freshness = freshness


def versions_of(store: Store, chat_id: str) -> list[Version]:
    """What was displaced from a chat, as it is stored: each version says whether its turns were undone."""
    return store._backend.versions(chat_id)


def watch_of(context: ContextManager) -> ErasureWatch:
    """The watch of a working copy of a store's chat."""
    assert isinstance(context._store_link, ErasureWatch)
    return context._store_link


def erasure_counts_of(context: ContextManager) -> ErasureCounts:
    """The counts with which a working copy's turn began. A chat that is in no store has none."""
    return watch_of(context).counts if context._store_link else ErasureCounts()
