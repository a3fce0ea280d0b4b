"""A LangChain model's profile, and the call that sends it a fitted request."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain_core.documents import Document
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_mosaic._compat import api_of, is_in_a_cloud, ollama_options
from langchain_mosaic.calls.markers import Markers
from langchain_mosaic.calls.runs import current_run
from langchain_mosaic.conversion.messages import write_message
from langchain_mosaic.retrieval.feed import document_of
from mosaic import Prompt, Report
from mosaic.adapters import Api, Model, ModelCall
from mosaic.basics.caching import BoundedCache
from mosaic.calls.model import THINKING_BINDING_BETA
from mosaic.calls.templating import TextTemplate
from mosaic.compiler.request import Request
from mosaic.values import blocks
from mosaic.values.checks import thaw

_NAMES = ("base_model_id", "model_name", "model", "model_id", "deployment_name")
_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
_FORMATS = ("response_format", "output_format", "response_json_schema", "response_schema", "format")
_CHANGEABLE = ("content", "additional_kwargs", "response_metadata", "tool_calls")
_BEDROCK_FIELDS = "additional_model_request_fields"
_GROUPS = ("model_kwargs", "extra_body", "options", _BEDROCK_FIELDS)

_schemas: BoundedCache[int, tuple[Any, object, dict[str, Any]]] = BoundedCache(512)
_recorders: ContextVar[tuple[list[SentRequest], ...]] = ContextVar("mosaic_recorders", default=())


@dataclass(repr=False)
class SentRequest:
    """One request that Mosaic compiled for a model."""

    prompt: Prompt
    messages: list[BaseMessage]

    @property
    def report(self) -> Report:
        """Tokens by section, and what became of every message, slot and chunk."""
        return self.prompt.report

    @property
    def documents(self) -> list[Document]:
        """The knowledge in the request, as it was sent."""
        return [document_of(chunk) for chunk in self.prompt.knowledge]

    def __repr__(self) -> str:
        return f"<SentRequest {self.prompt.tokens}/{self.prompt.limit} tokens: {len(self.messages)} messages>"


@contextmanager
def record_requests() -> Iterator[list[SentRequest]]:
    """Collect the requests of the calls made inside the block. Those of other threads and tasks are not among them."""
    requests: list[SentRequest] = []
    token = _recorders.set((*_recorders.get(), requests))
    try:
        yield requests
    finally:
        _recorders.reset(token)


class LangChainCall(ModelCall):
    """A model call whose request is in `sent`, as LangChain's messages."""

    sent: SentRequest | None = None
    messages: list[BaseMessage]
    text_template: TextTemplate | None = None
    markers: Markers | None = None

    def compiled(self, request: Request) -> Prompt:
        if self.text_template:
            self.prompt, filled = self.text_template.fit(self.context, request)
            self.messages = list(map(write_message, filled))
        else:
            self.prompt = super().compiled(request)
            self.messages = self._written()
        if self.sent:
            self.sent.prompt, self.sent.messages = self.prompt, self.messages
        else:
            self.sent = SentRequest(self.prompt, self.messages)
            if run := current_run():
                run.calls.append(self)
            for requests in _recorders.get():
                requests.append(self.sent)
        return self.prompt

    def request_to(
        self, model: BaseLanguageModel[Any], keywords: Mapping[str, Any]
    ) -> tuple[list[BaseMessage], dict[str, Any]]:
        """The messages with their cache markers, and further keywords for the call."""
        if not self.model.api:
            return self.messages, {}
        settings, messages = _settings_of(model, keywords), list(map(_without_bare_text, self.messages))
        if settings.get("use_previous_response_id"):  # the server would add the whole chat, whatever the limit
            messages = list(map(_without_response_id, messages))
        self.markers = Markers(self, messages, settings) if self.caching else None
        if self.model.api == "ollama" and not self.model.window:  # or else it cuts at a few thousand tokens
            window = self.model.window_for(self.limit)
            return messages, {"options": {**ollama_options(model, keywords), "num_ctx": window}}
        return messages, _with_thinking(self.thinking, self.model.api, settings) if self.thinking else {}

    def learn_from(self, reply: object) -> None:
        if isinstance(reply, AIMessage) and reply.usage_metadata:
            self.record_usage(reply.usage_metadata["input_tokens"])

    def _written(self) -> list[BaseMessage]:
        """Copies, since a step or a model may change what it is given."""
        return list(map(_copied, self.converted(write_message)))


