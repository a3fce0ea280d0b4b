"""One model call of an agent: from the request that middleware is given to the one that it passes on."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import BaseMessage, SystemMessage

from langchain_mosaic.agent.working_copy import WorkingCopy
from langchain_mosaic.calls.models import LangChainCall
from langchain_mosaic.calls.runs import ActiveRun
from langchain_mosaic.calls.tracing import traced
from langchain_mosaic.chains.structure import model_after
from langchain_mosaic.conversion.messages import (
    as_given,
    read_wording,
)
from mosaic.adapters import AgentStep, Frame, Io, Model
from mosaic.values.checks import thaw


class AgentCall(AgentStep, LangChainCall):
    """One model call of an agent. `thread` is the list of messages that `chat` was opened with."""

    def __init__(
        self, request: ModelRequest[Any], thread: Sequence[BaseMessage], chat: WorkingCopy, run: ActiveRun
    ) -> None:
        system = [read_wording(request.system_message)] if request.system_message else []
        super().__init__(run.context, run.lens, run.options, frame=Frame(system))
        self._given = request
        self._thread = thread
        self._chat = chat

    async def sent_through(self, io: Io, handler: Any) -> ModelResponse[Any]:
        """Pass the fitted request on to later middleware and the model, and return their response."""
        request = self._model_request()
        watching_markers = self.markers.watching() if self.markers else nullcontext()
        with traced(self.prompt), watching_markers:
            response: ModelResponse[Any] = await io(handler, handler, request)
        return response

    def _model_request(self) -> ModelRequest[Any]:
        given = self._given
        marked, extra = self.request_to(given.model, {"tools": given.tools, **given.model_settings})
        messages: list[Any] = marked
        system = None
        if messages and isinstance(messages[0], SystemMessage):
            system, *messages = messages
        tools = [*given.tools, *(thaw(schema["function"]) for schema in self.offered)]
        return given.override(
            system_message=system, messages=list(messages), tools=tools, model_settings=given.model_settings | extra
        )

    def _written(self) -> list[BaseMessage]:
        """Return the agent's own message objects, or copies of them where the prompt changed one."""
        history = self._chat.opened.messages
        return [as_given(message, self._thread, history) for message in self.prompt.messages]


def model_of_request(request: ModelRequest[Any]) -> Model:
    """Return the request's model with its tools.

    A response format counts both as a tool and as a format, unless a strategy says which it will be.
    """
    strategy: Any = request.response_format
    keywords = {"tools": list(request.tools), **request.model_settings}
    if strategy is not None:
        specs = _schema_specs(strategy)
        if not isinstance(strategy, ProviderStrategy):
            keywords["tools"] += [_as_tool(spec) for spec in specs]
        if not isinstance(strategy, ToolStrategy):
            keywords["response_format"] = {"name": specs[0].name, "schema": specs[0].json_schema}
    return model_after([request.model], None, keywords)


def _schema_specs(strategy: Any) -> list[Any]:
    if isinstance(strategy, ProviderStrategy):
        return [strategy.schema_spec]
    schema = strategy.schema if isinstance(strategy, AutoStrategy | ToolStrategy) else strategy
    return list(ToolStrategy(schema).schema_specs)


def _as_tool(spec: Any) -> dict[str, Any]:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.json_schema}
    return {"type": "function", "function": function}
