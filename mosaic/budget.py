"""`TokenBudget`: fit named sections of text into a limit, by priority."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate
from typing import Any, Literal, get_args

from mosaic.basics.allocator import Claim, allocate, longest_fitting, pack
from mosaic.basics.drawing import Drawable
from mosaic.errors import BudgetError, InputError
from mosaic.values import checks
from mosaic.values.knowledge import KnowledgeChunk, by_score
from mosaic.values.messages import Message
from mosaic.values.text import character_boundary, estimate_tokens

Priority = Literal["fixed", "high", "medium", "low"]
Strategy = Literal["tail", "rank", "truncate"]
Overflow = Literal["prefix", "best-fit"]
BudgetItem = Mapping[str, Any] | KnowledgeChunk | Message | str
Rerank = Callable[[list[Any]], Iterable[BudgetItem]]
Count = Callable[[str], int]

_PRIORITIES = get_args(Priority)


@dataclass(frozen=True, slots=True)
class Usage:
    """How many tokens of a budget's `limit` were `used`."""

    used: int
    limit: int

    @property
    def utilization(self) -> float:
        """The used share of the limit, from 0 to 1."""
        return self.used / self.limit if self.limit else 0.0


@dataclass(frozen=True, slots=True, repr=False)
class BudgetResult(Drawable):
    """What `TokenBudget.compile` kept.

    Attributes:
        sections: The texts of each section that was kept, by name, in the order in which they were reserved.
        dropped: The names of the sections that were left out, and so are absent from `sections`.
        shrunk: The names of the sections that were kept in part.
        usage: The total, as `used`, `limit` and `utilization`.
        section_usage: The tokens that each kept section uses.
        requested: The tokens that each section would need in full, dropped ones included.
    """

    sections: dict[str, list[str]]
    dropped: list[str]
    shrunk: list[str]
    usage: Usage
    section_usage: dict[str, int]
    requested: dict[str, int]

    def __repr__(self) -> str:
        return (
            f"<BudgetResult {self.usage.used}/{self.usage.limit} tokens: {list(self.sections)}, "
            f"shrunk {self.shrunk}, dropped {self.dropped}>"
        )


@dataclass(slots=True)
class _Section:
    items: list[BudgetItem]
    priority: Priority
    strategy: Strategy | None
    droppable: bool
    min_tokens: int
    on_overflow: Overflow = "prefix"
    rerank: Rerank | None = None
    texts: list[str] = field(init=False)

    def __post_init__(self) -> None:
        checks.one_of("priority", self.priority, _PRIORITIES)
        checks.one_of("on_overflow", self.on_overflow, get_args(Overflow))
        checks.whole_number("min_tokens", self.min_tokens)
        checks.function("rerank", self.rerank)
        if self.strategy is not None:
            checks.one_of("strategy", self.strategy, get_args(Strategy))
        if self.priority == "fixed":
            self.strategy = None
            self.droppable = False
        self.texts = [_text_of(item) for item in self.items]
        _ranked(self.items)  # refuses a faulty score now, not on the first overflow

    def least(self, count: Count) -> int:
        """The fewest tokens that the section can shrink to: `min_tokens`, in whole items unless it truncates."""
        need = sum(map(count, self.texts))
        if self.strategy is None:
            return need
        if self.strategy == "truncate" or not self.min_tokens:
            return min(need, self.min_tokens)
        order = reversed(self.texts) if self.strategy == "tail" else _ranked(self.items)
        for total in accumulate(map(count, order)):
            if total >= self.min_tokens:
                return total
        return need

    def shrink(self, room: int, count: Count) -> list[str]:
        """The texts that the section's strategy keeps within `room` tokens, which is less than it needs."""
        if self.strategy == "tail":
            newest_first, _ = pack(reversed(self.texts), count, room)
            return newest_first[::-1]
        if self.strategy == "rank":
            skips = math.inf if self.on_overflow == "best-fit" else 0
            best, _ = pack(_ranked(self._reranked_items()), count, room, skips=skips)
            return best
        whole, used = pack(self.texts, count, room)
        return whole + _truncated(self.texts[len(whole)], room - used, count)

    def _reranked_items(self) -> Iterable[BudgetItem]:
        if not self.rerank:
            return self.items
        items = self.rerank([_copied(item) for item in self.items])
        if not isinstance(items, Iterable):
            raise InputError(f"rerank must return the items, and cannot be async. Got {checks.brief(items)}.")
        return items


