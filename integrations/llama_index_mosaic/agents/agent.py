"""A `FunctionAgent` that is budgeted at every step."""

import math
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.agent.utils import messages_to_xml_format
from llama_index.core.agent.workflow import (
    AgentInput,
    AgentOutput,
    AgentSetup,
    AgentStream,
    FunctionAgent,
    ToolCall,
    ToolCallResult,
)
from llama_index.core.agent.workflow.agent_context import AgentContext
from llama_index.core.agent.workflow.workflow_events import AgentWorkflowStartEvent
from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.llms import LLM
from llama_index.core.memory import BaseMemory
from llama_index.core.tools import AsyncBaseTool, BaseTool
from llama_index.core.workflow import Context, StopEvent, step
from llama_index.core.workflow.handler import WorkflowHandler  # type: ignore[attr-defined]
from pydantic import BaseModel, PrivateAttr

from llama_index_mosaic._compat import agent_response, with_memory_replaced
from llama_index_mosaic.agents.run import (
    RUN_KEY,
    Run,
    as_mosaic_memory,
    finish_run,
    memory_for_run,
    open_run_of,
    run_of,
)
from llama_index_mosaic.agents.running_tools import calling_run, in_run, result_message
from llama_index_mosaic.agents.tools import finder_tool, history_tools, is_finder, is_history_tool, schema_of
from llama_index_mosaic.agents.unfinished import keep_steps, keeping_steps
from llama_index_mosaic.conversion.messages import all_to_send, as_question, from_llama, from_llama_index, reply_of
from llama_index_mosaic.engines.prompts import as_template
from llama_index_mosaic.memory.memory import MosaicMemory
from llama_index_mosaic.models import LlamaIndexCall, Rendering, model_of
from mosaic import ContextManager, HistoryTools, InputError, Message
from mosaic.adapters import AgentStep, Frame, LensLike, Model, ModelCall, OptionKeywords, Settings, awaiting
from mosaic.calls.templating import counted_as_text, tokens_of
from mosaic.compiler.tools.finder import FIND_TOOLS, find_tools, finder_schema
from mosaic.turns.questions import open_question
from mosaic.turns.syncing import add_in_turns
from mosaic.values.messages import leading_system, with_text

# How LlamaIndex quotes a chat when it asks for structured output.
_AS_XML = Rendering(lambda messages: messages_to_xml_format(list(messages))[-1].content or "")


class _Step(AgentStep, LlamaIndexCall):
    """The model call of one step."""


