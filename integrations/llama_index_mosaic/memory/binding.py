"""A memory's chat and settings, and those as JSON.

A workflow `Context` writes its memory out and rebuilds it every time that it is reused.
The JSON has a store's key and never its URL. Functions and models cannot be written, and are listed as `missing`.
"""

from __future__ import annotations

import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

from llama_index_mosaic.callers import Call, is_in_an_engine, tool_call
from llama_index_mosaic.memory.blocks import Blocks
from mosaic import ContextManager, InputError, Lens, Message, Store, View
from mosaic.adapters import Session, Settings, running_context
from mosaic.lenses import EVERYTHING
from mosaic.turns.syncing import LastView, add_in_turns

_PLAIN_OPTIONS = ("reserve", "model", "shares", "recall")
_logger = logging.getLogger("mosaic.llama_index")
_by_key: WeakValueDictionary[str, Binding] = WeakValueDictionary()
_by_chat: WeakValueDictionary[tuple[str | None, str], Binding] = WeakValueDictionary()


@dataclass(slots=True)
class RecentCalls:
    """What a memory's latest calls did on one chat."""

    view: LastView = field(default_factory=LastView)
    announced: str | None = None
    """A question that was passed to `get` before it was put, as retrieval engines do."""
    put_first: bool = False
    """The caller puts its question before `get`, as agents do, and so expects to get it back."""


@dataclass(eq=False, repr=False)
class Binding:
    """A chat and the settings to compile it with: all that the copies of a memory share."""

    session: Session
    session_id: str
    owns_chat: bool
    """Whether the chat is in neither a store nor a context of the caller's."""
    settings: Settings
    missing: frozenset[str] = frozenset()
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    saved: tuple[str, View] | None = None
    """The newest JSON's ticket, and a view that stays the same object until the chat changes."""
    blocks: Blocks = field(default_factory=lambda: Blocks((), ""))
    own_calls: RecentCalls = field(default_factory=RecentCalls)
    served_calls: WeakKeyDictionary[ContextManager, RecentCalls] = field(default_factory=WeakKeyDictionary)
    opening: Sequence[str | None] = ()
    """The ids of the history that it was made with."""
    made_in: Call | None = field(default_factory=tool_call)
    for_tools: WeakKeyDictionary[Call, Binding] = field(default_factory=WeakKeyDictionary)
    given_in: WeakKeyDictionary[Call, list[Message]] = field(default_factory=WeakKeyDictionary)

    @property
    def is_unnamed(self) -> bool:
        return self.own_calls.view.is_unnamed

    def for_caller(self) -> Binding:
        """Itself, or a new chat for each call of a tool whose engine names none, since a tool may serve any user."""
        if not self.is_unnamed or (call := tool_call()) is None or call is self.made_in:
            return self
        if call not in self.for_tools and is_in_an_engine() and not self._is_in_a_turn():
            apart = Binding(Session.apart(), uuid.uuid4().hex, True, self.settings, self.missing, made_in=None)
            apart.blocks, self.for_tools[call] = self.blocks, apart
            add_in_turns(apart.session.read(), self._start_for(call))
        return self.for_tools.get(call, self)

    def note_given(self, messages: Sequence[Message], *, is_all: bool = False) -> None:
        """What a tool puts into the memory before it calls the engine is part of that call's chat."""
        if self.is_unnamed and (call := tool_call()):
            self.given_in[call] = [*(() if is_all else self._start_for(call)), *messages]

    def _start_for(self, call: Call) -> list[Message]:
        if call in self.given_in:
            return self.given_in[call]
        stored = cast(ContextManager, self.session.home).all_messages() if self.opening else []
        return [message for message in stored[: len(self.opening)] if message.id in self.opening]

    def _is_in_a_turn(self) -> bool:
        """The session then knows the chat."""
        return bool(self.session.running() if self.session.has_home else running_context())

    @property
    def recent(self) -> RecentCalls:
        """The latest calls on the chat that calls now go to."""
        running = None if self.session.has_home else self.session.running()
        return (
            self.served_calls.setdefault(running, RecentCalls())
            if running and self.session.serves_turns
            else self.own_calls
        )

    def __post_init__(self) -> None:
        _by_key[self.key] = self
        if not self.missing:
            home = self.session.home
            _by_chat[home.key if isinstance(home, Store) else None, self.session_id] = self

    def complete_settings(self) -> Settings:
        """The settings. Recall and summaries may be done without, but a lens's filter may be hiding something."""
        if "lens" in self.missing:
            raise InputError(
                "This memory was rebuilt from JSON, which cannot hold the functions of its lens. "
                "Give it the lens again: (await ctx.store.get('memory')).configure(lens=lens)."
            )
        if self.missing:
            names, self.missing = ", ".join(sorted(self.missing)), frozenset()
            _logger.warning("A memory rebuilt from JSON goes on without its %s. Pass it to memory.configure().", names)
        return self.settings


