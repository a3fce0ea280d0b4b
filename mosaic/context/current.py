"""Which turn a call is running in.

A context variable lists the turns that the caller is inside. That is not always enough: a generator that holds a turn
leaves it behind for whoever runs next on its thread, and a task keeps the list that it was started with. So a turn
counts only while it is open and no other chat's turn could be meant.
"""

from __future__ import annotations

import inspect
import itertools
import sys
import threading
import traceback
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager, suppress
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast

from mosaic.errors import TransactionError

if TYPE_CHECKING:
    from mosaic.context.manager import ContextManager

T = TypeVar("T")
_EXHAUSTED = object()

HOW_TO_NAME_A_CHAT = (
    "Name the chat: make the call with ctx.run(function, ...) on its turn's context, or give the component "
    "a store and a session_id, or context=."
)


class OwnChat:
    """The identity of the private chat of a component that names none. No other component could mean that chat."""


class ThreadAndTask(NamedTuple):
    """Which thread, and which asyncio task on it, is running."""

    thread: int
    task: int  # 0 outside any task


class Scope(NamedTuple):
    """A turn that the caller is inside."""

    context: Callable[[], ContextManager | None]
    """A weak reference, since dropping a turn abandons it."""
    serial: int
    """When it was entered, by the clock of `now`."""
    opened_by: ThreadAndTask | None = None
    """The thread and task of a user's `store.turn`. Other scopes cover one call, and so are certain."""
    is_current: bool = True
    """False for a turn that is driven by hand, which can only make others ambiguous."""
    generator: FrameType | None = None
    """The frame of the generator that holds the turn, if one does."""

    def open_context(self) -> ContextManager | None:
        """The turn's context, or `None` if the turn has ended or was abandoned."""
        context = self.context()
        if context is None or context._ended:
            return None
        return context

    @property
    def is_here(self) -> bool:
        """Whether this can be the caller's turn. A paused generator's cannot while other turns are open."""
        if self.generator is None or self.opened_by is None:
            return self.is_current
        if self.generator.f_code.co_flags & inspect.CO_ASYNC_GENERATOR:
            is_same_runner = self.opened_by == _runner()
        else:
            is_same_runner = self.opened_by.thread == _runner().thread
        if not is_same_runner:  # the caller inherited the scope, so its stack says nothing of the generator
            return True
        if set(_open_turns()) <= {self.serial}:
            return True
        return any(frame is self.generator for frame, _ in traceback.walk_stack(inspect.currentframe()))


class _Process:
    """The turns of all threads and tasks, for a caller that sees none."""

    clock = itertools.count(1)
    turns: ClassVar[weakref.WeakValueDictionary[int, ContextManager]] = weakref.WeakValueDictionary()
    last_opened_by_user = 0


_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("mosaic_scopes", default=())


def current_context() -> ContextManager:
    """The context of the turn that this step, tool or engine is running in.

    Raises:
        TransactionError: No turn is running here, or it is not certain which chat's turn is meant. Name the chat with
            `ContextManager.run`.
    """
    context = running_context()
    if context is None:
        raise TransactionError(
            "No turn is running here. Call current_context() inside `with store.turn(chat_id)`, or in a step or tool "
            "of a chain, agent or engine that uses Mosaic. In a new thread or a generator, use ctx.run(function, ...)."
        )
    return context


def running_context() -> ContextManager | None:
    """The context of the turn that the caller is running in, or `None` outside any turn.

    Raises:
        TransactionError: Turns of two chats could be meant, or the turn in which this task or thread began has ended.
    """
    scopes = _scopes.get()
    for depth, scope in enumerate(reversed(scopes), 1):
        context = scope.open_context()
        if context and scope.is_here:
            _refuse_rivals(scope, context, scopes, len(scopes) - depth)
            return context
        if context is None and scope.is_current and scope.opened_by != _runner():
            raise TransactionError(f"The turn in which this task or thread began has ended. {HOW_TO_NAME_A_CHAT}")
    return None


def enclosing_contexts() -> Iterator[ContextManager]:
    """The open turns that the caller is inside, innermost first, for a component that knows its own chat."""
    return filter(None, (scope.open_context() for scope in reversed(_scopes.get()) if scope.is_here))


def enter(
    context: ContextManager, *, by_user: bool = False, is_current: bool = True, holder: FrameType | None = None
) -> Scope:
    """Make a turn the caller's, until `leave` or the end of its `contextvars.Context`.

    Args:
        context: The turn's context.
        by_user: Whether the application opened the turn itself, with `store.turn`.
        is_current: False for a turn that is driven by hand, which `current_context` never returns.
        holder: The frame whose `with` block holds the turn.
    """
    opened_by = _runner() if by_user else None
    scope = Scope(weakref.ref(context), now(), opened_by, is_current, _generator_frame(holder))
    # An ended turn stays listed until another becomes current, so that a task which outlives it gets an error.
    kept = [old for old in _scopes.get() if old.open_context() or (old.is_current and not is_current)]
    _scopes.set((*kept, scope))
    is_working_copy = context._state.changes is not None
    if is_working_copy and not isinstance(context._chat, OwnChat):
        _Process.turns[scope.serial] = context
        if by_user:
            _Process.last_opened_by_user = scope.serial
    return scope


