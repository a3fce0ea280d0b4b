"""Telling the model that the day has changed between two of the user's messages.

The note stands before the later message and gives both times. So it depends on nothing that follows, a chat of one day
has none, and no message that a provider has cached ever changes.
"""

from __future__ import annotations

from datetime import UTC, datetime

from mosaic.compiler import wording
from mosaic.compiler.wire.repair import prefixed
from mosaic.values.messages import Message, memoized
from mosaic.values.times import Zone, in_zone, time_sent


def change_of_day(previous: Message | None, message: Message, zone: Zone) -> str:
    """The words that date two successive messages of the user's, or none unless they are known to be of two days."""
    before = time_sent(previous, zone) if previous else None
    if before is None:
        return ""
    # An imported message's timestamp is the latest that it can have been sent. One without any is being sent now.
    latest = in_zone(message.timestamp or datetime.now(UTC), zone)
    if latest.date() == before.date():
        return ""
    return wording.change_of_day(before, time_sent(message, zone), zone)


def with_time_note(message: Message, words: str) -> Message:
    """The message after a note with these words."""
    return memoized(message, ("time note", words), lambda _: prefixed(message, wording.time_note(words)))
