"""A LangChain model's profile, and the call that sends it a fitted request."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_mosaic._compat import api_of, is_in_a_cloud, ollama_options
from langchain_mosaic.calls.markers import Markers
from langchain_mosaic.calls.recording import SentRequest, record
from langchain_mosaic.calls.runs import current_run
from langchain_mosaic.conversion.messages import write_message
from mosaic import Prompt
from mosaic.adapters import Api, Model, ModelCall
from mosaic.basics.caching import BoundedCache
from mosaic.calls.lists.limited import own_options_of
from mosaic.calls.model import LEAST_OUTPUT, MOST_OUTPUT, THINKING_BINDING_BETA, name_in_mode
from mosaic.calls.templating import TextTemplate
from mosaic.compiler.request import Request
from mosaic.values import blocks
from mosaic.values.checks import thaw

# The names under which LangChain's clients keep a setting, in order of preference.
_NAMES = ("base_model_id", "model_name", "model", "model_id", "deployment_name")
_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
_FORMATS = ("response_format", "output_format", "response_json_schema", "response_schema", "format")
_CHANGEABLE = ("content", "additional_kwargs", "response_metadata", "tool_calls")
_BEDROCK_FIELDS = "additional_model_request_fields"
_GROUPS = ("model_kwargs", "extra_body", "options", _BEDROCK_FIELDS)


class _KnownSchema(NamedTuple):
    tool: Any
    """Holding the tool keeps its id, which is the cache's key, from being reused."""
    version: object
    schema: dict[str, Any]


_schemas: BoundedCache[int, _KnownSchema] = BoundedCache(4096)


