"""What a provider charges for a series of requests, given its prompt cache."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from itertools import compress, count
from operator import attrgetter, is_not
from typing import Any, NamedTuple

from mosaic.errors import InputError
from mosaic.lab.players import Sent
from mosaic.values import checks
from mosaic.values.messages import Message, leading_system

_USUAL_CACHED_SHARE = 0.1
_PRICED_TOKENS = 1_000_000
_on_the_wire = attrgetter("role", "content", "blocks", "tool_calls", "tool_call_id", "name", "fields")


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


class Charge(NamedTuple):
    """`billed` is the input, in tokens at the full price. `cost` includes the reply, and is `None` with no prices."""

    tokens: int
    cached: int
    billed: float
    output: int
    cost: float | None


class Bill:
    """Charges one chat's requests in order. The cache holds the previous request, and matches whole messages."""

    def __init__(self, prices: Prices | None) -> None:
        self._is_priced = prices is not None
        self._prices = prices or Prices(1)
        self._previous: Sent | None = None
        self._replied: datetime | None = None
        self._totals: list[int] = []  # the raw tokens before each message of the previous request, and after its last
        self._markers: set[int] = set()

    @property
    def nothing(self) -> Charge:
        return Charge(0, 0, 0.0, 0, 0.0 if self._is_priced else None)

    def charge(self, sent: Sent, reply: Message) -> Charge:
        """What the chat's next request and its reply are charged."""
        prices = self._prices
        shared = 0
        is_warm = False
        if self._previous and not self._has_expired(reply):
            shared = _shared_messages(self._previous, sent)
            is_warm = True
        self._count(sent, shared)
        self._previous = sent
        self._replied = None if reply.undated else reply.timestamp

        write_surcharge = 0.0
        if prices.cache_write is None:
            cached = self._cacheable(sent, shared) if is_warm else 0
        else:
            held = {mark for mark in self._markers if mark <= shared and is_warm}
            self._markers = held | _markers(sent)
            cached = self._cacheable(sent, max(held)) if held else 0
            written = self._cacheable(sent, max(self._markers)) - cached
            write_surcharge = written * (prices.cache_write / prices.input - 1)

        cached_share = _USUAL_CACHED_SHARE if prices.cached is None else prices.cached / prices.input
        billed = sent.tokens - cached * (1 - cached_share) + write_surcharge
        output = int(sent.meter.message(reply) * sent.margin)
        cost = (billed * prices.input + output * prices.output) / _PRICED_TOKENS
        return Charge(sent.tokens, cached, billed, output, cost if self._is_priced else None)

    def _count(self, sent: Sent, shared: int) -> None:
        totals = self._totals = self._totals[: shared + 1] or [sent.schemas]
        for message in sent.messages[shared:]:
            totals.append(totals[-1] + sent.meter.message(message))

    def _cacheable(self, sent: Sent, messages: int) -> int:
        tokens = min(int(self._totals[messages] * sent.margin), sent.tokens)
        return tokens if tokens >= self._prices.shortest_cached else 0

    def _has_expired(self, reply: Message) -> bool:
        minutes = self._prices.cache_minutes
        if minutes is None or self._replied is None or reply.timestamp is None or reply.undated:
            return False
        return reply.timestamp.timestamp() - self._replied.timestamp() > 60 * minutes


def _shared_messages(before: Sent, after: Sent) -> int:
    """How many messages two requests start with alike. Most are the very same objects, which is quick to see."""
    others = compress(count(), map(is_not, before.messages, after.messages))
    changed = (at for at in others if _on_the_wire(before.messages[at]) != _on_the_wire(after.messages[at]))
    return next(changed, min(len(before.messages), len(after.messages)))


def _markers(sent: Sent) -> set[int]:
    """Where cache markers stand: after the system text, the stable prefix and, in a tool loop, the last message."""
    is_in_loop = sent.messages[-1].role == "tool"
    return {len(leading_system(sent.messages)), sent.stable_prefix, len(sent.messages) if is_in_loop else 0}
