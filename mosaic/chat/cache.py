"""What a process has worked out about one chat."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from mosaic.basics.caching import BoundedCache
from mosaic.chat.volumes import Volume

T = TypeVar("T")

_CHAT_CACHE_ENTRIES = 32


class ChatCache(BoundedCache[Hashable, Any]):
    """What a process has worked out about one chat, shared by all its working copies. Losing it costs only time."""

    def __init__(self, volumes: Iterable[Volume] = ()) -> None:
        super().__init__(_CHAT_CACHE_ENTRIES)
        self.volumes = list(volumes)
        """Counts and indexes that a database has kept of the chat."""
        self.compiled_to = 0
        """How many messages the chat had when a request was last made of it."""

    @property
    def lock(self) -> AbstractContextManager[object]:
        """Hold this while using what the cache gives."""
        return self._lock

    def before(self, position: int) -> ChatCache:
        """A new cache, for a chat that has only the messages before this position in common with this one."""
        return ChatCache(volume for volume in self.volumes if volume.end <= position)

    def shared(self, key: Hashable, create: Callable[[], T]) -> T:
        found: T = self.setdefault(key, create)
        return found