class LangChainCall(ModelCall):
    """A model call whose request is converted to LangChain's messages, and recorded.

    Attributes:
        sent: What `record_requests` shows of the call.
        messages: The request, once it has been fitted.
        text_template: Set it before fitting if the template takes history as text, and not as messages.
        markers: The request's cache markers, once `request_to` has placed them.
        is_part_of_run: Whether the request is made from the running call's chat, whose reply keeps its record.
    """

    sent: SentRequest | None = None
    messages: list[BaseMessage]
    text_template: TextTemplate | None = None
    markers: Markers | None = None
    is_part_of_run = True

    def compiled(self, request: Request) -> Prompt:
        if self.text_template:
            self.prompt, filled = self.text_template.fit(self.context, request)
            self.messages = list(map(write_message, filled))
        else:
            self.prompt = super().compiled(request)
            self.messages = self._written()
        if self.sent:
            # A second try takes the place of the first.
            self.sent.prompt = self.prompt
            self.sent.messages = self.messages
        else:
            self.sent = SentRequest(self.prompt, self.messages)
            run = current_run()
            if run and self.is_part_of_run:
                run.calls.append(self)
            record(self.sent)
        return self.prompt

    def refit(self, model: Model) -> None:
        """Compile again if the request goes to another model after all, such as a fallback."""
        if model != self.model:
            self._fit(self._request_to(model))

    def request_to(
        self, model: BaseLanguageModel[Any], keywords: Mapping[str, Any]
    ) -> tuple[list[BaseMessage], dict[str, Any]]:
        """Return the messages with their cache markers, and the further keywords to call the model with."""
        api = self.model.api
        if not api:
            return self.messages, {}
        settings = _settings_of(model, keywords)
        messages = list(map(_without_bare_text, self.messages))
        if settings.get("use_previous_response_id"):  # the server would add the whole chat, whatever the limit
            messages = list(map(_without_response_id, messages))
        self.markers = Markers(self, messages, settings) if self.caching else None
        if api == "ollama" and not self.model.window:  # or else it cuts at a few thousand tokens
            reply_tokens = self.model.output or min(max(self.limit // 4, LEAST_OUTPUT), MOST_OUTPUT)
            window = self.limit + reply_tokens
            return messages, {"options": {**ollama_options(model, keywords), "num_ctx": window}}
        if thinking := self.thinking:
            return messages, _thinking_keywords(thinking, api, settings)
        return messages, {}

    def learn_from(self, reply: object) -> None:
        """Correct the chat's estimates from the usage in a model's reply, if it has any."""
        if isinstance(reply, AIMessage) and reply.usage_metadata:
            self.record_usage(reply.usage_metadata["input_tokens"])

    def _written(self) -> list[BaseMessage]:
        """Return the prompt as LangChain's messages. They are copies, since a step or a model may change them."""
        return list(map(_copied, self.converted(write_message)))


class FittedMessages(list[BaseMessage]):
    """A request that knows its call, as a prompt step hands it to a model. Tracers and checkpoints see a list."""

    def __init__(self, call: LangChainCall) -> None:
        super().__init__(call.messages)
        self.call = call
        self.original = call.messages

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def call_behind(given: object) -> LangChainCall | None:
    """Return the call whose request a model's input is, unless a step has changed it or made its own."""
    messages = given.messages if isinstance(given, ChatPromptValue) else given
    if isinstance(messages, FittedMessages) and messages == messages.original:
        return messages.call
    return None


def model_of(model: BaseLanguageModel[Any], keywords: Mapping[str, Any]) -> Model:
    """Return what a request needs to know about a model that is called with these keywords, such as bound tools."""
    settings = _settings_of(model, keywords)
    profile = settings.get("profile") or {}
    tokenizer = settings.get("tokenizer")
    api = api_of(model, keywords)
    tools = [*(settings.get("tools") or ()), *(settings.get("functions") or ())]
    output_config = settings.get("output_config") or {}
    name = _first(keywords, ("model",), str) or _first(settings, _NAMES, str)
    return Model(
        name_in_mode(name, settings.get("reasoning")),
        tokenizer if hasattr(tokenizer, "apply_chat_template") else None,
        _window_in(settings, api),
        _output_limit_in(settings, api),
        [_schema_for(tool, api) for tool in tools],
        _first(settings, _FORMATS, dict | type) or output_config.get("format"),
        api,
        profile.get("max_output_tokens"),
        settings.get("thinking"),
        takes_breakpoints=api in ("openai", "responses") and "explicit" in (profile.get("cache") or ()),
        takes_images=profile.get("image_inputs") is not False,
        is_in_a_cloud=api == "anthropic" and is_in_a_cloud(model),
        tool_choice=[settings.get("tool_choice"), settings.get("tool_config")],
        own_options=own_options_of(model),
    )


def _window_in(settings: Mapping[str, Any], api: Api | None) -> Any:
    if settings.get("num_ctx"):
        return settings["num_ctx"]
    if api == "ollama":  # its server does not use the window that the profile gives
        return None
    profile = settings.get("profile") or {}
    return profile.get("max_input_tokens")


def _output_limit_in(settings: Mapping[str, Any], api: Api | None) -> int | None:
    """Return the most tokens that a reply may have: None where a known provider's default holds, and else 0."""
    limit: int | None = _first(settings, _OUTPUT_LIMITS, int)
    if limit and limit > 0:
        return limit
    return None if api else 0


def _settings_of(model: BaseLanguageModel[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's fields under the call's keywords, with nested groups such as `model_kwargs` flattened."""
    settings: dict[str, Any] = {}
    for given in (vars(model), keywords):
        settings |= given
        for group in _GROUPS:
            if isinstance(given.get(group), dict):
                settings |= given[group]
    return settings


def _thinking_keywords(thinking: dict[str, Any], api: Api, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that send Claude this `thinking` setting, and the beta that it needs."""
    key = "anthropic_beta" if api == "bedrock" else "betas"
    betas = {key: list(dict.fromkeys([*(settings.get(key) or ()), THINKING_BINDING_BETA]))}
    if api == "bedrock":
        return {_BEDROCK_FIELDS: {**(settings.get(_BEDROCK_FIELDS) or {}), "thinking": thinking, **betas}}
    # The model's own field outranks a keyword.
    return {"extra_body": {**(settings.get("extra_body") or {}), "thinking": thinking}, **betas}


def _without_bare_text(message: BaseMessage) -> BaseMessage:
    """Turn strings among a message's blocks into text blocks, since some clients would send them on as strings."""
    if isinstance(message.content, str) or not any(isinstance(part, str) for part in message.content):
        return message
    content = [blocks.text_block(part) if isinstance(part, str) else part for part in message.content]
    return message.model_copy(update={"content": content})


def _without_response_id(message: BaseMessage) -> BaseMessage:
    if not message.response_metadata:
        return message
    kept = {key: value for key, value in message.response_metadata.items() if key != "id"}
    return message.model_copy(update={"response_metadata": kept})


def _first(settings: Mapping[str, Any], keys: Sequence[str], kind: Any) -> Any:
    """Return the value of the first of `keys` that is set to something of this kind, or None."""
    for key in keys:
        value = settings.get(key)
        if value and isinstance(value, kind):
            return value
    return None


def _schema_for(tool: Any, api: Api | None) -> dict[str, Any]:
    """Return a tool's schema, with those of its `extras` that decide whether this API shows it to the model."""
    extras = getattr(tool, "extras", None)
    if not extras:
        return _schema_of(tool)
    if api == "anthropic" and isinstance(extras.get("provider_tool_definition"), dict):
        return dict(extras["provider_tool_definition"])
    if api in ("anthropic", "responses") and extras.get("defer_loading"):
        return {**_schema_of(tool), "defer_loading": True}
    return _schema_of(tool)


def _schema_of(tool: Any) -> dict[str, Any]:
    """Return a tool's schema. It is cached, since making it takes longer than a whole turn."""
    if isinstance(tool, dict):
        return tool
    version = [getattr(tool, name, None) for name in ("name", "description", "args_schema")]
    known = _schemas.get(id(tool))
    if known is None or known.version != version:
        known = _schemas.put(id(tool), _KnownSchema(tool, version, convert_to_openai_tool(tool)))
    return known.schema


def _copied(message: BaseMessage) -> BaseMessage:
    """Return a copy of the message, with its own copy of each part that callers change in place."""
    copied = copy.copy(message)
    parts = vars(copied)
    parts.update({name: thaw(parts[name]) for name in _CHANGEABLE if name in parts})
    return copied
