"""One run of an agent: a turn that stays open over many workflow steps."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Self

from llama_index.core.memory import BaseMemory

from llama_index_mosaic.conversion.messages import from_llama_index, to_llama_index
from llama_index_mosaic.memory.memory import MosaicMemory
from mosaic import ContextManager, Message, TransactionError
from mosaic.adapters import Turn, running_context
from mosaic.turns.syncing import LastView, catch_up, synchronize
from mosaic.turns.working_copies import messages_added, resume_changes, saved_changes

RUN_KEY = "mosaic_run"
MIRROR_KEY = "mosaic_memory"
"""The key of the `MosaicMemory` that stands beside a memory of another class, with slots and a copy of its messages."""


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
        """Open the run's turn on a memory's chat, with any changes that were saved. An open run stays as it is."""
        if self.is_open:
            return self
        view = memory._binding.recent.view
        turn = memory._binding.session.turn(advance=self._advance)
        context = await turn.aopen()
        if not self.is_open:  # parallel tools of a resumed run all come here
            resume_changes(context, self._staged)
            self.context = context
            self.memory = memory
            self.view = view
            self._turn = turn
            self.is_open = True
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
    """The `MosaicMemory` of a workflow's context: its memory, or the mirror of that."""
    memory = await ctx.store.get("memory", default=None)
    if isinstance(memory, MosaicMemory):
        return memory
    mirror: MosaicMemory | None = await ctx.store.get(MIRROR_KEY, default=None)
    return mirror


async def run_of(ctx: Any) -> Run | None:
    """The run of a workflow's context, opened if it was saved, or `None` if there is none."""
    run: Run | None = await ctx.store.get(RUN_KEY, default=None)
    if run is None or run.is_open:
        return run
    memory = await memory_of(ctx)
    return await run.open(memory) if memory else None


async def open_run_of(ctx: Any) -> Run:
    """The run of a workflow's context, which must have one."""
    run = await run_of(ctx)
    if run is None:
        raise TransactionError("This agent has no run open. A run begins with `agent.run` or `take_step`.")
    return run


async def finish_run(ctx: Any) -> None:
    """Commit the run, and give its messages to the workflow's memory if that is of another class."""
    run = await open_run_of(ctx)
    await run.commit()
    await ctx.store.set(RUN_KEY, None)
    mirror = await ctx.store.get(MIRROR_KEY, default=None)
    if mirror and mirror._binding is run.memory._binding:
        memory = await ctx.store.get("memory")
        await memory.aput_messages(to_llama_index(messages_added(run.context)))


async def as_mosaic_memory(ctx: Any, memory: BaseMemory, context: ContextManager | None) -> MosaicMemory:
    """The memory itself or, for one of another class, its mirror, brought up to date."""
    if isinstance(memory, MosaicMemory):
        return memory
    mirror = await memory_of(ctx) or memory_for_run(context)
    await ctx.store.set(MIRROR_KEY, mirror)
    binding = mirror._binding
    messages = from_llama_index(await memory.aget_all())
    is_private = binding.owns_chat and binding.session.running() is None
    view = binding.recent.view
    async with binding.session.turn(advance=False) as copy:
        if is_private:  # nothing but the other memory can have written this chat
            synchronize(copy, messages, view)
        else:
            catch_up(copy, messages)
    return mirror
