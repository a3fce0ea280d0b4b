"""Checking the arguments of a store's methods."""

from __future__ import annotations

from datetime import timedelta

from mosaic.errors import InputError
from mosaic.values import checks


def checked_id(chat_id: object) -> str:
    return checks.text("A chat's id", checks.name("A chat's id", chat_id))


def checked_user(user: object) -> str:
    return checks.text("A user's id", checks.name("A user's id", user))


def optional_user(user: object) -> str | None:
    return None if user is None else checked_user(user)


def checked_limit(limit: int) -> int:
    if checks.whole_number("limit", limit) == 0:
        raise InputError("limit must be at least 1.")
    return limit


def in_seconds(what: str, duration: timedelta | float) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else checks.finite_number(what, duration)
    if seconds < 0:
        raise InputError(f"{what} must not be negative. Got {duration!r}.")
    return seconds
