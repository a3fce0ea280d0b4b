"""When a message was sent, in the user's time zone."""

from __future__ import annotations

from datetime import UTC, date, datetime, timezone
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from mosaic.errors import InputError
from mosaic.values import checks
from mosaic.values.messages import Message

Zone = ZoneInfo | timezone


def zone_named(what: str, zone: object) -> Zone:
    """The zone for an IANA name or a zone object. `what` names the value in the error."""
    if isinstance(zone, Zone):
        return zone
    problem = f"{what} must be a time zone, such as 'Europe/Oslo' or a ZoneInfo. Got {checks.brief(zone)}."
    if not isinstance(zone, str):
        raise InputError(problem)
    try:
        return ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(problem) from error


def in_zone(timestamp: datetime, zone: Zone) -> datetime:
    """The same moment in the zone. A time without an offset is taken as UTC."""
    if timestamp.tzinfo is None:
        timestamp = timestamp.replace(tzinfo=UTC)
    try:
        return timestamp.astimezone(zone)
    except OverflowError:  # `datetime.min` or `datetime.max`, which some programs use for "no time"
        return timestamp


def time_sent(message: Message, zone: Zone) -> datetime | None:
    """When the message was sent, if that is known."""
    if message.timestamp is None or message.undated:
        return None
    return in_zone(message.timestamp, zone)


def day_sent(message: Message, zone: Zone) -> date | None:
    """The day on which the message was sent, if that is known."""
    sent = time_sent(message, zone)
    return sent.date() if sent else None
