"""Refs: the numbers by which markers name messages, and by which a model reads them back.

In a chat that Mosaic keeps, a message's ref is its position. A caller's list is different: middleware may drop or add
messages on the way to the model, while the tool that reads a ref sees the list as it was. There a ref is a checksum
of the message itself, which is the same in both lists, in every run and in every process.

Such a ref has nine digits. The last four come from the message's text. For a tool call or a result, the first five
come from the ids of its calls, so that it is still found when middleware has changed its text.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable

from mosaic.values.messages import Message, id_by_position, plain_text, stamped

_TEXT_PART = 10_000
_LEAST_CALL_PART = 10_000
_CALL_PARTS = 90_000


def ref_of(message: Message | None, position: int) -> int:
    """The ref of the message that is at a position in its chat."""
    if message is None or message._ref is None:
        return position
    return message._ref


def listed(message: Message, turn: int, position: int) -> Message:
    """A copy of a message as a chat holds it that was made from a caller's list: with no date, and a ref of its own."""
    copy = stamped(message, turn, is_old=True, new_id=id_by_position(position))
    checksum = _checksum(f"{message.role} {plain_text(message)}")
    call_part = checksum // _TEXT_PART
    if _is_step(message):
        call_ids = [call.id for call in message.tool_calls]
        call_part = _checksum(f"{message.tool_call_id} {call_ids}")
    ref = (_LEAST_CALL_PART + call_part % _CALL_PARTS) * _TEXT_PART + checksum % _TEXT_PART
    object.__setattr__(copy, "_ref", ref)
    if message.role == "tool":  # what was worked out about a result may depend on the question in another list
        object.__setattr__(copy, "_memo", [])
    return copy


def positions_of(ref: int, messages: Iterable[tuple[int, Message]]) -> list[int]:
    """The positions of a list's messages that a ref names. There are several only if they say the same."""
    same = []
    same_calls = []
    for position, message in messages:
        if message._ref == ref:
            same.append(position)
        elif message._ref and message._ref // _TEXT_PART == ref // _TEXT_PART and _is_step(message):
            same_calls.append(position)
    if same or len(same_calls) > 1:  # some models use a call's id again
        return same
    return same_calls


def has_own_refs(message: Message | None) -> bool:
    """Whether a message is one of a caller's list."""
    return message is not None and message._ref is not None


def _is_step(message: Message) -> bool:
    return message.role == "tool" or bool(message.tool_calls)


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))
