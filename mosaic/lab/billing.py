"""What a provider charges for a series of requests, given its prompt cache."""

from __future__ import annotations

from datetime import datetime
from itertools import compress, count
from operator import attrgetter, is_not
from typing import NamedTuple

from mosaic.lab.players import Sent
from mosaic.lab.prices import PriceList, Prices
from mosaic.lab.usage import Observed, Usage
from mosaic.values.messages import Message, leading_system

_USUAL_CACHED_SHARE = 0.1
_PRICED_TOKENS = 1_000_000
_NO_PRICES = Prices(1)
_on_the_wire = attrgetter("role", "content", "blocks", "tool_calls", "tool_call_id", "name", "fields")


class Charge(NamedTuple):
    """`billed` is the input, in tokens at the full price. `cost` includes the reply, and is `None` with no prices."""

    tokens: int
    cached: int
    billed: float
    output: int
    cost: float | None


class Bill:
    """Charges one chat's requests in order. The cache holds the previous request, and matches whole messages.

    With `as_recorded`, a call that has recorded usage is charged for that, and not for the request that is given.
    """

    def __init__(self, prices: PriceList, *, as_recorded: bool = False) -> None:
        self._prices = prices
        self._as_recorded = as_recorded
        self._previous: Sent | None = None
        self._replied: datetime | None = None
        self._totals: list[int] = []  # the raw tokens before each message of the previous request, and after its last
        self._markers: set[int] = set()

    @property
    def nothing(self) -> Charge:
        return Charge(0, 0, 0.0, 0, 0.0 if self._prices.usual else None)

    def charge(self, sent: Sent, reply: Message, observed: Observed | None) -> Charge:
        """What the chat's next request and its reply are charged."""
        usage = observed.usage if observed else None
        if usage and not usage.input:  # the call was broken off before it was billed
            return self.nothing
        prices = self._prices.of(reply) or _NO_PRICES
        scale = observed or Observed(0, sent.margin)
        tokens = round(scale.hidden + scale.ratio * sent.raw) if observed else sent.tokens
        is_first = self._previous is None
        cached, cacheable = (min(part, tokens) for part in self._use_cache(sent, reply, prices, scale))
        if usage and usage.cached is not None and _shows_the_cache(usage, prices):
            if is_first:  # other chats may have left the same system text there
                cached = min(usage.cached, tokens)
            elif scale.has_only_grown:  # what this request missed, as after a pause, any other would have missed
                cached = min(usage.cached, cached)
        written = max(cacheable - cached, 0)
        output = int(sent.meter.message(reply) * scale.ratio)
        if usage and usage.output is not None:
            output = usage.output
        if usage and self._as_recorded:
            cached = usage.input * cached // tokens if usage.cached is None else usage.cached
            written = usage.written or 0
            tokens = usage.input

        cached_share = _USUAL_CACHED_SHARE if prices.cached is None else prices.cached / prices.input
        billed = tokens - cached * (1 - cached_share)
        if prices.cache_write is not None:
            billed += written * (prices.cache_write / prices.input - 1)
        cost = (billed * prices.input + output * prices.output) / _PRICED_TOKENS
        return Charge(tokens, cached, billed, output, cost if self._prices.usual else None)

    def _use_cache(self, sent: Sent, reply: Message, prices: Prices, scale: Observed) -> tuple[int, int]:
        """Put a request in the cache. Returns its tokens that were there already, and those that are there now."""
        shared = 0
        is_warm = False
        if self._previous and not self._has_expired(reply, prices):
            shared = _shared_messages(self._previous, sent)
            is_warm = True
        self._previous = sent
        self._replied = None if reply.undated else reply.timestamp
        self._totals = self._totals[: shared + 1] or [sent.schemas]
        for message in sent.messages[shared:]:
            self._totals.append(self._totals[-1] + sent.meter.message(message))

        def prefix(messages: int) -> int:
            tokens = int(scale.hidden + scale.ratio * self._totals[messages])
            return tokens if tokens >= prices.shortest_cached else 0

        if prices.cache_write is None:
            return prefix(shared) if is_warm else 0, prefix(len(sent.messages))
        held = {mark for mark in self._markers if mark <= shared and is_warm}
        self._markers = held | _markers(sent)
        return prefix(max(held)) if held else 0, prefix(max(self._markers))

    def _has_expired(self, reply: Message, prices: Prices) -> bool:
        if prices.cache_minutes is None or self._replied is None or reply.timestamp is None or reply.undated:
            return False
        return reply.timestamp.timestamp() - self._replied.timestamp() > 60 * prices.cache_minutes


def _shows_the_cache(usage: Usage, prices: Prices) -> bool:
    """Whether a call's usage tells what the cache had. It does not if the provider needs markers, and got none."""
    return prices.cache_write is None or bool(usage.cached or usage.written)


def _shared_messages(before: Sent, after: Sent) -> int:
    """How many messages two requests start with alike. Most are the very same objects, which is quick to see."""
    others = compress(count(), map(is_not, before.messages, after.messages))
    changed = (at for at in others if _on_the_wire(before.messages[at]) != _on_the_wire(after.messages[at]))
    return next(changed, min(len(before.messages), len(after.messages)))


def _markers(sent: Sent) -> set[int]:
    """Where cache markers stand: after the system text, the stable prefix and, in a tool loop, the last message."""
    is_in_loop = bool(sent.messages) and sent.messages[-1].role == "tool"
    return {len(leading_system(sent.messages)), sent.stable_prefix, len(sent.messages) if is_in_loop else 0}
