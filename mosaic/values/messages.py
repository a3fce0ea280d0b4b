"""Messages, in a form that belongs to no provider or framework."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from itertools import takewhile
from typing import Any, Literal, TypeVar, cast

from mosaic.errors import InputError
from mosaic.values import checks
from mosaic.values.blocks import Block, kind_of, text_block
from mosaic.values.checks import EMPTY, check_limits, freeze_mapping

T = TypeVar("T")
Role = Literal["system", "user", "assistant", "tool"]
Content = str | Sequence[Block | str]

ROLES = ("system", "user", "assistant", "tool")
_MEMO_ENTRIES = 8
_OWN_ID_PREFIX = "mo_"
_REPR_CHARACTERS = 80
_set = object.__setattr__  # the way to set a field of a frozen dataclass


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call of a tool that a model asked for.

    Args:
        id: The call's id, which its result gives as `tool_call_id`.
        name: The tool's name.
        arguments: The arguments, as JSON text.
        fields: Any further fields of the call that go back to the provider, as JSON data.

    Raises:
        InputError: `id`, `name` or `arguments` is not a string, or `fields` is not JSON data.
    """

    id: str
    name: str
    arguments: str = "{}"
    fields: Mapping[str, Any] = field(default_factory=lambda: EMPTY, hash=False)

    def __post_init__(self) -> None:
        checks.text("A tool call's id", self.id)
        checks.text("A tool call's name", self.name)
        checks.text("A tool call's arguments (JSON text)", self.arguments)
        _set(self, "fields", freeze_mapping(self.fields, "A tool call"))


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Message:
    """One message of a chat. It is immutable: `replace` makes a changed copy.

    Each argument is also an attribute.

    Args:
        role: "system", "user", "assistant" or "tool".
        content: Text, or a list of content blocks in the form of OpenAI, Anthropic, LangChain or LlamaIndex. The
            attribute is always text: for blocks, that of the text blocks, joined by line breaks.
        tool_calls: The calls that an assistant message asks for.
        tool_call_id: For a tool message, the id of the call that it answers.
        name: The name of the speaker or tool.
        id: The message's id. A chat gives one to a message that has none.
        tags: JSON data that lenses and `get_by_tag` select by. It is not sent to the model.
        metadata: Any other JSON data to keep with the message. It is not sent to the model.
        fields: Further fields that go to the provider, such as `reasoning_content`.
        native: Under a framework's name, what that framework needs to get its own message back. It is never sent or
            counted.
        timestamp: When the message was written. A chat gives the present time to a message that has none.
        turn: The number of the message's turn. A chat sets it when it stores the message.
        pinned: Whether the message is a required part of every request.
        undated: Whether `timestamp` says only when the message was imported, and not when it was written.

    Attributes:
        blocks: The content blocks, unchanged, if the content was given as blocks. Otherwise it is empty.

    Raises:
        InputError: An argument is not usable, or the message has over 50 million characters.
    """

    role: Role
    content: str
    blocks: tuple[Block, ...] = field(hash=False)
    tool_calls: tuple[ToolCall, ...]
    tool_call_id: str | None
    name: str | None
    id: str | None
    tags: Mapping[str, Any] = field(hash=False)
    metadata: Mapping[str, Any] = field(hash=False)
    fields: Mapping[str, Any] = field(hash=False)
    native: Mapping[str, Any] = field(hash=False)
    timestamp: datetime | None
    turn: int | None
    pinned: bool
    undated: bool
    _memo: list[Any] = field(compare=False)  # keys and values in turn: a third the size of a dict
    _ref: int | None = field(compare=False)  # see `refs.py`

    def __init__(
        self,
        role: Role,
        content: Content = "",
        *,
        tool_calls: Iterable[ToolCall] = (),
        tool_call_id: str | None = None,
        name: str | None = None,
        id: str | None = None,
        tags: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        fields: Mapping[str, Any] | None = None,
        native: Mapping[str, Any] | None = None,
        timestamp: datetime | None = None,
        turn: int | None = None,
        pinned: bool = False,
        undated: bool = False,
    ) -> None:
        if not isinstance(pinned, bool):
            raise InputError(f"pinned must be True or False. Got {checks.brief(pinned)}.")
        checks.one_of("role", role, ROLES)
        calls = _checked_calls(role, tool_calls) if tool_calls else ()
        if isinstance(content, str) and not (calls or tags or metadata or fields or native):
            checks.within_size("A message", len(content))
        else:
            parts = content if isinstance(content, list | tuple) else [content]
            check_limits("A message", *parts, *(call.arguments for call in calls), tags, metadata, fields, native)
        text, blocks = _text_and_blocks(content)
        if tool_call_id is not None:
            checks.text("tool_call_id", tool_call_id)
        if name is not None:
            checks.text("A message's name", name)
        if id is not None:
            checks.text("A message's id", id)
        if timestamp is not None and not isinstance(timestamp, datetime):
            raise InputError(f"A message's timestamp must be a datetime. Got {checks.brief(timestamp)}.")
        if turn is not None:
            checks.whole_number("A message's turn", turn)
        _set(self, "role", ROLES[ROLES.index(role)])  # one shared string, not one for each loaded message
        _set(self, "content", text)
        _set(self, "blocks", blocks)
        _set(self, "tool_calls", calls)
        _set(self, "tool_call_id", tool_call_id)
        _set(self, "name", name)
        _set(self, "id", id)
        _set(self, "tags", freeze_mapping(tags, "A message's tags"))
        _set(self, "metadata", freeze_mapping(metadata, "A message's metadata"))
        _set(self, "fields", freeze_mapping(fields, "A message"))
        _set(self, "native", freeze_mapping(native, "A message"))
        _set(self, "timestamp", timestamp)
        _set(self, "turn", turn)
        _set(self, "pinned", pinned)
        _set(self, "undated", bool(undated))
        _set(self, "_memo", [])
        _set(self, "_ref", None)

    @property
    def day(self) -> date | None:
        """The date on which the message was written, or `None` if it has no timestamp or is `undated`."""
        if self.timestamp is None or self.undated:
            return None
        return self.timestamp.date()

    def replace(self, **changes: Any) -> Message:
        """A copy of the message with some of its arguments changed.

        Args:
            **changes: New values for any of the arguments of `Message`, such as `content="Hello"`.

        Raises:
            InputError: A new value is not usable.
        """
        arguments = {name: getattr(self, name) for name in _KEYWORDS}
        return Message(**{"role": self.role, "content": self.blocks or self.content, **arguments, **changes})

    def __repr__(self) -> str:
        text = self.content
        if len(text) > _REPR_CHARACTERS:
            text = text[:_REPR_CHARACTERS] + "..."
        parts = [repr(self.role), repr(text)]
        for name in ("tool_calls", "tool_call_id", "name", "tags", "turn", "pinned"):
            value = getattr(self, name)
            if value or (name == "turn" and value == 0):
                parts.append(f"{name}={value!r}")
        return f"Message({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.role, self.blocks or self.content, {name: getattr(self, name) for name in _KEYWORDS})

    def __deepcopy__(self, memo: object) -> Message:
        return self


