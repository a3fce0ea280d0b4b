"""Counting a request for one model or counter, and correcting the count from reported usage."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple, Protocol

from mosaic.counting import vocabulary
from mosaic.counting.content import ContentCosts, is_guessed
from mosaic.counting.schemas import as_openai, format_tokens, read_format, read_tools, tools_tokens
from mosaic.counting.vocabulary import VOCABULARIES, Count, in_pieces
from mosaic.errors import InputError
from mosaic.providers import profiles
from mosaic.providers.costs import DEFAULT, TokenCosts
from mosaic.values import checks
from mosaic.values.blocks import kind_of, reasoning_text
from mosaic.values.checks import freeze
from mosaic.values.messages import Message, ToolCall, arguments_object, memoized
from mosaic.values.openai_format import to_openai
from mosaic.values.provider_blocks import UNSEEN

CountRequest = Callable[[Sequence[Message], list[dict[str, Any]] | None], int]

SMALLEST_TOOL = {"type": "function", "function": {"name": "a"}}

_CACHED_METERS = 64
_CACHED_OVERHEADS = 16


_seen_models: set[str | None] = set()


class MessageCounter(Protocol):
    """A counter that knows a model's framing as well as its tokenizer. Pass any such object as `counter`."""

    def count_text(self, text: str, /) -> int:
        """The tokens of a text alone.

        Args:
            text: Any piece of a request, with no framing around it.
        """

    def count_messages(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]] | None, /) -> int:
        """The tokens of a whole request. Mosaic also calls this on a few tiny requests, to measure the framing.

        Args:
            messages: The request's messages, as dicts of OpenAI's Chat Completions.
            tools: Its tool schemas in the same form, or `None` if it has none.
        """


class Counter(NamedTuple):
    """Any kind of counter, in one form.

    Attributes:
        name: What reports call it.
        text: Counts a text.
        request: Counts a whole request, if the counter can.
        adds_up: Whether the counts of lines add up to the count of their text, as `Meter` explains.
        sees_media: Whether `request` includes the cost of media.
    """

    name: str
    text: Count
    request: CountRequest | None = None
    adds_up: bool = False
    sees_media: bool = True


def read_counter(counter: Any) -> Counter:
    """The `Counter` for what a caller passed as `counter`. Raises `InputError` if it is of no known kind."""
    name = getattr(counter, "__qualname__", type(counter).__qualname__)
    if isinstance(counter, type):
        raise InputError(f"counter is the class {name}. Pass an instance of it.")
    if hasattr(counter, "count_text"):
        return Counter(name, checks.counter(counter.count_text), _whole_requests(counter))
    if hasattr(counter, "encode_ordinary"):
        return Counter(counter.name, in_pieces(counter.encode_ordinary), adds_up=counter.name in VOCABULARIES)
    if hasattr(counter, "apply_chat_template"):
        return _hugging_face(counter)
    if callable(counter):
        return Counter(name, checks.counter(counter))
    raise InputError(
        "counter must be a function from text to a count, a tiktoken encoding, a Hugging Face tokenizer, or an "
        f"object with count_text and count_messages. Got {checks.brief(counter)}. A model's name goes in `model`."
    )


def _whole_requests(counter: Any) -> CountRequest | None:
    if not hasattr(counter, "count_messages"):
        return None
    count = checks.counter(counter.count_messages)
    return lambda messages, tools: count(to_openai(messages), tools)


def _hugging_face(source: Any) -> Counter:
    tokenizer = getattr(source, "tokenizer", source)  # a processor holds its tokenizer
    name = getattr(tokenizer, "name_or_path", None) or type(tokenizer).__qualname__

    def encode(text: str) -> list[int]:
        encodable = text.encode(errors="replace").decode()  # it refuses lone surrogates
        tokens: list[int] = tokenizer.encode(encodable, add_special_tokens=False, verbose=False)
        return tokens

    def request(messages: Sequence[Message], tools: list[dict[str, Any]] | None) -> int:
        conversation = list(map(_for_template, messages))
        try:
            text = source.apply_chat_template(conversation, tools=tools, add_generation_prompt=True, tokenize=False)
        except Exception as error:  # a template may raise anything
            raise InputError(
                f"The chat template of {name} refuses this request: {error}. Leave out what the model does not take, "
                "or count text alone with `counter=lambda text: len(tokenizer.encode(text))`."
            ) from error
        return count(text)

    count = in_pieces(encode)
    return Counter(name, count, request if getattr(source, "chat_template", None) else None, sees_media=False)


