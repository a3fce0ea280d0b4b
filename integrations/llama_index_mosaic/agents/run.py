"""One run of an agent: a turn that stays open over many workflow steps, and its tools' place in that turn."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Self

from llama_index.core.agent.workflow import ToolCallResult
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import BaseMemory
from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata, ToolOutput, adapt_to_async_tool
from llama_index.core.workflow import Context
from pydantic import BaseModel

from llama_index_mosaic.memory.memory import MosaicMemory
from llama_index_mosaic.messages import from_llama, from_llama_index, to_llama_index
from mosaic import ContextManager, Message, TransactionError
from mosaic.adapters import Turn, running_context
from mosaic.turns.syncing import LastView, catch_up, synchronize
from mosaic.turns.working_copies import messages_added, parallel_step, resume_changes, saved_changes

RUN_KEY = "mosaic_run"
MIRROR_KEY = "mosaic_memory"
"""Beside a memory of another class, this one holds the slots and a copy of its messages."""

_CONTEXT_PARAMETER = "__mosaic_workflow_context"


_calling: ContextVar[Run] = ContextVar("mosaic_calling_run")


class Run:
    """An agent's open turn, in the workflow's store. One that fails is never committed, and the next one replaces it.

    A run that waits for a human may be saved with its `Context`. It is written as what it has staged, which is staged
    again in a new turn when it goes on.
    """

    context: ContextManager
    memory: MosaicMemory
    view: LastView
    _turn: Turn

    def __init__(self, *, advance: bool, staged: Sequence[Mapping[str, Any]] = ()) -> None:
        self.step = 0
        """The workflow's count of model calls, when this run's next one is due."""
        self.question = ""
        self.worded: str | None = None
        """The question with the workflow's state, if that has any."""
        self.remembered: list[Message] | None = None
        """The required text of the memory's blocks, which is read once."""
        self._advance = advance
        self._staged = staged
        self.is_open = False

    async def open(self, memory: MosaicMemory) -> Self:
        if not self.is_open:
            view, turn = memory._binding.recent.view, memory._binding.session.turn(advance=self._advance)
            context = await turn.aopen()
            if not self.is_open:  # parallel tools of a resumed run all come here
                resume_changes(context, self._staged)
                self.context, self.memory, self.view, self._turn, self.is_open = context, memory, view, turn, True
        return self

    @property
    def is_committed(self) -> bool:
        return self._turn.committed

    async def commit(self) -> None:
        await self._turn.acommit()

    # How a workflow copies and saves it

    @classmethod
    def class_name(cls) -> str:
        return "MosaicRun"

    def to_dict(self) -> dict[str, Any]:
        staged = saved_changes(self.context) if self.is_open else self._staged
        return {"advance": self._advance, "staged": staged, "at": [self.step, self.question, self.worded]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        run = cls(advance=data["advance"], staged=_upgraded(data["staged"]))
        run.step, run.question, run.worded = data["at"]
        return run

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _upgraded(staged: Any) -> Any:
    """A saved run's changes. Release 0.1.0 saved them by kind, or saved the whole chat."""
    if not isinstance(staged, Mapping):
        return staged or ()
    if "chat" in staged:
        return [{"restore": staged["chat"]}]
    writes = [(name, {**entry, "value": json.dumps(entry["value"])}) for name, entry in staged["writes"]]
    return [
        {"messages": staged["messages"]},
        *({"slot": name, "write": entry, "update": False} for name, entry in writes),
        *({"forget": chunk["source"]} for chunk in staged["knowledge"]),
        {"chunks": list(map(json.dumps, staged["knowledge"]))},
    ]


def memory_for_run(context: ContextManager | None) -> MosaicMemory:
    """The memory of a run that was given none: the running turn's chat, or else one that only this workflow has."""
    is_alone = context is None and running_context() is None
    return MosaicMemory(context=context, session_id=uuid.uuid4() if is_alone else None)


async def memory_of(ctx: Any) -> MosaicMemory | None:
    memory = await ctx.store.get("memory", default=None)
    return memory if isinstance(memory, MosaicMemory) else await ctx.store.get(MIRROR_KEY, default=None)


async def run_of(ctx: Any) -> Run | None:
    run: Run | None = await ctx.store.get(RUN_KEY, default=None)
    if run is None or run.is_open:
        return run
    memory = await memory_of(ctx)
    return await run.open(memory) if memory else None


async def open_run_of(ctx: Any) -> Run:
    run = await run_of(ctx)
    if run is None:
        raise TransactionError("This agent has no run open. A run begins with `agent.run` or `take_step`.")
    return run


async def finish_run(ctx: Any) -> None:
    run = await open_run_of(ctx)
    await run.commit()
    await ctx.store.set(RUN_KEY, None)
    if (mirror := await ctx.store.get(MIRROR_KEY, default=None)) and mirror._binding is run.memory._binding:
        await (await ctx.store.get("memory")).aput_messages(to_llama_index(messages_added(run.context)))


async def as_mosaic_memory(ctx: Any, memory: BaseMemory, context: ContextManager | None) -> MosaicMemory:
    """The memory itself or, for one of another class, its mirror, brought up to date."""
    if isinstance(memory, MosaicMemory):
        return memory
    mirror = await memory_of(ctx) or memory_for_run(context)
    await ctx.store.set(MIRROR_KEY, mirror)
    binding, messages = mirror._binding, from_llama_index(await memory.aget_all())
    is_private, view = binding.owns_chat and binding.session.running() is None, binding.recent.view
    async with binding.session.turn(advance=False) as copy:
        if is_private:  # nothing but the other memory can have written this chat
            synchronize(copy, messages, view)
        else:
            catch_up(copy, messages)
    return mirror


class ToolInRun(FunctionTool):
    """A tool whose `current_context()` is a step of the run's turn. One that fails writes nothing.

    `AgentWorkflow` calls tools itself, in tasks of their own, and hands its `Context` only to a `FunctionTool`.
    """

    requires_context = True
    ctx_param_name = _CONTEXT_PARAMETER

    def __init__(self, tool: BaseTool) -> None:
        self._tool = adapt_to_async_tool(tool)
        self._metadata = tool.metadata

    def call(self, *args: Any, **kwargs: Any) -> ToolOutput:
        return self._tool.call(*args, **kwargs)

    __call__ = call

    async def acall(self, *args: Any, **kwargs: Any) -> ToolOutput:
        tool = self._tool
        ctx: Context | None = kwargs.pop(_CONTEXT_PARAMETER, None)
        if ctx and isinstance(tool, FunctionTool) and tool.requires_context and tool.ctx_param_name:
            kwargs[tool.ctx_param_name] = ctx
        run = await run_of(ctx) if ctx else None
        if run is None:
            return await tool.acall(*args, **kwargs)
        token = _calling.set(run)
        try:
            with parallel_step(run.context):
                return await tool.acall(*args, **kwargs)
        finally:
            _calling.reset(token)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_tool"), name)


def calling_run() -> Run:
    """The run whose tool is being called."""
    if (run := _calling.get(None)) is None:
        raise TransactionError("This tool works only in a run of its agent.")
    return run


def in_run(tool: BaseTool) -> ToolInRun:
    return tool if isinstance(tool, ToolInRun) else ToolInRun(tool)


def result_message(result: ToolCallResult) -> Message:
    labels = {"tool_call_id": result.tool_id}
    return from_llama(ChatMessage(role="tool", blocks=result.tool_output.blocks, additional_kwargs=labels))


def schema_of(tool: ToolMetadata) -> dict[str, Any]:
    if type(tool) is not ToolMetadata:  # a subclass may make its schema another way
        return tool.to_openai_tool(skip_length_check=True)
    return _cached_schema(tool.name, tool.description, tool.fn_schema)


@lru_cache(maxsize=256)
def _cached_schema(name: str | None, description: str, arguments: type[BaseModel] | None) -> dict[str, Any]:
    return ToolMetadata(description, name, arguments).to_openai_tool(skip_length_check=True)
