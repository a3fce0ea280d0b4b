"""What a process has worked out about one chat."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from mosaic.basics.caching import BoundedCache
from mosaic.chat.segments import Segment

T = TypeVar("T")

_CHAT_CACHE_ENTRIES = 32


class ChatCache(BoundedCache[Hashable, Any]):
    """What a process has worked out about one chat, shared by all its working copies. Losing it costs only time."""

    def __init__(self, segments: Iterable[Segment] = ()) -> None:
        super().__init__(_CHAT_CACHE_ENTRIES)
        self.segments = list(segments)
        """The token counts and indexes that were read from a database with the chat."""
        self.compiled_to = 0
        """How many messages the chat had when it was last compiled."""
        self.compiled_turn_from = 0
        """The position of the question of the turn that was open then."""
        self.compiled_by: Any = None
        """The meter that counted it then."""
        self.compile_seconds = 0.0
        """How much processor time compiling it took then."""

    @property
    def lock(self) -> AbstractContextManager[object]:
        """The lock to hold while using any value from the cache."""
        return self._lock

    def before(self, position: int) -> ChatCache:
        """The cache for a chat that shares only the messages before `position` with this cache's chat.

        That is this cache, whose values follow a history back as they do after a rollback. But what was loaded from a
        segment cannot be cut short, so a chat that has lost part of one starts a new cache.
        """
        kept = [segment for segment in self.segments if segment.end <= position]
        if position == 0 or len(kept) < len(self.segments):
            return ChatCache(kept)
        self.compiled_to = min(self.compiled_to, position)
        return self

    def shared(self, key: Hashable, create: Callable[[], T]) -> T:
        """The value under a key, which `create` makes if there is none yet."""
        found: T = self.setdefault(key, create)
        return found
