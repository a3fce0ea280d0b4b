"""What a lens shows of a chat at one moment, and that as plain text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

from mosaic.basics.drawing import Drawable
from mosaic.chat.state import ChatState
from mosaic.lenses import Lens
from mosaic.values import checks
from mosaic.values.checks import thaw
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.messages import Message
from mosaic.values.slots import Slot, checked_slot
from mosaic.values.text import inventory, transcript_line

T = TypeVar("T")


def read_slot(state: ChatState, name: str, slot: Slot[Any] | None) -> Any:
    """A copy of a slot's value: `None` if unset, and plain JSON data if its type is not declared."""
    entry = state.slots.get(name)
    if entry is None or not entry.present:
        return None
    return thaw(entry.data) if slot is None else slot.decode(entry.data)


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
    """The messages, slots and knowledge that a lens selects. Later changes to the chat do not show in it."""

    def __init__(
        self, state: ChatState, lens: Lens, declared: Mapping[str, Slot[Any]], warn: Callable[[str], object]
    ) -> None:
        self._state = state
        self.lens = lens
        self.slots = SlotValues(state, lens, declared, warn)
        self._knowledge = lens.select_knowledge(state)
        if not lens.messages.is_pure:  # what a predicate captures may have changed by the first read
            self._messages = lens.messages.select(state)

    @property
    def messages(self) -> list[Message]:
        return list(self._messages)

    @property
    def knowledge(self) -> list[KnowledgeChunk]:
        return list(self._knowledge)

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
    """One `Role: text` entry for each message. System and tool messages have the assistant's cap."""
    checks.whole_number("max_user_chars", max_user_chars)
    checks.whole_number("max_assistant_chars", max_assistant_chars)
    messages = view.messages
    last_reply = next((message for message in reversed(messages) if message.role == "assistant"), None)
    caps = (max_user_chars if message.role == "user" else max_assistant_chars for message in messages)
    return "\n".join(
        _entry(message, None if preserve_last_assistant and message is last_reply else cap)
        for message, cap in zip(messages, caps, strict=True)
    )


def render_router_context(view: View) -> str:
    """The view's last message if it is the assistant's, which is what a short reply refers to; else nothing."""
    messages = view.messages
    return messages[-1].content if messages and messages[-1].role == "assistant" else ""


def _entry(message: Message, cap: int | None) -> str:
    text = message.content or ", ".join(f"{call.name}({call.arguments})" for call in message.tool_calls)
    if cap is not None and len(text) > cap:
        text = text[:cap] + "..."
    return transcript_line(message.role.capitalize(), text)
