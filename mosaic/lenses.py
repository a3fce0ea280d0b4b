"""Lenses: which messages, slots and knowledge one prompt may see."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice
from types import FunctionType
from typing import Any, Literal, TypedDict

from mosaic.chat.state import ChatState
from mosaic.errors import InputError
from mosaic.values import checks
from mosaic.values.checks import EMPTY, FrozenDict, freeze_mapping, thaw
from mosaic.values.knowledge import KnowledgeChunk, KnowledgeFilter
from mosaic.values.messages import ROLES, Message, Role, memoized, with_text
from mosaic.values.slots import Slot, SlotEntry


class TurnWindow(TypedDict):
    last: int


class MessageOptions(TypedDict, total=False):
    turns: Literal["current"] | TurnWindow
    roles: Role | Iterable[Role]
    tags: Mapping[str, Any] | str | Iterable[str]
    filter: Callable[[Message], object]
    pure: bool
    last: int
    max_chars: int


class KnowledgeOptions(TypedDict, total=False):
    sources: str | Iterable[str]
    min_score: float
    where: Callable[[KnowledgeChunk], object]
    top: int


SlotOptions = Literal["*"] | Mapping[str, Slot[Any] | str] | Iterable[Slot[Any] | str]


@dataclass(frozen=True, slots=True)
class Conditions:
    """A lens's `roles`, `tags` and `filter` as one predicate. `tags` is names, or a dict of the values wanted."""

    roles: tuple[str, ...] | None
    tags: Mapping[str, Any] | tuple[str, ...]
    function: Callable[[Message], object] | None

    def __call__(self, message: Message) -> object:
        if self.roles is not None and message.role not in self.roles:
            return False
        for name in self.tags:
            if name not in message.tags:
                return False
            if not isinstance(self.tags, tuple) and message.tags[name] != self.tags[name]:
                return False
        return self.function is None or self.function(message)