class FittedMessages(list[BaseMessage]):
    """What a prompt step hands to the model step. Tracers and checkpoints see a plain list."""

    def __init__(self, call: LangChainCall) -> None:
        super().__init__(call.messages)
        self.call, self.original = call, call.messages

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def model_of(model: BaseLanguageModel[Any], keywords: Mapping[str, Any]) -> Model:
    """What a request needs to know about a model that is called with these keywords, such as its bound tools."""
    settings = _settings_of(model, keywords)
    profile, tokenizer, api = settings.get("profile") or {}, settings.get("tokenizer"), api_of(model, keywords)
    tools = [*(settings.get("tools") or ()), *(settings.get("functions") or ())]
    return Model(
        _first(keywords, ("model",), str) or _first(settings, _NAMES, str),
        tokenizer if hasattr(tokenizer, "apply_chat_template") else None,
        settings.get("num_ctx") or (None if api == "ollama" else profile.get("max_input_tokens")),
        max(_first(settings, _OUTPUT_LIMITS, int) or 0, 0) or (None if api else 0),
        [tool if isinstance(tool, dict) else _schema_of(tool) for tool in tools],
        _first(settings, _FORMATS, dict | type) or (settings.get("output_config") or {}).get("format"),
        api,
        profile.get("max_output_tokens"),
        settings.get("thinking"),
        takes_breakpoints=api in ("openai", "responses") and "explicit" in (profile.get("cache") or ()),
        takes_images=profile.get("image_inputs") is not False,
        is_in_a_cloud=api == "anthropic" and is_in_a_cloud(model),
    )


def _settings_of(model: BaseLanguageModel[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """With the groups that some clients keep their provider's settings in."""
    settings: dict[str, Any] = {}
    for given in (vars(model), keywords):
        settings |= given
        for group in _GROUPS:
            if isinstance(given.get(group), dict):
                settings |= given[group]
    return settings


def _with_thinking(thinking: dict[str, Any], api: Api, settings: Mapping[str, Any]) -> dict[str, Any]:
    key = "anthropic_beta" if api == "bedrock" else "betas"
    betas = {key: list(dict.fromkeys([*(settings.get(key) or ()), THINKING_BINDING_BETA]))}
    if api == "bedrock":
        return {_BEDROCK_FIELDS: {**(settings.get(_BEDROCK_FIELDS) or {}), "thinking": thinking, **betas}}
    # The model's own field outranks a keyword.
    return {"extra_body": {**(settings.get("extra_body") or {}), "thinking": thinking}, **betas}


def _without_bare_text(message: BaseMessage) -> BaseMessage:
    """LangChain takes a string among blocks, and some of its clients send it on as one."""
    if isinstance(message.content, str) or not any(isinstance(part, str) for part in message.content):
        return message
    content = [blocks.text_block(part) if isinstance(part, str) else part for part in message.content]
    return message.model_copy(update={"content": content})


def _without_response_id(message: BaseMessage) -> BaseMessage:
    kept = {key: value for key, value in message.response_metadata.items() if key != "id"}
    return message.model_copy(update={"response_metadata": kept}) if message.response_metadata else message


def _first(settings: Mapping[str, Any], keys: Sequence[str], kind: Any) -> Any:
    return next((value for key in keys if (value := settings.get(key)) and isinstance(value, kind)), None)


def _schema_of(tool: Any) -> dict[str, Any]:
    """A tool's schema, which takes longer to make than a whole turn. The entry holds the tool, and so its id."""
    version = [getattr(tool, name, None) for name in ("name", "description", "args_schema")]
    known = _schemas.get(id(tool))
    if known is None or known[1] != version:
        known = _schemas.put(id(tool), (tool, version, convert_to_openai_tool(tool)))
    return known[2]


def _copied(message: BaseMessage) -> BaseMessage:
    """A copy, also of the parts that callers change in place."""
    copied = copy.copy(message)
    parts = vars(copied)
    parts.update({name: thaw(parts[name]) for name in _CHANGEABLE if name in parts})
    return copied
