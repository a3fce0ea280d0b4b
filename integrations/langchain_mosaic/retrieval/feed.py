"""Searching the sources that `retriever=` names, and adding what they find to the running turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableParallel
from langchain_core.vectorstores import VectorStore, VectorStoreRetriever

from langchain_mosaic.calls.runs import ActiveRun
from langchain_mosaic.conversion.documents import add_documents, chunk_of, document_and_score
from langchain_mosaic.retrieval.vector_stores import ScoringRetriever
from mosaic import InputError
from mosaic.adapters import Io, awaiting, blocking, finish
from mosaic.calls.follow_ups import FollowUps, Queries
from mosaic.values import checks
from mosaic.values.knowledge import citation_in

Source = Runnable[str, Any] | VectorStore
Sources = Source | Sequence[Source] | Mapping[str, Source]

DEFAULT_SOURCE = "rag"


class Feed:
    """One source or several, searched side by side. A dict names each; otherwise all go under `name`."""

    def __init__(self, sources: Sources, name: str = DEFAULT_SOURCE, condense: Any = None) -> None:
        named: list[tuple[str, Any]]
        if isinstance(sources, Mapping):
            named = list(sources.items())
        elif isinstance(sources, list | tuple):
            named = [(name, source) for source in sources]
        else:
            named = [(name, sources)]
        self.names = [checks.name("A knowledge source", name) for name, _ in named]
        self._follow_ups = FollowUps(condense)
        self._searches = [_Search(name, source) for name, source in named]
        self._all = RunnableParallel({str(index): search.as_step() for index, search in enumerate(self._searches)})

    async def fill(
        self, io: Io, run: ActiveRun, question: str, config: RunnableConfig, *, as_it_stands: bool = False
    ) -> None:
        """Search for the question, and add the results to the run. `as_it_stands` ignores the earlier questions."""
        follow_ups = FollowUps(False) if as_it_stands else self._follow_ups
        queries = await follow_ups.queries(io, run.context, run.lens, question, run.options)
        if len(self._searches) == 1:
            found = [await self._searches[0].run(queries, config, io)]
        else:
            by_search = await io(self._all.invoke, self._all.ainvoke, queries, config)
            found = list(by_search.values())
        for name, documents in zip(self.names, found, strict=True):
            add_documents(run.context, name, documents)


class _Search:
    """One source. If it has a compressor, such as a reranker, several searches are merged before that runs, once."""

    def __init__(self, name: str, source: Any) -> None:
        self._name = name
        self._retriever = _retriever(source)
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
        """Search for each of the queries, and merge the results into one ranking."""
        lists = [await io(retriever.invoke, retriever.ainvoke, query, config) for query in queries.weights]
        for found in lists:
            if not isinstance(found, list | tuple):
                raise InputError(
                    f"Source {self._name!r} must return a list of Documents. It returned {checks.brief(found)}."
                )
        return queries.fused(lists, _key_of)


def _with_layout(documents: Sequence[Document], compressor: Any) -> Sequence[Any]:
    """Give scores by rank to unscored documents that `LongContextReorder` has laid out, with the best at both ends."""
    transformers = getattr(compressor, "transformers", None)
    if not transformers or type(transformers[-1]).__name__ != "LongContextReorder":
        return documents
    if any(chunk_of(document, "", 0).score is not None for document in documents):
        return documents
    ranks = transformers[-1].transform_documents(range(len(documents)))
    return [(document, 1 / (1 + rank)) for document, rank in zip(documents, ranks, strict=True)]


def _retriever(source: Any) -> Runnable[str, Any]:
    if isinstance(source, VectorStore):
        source = source.as_retriever()
    if type(source) is VectorStoreRetriever and source.search_type != "mmr":
        return ScoringRetriever(**{**dict(source), "name": source.get_name()})
    if isinstance(source, Runnable):
        return source
    if callable(source):
        return RunnableLambda(source)
    raise InputError(f"A source must be a retriever, a vector store or a function. Got {checks.brief(source)}.")


def _key_of(item: Any) -> tuple[str, str | None]:
    """Return what makes two results of different searches the same document."""
    document, _ = document_and_score(item)
    return document.page_content, citation_in(document.metadata)
