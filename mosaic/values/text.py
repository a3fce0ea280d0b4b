"""Small helpers for plain text: rough sizes, safe cuts, and phrases for people to read."""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

_LETTERS = (string.ascii_letters + " ").encode()
_RARE_AS_X = bytes.maketrans(b"bcdfgjkmpqvwz", b"x" * 13)
_ASCII = bytes(range(128))
_JOINER = "\u200d"
_SAMPLE = 2000
_BREAKS = ("\n\n", "\n", "}, ", "},", ". ", "。", "? ", "! ", ", ", " ", ",")

# Control characters but tab and line ends, lone surrogates, and marks that reverse the text after them.
_ILLEGIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202d\u202e]")
SURROGATE = re.compile("[\ud800-\udfff]")


def estimate_tokens(text: str) -> int:
    """A quick estimate of a text's tokens: its characters divided by four, rounded up.

    It is the default counter of `TokenBudget`. `ContextManager.compile` uses a real tokenizer instead.

    Args:
        text: The text to measure.
    """
    return (len(text) + 3) // 4


def rough_tokens(text: str) -> int:
    """A very fast estimate of a text's tokens, which is usually a little above a real tokenizer's count."""
    encoded = text.encode(errors="surrogatepass")
    symbols = encoded.translate(None, _LETTERS)
    other_scripts = len(symbols.translate(None, _ASCII))
    # Letters that make no word cost twice as much as those that do, and rare consonants meet far more often in them.
    clusters = encoded.translate(_RARE_AS_X).count(b"xx")
    letters = len(encoded) - len(symbols)
    punctuation = len(symbols) - other_scripts
    return round(letters / 4.5 + clusters * 1.3 + punctuation * 0.9 + other_scripts / 3)


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as "1 slot" or "2,000 messages"."""
    if count == 1:
        return f"{count} {noun}"
    return f"{count:,} {noun}s"


def inventory(messages: int, slots: int, chunks: int) -> str:
    return f"{counted(messages, 'message')}, {counted(slots, 'slot')}, {counted(chunks, 'chunk')}"


def legible(text: str) -> str:
    """The text, with Python's escapes for the characters that cannot be shown or encoded."""
    return _ILLEGIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, most: int) -> str:
    """The text's start on one line of at most `most` characters, ending in "..." if it was cut."""
    start = text[: most * 4]  # enough to fill the line after whitespace is collapsed, however long the text is
    line = " ".join(legible(start).split())
    if len(line) <= most and len(start) == len(text):
        return line
    return line[: most - 3] + "..."


def aligned(rows: Sequence[Sequence[str]], right: Container[int]) -> list[str]:
    """The lines of a table. The columns numbered in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if column in right else str.ljust for column in range(len(widths))]
    return [
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip() for row in rows
    ]


def characters_for(tokens: float, text: str) -> int:
    """About how many characters of such a text make that many tokens."""
    sample = text[:_SAMPLE]
    return int(tokens * len(sample) / max(rough_tokens(sample), 1))


def split(text: str, size: int, *, by_lines: bool = False) -> Iterator[tuple[int, int]]:
    """Spans of at most `size` characters that cover the text, ending at the strongest break in their second half.

    `by_lines` keeps a line whole wherever it can, however short the span before it gets.
    """
    start = 0
    while len(text) - start > size:
        end = _span_end(text, start, size, by_lines)
        yield start, end
        start = end
    yield start, len(text)


def _span_end(text: str, start: int, size: int, by_lines: bool) -> int:
    latest = start + size
    if by_lines:
        place = text.rfind("\n", start, latest)
        if place >= 0:
            return place + 1
    for separator in _BREAKS:
        place = text.rfind(separator, start + size // 2, latest)
        if place >= 0:
            return place + len(separator)
    return max(character_boundary(text, latest), start + 1)


def character_boundary(text: str, index: int) -> int:
    """`index`, or a place just before it that does not part an accent, modifier or joined emoji from its base."""
    for place in range(index, max(index - 16, 0), -1):
        if place >= len(text) or not (_attaches(text[place]) or text[place - 1] == _JOINER):
            return place
    return 0 if index <= 16 else index


def _attaches(character: str) -> bool:
    """Whether a character belongs to the one before it: an accent, a skin tone, a joiner or a second surrogate."""
    is_modifier = "\U0001f3fb" <= character <= "\U0001f3ff" or "\udc00" <= character <= "\udfff"
    return is_modifier or character == _JOINER or unicodedata.category(character).startswith("M")


def transcript_line(speaker: str, text: str) -> str:
    """One entry of a transcript. Further lines are indented, so that none can pose as another speaker's."""
    return f"{speaker}: " + "\n  ".join(text.splitlines())


def encodable(value: Any) -> Any:
    """A copy of text or JSON data that UTF-8 can encode: surrogate pairs are joined, and lone ones are replaced."""
    if isinstance(value, str):
        if value.isascii() or not SURROGATE.search(value):
            return value
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return {encodable(key): encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(encodable, value))
    if isinstance(value, tuple):
        return tuple(map(encodable, value))
    return value