def dump(binding: Binding, *, with_secrets: bool) -> dict[str, Any]:
    """The JSON. A chat that has internal slots is in it only `with_secrets`, since tracers dump what they are given."""
    session, settings = binding.session, binding.settings
    saved = {
        "key": binding.key,
        "lens": _dump_lens(settings.lens),
        "options": {name: getattr(settings.options, name) for name in _PLAIN_OPTIONS if name in settings.given},
        "missing": sorted(_unwritten(binding)),
        "follows_turns": not session.has_home,
        "serves_turns": session.serves_turns,
        "put_first": binding.own_calls.put_first,
        "is_unnamed": binding.is_unnamed,
        "opening": list(binding.opening),
        "view_marks": list(binding.own_calls.view.marks),
    }
    if isinstance(home := session.home, Store):
        return saved | {"store": home.key, "user": session.user}
    if binding.saved is None or binding.saved[1] is not home.through(EVERYTHING):
        binding.saved = (uuid.uuid4().hex, home.through(EVERYTHING))
    is_shown = with_secrets or not home.slots_by_persistence().internal
    return saved | {"ticket": binding.saved[0], "chat": home.snapshot() if is_shown else None}


def load(saved: Mapping[str, Any], session_id: str) -> Binding:
    """The live memory's binding if this JSON is how it stands, or else a new one that has the JSON's chat."""
    live = _by_key.get(saved["key"])
    if live and (not live.owns_chat or _redeem(live, saved["ticket"])):
        live.made_in = tool_call()
        return live
    settings, missing = Settings.of(None, saved["lens"], None, saved["options"]), frozenset(saved["missing"])
    twin = _by_chat.get((saved.get("store"), session_id))
    if live:
        settings, missing = live.settings, live.missing
    elif missing and twin and _dump_lens(twin.settings.lens) == saved["lens"] and missing <= _unwritten(twin):
        settings, missing = replace(twin.settings, context=None), frozenset()
    binding = Binding(_load_session(saved, session_id), session_id, "store" not in saved, settings, missing)
    if source := live or twin:
        binding.blocks, binding.missing = source.blocks, binding.missing - {"memory_blocks"}
    binding.own_calls.put_first, binding.opening = saved["put_first"], saved.get("opening", ())
    binding.own_calls.view.is_unnamed = saved.get("is_unnamed", False)
    binding.own_calls.view.marks.extend(saved.get("view_marks", ()))
    return binding


def _load_session(saved: Mapping[str, Any], session_id: str) -> Session:
    if "store" in saved:
        return Session(Store.find(saved["store"]), session_id, user=saved.get("user"))
    if saved["chat"] is None:
        raise InputError("model_dump() leaves out a chat that has internal slots. Save the memory with to_dict().")
    session = Session(None if saved["follows_turns"] and not saved["chat"]["messages"] else ContextManager())
    cast(ContextManager, session.home).restore(saved["chat"])
    session.serves_turns = saved.get("serves_turns", False)
    return session


def _unwritten(binding: Binding) -> frozenset[str]:
    settings = binding.settings
    options = {name for name in settings.given - {*_PLAIN_OPTIONS} if getattr(settings.options, name) is not None}
    options |= {"memory_blocks"} if binding.blocks.blocks else set()
    return binding.missing | options | ({"lens"} if _has_functions(settings.lens) else set())


def _redeem(live: Binding, ticket: str) -> bool:
    """Use up the ticket. It is good once, since two contexts that are made from one JSON are two chats."""
    home = live.session.home
    if not isinstance(home, ContextManager) or live.saved != (ticket, home.through(EVERYTHING)):
        return False
    live.saved = None
    return True


def _has_functions(lens: Lens) -> bool:
    return bool(lens.messages.function or (lens.knowledge and lens.knowledge.where))


def _dump_lens(lens: Lens) -> dict[str, Any] | None:
    if lens is EVERYTHING:
        return None
    knowledge = lens.knowledge
    sources = None if knowledge is None or knowledge.sources is None else list(knowledge.sources)
    return {
        "name": lens.name,
        "messages": lens.messages.options,
        "slots": "*" if lens.all_slots else lens.slot_names({}),
        "knowledge": knowledge and {"sources": sources, "min_score": knowledge.min_score, "top": knowledge.top},
    }