@dataclass(frozen=True, slots=True)
class MessageFilter:
    """A lens's selection of messages. It applies `turns`, then `filter`, then `last`, then `max_chars`."""

    turns: int | None = None
    filter: Callable[[Message], object] | None = None
    last: int | None = None
    max_chars: int | None = None
    is_pure: bool = True
    """Whether the `filter`, if any, always gives the same answer for the same message."""

    def select(self, state: ChatState) -> list[Message]:
        """The selected messages, oldest first, each clipped to `max_chars`."""
        history = state.messages.for_readers()
        positions = islice(self.positions_backwards(state), self.last)
        chosen = list(map(history.__getitem__, positions))
        chosen.reverse()
        if self.max_chars is None:
            return chosen
        return [self.clip(message) for message in chosen]

    def positions_backwards(self, state: ChatState) -> Iterator[int]:
        """The positions of the messages that pass `turns` and `filter`, newest first."""
        history = state.messages
        positions = history.positions_backwards()
        messages = reversed(history)
        if self.turns is not None:
            recent = list(self._in_window(state))
            positions = iter(recent)
            messages = map(history.__getitem__, recent)
        if self.filter is None:
            return positions
        return compress(positions, map(self.filter, messages))

    @property
    def options(self) -> dict[str, Any]:
        """The `messages` options that define this filter again, as JSON data. The user's `function` is left out."""
        options: dict[str, Any] = {"turns": None if self.turns is None else {"last": self.turns}}
        if isinstance(self.filter, Conditions):
            roles = self.filter.roles
            tags = self.filter.tags
            options["roles"] = list(roles) if roles else roles
            options["tags"] = list(tags) if isinstance(tags, tuple) else thaw(tags)
        return {**options, "last": self.last, "max_chars": self.max_chars}

    @property
    def function(self) -> Callable[[Message], object] | None:
        """The user's own part of the filter."""
        if isinstance(self.filter, Conditions):
            return self.filter.function
        return self.filter

    def accepts(self, message: Message) -> bool:
        """Whether a message passes the lens's `roles`, `tags` and `filter`."""
        return self.filter is None or bool(self.filter(message))

    def _in_window(self, state: ChatState) -> Iterator[int]:
        for position, message in zip(state.messages.positions_backwards(), reversed(state.messages), strict=True):
            if self.in_turns(message, state.turn):
                yield position
            elif message.turn is not None:  # turns never decrease, so the rest are older still
                return

    @property
    def key(self) -> str:
        """A name for this filter that other processes share. Different filters nearly always get different ones."""
        return f"{self.turns}|{_describe(self.filter)}|{self.last}|{self.max_chars}"

    def in_turns(self, message: Message, turn: int) -> bool:
        """Whether a message is within the lens's `turns`, when the chat is at `turn`."""
        return self.turns is None or (message.turn is not None and message.turn > turn - self.turns)

    def clip(self, message: Message) -> Message:
        """The message with its text cut to `max_chars`, followed by "..." if it was longer."""
        if self.max_chars is None or len(message.content) <= self.max_chars:
            return message
        return with_text(message, message.content[: self.max_chars] + "...")

    def clip_once(self, message: Message) -> Message:
        """The message cut to `max_chars`, as the same object every time, so that prompts count it only once."""
        if self.max_chars is None or len(message.content) <= self.max_chars:
            return message
        return memoized(message, ("clip", self.max_chars), self.clip)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Lens:
    """An immutable selection of messages, slots and knowledge. Make one with `define_lens`.

    Attributes:
        name: What reports and warnings call the lens.
        messages: Which messages it selects.
        slots: The slots that it selects, each a `Slot` or a name, by alias.
        all_slots: Whether it selects every slot but the internal ones, in place of `slots`.
        knowledge: Which chunks it selects, or `None` for none.
        memories: Whether requests have the memories of the chat's user.
    """

    name: str
    messages: MessageFilter
    slots: Mapping[str, Slot[Any] | str]
    all_slots: bool
    knowledge: KnowledgeFilter | None
    memories: bool = True

    def slot_names(self, entries: Mapping[str, SlotEntry]) -> dict[str, str]:
        """The names of the slots that the lens selects, by alias.

        Args:
            entries: What a chat holds for each slot, by name. It decides what "*" stands for.
        """
        if self.all_slots:
            return {name: name for name, entry in entries.items() if entry.present and entry.visible}
        return {alias: slot if isinstance(slot, str) else slot.name for alias, slot in self.slots.items()}

    def select_knowledge(self, state: ChatState) -> list[KnowledgeChunk]:
        """The chunks that the lens selects, in the order of their ranks or scores.

        Args:
            state: The state of the chat to select from.
        """
        if self.knowledge is None or not state.knowledge:
            return []
        return self.knowledge.select(state.chunks)

    def __repr__(self) -> str:
        return f"Lens({self.name!r})"

    def __deepcopy__(self, memo: object) -> Lens:
        return self


LensLike = Lens | Mapping[str, Any]


def define_lens(
    name: str,
    *,
    messages: MessageOptions | None = None,
    slots: SlotOptions | None = None,
    knowledge: KnowledgeOptions | None = None,
    memories: bool = True,
) -> Lens:
    """Declare what one prompt may see. By default that is every message, the user's memories, no slot and no knowledge.

    Args:
        name: What reports and warnings call the lens.
        messages: Which messages to select, as a dict. Its keys are applied in this order:

            - `turns`: "current", or `{"last": n}` for the last n turns.
            - `roles`: a role, or a list of them.
            - `tags`: a name or a list of names that a message must have, or a dict of their values.
            - `filter`: a function that returns whether to keep a message. If its answer depends only on the message,
              add `"pure": True`, so that it is not called again for every request.
            - `last`: how many of the newest messages to keep.
            - `max_chars`: the length to cut each message's text to.
        slots: A list of slots or their names, a dict of them by alias, or "*" for all but the internal ones.
        knowledge: Which chunks to select: `{}` for all, or a dict with any of `sources`, `min_score`, `where` and
            `top`, as for `ContextManager.get_knowledge`.
        memories: Whether to send the memories of the chat's user. The options in `messages` do not apply to them.

    Returns:
        The lens, to pass to `ContextManager.compile`, `ContextManager.through` or an adapter.

    Raises:
        InputError: A key is unknown, or a value is not usable.
    """
    checks.name("A lens's name", name)
    message_filter = _message_filter({} if messages is None else messages)
    all_slots = isinstance(slots, str) and slots == "*"
    aliases = EMPTY
    if slots is not None and not all_slots:
        aliases = _aliases(slots)
    knowledge_filter = None
    if knowledge is not None:
        knowledge_filter = KnowledgeFilter.of(**_options("knowledge", knowledge, KnowledgeOptions))
    if not isinstance(memories, bool):
        raise InputError(f"A lens's memories must be True or False. Got {checks.brief(memories)}.")
    return Lens(name, message_filter, aliases, all_slots, knowledge_filter, memories)


