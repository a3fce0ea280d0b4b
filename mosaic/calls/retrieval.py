"""Giving a turn the knowledge that a framework's retriever has found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from mosaic.chat.changes import AddKnowledge, DropKnowledge
from mosaic.context.manager import ContextManager
from mosaic.cutting.passages import passages, with_context
from mosaic.errors import InputError
from mosaic.lenses import LensLike, as_lens
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.text import split


def require_knowledge(lens: LensLike | None) -> None:
    """Refuse a lens that would hide all that a retriever finds."""
    definition = as_lens(lens)
    if definition.knowledge is None or definition.knowledge.top == 0:
        raise InputError(
            f"Lens {definition.name!r} selects no knowledge, so nothing retrieved would be sent. "
            "Give it knowledge={} or knowledge={'top': 3}."
        )


def swap_knowledge(
    context: ContextManager, stale: Callable[[KnowledgeChunk], bool], new: Sequence[KnowledgeChunk] = ()
) -> None:
    """Drop the stale chunks and add the new ones, under their own sources, with no other write in between."""
    with context._lock:
        dropped = defaultdict(set)
        for chunk in filter(stale, context._state.chunks):
            dropped[chunk.source].add((chunk.id, chunk.content))
        context._apply(*(DropKnowledge(source, frozenset(only)) for source, only in dropped.items()), AddKnowledge(new))


def in_smaller_parts(text: str) -> list[str]:
    """A text that is too long for one request, in parts of up to about half its length that each make sense alone."""
    half = len(text) // 2 + 1
    parts = [with_context(text, start, end) for start, end in passages(text, half)]
    if max(map(len, parts)) * 4 > len(text) * 3:  # one long sentence, which is better read in pieces than not at all
        return [text[start:end] for start, end in split(text, half)]
    return parts
