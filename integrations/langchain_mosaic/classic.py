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

    Besides its fields it takes the arguments of `MosaicChatMessageHistory`: the chat, `limit`, `lens` and the options.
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
        """The whole chat. That of a store is a copy."""
        return self.chat_memory.context

    @property
    def memory_variables(self) -> list[str]:
        return [self.memory_key]

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {self.memory_key: finish(self._history(blocking, inputs))}

    async def aload_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {self.memory_key: await self._history(awaiting, inputs)}

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, str]) -> None:
        self.chat_memory.add_messages([*self._asked(inputs), *output_messages(outputs, self.output_key, ())])

    async def asave_context(self, inputs: dict[str, Any], outputs: dict[str, str]) -> None:
        await self.chat_memory.aadd_messages([*self._asked(inputs), *output_messages(outputs, self.output_key, ())])

    def clear(self) -> None:
        """Forget the messages. Slots stay."""
        self.chat_memory.clear()

    def _asked(self, inputs: dict[str, Any]) -> list[BaseMessage]:
        given = {key: value for key, value in inputs.items() if key not in (self.memory_key, "stop")}
        keys = [self.input_key] if self.input_key else ["input", "question", "query"]
        return input_messages(given[input_key_of(given, keys, "input_key")]) if given else []

    async def _history(self, io: Io, inputs: dict[str, Any]) -> str | list[BaseMessage]:
        asked = [read_message(message) for message in self._asked(inputs)[-1:]]
        speakers = {"user": self.human_prefix, "assistant": self.ai_prefix}
        as_text = None if self.return_messages else TextTemplate([Message("user", HISTORY_MARK), *asked], speakers)
        messages = await self.chat_memory._fitted(io, next(iter(asked), None), as_text)
        return str(messages[0].text) if as_text else messages
