"""Retrieval chat with one budget over everything, and one atomic turn a call."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self, Unpack, cast

from llama_index.core import Settings as Defaults
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.callbacks import CallbackManager, trace_method
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.llms import LLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_mosaic._compat import blocks_event_loop
from llama_index_mosaic.conversion.messages import from_llama_index
from llama_index_mosaic.engines.exchange import Exchange
from llama_index_mosaic.engines.prompts import as_template
from llama_index_mosaic.engines.responses import AgentChatResponse, StreamingAgentChatResponse
from llama_index_mosaic.knowledge import take_nodes
from llama_index_mosaic.memory.memory import MosaicMemory
from mosaic import ContextManager, InputError, Message, TransactionError
from mosaic.adapters import (
    KNOWLEDGE_MARK,
    Io,
    LensLike,
    OptionKeywords,
    Settings,
    astored_at_end,
    awaiting,
    blocking,
    finish,
    in_thread,
    running,
    stored_at_end,
)
from mosaic.calls.follow_ups import FollowUps, Queries
from mosaic.calls.retrieval import require_knowledge
from mosaic.compiler.wording import GROUNDING, escape_tags
from mosaic.context.current import HOW_TO_NAME_A_CHAT
from mosaic.turns.streams import WhenStopped
from mosaic.values import checks

Question = str | ChatMessage
Memory = MosaicMemory | None
Template = str | BasePromptTemplate | None
History = list[ChatMessage] | None
_WITHOUT_EFFECT = ("context_refine_prompt", "context_refine_template", "verbose")  # there is no refine call

_REPEATED_CHARACTERS = 500  # of a question that the system text has too


class MosaicChatEngine(BaseChatEngine):
    """A chat engine whose system prompt, slots, history, nodes and question share one limit.

    A call stores its turn or nothing. The lens, the limit and the options are the memory's, unless they are given here.

    Args:
        retriever: What finds nodes for each question. Without one, it is a plain chat.
        llm: The model. By default, `Settings.llm`.
        memory: The chat of every call that is given none. By default, a new `MosaicMemory`.
        system_prompt: The system text. By default, the model's own.
        prefix_messages: Messages that go before the history in every request.
        node_postprocessors: Rerankers and filters for the retrieved nodes.
        chat_history: The messages that the chat starts with, if no memory is given.
        context: A context that holds the chat, if no memory is given.
        lens: What a request may hold.
        limit: The tokens that a request may use. If the memory has none either, the model's window.
        context_prompt: System text that presents the nodes, with `{context_str}` where they go.
        context_template: Another name for `context_prompt`.
        condense: A model or function that rewrites a follow-up question for the retriever, or `False` to search for
            it as it stands. By default, searches with words from the chat are fused, with no model call.
        condense_prompt: What `condense`, or else `llm`, is asked, with `{chat_history}` and `{question}`.
        skip_condense: The same as `condense=False`.
        multimodal: Whether the nodes' images are sent. By default, they are to a chat model.
        keep_stopped: Whether a stream that is closed early stores the question and the reply so far.
        callback_manager: LlamaIndex's callbacks. By default, `Settings.callback_manager`.
        **options: `reserve`, `model`, `counter`, `recall` and the other options of `ContextManager.compile`.

    Raises:
        InputError: If an argument is not valid, or there is a retriever and the lens selects no knowledge.
    """

    def __init__(
        self,
        retriever: BaseRetriever | None = None,
        llm: LLM | None = None,
        memory: MosaicMemory | None = None,
        *,
        system_prompt: str | None = None,
        prefix_messages: Sequence[ChatMessage] | None = None,
        node_postprocessors: Sequence[BaseNodePostprocessor] | None = None,
        chat_history: History = None,
        context: ContextManager | None = None,
        lens: LensLike | None = None,
        limit: int | None = None,
        context_prompt: Template = None,
        context_template: Template = None,
        condense: Any = None,
        condense_prompt: Template = None,
        skip_condense: bool = False,
        multimodal: bool | None = None,
        keep_stopped: bool = True,
        callback_manager: CallbackManager | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        for name in _WITHOUT_EFFECT:
            cast(dict[str, Any], options).pop(name, None)
        self._settings = Settings.of(context, lens, limit, options)
        self._memory = _memory_for(memory, context, chat_history)
        self._serves_others = False
        self._retriever = retriever
        self._keeps_stopped = keep_stopped
        self._llm = llm or Defaults.llm
        self._system = self._llm.system_prompt if system_prompt is None else checks.text("system_prompt", system_prompt)
        self._prefix = from_llama_index(prefix_messages or ())
        self._template = context_prompt or context_template
        if skip_condense:
            condense = False
        elif condense is None and condense_prompt:
            condense = self._llm
        self._follow_ups = FollowUps(condense, as_template(condense_prompt).get_template() if condense_prompt else None)
        self._sends_images = self._llm.metadata.is_chat_model if multimodal is None else multimodal
        self._postprocessors = list(node_postprocessors or ())
        self.callback_manager = callback_manager or Defaults.callback_manager
        for postprocessor in self._postprocessors:
            postprocessor.callback_manager = self.callback_manager
        if retriever is not None:
            require_knowledge(self._settings.over(self._memory._binding.settings).lens)

    @classmethod
    def from_defaults(cls, *args: Any, **kwargs: Any) -> Self:
        """Make an engine from `args` and `kwargs`, which are the constructor's."""
        return cls(*args, **kwargs)

    @property
    def memory(self) -> MosaicMemory:
        """The engine's own memory."""
        return self._memory

    @property
    def chat_history(self) -> list[ChatMessage]:
        """Every message in the engine's own memory."""
        return self._memory.get_all()

    def reset(self) -> None:
        """Delete the messages in the engine's own memory. Slots stay."""
        self._memory.reset()

    @trace_method("chat")
    def chat(self, message: Question, chat_history: History = None, *, memory: Memory = None) -> AgentChatResponse:
        """Answer a question, and store the turn.

        Args:
            message: The user's question.
            chat_history: The chat so far, for a client that keeps it. Its system text is for this call alone.
            memory: The chat of this call, in place of the engine's own.

        Returns:
            The response, with the `source_nodes` that were sent and the request's `report`.

        Raises:
            BudgetError: If what is required does not fit.
            InputError: If `message` is not a user's, `memory` is no `MosaicMemory`, or nothing shows where
                `chat_history` belongs in the chat.
            TransactionError: If the call names no chat, and it is unclear whose it is.
        """
        return finish(self._chat(blocking, message, chat_history, memory))

    @trace_method("chat")
    async def achat(
        self, message: Question, chat_history: History = None, *, memory: Memory = None
    ) -> AgentChatResponse:
        """The async form of `chat`."""
        return await self._chat(awaiting, message, chat_history, memory)

    @trace_method("chat")
    def stream_chat(
        self, message: Question, chat_history: History = None, *, memory: Memory = None
    ) -> StreamingAgentChatResponse:
        """Answer a question as a stream. The turn is stored when the stream ends or is stopped.

        Args:
            message: The user's question.
            chat_history: The chat so far, for a client that keeps it. Its system text is for this call alone.
            memory: The chat of this call, in place of the engine's own.

        Returns:
            The response, with `response_gen` to read, the `source_nodes` that were sent and the request's `report`.

        Raises:
            BudgetError: If what is required does not fit.
            InputError: If `message` is not a user's, `memory` is no `MosaicMemory`, or nothing shows where
                `chat_history` belongs in the chat.
            TransactionError: If the call names no chat, and it is unclear whose it is.
        """
        exchange = finish(self._begin(blocking, message, chat_history, memory))
        pieces = exchange.call.stream(lambda: exchange.send("stream_chat"))
        stream = stored_at_end(
            pieces, exchange.store, keep_stopped=self._keeps_stopped, store_stopped=exchange.store_stopped
        )
        response = StreamingAgentChatResponse(is_writing_to_memory=False, chat_stream=stream)
        response._stops_with_reader = self._keeps_stopped
        return exchange.response(response)

    @trace_method("chat")
    async def astream_chat(
        self, message: Question, chat_history: History = None, *, memory: Memory = None
    ) -> StreamingAgentChatResponse:
        """The async form of `stream_chat`. Read the response's `async_response_gen()`."""
        exchange = await self._begin(awaiting, message, chat_history, memory, keep_stopped=self._keeps_stopped)
        pieces = exchange.call.astream(lambda: exchange.send("astream_chat"))
        stream = astored_at_end(
            pieces, exchange.store, keep_stopped=self._keeps_stopped, store_stopped=exchange.store_stopped
        )
        response = StreamingAgentChatResponse(is_writing_to_memory=False, achat_stream=stream)
        response._stops_with_reader = self._keeps_stopped
        return exchange.response(response)

    async def _chat(self, io: Io, message: Question, history: History, memory: Memory) -> AgentChatResponse:
        exchange = await self._begin(io, message, history, memory)
        with running(exchange.call.context):
            response = await exchange.call.send(
                lambda: io(partial(exchange.send, "chat"), partial(exchange.send, "achat"))
            )
        reply = exchange.add_reply(response)
        await io(exchange.turn.commit, exchange.turn.acommit)
        return exchange.response(AgentChatResponse(reply))

    async def _begin(
        self, io: Io, message: Question, history: History, memory: Memory, *, keep_stopped: bool = False
    ) -> Exchange:
        """Open the call's turn and fit its request. With `keep_stopped`, a cancellation stores the question."""
        if memory is None:
            self._refuse_to_share_own_chat()
        elif memory is not self._memory:
            self._serves_others = True
        exchange = Exchange(_memory_for(memory or self._memory), self._settings, self._llm, message)
        context = exchange.ask(await io(exchange.turn.open, exchange.turn.aopen), history)
        async with WhenStopped(exchange.turn.acommit) if keep_stopped else nullcontext():
            await self._fit(io, exchange, context)
        return exchange

    async def _fit(self, io: Io, exchange: Exchange, context: ContextManager) -> None:
        """Retrieve for the question, and fit the request."""
        with running(context):
            if self._retriever is not None:
                asked = exchange.question.content
                queries = await self._follow_ups.queries(io, context, exchange.lens, asked, exchange.options)
                nodes = await self._retrieve(io, self._retriever, queries) if asked.strip() else []
                take_nodes(context, nodes, exchange.lens, images=self._sends_images)
            shown = exchange.lens.messages.clip(exchange.question).content
            grounding = [] if self._retriever is None else [_grounding(self._template, shown)]
            await exchange.fit(io, context, self._system, [*self._prefix, *grounding])

    def _refuse_to_share_own_chat(self) -> None:
        """Once some calls have named their chats, one that names none is a mistake, unless a turn is running."""
        binding = self._memory._binding
        if self._serves_others and binding.is_unnamed and binding.session.running() is None:
            raise TransactionError(f"Other calls have named their chats, and this one names none. {HOW_TO_NAME_A_CHAT}")

    async def _retrieve(self, io: Io, retriever: BaseRetriever, queries: Queries) -> list[NodeWithScore]:
        search = in_thread(retriever.retrieve) if blocks_event_loop(retriever) else retriever.aretrieve
        lists = [await io(retriever.retrieve, search, query) for query in queries.weights]
        nodes = queries.fused(lists, lambda scored: (scored.node.get_content(), scored.node.hash))
        asked = QueryBundle(queries.for_reranking)
        for step in self._postprocessors:
            nodes = await io(step.postprocess_nodes, step.apostprocess_nodes, nodes, asked)
        return nodes


def _grounding(template: Template, question: str) -> Message:
    """System text that says to answer from the nodes. A template of the stock engine's says where they stand too."""
    if template is None:
        return Message("system", GROUNDING)
    repeated = escape_tags(question[:_REPEATED_CHARACTERS])
    return Message("system", as_template(template).format(context_str=KNOWLEDGE_MARK, query_str=repeated))


def _memory_for(
    memory: MosaicMemory | None, context: ContextManager | None = None, history: History = None
) -> MosaicMemory:
    """The given memory, checked, or else a new one."""
    if memory is None:
        return MosaicMemory(context=context, chat_history=history)
    if not isinstance(memory, MosaicMemory):
        raise InputError(
            f"memory must be a MosaicMemory, not {type(memory).__name__}. "
            "To move a chat over, use MosaicMemory.from_defaults(chat_history=memory.get_all())."
        )
    if history:
        raise InputError("The memory holds the chat, so pass chat_history= to MosaicMemory instead.")
    memory._check_holds(context)
    return memory
