"""What a chat's replies record of their calls, and how that corrects the lab's own counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from mosaic.values.messages import Message

# Where providers, frameworks and coding agents put each figure. Some count the cache in the input, and some beside it.
_INPUT_KEYS = ("input_tokens", "prompt_tokens", "input")
_OUTPUT_KEYS = ("output_tokens", "completion_tokens", "output")
_READ_KEYS = (
    "input_token_details.cache_read",
    "input_tokens_details.cached_tokens",
    "prompt_tokens_details.cached_tokens",
    "cached_input_tokens",
    "cached",
)
_READ_BESIDE_INPUT_KEYS = ("cache_read_input_tokens", "cacheRead", "cache.read")
_WRITTEN_KEYS = ("input_token_details.cache_creation", "prompt_tokens_details.cache_write_tokens")
_WRITTEN_BESIDE_INPUT_KEYS = ("cache_creation_input_tokens", "cacheWrite", "cache.write")
_THINKING_BESIDE_OUTPUT_KEYS = ("thoughts", "reasoning")

_LEAST_SPAN = 200  # raw tokens between two requests, below which their difference says little of the tokenizer
_LEAST_RATIO = 0.7  # no tokenizer is this much cheaper, so a request that grew by less was cut
_UNCUT_SHARE = 0.9


class Usage(NamedTuple):
    """The tokens of one call. `input` includes those read from and written to the cache. None means not recorded."""

    input: int
    cached: int | None
    written: int | None
    output: int | None


class Observed(NamedTuple):
    """What recorded usage says of one call. A request of `raw` tokens would have been `hidden + ratio * raw`.

    Attributes:
        hidden: The tokens of system text and tools that were sent, but are not in the chat.
        ratio: The provider's tokens for each that the lab counts.
        usage: What the reply records, if anything.
        is_cut: Whether the application sent less than the whole chat.
        has_only_grown: Whether the request added to the one before, and so got all that the cache had.
    """

    hidden: float
    ratio: float
    usage: Usage | None = None
    is_cut: bool = False
    has_only_grown: bool = False


def usage_of(reply: Message) -> Usage | None:
    usage = _recorded(reply, "usage_metadata", "usage", "tokens", "response_metadata.token_usage")
    tokens = _count(usage, _INPUT_KEYS)
    if tokens is None:
        return None
    cached = _count(usage, _READ_KEYS)
    written = _count(usage, _WRITTEN_KEYS)
    if cached is None:
        cached = _count(usage, _READ_BESIDE_INPUT_KEYS)
        written = _count(usage, _WRITTEN_BESIDE_INPUT_KEYS)
        tokens += (cached or 0) + (written or 0)
    output = _count(usage, _OUTPUT_KEYS)
    if output is not None and "output" in usage:
        output += _count(usage, _THINKING_BESIDE_OUTPUT_KEYS) or 0
    return Usage(tokens, cached, written, output)


def model_of(reply: Message) -> str | None:
    name = _recorded(reply, "model", "modelID", "response_metadata.model_name", "response_metadata.model")
    return name if isinstance(name, str) else None


def observe(usages: Sequence[Usage | None], uncut: Sequence[int], margin: float) -> list[Observed | None]:
    """Compare each call's recorded usage with the raw tokens of its `uncut` request. `margin` is the usual ratio."""
    pairs = [(raw, usage.input) for raw, usage in zip(uncut, usages, strict=True) if usage and usage.input]
    if not pairs:
        return [None] * len(usages)
    hidden, ratio = _fitted(pairs, margin)
    observed: list[Observed | None] = []
    raw_before = tokens_before = 0
    for raw, usage in zip(uncut, usages, strict=True):
        if not usage or not usage.input:
            observed.append(Observed(hidden, ratio, usage))
            continue
        share = usage.input / (hidden + ratio * raw)
        is_cut = share < _UNCUT_SHARE
        has_only_grown = usage.input - tokens_before >= _LEAST_RATIO * (raw - raw_before)
        # An uncut request is then billed exactly as recorded, so no error of the fit can pass for a saving.
        scale = 1.0 if is_cut else share
        observed.append(Observed(hidden * scale, ratio * scale, usage, is_cut, has_only_grown or not is_cut))
        raw_before = raw
        tokens_before = usage.input
    return observed


def _fitted(pairs: Sequence[tuple[int, int]], margin: float) -> tuple[float, float]:
    """The hidden tokens and the ratio, from the (raw, reported) tokens of the calls before the chat was first cut."""
    first_raw, first_reported = pairs[0]
    ratios = []
    for raw, reported in pairs:
        if raw - first_raw >= _LEAST_SPAN:
            ratio = (reported - first_reported) / (raw - first_raw)
            if ratio < _LEAST_RATIO:
                break
            ratios.append(ratio)
    ratio = median(ratios) if ratios else margin
    return max(first_reported - ratio * first_raw, 0), ratio


def _recorded(reply: Message, *paths: str) -> Any:
    """A loaded reply has its records in `metadata`, and one that the LangChain adapter stored has them in `native`."""
    found = (_at(source, path) for source in (reply.metadata, reply.native.get("langchain")) for path in paths)
    return next(filter(None, found), None)


def _count(usage: Any, paths: Sequence[str]) -> int | None:
    found = (_at(usage, path) for path in paths)
    return next((int(value) for value in found if type(value) in (int, float) and value >= 0), None)


def _at(data: Any, path: str) -> Any:
    for key in path.split("."):
        data = data.get(key) if isinstance(data, Mapping) else None
    return data
