"""The model call for a list of LlamaIndex's messages that the caller keeps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, MessageRole
from llama_index.core.llms import LLM
from llama_index.core.tools import BaseTool

from llama_index_mosaic.agents.tools import finder_tool, schema_of
from llama_index_mosaic.conversion.messages import from_llama, from_llama_index, reply_of
from llama_index_mosaic.limit.react import has_only_steps, steps_as_calls, steps_as_text
from llama_index_mosaic.models import LlamaIndexCall, Rendering, as_text_messages, model_of
from mosaic import Message
from mosaic.adapters import Frame, Io, Model, Options, Settings
from mosaic.calls.lists.chats import ListedChat, ListFormat, open_list
from mosaic.calls.lists.finding import FindingCall
from mosaic.calls.templating import counted_as_text
from mosaic.compiler.request import Request

Send = Callable[[Any, list[ChatMessage], list[Any]], Any]
"""A function that sends messages and tools to an LLM."""


class ListCall(FindingCall, LlamaIndexCall):
    """One call of an LLM with a list of messages."""

    def __init__(self, chat: ListedChat[ChatMessage], llm: LLM, settings: Settings, options: Options) -> None:
        super().__init__(chat.context, settings.lens, options, frame=Frame(from_llama_index(chat.system)))
        self._llm = llm
        self._given = chat.given
        self._tools: Sequence[Any] = ()

    @classmethod
    async def fitted(
        cls,
        io: Io,
        messages: Sequence[ChatMessage],
        llm: LLM,
        settings: Settings,
        tools: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Self:
        """Fit a list of messages, for a call of `llm` with these keywords and these tools or schemas."""
        are_objects = all(isinstance(tool, BaseTool) for tool in tools)
        schemas = [schema_of(tool.metadata) for tool in tools] if are_objects else tools
        model = model_of(llm, schemas, keywords.get("response_format"))
        model = model._replace(tool_choice=[keywords.get("tool_choice"), "handoff"])  # a workflow's own tool
        options = settings.options
        if not llm.metadata.is_chat_model:
            options = counted_as_text(model.complete(options), Rendering(llm.messages_to_prompt))
        chat = await open_messages(io, steps_as_calls(messages), options)
        call = cls(chat, llm, settings, options)
        call.can_select_tools = are_objects
        call._tools = tools
        return await call.fit(io, model)

    def goes_on_after(self, response: ChatResponse) -> bool:
        """Learn from a response, and return whether it called `find_tools`, so that the request must be sent again."""
        self.learn_from(response)
        if not self.may_search:
            return False
        llm: Any = self._llm
        calls = llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)
        return self.answer_search(reply_of(response.message, calls))

    def sent_by(self, send: Send) -> Any:
        """Give the LLM and the call's present messages and tools to `send`, and return what that gives."""
        tools = self.chosen_tools(self._tools)
        if self.finder:
            tools.append(finder_tool(self.finder, self.prompt.find_tools))
        if not self._llm.metadata.is_chat_model:
            return send(self._llm, as_text_messages(self.to_send()), tools)
        return send(*self.request_to(self._llm), tools)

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