def _generator_frame(frame: FrameType | None) -> FrameType | None:
    """The frame if it is a generator's, unless the generator is only a `contextlib` context manager."""
    if frame is None or not frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        return None
    if frame.f_back and frame.f_back.f_globals.get("__name__") == "contextlib":
        return None
    return frame


def leave(scope: Scope) -> None:
    """Undo `enter`. Generators leave in any order, and even in another task than the one that entered."""
    _scopes.set(tuple(other for other in _scopes.get() if other is not scope))
    _Process.turns.pop(scope.serial, None)


@contextmanager
def running(context: ContextManager) -> Iterator[ContextManager]:
    """A `with` block in which a context is the current one.

    Do not `yield` inside the block, since the context would leak to the generator's consumer.

    Args:
        context: What `current_context` and `running_context` return inside the block.
    """
    token = _scopes.set(_scopes.get())
    scope = enter(context)
    try:
        yield context
    finally:
        _Process.turns.pop(scope.serial, None)
        _scopes.reset(token)


def run_in(context: ContextManager, function: Callable[[], T]) -> T:
    """Call `function` with `context` current, and keep it so in each step of a coroutine or generator that it gives."""
    with running(context):
        result: Any = function()
        scopes = _scopes.get()

    @contextmanager
    def resumed() -> Iterator[None]:
        """The call's own scopes, with any turn that it has opened, and which its consumer must not see."""
        nonlocal scopes
        token = _scopes.set(scopes)
        try:
            yield
        finally:
            scopes = _scopes.get()
            _scopes.reset(token)

    # Scopes refer to the context weakly, so the `_alive` arguments keep it for as long as the steps can run.
    async def awaited(awaitable: Awaitable[Any], _alive: object = context) -> Any:
        with resumed():
            return await awaitable

    def steps(_alive: object = context) -> Iterator[Any]:
        with closing(result):
            while True:
                with resumed():
                    item = next(result, _EXHAUSTED)
                if item is _EXHAUSTED:
                    return
                yield item

    async def async_steps() -> AsyncIterator[Any]:
        async with aclosing(result):
            while (item := await awaited(anext(result, _EXHAUSTED))) is not _EXHAUSTED:
                yield item

    if inspect.iscoroutine(result):
        return cast(T, awaited(result))
    if inspect.isasyncgen(result):
        return cast(T, async_steps())
    if inspect.isgenerator(result):
        return cast(T, steps())
    return cast(T, result)


def now() -> int:
    """A number that is greater at every call, by which turns are ordered across threads."""
    return next(_Process.clock)


def may_have_lost_a_turn(since: int, *, ended_too: bool) -> bool:
    """Whether a call that sees no current turn may belong to one all the same.

    Args:
        since: A value of `now`. Other threads' turns count only if they were opened later.
        ended_too: Whether a turn that the application opened counts even if it has ended.
    """
    if any(scope.open_context() for scope in _scopes.get()) or any(serial > since for serial in _open_turns()):
        return True
    return ended_too and _Process.last_opened_by_user > since


def is_users_turn(context: ContextManager) -> bool:
    """Whether the caller is inside a `store.turn` that the application opened on this context."""
    return any(scope.opened_by and scope.context() is context for scope in _scopes.get())


def _open_turns() -> list[int]:
    """The serial numbers of the open turns of all threads."""
    references: Any = _Process.turns.valuerefs()  # a copy, so other threads may open turns meanwhile
    serials = []
    for reference in references:
        context = reference()
        if context and not context._ended:
            serials.append(reference.key)
    return serials


def _runner() -> ThreadAndTask:
    with suppress(KeyError, RuntimeError):  # asyncio is not loaded, or not running
        return ThreadAndTask(threading.get_ident(), id(sys.modules["asyncio"].current_task()))
    return ThreadAndTask(threading.get_ident(), 0)


def _refuse_rivals(scope: Scope, context: ContextManager, scopes: Sequence[Scope], place: int) -> None:
    """Raise if another chat's turn could be meant as well as `scope`, which is `scopes[place]`.

    Turns that one thread or task opened may be held by generators that alternate, and any of them could be running.
    """
    for index in reversed(range(len(scopes))):
        other = scopes[index]
        if other.opened_by is None:
            return
        if index <= place and other.opened_by != scope.opened_by:
            continue  # an outer turn, inherited from another thread or task
        rival = other.open_context()
        if rival and rival._chat != context._chat:
            raise TransactionError(f"Turns of two chats are open on this thread. {HOW_TO_NAME_A_CHAT}")
