"""`fit`: the request for a plain list of messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from mosaic.basics.flows import blocking, finish
from mosaic.calls.lists.chats import ListedChat, ListFormat, chat_of, check_list_options, text_in
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.request import Frame, Options
from mosaic.context.manager import ContextManager
from mosaic.context.requests import CompileKeywords
from mosaic.errors import InputError
from mosaic.lenses import LensLike
from mosaic.values import checks
from mosaic.values.messages import Message
from mosaic.values.openai_format import SupportsModelDump, from_openai, read_message

MessageLike = Message | Mapping[str, Any] | SupportsModelDump


def fit(
    messages: Iterable[MessageLike], *, limit: int, lens: LensLike | None = None, **keywords: Unpack[CompileKeywords]
) -> Prompt:
    """Build the request for a list of messages that you keep: what fits the limit, and what the question is about.

    The list is the whole chat. It is not changed, and nothing is stored. A list that extends a recent one costs only
    its new messages, since the process keeps its counts and its index in a cache of bounded size.

    Args:
        messages: Chat Completions dicts, the OpenAI SDK's message objects, or `Message` objects. The system messages
            at the start, the last question and the newest tool call are always sent.
        limit: The tokens that the request may use, tool schemas and framing included.
        lens: Which messages the request may see. By default, all.
        **keywords: `tools`, `response_format`, `system`, `question`, and the options, such as `model`, `reserve` and
            `recall`. `ContextManager.compile` explains them. An `embed` or a `summarizer` is called as needed.

    Returns:
        A `Prompt`. Send its `to_openai()`. Its `report` says what was cut, and why.

    Raises:
        BudgetError: The required parts alone do not fit.
        InputError: A message is faulty, or an argument is unknown or not usable.
    """
    request = ContextManager()._request(lens, limit, keywords)
    check_list_options(request.options)
    chat = chat_of_plain(messages, request.options)
    request = request._replace(frame=Frame(from_openai(chat.system)))
    finish(chat.context._prepare(blocking, request))
    return chat.context._compile(request)


def chat_of_plain(messages: Iterable[MessageLike], options: Options) -> ListedChat[Any]:
    """Make a chat of a list of dicts, SDK objects or `Message` objects."""
    if isinstance(messages, Mapping | str) or not isinstance(messages, Iterable):
        raise InputError(f"Expected a list of messages. Got {checks.brief(messages)}.")
    plain = [message if type(message) is dict else _as_data(message) for message in messages]
    try:
        return chat_of(plain, _PLAIN, options)
    except (InputError, RecursionError):
        from_openai(plain)  # it raises the error that gives the message's index in the whole list
        raise


def _as_data(message: object) -> Message | dict[str, Any]:
    if isinstance(message, Message):
        return message
    if isinstance(message, Mapping):
        return dict(message)
    if type(message).__module__.partition(".")[0] in ("langchain_core", "llama_index"):
        raise InputError(
            f"fit takes OpenAI's dicts, and got a framework's {type(message).__name__}. Wrap the model in its "
            "adapter's with_limit(llm, limit=...), or convert the list with from_langchain or from_llama_index."
        )
    if hasattr(message, "model_dump"):
        return dict(message.model_dump(exclude_none=True))
    raise InputError(f"A message must be a dict with a 'role'. Got {checks.brief(message)}.")


def _read(message: Message | dict[str, Any], position: int) -> Message:
    return message if isinstance(message, Message) else read_message(message)


def _text(message: Message | dict[str, Any]) -> str:
    if isinstance(message, Message):
        return message.content
    return text_in(message.get("content"))


def _is_system(message: Message | dict[str, Any]) -> bool:
    role = message.role if isinstance(message, Message) else message.get("role")
    return role in ("system", "developer")


def _fields(message: Message | dict[str, Any]) -> Any:
    """A dict is its own fields. A `Message` is put in a list, whose comparison skips an object that is the same."""
    return [message] if isinstance(message, Message) else message


_PLAIN = ListFormat(_read, _fields, _text, _is_system)
