"""One call of a chat engine: its turn, its request and its response."""

from __future__ import annotations

from typing import Any, Literal, TypeVar

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, TextBlock
from llama_index.core.llms import LLM
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import ToolOutput

from llama_index_mosaic.conversion.messages import as_question, from_llama_index, reply_of
from llama_index_mosaic.engines.responses import AgentChatResponse, StreamingAgentChatResponse
from llama_index_mosaic.knowledge import node_of
from llama_index_mosaic.memory.memory import MosaicMemory
from llama_index_mosaic.models import LlamaIndexCall, Rendering, as_text_messages, model_of, receiver_of
from mosaic import ContextManager, Message, Prompt
from mosaic.adapters import (
    Frame,
    Io,
    Settings,
)
from mosaic.calls.templating import counted_as_text
from mosaic.turns.syncing import add_in_turns

R = TypeVar("R", AgentChatResponse, StreamingAgentChatResponse)


class Exchange:
    """One call's turn, from the question to the stored reply. Dropping it before the commit stores nothing."""

    call: LlamaIndexCall
    _noted: Prompt | None = None

    def __init__(self, memory: MosaicMemory, settings: Settings, llm: LLM, message: str | ChatMessage) -> None:
        self.question = as_question(message)
        self._llm = llm
        self.model = model_of(llm, response_format=llm.output_cls if isinstance(llm, StructuredLLM) else None)
        self.lens, self.options = memory._settings_for(llm, settings)
        self._takes_messages = llm.metadata.is_chat_model
        if not self._takes_messages:
            self.options = counted_as_text(self.options, Rendering(llm.messages_to_prompt))
        self._recent = memory._binding.recent
        self._system = self._recent.system
        self.turn = memory._binding.session.turn()
        self._blocks = memory._binding.blocks
        self._nodes: list[NodeWithScore] = []
        self._sources: list[ToolOutput] = []

    def ask(self, context: ContextManager, history: list[ChatMessage] | None) -> ContextManager:
        """Put the caller's history, if any, and the question into the turn's context, and return the context."""
        if history is not None:
            self._system = self._recent.take_history(context, from_llama_index(history))
        add_in_turns(context, [self.question])
        return context

    async def fit(self, io: Io, context: ContextManager, system: str | None, before: list[Message]) -> None:
        """Fit the request, with its system text and the messages that go `before` the history."""
        remembered = await self._blocks.fill(io, context, self.lens, None)
        frame = Frame([*before, *self._system, *remembered], replaces_system=bool(self._system))
        call = LlamaIndexCall(context, self.lens, self.options, system=system, frame=frame)
        self.call = await call.fit(io, self.model)
        await self._blocks.flush(io, context, self.call, self.lens)

    def send(self, method: Literal["chat", "achat", "stream_chat", "astream_chat"]) -> Any:
        """Send the request by one of the model's methods, and return what that gives."""
        self._note_request()
        if not self._takes_messages:
            return getattr(receiver_of(self._llm), method)(as_text_messages(self.call.prompt.messages))
        llm, messages = self.call.request_to(self._llm)
        return getattr(llm, method)(messages)

    def add_reply(self, response: ChatResponse) -> str:
        """Put the model's reply into the turn, and return its text."""
        reply = reply_of(response.message)
        self.call.context.add_messages([self.call.to_store(reply)])
        self.call.learn_from(response)
        return reply.content

    async def store(self, io: Io, stream: list[ChatResponse]) -> None:
        """Commit the turn, with the reply that a stream's pieces make."""
        self.add_reply(_whole(stream[-1] if stream else None, "".join([piece.delta or "" for piece in stream])))
        await io(self.turn.commit, self.turn.acommit)

    async def store_stopped(self, io: Io, stream: list[ChatResponse]) -> None:
        """Commit a turn that was stopped: its question, and the text that had come."""
        text = "".join([piece.delta or "" for piece in stream])
        if text:
            self.call.context.add_messages([self.call.to_store(Message("assistant", text))])
        await io(self.turn.commit, self.turn.acommit)

    def response(self, response: R) -> R:
        """Fill in a response's nodes, sources and report."""
        self._note_request()
        response.source_nodes, response.sources = self._nodes, self._sources
        return response._answering(self.call)

    def _note_request(self) -> None:
        """Note the request and its nodes, in place, since a stream may be fitted again after its response is out."""
        if self._noted is self.call.prompt:
            return
        self._recent.note_request(self.call)
        self._noted = self.call.prompt
        chunks = self.call.prompt.knowledge
        self._nodes[:] = map(node_of, chunks)
        asked = {"message": self.question.content}
        text = "\n\n".join(chunk.content for chunk in chunks)
        output = ToolOutput(tool_name="retriever", content=text, raw_input=asked, raw_output=self._nodes)
        self._sources[:] = [output] if chunks else []


def _whole(last: ChatResponse | None, text: str) -> ChatResponse:
    """A stream's whole reply. Its last item holds that, except with models that put only the newest piece in each."""
    if last is None:
        return ChatResponse(message=ChatMessage(role="assistant"))
    blocks = last.message.blocks
    if not text or "".join(block.text for block in blocks if isinstance(block, TextBlock)) == text:
        return last
    blocks = [*(block for block in blocks if not isinstance(block, TextBlock)), TextBlock(text=text)]
    return last.model_copy(update={"message": last.message.model_copy(update={"blocks": blocks})})
