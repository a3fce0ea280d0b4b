"""The model call for a list of LlamaIndex's messages that the caller keeps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from llama_index.core.base.llms.types import ChatMessage, MessageRole
from llama_index.core.llms import LLM

from llama_index_mosaic.conversion.messages import from_llama, from_llama_index
from llama_index_mosaic.limit.react import has_only_steps, steps_as_calls, steps_as_text
from llama_index_mosaic.models import LlamaIndexCall, Rendering, as_text_messages, model_of
from mosaic import Message
from mosaic.adapters import Frame, Io, Model, Options, Settings
from mosaic.calls.lists.chats import ListedChat, ListFormat, open_list
from mosaic.calls.templating import counted_as_text
from mosaic.compiler.request import Request


class ListCall(LlamaIndexCall):
    """One call of an LLM with a list of messages."""

    def __init__(self, chat: ListedChat[ChatMessage], llm: LLM, settings: Settings, options: Options) -> None:
        super().__init__(chat.context, settings.lens, options, frame=Frame(from_llama_index(chat.system)))
        self._llm = llm
        self._given = chat.given

    @classmethod
    async def fitted(
        cls,
        io: Io,
        messages: Sequence[ChatMessage],
        llm: LLM,
        settings: Settings,
        tools: Sequence[Any],
        response_format: Any,
    ) -> Self:
        """Fit a list of messages, for a call of `llm` with these tool schemas and this response format."""
        model = model_of(llm, tools, response_format)
        options = settings.options
        if not llm.metadata.is_chat_model:
            options = counted_as_text(model.complete(options), Rendering(llm.messages_to_prompt))
        chat = await open_messages(io, steps_as_calls(messages), options)
        return await cls(chat, llm, settings, options).fit(io, model)

    def sent_by(self, send: Callable[[Any, list[ChatMessage]], Any]) -> Any:
        """Give the LLM and the call's present request to `send`, and return what that gives."""
        if not self._llm.metadata.is_chat_model:
            return send(self._llm, as_text_messages(self.to_send()))
        return send(*self.request_to(self._llm))

    def to_send(self) -> Sequence[Message]:
        return steps_as_text(self.prompt.messages)

    def _request_to(self, model: Model) -> Request:
        request = super()._request_to(model)
        if request.rules.refuses_calls and has_only_steps(self._given):  # they will be text again when they are sent
            return request._replace(route=replace(request.rules, refuses_calls=False))
        return request


async def open_messages(io: Io, messages: Sequence[ChatMessage], options: Options) -> ListedChat[ChatMessage]:
    """Make a chat of a list of LlamaIndex's messages."""
    if not all(issubclass(kind, ChatMessage) for kind in set(map(type, messages))):
        from_llama_index(messages)  # it raises the error that says what is wrong
    return await open_list(io, list(messages), _LLAMA_INDEX, options)


def _read(message: ChatMessage, position: int) -> Message:
    return from_llama(message)


def _fields(message: ChatMessage) -> list[Any]:
    return [message.role, message.additional_kwargs, *map(_block_fields, message.blocks)]


def _block_fields(block: Any) -> Any:
    fields = vars(block)
    if fields.get("block_type") in ("citable", "citation"):  # these hold blocks of their own
        return block.model_dump()
    return fields


def _text(message: ChatMessage) -> str:
    return "".join([vars(block).get("text") or "" for block in message.blocks])


def _is_system(message: ChatMessage) -> bool:
    return message.role in (MessageRole.SYSTEM, MessageRole.DEVELOPER)


_LLAMA_INDEX = ListFormat(_read, _fields, _text, _is_system)
