"""Texts that were cut from one document with an overlap, joined again."""

from __future__ import annotations

from mosaic.cutting.parts import heading_of

_LEAST_OVERLAP = 32
_MOST_TRIES = 8  # a text that repeats itself has the same opening in many places


def united(first: str, second: str) -> str | None:
    """One text that has both, if one continues or contains the other."""
    heading = heading_of(first)
    heading = heading if second.startswith(heading) else ""
    one, other = first[len(heading) :].strip(), second[len(heading) :].strip()
    joined = _continued(one, other) or _continued(other, one)
    return joined and heading + joined


def opening_of(text: str) -> str:
    """What another text must have, if this one starts inside it."""
    return text[len(heading_of(text)) :].lstrip()[:_LEAST_OVERLAP]


def _continued(text: str, later: str) -> str | None:
    place = text.find(later[:_LEAST_OVERLAP]) if len(later) >= _LEAST_OVERLAP else -1
    tries = _MOST_TRIES
    while place >= 0:
        if text.startswith(later, place):
            return text
        if later.startswith(text[place:]):
            return text[:place] + later
        place = text.find(later[:_LEAST_OVERLAP], place + 1) if (tries := tries - 1) else -1
    return None
