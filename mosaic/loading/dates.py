"""The time of a message, however it is written. One that could mean two days is not guessed."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

TIME_KEYS = ("timestamp", "created_at", "createdat", "create_time", "created", "datetime", "date", "time", "ts")

# Smaller numbers are offsets or counters. The range spans less than a factor of 1,000, so it tells the unit.
_EARLIEST_SECONDS = 3e8
_LATEST_SECONDS = 1e10
_LONGEST = 80
_ASIDES = re.compile(r"\(.*?\)|(GMT|UTC)(?=[+-])")  # dateutil refuses the first, and turns the second's offset round


def time_of(value: object) -> datetime | None:
    """The time that a value names, or None. One without a zone is taken as UTC, so it stays on its written day."""
    if not isinstance(value, str | int | float):
        return None
    written = str(value).strip()
    if len(written) > _LONGEST:
        return None
    time = _from_epoch(written) or _from_iso(written) or _from_words(_ASIDES.sub(" ", written))
    return time and time.replace(tzinfo=time.tzinfo or UTC)


def _from_epoch(written: str) -> datetime | None:
    with suppress(ValueError):
        for per_second in (1, 1e3, 1e6, 1e9):
            seconds = float(written) / per_second
            if _EARLIEST_SECONDS <= seconds < _LATEST_SECONDS:
                return datetime.fromtimestamp(seconds, UTC)
    return None


def _from_iso(written: str) -> datetime | None:
    if written[4:5] == "-" or len(written) == len("YYYYMMDD"):
        with suppress(ValueError):
            return datetime.fromisoformat(written)
    return None


@lru_cache(maxsize=64)
def _from_words(written: str) -> datetime | None:
    """A time in any other form, if two readings with opposite guesses at order and at missing parts agree."""
    from dateutil.parser import parse  # type: ignore[import-untyped]

    def read(default: datetime, *, day_first: bool) -> datetime:
        time: datetime = parse(written, default=default, dayfirst=day_first, tzinfos=lambda _, offset: offset)
        return time

    is_year_first = written[:4].isdigit()
    with suppress(ValueError, ArithmeticError):
        time = read(datetime(2000, 1, 1), day_first=False)
        other = read(datetime(2004, 3, 3), day_first=not is_year_first)
        return time if time.isoformat() == other.isoformat() and f"{time.year}" in written else None
    return None
