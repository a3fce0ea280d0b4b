"""Documents to knowledge and back, with scores where higher is better."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableParallel
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore, VectorStoreRetriever

from langchain_mosaic._compat import relevance_function
from langchain_mosaic.calls.runs import ActiveRun
from mosaic import ContextManager, InputError, KnowledgeChunk
from mosaic.adapters import Io, awaiting, blocking, finish
from mosaic.calls.follow_ups import FollowUps, Queries
from mosaic.values import checks
from mosaic.values.checks import thaw
from mosaic.values.knowledge import citation_in

Source = Runnable[str, Any] | VectorStore
Sources = Source | Sequence[Source] | Mapping[str, Source]

DEFAULT_SOURCE = "rag"
_SCORE_KEYS = ("relevance_score", "score", "similarity", "_score")
_DISTANCE_KEYS = ("distance", "_distance", "vector_distance")


class Feed:
    """One source or several, searched side by side. A dict names each; otherwise all go under `name`."""

    def __init__(self, sources: Sources, name: str = DEFAULT_SOURCE, condense: Any = None) -> None:
        listed = sources if isinstance(sources, list | tuple) else [sources]
        named = list(sources.items()) if isinstance(sources, Mapping) else [(name, source) for source in listed]
        self.names = [checks.name("A knowledge source", name) for name, _ in named]
        self._follow_ups, self._searches = FollowUps(condense), [_Search(*source) for source in named]
        self._all = RunnableParallel({str(index): search.as_step() for index, search in enumerate(self._searches)})

    async def fill(
        self, io: Io, run: ActiveRun, question: str, config: RunnableConfig, *, as_it_stands: bool = False
    ) -> None:
        follow_ups = FollowUps(False) if as_it_stands else self._follow_ups
        queries = await follow_ups.queries(io, run.context, run.lens, question, run.options)
        if len(self._searches) == 1:
            found = [await self._searches[0].run(queries, config, io)]
        else:
            found = list((await io(self._all.invoke, self._all.ainvoke, queries, config)).values())
        for name, documents in zip(self.names, found, strict=True):
            add_documents(run.context, name, documents)


class _Search:
    """One source. If it has a compressor, such as a reranker, several searches are merged before that runs, once."""

    def __init__(self, name: str, source: Any) -> None:
        self._name, self._retriever = name, _retriever(source)
        is_compressing = type(source).__name__ == "ContextualCompressionRetriever"
        self._compressing = source if is_compressing else None

    def as_step(self) -> Runnable[Queries, Any]:
        return RunnableLambda(lambda queries, config: finish(self.run(queries, config, blocking)), self.run, self._name)

    async def run(self, queries: Queries, config: RunnableConfig, io: Io = awaiting) -> Sequence[Any]:
        if self._compressing is None:
            return await self._fused(io, self._retriever, queries, config)
        retriever = self._compressing
        if len(queries.weights) > 1:
            found = await self._fused(io, retriever.base_retriever, queries, config)
            retriever = retriever.model_copy(update={"base_retriever": RunnableLambda(lambda _, **__: found)})
        documents = await io(retriever.invoke, retriever.ainvoke, queries.for_reranking, config)
        return _with_layout(documents, retriever.base_compressor)

    async def _fused(
        self, io: Io, retriever: Runnable[str, Any], queries: Queries, config: RunnableConfig
    ) -> list[Any]:
        lists = [await io(retriever.invoke, retriever.ainvoke, query, config) for query in queries.weights]
        for found in (found for found in lists if not isinstance(found, list | tuple)):
            raise InputError(
                f"Source {self._name!r} must return a list of Documents. It returned {checks.brief(found)}."
            )
        return queries.fused(lists, _key_of)


def _with_layout(documents: Sequence[Document], compressor: Any) -> Sequence[Any]:
    """`LongContextReorder` puts the best at both ends. Documents with no scores get some by rank, which show that."""
    last = (getattr(compressor, "transformers", None) or [None])[-1]
    if type(last).__name__ != "LongContextReorder" or any(_chunk_of(d, "", 0).score is not None for d in documents):
        return documents
    ranks = last.transform_documents(range(len(documents)))
    return [(document, 1 / (1 + rank)) for document, rank in zip(documents, ranks, strict=True)]


def add_documents(context: ContextManager, source: str, documents: Sequence[Any]) -> None:
    """Add the documents that the source does not have yet, so that a step may run twice."""
    known = {(chunk.content, chunk.id, chunk.citation) for chunk in context.get_knowledge(sources=source)}
    chunks = [_chunk_of(document, source, rank) for rank, document in enumerate(documents)]
    context.add_knowledge(source, [chunk for chunk in chunks if (chunk.content, chunk.id, chunk.citation) not in known])


def document_of(chunk: KnowledgeChunk) -> Document:
    """A `score` of the document's own, such as a review's, stays as it is."""
    score = {} if chunk.score is None else {"score": chunk.score}
    return Document(chunk.content, id=chunk.id, metadata=score | thaw(chunk.meta))


class _ScoredDocument(Document):
    score: float | None = None


class _ScoringRetriever(VectorStoreRetriever):
    """The stock retriever drops the scores that its store works out."""

    def _get_relevant_documents(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        return finish(self._search(blocking, query))

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        return await self._search(awaiting, query)

    async def _search(self, io: Io, query: str) -> list[Document]:
        def search(name: str) -> Any:
            methods = (partial(getattr(self.vectorstore, f"{a}{name}"), **self.search_kwargs) for a in ("", "a"))
            return io(next(methods), next(methods), query)

        is_relevance = self.search_type == "similarity_score_threshold"
        try:
            found = await search(f"similarity_search_with_{'relevance_scores' if is_relevance else 'score'}")
        except NotImplementedError:
            if is_relevance:
                raise
            return list(await search("similarity_search"))
        figures = [float(figure) for _, figure in found]
        return [
            _ScoredDocument(page_content=document.page_content, id=document.id, metadata=document.metadata, score=score)
            for (document, _), score in zip(
                found, figures if is_relevance else _scores(self.vectorstore, figures), strict=True
            )
        ]


def _scores(store: VectorStore, figures: list[float]) -> Sequence[float | None]:
    """A store gives its best result first, so figures that rise are distances. One figure alone does not say."""
    if not figures or isinstance(store, InMemoryVectorStore):
        return figures
    try:
        relevance = list(map(relevance_function(store), figures))
    except (NotImplementedError, ValueError):
        relevance = []
    if relevance and relevance[0] >= relevance[-1]:
        return relevance
    if figures[0] == figures[-1]:
        return [None] * len(figures)
    return figures if figures[0] > figures[-1] else list(map(_closeness, figures))


def _closeness(distance: float) -> float:
    return 1 / (1 + distance) if distance > 0 else 1 - distance


def _retriever(source: Any) -> Runnable[str, Any]:
    if isinstance(source, VectorStore):
        source = source.as_retriever()
    if type(source) is VectorStoreRetriever and source.search_type != "mmr":
        return _ScoringRetriever(**{**dict(source), "name": source.get_name()})
    if isinstance(source, Runnable):
        return source
    if callable(source):
        return RunnableLambda(source)
    raise InputError(f"A source must be a retriever, a vector store or a function. Got {checks.brief(source)}.")


def _chunk_of(item: Any, source: str, rank: int) -> KnowledgeChunk:
    document, score = _scored(item)
    score = _finite(score) if score is not None else _score_in(document.metadata)
    return KnowledgeChunk(document.page_content, score, document.metadata, source, document.id, rank=rank)


def _scored(item: Any) -> tuple[Document, object]:
    document, score = item if isinstance(item, tuple) and len(item) == 2 else (item, getattr(item, "score", None))
    if isinstance(document, str):
        document = Document(document)
    if not isinstance(document, Document):
        raise InputError(f"A retriever must return Documents. It returned {checks.brief(document)}.")
    return document, score


def _score_in(metadata: Mapping[str, Any]) -> float | None:
    for key in (*_SCORE_KEYS, *_DISTANCE_KEYS):
        if key in metadata and (figure := _finite(metadata[key])) is not None:
            return figure if key in _SCORE_KEYS else _closeness(figure)
    return None


def _finite(figure: object) -> float | None:
    if isinstance(figure, bool) or not isinstance(figure, Real | Decimal):
        return None
    return float(figure) if math.isfinite(figure) else None


def _key_of(item: Any) -> tuple[str, str | None]:
    document, _ = _scored(item)
    return document.page_content, citation_in(document.metadata)
