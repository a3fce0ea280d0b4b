"""One profile for each family of models, found by a model's name on any route."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from mosaic.providers import costs, rules
from mosaic.providers.costs import TokenCosts
from mosaic.providers.rules import Rules
from mosaic.values import checks


class Profile(NamedTuple):
    """What Mosaic knows of a family of models: its token `costs`, the `rules` of what it refuses, and its sizes.

    `window` and `output` are the context window and the longest reply, for when a framework knows neither. Each is the
    least among the family's chat models.
    """

    costs: TokenCosts
    rules: Rules
    window: int | None = None
    output: int | None = None
    input_windows: Container[int] = ()
    """Windows that are stated without the reply."""
    most_input: Mapping[int, int] = {}
    """For a window whose reply has a part of its own, what is left for the request."""
    caches_on_bedrock: bool = False


UNKNOWN = Profile(costs.UNKNOWN, rules.UNKNOWN)


# Windows and output limits are those of the model profiles that LangChain's provider packages ship.
def _gpt(figures: TokenCosts, refusals: Rules = rules.GPT) -> Profile:
    return Profile(
        figures,
        refusals,
        128_000,
        16_384,
        input_windows=(272_000, 922_000),
        most_input={400_000: 272_000, 1_050_000: 922_000},
    )


def _claude(figures: TokenCosts, refusals: Rules = rules.CLAUDE) -> Profile:
    return Profile(figures, refusals, 200_000, 32_000, caches_on_bedrock=True)


def _gemini(figures: TokenCosts, window: int) -> Profile:
    return Profile(figures, rules.GEMINI, window, input_windows=range(1 << 32))


# The first match wins. An open model's window depends on its server, so its profile has none.
_FAMILIES = (
    (r"gpt-?4o-mini", _gpt(costs.GPT_4O_MINI)),
    (r"gpt-?4\.?1-mini", _gpt(costs.GPT_4_1_MINI)),
    (r"gpt-?4\.?1-nano", _gpt(costs.GPT_4_1_NANO)),
    (r"(chat)?gpt-?4(o|\.\d|1)", _gpt(costs.GPT_4O)),
    (r"gpt-(audio|realtime)", Profile(costs.GPT_4O, rules.GPT)),
    (r"gpt-?4", Profile(costs.GPT_4, rules.GPT)),
    (r"gpt-?3\.?5", Profile(costs.GPT_4, rules.both(rules.GPT, rules.NO_IMAGES))),
    (r"gpt-oss", Profile(costs.GPT_OSS, rules.OPEN_MODEL)),
    (r"gpt-?5\.([6-9]|\d\d)(-[a-z]+)?-pro", _gpt(costs.GPT_5_6_PRO, rules.GPT_5_6)),
    (r"gpt-?5\.([6-9]|\d\d)", _gpt(costs.GPT_5_6, rules.GPT_5_6)),
    (r"gpt-?5\.5", _gpt(costs.GPT_5_5)),
    (r"gpt-?5-nano", _gpt(costs.GPT_5_NANO)),
    (r"gpt-?5(\.\d)?-(mini|nano)", _gpt(costs.GPT_5_MINI)),
    (r"gpt-?5\.4", _gpt(costs.GPT_5_4)),
    (r"gpt-?5\.[23]", _gpt(costs.GPT_5_2)),
    (r"gpt-?5", _gpt(costs.GPT_5)),
    (r"gpt-([6-9]|\d\d)(\.\d+)?o?", _gpt(costs.LATER_GPT, rules.GPT_5_6)),
    (r"claude-([a-z]+-)?4[-.][56]", _claude(costs.CLAUDE)),
    (r"claude-([a-z]+-)?4[-.]8|claude-sonnet-5(?![-.]\d\b)", _claude(costs.CLAUDE_4_8)),
    (r"claude-([a-z]+-)?4[-.]([79]|\d\d)|claude-[a-z]+-5(?![-.]\d\b)", _claude(costs.CLAUDE_4_7)),
    (r"claude-([a-z]+-)?4", _claude(costs.CLAUDE_4)),
    (r"claude-(v?[123]|instant|[a-z]+-3)", Profile(costs.CLAUDE_3, rules.CLAUDE)),
    (r"claude", _claude(costs.CLAUDE_4_7, rules.CLAUDE_5_1)),
    (r"gemini-[12].*-(image|tts|live|audio)", _gemini(costs.GEMINI_2, 8192)),
    (r"gemini-[12]", _gemini(costs.GEMINI_2, 1_048_576)),
    (r"gemini.*-(image|tts|live|audio)", _gemini(costs.GEMINI_3, 8192)),
    (r"gemini", _gemini(costs.GEMINI_3, 1_048_576)),
    (r"deepseek", Profile(costs.DEEPSEEK, rules.OPEN_MODEL)),
    (r"kimi|moonshot(ai)?|glm[\d.]*|minimax|qwen[\d.]*", Profile(costs.OPEN_THINKER, rules.OPEN_MODEL)),
    (r"voxtral", Profile(costs.MISTRAL, rules.VOXTRAL)),
    (r"(mi[sx]|minis|magis|pix|codes|devs)tral", Profile(costs.MISTRAL, rules.MISTRAL)),
    (r"llama[-\d]*[a-z]?", Profile(costs.LLAMA, rules.OPEN_MODEL)),
    (r"nova", Profile(costs.NOVA, rules.OPEN_MODEL)),
    (r"cohere|command-[ar]\w*", Profile(costs.COHERE, rules.OPEN_MODEL)),
    (r"o1-(mini|preview)", _gpt(costs.O1_MINI)),
    (r"o4-mini", _gpt(costs.O4_MINI)),
    # These names are so short that, with no suffix, only a whole part of a path counts.
    (r"o3-(mini|pro)|(?<![-_])o[134]", _gpt(costs.GPT_5)),
    (r"(?<![-_])o[5-9]", _gpt(costs.LATER_GPT, rules.GPT_5_6)),
)
_defined: dict[str, Profile] = {}


@lru_cache(maxsize=256)
def profile_for(model: str) -> Profile:
    """The profile of a model: the latest one defined for its name, or its family's, or else `UNKNOWN`.

    The family may stand anywhere in the name, as in "openai/gpt-4o", "us.anthropic.claude-opus-5" or "prod-gpt-4o-eu".
    """
    name = model.strip().lower()
    for pattern, profile in reversed(list(_defined.items())):
        if name == pattern or fnmatch.fnmatchcase(name, pattern):
            return profile
    name = re.sub(r"(?<=gpt-\d)-(?=\d\b)", ".", name)  # a deployment's name may have "gpt-4-1" for "gpt-4.1"
    for family, profile in _FAMILIES:
        if re.search(rf"(?<![a-z0-9])({family})(?![a-z0-9])", name):
            return profile
    return UNKNOWN


def define(name: str, like: str | None, figures: dict[str, Any]) -> None:
    """Give the models that match `name` a profile of their own, as `define_model` describes."""
    pattern = checks.name("A model's name", name).strip().lower()
    base = profile_for(name if like is None else checks.name("like", like))
    profile = base._replace(costs=costs.changed(base.costs, figures))
    _defined.pop(pattern, None)  # so that it moves to the end, where it wins
    _defined[pattern] = profile
    profile_for.cache_clear()
