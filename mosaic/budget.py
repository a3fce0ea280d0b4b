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
    used: int
    limit: int

    @property
    def utilization(self) -> float:
        return self.used / self.limit if self.limit else 0.0


@dataclass(frozen=True, slots=True, repr=False)
class BudgetResult(Drawable):
    """What fits. A dropped section is absent from `sections`; `requested` has every section's full size."""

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
            self.strategy, self.droppable = None, False
        self.texts = [_text_of(item) for item in self.items]
        _ranked(self.items)  # refuses a faulty score now, not on the first overflow

    def least(self, count: Count) -> int:
        """The fewest tokens that it can be shrunk to: whole items, up to `min_tokens`."""
        need = sum(map(count, self.texts))
        if self.strategy in (None, "truncate") or not self.min_tokens:
            return need if self.strategy is None else min(need, self.min_tokens)
        order = reversed(self.texts) if self.strategy == "tail" else _ranked(self.items)
        return next((total for total in accumulate(map(count, order)) if total >= self.min_tokens), need)

    def shrink(self, room: int, count: Count) -> list[str]:
        if self.strategy == "tail":
            return pack(reversed(self.texts), count, room)[0][::-1]
        if self.strategy == "rank":
            items = self.rerank([_copied(item) for item in self.items]) if self.rerank else self.items
            if not isinstance(items, Iterable):
                raise InputError(f"rerank must return the items, and cannot be async. Got {checks.brief(items)}.")
            return pack(_ranked(items), count, room, skips=math.inf if self.on_overflow == "best-fit" else 0)[0]
        whole, used = pack(self.texts, count, room)
        return whole + _truncated(self.texts[len(whole)], room - used, count)


class TokenBudget:
    """Sections give way from the lowest priority up: by their strategy if they have one, or whole if droppable."""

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
        """Add a section of one text. Unless you say otherwise, it is droppable if its priority is low."""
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
        """Add a section of items: strings, messages, chunks, or dicts with `content` and perhaps `score`."""
        if checks.name("A section's name", name) in self._sections:
            raise InputError(f"Section {name!r} is already reserved. Give each section a name of its own.")
        if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
            raise InputError(f"reserve_items takes a list. Got {checks.brief(items)}; for one text, use reserve.")
        droppable = priority == "low" if droppable is None else droppable
        copies = [_copied(item) for item in items]
        self._sections[name] = _Section(copies, priority, strategy, droppable, min_tokens, on_overflow, rerank)

    def compile(self) -> BudgetResult:
        """What fits. Raises `BudgetError` if the sections that cannot give way exceed the limit."""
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
            elif section.least(count) <= offer and ((texts := section.shrink(offer, count)) or not section.droppable):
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
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _text_of(item: BudgetItem) -> str:
    return item if isinstance(item, str) else checks.text("An item's content", _field(item, "content"))


def _ranked(items: Iterable[BudgetItem]) -> list[str]:
    def rank(item: BudgetItem) -> tuple[bool, float]:
        score = _field(item, "score")
        return by_score(None if score is None else checks.finite_number("An item's score", score))

    return [_text_of(item) for item in sorted(items, key=rank)]


def _truncated(text: str, room: int, count: Count) -> list[str]:
    def cut(size: int) -> str:
        return text[: character_boundary(text, size)] + "..."

    size = longest_fitting(len(text), lambda size: count(cut(size)), room)
    return [cut(size)] if size else []
