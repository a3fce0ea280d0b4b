"""The model call for a list of LlamaIndex's messages that the caller keeps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.llms import LLM
from llama_index.core.tools import BaseTool

from llama_index_mosaic.agents.tools import finder_tool, schema_of
from llama_index_mosaic.conversion.messages import reply_of
from llama_index_mosaic.limit.react import has_only_steps, steps_as_calls, steps_as_text
from llama_index_mosaic.limit.sources import Source, fitted_call
from llama_index_mosaic.models import LlamaIndexCall, Rendering, as_text_messages, model_of
from mosaic import Message
from mosaic.adapters import Io, Model, Settings
from mosaic.calls.lists.finding import FindingCall
from mosaic.calls.templating import counted_as_text
from mosaic.compiler.request import Request

Send = Callable[[Any, list[ChatMessage], list[Any]], Any]
"""A function that sends messages and tools to an LLM."""


class ListCall(FindingCall, LlamaIndexCall):
    """One call of an LLM with a list of messages."""

    def __init__(self, source: Source, llm: LLM, given: Sequence[ChatMessage], tools: Sequence[Any]) -> None:
        context, settings, frame, question = source
        super().__init__(context, settings.lens, settings.options, frame=frame, question=question)
        self._llm = llm
        self._given = given
        self._tools = tools

    @classmethod
    async def fitted(
        cls,
        io: Io,
        messages: Sequence[ChatMessage],
        llm: LLM,
        settings: Settings,
        tools: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Self:
        """Fit a list of messages, for a call of `llm` with these keywords and these tools or schemas."""
        are_objects = all(isinstance(tool, BaseTool) for tool in tools)
        schemas = [schema_of(tool.metadata) for tool in tools] if are_objects else tools
        model = model_of(llm, schemas, keywords.get("response_format"))
        model = model._replace(tool_choice=[keywords.get("tool_choice"), "handoff"])  # a workflow's own tool
        if not llm.metadata.is_chat_model:
            options = counted_as_text(model.complete(settings.options), Rendering(llm.messages_to_prompt))
            settings = replace(settings, options=options)
        given = steps_as_calls(messages)

        async def fit(source: Source) -> Self:
            call = cls(source, llm, given, tools)
            call.can_select_tools = are_objects
            return await call.fit(io, model)

        return await fitted_call(io, given, settings, fit)

    def goes_on_after(self, response: ChatResponse) -> bool:
        """Learn from a response, and return whether it called `find_tools`, so that the request must be sent again."""
        self.learn_from(response)
        if not self.may_search:
            return False
        llm: Any = self._llm
        calls = llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)
        return self.answer_search(reply_of(response.message, calls))

    def sent_by(self, send: Send) -> Any:
        """Give the LLM and the call's present messages and tools to `send`, and return what that gives."""
        tools = self.chosen_tools(self._tools)
        if self.finder:
            tools.append(finder_tool(self.finder, self.prompt.find_tools))
        if not self._llm.metadata.is_chat_model:
            return send(self._llm, as_text_messages(self.to_send()), tools)
        return send(*self.request_to(self._llm), tools)

    def to_send(self) -> Sequence[Message]:
        return steps_as_text(self.prompt.messages)

    def _request_to(self, model: Model) -> Request:
        request = super()._request_to(model)
        if request.rules.refuses_calls and has_only_steps(self._given):  # they will be text again when they are sent
            return request._replace(route=replace(request.rules, refuses_calls=False))
        return request