# The constructor's keywords: those that a chat leaves as they are, and those that `stamped` sets.
_KEPT_KEYWORDS = ("tool_calls", "tool_call_id", "name", "tags", "metadata", "fields", "native", "pinned")
_KEYWORDS = (*_KEPT_KEYWORDS, "undated", "id", "timestamp", "turn")
_KEPT_FIELDS = ("role", "content", "blocks", *_KEPT_KEYWORDS, "_memo")


def stamped(message: Message, turn: int | None, *, is_old: bool = False, new_id: str | None = None) -> Message:
    """A copy of a message as a chat stores it: with a turn, an id and a time. It shares the original's token counts.

    With `is_old`, the message is being imported, so it is `undated` unless it has a time of its own. `new_id`
    is for a message that has no id, which otherwise gets a random one.
    """
    copy = object.__new__(Message)
    for name in _KEPT_FIELDS:
        _set(copy, name, getattr(message, name))
    _set(copy, "timestamp", message.timestamp or datetime.now(UTC))
    _set(copy, "undated", message.undated or (is_old and not message.timestamp))
    _set(copy, "turn", turn)
    _set(copy, "_ref", None)
    _set(copy, "id", message.id or new_id or f"{_OWN_ID_PREFIX}{os.urandom(6).hex()}")
    return copy


def exchange_numbers(messages: Sequence[Message]) -> list[int]:
    """For each message, how many exchanges have ended before it: a question after a reply starts the next."""
    numbers = []
    number = 0
    is_asked = False
    is_answered = False
    for message in messages:
        if message.role == "user":
            if is_answered:
                number += 1
            is_asked = True
            is_answered = False
        elif message.role == "assistant" and is_asked:
            is_answered = True
        numbers.append(number)
    return numbers


