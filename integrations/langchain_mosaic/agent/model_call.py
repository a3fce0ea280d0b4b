"""One model call of an agent: from the request that middleware is given to the one that it passes on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from langchain_mosaic.agent.later_middleware import Outgrown, WatchedRequest, messages_only_in
from langchain_mosaic.agent.working_copy import WorkingCopy
from langchain_mosaic.calls.models import LangChainCall
from langchain_mosaic.calls.runs import ActiveRun
from langchain_mosaic.calls.tracing import traced
from langchain_mosaic.chains.structure import model_after
from langchain_mosaic.conversion.messages import as_given, read_wording
from mosaic import BudgetError, HistoryTools
from mosaic.adapters import AgentStep, Frame, Io, Model
from mosaic.calls.lists.limited import fitting_once
from mosaic.compiler.tools.finder import FIND_TOOLS
from mosaic.values.checks import thaw

_ADDITIONS_STEP = 64
_SEARCHES = "mosaic_tool_searches"
_LIMIT = "mosaic_limit"


class AgentCall(AgentStep, LangChainCall):
    """One model call of an agent. `thread` is the list of messages that `chat` was opened with.

    Attributes:
        added_later: After `respond`, the tokens that later middleware added to the request.
    """

    def __init__(
        self, request: ModelRequest[Any], thread: Sequence[BaseMessage], chat: WorkingCopy, run: ActiveRun
    ) -> None:
        system = [read_wording(request.system_message)] if request.system_message else []
        self._frame = run.framed(Frame(system))
        super().__init__(run.context, run.lens, run.options, frame=self._frame)
        self._given = request
        self._thread = thread
        self._chat = chat
        self.added_later = 0

    async def respond(self, io: Io, handler: Any, expected_additions: int) -> ModelResponse[Any]:
        """Fit the request, pass it on to later middleware and the model, and return their response.

        Room is left for the tokens that later middleware is expected to add. If it adds too many more, the request is
        stopped before the model gets it, and is fitted and passed on again.
        """
        try:
            await self._fit_leaving(io, expected_additions)
        except BudgetError:
            if not expected_additions:
                raise
            await self._fit_leaving(io, 0)  # it may add less this time
        while True:
            try:
                return await self.send(partial(self._pass_on, io, handler))
            except Outgrown:
                pass
            try:
                await self._fit_leaving(io, self.added_later)
            except BudgetError as error:
                error.add_note("The tokens that are held back are those that middleware after MosaicMiddleware adds.")
                raise

    def answer_searches(self, reply: BaseMessage) -> None:
        """Note in the reply the result of each of its calls of `find_tools`.

        Only this call knows the tools to search: earlier middleware may have added some, or hidden some from this user.
        """
        calls = reply.tool_calls if isinstance(reply, AIMessage) and self.finder else ()
        results = {call["id"]: self.prompt.find_tools(call["args"]) for call in calls if call["name"] == FIND_TOOLS}
        if results:
            reply.response_metadata[_SEARCHES] = results

    def note_limit(self, reply: BaseMessage) -> None:
        """Note a limited model's limit in a reply that calls a history tool, since the tool does not see the model."""
        calls = reply.tool_calls if isinstance(reply, AIMessage) and self.model.own_options else ()
        if any(call["name"] in HistoryTools.names for call in calls):
            reply.response_metadata[_LIMIT] = self.limit

    async def _fit_leaving(self, io: Io, tokens: int) -> None:
        self._held_back = tokens
        self._parts["frame"] = replace(self._frame, held_back=tokens)
        await self.fit(io, model_of_request(self._given))

    async def _pass_on(self, io: Io, handler: Any) -> ModelResponse[Any]:
        fitted = self._model_request()
        request = WatchedRequest.of(fitted, partial(self._check_additions, fitted))
        watching_markers = self.markers.watching() if self.markers else nullcontext()
        with traced(self.prompt), watching_markers:
            response: ModelResponse[Any] = await io(handler, handler, request)
        return response

    def _check_additions(self, fitted: ModelRequest[Any], changed: ModelRequest[Any]) -> None:
        """Note how much larger later middleware has made the request, and stop it if it no longer fits."""
        tokens = self.tokens_of(messages_only_in(changed, fitted)) - self.tokens_of(messages_only_in(fitted, changed))
        if changed.tools is not fitted.tools:
            tokens += self.tokens_of(tools=model_of_request(changed).tools)
            tokens -= self.tokens_of(tools=model_of_request(fitted).tools)
        # Rounded up, so that a text whose size wavers does not move the window, and lose the provider's cache.
        self.added_later = max(self.added_later, math.ceil(tokens / _ADDITIONS_STEP) * _ADDITIONS_STEP)
        if self.prompt.tokens - self._held_back + tokens > self.prompt.limit:
            raise Outgrown

    def _model_request(self) -> ModelRequest[Any]:
        given = self._given
        chosen = self.chosen_tools(given.tools)
        marked, extra = self.request_to(given.model, {"tools": chosen, **given.model_settings})
        messages: list[Any] = marked
        system = None
        if messages and isinstance(messages[0], SystemMessage):
            system, *messages = messages
        added = [*self.offered, *filter(None, [self.finder])]
        tools = [*chosen, *(thaw(schema.get("function", schema)) for schema in added)]
        return given.override(
            model=_fitting_once(given.model),
            system_message=system,
            messages=list(messages),
            tools=tools,
            model_settings=given.model_settings | extra,
        )

    def _written(self) -> list[BaseMessage]:
        """Return the agent's own message objects, or copies of them where the prompt changed one."""
        history = self._chat.opened.messages
        return [as_given(message, self._thread, history) for message in self.prompt.messages]


