"""Slots: named, typed state."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, get_args, get_origin

from mosaic.errors import InputError, OwnershipError
from mosaic.values import checks

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from mosaic.values.slot_codec import SlotCodec

T = TypeVar("T")
Lifecycle = Literal["persistent", "turn-scoped", "consume-once"]
Persistence = Literal["static", "transient", "internal"]

_QUALIFIER = re.compile(r"('[^']*')|(?:(?:[^\W\d]\w*|<locals>)\.)+")  # a module's name, outside any quotes


Scope = Literal["chat", "user"]


class SlotKeywords(TypedDict, Generic[T], total=False):
    lifecycle: Lifecycle
    persistence: Persistence
    scope: Scope
    owner: str | Iterable[str] | None
    serialize: Callable[[T], Any] | None
    deserialize: Callable[[Any], T] | None


class Slot(Generic[T]):
    """The declaration of a named, typed piece of state. It holds no value, so one slot serves any number of chats.

    Read and write it with a context's `get` and `set`.

    Args:
        name: The slot's name, which is also what a prompt calls it.
        type: The type of its values: anything that pydantic validates. Each write is checked against it.
        lifecycle: When the value is cleared. "persistent" stays until it is set again or cleared, "turn-scoped" is
            cleared by `next_turn`, and "consume-once" by the first `get`.
        persistence: Whether prompts hold the value. "static" is in every prompt whose lens selects it, "transient"
            only if there is room, and "internal" is never in a prompt, stream, trace or error.
        scope: "chat" for a value of one chat, or "user" for one that all of a user's chats in a store share.
        owner: The name or names that may write it through `ContextManager.as_`. By default any may. A write on the
            context itself is always allowed.
        serialize: A function from a value to JSON data, for a type that pydantic cannot store.
        deserialize: The function from that data back to the value. Give both functions or neither.

    Raises:
        InputError: An argument is not usable, or the slot is both "turn-scoped" and of scope "user".
    """

    def __init__(
        self,
        name: str,
        type: TypeForm[T] = Any,
        *,
        lifecycle: Lifecycle = "persistent",
        persistence: Persistence = "static",
        scope: Scope = "chat",
        owner: str | Iterable[str] | None = None,
        serialize: Callable[[T], Any] | None = None,
        deserialize: Callable[[Any], T] | None = None,
    ) -> None:
        checks.one_of("lifecycle", lifecycle, get_args(Lifecycle))
        checks.one_of("persistence", persistence, get_args(Persistence))
        checks.one_of("scope", scope, get_args(Scope))
        if scope == "user" and lifecycle == "turn-scoped":
            raise InputError(
                f"Slot {name!r} cannot both end with a turn and be shared by chats. Leave out one of them."
            )
        checks.function("serialize", serialize)
        checks.function("deserialize", deserialize)
        if (serialize is None) != (deserialize is None):
            raise InputError(f"Slot {name!r} needs both serialize and deserialize, or neither.")
        self.name = checks.name("A slot's name", name)
        self.type = _checked_type(name, type)
        self.lifecycle = lifecycle
        self.persistence = persistence
        self.scope = scope
        self.owners = None if owner is None else checks.names("A slot's owner", owner)
        self._serializers = (serialize, deserialize)

    @cached_property
    def _codec(self) -> SlotCodec:
        from mosaic.values.slot_codec import SlotCodec

        label = f"Slot {self.name!r} ({self.type_name})"
        return SlotCodec(label, self.type, *self._serializers, is_secret=self.persistence == "internal")

    @property
    def type_name(self) -> str:
        """The slot's type as text, without module names, such as "list[Trip]"."""
        if isinstance(self.type, type):
            return self.type.__name__
        return _QUALIFIER.sub(r"\1", str(self.type))

    def encode(self, value: T) -> Any:
        """Check a value, and turn it into the read-only JSON data that a chat stores.

        Args:
            value: A value of the slot's type.

        Raises:
            SlotValueError: The value does not suit the slot, or would not come back equal from storage.
        """
        return self._codec.encode(value)

    def decode(self, data: Any) -> T:
        """Make a new copy of a value from its stored data.

        Args:
            data: JSON data that `encode` returned.

        Raises:
            SlotValueError: The data does not suit the slot's type.
        """
        value: T = self._codec.decode(data)
        return value

    def parse(self, data: Any) -> T:
        """Make a value from JSON data that a model wrote.

        Args:
            data: Parsed JSON, which should follow `json_schema`.

        Raises:
            SlotValueError: The data does not suit the slot's type. The message is worded for the model.
        """
        value: T = self._codec.parse(data)
        return value

    def json_schema(self) -> dict[str, Any]:
        """The JSON schema of the slot's values. For a slot with `serialize`, it allows anything.

        Raises:
            SlotValueError: The slot's type has no JSON schema.
        """
        return self._codec.json_schema()

    def check_writer(self, writer: str | None) -> None:
        """Refuse a writer that may not change this slot.

        Args:
            writer: The name given to `ContextManager.as_`, or `None` for the context itself, which may always write.

        Raises:
            OwnershipError: The slot has owners, and `writer` is not one of them.
        """
        if writer is not None and self.owners is not None and writer not in self.owners:
            raise OwnershipError(
                f"{writer!r} may not write slot {self.name!r}, which is owned by "
                f"{', '.join(map(repr, self.owners)) or 'no one'}. Write it as an owner, or add {writer!r} to them."
            )

    def __repr__(self) -> str:
        parts = [repr(self.name), self.type_name, f"lifecycle={self.lifecycle!r}", f"persistence={self.persistence!r}"]
        if self.scope != "chat":
            parts.append(f"scope={self.scope!r}")
        if self.owners is not None:
            parts.append(f"owner={list(self.owners)}")
        return f"Slot({', '.join(parts)})"

    def __deepcopy__(self, memo: object) -> Slot[T]:
        return self


def checked_slot(slot: Slot[T]) -> Slot[T]:
    if not isinstance(slot, Slot):
        raise InputError(f"Expected a Slot, as define_slot returns. Got {checks.brief(slot)}.")
    return slot


def _checked_type(name: str, form: Any) -> Any:
    if form is None or isinstance(form, type) or get_origin(form) or type(form).__module__.startswith("typing"):
        return form
    raise InputError(
        f"The type of slot {name!r} must be a type, such as int or list[str], without quotes. "
        f"Got {checks.brief(form)}. A slot has no default value: set one after defining it."
    )


@dataclass(frozen=True, slots=True)
class SlotEntry:
    """What a chat holds for one slot. A cleared slot keeps an entry that is not `present`.

    `persistence` is `None` for a value from a snapshot that did not say; it is hidden until its slot is declared.
    `position` is how many messages the chat had at the write. During a tool loop, `previous` leads back to the value
    at the question, so that what a prompt has already said need not change.
    """

    data: Any = field(repr=False)
    present: bool = True
    lifecycle: Lifecycle = "persistent"
    persistence: Persistence | None = None
    write_count: int = 1
    writer: str | None = None
    turn: int | None = None
    position: int = 0
    previous: SlotEntry | None = None
    scope: Scope = "chat"

    @property
    def visible(self) -> bool:
        """Whether a model may be shown this slot."""
        return self.persistence in ("static", "transient")

    @property
    def text(self) -> str | None:
        """The value as a prompt states it, or `None` if there is nothing to state."""
        if self.data is None or isinstance(self.data, str):
            return self.data
        return json.dumps(self.data, ensure_ascii=False)
