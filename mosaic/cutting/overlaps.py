"""Joining chunks that overlap, so that what they share is sent once."""

from __future__ import annotations

import re

from mosaic.cutting.blocks import metadata_of

_LEAST_OVERLAP = 32
_MOST_TRIES = 8  # a text that repeats itself has the same opening in many places
_TITLE = re.compile(r"(?! {0,3}(?:```|~~~))[^\n|]{1,100}(?<![.!?。])\n++(?=[^a-z])")


def united(first: str, second: str) -> str | None:
    """One text that has both, if one continues or contains the other. A heading that both open with comes once."""
    heading = _heading_of(first)
    if not second.startswith(heading):
        heading = ""
    one = first[len(heading) :].strip()
    other = second[len(heading) :].strip()
    joined = _continued(one, other) or _continued(other, one)
    return heading + joined if joined else None


def opening_of(text: str) -> str:
    """The words that another text must have, if this text starts inside it."""
    return text[len(_heading_of(text)) :].lstrip()[:_LEAST_OVERLAP]


def _heading_of(text: str) -> str:
    """The metadata or the title that a splitter may have put before each chunk of a document."""
    if metadata := metadata_of(text):
        return metadata
    title = _TITLE.match(text)
    return title[0] if title else ""


def _continued(text: str, later: str) -> str | None:
    """`text` with the rest of `later`, if `later` starts inside it."""
    if len(later) < _LEAST_OVERLAP:
        return None
    place = -1
    for _ in range(_MOST_TRIES):
        place = text.find(later[:_LEAST_OVERLAP], place + 1)
        if place < 0:
            break
        if text.startswith(later, place):
            return text
        if later.startswith(text[place:]):
            return text[:place] + later
    return None
