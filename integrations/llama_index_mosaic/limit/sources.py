"""What a limited LLM makes its request from: the list that it is given, or the chat of a `MosaicMemory` behind that."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from llama_index.core.base.llms.types import ChatMessage, MessageRole

from llama_index_mosaic.conversion.messages import all_to_send, from_llama, from_llama_index
from llama_index_mosaic.memory.handed_out import HandedOut, find_handed_out
from mosaic import BudgetError, ContextManager, Message
from mosaic.adapters import Frame, Io, ModelCall, Settings
from mosaic.calls.lists.chats import ListFormat, open_list
from mosaic.lenses import EVERYTHING
from mosaic.turns.questions import open_question
from mosaic.turns.working_copies import with_read_only_memories

C = TypeVar("C", bound=ModelCall)

_CUTS = ("messages_shortened", "messages_quoted", "messages_left_out")


class Source(NamedTuple):
    """A chat to compile, with its settings and what goes around it."""

    context: ContextManager
    settings: Settings
    frame: Frame
    question: Message | None = None
    """The question, if the chat does not have it."""


async def fitted_call(
    io: Io, messages: Sequence[ChatMessage], settings: Settings, fit: Callable[[Source], Awaitable[C]]
) -> C:
    """The call that `fit` makes of a list. If that must be cut and a memory handed it out, it is made of that chat."""
    if not all(issubclass(kind, ChatMessage) for kind in set(map(type, messages))):
        from_llama_index(messages)  # it raises the error that says what is wrong
    # A lens of the model's own might hide less than the memory's, or more.
    found = find_handed_out(messages) if settings.lens is EVERYTHING else None
    if found is None:
        return await fit(await _list(io, messages, settings))
    without_models = replace(settings, options=replace(settings.options, summarizer=None, embed=None))
    with suppress(BudgetError):
        call = await fit(await _list(io, messages, without_models))
        figures = call.prompt.figures
        if not any(figures[name] for name in _CUTS):
            return call
    history, start = found
    if history.watch:
        await io(history.watch.check, history.watch.acheck)
    return await fit(_chat_behind(messages, history, start, settings))


async def _list(io: Io, messages: Sequence[ChatMessage], settings: Settings) -> Source:
    chat = await open_list(io, list(messages), _LLAMA_INDEX, settings.options)
    return Source(chat.context, settings, Frame(from_llama_index(chat.system)))


def _chat_behind(messages: Sequence[ChatMessage], history: HandedOut, start: int, own: Settings) -> Source:
    """A copy of the memory's chat, with what the caller has put before and after its history."""
    end = start + len(history.turns)
    chat = with_read_only_memories(history.context)
    worded = _reworded(chat, history.turns[-1], messages[end - 1])
    after = from_llama_index(messages[end:])  # not in the chat, where the memory's lens might hide them
    question = after.pop(0) if after and after[0].role == "user" and not open_question(chat) else None
    settings = history.settings.over(own)
    sizes = {name: getattr(own.options, name) for name in ("limit", "reserve", "model", "counter")}
    # The copy is not stored, so a new summary would be paid for again at every call.
    options = replace(settings.options, **sizes, summarizer=None)
    frame = Frame(from_llama_index(messages[:start]), worded, after, replaces_system=True)
    return Source(chat, replace(settings, options=options), frame, question)


def _reworded(chat: ContextManager, handed_out: Message, given: ChatMessage) -> Message | None:
    """The chat's question with the text that the caller has put around it, as an agent does with its state."""
    question = open_question(chat)
    text = all_to_send([handed_out])[0].content or ""
    if question is None or not given.content or given.content == text:
        return None
    return question.replace(content=given.content.replace(text, question.content, 1))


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
