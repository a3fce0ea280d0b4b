"""`MosaicMiddleware`: every model call of an agent fits, and its checkpoint keeps the whole chat."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langgraph.graph import add_messages
from langgraph.runtime import Runtime
from langgraph.types import Command, StateSnapshot

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.nesting import leave_trail, ledger_of_earlier_node
from langchain_mosaic.agent.stored_thread import StoredThread, with_lent, without_input
from langchain_mosaic.agent.tools import corrected_results
from langchain_mosaic.calls.models import LangChainCall
from langchain_mosaic.calls.runs import LENS_KEY, ActiveRun, current_run, entered, ids_in, lens_in
from langchain_mosaic.calls.tracing import traced
from langchain_mosaic.chains.rewiring import model_after
from langchain_mosaic.checkpoint import (
    LEDGER,
    Mirrors,
    MosaicState,
    MosaicStateWithEmbeddings,
    ledger_in,
    open_chat,
    state_update,
    whole_mirror,
)
from langchain_mosaic.conversion.messages import (
    KEPT,
    NATIVE,
    ORIGINAL,
    call_errors,
    read_wording,
    sent_parts,
    write_message,
)
from langchain_mosaic.retrieval.feed import Feed, Sources
from mosaic import ContextManager, HistoryTools, InputError, Message, Store
from mosaic.adapters import (
    AgentStep,
    Frame,
    Io,
    LensLike,
    Model,
    OptionKeywords,
    Options,
    awaiting,
    blocking,
    finish,
    in_thread,
    running_context,
)
from mosaic.calls.retrieval import require_knowledge
from mosaic.calls.session import is_in_a_tool
from mosaic.lenses import as_lens
from mosaic.turns.ledger import Ledger, LedgerCopy, Mirror
from mosaic.values.checks import thaw

ModelResult = ModelResponse[Any] | ExtendedModelResponse[Any]
ToolResult = ToolMessage | Command[Any]


class MosaicMiddleware(AgentMiddleware[MosaicState, Any, Any]):
    """Fit each model call into `limit`, tool schemas included. Tools read and write slots through `current_context()`.

    Put it last in the list, so that it sees what other middleware adds. One object serves any number of threads.
    """

    def __init__(
        self,
        *,
        limit: int | None = None,
        lens: LensLike | None = None,
        retriever: Sources | None = None,
        condense: Any = None,
        history_tools: bool = True,
        store: Store | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        self._options = Options.of(limit, options)
        self._lens, self._history_tools = as_lens(lens), history_tools
        self._feed = None if retriever is None else Feed(retriever, condense=condense)
        self._mirrors, self._store = Mirrors(), store
        if not isinstance(store, Store | None):
            raise InputError(f"store must be a mosaic.Store. Got {type(store).__name__}.")
        self.state_schema = MosaicState if self._options.embed is None else MosaicStateWithEmbeddings
        if self._feed:
            require_knowledge(self._lens)

    @staticmethod
    def context_of(state: Mapping[str, Any] | StateSnapshot, *, staged: bool = False) -> ContextManager:
        """A copy of the chat in an agent's state, such as `agent.get_state(config)` or a hook's `request.state`.

        It has the committed slots, and with `staged` those of an unfinished run too. Changes to it are not stored.
        """
        values = state.values if isinstance(state, StateSnapshot) else state
        if values and LEDGER not in values:
            raise InputError(
                "This is not the whole state of an agent with MosaicMiddleware: what invoke returns has no slots. "
                "Give the agent a checkpointer, and pass agent.get_state(config). An outer graph's state has none "
                "either: give the middleware store=, and read the store."
            )
        return open_chat(whole_mirror(), values.get("messages", []), values, staged=staged).context

    def before_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any]:
        return finish(self._start_run(blocking, state, runtime))

    async def abefore_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any]:
        return await self._start_run(awaiting, state, runtime)

    def after_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return finish(self._end_run(blocking, state, runtime))

    async def aafter_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await self._end_run(awaiting, state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., ModelResponse[Any]]) -> ModelResult:
        return finish(self._call_model(blocking, request, handler))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]) -> ModelResult:
        return await self._call_model(awaiting, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., ToolResult]) -> ToolResult:
        return finish(self._call_tool(blocking, request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]) -> ToolResult:
        return await self._call_tool(awaiting, request, handler)

    async def _start_run(self, io: Io, state: Mapping[str, Any], runtime: Runtime[Any]) -> dict[str, Any]:
        try:
            thread, stored, asked = self._thread(), await self._stored(io, state), _question_id(state)
        except InputError:  # the model call raises it again, once this update is in the checkpoint
            return without_input(state["messages"], ledger_in(state))
        opening = ledger_in(state).opening(asked, stored if thread else _lender())
        changes: list[Any] = list(corrected_results(state["messages"], ledger_in(state).unfinished_writes()))
        if not state.get(LEDGER) and (earlier := await ledger_of_earlier_node(io, state["messages"])):
            opening = earlier.handed_on(asked)
            if thread and (earlier.record.get("question") != asked or not opening.get("staged")):
                opening |= Ledger(opening).opening(asked, stored)
            state = {**state, **state_update(opening)}
        if thread and stored:
            parts = (stored, state["messages"], ledger_in(state))
            opening |= (lent := thread.lending(*parts))
            changes += await thread.erasures(io, *parts)
            state = {**state, LEDGER: {**state.get(LEDGER, {}), **lent}}
        history = {"messages": changes} if changes else {}
        if not (self._feed and (question := _question(state))):
            return {**state_update(opening), **history}
        messages = add_messages(state["messages"], changes) if changes else state["messages"]
        chat = self._open(cast(list[BaseMessage], messages), state, runtime, staged=False, stored=stored)
        await self._feed.fill(io, self._run(chat), question.text, ensure_config())
        delta, embeddings = chat.finish(question.id)
        return {**state_update(opening | delta, embeddings), **history}

    async def _end_run(self, io: Io, state: Mapping[str, Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        ledger, chat = ledger_in(state), partial(self._open, state["messages"], state, runtime)
        if not (thread := self._thread()):
            return state_update(ledger.closing(_question_id(state), _lender(), chat)) or None
        keep, stored = thread.keep, await self._stored(io, state)
        noted: dict[str, Any] = await io(keep, in_thread(keep), state)
        return state_update(ledger.closing(_question_id(state), None, partial(chat, stored=stored)) | noted) or None

    async def _call_model(self, io: Io, request: ModelRequest[Any], handler: Any) -> ModelResult:
        stored = await self._stored(io, request.state)
        messages = with_lent(request.messages, stored, request.state)
        chat = open_chat(self._mirror(messages, request.runtime), messages, request.state, stored=stored)
        with entered(self._run(chat)) as run:
            call = _AgentCall(request, messages, chat, run)
            call.history_tools = self._history_tools and any(not isinstance(tool, dict) for tool in request.tools)
            await call.fit(io, _model_of(request))
            response: ModelResponse[Any] = await call.send(partial(call.sent_through, io, handler))
        call.learn_from(reply := next(iter(response.result), None))
        if reply is not None:
            leave_trail(reply)
            reply.response_metadata.update({KEPT[key]: value for key, value in call.reply_metadata.items()})
        update = state_update(*chat.finish(_question_id(request.state)))
        return ExtendedModelResponse(response, Command(update=update)) if update else response

    async def _call_tool(self, io: Io, request: ToolCallRequest, handler: Any) -> ToolResult:
        runtime, state = request.runtime, request.state
        if request.tool is None and self._history_tools and request.tool_call["name"] in HistoryTools.names:
            return self._call_history_tool(request, await self._stored(io, state))
        runtime.config.get("configurable", {}).pop(LENS_KEY, None)  # it is this agent's, not a nested chain's
        step = runtime.execution_info and runtime.execution_info.checkpoint_id
        call = (step, request.tool_call["id"])
        chat = self._open(state["messages"], state, runtime, call=call, stored=await self._stored(io, state))
        with entered(self._run(chat)):
            return _tool_result(await io(handler, handler, request), chat, state)

    def _call_history_tool(self, request: ToolCallRequest, stored: ContextManager | None) -> ToolMessage:
        """Under the lens of the model's own requests."""
        call, lens = request.tool_call, lens_in(request.runtime.config, self._lens)
        context = self._open(request.state["messages"], request.state, request.runtime, stored=stored).context
        text = HistoryTools(context, lens, limit=self._options.limit).run(call["name"], call["args"])
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"])

    async def _stored(self, io: Io, state: Mapping[str, Any]) -> ContextManager | None:
        """The chat in the store. A sub-agent has its caller's in that place, for the user's sake."""
        if thread := self._thread():
            return await thread.read(io, _question_id(state))
        return running_context() if self._store else None

    def _thread(self) -> StoredThread | None:
        """None if an enclosing call stores this chat, and for a sub-agent that a tool calls under its caller's id."""
        if self._store is None:
            return None
        caller, ids = current_run(), ids_in(ensure_config()["configurable"])
        is_called = caller and (caller.keeps(self._store, ids) or (caller.ids == ids and is_in_a_tool(caller.context)))
        return None if is_called else StoredThread(self._store)

    def _open(
        self, messages: Sequence[BaseMessage], state: Mapping[str, Any], runtime: Any, **keywords: Any
    ) -> LedgerCopy:
        messages = with_lent(messages, keywords.get("stored"), state)
        return open_chat(self._mirror(messages, runtime), messages, state, **keywords)

    def _mirror(self, messages: Sequence[BaseMessage], runtime: Any) -> Mirror[BaseMessage]:
        return self._mirrors.of(getattr(getattr(runtime, "execution_info", None), "thread_id", None), messages)

    def _run(self, chat: LedgerCopy) -> ActiveRun:
        config = ensure_config()
        lens = lens_in(config, self._lens)
        if self._feed:
            require_knowledge(lens)
        return ActiveRun(chat.context, lens, self._options, ids_in(config["configurable"]), self._store)


