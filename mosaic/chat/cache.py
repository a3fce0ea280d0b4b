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

    @property
    def lock(self) -> AbstractContextManager[object]:
        """The lock to hold while using any value from the cache."""
        return self._lock

    def before(self, position: int) -> ChatCache:
        """A new cache, for a chat that shares only the messages before `position` with this cache's chat."""
        return ChatCache(segment for segment in self.segments if segment.end <= position)

    def shared(self, key: Hashable, create: Callable[[], T]) -> T:
        """The value under a key, which `create` makes if there is none yet."""
        found: T = self.setdefault(key, create)
        return found
