"""The page of a comparison: a bar for each prompt, and what became of each item in each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from mosaic.compiler.prompt import Prompt
from mosaic.compiler.reporting.report import Item, Report, noun_of, run_label
from mosaic.display.markup import (
    LOOKS,
    SIGNS,
    Html,
    Look,
    Node,
    abridged,
    badge,
    chip,
    grouped,
    heading,
    name_of,
    page,
    sign,
    table,
    table_gap,
    tag,
    words,
)
from mosaic.display.prompt_page import MOST_NAMED_CHUNKS, preview_of, sections_of
from mosaic.display.tiles import bar, legend
from mosaic.errors import BudgetError
from mosaic.values.text import counted

_MOST_COLUMNS = 10
_MOST_ROWS = 20  # for one section
_FEW_SLOTS = 4
_MOST_ERRORS = 3
_TINT_OPACITY = "44"
_QUOTING = ("earlier", "recall", "steps")


class _ItemRow(NamedTuple):
    """An item, and what it is in each report that has it."""

    item: Item
    cells: list[Item | None]

    @property
    def section(self) -> str:
        """The section that it is listed under. A quoted message stays among its neighbours, unless it is pinned."""
        sections = [cell.section for cell in self.cells if cell]
        if "pinned" in sections:
            return "pinned"
        return next((section for section in sections if section not in _QUOTING), "history")


def comparison_page(title: str, prompts: Mapping[Any, Prompt], errors: Mapping[Any, BudgetError]) -> Html:
    keys = _evenly_spaced(list(prompts))
    reports = [prompts[key].report for key in keys]
    item_rows = _item_rows(reports)
    failures = abridged(list(errors), _MOST_ERRORS, lambda key: _entry(key, words(str(errors[key]), most=300)), "error")
    return page(
        title,
        [_whole_chat(reports), f"{len(keys)} of {len(prompts):,} are shown" if len(keys) < len(prompts) else ""],
        tag("div", "mo-bars", _bars(keys, reports), failures),
        legend((chip(LOOKS[name]), name) for name in sections_in(reports)),
        _matrix(keys, item_rows) if item_rows else None,
    )


def sections_in(reports: Iterable[Report]) -> list[str]:
    present = {name for report in reports for name in report.sections}
    return [name for name in LOOKS if name in present]


def _evenly_spaced(keys: list[Any]) -> list[Any]:
    if len(keys) <= _MOST_COLUMNS:
        return keys
    return [keys[round(step * (len(keys) - 1) / (_MOST_COLUMNS - 1))] for step in range(_MOST_COLUMNS)]


def _item_rows(reports: list[Report]) -> list[_ItemRow]:
    item_rows: dict[tuple[str, str, int], _ItemRow] = {}
    for column, report in enumerate(reports):
        repeats: Counter[tuple[str, str]] = Counter()
        for item in report.items:
            repeats[item.label, item.text] += 1
            key = (item.label, item.text, repeats[item.label, item.text])
            item_rows.setdefault(key, _ItemRow(item, [None] * len(reports))).cells[column] = item
    order = list(LOOKS)
    return sorted(item_rows.values(), key=lambda item_row: (order.index(item_row.section), item_row.item.position or 0))


def losses(report: Report) -> str:
    """What the limit costs, against all that the lens selects of the chat."""
    verbs = {"loses": "cut by the budget", "shortens": "shortened"}
    counts = {verb: _inventory(item for item in report.items if item.fate == fate) for verb, fate in verbs.items()}
    return "; ".join(f"{verb} {things}" for verb, things in counts.items() if things) or "loses nothing"


def _whole_chat(reports: list[Report]) -> str:
    own = (item for report in reports[:1] for item in report.items if item.fate != "added")
    things = _inventory(item for item in own if noun_of(item) in ("message", "chunk", "slot"))
    return f"the whole chat has {things}" if things else ""


def _inventory(items: Iterable[Item]) -> str:
    return ", ".join(counted(count, noun) for noun, count in Counter(map(noun_of, items)).items())


def _bars(keys: list[Any], reports: list[Report]) -> Iterable[Html]:
    by_limit = all(isinstance(key, int) for key in keys)
    widths = [report.limit if by_limit else report.tokens for report in reports]
    for key, report, width in zip(keys, reports, widths, strict=True):
        lost = f"· {losses(report)}" if by_limit else None
        size = tag("span", "mo-soft", counted(report.tokens, "token"))
        yield _entry(key, [bar(sections_of(report), width, max(widths)), tag("div", "mo-caption", size, lost)])


def _entry(key: object, body: Node) -> Html:
    return tag("div", "mo-entry", _name(key), tag("div", "", body))


def _name(key: object) -> Html:
    return name_of(f"{key:,}" if isinstance(key, int) else str(key), 30)


def _matrix(keys: list[Any], item_rows: list[_ItemRow]) -> Node:
    """Each section has its own rows, so that a long history does not crowd out the chunks."""
    sections = (_groups(list(part)) for _, part in groupby(item_rows, lambda item_row: item_row.section))
    rows = [abridged(groups, _MOST_ROWS, _matrix_row, "row", table_gap(len(keys) + 1)) for groups in sections]
    fates = {cell.fate for item_row in item_rows for cell in item_row.cells if cell}
    return [
        heading("Item by item"),
        table("mo-matrix", ["", *map(_name, keys)], rows),
        legend(badge(fate) for fate in SIGNS if fate in fates),
    ]


def _groups(item_rows: list[_ItemRow]) -> list[list[_ItemRow]]:
    """Neighbours that fare alike share a row, or all alike do if rows are still many. A few chunks keep their own."""
    if item_rows[0].item.position is None:
        few = MOST_NAMED_CHUNKS if item_rows[0].section == "knowledge" else _FEW_SLOTS
        return grouped(item_rows, _fates, few)
    runs = [list(run) for _, run in groupby(item_rows, _fates)]
    if len(runs) <= _MOST_ROWS:
        return runs
    return grouped(item_rows, _fates, few=1)


def _fates(item_row: _ItemRow) -> tuple[str | None, ...]:
    return tuple(cell.fate if cell else None for cell in item_row.cells)


def _matrix_row(group: list[_ItemRow]) -> Html:
    items = [item_row.item for item_row in group]
    look = LOOKS[group[0].section]
    preview = words(preview_of([replace(items[0], sent=None), *items[1:]]), "mo-preview mo-soft", 80)
    name = tag("th", "", tag("span", "mo-line", chip(look), name_of(run_label(items)), preview), scope="row")
    return tag("tr", "", name, (_cell(cell, look) for cell in group[0].cells))


def _cell(item: Item | None, look: Look) -> Html:
    if item is None:
        return tag("td")
    if item.fate == "recalled" and item.section in _QUOTING:
        look = LOOKS["recall"]
    tint = f"background-color:{look.colour}{_TINT_OPACITY}" if item.in_prompt else None
    return tag("td", "", sign(item.fate, item.fate), style=tint)
