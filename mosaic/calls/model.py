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

_LEAST_OUTPUT, _MOST_OUTPUT = 256, 4096

THINKING_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class Model(NamedTuple):
    """What a request needs to know about the model that it goes to. Two equal ones take the same request."""

    name: str | None = None
    tokenizer: Any = None
    window: int | None = None
    output: int | None = 0
    """The tokens that its reply is limited to, or `None` if it sets no limit on that."""
    tools: Sequence[Mapping[str, Any]] = ()
    response_format: Any = None
    api: Api | None = None
    greatest_output: int | None = None
    """The longest reply that it can give."""
    thinking: Mapping[str, Any] | None = None
    """Claude's setting of that name."""
    takes_breakpoints: bool = False
    """Whether it takes OpenAI's cache markers."""
    takes_images: bool = True
    fetches_media: bool = False
    """Whether its client downloads what a URL names."""
    is_in_a_cloud: bool = False
    """Whether Anthropic's API is that of Bedrock or Vertex."""

    def profile(self, options: Options) -> Profile:
        """That of its own name, unless only `options.model` is one that Mosaic knows, as with a deployment's."""
        own = profile_for(self.name) if self.name else UNKNOWN
        return profile_for(options.model) if own is UNKNOWN and options.model else own

    def complete(self, options: Options, *, within_window: bool = False) -> Options:
        """The options, with the model's own name, tokenizer and window wherever they leave one open."""
        if options.model is None and options.counter is None and (self.name or self.tokenizer):
            options = replace(options, model=self.name, counter=self.tokenizer)
        within_window = within_window or self.api == "ollama"  # it cuts what is too long, and says nothing
        if options.limit is not None and not (within_window and self.window):
            return options
        if not (room := self._room(self.profile(options))):
            subject = f"The context window of {self.name}" if self.name else "The model's context window"
            raise InputError(f"{subject} is not known. Pass limit=, the tokens that a request may use.")
        window, output = room
        if options.limit is None or options.usable > window - output:
            return replace(options, limit=window, reserve=max(options.reserve, output))
        return options

    def rules_with(self, profile: Profile) -> Rules:
        """The rules of its API and its client, with those of its family's profile."""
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
        return combined if self.takes_images else both(combined, rules.NO_IMAGES)

    def window_for(self, limit: int) -> int:
        """The window to ask of a server that sizes it by the request."""
        return limit + (self.output or min(max(limit // 4, _LEAST_OUTPUT), _MOST_OUTPUT))

    def caching(self, profile: Profile) -> Literal["claude", "breakpoints"] | None:
        """How it is told where to cache, if it caches only up to a marker."""
        if self.api == "anthropic" or (self.api == "bedrock" and profile.caches_on_bedrock):
            return "claude"
        return "breakpoints" if self.takes_breakpoints else None

    def dropping_stale_thinking(self) -> dict[str, Any] | None:
        """The `thinking` that tells Claude to drop what its signature no longer covers, if this one can say so."""
        thinking = self.thinking or {"type": "adaptive"}
        if self.api not in ("anthropic", "bedrock") or thinking.get("type") not in ("adaptive", "enabled"):
            return None
        return {"block_binding": {"prefix_mismatch_behavior": "drop_block"}, **thinking}

    def _room(self, profile: Profile) -> tuple[int, int] | None:
        """Its window, and the part of that to leave for the reply."""
        window = self.window or (None if self.api == "ollama" else profile.window)
        if not window:
            return None
        if (window := profile.most_input.get(window, window)) in profile.input_windows and self.api != "ollama":
            return window, 0
        greatest = self.greatest_output or (None if self.window else profile.output)
        if self.output and self.output != greatest:
            return window, self.output
        if greatest:  # some can write as much as the whole window holds
            return window, greatest if greatest <= window // 2 else window // 3
        return window, 0 if self.output == 0 else min(max(window // 8, _LEAST_OUTPUT), _MOST_OUTPUT, window // 4)


UNKNOWN_MODEL = Model()
