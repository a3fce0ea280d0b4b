"""A LlamaIndex model as Mosaic sees it, and the call that sends it a fitted request."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llama_index.core.base.llms.generic_utils import messages_to_prompt as labelled_lines
from llama_index.core.base.llms.types import (
    CacheControl,
    CachePoint,
    ChatMessage,
    ChatResponse,
    MessageRole,
    TextBlock,
    ToolCallBlock,
)
from llama_index.core.llms import LLM
from llama_index.core.llms.structured_llm import StructuredLLM

from llama_index_mosaic._compat import api_of, default_betas, is_in_a_cloud
from llama_index_mosaic.conversion.messages import all_to_send, to_llama
from llama_index_mosaic.tracing import trace
from mosaic import Message, Prompt
from mosaic.adapters import Marker, Model, ModelCall, Options
from mosaic.calls.lists.limited import fitting_once, own_options_of
from mosaic.calls.model import THINKING_BINDING_BETA, name_in_mode
from mosaic.compiler.request import Request
from mosaic.providers.rules import ORIGIN
from mosaic.values.messages import arguments_object, plain_text

DEFAULT_LIMIT = 30_000
"""The limit where neither a limit nor a model is known. It is that of LlamaIndex's own `Memory`."""

_CACHE_USAGE = ("cache_read_input_tokens", "cache_creation_input_tokens")
_ANTHROPIC_USAGE = ("input_tokens", *_CACHE_USAGE)


def model_of(llm: LLM, tools: Sequence[Any] = (), response_format: Any = None) -> Model:
    """Describe a LlamaIndex model, with the tool schemas and the response format that go with a request to it."""
    metadata = llm.metadata
    api = api_of(llm)
    keywords = _keywords(llm)
    thinking = keywords.get("thinking") or getattr(llm, "thinking_dict", None) or getattr(llm, "thinking", None)
    window = max(metadata.context_window, 0)
    if api == "ollama" and keywords.get("num_ctx"):
        window = keywords["num_ctx"]
    return Model(
        name_in_mode(metadata.model_name.strip() or "unknown", getattr(llm, "reasoning_options", None)),
        window=window,
        output=metadata.num_output if metadata.num_output > 0 else None,
        tools=tools,
        response_format=response_format,
        api=api,
        thinking=thinking if isinstance(thinking, dict) else None,
        fetches_media=True,
        is_in_a_cloud=api in ("anthropic", "gemini") and is_in_a_cloud(llm),
        own_options=own_options_of(llm.llm if isinstance(llm, StructuredLLM) else llm),
    )


def receiver_of(llm: LLM) -> LLM:
    """The model to send a fitted request to: without the limit that the request was fitted to."""
    if isinstance(llm, StructuredLLM):
        return llm.model_copy(update={"llm": fitting_once(llm.llm)})
    return fitting_once(llm)


def with_default_limit(options: Options, limit: int | None) -> Options:
    """The options with `limit`, or with the default one, for a caller that knows no model."""
    return replace(options, limit=DEFAULT_LIMIT if limit is None else limit)


class LlamaIndexCall(ModelCall):
    """A model call whose request is given as LlamaIndex's messages."""

    def request_to(self, llm: LLM) -> tuple[LLM, list[ChatMessage]]:
        """The model itself, or a copy with the settings that this request needs, and the messages to give it."""
        llm = receiver_of(llm)
        messages = all_to_send(self.to_send())
        keywords = _keywords(llm)
        _mend_calls(messages, needs_objects=self.needs_object_arguments)
        if self.caching and getattr(llm, "cache_idx", None) is None:
            keywords = self._mark(messages, llm, keywords)
        if self.thinking:
            keywords = _with_thinking(self.thinking, llm, keywords)
        if self.model.api == "gemini" and self.model.is_in_a_cloud:
            _use_names_as_ids(messages)
        if getattr(llm, "track_previous_responses", False):  # the server would add the whole chat, whatever the limit
            keywords = keywords | {"previous_response_id": None}
        if keywords != _keywords(llm):
            llm = llm.model_copy(update={"additional_kwargs": keywords})
        return llm, messages

    def to_send(self) -> Sequence[Message]:
        """The prompt's messages. A subclass may put others in their places, one for one."""
        return self.prompt.messages

    def compiled(self, request: Request) -> Prompt:
        prompt = super().compiled(request)
        trace(prompt)
        return prompt

    def to_store(self, reply: Message) -> Message:
        """The reply to store. If only its own provider can read parts of it, it names that provider."""
        if self.model.api and (reply.blocks or reply.fields or reply.native):
            reply = reply.replace(native={**reply.native, ORIGIN: self.model.api})
        return super().to_store(reply)

    def learn_from(self, response: ChatResponse) -> None:
        """Record the input tokens that a response reports, if it does."""
        counts = response.additional_kwargs
        if self.model.api == "bedrock":  # its figure leaves the cache out
            reported: Any = sum(counts.get(name) or 0 for name in ("prompt_tokens", *_CACHE_USAGE))
        else:
            reported = counts.get("prompt_tokens") or _anthropic_input(response.raw)
        if isinstance(reported, int):
            self.record_usage(reported)

    def _mark(self, messages: list[ChatMessage], llm: LLM, keywords: dict[str, Any]) -> dict[str, Any]:
        """Add cache points to the messages, and return the keywords to send them with."""
        is_bedrock = self.model.api == "bedrock"
        # These clients would put a point inside a result, where it is refused, so the call before it gets the point.
        for index, is_long in self.cache_markers(lambda message: message.role != "tool", _own_markers(llm, messages)):
            control = CacheControl(type="default" if is_bedrock else "ephemeral", ttl="1h" if is_long else "5m")
            if messages[index].role != MessageRole.SYSTEM or is_bedrock:
                messages[index].blocks.append(CachePoint(cache_control=control))
            else:  # Anthropic's client sends the system text as a plain string
                system = [{"type": "text", "text": messages[index].content, "cache_control": control.model_dump()}]
                keywords = keywords | {"extra_body": {"system": system, **keywords.get("extra_body", {})}}
        return keywords


