"""What went into a prompt, what did not, and why."""

from __future__ import annotations

import json
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from mosaic.basics.drawing import Drawable, save_as_page
from mosaic.values import checks
from mosaic.values.knowledge import KnowledgeChunk, citation_in
from mosaic.values.text import aligned, counted, legible, one_line

Fate = Literal["kept", "shortened", "recalled", "added", "cut by the lens", "cut by the budget", "left out"]

_TABLE_ROWS = 40
_MATCHES_SHOWN = 5
_NOUNS = {"knowledge": "chunk", "state": "slot", "other chats": "passage"}


@dataclass(frozen=True, slots=True)
class Item:
    """One message, slot, chunk or other part.

    `tokens` is what it takes in the prompt or, if it is not there, what it would have taken. `text` is the original,
    and `sent` the text in the prompt where that differs. `position` is a message's place in the chat.
    """

    section: str
    label: str
    fate: Fate
    reason: str
    tokens: int
    text: str
    sent: str | None = None
    position: int | None = None

    @property
    def shown(self) -> str:
        """The text as it was sent, or would have been."""
        return self.text if self.sent is None else self.sent

    @property
    def in_prompt(self) -> bool:
        return self.fate in ("kept", "shortened", "recalled", "added")


@dataclass(frozen=True, slots=True, repr=False)
class Report(Drawable):
    """`sections` add up to `tokens`. The first `stable_tokens` of them are what a provider's cache can reuse."""

    lens: str
    limit: int
    tokens: int
    stable_tokens: int
    counter: str
    is_estimate: bool
    sections: dict[str, int]
    items: list[Item]

    def why(self, text: str) -> str:
        """Where this text is in the prompt, or why it is not. Case and spacing do not matter."""
        wanted = normalized(checks.name("The text to look for", text))
        found = [
            item
            for item in self.items
            if any(wanted in normalized(t) for t in (item.text, item.sent or "", item.label))
        ]
        if not found:
            return self._not_found(text)
        answers = sorted((_answer(item, wanted) for item in reversed(found)), key=lambda answer: not answer[0])
        lines = [line for _, line in answers[:_MATCHES_SHOWN]]
        more = [f"It is also in {len(found) - len(lines)} other places."] if len(found) > len(lines) else []
        return legible("\n".join(lines + more))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self, *, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the report's page as one HTML file that needs nothing else."""
        return save_as_page(self, path, f"Prompt of lens {one_line(self.lens, 60)}")

    def runs(self) -> Iterator[list[Item]]:
        """The items, with neighbouring messages that share a fate and a reason taken together."""
        for _, run in groupby(self.items, lambda item: (item.section, item.fate, item.reason)):
            items = list(run)
            yield from [items] if items[0].position is not None or len(items) > 3 else ([item] for item in items)

    def __str__(self) -> str:
        method = f"{'estimated' if self.is_estimate else 'counted'} for {self.counter}"
        sections = ", ".join(f"{name} {tokens}" for name, tokens in self.sections.items())
        rows = [("section", "item", "tokens", "fate", "reason"), *map(_row, self.runs())]
        if len(rows) > _TABLE_ROWS:
            half = _TABLE_ROWS // 2
            rows[half:-half] = [("...", f"{len(rows) - 2 * half} more rows", "", "", "see report.items")]
        return "\n".join([f"{self.tokens} of {self.limit} tokens, {method}: {sections}", *aligned(rows, right=[2])])

    def __repr__(self) -> str:
        absent = sum(not item.in_prompt for item in self.items)
        return f"<Report {self.tokens}/{self.limit} tokens: {len(self.items) - absent} items in, {absent} out>"

    def _not_found(self, text: str) -> str:
        return f"{text!r} is not in the prompt, nor in the chat's messages, knowledge or visible slots."


def _row(run: list[Item]) -> tuple[str, str, str, str, str]:
    first, tokens = run[0], sum(item.tokens for item in run)
    return first.section, one_line(run_label(run), 36), str(tokens), first.fate, one_line(first.reason, 200)


def document_of(chunk: KnowledgeChunk) -> str | None:
    """Where a chunk comes from, for the developer to read, even if the model is not told."""
    return chunk.citation or citation_in(chunk.meta)


def noun_of(item: Item) -> str:
    return _NOUNS.get(item.section, "item") if item.position is None else "message"


def run_label(run: list[Item]) -> str:
    first, last = run[0], run[-1]
    if len(run) == 1:
        return first.label
    if first.position is None or last.position is None:
        return counted(len(run), noun_of(first))
    if last.position - first.position >= len(run):
        return f"{len(run):,} of messages {first.position} to {last.position}"
    return f"{len(run):,} messages, {first.position} to {last.position}"


def _answer(item: Item, wanted: str) -> tuple[bool, str]:
    if item.in_prompt and (wanted in normalized(item.shown) or wanted not in normalized(item.text)):
        reason = f" ({item.reason})" if item.reason else ""
        return True, f"In the prompt, under {item.section}: {item.label}, {item.fate}{reason}."
    if item.in_prompt:
        return False, f"Not in the prompt: only another part of {item.label} is there ({item.reason})."
    return False, f"Not in the prompt: {item.label} was {item.fate} ({item.reason})."


def normalized(text: str) -> str:
    """The form in which texts are matched, so that case, spacing and the way of typing do not matter."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())
