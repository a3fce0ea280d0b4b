"""What went into a prompt, what did not, and why."""

from __future__ import annotations

import json
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mosaic.basics.drawing import Drawable, save_as_page
from mosaic.values import checks
from mosaic.values.knowledge import KnowledgeChunk, citation_in
from mosaic.values.text import aligned, counted, legible, one_line

Fate = Literal["kept", "shortened", "recalled", "added", "cut by the lens", "cut by the budget", "left out"]

_TABLE_ROWS = 40
_MATCHES_SHOWN = 5
_MOST_LISTED_SINGLY = 3
_NOUNS = {"knowledge": "chunk", "state": "slot", "memories": "note", "other chats": "passage"}


@dataclass(frozen=True, slots=True)
class Item:
    """One message, slot, chunk or other part of a request, and what became of it.

    Attributes:
        section: The part of the request that it belongs to, such as "history" or "knowledge".
        label: A short name for it.
        fate: "kept", "shortened", "recalled" or "added" if it is in the prompt. Otherwise "cut by the lens",
            "cut by the budget" or "left out".
        reason: Why it had that fate. It may be empty for what was kept.
        tokens: What it takes in the prompt or, if it is not there, what it would have taken.
        text: Its original text.
        sent: Its text in the prompt, where that differs from `text`. Otherwise None.
        position: A message's place in the chat, counting from 0. None for other parts.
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
        """Whether the item is in the prompt, whole or in part."""
        return self.fate in ("kept", "shortened", "recalled", "added")


@dataclass(frozen=True, slots=True, repr=False)
class Report(Drawable):
    """What went into a prompt, what did not, and why. Print it for a table, or show it in a notebook.

    Attributes:
        lens: The name of the lens that the prompt was compiled through.
        limit: The tokens that the request could use: the limit, less the reply's reserve.
        tokens: The tokens of the whole request.
        stable_tokens: How many tokens at the request's start a provider's cache can reuse.
        counter: The name of the model or counter by which tokens were counted.
        is_estimate: Whether the count is an estimate, and not exact.
        sections: Tokens by section. They add up to `tokens`.
        items: An `Item` for each message, slot, chunk or other part, whether it was sent or not.
    """

    lens: str
    limit: int
    tokens: int
    stable_tokens: int
    counter: str
    is_estimate: bool
    sections: dict[str, int]
    items: list[Item]

    def why(self, text: str) -> str:
        """Say where a text is in the prompt, or why it is not.

        Args:
            text: Words from a message, slot or chunk, or an item's label. Case and spacing do not matter.

        Returns:
            A line for each of up to five items that have the text, with those in the prompt first. If no item has
            it, a sentence that says so.

        Raises:
            InputError: If `text` is blank, or not a string.
        """
        wanted = normalized(checks.name("The text to look for", text))
        answers = [_answer(item, wanted) for item in reversed(self.items) if _mentions(item, wanted)]
        if not answers:
            return self._not_found(text)
        answers.sort(key=lambda answer: not answer.is_in_prompt)
        lines = [answer.line for answer in answers[:_MATCHES_SHOWN]]
        if len(answers) > len(lines):
            lines.append(f"It is also in {len(answers) - len(lines)} other places.")
        return legible("\n".join(lines))

    def to_dict(self) -> dict[str, Any]:
        """The report's attributes as a JSON-ready dict. It includes the text of every item."""
        return asdict(self)

    def to_json(self, *, indent: int | None = None) -> str:
        """Write the report as JSON.

        Args:
            indent: Spaces for each level of nesting. With None, it is all on one line.

        Returns:
            The JSON text of `to_dict()`, which includes the text of every item.
        """
        return json.dumps(self.to_dict(), indent=indent)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the report's page as one HTML file that needs nothing else.

        Args:
            path: Where to write. A file that is already there is replaced.

        Returns:
            The path of the file.

        Raises:
            InputError: If the file cannot be written.
        """
        return save_as_page(self, path, f"Prompt of lens {one_line(self.lens, 60)}")

    def runs(self) -> Iterator[list[Item]]:
        """The items, with neighbouring messages that share a fate and a reason taken together."""
        for _, run in groupby(self.items, lambda item: (item.section, item.fate, item.reason)):
            items = list(run)
            are_messages = items[0].position is not None
            if are_messages or len(items) > _MOST_LISTED_SINGLY:
                yield items
            else:
                yield from ([item] for item in items)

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
    first = run[0]
    tokens = sum(item.tokens for item in run)
    return first.section, one_line(run_label(run), 36), str(tokens), first.fate, one_line(first.reason, 200)


def document_of(chunk: KnowledgeChunk) -> str | None:
    """Where a chunk comes from, for the developer to read, even if the model is not told."""
    return chunk.citation or citation_in(chunk.meta)


def noun_of(item: Item) -> str:
    """What to call the item when counting: a message, a chunk, a slot, a passage or just an item."""
    if item.position is not None:
        return "message"
    return _NOUNS.get(item.section, "item")


def run_label(run: list[Item]) -> str:
    """A name for one of `Report.runs()`, such as "12 messages, 3 to 14"."""
    first, last = run[0], run[-1]
    if len(run) == 1:
        return first.label
    if first.position is None or last.position is None:
        return counted(len(run), noun_of(first))
    if last.position - first.position >= len(run):
        return f"{len(run):,} of messages {first.position} to {last.position}"
    return f"{len(run):,} messages, {first.position} to {last.position}"


class _Answer(NamedTuple):
    """What `Report.why` says of one item."""

    is_in_prompt: bool
    line: str


def _mentions(item: Item, wanted: str) -> bool:
    return any(wanted in normalized(text) for text in (item.text, item.sent or "", item.label))


def _answer(item: Item, wanted: str) -> _Answer:
    if not item.in_prompt:
        return _Answer(False, f"Not in the prompt: {item.label} was {item.fate} ({item.reason}).")
    if wanted not in normalized(item.shown) and wanted in normalized(item.text):
        return _Answer(False, f"Not in the prompt: only another part of {item.label} is there ({item.reason}).")
    reason = f" ({item.reason})" if item.reason else ""
    return _Answer(True, f"In the prompt, under {item.section}: {item.label}, {item.fate}{reason}.")


def normalized(text: str) -> str:
    """The form in which texts are matched, so that case, spacing and the way of typing do not matter."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())