@dataclass(frozen=True, slots=True)
class Rendering:
    """How a completion model wants a chat written, and a lone text if that is not written as a chat."""

    chat: Callable[[Sequence[ChatMessage]], str] | None
    lone_text: Callable[[str], str] | None = None

    def __call__(self, messages: Sequence[Message]) -> str:
        if self.lone_text and len(messages) == 1 and messages[0].role == "user":
            return self.lone_text(messages[0].content)
        return (self.chat or labelled_lines)(as_text_messages(messages))


def as_text_messages(messages: Sequence[Message]) -> list[ChatMessage]:
    """The messages without additional_kwargs, which LlamaIndex would print, and with tool calls spelled out."""
    return [to_llama(Message(message.role, plain_text(message))) for message in messages]


def _anthropic_input(raw: Any) -> int | None:
    usage = raw.get("usage") if isinstance(raw, Mapping) else None
    if not all(hasattr(usage, name) for name in _ANTHROPIC_USAGE):
        return None
    return sum(getattr(usage, name) or 0 for name in _ANTHROPIC_USAGE)


def _keywords(llm: LLM) -> dict[str, Any]:
    return getattr(llm, "additional_kwargs", None) or {}


def _own_markers(llm: LLM, messages: list[ChatMessage]) -> list[Marker]:
    """The cache markers that the application has set, on the model or in the messages."""
    controls = [(len(messages), _keywords(llm).get("cache_control"))]
    for index, message in enumerate(messages):
        controls += [(index, dict(block.cache_control)) for block in message.blocks if isinstance(block, CachePoint)]
        controls += [(index, message.additional_kwargs.get("cache_control"))]
    settings = {"tool_caching": -1, "system_prompt_caching": 0}
    found = [Marker(index) for name, index in settings.items() if getattr(llm, name, False)]
    return found + [Marker(index, control.get("ttl") == "1h") for index, control in controls if control]


def _with_thinking(thinking: dict[str, Any], llm: LLM, keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords with Claude's `thinking` setting and the beta that it needs."""
    if api_of(llm) == "bedrock":  # its client merges these with its own `thinking`, and would repeat a shared value
        fields = keywords.get("additionalModelRequestFields", {})
        betas = [*fields.get("anthropic_beta", ()), THINKING_BINDING_BETA]
        given = getattr(llm, "thinking", None) or keywords.get("thinking") or ()
        added = {key: value for key, value in thinking.items() if key not in given}
        return keywords | {"additionalModelRequestFields": fields | {"thinking": added, "anthropic_beta": betas}}
    headers = keywords.get("extra_headers", {})
    header = ",".join(filter(None, [headers.get("anthropic-beta") or default_betas(llm), THINKING_BINDING_BETA]))
    return keywords | {"thinking": thinking, "extra_headers": {**headers, "anthropic-beta": header}}


def _mend_calls(messages: list[ChatMessage], *, needs_objects: bool) -> None:
    """Undo what one client leaves in a reply and others refuse: an empty text beside calls, and arguments as text."""
    for message in messages:
        calls = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
        if not calls:
            continue
        message.blocks = [block for block in message.blocks if not isinstance(block, TextBlock) or block.text]
        for call in calls:
            if needs_objects and isinstance(call.tool_kwargs, str):
                call.tool_kwargs = arguments_object(call.tool_kwargs) or {}


def _use_names_as_ids(messages: list[ChatMessage]) -> None:
    """Vertex takes no id for a call, and the client sends none where the id is the tool's name."""
    names: dict[str | None, str] = {}
    for message in messages:
        for block in message.blocks:
            if isinstance(block, ToolCallBlock):
                names[block.tool_call_id] = block.tool_name
                block.tool_call_id = block.tool_name
        if message.role == MessageRole.TOOL:
            message.additional_kwargs["tool_call_id"] = names[message.additional_kwargs["tool_call_id"]]
