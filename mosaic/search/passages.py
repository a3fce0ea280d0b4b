"""The passages in which a message is searched and quoted."""

from __future__ import annotations

from collections.abc import Iterator

from mosaic.cutting.passages import passages as sentence_passages
from mosaic.values.text import rough_tokens

WHOLE_PASSAGE_TOKENS = 260  # a longer message is searched in several passages
PASSAGE_TOKENS = 150  # of each of those


def passages(text: str) -> Iterator[tuple[int, int]]:
    """The start and the end of each passage of a text. A text of moderate length is one passage."""
    if len(text) <= WHOLE_PASSAGE_TOKENS:  # too short to be worth estimating
        yield 0, len(text)
        return
    tokens = rough_tokens(text)
    if tokens <= WHOLE_PASSAGE_TOKENS:
        yield 0, len(text)
    else:
        yield from sentence_passages(text, max(len(text) * PASSAGE_TOKENS // tokens, 2))
