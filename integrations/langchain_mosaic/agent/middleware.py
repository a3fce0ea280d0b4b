"""`MosaicMiddleware`: every model call of an agent fits, and its checkpoint keeps the whole chat."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack, cast

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    hook_config,
)
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langgraph.runtime import Runtime
from langgraph.types import Command, StateSnapshot

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.erasures import last_question_id
from langchain_mosaic.agent.last_step import store_if_run_fails, watch_failures
from langchain_mosaic.agent.ledger import Ledger
from langchain_mosaic.agent.mirror import Mirror, Mirrors, ToolCallIds, read_whole
from langchain_mosaic.agent.model_call import AgentCall, found_for, noted_limit
from langchain_mosaic.agent.nesting import is_visit, ledger_of_earlier_node, note_namespace
from langchain_mosaic.agent.stored_thread import RunStart, StoredStep, StoredThread, without_input
from langchain_mosaic.agent.system_text import note_opening, split_system_text
from langchain_mosaic.agent.tool_tries import undo_failed_tries
from langchain_mosaic.agent.working_copy import WorkingCopy
from langchain_mosaic.calls.runs import LENS_KEY, ActiveRun, current_run, entered, ids_in, lens_in
from langchain_mosaic.checkpoint import (
    LEDGER,
    MosaicState,
    MosaicStateWithEmbeddings,
    ledger_in,
    state_update,
)
from langchain_mosaic.conversion.messages import KEPT, read_wording
from langchain_mosaic.retrieval.feed import Feed, Sources
from mosaic import ContextManager, HistoryTools, InputError, Message, Store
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
from mosaic.compiler.tools.finder import FIND_TOOLS
from mosaic.lenses import as_lens
from mosaic.turns.streams import WhenStopped
from mosaic.turns.syncing import advance_to
from mosaic.turns.working_copies import with_read_only_memories

ModelResult = ModelResponse[Any] | ExtendedModelResponse[Any]
ToolResult = ToolMessage | Command[Any]


class _OpenedChat(NamedTuple):
    """An agent's chat, as one hook sees it."""

    chat: WorkingCopy
    messages: Sequence[BaseMessage]
    """The messages that `chat` was opened with."""
    system: Sequence[Message]
    """The system text that came with the agent's input."""
    stored: StoredStep | None
    """The chat in the agent's store, if it has one."""