def _for_template(message: Message) -> dict[str, Any]:
    """A message as chat templates take it: with its content as a string, and its calls' arguments as dicts."""
    written = to_openai([message])[0] | {"role": message.role, "content": message.content}
    if thoughts := [reasoning_text(block) for block in message.blocks if kind_of(block) == "reasoning"]:
        written.setdefault("reasoning_content", "\n".join(thoughts))
    if message.tool_calls:
        written["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _parsed(call.arguments)}}
            for call in message.tool_calls
        ]
    return written


def _parsed(arguments: str) -> dict[str, Any]:
    parsed = arguments_object(arguments)
    if parsed is None:
        return {"input": arguments}
    return parsed


class Meter:
    """Counts the parts of requests for one model or counter.

    Counts are raw, which is before the margin: a request costs `ceil((overhead + the sum of its messages) * margin)`.

    With `adds_up`, `text(a + b) == text(a) + text(b)` whenever `a` ends a line and `b` starts with neither
    whitespace nor a slash.
    """

    def __init__(self, counter: Counter, costs: TokenCosts, *, rough: bool = False, learns: bool = False) -> None:
        self.name = counter.name
        self.text = counter.text
        self.adds_up = counter.adds_up
        self.margin = float(costs.margin)
        self.is_estimate = rough or self.margin > 1
        self.signature = f"{counter.name} {costs}" if counter.adds_up else None
        """The same in every process that counts alike. A user's own counter has none."""
        self._costs = costs
        self.learns = learns
        self.keeps_thinking = costs.keeps_thinking
        self._content = ContentCosts(costs, counter.text)
        self._overheads: tuple[tuple[object, int], ...] = ()

    def message(self, message: Message) -> int:
        """The raw tokens of a message with its framing. The count is kept on the message."""
        return memoized(message, self, self._message)

    def _message(self, message: Message) -> int:
        if UNSEEN in message.native:
            return 0
        tokens = self._costs.per_message + self.text(message.content)
        if message.blocks or message.tool_calls or message.fields or message.name is not None:
            tokens += self._content.beyond_text(message)
        return tokens

    def overhead(self, tools: Any, response_format: Any, has_system: bool) -> int:
        """What a request costs besides its messages."""
        # Comparing with a copy is many times faster than making a key, and sees a schema that was changed in place.
        arguments = (has_system, tools, response_format)
        for seen, tokens in self._overheads:
            if seen == arguments:
                return tokens
        tokens = self._overhead(tools, has_system) + self._format(response_format)
        self._overheads = ((_copied(arguments), tokens), *self._overheads[: _CACHED_OVERHEADS - 1])
        return tokens

    def each_tool(self, tools: Sequence[Any]) -> list[int]:
        """The raw tokens that each of these tools adds to a request which has others."""
        alone = self._overhead([SMALLEST_TOOL], True)
        return [self._overhead([SMALLEST_TOOL, tool], True) - alone for tool in tools]

    def _overhead(self, tools: Any, has_system: bool) -> int:
        return self._costs.per_request + tools_tokens(read_tools(tools), self._costs, self.text, has_system)

    def _format(self, response_format: Any) -> int:
        return format_tokens(read_format(response_format), self._costs, self.text)

    def request(self, messages: Sequence[Message], tools: Any, response_format: Any) -> int | None:
        """The exact count of a finished, valid request, or `None` if the sums are all that the counter has."""
        return None

    def estimates(self, messages: Iterable[Message]) -> bool:
        """Whether these messages' count is an estimate, as it always is with media, reasoning or unknown blocks."""
        return self.is_estimate or any(map(is_guessed, messages))

    @property
    def greatest_ratio(self) -> float:
        """The highest ratio of reported to raw tokens to learn from.

        A higher one is no matter of tokenizers: the provider ran a tool, or fetched a file.
        """
        return 2.5 * self.margin if self.is_estimate else 1.5


def _copied(arguments: tuple[Any, ...]) -> object:
    """A copy of schemas that later changes to the originals do not reach."""
    try:
        return copy.deepcopy(arguments)
    except TypeError:  # a read-only mapping
        return tuple(freeze(argument, "A schema", opaque=True) for argument in arguments)


# The tiny messages on which a counter's framing is measured.
_SYSTEM = Message("system", "a")
_USER = Message("user", "a")
_ASSISTANT = Message("assistant", "a")
# Some templates insist on an id of nine letters.
_CALL = Message("assistant", tool_calls=[ToolCall("abcdefghi", "a", '{"a": "a"}')])
_RESULT = Message("tool", "a", tool_call_id="abcdefghi")


