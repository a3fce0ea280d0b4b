"""The methods of `ContextManager` that add, change and look up messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import islice, pairwise
from typing import Any

from mosaic.chat.changes import Append, Erase, Pin
from mosaic.chat.history import History
from mosaic.chat.retries import RepeatedQuestion, retried_positions
from mosaic.context.copies import with_later_copies
from mosaic.context.state_holder import StateHolder
from mosaic.errors import InputError
from mosaic.values import checks
from mosaic.values.messages import ROLES, Content, Message, Role, ToolCall
from mosaic.values.openai_format import SupportsModelDump, from_openai


class MessageMethods(StateHolder):
    """Writing and querying a context's messages."""

    def add_message(
        self,
        role: Role,
        content: Content = "",
        *,
        tags: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        tool_calls: Iterable[ToolCall] = (),
        tool_call_id: str | None = None,
        name: str | None = None,
        id: str | None = None,
        timestamp: datetime | None = None,
        pinned: bool = False,
    ) -> Message:
        """Store a message in the current turn.

        Args:
            role: "system", "user", "assistant" or "tool".
            content: Text, or a list of content blocks in the form of OpenAI, Anthropic, LangChain or LlamaIndex.
            tags: JSON data that lenses and `get_by_tag` select by. It is not sent to the model.
            metadata: Any other JSON data to keep with the message. It is not sent to the model.
            tool_calls: The calls that an assistant message asks for.
            tool_call_id: For a tool message, the id of the call that it answers.
            name: The name of the speaker or tool.
            id: Your own id for the message. By default Mosaic makes one. If a recent message has the same id and
                content, this one is taken for a retry, and is not stored again. If it is a question that has a reply
                already, the next request still ends with it, and a new reply is stored beside the first.
            timestamp: When the message was written. The default is now.
            pinned: Whether to keep the message in every request, as `pin` does.

        Returns:
            The stored message, with its `id`, `turn` and `timestamp`.

        Raises:
            InputError: An argument is not usable, or the message is too large.
        """
        message = Message(
            role,
            content,
            tags=tags,
            metadata=metadata,
            tool_calls=tool_calls,
            tool_call_id=tool_call_id,
            name=name,
            id=id,
            timestamp=timestamp,
            pinned=pinned,
        )
        with self._lock:
            retried = self._add([message])
            history = self._state.messages
        return history[retried[0] if retried else history.end - 1]

    def add_messages(self, messages: Iterable[Message | Mapping[str, Any] | SupportsModelDump]) -> None:
        """Store several messages: all of them, or none if one is faulty.

        A list that holds several exchanges is an import, and each exchange becomes a turn of its own. Messages
        at its start that repeat recent ones, with the same ids, are taken for a retry, and are not stored again.

        Args:
            messages: `Message` objects, Chat Completions dicts, or the OpenAI SDK's message objects.

        Raises:
            InputError: A message is faulty. The error gives its index.
        """
        self._add(from_openai(messages))

    def _add(self, messages: Sequence[Message]) -> list[int]:
        """Store the messages that are new, and give the positions of those that the chat already had."""
        with self._lock:
            retried = retried_positions(messages, self._state)
            state = self._apply(Append(messages, self._max_messages, skips_retries=True))
            if retried and len(retried) == len(messages):
                last = messages[-1]
                repeat = RepeatedQuestion(str(last.id), state.turn, state.messages.end)
                self._repeated_question = repeat if last.role == "user" else None
        return retried

    def pin(self, message_id: str) -> None:
        """Make a message a required part of every request, unless the lens's `roles`, `tags` or `filter` hide it.

        Args:
            message_id: The `id` of a stored message.

        Raises:
            InputError: The chat has no such message.
        """
        self._message(message_id)
        self._apply(Pin(message_id, pinned=True))

    def unpin(self, message_id: str) -> None:
        """Let a pinned message be cut from requests again, like any other.

        Args:
            message_id: The `id` of a stored message.

        Raises:
            InputError: The chat has no such message.
        """
        self._message(message_id)
        self._apply(Pin(message_id, pinned=False))

    def edit_message(self, message_id: str, content: Content) -> None:
        """Replace a message's content, and delete the summaries and vectors that were made from the old text.

        The message keeps its id, time and place. It loses its `fields` and `native`, which may repeat the old text.
        So may the later results of `search_history` and `read_history`, whose text gives way to a note.

        Args:
            message_id: The `id` of a stored message.
            content: The new text or content blocks.

        Raises:
            InputError: The chat has no such message, or the content is not usable.
        """
        edited = self._message(message_id).replace(content=content)
        self._apply(*with_later_copies(Erase(message_id, edited.blocks or edited.content), self._state.messages))

    def remove_message(self, message_id: str) -> None:
        """Delete a message, with the summaries and vectors that were made from it.

        The later results of `search_history` and `read_history` may quote it, so their text gives way to a note.

        Args:
            message_id: The `id` of a stored message. If several messages have it, all of them are deleted.

        Raises:
            InputError: The chat has no such message.
        """
        self._message(message_id)
        self._apply(*with_later_copies(Erase(message_id), self._state.messages))

    def all_messages(self) -> list[Message]:
        """Every stored message, oldest first."""
        return list(self._messages)

    def last_by_role(self, role: Role) -> Message | None:
        """The newest message of a role, or `None` if there is none.

        Args:
            role: "system", "user", "assistant" or "tool".
        """
        checks.one_of("role", role, ROLES)
        return self._messages.newest(lambda message: message.role == role)

    def recent(self, count: float) -> list[Message]:
        """The newest messages, oldest first.

        Args:
            count: How many to return at most. A fraction is rounded down, and a negative or NaN count gives none.
        """
        return list(islice(reversed(self._messages), checks.clamped(count)))[::-1]

    def recent_pairs(self, count: float) -> list[tuple[Message, Message]]:
        """The newest pairs of a user message and the assistant message directly after it, oldest first.

        Args:
            count: How many pairs to return at most. A fraction is rounded down, and a negative or NaN count gives none.
        """
        pairs = (
            (first, second)
            for second, first in pairwise(reversed(self._messages))
            if (first.role, second.role) == ("user", "assistant")
        )
        return list(islice(pairs, checks.clamped(count)))[::-1]

    def depth(self) -> int:
        """The number of user messages in the chat."""
        return sum(message.role == "user" for message in self._messages)

    def search(self, text: str, *, role: Role | None = None, limit: float | None = None) -> list[Message]:
        """The messages that contain a text, newest first.

        Args:
            text: The exact text to look for. Upper and lower case count as the same.
            role: Search only the messages of this role.
            limit: Return at most this many messages.
        """
        wanted = checks.text("The text to search for", text).casefold()
        if role is not None:
            checks.one_of("role", role, ROLES)
        matches = (
            message
            for message in reversed(self._messages)
            if role in (None, message.role) and wanted in message.content.casefold()
        )
        if limit is None:
            return list(matches)
        return list(islice(matches, checks.clamped(limit)))

    def get_by_tag(self, key: str, value: Any = ...) -> list[Message]:
        """The messages that have a tag, oldest first.

        Args:
            key: The tag's name.
            value: The value that the tag must have. Leave it out to match any.
        """
        tagged = (message for message in self._messages if key in message.tags)
        return [message for message in tagged if value is ... or message.tags[key] == value]

    @property
    def _messages(self) -> History:
        return self._state.messages.for_readers()

    def _message(self, message_id: str) -> Message:
        """The stored message with this id. Raises `InputError` if there is none."""
        history = self._state.messages
        position = history.position_of(checks.text("A message's id", message_id))
        if position is None:
            raise InputError(f"This chat has no message with the id {message_id!r}. Use the `id` of a stored message.")
        return history[position]
