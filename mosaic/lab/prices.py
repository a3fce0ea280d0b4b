"""What tokens cost: the caller's prices, or a model's list prices."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from mosaic.errors import InputError
from mosaic.lab.usage import model_of
from mosaic.values import checks
from mosaic.values.messages import Message

_SAMPLE_TOKENS = 1000  # few enough to be below any price tier for long requests


@dataclass(frozen=True, slots=True)
class Prices:
    """A provider's prices for a million tokens, in any currency, and the terms of its cache.

    Args:
        input: The price of input that is not cached.
        cached: The price of input that is read from the cache. By default, a tenth of `input`.
        output: The price of the reply.
        cache_write: The price of input that is written to the cache. Give it for a provider that caches only up to a
            marker, such as Claude.
        shortest_cached: The tokens below which a prefix is not cached.
        cache_minutes: A longer pause between two dated replies empties the cache. By default it never expires.

    Raises:
        InputError: If a value is negative or not a finite number, or `input` is 0.
    """

    input: float
    cached: float | None = None
    output: float = 0.0
    cache_write: float | None = None
    shortest_cached: int = 1024
    cache_minutes: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if (value is not None or field.default is not None) and checks.finite_number(field.name, value) < 0:
                raise InputError(f"{field.name} must not be negative. Got {checks.brief(value)}.")
        if not self.input:
            raise InputError("The price of input must be above 0. To count tokens alone, leave out prices.")


PricesLike = Prices | Mapping[str, Any]


def as_prices(prices: PricesLike | None) -> Prices | None:
    if prices is None or isinstance(prices, Prices):
        return prices
    given = checks.known_keys("prices", prices, [field.name for field in fields(Prices)])
    if "input" not in given:
        raise InputError("prices needs the price of a million input tokens, as in {'input': 2.5, 'cached': 1.25}.")
    return Prices(**given)


class PriceList:
    """The prices for each call: the caller's, or else the list prices of the named model or of the recorded one.

    Attributes:
        usual: The prices of most calls, or None if there are none.
        model: The model of most calls, if it is known and the caller gave no prices.
    """

    def __init__(self, given: PricesLike | None, model: str | None, messages: Iterable[Message]) -> None:
        self.usual = as_prices(given)
        self.model: str | None = None
        self._goes_by_reply = self.usual is None and model is None
        if self.usual is None:
            recorded = Counter(filter(None, map(model_of, messages)))
            self.model = model or max(recorded, key=recorded.__getitem__, default=None)
            self.usual = _list_prices(self.model)

    @property
    def currency(self) -> str:
        """The sign before an amount. The caller's own prices name no currency."""
        return "$" if self.model else ""

    @property
    def note(self) -> str | None:
        """A sentence on where the prices come from, or on how to get some."""
        if self.model is None:
            return None
        if self.usual:
            return f"Costs are at list prices, from genai-prices. The usual model is {self.model}."
        if find_spec("genai_prices"):
            return f"No list prices are known for {self.model}. Pass prices= to get costs."
        return "To get costs, pass prices=, or pip install 'mosaic-context[prices]'."

    def of(self, reply: Message) -> Prices | None:
        if self._goes_by_reply and self.usual:
            return _list_prices(model_of(reply)) or self.usual
        return self.usual


@lru_cache(maxsize=64)
def _list_prices(model: str | None) -> Prices | None:
    """A model's prices in US dollars, from the data that genai-prices ships. Nothing is downloaded."""
    if not model or not find_spec("genai_prices"):
        return None
    without_route = re.split("[:/]", model)[-1]  # as in "openai:gpt-4o" or "models/gemini-2.5-pro"
    for name, provider in ((model, None), (model, "aws"), (without_route, None)):
        with suppress(LookupError, InputError):  # an unknown model, or a free one
            return _looked_up(name, provider)
    return None


def _looked_up(model: str, provider: str | None) -> Prices:
    from genai_prices import Usage, calc_price

    def price(*kinds: str) -> float:
        """The price of a million tokens that are of all these kinds."""
        usage = Usage(**dict.fromkeys(kinds, _SAMPLE_TOKENS))
        return float(calc_price(usage, model, provider_id=provider).total_price * 1_000_000 / _SAMPLE_TOKENS)

    plain = price("input_tokens")
    written = price("input_tokens", "cache_write_tokens")
    cached = price("input_tokens", "cache_read_tokens")
    return Prices(plain, cached, price("output_tokens"), cache_write=written if written > plain else None)
