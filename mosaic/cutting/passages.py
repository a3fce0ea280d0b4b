"""A long text as consecutive passages of about one size, none of which ends inside a sentence."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from mosaic.cutting.excerpt import GAP, Excerpt
from mosaic.cutting.outline import Outline
from mosaic.cutting.sentences import sentences

# A paragraph's end that needs no closer look.
_PLAIN_END = re.compile(r"(?:[a-z]{5}\.|[!?。])\n\n(?=[^\sa-z])")
_LAST_PLAIN_END = re.compile(rf".*{_PLAIN_END.pattern}", re.DOTALL)

_CONTEXT_REACH = 8000  # characters before a passage that are read for what it needs,
_EXCEPTION_REACH = 1000  # and after it
_LONGEST_CONTEXT = 1200


def passages(text: str, size: int) -> Iterator[tuple[int, int]]:
    """The start and end of each passage. One is longer than `size` characters only if a single sentence is."""
    start = 0
    while len(text) - start > size:
        if plain := _LAST_PLAIN_END.match(text, start + size // 2, start + size):
            yield start, plain.end()
            start = plain.end()
            continue
        following = _PLAIN_END.search(text, start + size)
        offset = start
        stop = following.end() if following else len(text)
        for first, last in sentences(text[offset:stop]):
            if offset + last - start > size and offset + first > start:
                yield start, offset + first
                start = offset + first
        if stop == len(text):
            break
        if stop - start > size // 2:
            yield start, stop
            start = stop
    yield start, len(text)


def with_context(text: str, start: int, end: int) -> str:
    """A passage of a text, with the headings, lead-in, header and exceptions that it needs from outside itself."""
    first = 0
    if start > _CONTEXT_REACH:
        first = text.find("\n", start - _CONTEXT_REACH, start) + 1 or start
        if text.count('"', 0, first) % 2:  # the line is the rest of a quoted value, as in a CSV
            first = text.find('"\n', first, start) + 2 if '"\n' in text[first:start] else first
    top = text[: text.find("\n", 0, min(first, _LONGEST_CONTEXT)) + 1]  # where a long table has its header
    shift = first - len(top)
    return _with_context(top + text[first : end + _EXCEPTION_REACH], start - shift, end - shift)


@lru_cache(maxsize=256)  # a chat's next questions often recall the same passages
def _with_context(text: str, start: int, end: int) -> str:
    outline = Outline(text)
    excerpt = Excerpt(outline)
    inside = [number for number, part in enumerate(outline.parts) if start < part.end and part.start < end]
    if excerpt.add(inside, end - start + _LONGEST_CONTEXT) is None:
        return text[start:end]
    return excerpt.written().removeprefix(GAP).removesuffix(GAP).strip()
