"""`(step | with_memory(...) | step).with_retry()`: the turn is stored once the try has succeeded.

That sequence is LangChain's own, and tells its steps nothing. So a step looks at who asks for its methods, and has the
callbacks of the sequence's run end the turn.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from uuid import UUID
from weakref import WeakValueDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableBinding, RunnableConfig

from langchain_mosaic._compat import callers_frame, retried_sequence_runs
from mosaic.adapters import Io

_CALLS = frozenset({"invoke", "ainvoke", "batch", "abatch"})  # no retry covers streams


class _Try(BaseCallbackHandler):
    """One try of a sequence, with the turns that wait for its end. An async run calls it in a thread."""

    raise_error = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_agent = True

    def __init__(self, run_id: UUID) -> None:
        self._run_id = run_id
        self.turns: list[Any] = []

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        while run_id == self._run_id and self.turns:
            self.turns.pop().commit()

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        while run_id == self._run_id and self.turns:
            self.turns.pop().close()


_tries: WeakValueDictionary[UUID | None, _Try] = WeakValueDictionary()


class RetriedStep:
    """A step that notices when a retried sequence is about to call it, with later steps to follow."""

    if not TYPE_CHECKING:
        # Not in the methods themselves, which may start in another task or thread than the sequence's.
        def __getattribute__(self, name):
            if name in _CALLS:
                for run in retried_sequence_runs(callers_frame(), self):
                    _watch(run)
            return super().__getattribute__(name)


class ConfiguredStep(RetriedStep, RunnableBinding[Any, Any]):
    """`with_memory(...).with_config(...)`."""


def _watch(run: Any) -> None:
    if run.run_id not in _tries:
        _tries[run.run_id] = this_try = _Try(run.run_id)
        # New lists, since the runs of a batch may share theirs.
        run.handlers = [*run.handlers, this_try]
        run.inheritable_handlers = [*run.inheritable_handlers, this_try]


def try_of(config: RunnableConfig | None) -> _Try | None:
    """Return the try of the sequence that has called a step with this config, or None if no such sequence has."""
    return _tries.get(getattr((config or {}).get("callbacks"), "parent_run_id", None))


async def commit_earlier_steps(io: Io, config: RunnableConfig) -> None:
    """Commit the turns that wait for the end of a try which this call is a later part of."""
    for handler in getattr(config.get("callbacks"), "handlers", ()):
        while isinstance(handler, _Try) and handler.turns:
            turn = handler.turns.pop()
            await io(turn.commit, turn.acommit)
