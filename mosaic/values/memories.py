"""`Memory`: a short note about a user, and the message that it came from."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from mosaic.errors import InputError
from mosaic.values import checks

LONGEST_MEMORY = 1000
"""In characters."""


class MemorySource(NamedTuple):
    """The message that a memory came from.

    Attributes:
        chat: The id of the message's chat.
        message_id: The message's `id`.
    """

    chat: str
    message_id: str


@dataclass(frozen=True, slots=True)
class Memory:
    """A short note about a user, which is sent in each of their chats. `Store.memories` keeps them.

    Attributes:
        id: What `Memories.edit` and `Memories.forget` take. It stays the same when the note is edited or replaced.
        text: The note.
        source: The `chat` and the `message_id` of the message that it came from, or `None` if it came from none.
        created_at: When it was first stored, in UTC.
        stated_at: When its present text was said or written, in UTC. Requests give this date.
        expires: When it stops being sent and listed, in UTC, or `None` if it does not.
        earlier_sources: The sources of the notes that it has replaced. Forgetting it keeps these out of recall too.
    """

    id: str
    text: str
    source: MemorySource | None
    created_at: datetime
    stated_at: datetime
    expires: datetime | None = None
    earlier_sources: tuple[MemorySource, ...] = ()

    def has_expired(self, now: datetime) -> bool:
        """Whether the memory's time is over.

        Args:
            now: The present time, with a time zone.
        """
        return self.expires is not None and self.expires <= now


def new_memory(
    text: object, source: MemorySource | None, *, stated_at: datetime | None = None, expires: datetime | None = None
) -> Memory:
    """A memory with a new id. Raises `InputError` if the text is not usable."""
    now = datetime.now(UTC)
    # The id is short, since a model that can forget is sent each one.
    return Memory(f"m{os.urandom(5).hex()}", checked_text(text), source, now, stated_at or now, expires)


def checked_text(text: object) -> str:
    """A memory's text without the white space around it. Raises `InputError` if it is blank or too long."""
    stripped = checks.text("A memory's text", text).strip()
    if not stripped:
        raise InputError("A memory's text must not be blank.")
    if len(stripped) > LONGEST_MEMORY:
        raise InputError(
            f"A memory may have {LONGEST_MEMORY:,} characters, and this one has {len(stripped):,}. "
            "Shorten it, or split it into several."
        )
    return stripped


def comparable(text: str) -> str:
    """A memory's text without what does not make it another note: case, spacing and a final full stop."""
    return " ".join(text.casefold().split()).removesuffix(".")
