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

HOW_TO_NAME_A_CHAT = (
    "Name the chat: make the call with ctx.run(function, ...) on its turn's context, or give the component "
    "a store and a session_id, or context=."
)


class OwnChat:
    """What marks the chat of a component that names none. No other component could mean it."""


class Scope(NamedTuple):
    """A turn that the caller is inside."""

    context: Callable[[], ContextManager | None]
    """A weak reference, since dropping a turn abandons it."""
    serial: int
    opened_by: tuple[int, int] | None = None
    """The thread and task of a user's `store.turn`. Other scopes cover one call, and so are certain."""
    is_current: bool = True
    """False for a turn that is driven by hand, which can only make others ambiguous."""
    generator: FrameType | None = None
    """The frame of the generator that holds the turn, if one does."""

    def open_context(self) -> ContextManager | None:
        context = self.context()
        return None if context is None or context._ended else context

    @property
    def is_here(self) -> bool:
        """Whether it can be the caller's turn. A generator's is not while others run in its place, with their own."""
        if self.generator is None or self.opened_by is None:
            return self.is_current
        size = 2 if self.generator.f_code.co_flags & inspect.CO_ASYNC_GENERATOR else 1
        if self.opened_by[:size] != _runner()[:size] or set(_open_turns()) <= {self.serial}:
            return True
        return any(frame is self.generator for frame, _ in traceback.walk_stack(inspect.currentframe()))


class _Process:
    """The turns of all threads and tasks, for a caller that sees none."""

    clock = itertools.count(1)
    turns: ClassVar[weakref.WeakValueDictionary[int, ContextManager]] = weakref.WeakValueDictionary()
    last_opened_by_user = 0


_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("mosaic_scopes", default=())


def current_context() -> ContextManager:
    """The context of the turn that this step, tool or engine is running in."""
    context = running_context()
    if context is None:
        raise TransactionError(
            "No turn is running here. Call current_context() inside `with store.turn(chat_id)`, or in a step or tool "
            "of a chain, agent or engine that uses Mosaic. In a new thread or a generator, use ctx.run(function, ...)."
        )
    return context


def running_context() -> ContextManager | None:
    """The running turn's context, or `None` outside any. It raises rather than guess."""
    scopes = _scopes.get()
    for depth, scope in enumerate(reversed(scopes), 1):
        if (context := scope.open_context()) and scope.is_here:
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
    """Make a turn the caller's, until `leave` or the end of its `contextvars.Context`. `holder` has its `with`."""
    is_generator = holder and holder.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
    is_wrapper = holder and holder.f_back and holder.f_back.f_globals.get("__name__") == "contextlib"
    generator = holder if is_generator and not is_wrapper else None
    scope = Scope(weakref.ref(context), now(), _runner() if by_user else None, is_current, generator)
    _scopes.set((*(old for old in _scopes.get() if old.open_context() or (old.is_current and not is_current)), scope))
    if context._state.changes is not None and not isinstance(context._chat, OwnChat):
        _Process.turns[scope.serial] = context
        _Process.last_opened_by_user = scope.serial if by_user else _Process.last_opened_by_user
    return scope


def leave(scope: Scope) -> None:
    """Generators leave in any order, and even in another task than the one that entered."""
    _scopes.set(tuple(other for other in _scopes.get() if other is not scope))
    _Process.turns.pop(scope.serial, None)


@contextmanager
def running(context: ContextManager) -> Iterator[ContextManager]:
    """Make `context` the current one. Not for use across a `yield`, where it would leak to the consumer."""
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

    async def awaited(awaitable: Awaitable[Any], _alive: object = context) -> Any:
        with resumed():
            return await awaitable

    def steps(_alive: object = context) -> Iterator[Any]:
        with closing(result):
            while True:
                with resumed():
                    item = next(result, resumed)
                if item is resumed:
                    return
                yield item

    async def async_steps() -> AsyncIterator[Any]:
        async with aclosing(result):
            while (item := await awaited(anext(result, resumed))) is not resumed:
                yield item

    if inspect.iscoroutine(result):
        return cast(T, awaited(result))
    return cast(T, async_steps() if inspect.isasyncgen(result) else steps() if inspect.isgenerator(result) else result)


def now() -> int:
    return next(_Process.clock)


def may_have_lost_a_turn(since: int, *, ended_too: bool) -> bool:
    """Whether a call that sees no turn may belong to one all the same, judging by those opened after a moment."""
    if any(scope.open_context() for scope in _scopes.get()) or any(serial > since for serial in _open_turns()):
        return True
    return ended_too and _Process.last_opened_by_user > since


def is_users_turn(context: ContextManager) -> bool:
    return any(scope.opened_by and scope.context() is context for scope in _scopes.get())


def _open_turns() -> list[int]:
    references: Any = _Process.turns.valuerefs()
    return [reference.key for reference in references if (context := reference()) and not context._ended]


def _runner() -> tuple[int, int]:
    """What tells this thread and task from others."""
    with suppress(KeyError, RuntimeError):  # asyncio is not loaded, or not running
        return threading.get_ident(), id(sys.modules["asyncio"].current_task())
    return threading.get_ident(), 0


def _refuse_rivals(scope: Scope, context: ContextManager, scopes: Sequence[Scope], place: int) -> None:
    """Turns that one thread or task opened may be generators that take turns, and any of them could be running."""
    for index in reversed(range(len(scopes))):
        other = scopes[index]
        if other.opened_by is None:
            return
        rival = other.open_context() if index > place or other.opened_by == scope.opened_by else None
        if rival and rival._chat != context._chat:
            raise TransactionError(f"Turns of two chats are open on this thread. {HOW_TO_NAME_A_CHAT}")
