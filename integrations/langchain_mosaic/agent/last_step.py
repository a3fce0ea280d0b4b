"""The step that a failed run has not stored. With no checkpointer, nothing else would keep it.

A step is stored before the next model call, once all middleware has seen it. LangChain tells no middleware that a run
has failed before then, so a callback follows the run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.types import Command

from langchain_mosaic._compat import has_hooks_before_model
from langchain_mosaic.checkpoint import LEDGER, merge_ledger
from mosaic import ConflictError

_UNCHECKED = "[The tool ran, but the run failed before its result could be stored.]"

State = Mapping[str, Any]


@dataclass
class _Step:
    """The tools of one reply that have finished."""

    number: int
    state: State
    """The agent's state before them."""
    store: Callable[[State], object]
    is_unchecked: bool
    """Whether middleware has yet to see the results, and might have redacted or refused them."""
    updates: list[State] = field(default_factory=list)

    def state_after(self) -> State:
        messages = list(self.state["messages"])
        ledger = self.state.get(LEDGER, {})
        for update in self.updates:
            results = [message for message in update.get("messages", ()) if isinstance(message, ToolMessage)]
            messages += map(_without_result, results) if self.is_unchecked else results
            ledger = merge_ledger(ledger, update.get(LEDGER, {}))
        return {**self.state, "messages": messages, LEDGER: ledger}


_by_tool_node: dict[UUID, _Step] = {}
_by_agent: dict[UUID | None, _Step] = {}


class _FailureTracker(BaseCallbackHandler):
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_agent = ignore_retry = ignore_custom_event = True

    @property
    def ignore_chain(self) -> bool:
        return not (_by_tool_node or _by_agent)

    @property
    def run_inline(self) -> bool:  # type: ignore[override]
        """False while it may have to store a step, so that an async run calls it in a thread."""
        return self.ignore_chain

    def on_chain_end(self, outputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **details: Any) -> None:
        _by_agent.pop(run_id, None)
        if step := _by_tool_node.get(run_id):
            known = _by_agent.setdefault(parent_run_id, step)  # each parallel tool is a node of its own
            if known.number != step.number:
                _by_agent[parent_run_id] = step
            _by_agent[parent_run_id].updates.extend(_updates_in(outputs))
            del _by_tool_node[run_id]

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        _by_tool_node.pop(run_id, None)
        if step := _by_agent.pop(run_id, None):
            with suppress(ConflictError):  # as when the chat has been erased; the run's own error is raised
                step.store(step.state_after())


@cache
def watch_failures() -> None:
    """Start following LangChain's runs, once for the process."""
    register_configure_hook(ContextVar("mosaic_failure_tracker", default=_FailureTracker()), inheritable=True)  # noqa: B039


def store_if_run_fails(state: State, store: Callable[[State], object]) -> None:
    """From inside a tool's node: if the run fails, have `store` called with the state after the step's tools."""
    config = ensure_config()
    callbacks: Any = config["callbacks"]
    if any(isinstance(handler, _FailureTracker) for handler in callbacks.handlers):
        run_context = copy_context()
        number = config["metadata"]["langgraph_step"]
        _by_tool_node[callbacks.parent_run_id] = _Step(
            number, state, lambda after: run_context.run(store, after), has_hooks_before_model()
        )


def _updates_in(output: Any) -> Iterator[State]:
    """Yield the updates of the state in what a tool's node has returned."""
    for part in output if isinstance(output, list) else [output]:
        update = part.update if isinstance(part, Command) else part
        if isinstance(update, Mapping):
            yield update


def _without_result(result: ToolMessage) -> ToolMessage:
    return ToolMessage(_UNCHECKED, tool_call_id=result.tool_call_id, name=result.name, status=result.status)
