"""Retrieved knowledge, and choosing among it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, cast

from mosaic.errors import InputError
from mosaic.values import checks
from mosaic.values.blocks import Block
from mosaic.values.checks import EMPTY, freeze_mapping
from mosaic.values.messages import Message

_KEYS = ("content", "score", "meta", "source", "id", "citation", "rank", "attachments")
_PLAIN_KEYS = frozenset({"content", "score"})
_RANK_DAMPING = 60  # the usual one of reciprocal rank fusion


@dataclass(frozen=True, slots=True)
class KnowledgeChunk:
    """A retrieved passage. It is immutable, and each argument is also an attribute.

    Args:
        content: The passage's text.
        score: How relevant it is. Higher is better.
        meta: Any further data about it, such as a document's metadata.
        source: The name that it was added under, which `add_knowledge` sets.
        id: Your own or the retriever's id for it.
        citation: What the model is told about where it comes from. The default is made of the title, the source, URL
            or file name, and the page in `meta`.
        rank: Its place in a retriever's results, from 0. If given, it orders the chunk in place of `score`.
        attachments: Content blocks that are sent with it, such as an image.

    Raises:
        InputError: An argument is not usable, such as a score that is NaN.
    """

    content: str
    score: float | None = None
    meta: Mapping[str, Any] = field(default_factory=lambda: EMPTY, hash=False)
    source: str = ""
    id: str | None = None
    citation: str | None = None
    rank: int | None = None
    attachments: Sequence[Block] = field(default=(), hash=False)

    def __post_init__(self) -> None:
        checks.text("A chunk's content", self.content)
        if self.meta is not EMPTY:
            object.__setattr__(self, "meta", freeze_mapping(self.meta, "A chunk's meta", opaque=True))
        if self.score is not None:
            object.__setattr__(self, "score", checks.finite_number("A chunk's score", self.score))
        if self.id is not None:
            checks.text("A chunk's id", self.id)
        if self.citation is not None:
            checks.text("A chunk's citation", self.citation)
        elif self.meta:
            object.__setattr__(self, "citation", citation_in(self.meta))
        if self.rank is not None:
            checks.whole_number("A chunk's rank", self.rank)
        if self.attachments != ():
            object.__setattr__(self, "attachments", Message("user", self.attachments).blocks)

    @property
    def document(self) -> str:
        """A name that the chunks of one document share: the citation, or else the source."""
        return self.citation or self.source


ChunkLike = KnowledgeChunk | Mapping[str, Any] | str

_SETTERS = tuple(getattr(KnowledgeChunk, key).__set__ for key in _KEYS)


def chunks_from(source: str, chunks: Iterable[ChunkLike]) -> list[KnowledgeChunk]:
    """Check what a caller passed to `add_knowledge`, and make each item a chunk of `source`."""
    checks.name("A knowledge source", source)
    if isinstance(chunks, str | Mapping) or not isinstance(chunks, Iterable):
        raise InputError(f"Knowledge is added as a list of chunks. Got {checks.brief(chunks)}; put it in a list.")
    given = list(chunks)
    return _plain_chunks(source, given) or [_chunk_from(source, chunk) for chunk in given]


def _plain_chunks(source: str, given: list[Any]) -> list[KnowledgeChunk]:
    """A fast path for dicts with only a text and a score. For any other input it returns an empty list.

    It checks and sets one field of all the chunks at a time, which is four times faster than the constructor.
    """
    if set(map(type, given)) != {dict} or not _PLAIN_KEYS.issuperset(chain.from_iterable(given)):
        return []
    texts = [chunk.get("content") for chunk in given]
    scores = [chunk.get("score") for chunk in given]
    if set(map(type, texts)) != {str} or not {int, float}.issuperset(map(type, scores)):
        return []
    are_finite = sum(map(abs, scores)) < 1e300  # false for NaN too
    if max(map(len, texts)) > checks.MAX_CHARACTERS or not are_finite:
        return []
    chunks = list(map(object.__new__, repeat(KnowledgeChunk, len(given))))
    shared = (EMPTY, source, None, None, None, ())  # meta, source, id, citation, rank, attachments
    columns = (texts, map(float, scores), *map(repeat, shared))
    for setter, column in zip(_SETTERS, columns, strict=True):
        deque(map(setter, chunks, column), maxlen=0)  # runs the map with no Python loop
    return chunks


def _chunk_from(source: str, chunk: ChunkLike) -> KnowledgeChunk:
    if isinstance(chunk, str):
        return KnowledgeChunk(chunk, source=source)
    if isinstance(chunk, KnowledgeChunk):
        if chunk.source == source:
            return chunk
        fields = {key: getattr(chunk, key) for key in _KEYS}
    else:
        fields = {"content": None, **checks.known_keys("chunk", chunk, _KEYS)}
    if fields.get("source") not in (None, "", source) and not fields.get("citation"):
        fields["citation"] = fields["source"]  # the chunk's own source would otherwise be lost
    fields["source"] = source
    return KnowledgeChunk(**fields)


def citation_in(meta: Mapping[str, Any]) -> str | None:
    """A citation such as "Manual, k2.pdf, page 3" from a document's metadata, or `None` if it has no such keys."""
    title = _first_of(("title",), meta)
    origin = _first_of(("source", "url", "file_name"), meta)
    page = _first_of(("page_label", "page"), meta)
    parts = [part for part in dict.fromkeys((title, origin)) if isinstance(part, str)]
    if page is not None and (isinstance(page, str) or abs(page) < 10**9):
        parts.append(f"page {page}")
    return ", ".join(parts) or None