def found_for(messages: Sequence[BaseMessage], call_id: str | None) -> str:
    """Return the result that `AgentCall.answer_searches` has noted for a call of the latest reply."""
    results = _notes_in_latest_reply(messages).get(_SEARCHES, {})
    return str(results.get(call_id, "Error: there are no more tools to load."))


def noted_limit(messages: Sequence[BaseMessage]) -> int | None:
    """Return the limit that `AgentCall.note_limit` has noted in the latest reply, if any."""
    return _notes_in_latest_reply(messages).get(_LIMIT)


def _notes_in_latest_reply(messages: Sequence[BaseMessage]) -> dict[str, Any]:
    return next((message.response_metadata for message in reversed(messages) if isinstance(message, AIMessage)), {})


def model_of_request(request: ModelRequest[Any]) -> Model:
    """Return the request's model with its tools.

    A response format counts both as a tool and as a format, unless a strategy says which it will be.
    """
    strategy: Any = request.response_format
    keywords = {"tools": list(request.tools), **request.model_settings}
    specs = []
    if strategy is not None:
        specs = _schema_specs(strategy)
        if not isinstance(strategy, ProviderStrategy):
            keywords["tools"] += [_as_tool(spec) for spec in specs]
        if not isinstance(strategy, ToolStrategy):
            keywords["response_format"] = {"name": specs[0].name, "schema": specs[0].json_schema}
    model = model_after([request.model], None, keywords)
    return model._replace(tool_choice=[model.tool_choice, request.tool_choice, *(spec.name for spec in specs)])


def _fitting_once(model: Any) -> Any:
    """Return the model without the limit that the request was fitted to. Its fallbacks keep theirs."""
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": _fitting_once(model.bound)})
    if isinstance(model, RunnableWithFallbacks):
        return model.model_copy(update={"runnable": _fitting_once(model.runnable)})
    return fitting_once(model)


def _schema_specs(strategy: Any) -> list[Any]:
    if isinstance(strategy, ProviderStrategy):
        return [strategy.schema_spec]
    schema = strategy.schema if isinstance(strategy, AutoStrategy | ToolStrategy) else strategy
    return list(ToolStrategy(schema).schema_specs)


def _as_tool(spec: Any) -> dict[str, Any]:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.json_schema}
    return {"type": "function", "function": function}
