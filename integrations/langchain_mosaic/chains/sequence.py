"""`with_memory(...) | step`: the turn is stored once the later steps have succeeded, so that a retry stores it once."""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence
from langchain_core.runnables.base import coerce_to_runnable

from mosaic.adapters import Io, awaiting, blocking, finish


class _Waiting(NamedTuple):
    """The running sequence's first step, and the turns that it has left open for the sequence to commit."""

    first_step: object
    turns: list[Any]


_waiting: ContextVar[_Waiting | None] = ContextVar("mosaic_waiting", default=None)


class AtomicSequence(RunnableSequence[Any, Any]):
    """A sequence whose first step has the memory. A stream is stored when that step ends: no retry covers streams."""

    def __or__(self, other: Any) -> Any:
        return AtomicSequence(first=self.first, middle=self.steps[1:], last=coerce_to_runnable(other))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return finish(self._invoke(blocking, input, config, kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._invoke(awaiting, input, config, kwargs)

    # One input at a time, where a stock sequence would run each step for all the inputs.
    batch = Runnable.batch
    abatch = Runnable.abatch

    async def _invoke(self, io: Io, input: Any, config: RunnableConfig | None, keywords: dict[str, Any]) -> Any:
        turns: list[Any] = []
        token = _waiting.set(_Waiting(self.first, turns))
        try:
            output = await io(partial(super().invoke, **keywords), partial(super().ainvoke, **keywords), input, config)
            await commit_waiting(io)
            return output
        finally:
            _waiting.reset(token)
            for turn in turns:
                turn.close()


def waits_for_later_steps(step: object, turn: object) -> bool:
    """Hand a step's open turn to the sequence that the step begins, and say whether there is such a sequence."""
    waiting = _waiting.get()
    if waiting is None or waiting.first_step is not step:
        return False
    waiting.turns.append(turn)
    return True


async def commit_waiting(io: Io) -> None:
    """Commit the turns that have been handed to the running sequence."""
    waiting = _waiting.get()
    while waiting and waiting.turns:
        turn = waiting.turns.pop()
        await io(turn.commit, turn.acommit)
