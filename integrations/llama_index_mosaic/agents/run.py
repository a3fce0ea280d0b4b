"""One run of an agent: a turn that stays open over many workflow steps."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from llama_index.core.memory import BaseMemory

from llama_index_mosaic.conversion.messages import from_llama_index, to_llama_index
from llama_index_mosaic.memory.memory import MosaicMemory
from llama_index_mosaic.memory.recent import RecentCalls
from mosaic import ContextManager, InputError, Message, TransactionError
from mosaic.adapters import Turn, running_context
from mosaic.chat.merging import added_messages
from mosaic.chat.saved_changes import load_change
from mosaic.store.erasures import ErasureCounts, erasure_counts_of
from mosaic.turns.matching import find_match
from mosaic.turns.syncing import add_in_turns, reconcile, split_system
from mosaic.turns.working_copies import messages_added, resume_changes, saved_changes, state_of

RUN_KEY = "mosaic_run"
MIRROR_KEY = "mosaic_memory"
"""The key of the `MosaicMemory` that stands beside a memory of another class, with slots and a copy of its messages."""


class Run:
    """An agent's open turn, in the workflow's store.

    A run that waits for a human may be saved with its `Context`. It is written as what it has staged, which is staged
    again in a new turn when it goes on.
    """

    context: ContextManager
    memory: MosaicMemory
    recent: RecentCalls
    _turn: Turn

    def __init__(self, *, advance: bool, staged: Sequence[Mapping[str, Any]] = ()) -> None:
        self.step = 0
        """The workflow's count of model calls, when this run's next one is due."""
        self.question = ""
        self.worded: str | None = None
        """The question with the workflow's state, if that has any."""
        self.remembered: list[Message] | None = None
        """The required text of the memory's blocks, which is read once."""
        self.system: Sequence[Message] | None = None
        """The system text that came with the run's `chat_history`, if it was given one."""
        self.reply_so_far = ""
        """The text that the model has streamed in this step."""
        self.early_results: list[Message] = []
        """The results of this step's tools that have finished. The workflow hands them over only once all have."""
        self.is_ending = False
        """Whether the run is being stored, or has been."""
        self.begins_turn = advance
        """Whether the run adds its question itself. In an `AgentWorkflow`, that is stored before the run begins."""
        self._staged = staged
        self._erasures: ErasureCounts | None = None  # of its chat, when the run began
        self.is_open = False

    async def open(self, memory: MosaicMemory) -> Self:
        """Open the run's turn on a memory's chat, with any changes that were saved. An open run stays as it is.

        A saved run gets `ConflictError` if anything of its chat has been erased since it began, as an open one would.
        """
        if self.is_open:
            return self
        recent = memory._binding.recent
        turn = memory._binding.session.turn(advance=self.begins_turn)
        context = await turn.aopen()
        if not self.is_open:  # parallel tools of a resumed run all come here
            erasures = erasure_counts_of(context)
            erasures.refuse_if_any_erased_since(self._erasures or erasures)
            self._erasures = erasures
            _resume(context, self._staged)
            self.context = context
            self.memory = memory
            self.recent = recent
            self._turn = turn
            self.is_open = True
        return self

    @property
    def is_committed(self) -> bool:
        return self._turn.committed

    async def commit(self) -> None:
        self.is_ending = True
        await self._turn.acommit()

    # How a workflow copies and saves it

    @classmethod
    def class_name(cls) -> str:
        return "MosaicRun"

    def to_dict(self) -> dict[str, Any]:
        staged = saved_changes(self.context) if self.is_open else self._staged
        system = None if self.system is None else [message.content for message in self.system]
        erasures = list(self._erasures or ())
        at = [self.step, self.question, self.worded]
        return {"advance": self.begins_turn, "staged": staged, "at": at, "system": system, "erasures": erasures}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        run = cls(advance=data["advance"], staged=_upgraded(data["staged"]))
        run.step, run.question, run.worded = data["at"]
        run._erasures = ErasureCounts(*data.get("erasures", ()))
        if data.get("system") is not None:
            run.system = [Message("system", text) for text in data["system"]]
        return run

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _resume(context: ContextManager, staged: Sequence[Mapping[str, Any]]) -> None:
    """Make a saved run's changes again. If the run failed after it was saved, its steps are in the chat already."""
    messages = added_messages([load_change(change) for change in staged if "messages" in change])
    stored_ids = {message.id for message in context.all_messages()} if messages else set()
    if not any(message.id in stored_ids for message in messages):
        resume_changes(context, staged)
    else:
        context.add_messages([message for message in messages if message.id not in stored_ids])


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
    _, messages = split_system(from_llama_index(await memory.aget_all()), is_input=False)
    is_private = binding.owns_chat and binding.session.running() is None
    async with binding.session.turn(advance=False) as copy:
        if is_private:  # nothing but the other memory can have written this chat
            reconcile(copy, messages, is_whole=True)
        else:
            add_in_turns(copy, _new_for(copy, messages))
    return mirror


def _new_for(chat: ContextManager, messages: Sequence[Message]) -> Sequence[Message]:
    """What a chat that others write too lacks of a memory's messages. If the two disagree, that is the open turn."""
    history = state_of(chat).messages
    with suppress(InputError):
        match = find_match(history, messages, is_input=True)
        if match.end == history.end:
            return messages[match.known :]
    asked = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    return messages[asked:]
