"""Running an agent's tools inside the turn of its run."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.tools import BaseTool, FunctionTool, ToolOutput, adapt_to_async_tool
from llama_index.core.workflow import Context

from llama_index_mosaic.agents.run import Run, run_of
from llama_index_mosaic.agents.unfinished import keeping_steps
from llama_index_mosaic.conversion.messages import from_llama
from mosaic import Message, TransactionError
from mosaic.turns.working_copies import parallel_step
from mosaic.values.messages import arguments_object

_CONTEXT_PARAMETER = "__mosaic_workflow_context"


_calling: ContextVar[Run] = ContextVar("mosaic_calling_run")


class ToolInRun(FunctionTool):
    """A tool whose `current_context()` is a step of the run's turn. One that fails writes nothing.

    `AgentWorkflow` calls tools itself, in tasks of their own, and hands its `Context` only to a `FunctionTool`.
    """

    requires_context = True
    ctx_param_name = _CONTEXT_PARAMETER

    def __init__(self, tool: BaseTool, keep_stopped: bool) -> None:
        self._keeps_stopped = keep_stopped
        self._tool = adapt_to_async_tool(tool)
        self._metadata = tool.metadata

    def call(self, *args: Any, **kwargs: Any) -> ToolOutput:
        return self._tool.call(*args, **kwargs)

    __call__ = call

    async def acall(self, *args: Any, **kwargs: Any) -> ToolOutput:
        tool = self._tool
        ctx: Context | None = kwargs.pop(_CONTEXT_PARAMETER, None)
        arguments = dict(kwargs)
        if ctx and isinstance(tool, FunctionTool) and tool.requires_context and tool.ctx_param_name:
            kwargs[tool.ctx_param_name] = ctx
        run = await run_of(ctx) if ctx else None
        if run is None:
            return await tool.acall(*args, **kwargs)
        token = _calling.set(run)
        try:
            # A tool's error does not fail the run: it goes to the model.
            async with keeping_steps(ctx, keep_stopped=self._keeps_stopped, on_error=False):
                with parallel_step(run.context):
                    output = await tool.acall(*args, **kwargs)
        finally:
            _calling.reset(token)
        _note_result(run, self.metadata.name, arguments, output)
        return output

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_tool"), name)


def calling_run() -> Run:
    """The run whose tool is being called."""
    run = _calling.get(None)
    if run is None:
        raise TransactionError("This tool works only in a run of its agent.")
    return run


def in_run(tool: BaseTool, keep_stopped: bool) -> ToolInRun:
    """The tool, wrapped so that it runs inside its agent's turn."""
    return tool if isinstance(tool, ToolInRun) else ToolInRun(tool, keep_stopped)


def result_message(call_id: str, output: ToolOutput) -> Message:
    """A tool's result as the message to store."""
    return from_llama(ChatMessage(role="tool", blocks=output.blocks, additional_kwargs={"tool_call_id": call_id}))


def _note_result(run: Run, name: str | None, arguments: dict[str, Any], output: ToolOutput) -> None:
    """Keep a result in case the run is stopped while other tools work. A tool is not told the id of its call."""
    answered = {result.tool_call_id for result in run.early_results}
    calls = [call for reply in run.context.recent(1) for call in reply.tool_calls if call.id not in answered]
    for call in calls:
        if call.name == name and arguments_object(call.arguments) == arguments:
            run.early_results.append(result_message(call.id, output))
            return
