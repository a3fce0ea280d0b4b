"""For the chains of langchain-classic, which has deprecated them. The package root does not import this."""

from __future__ import annotations

from typing import Any

from mosaic.adapters import Io, awaiting, blocking, finish
from mosaic.calls.templating import TextTemplate

try:
    from langchain_classic.base_memory import BaseMemory
except ModuleNotFoundError as error:
    raise ImportError("langchain_mosaic.classic needs langchain-classic: pip install langchain-classic") from error
from langchain_core.messages import BaseMessage
from pydantic import Field

from langchain_mosaic.chains.exchange import input_key_of, input_messages, output_messages
from langchain_mosaic.conversion.messages import read_message
from langchain_mosaic.history import MosaicChatMessageHistory
from mosaic import ContextManager, InputError, Message
from mosaic.calls.templating import HISTORY_MARK

__all__ = ["MosaicMemory"]


class MosaicMemory(BaseMemory):
    """A chat that keeps everything, and gives a chain the history that fits into `limit` beside the question.

    Args:
        *chat: A store and a chat's id, in either order, or a context.
        **keywords: The attributes below, and the arguments of `MosaicChatMessageHistory`: `store`, `session_id`,
            `user_id`, `context`, `limit`, `lens` and the options of `ContextManager.compile`.

    Attributes:
        memory_key: The prompt variable that gets the history.
        input_key: The key of the question in a chain's input. By default it is a usual key, or the only one.
        output_key: The key of the reply in a chain's output. By default it is a usual key, or the only one.
        return_messages: Whether the history is a list of messages, and not a transcript.
        human_prefix: The user's name in the transcript.
        ai_prefix: The assistant's name in the transcript.
        chat_memory: The history that holds the chat. Give either this or its arguments.

    Raises:
        InputError: The chat is named twice or only in part.
    """

    memory_key: str = "history"
    input_key: str | None = None
    output_key: str | None = None
    return_messages: bool = False
    human_prefix: str = "Human"
    ai_prefix: str = "AI"
    chat_memory: MosaicChatMessageHistory = Field(exclude=True, repr=False)

    def __init__(self, *chat: Any, **keywords: Any) -> None:
        fields = {name: keywords.pop(name) for name in type(self).model_fields if name in keywords}
        if chat or keywords or "chat_memory" not in fields:
            if "chat_memory" in fields:
                raise InputError("chat_memory= has its own chat, limit and lens. Give them to it.")
            fields["chat_memory"] = MosaicChatMessageHistory(*chat, **keywords)
        super().__init__(**fields)

    @property
    def buffer(self) -> str | list[BaseMessage]:
        """The history that a chain would be given."""
        return finish(self._history(blocking, {}))

    @property
    def context(self) -> ContextManager:
        """The whole chat. If it is in a store, this is a copy for reading."""
        return self.chat_memory.context

    @property
    def memory_variables(self) -> list[str]:
        """The prompt variables that this memory fills: `memory_key` alone."""
        return [self.memory_key]

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Give a chain its history.

        Args:
            inputs: The chain's input. Its question is counted and searched for, and not stored.

        Returns:
            The history under `memory_key`.

        Raises:
            BudgetError: The question and what else is required do not fit the limit.
            InputError: Several keys could hold the question.
        """
        return {self.memory_key: finish(self._history(blocking, inputs))}

    async def aload_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Return what `load_memory_variables` does, without blocking the event loop."""
        return {self.memory_key: await self._history(awaiting, inputs)}

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, str]) -> None:
        """Store a question and its reply together.

        Args:
            inputs: The chain's input.
            outputs: The chain's output.

        Raises:
            InputError: Several keys could hold the question, or `output_key` is missing from the output.
        """
        self.chat_memory.add_messages([*self._asked(inputs), *output_messages(outputs, self.output_key, ())])

    async def asave_context(self, inputs: dict[str, Any], outputs: dict[str, str]) -> None:
        """Store a question and its reply as `save_context` does, without blocking the event loop."""
        await self.chat_memory.aadd_messages([*self._asked(inputs), *output_messages(outputs, self.output_key, ())])

    def clear(self) -> None:
        """Forget the messages. Slots stay."""
        self.chat_memory.clear()

    def _asked(self, inputs: dict[str, Any]) -> list[BaseMessage]:
        given = {key: value for key, value in inputs.items() if key not in (self.memory_key, "stop")}
        if not given:
            return []
        keys = [self.input_key] if self.input_key else ["input", "question", "query"]
        messages = input_messages(given[input_key_of(given, keys, "input_key")])
        return [message for message in messages if message.type != "system"]  # system text is for one call

    async def _history(self, io: Io, inputs: dict[str, Any]) -> str | list[BaseMessage]:
        asked = [read_message(message) for message in self._asked(inputs)[-1:]]
        question = asked[0] if asked else None
        if self.return_messages:
            return await self.chat_memory._fitted(io, question)
        speakers = {"user": self.human_prefix, "assistant": self.ai_prefix}
        as_text = TextTemplate([Message("user", HISTORY_MARK), *asked], speakers)
        messages = await self.chat_memory._fitted(io, question, as_text)
        return str(messages[0].text)
