"""Retrieval chat with one budget over everything, and one atomic turn a call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Self, TypeVar, Unpack, cast

from llama_index.core import Settings as Defaults
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, TextBlock
from llama_index.core.callbacks import CallbackManager, trace_method
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.llms import LLM
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.tools import ToolOutput

from llama_index_mosaic._compat import blocks_event_loop
from llama_index_mosaic.knowledge import node_of, take_nodes
from llama_index_mosaic.memory.memory import MosaicMemory
from llama_index_mosaic.messages import as_question, from_llama_index, reply_of
from llama_index_mosaic.models import LlamaIndexCall, Rendering, as_text_messages, model_of
from llama_index_mosaic.prompts import as_template
from llama_index_mosaic.responses import AgentChatResponse, StreamingAgentChatResponse
from mosaic import ContextManager, InputError, Message, Prompt
from mosaic.adapters import (
    KNOWLEDGE_MARK,
    Frame,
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
from mosaic.calls.templating import counted_as_text
from mosaic.compiler.wording import GROUNDING, escape_tags
from mosaic.turns.syncing import add_in_turns, synchronize
from mosaic.values import checks

Question = str | ChatMessage
Memory = MosaicMemory | None
Template = str | BasePromptTemplate | None
History = list[ChatMessage] | None
_WITHOUT_EFFECT = ("context_refine_prompt", "context_refine_template", "verbose")  # there is no refine call
R = TypeVar("R", AgentChatResponse, StreamingAgentChatResponse)

_REPEATED_CHARACTERS = 500  # of a question that the system text has too


class MosaicChatEngine(BaseChatEngine):
    """The system prompt, slots, history, nodes and question share one limit, and a call stores its turn or nothing.

    The lens, the limit and the options are the memory's, unless they are given here. Each call takes a
    `memory=` too, which names the chat for that call.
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
        keep_stopped: bool = False,
        callback_manager: CallbackManager | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        for name in _WITHOUT_EFFECT:
            cast(dict[str, Any], options).pop(name, None)
        self._settings = Settings.of(context, lens, limit, options)
        self._memory = _memory_for(memory, context, chat_history)
        self._serves_others = False
        self._retriever, self._keeps_stopped = retriever, keep_stopped
        self._llm = llm or Defaults.llm
        self._system = self._llm.system_prompt if system_prompt is None else checks.text("system_prompt", system_prompt)
        self._prefix, self._template = from_llama_index(prefix_messages or ()), context_prompt or context_template
        condense = False if skip_condense else self._llm if condense is None and condense_prompt else condense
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
        """Takes the constructor's arguments, each optional."""
        return cls(*args, **kwargs)

    @property
    def memory(self) -> MosaicMemory:
        return self._memory

    @property
    def chat_history(self) -> list[ChatMessage]:
        return self._memory.get_all()

    def reset(self) -> None:
        self._memory.reset()

    @trace_method("chat")
    def chat(self, message: Question, chat_history: History = None, *, memory: Memory = None) -> AgentChatResponse:
        return finish(self._chat(blocking, message, chat_history, memory))

    @trace_method("chat")
    async def achat(
        self, message: Question, chat_history: History = None, *, memory: Memory = None
    ) -> AgentChatResponse:
        return await self._chat(awaiting, message, chat_history, memory)

    @trace_method("chat")
    def stream_chat(
        self, message: Question, chat_history: History = None, *, memory: Memory = None
    ) -> StreamingAgentChatResponse:
        exchange = finish(self._begin(blocking, message, chat_history, memory))
        pieces = exchange.call.stream(lambda: exchange.send("stream_chat"))
        stream = stored_at_end(pieces, exchange.store, keep_stopped=self._keeps_stopped)
        return exchange.response(StreamingAgentChatResponse(is_writing_to_memory=False, chat_stream=stream))

    @trace_method("chat")
    async def astream_chat(
        self, message: Question, chat_history: History = None, *, memory: Memory = None
    ) -> StreamingAgentChatResponse:
        exchange = await self._begin(awaiting, message, chat_history, memory)
        pieces = exchange.call.astream(lambda: exchange.send("astream_chat"))
        stream = astored_at_end(pieces, exchange.store, keep_stopped=self._keeps_stopped)
        return exchange.response(StreamingAgentChatResponse(is_writing_to_memory=False, achat_stream=stream))

    async def _chat(self, io: Io, message: Question, history: History, memory: Memory) -> AgentChatResponse:
        exchange = await self._begin(io, message, history, memory)
        with running(exchange.call.context):
            response = await exchange.call.send(
                lambda: io(partial(exchange.send, "chat"), partial(exchange.send, "achat"))
            )
        reply = exchange.add_reply(response)
        await io(exchange.turn.commit, exchange.turn.acommit)
        return exchange.response(AgentChatResponse(reply))

    async def _begin(self, io: Io, message: Question, history: History, memory: Memory) -> _Exchange:
        self._serves_others |= memory is not None and memory is not self._memory
        if memory is None and self._serves_others and self._memory._binding.is_unnamed:
            self._memory._binding.session.require_a_turn()
        exchange = _Exchange(_memory_for(memory or self._memory), self._settings, self._llm, message)
        context = await io(exchange.turn.open, exchange.turn.aopen)
        with running(exchange.ask(context, history)):
            if self._retriever is not None:
                asked = exchange.question.content
                queries = await self._follow_ups.queries(io, context, exchange.lens, asked, exchange.options)
                nodes = await self._retrieve(io, self._retriever, queries) if asked.strip() else []
                take_nodes(context, nodes, exchange.lens, images=self._sends_images)
            shown = exchange.lens.messages.clip(exchange.question).content
            grounding = [] if self._retriever is None else [_grounding(self._template, shown)]
            await exchange.fit(io, context, self._system, [*self._prefix, *grounding])
        return exchange

    async def _retrieve(self, io: Io, retriever: BaseRetriever, queries: Queries) -> list[NodeWithScore]:
        search = in_thread(retriever.retrieve) if blocks_event_loop(retriever) else retriever.aretrieve
        lists = [await io(retriever.retrieve, search, query) for query in queries.weights]
        nodes = queries.fused(lists, lambda scored: (scored.node.get_content(), scored.node.hash))
        asked = QueryBundle(queries.for_reranking)
        for step in self._postprocessors:
            nodes = await io(step.postprocess_nodes, step.apostprocess_nodes, nodes, asked)
        return nodes