class MosaicMiddleware(AgentMiddleware[MosaicState, Any, Any]):
    """Middleware for `create_agent` that fits each model call into a limit, tool schemas included.

    The checkpoint keeps the whole chat, and tools read and write slots through `current_context()`. Put it last in
    the list, where it costs least. One object serves any number of threads.

    Room is left for what later middleware added to the thread's last request. If it adds more than fits, the request is
    fitted again, so its hook runs twice. On Bedrock, its cache markers are not counted among the four that a request
    may have. `current_context()` works in the `wrap_` hooks of later middleware. In other hooks, use
    `context_of(request.state, staged=True)`.

    A run's slot writes are saved when it ends. Those of a failed or interrupted run are saved when it is resumed or the
    next one starts. Parallel tools may write one slot: the last `set` wins, and every `update` is applied, so its
    function may run twice. If an interrupt and a restart come between two updates of one step, the run gets
    `ConflictError`. With no checkpointer and no store, an agent inside `with_memory` or `store.turn` uses that turn's
    slots.

    With a `store`:

    - The config names the chat by `thread_id` or `session_id`, which must agree. A sub-agent that a tool calls under
      the same id does not see the chat, and is not stored in it.
    - Requests also have the messages and pins that your own code adds to the store. These do not enter the state.
    - If you go back to one of the thread's checkpoints, the store follows. A run whose own question was undone in the
      store raises `ConflictError`. To ask again, give the question a new id.
    - What is removed from the thread during a run, or by a graph around the agent, is taken for trimming and stays
      stored.
    - With no checkpointer, a run that fails straight after a tool stores that step too. If any middleware has a
      `before_model` hook, which might have redacted the result, a note that the tool ran takes the result's place.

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
        if store:
            watch_failures()
        self.state_schema = MosaicState if self._options.embedder is None else MosaicStateWithEmbeddings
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

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any]:
        """Begin a turn. LangChain calls this hook, and applies the update that it returns."""
        return finish(self._start_run(blocking, state))

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: MosaicState, runtime: Runtime[Any]) -> dict[str, Any]:
        """Begin a turn of an async run."""
        return await self._start_run(awaiting, state)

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

    async def _start_run(self, io: Io, state: Mapping[str, Any]) -> dict[str, Any]:
        ledger = ledger_in(state)
        try:
            thread = self._thread()
            stored = await thread.open_for_run(io, state) if thread else None
        except InputError:  # the run's end raises it again, once this update is in the checkpoint
            return {**without_input(state["messages"], ledger), "jump_to": "end"}
        asked = last_question_id(state["messages"])
        if stored:
            advance_to(stored, asked)

        # An agent with `checkpointer=True` has the ledger of its own last visit, which other agents may have followed.
        hands_on_slots = is_visit() and not thread
        earlier = None
        if hands_on_slots or not ledger.record:
            earlier = await ledger_of_earlier_node(io, state["messages"])
        if earlier:
            earlier = earlier.joined(ledger)
        start = RunStart({}, [], is_chat_erased=False)
        if thread and stored:
            start = await thread.begin_run(io, stored, state["messages"], earlier or ledger)
        if start.is_chat_erased:
            opening = Ledger(None).opening(asked, stored)
        elif start.is_rewound:  # the store has the slots as they were before the undone turns
            opening = (earlier or ledger).without_slots().opening(asked, stored)
        elif earlier:
            opening = earlier.handed_on(asked, stored)
        else:
            opening = ledger.opening(asked, stored or _enclosing_slot_home())
        opening = opening | note_opening(state["messages"])
        if hands_on_slots:
            opening["began_with"] = Ledger(ledger.merged(opening)).write_counts
        if self._feed:
            opening["retrieves"] = True
        update = state_update(opening | start.delta)
        if start.changes:
            update["messages"] = start.changes
        return update

    async def _end_run(self, io: Io, state: Mapping[str, Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        thread = self._thread()
        ledger = ledger_in(state)
        delta = {}
        if ledger.has_writes:
            opened = await self._open(io, thread, state["messages"], state, runtime)
            slot_home = None if thread else _enclosing_slot_home()
            delta = ledger.closing(last_question_id(state["messages"]), slot_home, opened.chat.opened)
        if thread:
            delta |= await thread.end_run(io, state)
        return state_update(delta) or None

    async def _call_model(self, io: Io, request: ModelRequest[Any], handler: Any) -> ModelResult:
        state = request.state
        thread = self._thread()
        opened = await self._open(io, thread, request.messages, state, request.runtime)
        notes: dict[str, Any] = {}

        async def copy_to_store() -> None:
            if thread and not notes:
                notes.update(await thread.copy(io, state))

        # LangChain tells no middleware that a run has failed, so what tools have done is stored before it can.
        if opened.stored and opened.stored.has_unstored_results:
            await copy_to_store()
        async with WhenStopped(copy_to_store):
            response, learned = await self._respond(io, request, handler, opened)
        if thread and opened.stored:
            await thread.refuse_if_erased(io, opened.stored, state)
        reply = response.result[0] if response.result else None
        if isinstance(reply, AIMessage) and reply.tool_calls:  # by the next step, middleware may have summarized it
            await copy_to_store()

        update = opened.chat.finish(last_question_id(state["messages"]), reply.id if reply else None, notes | learned)
        return ExtendedModelResponse(response, Command(update=update)) if update else response

    async def _respond(
        self, io: Io, request: ModelRequest[Any], handler: Any, opened: _OpenedChat
    ) -> tuple[ModelResponse[Any], dict[str, Any]]:
        """Retrieve if that is due, and call the model. Return its response, and what the ledger is to note."""
        record = ledger_in(request.state).record
        notes: dict[str, Any] = {}
        run = self._run(opened)
        # Not when the run begins, since other middleware has by now had its turn to redact the question.
        if self._feed and record.get("retrieves"):
            notes["retrieves"] = False
            if question := _question(request.messages):
                await self._feed.fill(io, run, question.text, ensure_config())

        expected_additions = record.get("added_later", 0)
        with entered(run):
            call = AgentCall(request, opened.messages, opened.chat, run)
            call.history_tools = self._history_tools and any(not isinstance(tool, dict) for tool in request.tools)
            response = await call.respond(io, handler, expected_additions)
        if call.added_later != expected_additions:
            notes["added_later"] = call.added_later
        if response.result:
            reply = response.result[0]
            call.learn_from(reply)
            note_namespace(reply)
            call.answer_searches(reply)
            call.note_limit(reply)
            reply.response_metadata.update({KEPT[key]: value for key, value in call.reply_metadata.items()})
        return response, notes

    async def _call_tool(self, io: Io, request: ToolCallRequest, handler: Any) -> ToolResult:
        runtime = request.runtime
        state = request.state
        if request.tool is None and self._history_tools and request.tool_call["name"] in HistoryTools.names:
            opened = await self._open(io, self._thread(), state["messages"], state, runtime)
            return await io(self._call_history_tool, in_thread(self._call_history_tool), request, opened.chat.context)
        if request.tool is None and request.tool_call["name"] == FIND_TOOLS:
            return self._find_tools(request)
        runtime.config.get("configurable", {}).pop(LENS_KEY, None)  # it is this agent's, not a nested chain's
        step_id = runtime.execution_info.checkpoint_id if runtime.execution_info else None
        ids = ToolCallIds(step_id, request.tool_call["id"])
        thread = self._thread()
        opened = await self._open(io, thread, state["messages"], state, runtime, tool_call=ids)
        undo_failed_tries(request, opened.chat.context)
        with entered(self._run(opened)):
            result = await io(handler, handler, request)
        if thread and opened.stored:
            await thread.refuse_if_erased(io, opened.stored, state)
        if thread and not running_checkpointer():
            store_if_run_fails(state, thread.copy_last_step)
        return _tool_result(result, opened.chat, state)

    def _call_history_tool(self, request: ToolCallRequest, context: ContextManager) -> ToolMessage:
        """Run `search_history` or `read_history`, under the lens of the model's own requests."""
        call = request.tool_call
        lens = lens_in(request.runtime.config, self._lens)
        options = self._options
        limit = noted_limit(request.state["messages"]) or options.limit
        tools = HistoryTools(
            context, lens, limit=limit, recall=options.recall, embed=options.embed, timezone=options.timezone
        )
        text = tools.run(call["name"], call["args"])
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"])

    def _find_tools(self, request: ToolCallRequest) -> ToolMessage:
        """Give the result of a call of `find_tools`, which the model call has noted in its reply."""
        call = request.tool_call
        return ToolMessage(found_for(request.state["messages"], call["id"]), tool_call_id=call["id"], name=call["name"])

    def _thread(self) -> StoredThread | None:
        """Return the chat to store. There is none if an enclosing call stores it, or for a tool's sub-agent."""
        if self._store is None:
            return None
        caller = current_run()
        ids = ids_in(ensure_config()["configurable"])
        if caller and caller.ids == ids and (caller.home is self._store or is_in_a_tool(caller.context)):
            return None
        return StoredThread(self._store)

    async def _open(
        self,
        io: Io,
        thread: StoredThread | None,
        messages: Sequence[BaseMessage],
        state: Mapping[str, Any],
        runtime: Any,
        **keywords: Any,
    ) -> _OpenedChat:
        """Open the chat that has these messages, and the rest from the agent's state and from the store."""
        system, messages = split_system_text(messages, Ledger(state.get(LEDGER)))
        stored = None
        step = None
        if thread:
            step = await thread.step(io, state, messages)
            stored = step.chat
            messages = step.messages
        elif self._store:  # a sub-agent gets its caller's chat, which knows the user
            caller = running_context()
            stored = with_read_only_memories(caller) if caller else None
        execution = getattr(runtime, "execution_info", None)
        mirror = self._mirrors.of(getattr(execution, "thread_id", None), messages)
        chat = mirror.open(messages, state, stored=stored, **keywords)
        return _OpenedChat(chat, messages, [read_wording(message) for message in system], step)

    def _run(self, opened: _OpenedChat) -> ActiveRun:
        config = ensure_config()
        lens = lens_in(config, self._lens)
        if self._feed:
            require_knowledge(lens)
        ids = ids_in(config["configurable"])
        return ActiveRun(opened.chat.context, lens, self._options, ids, self._store, system=opened.system)


def _enclosing_slot_home() -> ContextManager | None:
    """Return the running turn, whose slots an agent uses if it has no checkpointer to keep its own in."""
    return None if running_checkpointer() else running_context()


def _question(messages: Sequence[BaseMessage]) -> BaseMessage | None:
    return next((message for message in reversed(messages) if isinstance(message, HumanMessage)), None)


def _tool_result(result: ToolResult, chat: WorkingCopy, state: Mapping[str, Any]) -> ToolResult:
    """Return the tool's result with the update that stores its writes. A tool that failed writes nothing."""
    if isinstance(result, ToolMessage) and result.status == "error":
        return result
    update = chat.finish(last_question_id(state["messages"]))
    if not update:
        return result
    if isinstance(result, ToolMessage):
        return Command(update={"messages": [result], **update})
    if isinstance(result, Command) and result.graph is None and isinstance(result.update, dict):
        return replace(result, update={**result.update, **update})
    # The tool node takes a list too, which the hook's signature does not say.
    results = result if isinstance(result, list) else [result]
    return cast(ToolResult, [*results, Command(update=update)])