class _AgentCall(AgentStep, LangChainCall):
    """One model call of an agent."""

    def __init__(
        self, request: ModelRequest[Any], thread: Sequence[BaseMessage], chat: LedgerCopy, run: ActiveRun
    ) -> None:
        system = [read_wording(request.system_message)] if request.system_message else []
        super().__init__(run.context, run.lens, run.options, frame=Frame(system))
        self._given, self._thread, self._chat = request, thread, chat

    async def sent_through(self, io: Io, handler: Any) -> ModelResponse[Any]:
        request = self._model_request()
        with traced(self.prompt), self.markers.watching() if self.markers else nullcontext():
            response: ModelResponse[Any] = await io(handler, handler, request)
        return response

    def _model_request(self) -> ModelRequest[Any]:
        given, settings = self._given, self._given.model_settings
        marked, extra = self.request_to(given.model, {"tools": given.tools, **settings})
        messages: list[Any] = marked
        has_system = bool(messages) and isinstance(messages[0], SystemMessage)
        system = messages[0] if has_system else None
        tools = [*given.tools, *(thaw(schema["function"]) for schema in self.offered)]
        return given.override(
            system_message=system, messages=messages[has_system:], tools=tools, model_settings=settings | extra
        )

    def _written(self) -> list[BaseMessage]:
        """The agent's own message objects, or copies of them where the prompt changed one."""
        return list(map(self._original, self.prompt.messages))

    def _original(self, message: Message) -> BaseMessage:
        index = message.native.get(NATIVE, {}).get(ORIGINAL)
        if index is None:
            return write_message(message)
        source: BaseMessage = self._thread[index]
        if message is self._chat.opened.messages[index]:
            return source
        parts = sent_parts(message, call_errors(source))
        kwargs = source.additional_kwargs | thaw(message.fields)
        return source.model_copy(update={**parts, "name": message.name, "additional_kwargs": kwargs})


