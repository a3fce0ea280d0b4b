"""A response synthesizer with one budget, and one model call if the nodes fit it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from llama_index.core import Settings as Defaults
from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload
from llama_index.core.instrumentation.events.synthesis import SynthesizeEndEvent, SynthesizeStartEvent
from llama_index.core.llms import LLM
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.prompts import BasePromptTemplate, ChatPromptTemplate
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType
from llama_index.core.types import RESPONSE_TEXT_TYPE
from llama_index_instrumentation import get_dispatcher
from pydantic import BaseModel

from llama_index_mosaic.callers import watch_callers
from llama_index_mosaic.engines import responses
from llama_index_mosaic.engines.prompts import MosaicPromptTemplate, as_template, frame_of
from llama_index_mosaic.engines.queries import are_numbered, lens_for_query, numbered
from llama_index_mosaic.engines.query_call import QueryCall
from llama_index_mosaic.engines.reading import as_nodes, condensed
from llama_index_mosaic.knowledge import node_of, take_nodes
from mosaic import ContextManager, Message
from mosaic.adapters import (
    Io,
    LensLike,
    ModelCall,
    OptionKeywords,
    Settings,
    awaiting,
    blocking,
    context_for_query,
    finish,
)
from mosaic.calls.session import is_in_a_tool
from mosaic.compiler.wording import CITING, GROUNDING
from mosaic.turns.questions import question_in
from mosaic.turns.working_copies import draft_of

Nodes = list[NodeWithScore]
MoreNodes = Sequence[NodeWithScore] | None

_dispatcher = get_dispatcher(__name__)
_DEFAULT_TEMPLATE = ChatPromptTemplate.from_messages([("system", GROUNDING), ("user", "{query_str}")])
_CITING_TEMPLATE = ChatPromptTemplate.from_messages([("system", f"{GROUNDING} {CITING}"), ("user", "{query_str}")])


class MosaicSynthesizer(BaseSynthesizer):
    """A synthesizer that fits the template, slots, history and nodes into one request. It adds nothing to the chat.

    `as_chat_engine` ignores a synthesizer, so use `MosaicChatEngine` for chat. With no nodes, the model is still asked.
    A sub-question, or a query in an agent's tool, gets none of the chat unless there is a `lens`. In a
    `CitationQueryEngine` it asks for citations, and after several calls the reply cites the partial answers, which come
    first in `source_nodes`. A shortened node there is a copy with the whole node's id, `start_char_idx` and
    `end_char_idx`.

    Args:
        llm: The model. By default, `Settings.llm`.
        context: The chat to read. By default, the running turn's, or else an empty one.
        lens: What a request may hold. By default, everything.
        limit: The tokens that a request may use. By default, the model's window.
        text_qa_template: The template, with `{query_str}` and, to place the nodes, `{context_str}`.
        streaming: Whether responses are streams.
        read_all: Whether nodes that do not fit one request are read in several. A last one answers from their answers.
            By default they are, unless you give a `limit`.
        multimodal: Whether the nodes' images are sent. By default, they are to a chat model.
        output_cls: A Pydantic class for a structured answer.
        callback_manager: LlamaIndex's callbacks.
        **options: `reserve`, `model`, `counter`, `recall` and the other options of `ContextManager.compile`.

    Raises:
        InputError: If an argument is not valid.
    """

    def __init__(
        self,
        llm: LLM | None = None,
        context: ContextManager | None = None,
        lens: LensLike | None = None,
        *,
        limit: int | None = None,
        text_qa_template: str | BasePromptTemplate | None = None,
        streaming: bool = False,
        read_all: bool | None = None,
        multimodal: bool | None = None,
        output_cls: type[BaseModel] | None = None,
        callback_manager: CallbackManager | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        llm = llm or Defaults.llm
        if isinstance(llm, StructuredLLM):
            output_cls = llm.output_cls
            llm = llm.llm
        super().__init__(llm=llm, callback_manager=callback_manager, streaming=streaming, output_cls=output_cls)
        self._settings = Settings.of(context, lens, limit, options)
        self._template = as_template(text_qa_template or _DEFAULT_TEMPLATE)
        self._read_all = read_all
        self._sends_images = llm.metadata.is_chat_model if multimodal is None else multimodal
        watch_callers()

    def synthesize(
        self, query: QueryType, nodes: Nodes, additional_source_nodes: MoreNodes = None, **response_kwargs: Any
    ) -> RESPONSE_TYPE:
        """Answer a query from nodes.

        Args:
            query: The question.
            nodes: The nodes to answer from.
            additional_source_nodes: Nodes to list as sources, which are not sent.
            **response_kwargs: Other variables of the template.

        Returns:
            The response. Its `source_nodes` are the nodes that were sent, and its `report` explains the request.

        Raises:
            BudgetError: If what is required does not fit.
        """
        return finish(self._synthesize(blocking, query, nodes, additional_source_nodes, response_kwargs))

    async def asynthesize(
        self, query: QueryType, nodes: Nodes, additional_source_nodes: MoreNodes = None, **response_kwargs: Any
    ) -> RESPONSE_TYPE:
        """The async form of `synthesize`."""
        return await self._synthesize(awaiting, query, nodes, additional_source_nodes, response_kwargs)

    def get_response(self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any) -> RESPONSE_TEXT_TYPE:
        """Answer `query_str` from the texts `text_chunks`, as `synthesize` does, and return the bare answer."""
        return finish(self._answer(blocking, query_str, as_nodes(text_chunks), response_kwargs))[0]

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> RESPONSE_TEXT_TYPE:
        """The async form of `get_response`."""
        return (await self._answer(awaiting, query_str, as_nodes(text_chunks), response_kwargs))[0]

    def _get_prompts(self) -> PromptDictType:
        return {"text_qa_template": self._template}

    def _update_prompts(self, prompts: PromptDictType) -> None:
        self._template = as_template(prompts.get("text_qa_template", self._template))

    async def _synthesize(
        self, io: Io, query: QueryType, nodes: Nodes, additional: MoreNodes, variables: dict[str, Any]
    ) -> RESPONSE_TYPE:
        """With the events of a stock synthesizer."""
        _dispatcher.event(SynthesizeStartEvent(query=query))
        with self._callback_manager.event(CBEventType.SYNTHESIZE, {EventPayload.QUERY_STR: str(query)}) as event:
            cites = are_numbered(nodes)
            given = [numbered(node, None) for node in nodes] if cites else nodes
            answer, call, sent = await self._answer(io, str(query), given, variables, cites=cites)
            sent = [numbered(node, number) for number, node in enumerate(sent, 1)] if cites else sent
            response = self._response(answer, call, [*sent, *(additional or ())])
            event.on_end(payload={EventPayload.RESPONSE: response})
        _dispatcher.event(SynthesizeEndEvent(query=query, response=response))
        return response

    async def _answer(
        self, io: Io, text: str, nodes: Nodes, variables: dict[str, Any], *, cites: bool = False
    ) -> tuple[RESPONSE_TEXT_TYPE, ModelCall, Nodes]:
        """The answer, its last call, and the nodes that it is from."""
        template = _CITING_TEMPLATE if cites and self._template is _DEFAULT_TEMPLATE else self._template
        read = nodes
        reads_all = self._reads_all()
        call = await self._fitted(io, text, template, variables, nodes, self._output_cls, whole=reads_all)
        if reads_all and call.prompt.knowledge_left_out:
            read = await condensed(io, nodes, partial(self._fitted, io, text, self._template, variables, whole=True))
            call = await self._fitted(io, text, template, variables, read, self._output_cls)
        sent = list(map(node_of, call.prompt.knowledge))
        if read is not nodes:  # the last call can cite only the answers that it was given
            sent = [*sent, *nodes] if cites else nodes
        return await self._send(io, call), call, sent

    def _reads_all(self) -> bool:
        """A caller who sets no limit has not asked for any node to be left out."""
        if self._read_all is not None:
            return self._read_all
        settings = self._settings
        if isinstance(self._template, MosaicPromptTemplate):
            settings = settings.over(self._template._settings)
        return settings.options.limit is None

    async def _fitted(
        self,
        io: Io,
        text: str,
        template: BasePromptTemplate,
        variables: dict[str, Any],
        nodes: Nodes,
        output_cls: type[BaseModel] | None = None,
        *,
        whole: bool = False,
    ) -> QueryCall:
        settings = self._settings
        if isinstance(template, MosaicPromptTemplate):  # or it would bring in the chat a second time
            settings = settings.over(template._settings)
            template = template._plain()
        context = context_for_query(settings.context)
        settings = replace(settings, lens=lens_for_query(settings.lens, context))
        with draft_of(context) as draft:
            take_nodes(draft, nodes, settings.lens, images=self._sends_images)
            question = Message("user", text) if is_in_a_tool(context) else question_in(draft, Message("user", text))
            frame = replace(
                frame_of(template, self._llm, draft, settings.lens, question, variables), whole_chunks=whole
            )
            call = QueryCall(draft, settings, self._llm, template, frame, question, output_cls)
            return await call.fit(io, call.profile)

    async def _send(self, io: Io, call: QueryCall) -> RESPONSE_TEXT_TYPE:
        if self._output_cls is not None:
            ways = partial(call.through, "structured_predict"), partial(call.through, "astructured_predict")
            output: BaseModel = await call.send(lambda: io(*ways, self._output_cls))
            if not self._streaming:
                return output
            return _one_token(output) if io is blocking else _one_async_token(output)
        if not self._streaming:
            return await call.predict(io)
        if io is blocking:
            return call.stream(partial(call.through, "stream"))
        return call.astream(partial(call.through, "astream"))

    def _response(self, answer: Any, call: ModelCall, nodes: Nodes) -> RESPONSE_TYPE:
        metadata = self._get_metadata_for_response([scored.node for scored in nodes])
        if isinstance(answer, BaseModel):
            return responses.PydanticResponse(answer, nodes, metadata)._answering(call)
        if isinstance(answer, Generator):
            return responses.StreamingResponse(answer, nodes, metadata)._answering(call)
        if isinstance(answer, AsyncGenerator):
            return responses.AsyncStreamingResponse(answer, nodes, metadata)._answering(call)
        return responses.Response(answer, nodes, metadata)._answering(call)


def _one_token(output: BaseModel) -> Generator[str, None, None]:
    yield output.model_dump_json()


async def _one_async_token(output: BaseModel) -> AsyncGenerator[str, None]:
    yield output.model_dump_json()