class _Exchange:
    """One call's turn, from the question to the stored reply. Dropping it before the commit stores nothing."""

    call: LlamaIndexCall
    _noted: Prompt | None = None

    def __init__(self, memory: MosaicMemory, settings: Settings, llm: LLM, message: Question) -> None:
        self.question, self._llm = as_question(message), llm
        self.model = model_of(llm, response_format=llm.output_cls if isinstance(llm, StructuredLLM) else None)
        self.lens, self.options = memory._settings_for(llm, settings)
        self._takes_messages = llm.metadata.is_chat_model
        if not self._takes_messages:
            self.options = counted_as_text(self.options, Rendering(llm.messages_to_prompt))
        self._view, self.turn = memory._binding.recent.view, memory._binding.session.turn()
        self._blocks = memory._binding.blocks
        self._nodes: list[NodeWithScore] = []
        self._sources: list[ToolOutput] = []

    def ask(self, context: ContextManager, history: History) -> ContextManager:
        if history is not None:
            synchronize(context, from_llama_index(history), self._view)
        add_in_turns(context, [self.question])
        return context

    async def fit(self, io: Io, context: ContextManager, system: str | None, before: list[Message]) -> None:
        frame = Frame([*before, *await self._blocks.fill(io, context, self.lens, None)])
        call = LlamaIndexCall(context, self.lens, self.options, system=system, frame=frame)
        self.call = await call.fit(io, self.model)
        await self._blocks.flush(io, context, self.call, self.lens)

    def send(self, method: Literal["chat", "achat", "stream_chat", "astream_chat"]) -> Any:
        self._note_request()
        if not self._takes_messages:
            return getattr(self._llm, method)(as_text_messages(self.call.prompt.messages))
        llm, messages = self.call.request_to(self._llm)
        return getattr(llm, method)(messages)

    def add_reply(self, response: ChatResponse) -> str:
        reply = reply_of(response.message)
        self.call.context.add_messages([self.call.to_store(reply)])
        self.call.learn_from(response)
        return reply.content

    async def store(self, io: Io, stream: list[ChatResponse]) -> None:
        self.add_reply(_whole(stream[-1] if stream else None, "".join([piece.delta or "" for piece in stream])))
        await io(self.turn.commit, self.turn.acommit)

    def response(self, response: R) -> R:
        self._note_request()
        response.source_nodes, response.sources = self._nodes, self._sources
        return response._answering(self.call)

    def _note_request(self) -> None:
        """The lists are filled in place, since a stream may be fitted again after its response was handed out."""
        if self._noted is self.call.prompt:
            return
        self._view.note(self.call)
        self._noted = self.call.prompt
        chunks, asked = self.call.prompt.knowledge, {"message": self.question.content}
        self._nodes[:], text = map(node_of, chunks), "\n\n".join(chunk.content for chunk in chunks)
        output = ToolOutput(tool_name="retriever", content=text, raw_input=asked, raw_output=self._nodes)
        self._sources[:] = [output] if chunks else []


def _grounding(template: Template, question: str) -> Message:
    """System text that says to answer from the nodes. A template of the stock engine's says where they stand too."""
    if template is None:
        return Message("system", GROUNDING)
    repeated = escape_tags(question[:_REPEATED_CHARACTERS])
    return Message("system", as_template(template).format(context_str=KNOWLEDGE_MARK, query_str=repeated))


def _memory_for(
    memory: MosaicMemory | None, context: ContextManager | None = None, history: History = None
) -> MosaicMemory:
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


def _whole(last: ChatResponse | None, text: str) -> ChatResponse:
    """A stream's last item holds the whole reply, except with models that put only the newest piece in each."""
    if last is None:
        return ChatResponse(message=ChatMessage(role="assistant"))
    blocks = last.message.blocks
    if not text or "".join(block.text for block in blocks if isinstance(block, TextBlock)) == text:
        return last
    blocks = [*(block for block in blocks if not isinstance(block, TextBlock)), TextBlock(text=text)]
    return last.model_copy(update={"message": last.message.model_copy(update={"blocks": blocks})})