class RequestMeter(Meter):
    """The meter for a counter of whole requests. It measures the framing on tiny ones, so that sums come close."""

    def __init__(self, counter: Counter, count: CountRequest) -> None:
        self._count = count
        self._sees_media = counter.sees_media
        super().__init__(counter, _measured_costs(counter, count))

    def _overhead(self, tools: Any, has_system: bool) -> int:
        probe = [_USER]
        if has_system and _probed(self._count, [_SYSTEM, _USER]):
            probe = [_SYSTEM, _USER]
        beyond_messages = self._count(probe, as_openai(tools)) - sum(map(self.message, probe))
        return max(0, beyond_messages) + len(probe)

    def request(self, messages: Sequence[Message], tools: Any, response_format: Any) -> int | None:
        if not any(message.role == "user" for message in messages):  # many templates refuse these
            return None
        media = 0 if self._sees_media else sum(map(self._media, messages))
        return self._count(messages, as_openai(tools)) + media + self._format(response_format)

    def _media(self, message: Message) -> int:
        if not message.blocks:
            return 0
        return memoized(message, (self, "media"), self._content.media)


def _measured_costs(counter: Counter, count: CountRequest) -> TokenCosts:
    """The default costs, with the framing of a message and of a call as this counter counts them."""
    word = counter.text("a")
    question = count([_USER], None)
    exchange = count([_USER, _ASSISTANT, _USER], None) - question
    per_message = max(0, math.ceil(exchange / 2) - word)
    tool_exchange = _probed(count, [_USER, _CALL, _RESULT]) - question
    per_call = max(DEFAULT.per_call, tool_exchange - 2 * per_message - 3 * word)
    return replace(DEFAULT, per_message=per_message, per_call=per_call)


def _probed(count: CountRequest, messages: list[Message]) -> int:
    """The count of a tiny request, or 0 if the counter refuses it, as some templates do system text or calls."""
    try:
        return count(messages, None)
    except InputError:
        return 0


def meter_for(model: str | None, counter: Any | None) -> Meter:
    """The meter for `counter`, or else for `model`.

    The same arguments give the same object, so that the counts that were kept on messages are found again.
    """
    if counter is not None:
        _seen_models.add(model)
        return _counter_meter(Identity(counter))
    if model is not None and not isinstance(model, str):
        raise InputError(f"model must be a model's name, such as 'gpt-4o'. Got {checks.brief(model)}.")
    meter = _model_meter(model)
    _seen_models.add(model)
    return meter


def is_loaded(model: str | None) -> bool:
    """Whether `meter_for` has nothing slow left to do for the model."""
    return model in _seen_models


def define_model(name: str, *, like: str | None = None, **figures: Any) -> None:
    """Set how a model's tokens are counted, for the whole process.

    Use it for a name that Mosaic does not know, such as an Azure deployment, or to change a known model's figures.

    Args:
        name: The model's name, in any case. It may hold `*`, and the latest definition that matches wins.
        like: A model whose costs and provider rules to start from. By default, those that `name` has now.
        **figures: The costs to change, such as `margin=1.1` or `unknown_file=20_000`. docs/counting.md lists them all.

    Raises:
        InputError: A figure is unknown, or its value is not usable.
    """
    profiles.define(name, like, figures)
    _model_meter.cache_clear()


@lru_cache(maxsize=_CACHED_METERS)
def _model_meter(model: str | None) -> Meter:
    costs = DEFAULT if model is None else profiles.profile_for(model).costs
    encoding = vocabulary.load(costs.vocabulary)
    if encoding is None:
        counter = Counter("no vocabulary", vocabulary.cautious_count)
    else:
        count = vocabulary.in_pieces(encoding.encode_ordinary)
        if costs.single_digits:
            count = vocabulary.digit_by_digit(count)
        counter = Counter(encoding.name, count, adds_up=True)
    if model is not None:
        counter = counter._replace(name=f"{model} ({counter.name})")
    return Meter(counter, costs, rough=encoding is None, learns=model is not None)


class Identity:
    """A cache key for any object. It keeps the object alive, so that its id is not given to another."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        # A bound method is a new object at each access, and equals the others.
        self._key = value if isinstance(value, (MethodType, BuiltinMethodType)) else id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self._key == other._key


@lru_cache(maxsize=_CACHED_METERS)
def _counter_meter(key: Identity) -> Meter:
    counter = read_counter(key.value)
    if counter.request:
        return RequestMeter(counter, counter.request)
    return Meter(counter, DEFAULT)
