"""The model call for a list of LangChain's messages that the caller keeps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, ChatMessage, HumanMessage, SystemMessage
from langchain_core.prompt_values import PromptValue

from langchain_mosaic.calls.finding import LimitedCall
from langchain_mosaic.calls.models import model_of
from langchain_mosaic.conversion.messages import as_given, as_messages, read_message, read_wording
from mosaic import Message
from mosaic.adapters import Frame, Io, Settings
from mosaic.calls.lists.chats import ListedChat, ListFormat, open_list, text_in
from mosaic.compiler.request import names_in
from mosaic.compiler.tools.finder import FOUND_TOOLS
from mosaic.turns.working_copies import state_of


class ListCall(LimitedCall):
    """One call of a model with a list of messages. Those that are sent whole are the caller's own objects."""

    is_part_of_run = False

    def __init__(self, chat: ListedChat[BaseMessage], settings: Settings) -> None:
        system = list(map(read_wording, chat.system))
        super().__init__(chat.context, settings.lens, settings.options, frame=Frame(system))
        self._given = chat.given

    @classmethod
    async def fitted(
        cls,
        io: Io,
        input: Any,
        model: BaseChatModel,
        keywords: Mapping[str, Any],
        settings: Settings,
        *,
        searches: bool,
    ) -> Self:
        """Fit whatever a chat model takes as input, for a call of `model` with these keywords.

        `searches` says whether the caller reads the reply, and so can have a call of `find_tools` answered.
        """
        chat = await open_list(io, messages_in(input), LANGCHAIN, settings.options)
        call = cls(chat, settings)
        described = model_of(model, keywords)
        call.can_select_tools = len(keywords.get("tools") or ()) == len(described.tools)
        if not searches:
            call.searches_left = 0
        if described.tools and not {"any", "required"}.isdisjoint(names_in(described.tool_choice)):
            # An agent that must end in structured output binds the tool for that last.
            last = described.tools[-1]
            described = described._replace(tool_choice=[described.tool_choice, last.get("function", last).get("name")])
        return await call.fit(io, described)

    def _written(self) -> list[BaseMessage]:
        history = state_of(self.context).messages
        return [as_given(message, self._given, history) for message in self.prompt.messages]


def messages_in(input: Any) -> Sequence[BaseMessage]:
    """The messages of a chat model's input: a text, a prompt's value, or a list of anything like a message."""
    if isinstance(input, str):
        return [HumanMessage(input)]
    if isinstance(input, PromptValue):
        input = input.to_messages()
    elif isinstance(input, BaseMessage):
        input = [input]
    if isinstance(input, list) and all(issubclass(kind, BaseMessage) for kind in set(map(type, input))):
        return input  # converting a long list would take longer than fitting it
    return as_messages(input)


def _read(message: BaseMessage, position: int) -> Message:
    read = read_message(message.model_copy(update={"id": None}), position)
    if found := message.response_metadata.get(FOUND_TOOLS):
        return read.replace(metadata={FOUND_TOOLS: found})
    return read


def _fields(message: BaseMessage) -> list[Any]:
    """All of a message that a request depends on. That leaves out its id, which a graph may make anew for each run."""
    fields = message.__dict__
    get = fields.get
    found = [
        fields["type"],
        fields["content"],
        fields["name"],
        fields["additional_kwargs"],
        get("role"),
        get("tool_calls"),
        get("invalid_tool_calls"),
        get("tool_call_id"),
    ]
    if metadata := fields["response_metadata"]:  # it says which provider can read the message's own blocks
        found += [metadata.get("model_provider"), metadata.get("id"), metadata.get(FOUND_TOOLS)]
    return found


def _text(message: BaseMessage) -> str:
    return text_in(message.content)


def _is_system(message: BaseMessage) -> bool:
    if isinstance(message, ChatMessage):
        return message.role in ("system", "developer")
    return isinstance(message, SystemMessage)


LANGCHAIN = ListFormat(_read, _fields, _text, _is_system)
