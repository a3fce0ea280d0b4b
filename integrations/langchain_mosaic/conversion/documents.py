"""Documents to knowledge and back, with scores where higher is better."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

from langchain_core.documents import Document

from mosaic import ContextManager, InputError, KnowledgeChunk
from mosaic.values import checks
from mosaic.values.checks import thaw

_SCORE_KEYS = ("relevance_score", "score", "similarity", "_score")
_DISTANCE_KEYS = ("distance", "_distance", "vector_distance")


def add_documents(context: ContextManager, source: str, documents: Sequence[Any]) -> None:
    """Add the documents that the source does not have yet, so that a step may run twice."""
    known = {(chunk.content, chunk.id, chunk.citation) for chunk in context.get_knowledge(sources=source)}
    chunks = [chunk_of(document, source, rank) for rank, document in enumerate(documents)]
    context.add_knowledge(source, [chunk for chunk in chunks if (chunk.content, chunk.id, chunk.citation) not in known])


def document_of(chunk: KnowledgeChunk) -> Document:
    """Return a chunk as a Document, with its score in the metadata. A `score` that is there, as a review's, stays."""
    score = {} if chunk.score is None else {"score": chunk.score}
    return Document(chunk.content, id=chunk.id, metadata=score | thaw(chunk.meta))


def chunk_of(found: Any, source: str, rank: int) -> KnowledgeChunk:
    """Return one result of a retriever as a chunk."""
    document, given_score = document_and_score(found)
    score = _score_in(document.metadata) if given_score is None else _finite(given_score)
    return KnowledgeChunk(document.page_content, score, document.metadata, source, document.id, rank=rank)


def document_and_score(found: Any) -> tuple[Document, object]:
    """Read one result of a retriever: a Document or a string, alone or in a pair with its score."""
    if isinstance(found, tuple) and len(found) == 2:
        document, score = found
    else:
        document = found
        score = getattr(found, "score", None)
    if isinstance(document, str):
        document = Document(document)
    if not isinstance(document, Document):
        raise InputError(f"A retriever must return Documents. It returned {checks.brief(document)}.")
    return document, score


def closeness(distance: float) -> float:
    """Return a score that falls as the distance grows. Some stores give negative distances."""
    if distance > 0:
        return 1 / (1 + distance)
    return 1 - distance


def _score_in(metadata: Mapping[str, Any]) -> float | None:
    for key in (*_SCORE_KEYS, *_DISTANCE_KEYS):
        if key not in metadata:
            continue
        figure = _finite(metadata[key])
        if figure is not None:
            return figure if key in _SCORE_KEYS else closeness(figure)
    return None


def _finite(figure: object) -> float | None:
    """Return the figure as a float, or None if it is no finite number."""
    if isinstance(figure, bool) or not isinstance(figure, Real | Decimal):
        return None
    return float(figure) if math.isfinite(figure) else None
