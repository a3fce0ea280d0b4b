"""Searching a vector store so that its scores are kept."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore, VectorStoreRetriever

from langchain_mosaic._compat import relevance_function
from langchain_mosaic.conversion.documents import closeness
from mosaic.adapters import Io, awaiting, blocking, finish


class _ScoredDocument(Document):
    score: float | None = None


class ScoringRetriever(VectorStoreRetriever):
    """A vector store's retriever that keeps the store's scores, which the stock retriever drops."""

    def _get_relevant_documents(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        return finish(self._search(blocking, query))

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        return await self._search(awaiting, query)

    async def _search(self, io: Io, query: str) -> list[Document]:
        if self.search_type == "similarity_score_threshold":
            found = await self._call_store(io, "similarity_search_with_relevance_scores", query)
            scores: Sequence[float | None] = [float(figure) for _, figure in found]
        else:
            try:
                found = await self._call_store(io, "similarity_search_with_score", query)
            except NotImplementedError:
                return list(await self._call_store(io, "similarity_search", query))
            scores = _as_scores(self.vectorstore, [float(figure) for _, figure in found])
        return [
            _ScoredDocument(page_content=document.page_content, id=document.id, metadata=document.metadata, score=score)
            for (document, _), score in zip(found, scores, strict=True)
        ]

    async def _call_store(self, io: Io, method: str, query: str) -> Any:
        search = partial(getattr(self.vectorstore, method), **self.search_kwargs)
        asearch = partial(getattr(self.vectorstore, f"a{method}"), **self.search_kwargs)
        return await io(search, asearch, query)


def _as_scores(store: VectorStore, figures: list[float]) -> Sequence[float | None]:
    """Return a store's figures as scores where higher is better.

    A store gives its best result first, so figures that rise are distances. Equal figures do not say which they are.
    """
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
    if figures[0] > figures[-1]:
        return figures
    return list(map(closeness, figures))
