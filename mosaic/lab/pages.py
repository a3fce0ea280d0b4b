"""The parts of the lab's pages that stand below the plots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from mosaic.display.markup import (
    Html,
    Node,
    abridged,
    allowance,
    heading,
    passage,
    row,
    table,
    table_gap,
    tag,
    words,
)
from mosaic.values.messages import Message, plain_text
from mosaic.values.text import counted

_MOST_MOVES = 10
_MOST_MESSAGES = 6
_MOST_SETTINGS = 60
_MOST_MISSES = 12
_MOST_QUESTIONS = 50


def departures(rows: Sequence[Mapping[str, Any]], left: Mapping[int, int], messages: Sequence[Message]) -> Node:
    """A line for each call at which messages left the window."""
    by_call = defaultdict(list)
    for position, call in left.items():
        by_call[call].append(position)

    def message(position: int) -> Node:
        caption = tag("div", "mo-caption mo-soft", f"message {position} ({messages[position].role})")
        return caption, passage(plain_text(messages[position]), allowance(_MOST_MOVES * _MOST_MESSAGES))

    def move(call: int) -> Html:
        positions = by_call[call]
        span = f"{positions[0]} to {positions[-1]}" if len(positions) > 1 else str(positions[0])
        label = f"call {call:,}: {counted(len(positions), 'message')}, {span}"
        end = tag("span", "mo-soft", f"{rows[call]['cached']:,} of {counted(rows[call]['tokens'], 'token')} cached")
        body = abridged(positions, _MOST_MESSAGES, message, "message")
        return row(None, label, plain_text(messages[positions[0]]), body, end=end)

    detail = f"{len(left):,} of {counted(len(messages), 'message')}, which may still be quoted or shortened"
    moves = abridged(sorted(by_call), _MOST_MOVES, move, "call")
    return heading("Left the window", detail if left else "nothing"), moves


def settings_table(lines: Sequence[Sequence[str]], best_line: int | None) -> Node:
    detail = "scores have their 95% intervals, and tokens are means for a call"
    if "cost" in lines[0]:
        detail += "; the cost is for all calls"
    return heading("Settings", detail), figures_table(lines, best_line)


def figures_table(lines: Sequence[Sequence[str]], best_line: int | None = None) -> Node:
    """A table of a header and lines that each start with a name. `best_line` counts from the first after the header."""
    header, *body = lines

    def line(index: int) -> Html:
        name, *figures = body[index]
        is_best = index == best_line
        label = tag("th", "", words(name, most=100), "← recommended" if is_best else None, scope="row")
        return tag("tr", "mo-best" if is_best else "", label, (tag("td", "", figure) for figure in figures))

    return table(
        "mo-figures", header, abridged(range(len(body)), _MOST_SETTINGS, line, "setting", table_gap(len(header)))
    )


def forgotten(setting: str, outcomes: Sequence[Mapping[str, Any]]) -> Node:
    """What one setting's requests lacked, and its wrong answers."""

    def miss(outcome: Mapping[str, Any]) -> Html:
        label = outcome.get("question") or f"call {outcome['call']:,}"
        texts = [*outcome["missing"], *filter(None, [outcome.get("answer")])]
        body = abridged(texts, _MOST_MESSAGES, lambda text: passage(text, allowance(_MOST_MISSES * 3)), "text")
        preview = f"lacks {', '.join(outcome['missing'])}" if outcome["missing"] else f"answered {outcome['answer']}"
        return row(None, label, preview, body, end=tag("span", "mo-soft", f"chat {outcome['chat']}"))

    misses = [outcome for outcome in outcomes if outcome["missing"] or outcome.get("correct", 1) < 1]
    detail = f"{len(misses):,} of {len(outcomes):,}" if misses else "nothing"
    return heading(f"Missed with {setting}", detail), abridged(misses, _MOST_MISSES, miss, "case")


def excerpts_in_sources(pairs: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> Node:
    """A line for each question, which opens to show its chunks. A pair is Mosaic's outcome and the baseline's."""

    def chunk(number: int, own: Mapping[str, Any], plain: Mapping[str, Any]) -> Node:
        name = words(own["source"] or f"chunk {number}")
        caption = tag(
            "div",
            "mo-caption",
            name,
            tag("span", "mo-soft", f"· Mosaic: {own['fate']} · whole chunks: {plain['fate']}"),
        )
        return caption, _marked(own["text"], own["kept"])

    def question(pair: tuple[Mapping[str, Any], Mapping[str, Any]]) -> Html:
        own, plain = pair
        both = enumerate(zip(own["chunks"], plain["chunks"], strict=True), 1)
        body = [chunk(number, *chunks) for number, chunks in both]
        lacks = [f"{one['method']}: lacks {', '.join(one['missing'])}" for one in pair if one.get("missing")]
        counts = f"{own['whole']} whole, {own['excerpted']} excerpted, {own['dropped']} dropped"
        return row(None, own["question"], "", body, reason=" · ".join(lacks), end=tag("span", "mo-soft", counts))

    misses_first = sorted(pairs, key=lambda pair: not pair[0].get("missing"))
    detail = "Mosaic sends the marked text, and cuts the rest"
    return heading("Questions", detail), abridged(misses_first, _MOST_QUESTIONS, question, "question")


def _marked(text: str, kept: Sequence[tuple[int, int]]) -> Html:
    """A source with its kept parts marked, in elements that tell them apart even where a notebook strips the styles."""
    parts = []
    end = 0
    for start, stop in kept:
        parts += [tag("span", "mo-soft", text[end:start]), tag("mark", "", text[start:stop])]
        end = stop
    parts.append(tag("span", "mo-soft", text[end:]))
    return tag("div", "mo-text mo-source", Html("".join(parts)), dir="auto")
