"""A memory's chat and settings as JSON.

A workflow `Context` writes its memory out and rebuilds it every time that it is reused.
The JSON has a store's key and never its URL. Functions and models cannot be written, and are listed as `missing`.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from llama_index_mosaic.callers import tool_call
from llama_index_mosaic.memory.binding import Binding, SavedChat, live_by_chat, live_by_key
from mosaic import ContextManager, InputError, Lens, Message, Store
from mosaic.adapters import Session, Settings
from mosaic.lenses import EVERYTHING

_PLAIN_OPTIONS = ("reserve", "model", "shares", "recall", "keep_results", "excerpts", "select_tools")


def dump(binding: Binding, *, with_secrets: bool) -> dict[str, Any]:
    """A binding as JSON. A chat with internal slots is in it only `with_secrets`, since tracers dump what they get."""
    session = binding.session
    settings = binding.settings
    saved = {
        "key": binding.key,
        "lens": _dump_lens(settings.lens),
        "options": _plain_options(settings),
        "missing": sorted(_unwritten(binding)),
        "follows_turns": not session.has_home,
        "serves_turns": session.serves_turns,
        "put_first": binding.own_calls.put_first,
        "is_unnamed": binding.is_unnamed,
        "opening": list(binding.tool_calls.opening_ids) if binding.tool_calls else [],
        "handed_out": list(binding.own_calls.handed_out),
        "system": [message.content for message in binding.own_calls.system],
    }
    home = session.home
    if isinstance(home, Store):
        return saved | {"store": home.key, "user": session.user}
    if binding.saved is None or binding.saved.view is not home.through(EVERYTHING):
        binding.saved = SavedChat(uuid.uuid4().hex, home.through(EVERYTHING))
    is_shown = with_secrets or not home.slots_by_persistence().internal
    return saved | {"ticket": binding.saved.id, "chat": home.snapshot() if is_shown else None}


def load(saved: Mapping[str, Any], session_id: str) -> Binding:
    """The live memory's binding if this JSON is how it stands, or else a new one that has the JSON's chat."""
    live = live_by_key.get(saved["key"])
    if live and (not live.owns_chat or _claim_live_chat(live, saved["ticket"])):
        if live.tool_calls:
            live.tool_calls.made_in = tool_call()
        return live

    # What JSON cannot hold is taken from the memory that wrote it, or else from another memory of the same chat.
    settings = Settings.of(None, saved["lens"], None, saved["options"])
    missing = frozenset(saved["missing"])
    twin = live_by_chat.get((saved.get("store"), session_id))
    if live:
        settings = live.settings
        missing = live.missing
    elif missing and twin and _dump_lens(twin.settings.lens) == saved["lens"] and missing <= _unwritten(twin):
        settings = replace(twin.settings, context=None)
        missing = frozenset()
    binding = Binding(_load_session(saved, session_id), session_id, "store" not in saved, settings, missing)
    source = live or twin
    if source:
        binding.blocks = source.blocks
        binding.missing -= {"memory_blocks"}
    binding.own_calls.put_first = saved["put_first"]
    if saved.get("is_unnamed"):
        binding.mark_unnamed(saved.get("opening", ()))
    binding.own_calls.handed_out.extend(saved.get("handed_out", ()))
    binding.own_calls.system = [Message("system", text) for text in saved.get("system", ())]
    return binding


def _load_session(saved: Mapping[str, Any], session_id: str) -> Session:
    if "store" in saved:
        return Session(Store.find(saved["store"]), session_id, user=saved.get("user"))
    if saved["chat"] is None:
        raise InputError("model_dump() leaves out a chat that has internal slots. Save the memory with to_dict().")
    may_serve_turns = saved["follows_turns"] and not saved["chat"]["messages"]
    session = Session(None if may_serve_turns else ContextManager())
    cast(ContextManager, session.home).restore(saved["chat"])
    session.serves_turns = saved.get("serves_turns", False)
    return session


def _plain_options(settings: Settings) -> dict[str, Any]:
    """The options that were given, and that JSON can hold."""
    options = {name: getattr(settings.options, name) for name in _PLAIN_OPTIONS if name in settings.given}
    if isinstance(settings.options.timezone, str):
        options["timezone"] = settings.options.timezone
    if isinstance(settings.options.embed, bool):
        options["embed"] = settings.options.embed
    return options


def _unwritten(binding: Binding) -> frozenset[str]:
    """The names of the settings that JSON cannot hold."""
    settings = binding.settings
    names = {
        name for name in settings.given - _plain_options(settings).keys() if getattr(settings.options, name) is not None
    }
    if binding.blocks.blocks:
        names.add("memory_blocks")
    if _has_functions(settings.lens):
        names.add("lens")
    return binding.missing | names


def _claim_live_chat(live: Binding, saved_id: str) -> bool:
    """Whether a JSON may go on with the live chat: only if that is unchanged, and only once.

    Two contexts that are made from one JSON are two chats.
    """
    home = live.session.home
    if not isinstance(home, ContextManager) or live.saved != SavedChat(saved_id, home.through(EVERYTHING)):
        return False
    live.saved = None
    return True


def _has_functions(lens: Lens) -> bool:
    return bool(lens.messages.function or (lens.knowledge and lens.knowledge.where))


def _dump_lens(lens: Lens) -> dict[str, Any] | None:
    if lens is EVERYTHING:
        return None
    knowledge = None
    if lens.knowledge is not None:
        sources = None if lens.knowledge.sources is None else list(lens.knowledge.sources)
        knowledge = {"sources": sources, "min_score": lens.knowledge.min_score, "top": lens.knowledge.top}
    return {
        "name": lens.name,
        "messages": lens.messages.options,
        "slots": "*" if lens.all_slots else lens.slot_names({}),
        "knowledge": knowledge,
        "memories": lens.memories,
    }