class MosaicAgent(FunctionAgent):
    """A `FunctionAgent` whose every model call fits the limit, with its tool schemas, calls and results.

    A run is stored when it ends. One that fails stores nothing, unless a tool has run: then it keeps its steps. Its
    tools reach the run's turn by `current_context()`.

    A cancelled run keeps its question and the reply so far, unless `keep_stopped` is false. If parallel tools `update`
    one slot, every update is applied. A saved run gets `ConflictError` when it is resumed if another turn wrote one of
    its chat's slots, or anything of its chat was erased. In an `AgentWorkflow`, or with another class of memory, the
    question is stored when the run starts, and each agent's work when it hands off, answers or fails.

    Args:
        *args: The arguments of `FunctionAgent`.
        context: The chat of every run that is given no memory.
        lens: What a request may hold. By default, the memory's lens, or else everything.
        limit: The tokens that a request may use. By default, the memory's limit, or else the model's window.
        **kwargs: The keywords of `FunctionAgent`; `history_tools` and `keep_stopped`; and `reserve`, `model`,
            `counter`, `recall` and the other options of `ContextManager.compile`.

    Raises:
        InputError: If the context, the lens or an option is not valid.
    """

    history_tools: bool = True
    """Whether an agent that has tools also gets `search_history` and `read_history`."""
    keep_stopped: bool = True
    """Whether a run that is cancelled stores its question and the reply so far, even if no tool has run."""
    _settings: Settings = PrivateAttr()

    def __init__(
        self,
        *args: Any,
        context: ContextManager | None = None,
        lens: LensLike | None = None,
        limit: int | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in OptionKeywords.__annotations__ if name in kwargs}
        super().__init__(*args, **kwargs)
        self._settings = Settings.of(context, lens, limit, options)
        if self.tools:
            self.tools = [
                in_run(tool, self.keep_stopped) if isinstance(tool, BaseTool) else tool for tool in self.tools
            ]

    def run(self, *args: Any, **kwargs: Any) -> WorkflowHandler:
        """Start a run.

        Args:
            *args: The arguments of `FunctionAgent.run`, such as the user's message.
            **kwargs: Its keywords. `memory=MosaicMemory(...)` names the chat.

        Returns:
            The handler to await or stream. Awaiting it raises `BudgetError` if what a step requires does not fit,
            and `InputError` if there is no question, or the model cannot call functions.
        """
        # The stock method takes `chat_history=[]` for no history, which in a shared memory is the last user's.
        return super().run(*args, **kwargs, has_empty_history=kwargs.get("chat_history") == [])

    # What every workflow calls, AgentWorkflow included

    async def get_tools(self, input_str: str | None = None) -> Sequence[AsyncBaseTool]:
        """The agent's tools for the message `input_str`, with Mosaic's own if it has any others."""
        tools = list(await super().get_tools(input_str))
        may_select = self._settings.options.select_tools is not False
        if tools and may_select and not any(tool.metadata.name == FIND_TOOLS for tool in tools):
            tools.append(self._finder(list(tools)))
        if tools and self.history_tools and not any(tool.metadata.name in HistoryTools.names for tool in tools):
            tools += history_tools(self._history_in_run)
        return [in_run(tool, self.keep_stopped) for tool in tools]

    async def take_step(
        self, ctx: AgentContext, llm_input: list[ChatMessage], tools: Sequence[AsyncBaseTool], memory: BaseMemory
    ) -> AgentOutput:
        """Make one model call. The request is compiled from the run's chat, and not from `llm_input`."""
        if not self.llm.metadata.is_function_calling_model:
            raise InputError(f"MosaicAgent needs a model that calls functions, and {self.llm.class_name()} does not.")
        run = await self._run_for_step(ctx, memory)
        async with keeping_steps(ctx, keep_stopped=self.keep_stopped):
            return await self._take_step(ctx, run, llm_input, tools, memory)

    async def _take_step(
        self,
        ctx: AgentContext,
        run: Run,
        llm_input: list[ChatMessage],
        tools: Sequence[AsyncBaseTool],
        memory: BaseMemory,
    ) -> AgentOutput:
        system: Sequence[Message] = []
        if not isinstance(memory, MosaicMemory):  # another class of memory may add system text of its own
            system = leading_system(map(from_llama, llm_input))
        own = [tool for tool in tools if not (is_history_tool(tool) or is_finder(tool))]
        schemas = [schema_of(tool.metadata) for tool in own]
        for_history = [tool for tool in tools if is_history_tool(tool)]
        call = await self._fitted(run, before=system, tools=schemas, history_tools=bool(for_history))

        def tools_to_send() -> list[AsyncBaseTool]:
            sent = call.chosen_tools(own)
            if call.offered:
                sent += for_history
            if call.finder:
                sent.append(finder_tool(call.finder, call.prompt.find_tools))
            return sent

        response = await call.send(lambda: self._send(ctx, run, call, tools_to_send()))
        calls = self.llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)  # type: ignore[attr-defined]
        run.reply_so_far = ""
        run.step += 1
        call.learn_from(response)
        if await _is_out_of_steps(ctx, run):
            await keep_steps(ctx)
        if not run.is_ending:
            run.context.add_messages([call.to_store(reply_of(response.message, calls))])
        raw = response.raw.model_dump() if isinstance(response.raw, BaseModel) else response.raw
        return AgentOutput(response=response.message, tool_calls=calls or [], raw=raw, current_agent_name=self.name)

    async def handle_tool_call_results(self, ctx: Context, results: list[ToolCallResult], memory: BaseMemory) -> None:
        """Add the tools' results to the run's turn."""
        run = await open_run_of(ctx)
        context = run.context
        context.add_messages([result_message(result.tool_id, result.tool_output) for result in results])
        run.early_results.clear()
        direct = next((result for result in results if result.return_direct and not result.tool_output.is_error), None)
        if direct and direct.tool_name != "handoff":
            context.add_message("assistant", direct.tool_output.content)

    async def finalize(self, ctx: Context, output: AgentOutput, memory: BaseMemory) -> AgentOutput:
        """Store the run, and return its output."""
        await finish_run(ctx)
        return output

    # The steps of a run on its own. Stock ones store the question at once, and ask the memory for history to send.

    @step
    async def init_run(self, ctx: Context, ev: AgentWorkflowStartEvent) -> AgentInput:
        """Open the run's turn, and put the question in it."""
        given = ev.get("memory")
        if isinstance(given, MosaicMemory):
            given._check_holds(self._settings.context)
        if not await ctx.store.get("memory", default=None):
            await ctx.store.set("memory", given or memory_for_run(self._settings.context))
        memory = await ctx.store.get("memory")
        if isinstance(given, MosaicMemory):
            given._check_given_for(memory)
        await ctx.store.set(RUN_KEY, None)
        if not isinstance(memory, MosaicMemory):
            started: AgentInput = await super().init_run(ctx, ev)
            return started
        await self._init_context(ctx, ev)
        run = await Run(advance=True).open(memory)
        history = [] if ev.get("has_empty_history") else ev.get("chat_history")
        await self._begin(ctx, run, _add_question(run, ev.get("user_msg"), history))
        await ctx.store.set("user_msg_str", run.question)
        return AgentInput(input=[ChatMessage(run.question)], current_agent_name=self.name)

    @step
    async def run_agent_step(self, ctx: Context, ev: AgentSetup) -> AgentOutput:
        """The stock step. It looks for tools before `take_step`, and a `tool_retriever` may fail."""
        async with keeping_steps(ctx, keep_stopped=self.keep_stopped):
            output: AgentOutput = await super().run_agent_step(ctx, ev)
        return output

    @step
    async def parse_agent_output(self, ctx: Context, ev: AgentOutput) -> StopEvent | AgentInput | ToolCall | None:
        """The stock step, kept from writing to the memory."""
        event: StopEvent | AgentInput | ToolCall | None = await super().parse_agent_output(
            await self._for_stock_step(ctx), ev
        )
        return event

    @step
    async def aggregate_tool_results(self, ctx: Context, ev: ToolCallResult) -> AgentInput | StopEvent | None:
        """The stock step, kept from compiling a history that would not be sent."""
        event: AgentInput | StopEvent | None = await super().aggregate_tool_results(await self._for_stock_step(ctx), ev)
        return event

    async def _get_llm_response(
        self, ctx: Context, llm_input: list[ChatMessage], llm: LLM | None = None
    ) -> ChatResponse:
        """The last call of a run that is out of steps. Its input ends in the instruction to answer now."""
        run = await self._run_for_step(ctx, await ctx.store.get("memory"))
        stock = super()._get_llm_response

        def send() -> Awaitable[ChatResponse]:
            model, messages = call.request_to(self.llm)
            return stock(ctx, messages, model)

        async with keeping_steps(ctx, keep_stopped=self.keep_stopped):
            call = await self._fitted(run, after=from_llama_index(llm_input[-1:]))
            response = await call.send(send)
        run.context.add_messages([call.to_store(reply_of(response.message))])
        await finish_run(ctx)
        return response

    async def _for_stock_step(self, ctx: Context) -> Any:
        """The context for a stock step, whose history is used only for structured output: `take_step` has its own."""
        run = await run_of(ctx)
        memory = await ctx.store.get("memory")

        async def history(input: str | None = None) -> list[ChatMessage]:
            if run is None or not (run.is_committed or isinstance(memory, MosaicMemory)):  # for its system text
                return list(await memory.aget(input))
            if run.is_committed and (self.output_cls or self.structured_output_fn):
                return await self._history_to_structure(run)
            return [ChatMessage(run.question)]

        return with_memory_replaced(ctx, history)

    async def _history_to_structure(self, run: Run) -> list[ChatMessage]:
        """The finished run, as much of it as fits the request for structured output."""
        lens, options = run.memory._settings_for(self.llm, self._settings)
        options = replace(counted_as_text(options, _AS_XML), summarizer=None)
        if options.embedder is not None:
            options = replace(options, embed=None)
        frame = Frame(held_back=2 * tokens_of(self.system_prompt or "", options))  # it is sent, and quoted too
        call = await ModelCall(run.context, lens, options, frame=frame).fit(
            awaiting, Model(response_format=self.output_cls)
        )
        return all_to_send(call.prompt.messages)

    # The run

    async def _run_for_step(self, ctx: Any, memory: BaseMemory) -> Run:
        """The open run. Where the workflow has stored the question itself, the run starts with its first step."""
        run: Run | None = await ctx.store.get(RUN_KEY, default=None)
        number = await ctx.store.get("num_iterations", default=0)
        asked = await ctx.store.get("user_msg_str", default="")
        if run is None or run.is_ending or (run.step, run.question) != (number, asked):  # it may have failed
            run = await Run(advance=False).open(await as_mosaic_memory(ctx, memory, self._settings.context))
            run.step = number
            await self._begin(ctx, run, asked)
        return await open_run_of(ctx)

    async def _begin(self, ctx: Any, run: Run, question: str) -> None:
        """Make a run the workflow's open one, with the workflow's state worded into its question."""
        run.question = question
        state = await ctx.store.get("state", default=None)
        asked = open_question(run.context)
        if state and asked:
            lens, _ = run.memory._settings_for(self.llm, self._settings)
            run.worded = as_template(self.state_prompt).format(state=state, msg=lens.messages.clip(asked).content)
        await ctx.store.set(RUN_KEY, run)

    def _finder(self, tools: Sequence[AsyncBaseTool]) -> AsyncBaseTool:
        """`find_tools` over these tools, for the workflow to run. A step that offers it sends a fuller description."""

        def run(arguments: Mapping[str, Any]) -> str:
            schemas = [schema_of(tool.metadata) for tool in tools]
            return find_tools(schemas, arguments, by_meaning=self._settings.options.embed is not False)

        return finder_tool(finder_schema({}, ""), run)

    def _history_in_run(self) -> HistoryTools:
        run = calling_run()
        lens, options = run.memory._settings_for(self.llm, self._settings)
        return HistoryTools(
            run.context,
            lens,
            limit=options.usable,
            recall=options.recall,
            embed=options.embed,
            timezone=options.timezone,
        )

    async def _fitted(
        self,
        run: Run,
        *,
        before: Sequence[Message] = (),
        after: Sequence[Message] = (),
        tools: Sequence[Any] = (),
        history_tools: bool = False,
    ) -> _Step:
        """Fit a step's request, with the messages that go `before` and `after` the chat."""
        lens, options = run.memory._settings_for(self.llm, self._settings)
        asked = open_question(run.context)
        worded = with_text(asked, run.worded) if asked and run.worded else None
        system = None if before else self.system_prompt  # the workflow has put it first in `before`
        blocks = run.memory._binding.blocks
        if run.remembered is None:
            run.remembered = await blocks.fill(awaiting, run.context, lens, None)
        given = run.recent.system if run.system is None else run.system
        frame = Frame([*before, *given, *run.remembered], worded, after, replaces_system=bool(given))
        call = _Step(run.context, lens, options, system=system, frame=frame)
        call.history_tools = history_tools
        forced = [self.initial_tool_choice, "handoff"]  # a workflow adds the second, to pass on to another agent
        run.recent.note_request(await call.fit(awaiting, model_of(self.llm, tools)._replace(tool_choice=forced)))
        await blocks.flush(awaiting, run.context, call, lens)
        return call

    async def _send(
        self, ctx: AgentContext, run: Run, call: LlamaIndexCall, tools: Sequence[AsyncBaseTool]
    ) -> ChatResponse:
        llm, messages = call.request_to(self.llm)
        ctx.write_event_to_stream(AgentInput(input=list(messages), current_agent_name=self.name))
        agent = self if llm is self.llm else self.model_copy(update={"llm": llm})

        def note_text(event: object) -> None:
            if isinstance(event, AgentStream):
                run.reply_so_far += event.delta

        return await agent_response(agent, ctx, messages, tools, note_text)


async def _is_out_of_steps(ctx: AgentContext, run: Run) -> bool:
    """Whether the workflow will drop this step's reply, and end without coming back to the run."""
    if run.step < await ctx.store.get("max_iterations", default=math.inf):
        return False
    return not run.begins_turn or await ctx.store.get("early_stopping_method", default=None) != "generate"


def _add_question(run: Run, message: str | ChatMessage | None, history: list[ChatMessage] | None) -> str:
    """Put the caller's history and message into the run's chat, and return the text of the question."""
    given = None if history is None else from_llama_index(history)
    if given is not None:
        run.system = run.recent.take_history(run.context, given)
    if message:
        add_in_turns(run.context, [as_question(message)])
    asked = open_question(run.context) if message or given else None
    if asked is None:
        raise InputError("There is no question to answer. Pass user_msg=, or a chat_history= that ends in one.")
    return asked.content
