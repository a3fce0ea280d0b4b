"""`MosaicMiddleware`: every model call of an agent fits, and its checkpoint keeps the whole chat."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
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
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langgraph.graph import add_messages
from langgraph.runtime import Runtime
from langgraph.types import Command, StateSnapshot

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.ledger import Ledger
from langchain_mosaic.agent.mirror import Mirror, Mirrors, ToolCallIds, read_whole
from langchain_mosaic.agent.model_call import AgentCall, model_of_request
from langchain_mosaic.agent.nesting import ledger_of_earlier_node, note_namespace
from langchain_mosaic.agent.stored_thread import StoredThread, with_lent, without_input
from langchain_mosaic.agent.tools import corrected_results
from langchain_mosaic.agent.working_copy import WorkingCopy
from langchain_mosaic.calls.runs import LENS_KEY, ActiveRun, current_run, entered, ids_in, lens_in
from langchain_mosaic.checkpoint import (
    LEDGER,
    MosaicState,
    MosaicStateWithEmbeddings,
    ledger_in,
    state_update,
)
from langchain_mosaic.conversion.messages import (
    KEPT,
)
from langchain_mosaic.retrieval.feed import Feed, Sources
from mosaic import ContextManager, HistoryTools, InputError, Store
from mosaic.adapters import (
    Io,
    LensLike,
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

ModelResult = ModelResponse[Any] | ExtendedModelResponse[Any]
ToolResult = ToolMessage | Command[Any]


class MosaicMiddleware(AgentMiddleware[MosaicState, Any, Any]):
    """Middleware for `create_agent` that fits each model call into a limit, tool schemas included.

    The checkpoint keeps the whole chat, and tools read and write slots through `current_context()`. Put it last in
    the list, so that it sees what other middleware adds. One object serves any number of threads.

    Args:
        limit: The most tokens in a request. By default it comes from the model's profile.
        lens: What the model sees of the chat. The default is everything. A `lens` in a call's config overrides it.
        retriever: What to search for each question: a retriever, a vector store or a function; or a list of them; or
            a dict that names each.
        condense: How to search for a follow-up question, as in `with_memory`.
        history_tools: Whether to offer the model tools that search and read what was left out of its request.
        store: A store that also gets the chat, under the config's `thread_id`, and keeps its slots.
        **options: `model`, `reserve`, `summarizer`, `embed` and the other options of `ContextManager.compile`.

    Raises:
        InputError: An argument is faulty, or the lens selects nothing of what `retriever` finds.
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
        self._lens = as_lens(lens)
        self._history_tools = history_tools
        self._feed = None if retriever is None else Feed(retriever, condense=condense)
        self._mirrors = Mirrors()
        self._store = store
        if not isinstance(store, Store | None):
            raise InputError(f"store must be a mosaic.Store. Got {type(store).__name__}.")
        self.state_schema = MosaicState if self._options.embed is None else MosaicStateWithEmbeddings
        if self._feed:
            require_knowledge(self._lens)

    @staticmethod
    def context_of(state: Mapping[str, Any] | StateSnapshot, *, staged: bool = False) -> ContextManager:
        """Read the chat in an agent's state.

        Args:
            state: The whole state, such as `agent.get_state(config)` or a hook's `request.state`.
            staged: Whether to include the slot writes of a run that has not finished.

        Returns:
            A copy of the chat, with its messages and slots. Changes to it are not stored.

        Raises:
            InputError: The state has no slots, as the output of `invoke` and an outer graph's state have none.
        """
        values = state.values if isinstance(state, StateSnapshot) else state
        if values and LEDGER not in values:
            raise InputError(
                "This is not the whole state of an agent with MosaicMiddleware: what invoke returns has no slots. "
                "Give the agent a checkpointer, and pass agent.get_state(config). An outer graph's state has none "
                "either: give the middleware store=, and read the store."
            )
        return Mirror(read_whole).open(values.get("messages", []), values, staged=staged).context

    def before_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any]:
        """Begin a turn. LangChain calls this hook, and applies the update that it returns."""
        return finish(self._start_run(blocking, state, runtime))

    async def abefore_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any]:
        """Begin a turn of an async run."""
        return await self._start_run(awaiting, state, runtime)

    def after_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Commit the turn. LangChain calls this hook, and applies the update that it returns."""
        return finish(self._end_run(blocking, state, runtime))

    async def aafter_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Commit the turn of an async run."""
        return await self._end_run(awaiting, state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., ModelResponse[Any]]) -> ModelResult:
        """Fit the request and pass it to `handler`. Raises `BudgetError` if what it requires does not fit."""
        return finish(self._call_model(blocking, request, handler))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]) -> ModelResult:
        """Fit a request of an async run, and pass it to `handler`."""
        return await self._call_model(awaiting, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., ToolResult]) -> ToolResult:
        """Run a tool through `handler` with the chat as `current_context()`, and add its writes to its result."""
        return finish(self._call_tool(blocking, request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]) -> ToolResult:
        """Run a tool of an async run with the chat as `current_context()`."""
        return await self._call_tool(awaiting, request, handler)

    async def _start_run(self, io: Io, state: Mapping[str, Any], runtime: Runtime[Any]) -> dict[str, Any]:
        try:
            thread = self._thread()
            stored = await self._stored(io, state)
        except InputError:  # the model call raises it again, once this update is in the checkpoint
            return without_input(state["messages"], ledger_in(state))
        asked = _question_id(state)
        opening = ledger_in(state).opening(asked, stored if thread else _enclosing_slot_home())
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
        question = _question(state)
        if not (self._feed and question):
            return {**state_update(opening), **history}
        messages = add_messages(state["messages"], changes) if changes else state["messages"]
        chat = self._open(cast(list[BaseMessage], messages), state, runtime, staged=False, stored=stored)
        await self._feed.fill(io, self._run(chat), question.text, ensure_config())
        retrieved = chat.finish(question.id)
        return {**retrieved, **state_update(opening | retrieved.get(LEDGER, {})), **history}

    async def _end_run(self, io: Io, state: Mapping[str, Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        thread = self._thread()
        stored = None
        noted: dict[str, Any] = {}
        if thread:
            stored = await self._stored(io, state)
            noted = await io(thread.keep, in_thread(thread.keep), state)
        closing = ledger_in(state).closing(
            _question_id(state),
            None if thread else _enclosing_slot_home(),
            lambda: self._open(state["messages"], state, runtime, stored=stored).opened,
        )
        return state_update(closing | noted) or None

    async def _call_model(self, io: Io, request: ModelRequest[Any], handler: Any) -> ModelResult:
        stored = await self._stored(io, request.state)
        messages = with_lent(request.messages, stored, request.state)
        chat = self._mirror(messages, request.runtime).open(messages, request.state, stored=stored)
        with entered(self._run(chat)) as run:
            call = AgentCall(request, messages, chat, run)
            call.history_tools = self._history_tools and any(not isinstance(tool, dict) for tool in request.tools)
            await call.fit(io, model_of_request(request))
            response: ModelResponse[Any] = await call.send(partial(call.sent_through, io, handler))
        if response.result:
            reply = response.result[0]
            call.learn_from(reply)
            note_namespace(reply)
            reply.response_metadata.update({KEPT[key]: value for key, value in call.reply_metadata.items()})
        update = chat.finish(_question_id(request.state))
        return ExtendedModelResponse(response, Command(update=update)) if update else response

    async def _call_tool(self, io: Io, request: ToolCallRequest, handler: Any) -> ToolResult:
        runtime = request.runtime
        state = request.state
        if request.tool is None and self._history_tools and request.tool_call["name"] in HistoryTools.names:
            return self._call_history_tool(request, await self._stored(io, state))
        runtime.config.get("configurable", {}).pop(LENS_KEY, None)  # it is this agent's, not a nested chain's
        step_id = runtime.execution_info.checkpoint_id if runtime.execution_info else None
        ids = ToolCallIds(step_id, request.tool_call["id"])
        chat = self._open(state["messages"], state, runtime, tool_call=ids, stored=await self._stored(io, state))
        with entered(self._run(chat)):
            return _tool_result(await io(handler, handler, request), chat, state)

    def _call_history_tool(self, request: ToolCallRequest, stored: ContextManager | None) -> ToolMessage:
        """Run `search_history` or `read_history`, under the lens of the model's own requests."""
        call = request.tool_call
        lens = lens_in(request.runtime.config, self._lens)
        context = self._open(request.state["messages"], request.state, request.runtime, stored=stored).context
        text = HistoryTools(context, lens, limit=self._options.limit).run(call["name"], call["args"])
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"])

    async def _stored(self, io: Io, state: Mapping[str, Any]) -> ContextManager | None:
        """Return the chat in the store. A sub-agent gets its caller's chat, which knows the user."""
        if thread := self._thread():
            return await thread.read(io, _question_id(state))
        return running_context() if self._store else None

    def _thread(self) -> StoredThread | None:
        """Return the chat to store. There is none if an enclosing call stores it, or for a tool's sub-agent."""
        if self._store is None:
            return None
        caller = current_run()
        ids = ids_in(ensure_config()["configurable"])
        if caller and caller.ids == ids and (caller.home is self._store or is_in_a_tool(caller.context)):
            return None
        return StoredThread(self._store)

    def _open(
        self, messages: Sequence[BaseMessage], state: Mapping[str, Any], runtime: Any, **keywords: Any
    ) -> WorkingCopy:
        messages = with_lent(messages, keywords.get("stored"), state)
        return self._mirror(messages, runtime).open(messages, state, **keywords)

    def _mirror(self, messages: Sequence[BaseMessage], runtime: Any) -> Mirror:
        execution = getattr(runtime, "execution_info", None)
        return self._mirrors.of(getattr(execution, "thread_id", None), messages)

    def _run(self, chat: WorkingCopy) -> ActiveRun:
        config = ensure_config()
        lens = lens_in(config, self._lens)
        if self._feed:
            require_knowledge(lens)
        return ActiveRun(chat.context, lens, self._options, ids_in(config["configurable"]), self._store)


def _enclosing_slot_home() -> ContextManager | None:
    """Return the running turn, whose slots an agent uses if it has no checkpointer to keep its own in."""
    return None if running_checkpointer() else running_context()


def _question(state: Mapping[str, Any]) -> BaseMessage | None:
    return next((message for message in reversed(state["messages"]) if isinstance(message, HumanMessage)), None)


def _question_id(state: Mapping[str, Any]) -> str | None:
    question = _question(state)
    return question.id if question else None


def _tool_result(result: ToolResult, chat: WorkingCopy, state: Mapping[str, Any]) -> ToolResult:
    """Return the tool's result with the update that stores its writes. A tool that failed writes nothing."""
    if isinstance(result, ToolMessage) and result.status == "error":
        return result
    update = chat.finish(_question_id(state))
    if not update:
        return result
    if isinstance(result, ToolMessage):
        return Command(update={"messages": [result], **update})
    if isinstance(result, Command) and result.graph is None and isinstance(result.update, dict):
        return replace(result, update={**result.update, **update})
    # The tool node takes a list too, which the hook's signature does not say.
    results = result if isinstance(result, list) else [result]
    return cast(ToolResult, [*results, Command(update=update)])