class TokenBudget:
    """Fits named sections of text into a limit, for a prompt that you lay out yourself.

    Add sections with `reserve` and `reserve_items`, then call `compile`. They give way from the lowest priority up: by
    their strategy if they have one, or whole if they are droppable. To fit a chat, use `ContextManager.compile`.

    Args:
        limit: The tokens that all sections together may use.
        count_tokens: A function from text to its number of tokens. The default is `estimate_tokens`.
    """

    def __init__(self, limit: int, count_tokens: Count | None = None) -> None:
        self.limit = checks.whole_number("limit", limit)
        checks.function("count_tokens", count_tokens)
        self._count_tokens = count_tokens or estimate_tokens
        self._sections: dict[str, _Section] = {}

    def reserve(
        self,
        name: str,
        content: str,
        *,
        priority: Priority = "medium",
        strategy: Strategy | None = None,
        droppable: bool | None = None,
        min_tokens: int = 0,
    ) -> None:
        """Add a section of one text.

        Args:
            name: The section's name in the result.
            content: Its text.
            priority: "fixed", "high", "medium" or "low". The lowest gives way first, and a fixed section never does.
            strategy: "truncate" to let the section shrink to the start of its text. With `None` it does not shrink.
            droppable: Whether the whole section may be left out. By default, only if its priority is "low".
            min_tokens: The size below which the section does not shrink.

        Raises:
            InputError: The name is already reserved, or an argument is not usable.
        """
        content = checks.text(f"The content of section {name!r}", content)
        self.reserve_items(
            name, [content], priority=priority, strategy=strategy, droppable=droppable, min_tokens=min_tokens
        )

    def reserve_items(
        self,
        name: str,
        items: Iterable[BudgetItem],
        *,
        priority: Priority = "medium",
        strategy: Strategy | None = None,
        droppable: bool | None = None,
        min_tokens: int = 0,
        on_overflow: Overflow = "prefix",
        rerank: Rerank | None = None,
    ) -> None:
        """Add a section of several items.

        Args:
            name: The section's name in the result.
            items: Strings, messages, chunks, or dicts with `content` and perhaps `score`.
            priority: "fixed", "high", "medium" or "low". The lowest gives way first, and a fixed section never does.
            strategy: How the section shrinks. "tail" keeps the last items, "rank" the best scored, and "truncate" the
                first, with the start of the next. With `None` it does not shrink.
            droppable: Whether the whole section may be left out. By default, only if its priority is "low".
            min_tokens: The size below which the section does not shrink.
            on_overflow: For "rank", what to do at an item that does not fit: "prefix" stops, and "best-fit" skips it.
            rerank: For "rank", a function that takes the items and returns them with new scores. It is called only if
                the section must shrink.

        Raises:
            InputError: The name is already reserved, or an argument is not usable.
        """
        if checks.name("A section's name", name) in self._sections:
            raise InputError(f"Section {name!r} is already reserved. Give each section a name of its own.")
        if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
            raise InputError(f"reserve_items takes a list. Got {checks.brief(items)}; for one text, use reserve.")
        if droppable is None:
            droppable = priority == "low"
        copies = [_copied(item) for item in items]
        self._sections[name] = _Section(copies, priority, strategy, droppable, min_tokens, on_overflow, rerank)

    def compile(self) -> BudgetResult:
        """Fit the sections into the limit. The budget itself does not change.

        Returns:
            A `BudgetResult`, with the texts that fit and the names of the sections that were shrunk or dropped.

        Raises:
            BudgetError: The sections that cannot be dropped exceed the limit, even when shrunk as far as they may be.
        """
        count = cache(checks.counter(self._count_tokens))
        requested = {name: sum(map(count, section.texts)) for name, section in self._sections.items()}
        floors = {name: section.least(count) for name, section in self._sections.items() if not section.droppable}
        if sum(floors.values()) > self.limit:
            raise BudgetError.over(self.limit, floors)
        kept: dict[str, list[str]] = {}

        def fit(name: str, offer: int) -> int:
            section = self._sections[name]
            if requested[name] <= offer:
                kept[name] = list(section.texts)
            elif section.least(count) <= offer:
                texts = section.shrink(offer, count)
                if texts or not section.droppable:
                    kept[name] = texts
            return sum(map(count, kept.get(name, ())))

        order = sorted(self._sections, key=lambda name: _PRIORITIES.index(self._sections[name].priority))
        allocate(self.limit, [Claim(floors.get(name, 0), requested[name], partial(fit, name)) for name in order])
        sections = {name: kept[name] for name in self._sections if name in kept}
        usage = {name: sum(map(count, texts)) for name, texts in sections.items()}
        dropped = [name for name in self._sections if name not in kept]
        shrunk = [name for name in sections if usage[name] < requested[name]]
        return BudgetResult(sections, dropped, shrunk, Usage(sum(usage.values()), self.limit), usage, requested)


def _copied(item: BudgetItem) -> BudgetItem:
    return dict(item) if isinstance(item, Mapping) else item


def _field(item: BudgetItem, name: str) -> Any:
    if isinstance(item, Mapping):
        return item.get(name)
    return getattr(item, name, None)


def _text_of(item: BudgetItem) -> str:
    if isinstance(item, str):
        return item
    return checks.text("An item's content", _field(item, "content"))


def _ranked(items: Iterable[BudgetItem]) -> list[str]:
    """The items' texts, with the best scored first."""

    def rank(item: BudgetItem) -> tuple[bool, float]:
        score = _field(item, "score")
        if score is not None:
            score = checks.finite_number("An item's score", score)
        return by_score(score)

    return [_text_of(item) for item in sorted(items, key=rank)]


def _truncated(text: str, room: int, count: Count) -> list[str]:
    """A list of the longest start of the text that fits with "..." after it. It is empty if no start fits."""

    def cut(size: int) -> str:
        return text[: character_boundary(text, size)] + "..."

    size = longest_fitting(len(text), lambda size: count(cut(size)), room)
    return [cut(size)] if size else []
