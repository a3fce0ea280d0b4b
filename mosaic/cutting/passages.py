"""A long text as consecutive passages of about one size, none of which ends inside a sentence."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile

from mosaic.cutting.excerpt import GAP, Excerpt
from mosaic.cutting.outline import Outline
from mosaic.cutting.sentences import MARKER, last_mark, sentences

# Ends that need no closer look: of a paragraph that leads into nothing, of a list's item, and of a sentence.
_PLAIN_END = re.compile(r"(?<![:,\n])\n\n(?=[A-Z\d#*-])|(?<=[a-z]{5}[.!?])\n(?= {0,8}(?:[-*]|\d\d?\.) )")
_LAST_PLAIN_ENDS = (
    re.compile(rf".*(?:{_PLAIN_END.pattern})", re.DOTALL),
    re.compile(r".*\.(?<= [a-z]{7}\.|[a-z]{8}\.) (?=[A-Z][a-z])", re.DOTALL),
)
_ITEM = re.compile(rf"[ \t]*+{MARKER}")

_CONTEXT_REACH = 8000  # characters before a passage that are read for what it needs
_EXCEPTION_REACH = 1000  # characters after a passage that are read for an exception to it
_LONGEST_CONTEXT = 1200


def passages(text: str, size: int) -> Iterator[tuple[int, int]]:
    """The start and end of each passage. One is longer than `size` characters only if a single sentence is."""
    start = 0
    while len(text) - start > size:
        candidates = (pattern.match(text, start + size // 2, start + size) for pattern in _LAST_PLAIN_ENDS)
        if plain := next(filter(None, candidates), None):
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


def with_lead_in(reply: str, start: int, end: int) -> str:
    """A passage of a model's reply, under its heading, and under the lead-in or header of the list or table it is in.

    A reply is Markdown with no wrapped lines, so this need only look at the lines above. Recall quotes many replies for
    each question, and `with_context` would take several times as long as all the rest of a turn.
    """
    passage = reply[start:end].strip("\n")
    *above, own_line = reply[max(start - _CONTEXT_REACH, 0) : start].split("\n")
    line = own_line + passage.partition("\n")[0]
    kept = [] if line.startswith("#") else list(_lines_leading_to(line, above))
    if not kept:
        return passage
    return "\n".join([*reversed(kept), GAP, passage])


def _lines_leading_to(line: str, above: list[str]) -> Iterator[str]:
    """Those of the lines above a line that it stands under, the nearest first."""
    if line.startswith("|"):
        rows = list(takewhile(lambda row: row.startswith("|"), reversed(above)))
        yield from rows[-2:]
    indent = len(line) - len(line.lstrip())
    is_in_list = indent > 0 or bool(_ITEM.match(line))
    for other in reversed(above):
        if other.startswith("#") or (other.startswith("**") and other.endswith("**")):
            yield other
            return
        other_indent = len(other) - len(other.lstrip())
        if not is_in_list or not other.strip() or len(other) > _LONGEST_CONTEXT:
            continue
        if not other_indent and not _ITEM.match(other):
            is_in_list = False
            last_start, last_end = sentences(other)[-1]
            yield other[last_start:last_end]
        elif other_indent < indent:
            indent = other_indent
            yield other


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
    written = excerpt.written().removeprefix(GAP).strip()
    ending = written.removesuffix(GAP).rstrip()
    return ending if last_mark(ending) in ".!?。" else written  # a list or a table must not seem to end there
