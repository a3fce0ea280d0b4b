"""`ContextManager`: the one mutable object, a facade over a chat's immutable state."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, Unpack

from mosaic.basics.caching import BoundedCache
from mosaic.basics.drawing import Drawable
from mosaic.chat.changes import (
    AddKnowledge,
    DropKnowledge,
    NextTurn,
    Restore,
)
from mosaic.chat.state import ChatState
from mosaic.context.current import run_in
from mosaic.context.inspection import Inspection, SlotGroups, group_slots, inspect_state
from mosaic.context.messages import MessageMethods
from mosaic.context.requests import RequestMethods
from mosaic.context.slot_access import ScopedContext, SlotAccess, Transaction
from mosaic.context.state_holder import StateHolder
from mosaic.errors import InputError, SlotValueError, SnapshotError, TransactionError
from mosaic.lenses import LensLike
from mosaic.values import checks
from mosaic.values.knowledge import ChunkLike, KnowledgeChunk, KnowledgeFilter, chunks_from
from mosaic.values.slots import Slot, SlotKeywords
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


class _CachedView(NamedTuple):
    lens: LensLike  # held so that its id, which is the cache's key, is not given to another object
    view: View


class ContextManager(MessageMethods, RequestMethods, SlotAccess, Drawable):
    """One chat's messages, slots and knowledge. It is safe to share between threads.

    Add to it as the chat goes on, and call `compile` to get the request for the next model call. It lives in memory;
    to keep chats, use a `Store`.

    Args:
        max_messages: Delete the oldest messages beyond this many. Leading system messages, pinned messages and the
            current turn are spared. 0 keeps all.
        logger: Where to warn that a view read a slot which its lens does not select: any object with a `warning` or
            `warn` method. The default is the `mosaic.lens` logger.

    Raises:
        InputError: `max_messages` is not a whole number, or `logger` cannot warn.
    """

    def __init__(self, *, max_messages: int = 0, logger: Any = None) -> None:
        if logger is None:
            logger = _lens_logger
        warn = getattr(logger, "warning", None) or getattr(logger, "warn", None)
        if not callable(warn):
            raise InputError(f"logger needs a warning method, as logging.Logger has. Got {checks.brief(logger)}.")
        self._start(ChatState.empty(), checks.whole_number("max_messages", max_messages), warn)

    def _start(self, state: ChatState, max_messages: int = 0, warn: Callable[[str], object] | None = None) -> None:
        """Set every field. `context_from` calls this without `__init__`, to begin from an existing state."""
        StateHolder.__init__(self, state, max_messages)
        self._warn = warn or _lens_logger.warning
        self._committed: ChatState | None = None  # the state before the open transaction
        self._transaction: Transaction | None = None
        self._chat: Hashable = object()  # the same for all working copies of one chat
        self._parent: ContextManager | None = None  # the context that this working copy commits to
        self._after_last_turn: ChatState | None = None

    @property
    def user(self) -> str | None:
        """The user whom the chat belongs to in a store, or `None` if it has no user."""
        return self._state.user or None

    # Slots

    def define_slot(self, name: str, type: TypeForm[T] = Any, **options: Unpack[SlotKeywords[T]]) -> Slot[T]:
        """Make a `Slot`, and declare it in this context. It has no value until one is set.

        Args:
            name: The slot's name, which is also what a prompt calls it.
            type: The type of its values: anything that pydantic validates.
            **options: `lifecycle`, `persistence`, `scope`, `owner`, `serialize` and `deserialize`, as for `Slot`.

        Returns:
            The slot, to pass to `get`, `set` and lenses.

        Raises:
            InputError: An argument is not usable, or this context has a different slot of the same name.
        """
        slot = Slot(name, type, **options)
        self._declare(slot)
        return slot

    def as_(self, writer: str) -> ScopedContext:
        """Read and write slots under a name, with each slot's `owner` enforced.

        Args:
            writer: The part of your program that is writing, such as "router". It is recorded with each write.

        Returns:
            A handle with `get`, `peek`, `has`, `set`, `update` and `clear`. Its `set`, `update` and `clear` raise
            `OwnershipError` for a slot that has owners and does not list `writer` among them.
        """
        return ScopedContext(self, checks.name("A writer's name", writer))

    def slots_by_persistence(self) -> SlotGroups:
        """The values of all slots that are set, as `.static`, `.transient` and `.internal`: each a dict by name."""
        return group_slots(self._state, self._declared)

    # Knowledge

    def add_knowledge(self, source: str, chunks: Iterable[ChunkLike], *, replace: bool = False) -> None:
        """Add retrieved chunks. They last until `next_turn`.

        Args:
            source: The name to add them under, such as "faq". Lenses and `get_knowledge` can select by it.
            chunks: `KnowledgeChunk` objects, dicts with the same fields, or plain strings.
            replace: Whether to drop the chunks that `source` already has.

        Raises:
            InputError: The source is blank, or a chunk is faulty. Nothing is added or dropped.
        """
        addition = AddKnowledge(chunks_from(source, chunks))
        if replace:
            self._apply(DropKnowledge(source), addition)
        else:
            self._apply(addition)

    def get_knowledge(
        self,
        *,
        sources: str | Iterable[str] | None = None,
        min_score: float | None = None,
        where: Callable[[KnowledgeChunk], object] | None = None,
        top: float | None = None,
    ) -> list[KnowledgeChunk]:
        """This turn's chunks, best first.

        Args:
            sources: Keep only the chunks that were added under this name, or one of these names.
            min_score: Keep only the chunks with at least this score. Those with no score are left out.
            where: Keep only the chunks for which this function returns a true value.
            top: Return at most this many, after filtering and sorting.

        Returns:
            The chunks by falling score. Ties keep their order, and chunks with no score come last.
        """
        return KnowledgeFilter.of(sources, min_score, where, top).by_score(self._state.chunks)

    # Turns and transactions

    @property
    def turn_count(self) -> int:
        """The current turn's number, from 0."""
        return self._state.turn

    @property
    def transaction(self) -> Transaction | None:
        """The transaction that `begin_turn` opened, or `None` if none is open."""
        return self._transaction

    def begin_turn(self) -> Transaction:
        """Open a transaction over messages, slots and knowledge. It covers the writes of every thread.

        This does not advance the turn counter: `next_turn` does.

        Returns:
            The transaction. Use it as a `with` block, which commits at its end and rolls back on an exception, or call
            its `commit` or `rollback`.

        Raises:
            TransactionError: A transaction is already open.
        """
        with self._lock:
            self._refuse_in_transaction("begin_turn")
            self._committed = self._state
            self._transaction = Transaction(self)
            return self._transaction

    def next_turn(self) -> None:
        """Advance the turn counter, and clear knowledge and turn-scoped slots. Stores and adapters do this for you.

        Raises:
            TransactionError: A transaction is open.
        """
        with self._lock:
            self._refuse_in_transaction("next_turn")
            self._apply(NextTurn())

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function with this context as its `current_context()`, on whatever thread.

        If the function returns a coroutine or a generator, the context is also current during each of its steps.

        Args:
            function: What to call, such as a chain's `invoke`.
            *args: Its positional arguments.
            **kwargs: Its keyword arguments.

        Returns:
            What the function returns.
        """
        return run_in(self, partial(function, *args, **kwargs))

    # Views

    def through(self, lens: LensLike) -> View:
        """Look at the chat through a lens, with no token limit.

        The view is the same object until the chat changes. If a `filter` depends on something else that has changed,
        define a new lens.

        Args:
            lens: A `Lens`, or a dict with the keys of `define_lens`.

        Returns:
            A `View` of the selected messages, slots and knowledge. The same lens object gives the same view until the
            context changes.
        """
        with self._lock:
            cached = self._views.get(id(lens))
            if cached and cached.view._state is self._state:
                return cached.view
            definition = self._declare_lens(lens)
            view = View(self._state, definition, self._declared, self._warn)
            self._views.put(id(lens), _CachedView(lens, view))
            return view

    @cached_property
    def _views(self) -> BoundedCache[int, _CachedView]:
        return BoundedCache(_MAX_CACHED_VIEWS)

    # Inspection and snapshots

    def inspect(self) -> Inspection:
        """The chat's counts and the state of every slot, internal ones included, for debugging. It consumes no slot."""
        with self._lock:
            return inspect_state(self._state, self._declared, self.depth())

    def snapshot(self) -> dict[str, Any]:
        """The whole chat as a JSON-ready dict, internal slots included, which `restore` takes back.

        Raises:
            TransactionError: A transaction is open.
        """
        from mosaic.chat.snapshot import dump_state

        with self._lock:
            self._refuse_in_transaction("snapshot")
            return dump_state(self._state)

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Replace the chat with a snapshot's. If any of the snapshot is faulty, nothing changes.

        In a snapshot that you have edited, a lens's `turns` does not select a message that has no `turn`. The summaries
        and vectors of a message that you changed or removed are dropped.

        Args:
            snapshot: A dict that `snapshot` returned, in this release or an earlier one.

        Raises:
            SnapshotError: The snapshot is corrupt, comes from a newer release, or has a value that does not suit a
                slot which this context has declared.
            TransactionError: A transaction is open.
        """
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
        slots = sum(1 for entry in state.slots.values() if entry.present)
        return f"<ContextManager turn {state.turn}: {inventory(len(state.messages), slots, len(state.knowledge))}>"

    def __deepcopy__(self, memo: object) -> ContextManager:
        return self._copy(self._state._replace(changes=None))

    @property
    def _context(self) -> ContextManager:  # type: ignore[override]
        return self

    def _copy(self, state: ChatState) -> ContextManager:
        """A context with this one's settings and declared slots. It costs the same for any length of chat."""
        copy = context_from(self._with_declarations(state))
        copy._max_messages = self._max_messages
        copy._warn = self._warn
        copy._store_link = self._store_link
        copy._declared = dict(self._declared)
        return copy

    def _end_transaction(self, *, keep: bool) -> None:
        if not keep and self._committed:
            self._roll_back(self._committed)
        self._committed = None
        self._transaction = None

    def _roll_back(self, state: ChatState) -> None:
        with self._lock:
            self._state = self._with_declarations(state)
            self._repeated_question = None

    def _refuse_in_transaction(self, call: str) -> None:
        if self._transaction:
            raise TransactionError(
                f"{call}() is not possible while a transaction is open. Commit or roll it back first."
            )


def context_from(state: ChatState) -> ContextManager:
    """A context with default settings that holds an existing state."""
    context = object.__new__(ContextManager)
    context._start(state)
    return context
