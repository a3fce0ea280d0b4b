"""A model as an adapter finds it: its name, its settings, and the API that it is reached through."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from mosaic.compiler.request import Options
from mosaic.errors import InputError
from mosaic.providers import rules
from mosaic.providers.profiles import UNKNOWN, Profile, profile_for
from mosaic.providers.rules import APIS, Api, Rules, both

# The tokens to leave for a reply whose length nothing states.
LEAST_OUTPUT = 256
MOST_OUTPUT = 4096

THINKING_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class Model(NamedTuple):
    """What a request needs to know about the model that it goes to. Two equal models take the same request.

    Attributes:
        name: The provider's name for it, which gives the counter, the rules and the default window.
        tokenizer: A counter to use where the options name neither a model nor a counter.
        window: Its context window in tokens, if its client knows that.
        output: The tokens that its reply is limited to. `None` means no limit, and 0 leaves no room for a reply.
        tools: The tool schemas that are sent with the request.
        response_format: The schema of its structured output, if it has one.
        api: The API that it is reached through, whose rules the request must follow.
        greatest_output: The longest reply that it can give, in tokens.
        thinking: Claude's `thinking` setting.
        takes_breakpoints: Whether it takes OpenAI's cache markers.
        takes_images: Whether it can be sent images.
        fetches_media: Whether its client downloads what a URL names.
        is_in_a_cloud: Whether it is Claude or Gemini, reached through Bedrock or Vertex.
        tool_choice: Its `tool_choice` in any form, or the names of the tools that must be offered.
        own_options: If it is from `with_limit`, the options that it was given there.
    """

    name: str | None = None
    tokenizer: Any = None
    window: int | None = None
    output: int | None = 0
    tools: Sequence[Mapping[str, Any]] = ()
    response_format: Any = None
    api: Api | None = None
    greatest_output: int | None = None
    thinking: Mapping[str, Any] | None = None
    takes_breakpoints: bool = False
    takes_images: bool = True
    fetches_media: bool = False
    is_in_a_cloud: bool = False
    tool_choice: Any = None
    own_options: Options | None = None

    def profile(self, options: Options) -> Profile:
        """What Mosaic knows of the model, by its name or, if that is unknown (a deployment's), by `options.model`."""
        own = profile_for(self.name) if self.name else UNKNOWN
        if own is UNKNOWN and options.model:
            return profile_for(options.model)
        return own

    def complete(self, options: Options, *, within_window: bool = False) -> Options:
        """Fill in what the options leave open with the model's own name, tokenizer and window.

        A model from `with_limit` also gives its way of counting and of choosing tools, and lowers a larger limit.

        Args:
            options: The caller's options.
            within_window: Whether to lower a limit that the model's window cannot hold.

        Returns:
            Options that have a limit.

        Raises:
            InputError: If there is no limit, and the model's window is not known.
        """
        if self.own_options:
            options = _under(self.own_options, options)
            within_window = self.own_options.limit is None  # its own limit stands for its window
        if options.model is None and options.counter is None and (self.name or self.tokenizer):
            options = replace(options, model=self.name, counter=self.tokenizer)
        within_window = within_window or self.api == "ollama"  # it cuts what is too long, and says nothing
        if options.limit is not None and not (within_window and self.window):
            return options
        room = self._room(self.profile(options))
        if room is None:
            subject = f"The context window of {self.name}" if self.name else "The model's context window"
            raise InputError(f"{subject} is not known. Pass limit=, the tokens that a request may use.")
        window, output = room
        if options.limit is None or options.usable > window - output:
            return replace(options, limit=window, reserve=max(options.reserve, output))
        return options

    def rules_with(self, profile: Profile) -> Rules:
        """The rules that a request must follow: those of the API and the client, and of the `profile`."""
        combined = both(profile.rules, APIS[self.api]) if self.api else profile.rules
        if self.api == "openai" and profile.rules in (rules.GPT, rules.GPT_5_6):
            combined = both(combined, rules.GPT_BY_CHAT)
        if self.api == "openai" and not self.fetches_media:
            combined = both(combined, rules.INLINE_FILES)
        if self.api == "bedrock" and not self.tools:  # it wants the schemas of any calls
            combined = both(combined, rules.NO_CALLS)
        if self.api == "bedrock" and profile is not UNKNOWN and not profile.rules.refuses_unsigned:
            combined = both(combined, rules.NO_SIGNED_THINKING)  # Claude's, from the same API
        if self.api == "anthropic" and profile is UNKNOWN:  # a deployment's name may hide the newest Claude
            combined = both(combined, rules.BOUND_THINKING)
        if self.api == "anthropic" and self.is_in_a_cloud:
            combined = both(combined, rules.CLAUDE_IN_A_CLOUD)
        if (self.api in ("bedrock", "ollama") or self.is_in_a_cloud) and not self.fetches_media:
            combined = both(combined, rules.INLINE_MEDIA)
        if not self.takes_images:
            combined = both(combined, rules.NO_IMAGES)
        return combined

    def caching(self, profile: Profile) -> Literal["claude", "breakpoints"] | None:
        """The kind of cache marker that a model of this `profile` needs, or `None` if it needs none."""
        if self.api == "anthropic" or (self.api == "bedrock" and profile.caches_on_bedrock):
            return "claude"
        return "breakpoints" if self.takes_breakpoints else None

    def dropping_stale_thinking(self) -> dict[str, Any] | None:
        """The `thinking` setting that has Claude drop what a signature no longer covers, or `None` if there is none."""
        thinking = self.thinking or {"type": "adaptive"}
        if self.api not in ("anthropic", "bedrock") or thinking.get("type") not in ("adaptive", "enabled"):
            return None
        return {"block_binding": {"prefix_mismatch_behavior": "drop_block"}, **thinking}

    def _room(self, profile: Profile) -> tuple[int, int] | None:
        """The model's window and the part of it to leave for the reply, or `None` if the window is not known."""
        is_ollama = self.api == "ollama"  # whose window is the server's setting, and not the model's
        window = self.window
        if not window and not is_ollama:
            window = profile.window
        if not window:
            return None
        window = profile.most_input.get(window, window)
        if window in profile.input_windows and not is_ollama:  # the reply has room of its own
            return window, 0
        return window, self._reply_tokens(window, profile)

    def _reply_tokens(self, window: int, profile: Profile) -> int:
        """The room for the reply: the client's setting, the model's longest reply, or else a share of the window."""
        greatest = self.greatest_output
        if not greatest and not self.window:
            greatest = profile.output
        if self.output and self.output != greatest:
            return self.output
        if greatest and greatest > window // 2:  # some can write as much as the whole window holds
            return window // 3
        if greatest:
            return greatest
        if self.output == 0:
            return 0
        return min(max(window // 8, LEAST_OUTPUT), MOST_OUTPUT, window // 4)


UNKNOWN_MODEL = Model()


def _under(own: Options, options: Options) -> Options:
    """A caller's options, within those that its model has from `with_limit`."""
    if options.model is None and options.counter is None:
        options = replace(options, model=own.model, counter=own.counter)
    if options.select_tools is None:
        options = replace(options, select_tools=own.select_tools)
    if options.limit is None:
        return replace(options, limit=own.limit, reserve=max(options.reserve, own.reserve))
    if own.limit is not None and own.usable < options.usable:
        return replace(options, limit=own.limit, reserve=own.reserve)
    return options


def name_in_mode(name: str | None, reasoning: object) -> str | None:
    """The name to count a model by. OpenAI's pro mode, which `reasoning` may turn on, has a hidden cost of its own."""
    is_pro = isinstance(reasoning, Mapping) and reasoning.get("mode") == "pro"
    return f"{name}-pro" if name and is_pro else name