def as_lens(lens: LensLike | None) -> Lens:
    """The `Lens` for an argument: a lens, a dict such as `{"messages": {"last": 2}}`, or `None` for everything."""
    if lens is None:
        return EVERYTHING
    if isinstance(lens, Lens):
        return lens
    arguments = checks.known_keys("lens", lens, ("name", "messages", "slots", "knowledge", "memories"))
    return define_lens(**{"name": "literal", **arguments})


def _describe(function: Any) -> str:
    """A function's name, and a digest of the plain values that it was made with."""
    if isinstance(function, Conditions):
        return f"{function.roles}:{json.dumps(function.tags, sort_keys=True)}:{_describe(function.function)}"
    if isinstance(function, partial):
        name = _describe(function.func)
        values = [*function.args, *function.keywords.values()]
    elif isinstance(function, FunctionType):
        name = function.__qualname__
        values = [*function.__code__.co_consts, *function.__code__.co_names]
        values += [*(function.__defaults__ or ()), *(cell.cell_contents for cell in function.__closure__ or ())]
    else:
        return getattr(function, "__qualname__", type(function).__name__)
    plain = [value for value in values if isinstance(value, str | int | float)]
    return f"{name}:{zlib.crc32(ascii(plain).encode()):x}"


def _options(what: str, options: object, shape: type) -> Mapping[str, Any]:
    return checks.known_keys(f"lens's {what} options", options, shape.__annotations__)


def _message_filter(options: MessageOptions) -> MessageFilter:
    given = _options("messages", options, MessageOptions)
    function = given.get("filter")
    checks.function("A lens's filter", function)
    pure = given.get("pure")
    if not isinstance(pure, bool | None):
        raise InputError(f"A lens's pure must be True or False. Got {checks.brief(pure)}. The function goes in filter.")
    turns = _turn_count(given.get("turns"))
    predicate = function
    if given.get("roles") is not None or given.get("tags") is not None:
        predicate = Conditions(_roles(given.get("roles")), _tags(given.get("tags")), function)
    return MessageFilter(
        turns=turns,
        filter=predicate,
        last=_optional_count("A lens's last", given.get("last")),
        max_chars=_optional_count("A lens's max_chars", given.get("max_chars")),
        is_pure=function is None or bool(pure),
    )


def _roles(roles: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if roles is None:
        return None
    names = checks.names("A lens's role", roles)
    for name in names:
        checks.one_of("role", name, ROLES)
    return tuple(role for role in ROLES if role in names)


def _tags(tags: Mapping[str, Any] | str | Iterable[str] | None) -> Mapping[str, Any] | tuple[str, ...]:
    if isinstance(tags, Mapping):
        return freeze_mapping(tags, "A lens's tags")
    if tags is None:
        return ()
    return tuple(sorted(checks.names("A lens's tag", tags)))


def _optional_count(what: str, count: object) -> int | None:
    return None if count is None else checks.whole_number(what, count)


def _turn_count(turns: object) -> int | None:
    if turns is None:
        return None
    if turns == "current":
        return 1
    if isinstance(turns, Mapping) and list(turns) == ["last"]:
        return checks.whole_number("A lens's number of turns", turns["last"])
    raise InputError(f"A lens's turns must be 'current' or {{'last': n}}. Got {checks.brief(turns)}.")


def _aliases(slots: SlotOptions) -> Mapping[str, Slot[Any] | str]:
    if isinstance(slots, str) or not isinstance(slots, Iterable):
        raise InputError(f"A lens's slots must be '*', a list, or a dict by alias. Got {checks.brief(slots)}.")
    pairs: list[tuple[Any, Any]]
    if isinstance(slots, Mapping):
        pairs = list(slots.items())
    else:
        pairs = [(slot.name if isinstance(slot, Slot) else slot, slot) for slot in slots]
    for alias, slot in pairs:
        checks.name("A slot's name or alias", alias)
        if not isinstance(slot, Slot):
            checks.name(f"The lens's slot {alias!r}, if it is not a Slot,", slot)
    return FrozenDict(pairs)


EVERYTHING = define_lens("everything", slots="*", knowledge={})
