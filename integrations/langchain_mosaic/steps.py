"""The steps and the retriever that read and write the running turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnablePassthrough
from pydantic import Field, SkipValidation

from langchain_mosaic.calls.runs import INPUT_KEY, ActiveRun, current_run, run_on
from langchain_mosaic.retrieval.feed import DEFAULT_SOURCE, Feed, Sources, document_of
from mosaic import ContextManager, InputError, Slot, current_context
from mosaic.adapters import Io, LensLike, Options, awaiting, blocking, context_for_query, finish
from mosaic.calls.retrieval import require_knowledge
from mosaic.lenses import EVERYTHING
from mosaic.turns.questions import open_question
from mosaic.values import checks

T = TypeVar("T")


def save_to(slot: Slot[Any], *, writer: str | None = None) -> Runnable[T, T]:
    """A step that stores its input in a slot of the running turn, as `writer`, and passes it on.

    Of a model's message it stores the text.
    """
    if not isinstance(slot, Slot):
        raise InputError(f"save_to takes a Slot, such as Slot('topic', str). Got {checks.brief(slot)}.")
    slot.check_writer(writer)

    def save(value: T) -> None:
        context = current_context()
        text = value.text if isinstance(value, BaseMessage) else value
        (context if writer is None else context.as_(writer)).set(slot, str(text) if isinstance(text, str) else text)

    async def asave(value: T) -> None:
        save(value)

    return RunnablePassthrough(save, asave, name=f"save_to_{slot.name}")


def feed_knowledge(
    retriever: Sources,
    source: str = DEFAULT_SOURCE,
    *,
    query: str | Callable[[Any], str] | None = None,
    condense: Any = None,
) -> Runnable[Any, Any]:
    """A step that retrieves into the running turn, and passes its input on.

    `query` is a key of the step's input, or a function of it. By default it is the input's text, or the question.
    """
    return FeedKnowledge(Feed(retriever, source, condense), query)


class FeedKnowledge(RunnableLambda[Any, Any]):
    def __init__(self, feed: Feed, query: str | Callable[[Any], str] | None) -> None:
        async def retrieve(value: Any, config: RunnableConfig, io: Io = awaiting) -> Any:
            run, text = current_run() or ActiveRun(current_context(), EVERYTHING, Options()), _query(value, query)
            await feed.fill(io, run, text, config, as_it_stands=not run.question or text != run.question.content)
            return value

        super().__init__(
            lambda value, config: finish(retrieve(value, config, blocking)), retrieve, name="feed_knowledge"
        )


def _query(value: Any, query: str | Callable[[Any], str] | None) -> str:
    if callable(query):
        return query(value)
    if query is not None:
        if not isinstance(value, dict) or query not in value:
            raise InputError(f"feed_knowledge was told to search by {query!r}, but got {checks.brief(value)}.")
        return str(value[query])
    run = current_run()
    text = value.get((run and run.input_key) or INPUT_KEY) if isinstance(value, dict) else value
    if isinstance(text, str):
        return text
    if question := (run and run.question) or open_question(current_context()):
        return question.content
    if isinstance(value, dict) and len(value) == 1:
        return str(*value.values())
    raise InputError(f"feed_knowledge finds no question in {checks.brief(value)}. Name its key with query=.")


class MosaicRetriever(BaseRetriever):
    """The knowledge that a lens selects, best first, as Documents. The query plays no part.

    Without `context` it reads the running turn. `k` is the most documents to return.
    """

    context: ContextManager | None = Field(default=None, exclude=True, repr=False)
    lens: SkipValidation[LensLike | None] = None
    k: int | None = Field(default=None, ge=0)

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        require_knowledge(self.lens)

    def _get_relevant_documents(self, query: str, *, run_manager: Any, k: int | None = None) -> list[Document]:
        run = run_on(self.context)
        lens = self.lens if self.lens is not None else run.lens if run else EVERYTHING
        require_knowledge(lens)
        most = self.k if k is None else checks.whole_number("k", k)
        return [document_of(chunk) for chunk in context_for_query(self.context).through(lens).knowledge[:most]]

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, k: int | None = None) -> list[Document]:
        return self._get_relevant_documents(query, run_manager=run_manager, k=k)
