"""Views: what a lens shows of a chat at one moment, and two ways to write one as plain text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar

from mosaic.basics.drawing import Drawable
from mosaic.chat.state import ChatState
from mosaic.lenses import Lens
from mosaic.values import checks
from mosaic.values.checks import thaw
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.memories import Memory
from mosaic.values.messages import Message
from mosaic.values.slots import Slot, checked_slot
from mosaic.values.text import inventory, transcript_line

T = TypeVar("T")


def read_slot(state: ChatState, name: str, slot: Slot[Any] | None) -> Any:
    """A copy of a slot's value: `None` if unset, and plain JSON data if its type is not declared."""
    entry = state.slots.get(name)
    if entry is None or not entry.present:
        return None
    if slot is None:
        return thaw(entry.data)
    return slot.decode(entry.data)


def memories_in(state: ChatState) -> list[Memory]:
    """The unexpired memories of a chat's user, oldest first."""
    if state.memories is None:
        return []
    return state.memories.current.current(datetime.now(UTC))


class SlotValues(Mapping[str, Any]):
    """A view's slots, by key or attribute. Reading one that the lens does not declare works, with a warning."""

    def __init__(
        self, state: ChatState, lens: Lens, declared: Mapping[str, Slot[Any]], warn: Callable[[str], object]
    ) -> None:
        self._state = state
        self._lens = lens
        self._declared = declared
        self._warn = warn
        self._names = lens.slot_names(state.slots)

    def __getitem__(self, alias: str) -> Any:
        name = self._names.get(alias, alias)
        return self._read(name, self._declared.get(name))

    def __getattr__(self, alias: str) -> Any:
        if alias.startswith("_"):
            raise AttributeError(alias)
        return self[alias]

    def __contains__(self, alias: object) -> bool:
        return alias in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _read(self, name: str, slot: Slot[Any] | None) -> Any:
        if not self._lens.all_slots and name not in self._names.values():
            self._warn(f"Lens {self._lens.name!r} read slot {name!r}, which it does not declare. Add it to its slots.")
        return read_slot(self._state, name, slot)


class View(Drawable):
    """The messages, slots and knowledge that a lens selects. Later changes to the chat do not show in it.

    Get one from `ContextManager.through`. `view[slot]` is a slot's value with its type, or `None` if it is unset.
    Reading a slot that the lens does not select works, and logs a warning. No read clears a consume-once slot.

    `slots` is a mapping, so read a slot named `items`, `keys`, `values` or `get` by key.

    Attributes:
        lens: The lens that made the selection.
        slots: The selected slots' values by alias, as `view.slots["name"]` or `view.slots.name`.
    """

    def __init__(
        self, state: ChatState, lens: Lens, declared: Mapping[str, Slot[Any]], warn: Callable[[str], object]
    ) -> None:
        self._state = state
        self.lens = lens
        self.slots = SlotValues(state, lens, declared, warn)
        self._knowledge = lens.select_knowledge(state)
        self._memories = memories_in(state) if lens.memories else []
        if not lens.messages.is_pure:  # what a predicate captures may have changed by the first read
            self._messages = lens.messages.select(state)

    @property
    def messages(self) -> list[Message]:
        """The selected messages, oldest first, as a new list."""
        return list(self._messages)

    @property
    def knowledge(self) -> list[KnowledgeChunk]:
        """The selected chunks in the order of their ranks or scores, as a new list."""
        return list(self._knowledge)

    @property
    def memories(self) -> list[Memory]:
        """The memories of the chat's user, oldest first, as a new list. It is empty if the lens hides them."""
        return list(self._memories)

    @cached_property
    def _messages(self) -> list[Message]:
        return self.lens.messages.select(self._state)

    def __getitem__(self, slot: Slot[T]) -> T | None:
        value: T | None = self.slots._read(checked_slot(slot).name, slot)
        return value

    def __repr__(self) -> str:
        return f"<View {self.lens.name!r}: {inventory(len(self._messages), len(self.slots), len(self._knowledge))}>"


def render_conversation_summary(
    view: View,
    *,
    max_user_chars: int = 200,
    max_assistant_chars: int = 300,
    preserve_last_assistant: bool = False,
) -> str:
    """Write a view's messages as a short transcript, for a prompt that you lay out yourself. It calls no model.

    Args:
        view: The view whose messages to write.
        max_user_chars: The length to cut each user message to. A cut text ends in "...".
        max_assistant_chars: The length to cut each assistant, system and tool message to.
        preserve_last_assistant: Whether to keep the last assistant message whole.

    Returns:
        A `Role: text` entry for each message, oldest first. An entry's further lines are indented.
    """
    checks.whole_number("max_user_chars", max_user_chars)
    checks.whole_number("max_assistant_chars", max_assistant_chars)
    messages = view.messages
    last_reply = next((message for message in reversed(messages) if message.role == "assistant"), None)
    entries = []
    for message in messages:
        if message.role == "user":
            max_chars = max_user_chars
        elif preserve_last_assistant and message is last_reply:
            max_chars = None
        else:
            max_chars = max_assistant_chars
        entries.append(_entry(message, max_chars))
    return "\n".join(entries)


def render_router_context(view: View) -> str:
    """The text that a short reply such as "yes" refers to, for a prompt that routes the reply.

    Args:
        view: The view whose last message to look at.

    Returns:
        The text of that message if it is the assistant's, and otherwise an empty string.
    """
    messages = view.messages
    if messages and messages[-1].role == "assistant":
        return messages[-1].content
    return ""


def _entry(message: Message, max_chars: int | None) -> str:
    text = message.content or ", ".join(f"{call.name}({call.arguments})" for call in message.tool_calls)
    if max_chars is not None and len(text) > max_chars:
        text = text[:max_chars] + "..."
    return transcript_line(message.role.capitalize(), text)
