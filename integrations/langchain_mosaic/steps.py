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
from langchain_mosaic.conversion.documents import document_of
from langchain_mosaic.retrieval.feed import DEFAULT_SOURCE, Feed, Sources
from mosaic import ContextManager, InputError, Slot, current_context
from mosaic.adapters import Io, LensLike, Options, awaiting, blocking, context_for_query, finish
from mosaic.calls.retrieval import require_knowledge
from mosaic.lenses import EVERYTHING
from mosaic.turns.questions import open_question
from mosaic.values import checks

T = TypeVar("T")


def save_to(slot: Slot[Any], *, writer: str | None = None) -> Runnable[T, T]:
    """Make a step that stores its input in a slot of the running turn.

    Args:
        slot: The slot to set. Of a model's message, the text is stored.
        writer: The name to write as, for a slot that has an owner.

    Returns:
        A step that passes its input on unchanged. It raises `TransactionError` outside a turn, and `SlotValueError`
        for a value that the slot does not take.

    Raises:
        InputError: `slot` is not a `Slot`.
        OwnershipError: The slot belongs to another writer.
    """
    if not isinstance(slot, Slot):
        raise InputError(f"save_to takes a Slot, such as Slot('topic', str). Got {checks.brief(slot)}.")
    slot.check_writer(writer)

    def save(value: T) -> None:
        context = current_context()
        saved: Any = value.text if isinstance(value, BaseMessage) else value
        if isinstance(saved, str):
            saved = str(saved)  # LangChain's text is a subclass of str
        handle = context if writer is None else context.as_(writer)
        handle.set(slot, saved)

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
    """Make a step that retrieves into the running turn, in the middle of a chain.

    A document's score is in `metadata["score"]`, unless it had its own. Higher is better, so a vector store's distances
    are converted. Other retrievers' scores are read from `relevance_score`, `score`, `similarity` or `distance` in the
    metadata. Scores serve a lens's `min_score`, and do not change the order.

    Args:
        retriever: A retriever, a vector store or a function; or a list of them; or a dict that names each.
        source: The name under which lenses and reports know the documents, unless `retriever` is a dict.
        query: What to search for: a key of the step's input, or a function of that input. By default it is the
            input's text, or else the turn's question.
        condense: How to search for a follow-up question, as in `with_memory`.

    Returns:
        A step that passes its input on unchanged. It raises `TransactionError` outside a turn, and `InputError` if it
        finds nothing to search for.

    Raises:
        InputError: A source is none of the above.
    """
    return FeedKnowledge(Feed(retriever, source, condense), query)


class FeedKnowledge(RunnableLambda[Any, Any]):
    """The step that `feed_knowledge` returns. `with_memory` looks for this class to check the chain's lenses."""

    def __init__(self, feed: Feed, query: str | Callable[[Any], str] | None) -> None:
        async def aretrieve(value: Any, config: RunnableConfig, io: Io = awaiting) -> Any:
            run = current_run() or ActiveRun(current_context(), EVERYTHING, Options())
            text = _query(value, query)
            is_the_question = run.question is not None and text == run.question.content
            await feed.fill(io, run, text, config, as_it_stands=not is_the_question)
            return value

        def retrieve(value: Any, config: RunnableConfig) -> Any:
            return finish(aretrieve(value, config, blocking))

        super().__init__(retrieve, aretrieve, name="feed_knowledge")


def _query(value: Any, query: str | Callable[[Any], str] | None) -> str:
    if callable(query):
        return query(value)
    if query is not None:
        if not isinstance(value, dict) or query not in value:
            raise InputError(f"feed_knowledge was told to search by {query!r}, but got {checks.brief(value)}.")
        return str(value[query])
    run = current_run()
    input_key = run.input_key if run else None
    text = value.get(input_key or INPUT_KEY) if isinstance(value, dict) else value
    if isinstance(text, str):
        return text
    if run and run.question:
        return run.question.content
    if question := open_question(current_context()):
        return question.content
    if isinstance(value, dict) and len(value) == 1:
        return str(*value.values())
    raise InputError(f"feed_knowledge finds no question in {checks.brief(value)}. Name its key with query=.")


class MosaicRetriever(BaseRetriever):
    """A retriever that gives the knowledge that a lens selects, best first, as Documents. The query plays no part.

    Args:
        context: The chat to read. By default it is the running turn's.
        lens: Which knowledge to give. By default it is the running chain's lens, or else all of it.
        k: The most documents to return. `invoke(query, k=...)` overrides it for one call.
        **fields: The arguments above, and those of `BaseRetriever`, such as `tags`.

    Raises:
        InputError: The lens selects no knowledge.
    """

    context: ContextManager | None = Field(default=None, exclude=True, repr=False)
    lens: SkipValidation[LensLike | None] = None
    k: int | None = Field(default=None, ge=0)

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        require_knowledge(self.lens)

    def _get_relevant_documents(self, query: str, *, run_manager: Any, k: int | None = None) -> list[Document]:
        run = run_on(self.context)
        lens = self.lens
        if lens is None:
            lens = run.lens if run else EVERYTHING
        require_knowledge(lens)
        most = self.k if k is None else checks.whole_number("k", k)
        view = context_for_query(self.context).through(lens)
        return [document_of(chunk) for chunk in view.knowledge[:most]]

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, k: int | None = None) -> list[Document]:
        return self._get_relevant_documents(query, run_manager=run_manager, k=k)