def id_by_position(position: int) -> str:
    """The id of a stored message that has none, as release 0.1.0 allowed."""
    return f"{_OWN_ID_PREFIX}{position}"


def given_id(message: Message) -> str | None:
    """The message's id, unless Mosaic made it up."""
    if message.id is None or message.id.startswith(_OWN_ID_PREFIX):
        return None
    return message.id


def memoized(message: Message, key: Hashable, derive: Callable[[Message], T]) -> T:
    """`derive(message)`, worked out once and kept on the message under `key`.

    The result must not depend on the message's id, turn or timestamp, since `stamped` copies share it.
    """
    memo = message._memo
    if memo and memo[0] is key:  # the commonest case: the count of the first meter
        return cast(T, memo[1])
    value: T
    items = iter(memo)
    for known, value in zip(items, items):  # noqa: B905  (two at a time: a key, then its value)
        if known is key or known == key:
            return value
    value = derive(message)
    del memo[2 * (_MEMO_ENTRIES - 1) :]  # the earliest entries, its token counts, are the ones worth keeping
    memo += key, value
    return value


def with_text(message: Message, text: str) -> Message:
    """The message with other text, in the place of its first text block. Other blocks stay."""
    others = [block for block in message.blocks if kind_of(block) != "text"]
    if not others:
        return message.replace(content=text)
    first = next((index for index, block in enumerate(message.blocks) if kind_of(block) == "text"), len(others))
    new_block = dict(text_block(text))
    if first < len(message.blocks):
        # OpenAI's reasoning item is tied to the item that follows it by this id.
        old_block = message.blocks[first]
        new_block.update({key: old_block[key] for key in ("id", "phase") if key in old_block})
    return message.replace(content=[*others[:first], new_block, *others[first:]])


def is_blank(message: Message) -> bool:
    """Whether a message has no tool calls, no text but whitespace, and no media or unknown block."""
    if message.tool_calls or (message.content and not message.content.isspace()):
        return False
    return all(kind_of(block) in ("text", "reasoning", "call") for block in message.blocks)


def plain_text(message: Message) -> str:
    """A message's text and its calls, as recall, summaries and reports quote it."""
    if not message.tool_calls:
        return message.content
    calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
    return " ".join([message.content, *calls]).lstrip()


def arguments_object(arguments: str) -> dict[str, Any] | None:
    """A call's arguments as a dict, or `None` if they are not a JSON object. An empty text gives an empty dict."""
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def given_arguments(arguments: object) -> Mapping[str, Any]:
    """The arguments of a model's call, from JSON text or a mapping. Anything else gives none."""
    if isinstance(arguments, str):
        arguments = arguments_object(arguments)
    return arguments if isinstance(arguments, Mapping) else {}


def leading_system(messages: Iterable[Message]) -> list[Message]:
    """The system messages that come before any other."""
    return list(takewhile(lambda message: message.role == "system", messages))


def digest_of(message: Message) -> int:
    """A hash of a message's role, name, text and calls: all that a summary or a vector can be made from."""
    text = f"{message.role}\n{message.name}\n{plain_text(message)}"
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())


def with_substitution(message: Message, mark: str, text: str) -> Message:
    """The message with `text` in the place of each `mark`."""
    blocks = [
        {**block, "text": block["text"].replace(mark, text)} if kind_of(block) == "text" else block
        for block in message.blocks
    ]
    return message.replace(content=blocks or message.content.replace(mark, text))


def _rebuild(role: Role, content: Content, keywords: dict[str, Any]) -> Message:
    return Message(role, content, **keywords)


def _text_and_blocks(content: object) -> tuple[str, tuple[Block, ...]]:
    if isinstance(content, str):
        return content, ()
    if not isinstance(content, list | tuple):
        raise InputError(f"A message's content must be a string or a list of blocks. Got {checks.brief(content)}.")
    blocks = tuple(
        freeze_mapping(text_block(block) if isinstance(block, str) else block, "A content block") for block in content
    )
    return "\n".join(block["text"] for block in blocks if kind_of(block) == "text"), blocks


def _checked_calls(role: str, tool_calls: Iterable[ToolCall]) -> tuple[ToolCall, ...]:
    calls = tuple(tool_calls) if isinstance(tool_calls, Iterable) else (tool_calls,)
    if calls and role != "assistant":
        raise InputError(f"Only an assistant message can have tool calls, and this one's role is {role!r}.")
    if not all(isinstance(call, ToolCall) for call in calls):
        raise InputError("tool_calls must be ToolCall objects. For OpenAI-style dicts, use from_openai.")
    return calls