def _first_of(keys: Sequence[str], meta: Mapping[str, Any]) -> str | int | None:
    for key in keys:
        value = meta.get(key)
        if type(value) in (str, int) and value != "":
            return cast("str | int", value)
    return None


def sorted_by_score(chunks: Iterable[KnowledgeChunk]) -> list[KnowledgeChunk]:
    """The best first, ties in their order, and unscored ones last."""
    listed = list(chunks)
    scored = sorted([chunk for chunk in listed if chunk.score is not None], key=attrgetter("score"), reverse=True)
    if len(scored) == len(listed):
        return scored
    return scored + [chunk for chunk in listed if chunk.score is None]


def fused(chunks: Sequence[KnowledgeChunk]) -> list[KnowledgeChunk]:
    """The chunks of several retrievers in one order, by reciprocal rank fusion.

    Chunks with no `rank` count as one more retriever's results, in the order of their scores.
    """
    ranked = [(chunk.rank, chunk) for chunk in chunks if chunk.rank is not None]
    if not ranked:
        return sorted_by_score(chunks)
    ranked += enumerate(sorted_by_score(chunk for chunk in chunks if chunk.rank is None))
    worth: dict[str, float] = defaultdict(float)
    if len({rank for rank, _ in ranked}) < len(ranked):  # what several lists have is likelier to be right
        for rank, chunk in ranked:
            worth[chunk.content] += 1 / (_RANK_DAMPING + rank)

    def order(pair: tuple[int, KnowledgeChunk]) -> tuple[float, int]:
        rank, chunk = pair
        return -worth[chunk.content], rank

    return [chunk for _, chunk in sorted(ranked, key=order)]


def best_first(chunks: Sequence[KnowledgeChunk]) -> Sequence[KnowledgeChunk]:
    """The chunks in their given order, or by score if a retriever has put the best at both ends for a long context."""
    if len(chunks) < 4 or chunks[0].rank is None or any(chunk.score is None for chunk in chunks):
        return chunks
    best = sorted_by_score(chunks)
    layouts = ([*best[::2], *best[1::2][::-1]], [*best[1::2], *best[::2][::-1]])
    scores = [chunk.score for chunk in chunks]
    for layout in layouts:
        if scores == [chunk.score for chunk in layout]:
            return best
    return chunks


def by_score(score: float | None) -> tuple[bool, float]:
    """A sort key: the best first, and unscored items last."""
    return score is None, -(score or 0.0)


@dataclass(frozen=True, slots=True)
class KnowledgeFilter:
    """A selection of chunks. It filters by `sources`, `min_score` and `where`, then sorts, then keeps the `top`."""

    sources: tuple[str, ...] | None = None
    min_score: float | None = None
    where: Callable[[KnowledgeChunk], object] | None = None
    top: int | None = None

    @classmethod
    def of(
        cls,
        sources: str | Iterable[str] | None = None,
        min_score: float | None = None,
        where: Callable[[KnowledgeChunk], object] | None = None,
        top: float | None = None,
    ) -> KnowledgeFilter:
        """A filter from a caller's arguments, checked."""
        checks.function("where", where)
        if sources is not None:
            sources = checks.names("A knowledge source", sources)
        if min_score is not None:
            min_score = checks.finite_number("min_score", min_score)
        if top is not None:
            top = checks.clamped(top)
        return cls(sources, min_score, where, top)

    def select(self, chunks: Sequence[KnowledgeChunk]) -> list[KnowledgeChunk]:
        """The chunks that pass, in the order in which a lens gives them: by rank where they have one."""
        ordered = fused(self._passing(chunks))
        if self.top is None:
            return ordered
        kept = set(map(id, best_first(ordered)[: self.top]))
        return [chunk for chunk in ordered if id(chunk) in kept][: self.top]

    def by_score(self, chunks: Sequence[KnowledgeChunk]) -> list[KnowledgeChunk]:
        """The chunks that pass, ordered by score alone."""
        return sorted_by_score(self._passing(chunks))[: self.top]

    def _passing(self, chunks: Sequence[KnowledgeChunk]) -> Sequence[KnowledgeChunk]:
        if self.sources is None and self.min_score is None and self.where is None:
            return chunks
        return [chunk for chunk in chunks if self.objection(chunk) is None]

    def objection(self, chunk: KnowledgeChunk) -> str | None:
        """Why the chunk does not pass, leaving `top` aside."""
        if self.sources is not None and chunk.source not in self.sources:
            return f"its source {chunk.source!r} is not selected"
        if self.min_score is not None and (chunk.score is None or chunk.score < self.min_score):
            return f"its score does not reach min_score={self.min_score}"
        if self.where is not None and not self.where(chunk):
            return "the `where` predicate rejects it"
        return None
