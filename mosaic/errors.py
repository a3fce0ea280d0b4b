"""The errors that Mosaic raises."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from mosaic.values.messages import Message


HOW_TO_NAME_A_USER = "Name one at the chat's first turn: store.turn(chat_id, user=...), or `user_id` in an adapter."
TOOLS_PART = "tools and framing"
_FEWER_TOOLS = " To send only the tools that are likely to be needed, pass select_tools=True."


class MosaicError(Exception):
    """The base of every error that Mosaic raises."""


class InputError(MosaicError, ValueError):
    """An argument is not usable. Nothing was changed."""


class BudgetError(MosaicError):
    """The required parts of a request do not fit its limit.

    Args:
        message: What happened, and the remedy.
        limit: The tokens that were available. It is also an attribute.
        required: The tokens that each required part needs, by the part's name. It is also an attribute.
    """

    def __init__(self, message: str, limit: int = 0, required: Mapping[str, int] | None = None) -> None:
        super().__init__(message)
        self.limit = limit
        self.required = dict(required or {})

    @property
    def shortfall(self) -> int:
        """How many tokens the required parts need beyond the limit."""
        return sum(self.required.values()) - self.limit

    @classmethod
    def over(cls, limit: int, required: Mapping[str, int]) -> BudgetError:
        """Make the error for parts that exceed a limit, with a message that lists them.

        Args:
            limit: The tokens that were available.
            required: The tokens that each part needs, by name. Parts that need none are left out.
        """
        required = {name: tokens for name, tokens in required.items() if tokens}
        total = sum(required.values())
        parts = ", ".join(f"{name} {tokens}" for name, tokens in required.items())
        message = (
            f"The required parts need {total} tokens ({parts}), but the limit is {limit}: "
            f"{total - limit} short. Raise the limit or shorten one of them."
        )
        largest = max(required, key=required.__getitem__, default="")
        if largest == TOOLS_PART and required[TOOLS_PART] > limit / 2:
            message += _FEWER_TOOLS
        return cls(message, limit, required)


class OwnershipError(MosaicError):
    """A writer tried to change a slot that it does not own."""


class SlotValueError(MosaicError, ValueError):
    """A value does not suit its slot, or would not come back equal from storage."""


class TransactionError(MosaicError):
    """A call needs a transaction or turn to be open, or to be closed."""


class SnapshotError(MosaicError, ValueError):
    """A snapshot is corrupt, or was written by a newer version."""


class StoreError(MosaicError):
    """The database could not be used."""


class CorruptChatError(StoreError):
    """A stored chat's rows are damaged. The database, and its other chats, can still be used."""


class ConflictError(MosaicError):
    """An overlapping turn or an erasure got there first, so this turn stored nothing.

    Run the turn again. Unless something was `erased`, you may add its `messages` in a new turn instead.

    Args:
        message: What happened, and the remedy.
        messages: The messages that this turn had added, or none if their user was erased. It is also an attribute.
        slots: The names of the slots that both turns wrote, if any. It is also an attribute.
        erased: "chat" if the chat, or a message of it, was erased during the turn, "user" if its user was, and
            otherwise `None`. It is also an attribute.
    """

    def __init__(
        self,
        message: str,
        messages: Sequence[Message] = (),
        slots: Sequence[str] = (),
        erased: Literal["chat", "user"] | None = None,
    ) -> None:
        super().__init__(message)
        self.messages = list(messages)
        self.slots = list(slots)
        self.erased = erased