def _model_of(request: ModelRequest[Any]) -> Model:
    """The model with its tools. A response format counts as a tool and as a format, unless a strategy says which."""
    strategy: Any = request.response_format
    keywords = {"tools": list(request.tools), **request.model_settings}
    if strategy is not None:
        schema = strategy.schema if isinstance(strategy, AutoStrategy | ProviderStrategy | ToolStrategy) else strategy
        specs = [strategy.schema_spec] if isinstance(strategy, ProviderStrategy) else ToolStrategy(schema).schema_specs
        if not isinstance(strategy, ProviderStrategy):
            keywords["tools"] += [_as_tool(spec) for spec in specs]
        if not isinstance(strategy, ToolStrategy):
            keywords["response_format"] = {"name": specs[0].name, "schema": specs[0].json_schema}
    return model_after([request.model], None, keywords)


def _as_tool(spec: Any) -> dict[str, Any]:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.json_schema}
    return {"type": "function", "function": function}


def _lender() -> ContextManager | None:
    """The running turn, whose slots an agent borrows if it has no checkpointer to keep its own in."""
    return None if running_checkpointer() else running_context()


def _question(state: Mapping[str, Any]) -> BaseMessage | None:
    return next((message for message in reversed(state["messages"]) if isinstance(message, HumanMessage)), None)


def _question_id(state: Mapping[str, Any]) -> str | None:
    question = _question(state)
    return question.id if question else None


def _tool_result(result: ToolResult, chat: LedgerCopy, state: Mapping[str, Any]) -> ToolResult:
    """The tool's result, with the update that stores its writes. A tool that failed writes nothing."""
    if isinstance(result, ToolMessage) and result.status == "error":
        return result
    update = state_update(*chat.finish(_question_id(state)))
    if not update:
        return result
    if isinstance(result, ToolMessage):
        return Command(update={"messages": [result], **update})
    if isinstance(result, Command) and result.graph is None and isinstance(result.update, dict):
        return replace(result, update={**result.update, **update})
    # The tool node takes a list too, which the hook's signature does not say.
    return cast(ToolResult, [*(result if isinstance(result, list) else [result]), Command(update=update)])
