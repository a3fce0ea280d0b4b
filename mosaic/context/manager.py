"""`ContextManager`: the one mutable object, a facade over a chat's immutable state."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack

from mosaic.basics.caching import BoundedCache, Guarded
from mosaic.basics.drawing import Drawable
from mosaic.basics.flows import Io, awaiting, blocking, finish
from mosaic.chat.changes import (
    AddKnowledge,
    Append,
    Change,
    DeclareSlot,
    DropKnowledge,
    Erase,
    NextTurn,
    Pin,
    Restore,
    apply_changes,
)
from mosaic.chat.state import ChatState
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.reporting.report import Report
from mosaic.compiler.request import OptionKeywords, Options, Request
from mosaic.context.current import run_in
from mosaic.context.inspection import Inspection, MessageQueries, SlotGroups, group_slots, inspect_state
from mosaic.context.slot_access import ScopedContext, SlotAccess, Transaction
from mosaic.errors import InputError, SlotValueError, SnapshotError, TransactionError
from mosaic.lenses import Lens, LensLike, as_lens
from mosaic.values import checks
from mosaic.values.knowledge import ChunkLike, KnowledgeChunk, KnowledgeFilter, chunks_from
from mosaic.values.messages import Content, Message, Role, ToolCall
from mosaic.values.openai_format import SupportsModelDump, from_openai
from mosaic.values.slots import Slot, SlotKeywords, checked_slot
from mosaic.values.text import inventory
from mosaic.views import View, read_slot

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
P = ParamSpec("P")
_MAX_CACHED_VIEWS = 64

# Silent unless the application sets up logging.
_lens_logger = logging.getLogger("mosaic.lens")
_lens_logger.addHandler(logging.NullHandler())


class CompileKeywords(OptionKeywords, total=False):
    system: str | None
    question: Message | Content | None
    tools: Sequence[Mapping[str, Any]] | None
    response_format: Any


class ContextManager(MessageQueries, SlotAccess, Guarded, Drawable):
    """One chat's messages, slots and knowledge. It is safe to share between threads.

    `max_messages` keeps only that many of the newest messages; 0 keeps all. `logger` is any object with a `warning`
    or `warn` method.
    """

    def __init__(self, *, max_messages: int = 0, logger: Any = None) -> None:
        logger = _lens_logger if logger is None else logger
        warn = getattr(logger, "warning", None) or getattr(logger, "warn", None)
        if not callable(warn):
            raise InputError(f"logger needs a warning method, as logging.Logger has. Got {checks.brief(logger)}.")
        self._start(ChatState.empty(), checks.whole_number("max_messages", max_messages), warn)

    def _start(self, state: ChatState, max_messages: int = 0, warn: Callable[[str], object] | None = None) -> None:
        Guarded.__init__(self)
        self._state, self._max_messages, self._warn = state, max_messages, warn or _lens_logger.warning
        self._declared: dict[str, Slot[Any]] = {}
        self._committed: ChatState | None = None
        self._transaction: Transaction | None = None
        self._ended = False
        self._chat: Hashable = object()  # the same for all working copies of one chat
        self._parent: ContextManager | None = None  # the context that this working copy commits to
        self._after_last_turn: ChatState | None = None

    # Messages

    def add_message(
        self,
        role: Role,
        content: Content = "",
        *,
        tags: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        tool_calls: Iterable[ToolCall] = (),
        tool_call_id: str | None = None,
        name: str | None = None,
        id: str | None = None,
        timestamp: datetime | None = None,
        pinned: bool = False,
    ) -> Message:
        """Store a message in the current turn, and return it."""
        message = Message(
            role,
            content,
            tags=tags,
            metadata=metadata,
            tool_calls=tool_calls,
            tool_call_id=tool_call_id,
            name=name,
            id=id,
            timestamp=timestamp,
            pinned=pinned,
        )
        history = self._apply(Append([message], self._max_messages)).messages
        return history[history.end - 1]

    def add_messages(self, messages: Iterable[Message | Mapping[str, Any] | SupportsModelDump]) -> None:
        """Store `Message` objects or OpenAI-style dicts: all of them, or none if one is faulty."""
        self._apply(Append(from_openai(messages), self._max_messages))

    def pin(self, message_id: str) -> None:
        """Make a message a required part of every request whose lens's `filter` accepts it."""
        self._message(message_id)
        self._apply(Pin(message_id, pinned=True))

    def unpin(self, message_id: str) -> None:
        self._message(message_id)
        self._apply(Pin(message_id, pinned=False))

    def edit_message(self, message_id: str, content: Content) -> None:
        """Give a message other content. Its id, time and place stay, and all that was made from the old text goes."""
        message = self._message(message_id)
        self._apply(Erase(message_id, (edited := message.replace(content=content)).blocks or edited.content))

    def remove_message(self, message_id: str) -> None:
        """Delete a message, and all that was made from it."""
        self._message(message_id)
        self._apply(Erase(message_id))

    @property
    def user(self) -> str | None:
        """Whom the chat belongs to, in a store."""
        return self._state.user or None

    # Slots

    def define_slot(self, name: str, type: TypeForm[T] = Any, **options: Unpack[SlotKeywords[T]]) -> Slot[T]:
        """Declare a `Slot`. It has no value until one is set."""
        self._declare(slot := Slot(name, type, **options))
        return slot

    def as_(self, writer: str) -> ScopedContext:
        """A handle that writes as `writer`, and only to the slots that it may."""
        return ScopedContext(self, checks.name("A writer's name", writer))

    def slots_by_persistence(self) -> SlotGroups:
        return group_slots(self._state, self._declared)

    # Knowledge

    def add_knowledge(self, source: str, chunks: Iterable[ChunkLike], *, replace: bool = False) -> None:
        """Add chunks for this turn. With `replace`, they take the place of the source's earlier ones."""
        checked = chunks_from(source, chunks)
        self._apply(*([DropKnowledge(source)] if replace else []), AddKnowledge(checked))

    def get_knowledge(
        self,
        *,
        sources: str | Iterable[str] | None = None,
        min_score: float | None = None,
        where: Callable[[KnowledgeChunk], object] | None = None,
        top: float | None = None,
    ) -> list[KnowledgeChunk]:
        """This turn's chunks, filtered by `sources`, `min_score` and `where`, sorted by score, and cut to `top`."""
        return KnowledgeFilter.of(sources, min_score, where, top).by_score(self._state.chunks)

    # Turns and transactions

    @property
    def turn_count(self) -> int:
        """The current turn's number, from 0."""
        return self._state.turn

    @property
    def transaction(self) -> Transaction | None:
        """The open transaction, if any."""
        return self._transaction

    def begin_turn(self) -> Transaction:
        """Open a transaction over messages, slots and knowledge."""
        with self._lock:
            self._refuse_in_transaction("begin_turn")
            self._committed = self._state
            self._transaction = Transaction(self)
            return self._transaction

    def next_turn(self) -> None:
        """Advance the turn counter, and clear knowledge and turn-scoped slots."""
        with self._lock:
            self._refuse_in_transaction("next_turn")
            self._apply(NextTurn())

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make one call in this chat, whatever the thread: it sees this context as `current_context()`.

        If the call gives a coroutine or a generator, so does every step of that.
        """
        return run_in(self, partial(function, *args, **kwargs))

    # Requests

    def compile(
        self, lens: LensLike | None = None, *, limit: int | None = None, **keywords: Unpack[CompileKeywords]
    ) -> Prompt:
        """The request for one model call: what the lens selects, within `limit`. It calls no model and changes nothing.

        Raises `BudgetError` if the system text, tools, static slots and question alone do not fit.
        """
        return self._compile(self._request(lens, limit, keywords))

    def prepare(
        self, lens: LensLike | None = None, *, limit: int | None = None, **keywords: Unpack[CompileKeywords]
    ) -> None:
        """Call `embed` and `summarizer` as far as the same `compile` call needs them, and store what they give."""
        finish(self._prepare(blocking, self._request(lens, limit, keywords)))

    async def aprepare(
        self, lens: LensLike | None = None, *, limit: int | None = None, **keywords: Unpack[CompileKeywords]
    ) -> None:
        """It also counts and indexes a chat that is new to this process, in a thread, so that `compile` is quick."""
        request = self._request(lens, limit, keywords)
        await self._warm_up(awaiting, request.options.model, lambda: request)
        await self._prepare(awaiting, request)

    def record_usage(self, prompt: Prompt, input_tokens: int) -> None:
        """Correct this chat's estimates for the prompt's model, from the input tokens that its provider reported."""
        for learned in prompt._learned_from(self._state, checks.whole_number("input_tokens", input_tokens)):
            self._apply(learned)

    def past_report(self, turn: int | None = None) -> Report:
        """What the last request of a turn held, from the record in its reply. By default, that of the last reply."""
        from mosaic.compiler.reporting.record import past_report

        return past_report(self._state.messages, turn if turn is None else checks.whole_number("turn", turn))

    # Views

    def through(self, lens: LensLike) -> View:
        """What the lens selects. The same definition gives the same view until the context changes."""
        with self._lock:
            cached = self._views.get(id(lens))
            if cached and cached[1]._state is self._state:
                return cached[1]
            definition = self._declare_lens(lens)
            view = View(self._state, definition, self._declared, self._warn)
            self._views.put(id(lens), (lens, view))  # holding the lens keeps its id from being reused
            return view

    @cached_property
    def _views(self) -> BoundedCache[int, tuple[LensLike, View]]:
        return BoundedCache(_MAX_CACHED_VIEWS)

    # Inspection and snapshots

    def inspect(self) -> Inspection:
        with self._lock:
            return inspect_state(self._state, self._declared, self.depth())

    def snapshot(self) -> dict[str, Any]:
        """The whole chat as a JSON-ready dict."""
        from mosaic.chat.snapshot import dump_state

        with self._lock:
            self._refuse_in_transaction("snapshot")
            return dump_state(self._state)

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Replace the chat with a snapshot's. If any of it is faulty, nothing changes."""
        from mosaic.chat.snapshot import load_state

        with self._lock:
            self._refuse_in_transaction("restore")
            restored = self._with_declarations(load_state(snapshot)).keeping(self._max_messages)
            try:
                for name, slot in self._declared.items():
                    read_slot(restored, name, slot)
            except SlotValueError as error:
                raise SnapshotError(f"{error} Nothing was restored.") from error
            self._apply(Restore(restored, self._state.progress))

    def __repr__(self) -> str:
        state = self._state
        slots = sum(entry.present for entry in state.slots.values())
        return f"<ContextManager turn {state.turn}: {inventory(len(state.messages), slots, len(state.knowledge))}>"

    def __deepcopy__(self, memo: object) -> ContextManager:
        return self._copy(self._state._replace(changes=None))

    @property
    def _context(self) -> ContextManager:  # type: ignore[override]
        return self

    def _apply(self, *changes: Change) -> ChatState:
        return self._update(lambda state: apply_changes(state, changes))

    def _update(self, update: Callable[[ChatState], ChatState]) -> ChatState:
        with self._lock:
            if self._ended:
                raise TransactionError("This turn has ended, so the change would not be stored. Open a new turn.")
            self._state = update(self._state)
            return self._state

    def _message(self, message_id: str) -> Message:
        history = self._state.messages
        if (position := history.position_of(checks.text("A message's id", message_id))) is None:
            raise InputError(f"This chat has no message with the id {message_id!r}. Use the `id` of a stored message.")
        return history[position]

    def _end(self) -> ChatState:
        """The final state of a working copy. Later writes are refused, since nothing would store them."""
        with self._lock:
            self._ended = True
            return self._state

    def _copy(self, state: ChatState) -> ContextManager:
        """A context with this one's settings and declared slots. It costs the same for any length of chat."""
        copy = context_from(self._with_declarations(state))
        copy._max_messages, copy._warn, copy._declared = self._max_messages, self._warn, dict(self._declared)
        return copy

    def _request(self, lens: LensLike | None, limit: int | None, keywords: Mapping[str, Any]) -> Request:
        rest = dict(checks.known_keys("options", keywords, CompileKeywords.__annotations__))
        parts = {name: rest.pop(name) for name in ("system", "question", "tools", "response_format") if name in rest}
        return Request.of(self._declare_lens(lens), Options(limit, **rest), **parts)

    # The compiler and preparation are imported on first use, to keep `import mosaic` quick.

    def _compile(self, request: Request) -> Prompt:
        from mosaic.compiler.layout import compile_prompt

        return compile_prompt(self._state, request)

    async def _warm_up(self, io: Io, model: str | None, request: Callable[[], Request]) -> None:
        """Do in a thread what would stall the event loop: loading a vocabulary, and counting much that is new."""
        if io is awaiting:
            from mosaic.compiler.warming import warm_up

            await warm_up(self._state, model, request)

    async def _prepare(self, io: Io, request: Request) -> None:
        if request.options.calls_models:
            from mosaic.preparation.prepare import prepare

            await prepare(io, self._state, request, self._apply)

    def _end_transaction(self, *, keep: bool) -> None:
        if not keep and self._committed:
            self._roll_back(self._committed)
        self._committed = self._transaction = None

    def _roll_back(self, state: ChatState) -> None:
        with self._lock:
            self._state = self._with_declarations(state)

    def _refuse_in_transaction(self, call: str) -> None:
        if self._transaction:
            raise TransactionError(
                f"{call}() is not possible while a transaction is open. Commit or roll it back first."
            )

    def _declare(self, slot: Slot[Any]) -> None:
        if self._declared.get(checked_slot(slot).name) is slot:
            return
        with self._lock:
            if (known := self._declared.get(slot.name)) and repr(known) != repr(slot):
                raise InputError(f"Slot {slot.name!r} is already defined as {known}. Use that one, or another name.")
            self._declared[slot.name] = slot
            if slot.name in self._state.slots:
                self._state = self._with_declarations(self._state)

    def _declare_lens(self, lens: LensLike | None) -> Lens:
        definition = as_lens(lens)
        for slot in definition.slots.values():
            if isinstance(slot, Slot):
                self._declare(slot)
        return definition

    def _with_declarations(self, state: ChatState) -> ChatState:
        slots = self._declared.values()
        return apply_changes(state, [DeclareSlot(slot.name, slot.lifecycle, slot.persistence) for slot in slots])


def context_from(state: ChatState) -> ContextManager:
    context = object.__new__(ContextManager)
    context._start(state)
    return context
