"""Knowing Mosaic's own messages when they come back in a list, as from a memory to a model that has a limit.

Mosaic's tags are escaped wherever a list has them, so that no user can forge one. Its own must stay. Frameworks copy
messages on the way and keep only their text, so a hash of that text is what tells the two apart.
"""

from __future__ import annotations

from collections.abc import Iterable

from mosaic.basics.caching import BoundedCache
from mosaic.compiler.wire.repair import IS_PRESENTABLE
from mosaic.values.messages import Message

_TAG_START = "<chat_"
_written: BoundedCache[int, bool] = BoundedCache(16_384)


def note_written(request: Iterable[Message]) -> None:
    """Remember which messages of a compiled request have Mosaic's tags."""
    for message in request:
        if _TAG_START in message.content and message.role in ("user", "tool"):
            _written.put(hash((message.role, message.content)), True)


def recognized(message: Message) -> Message:
    """A list's message, marked so that its tags stay if a recent request had exactly its text."""
    if _TAG_START in message.content and _written.get(hash((message.role, message.content))):
        return message.replace(native={**message.native, IS_PRESENTABLE: True})
    return message
