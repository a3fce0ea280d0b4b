"""The pages of a compiled prompt and of a budget's result: a mosaic, then what is in it and what is not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from mosaic.basics.allocator import fair_shares
from mosaic.budget import BudgetResult
from mosaic.compiler.reporting.report import Item, Report, run_label
from mosaic.display.markup import (
    LOOKS,
    NEUTRAL,
    Html,
    Look,
    Node,
    abridged,
    allowance,
    badge,
    chip,
    grouped,
    heading,
    note,
    page,
    passage,
    row,
    tag,
    tokens,
    words,
)
from mosaic.display.tiles import Tile, mosaic
from mosaic.values.text import counted

MOST_NAMED_CHUNKS = 12
_MOST_TILES = 60
_MOST_CHUNK_TILES = 30
_LEAST_TILE_SHARE = 1 / 40
_MOST_RUNS = 16
_MOST_SECTION_ROWS = 6
_MOST_TEXTS = 50

_COLOURS = [LOOKS[name].colour for name in ("system", "history", "knowledge", "state", "question", "recall", "summary")]
_MOST_SECTIONS = 40
_MOST_BUDGET_TEXTS = 120


def prompt_page(report: Report) -> Html:
    used = f"{report.tokens:,} of {counted(report.limit, 'token')}"
    sent = [item for item in report.items if item.in_prompt]
    absent = [item for item in report.items if not item.in_prompt]
    tiles = [tile for section in report.sections for tile in _tiles(report, section, sent)]
    return page(
        used,
        [f"lens {report.lens[:60]!r}", f"{'estimated' if report.is_estimate else 'counted'} for {report.counter[:60]}"],
        mosaic(tiles, sections_of(report), report.limit, report.stable_tokens, _pin_caption(report)),
        _listing("In the prompt", sent),
        _listing("Not in the prompt", absent),
    )


def _pin_caption(report: Report) -> str:
    if "tool loop" in report.sections:  # within a loop, a cache reuses more than the next turn can
        return "end of what the next turn repeats"
    return "end of the cacheable prefix"


def sections_of(report: Report) -> dict[Look, int]:
    return {LOOKS[name]: size for name, size in report.sections.items()}


def _tiles(report: Report, section: str, sent: list[Item]) -> Iterator[Tile]:
    """One section's tiles. Its items share its tokens, some of which are the delimiters around them."""
    items = [item for item in sent if item.section == section and item.tokens]
    size = report.sections[section]
    total = sum(item.tokens for item in items)
    if not items:
        yield Tile(LOOKS[section], size, section, f"{section}: {counted(size, 'token')}")
    are_few_chunks = section == "knowledge" and len(items) <= _MOST_CHUNK_TILES
    least_tokens = 0.0
    if len(sent) > _MOST_TILES and not are_few_chunks:
        least_tokens = report.tokens * _LEAST_TILE_SHARE
    for batch in _batches(items, least_tokens):
        own = sum(item.tokens for item in batch)
        first = batch[0]
        label = run_label(batch)
        face = label
        if len(batch) == 1 and first.position is not None and first.shown:  # a single message shows its text
            face = first.shown
        shortened = 2 * sum(item.tokens for item in batch if item.fate == "shortened") > own
        yield Tile(LOOKS[section], size * own / total, face, f"{label}: {counted(own, 'token')}", shortened)


def _batches(items: list[Item], least: float) -> Iterator[list[Item]]:
    """Neighbours that are too small to read share a tile. Shortened ones have their own, unless that makes many."""
    runs = [list(run) for _, run in groupby(items, lambda item: (item.tokens < least, item.fate == "shortened"))]
    if len(runs) > _MOST_RUNS:
        runs = [list(run) for _, run in groupby(items, lambda item: item.tokens < least)]
    for run in runs:
        if run[0].tokens < least:
            yield run
        else:
            yield from ([item] for item in run)


def _listing(title: str, items: list[Item]) -> Node:
    if not items:
        return heading(title, "nothing")
    groups = [group for _, part in groupby(items, attrgetter("section")) for group in _groups(list(part))]
    shares = fair_shares([len(group) for group in groups], _MOST_TEXTS + len(groups))
    characters = allowance(2 * sum(shares))
    rows = (_group(group, share, characters) for group, share in zip(groups, shares, strict=True))
    return heading(title, counted(len(items), "item")), rows


def _groups(items: list[Item]) -> list[list[Item]]:
    """One section's rows. Each section has its own few, so that none crowds out another."""
    if items[0].section == "knowledge" and len(items) <= MOST_NAMED_CHUNKS:
        return [[item] for item in items]
    groups = grouped(items, attrgetter("fate", "reason"))
    if len(groups) > _MOST_SECTION_ROWS:
        groups = grouped(items, attrgetter("fate", "reason"), few=1)
    if len(groups) > _MOST_SECTION_ROWS:  # each recalled message may have a reason of its own
        groups = grouped(items, attrgetter("fate"), few=1)
    return groups


def _group(items: list[Item], most: int, characters: int) -> Html:
    first = items[0]
    reasons = {item.reason for item in items}
    reason = first.reason
    if len(reasons) > 1:
        reason += f", and {counted(len(reasons) - 1, 'other reason')}"
    body = abridged(items, most, lambda item: _item(item, characters, len(items) > 1, len(reasons) > 1), "item")
    # A reason of one word fits in the badge.
    word = "" if " " in reason else reason
    sentence = "" if word else reason
    size = sum(item.tokens for item in items)
    end = badge(first.fate, word), tokens(size) if size else tag("span", "mo-tokens")
    return row(chip(LOOKS[first.section]), run_label(items), preview_of(items), body, reason=sentence, end=end)


def preview_of(items: Sequence[Item]) -> str:
    """Several chunks or slots go by their names, and anything else by its first text."""
    if len(items) > 1 and items[0].section in ("knowledge", "state"):
        return "; ".join(item.label for item in items[:MOST_NAMED_CHUNKS])
    return items[0].shown


def _item(item: Item, characters: int, named: bool, with_reason: bool) -> Node:
    caption = None
    if named:
        facts: list[Node] = [words(item.label, most=60)]
        if item.tokens:
            facts.append(f"· {counted(item.tokens, 'token')}")
        if with_reason:
            facts.append(words(f"· {item.reason}"))
        caption = _caption(facts)
    if item.sent is None:
        return caption, passage(item.text, characters)
    sent = passage(item.sent, characters // 2, is_sent=True)
    original = passage(item.text, characters // 2)
    return caption, _caption("As sent"), sent, _caption("As stored"), original


def _caption(*parts: Node) -> Html:
    return tag("div", "mo-caption mo-soft", parts)


def budget_page(result: BudgetResult) -> Html:
    looks = [Look(name, str(index + 1), _COLOURS[index % len(_COLOURS)]) for index, name in enumerate(result.requested)]
    sections = _sizes(result, looks)
    tiles = [
        Tile(look, size, look.name, f"{look.name}: {counted(size, 'token')}", look.name in result.shrunk)
        for look, size in sections.items()
    ]
    fates = Counter(_fate(result, look.name) for look in looks)
    most = _MOST_BUDGET_TEXTS // min(len(looks) or 1, _MOST_SECTIONS)
    return page(
        f"{result.usage.used:,} of {counted(result.usage.limit, 'token')}",
        ["budget", f"{sum(result.requested.values()):,} asked for"],
        mosaic(tiles, sections, result.usage.limit),
        heading("Sections", f"{fates['shortened']:,} shortened, {fates['cut by the budget']:,} dropped"),
        abridged(looks, _MOST_SECTIONS, lambda look: _section(result, look, most), "section"),
    )


def _sizes(result: BudgetResult, looks: list[Look]) -> dict[Look, int]:
    sizes = [(look, size) for look in looks if (size := result.section_usage.get(look.name))]
    shown = dict(sizes[:_MOST_SECTIONS])
    if rest := sum(size for _, size in sizes[_MOST_SECTIONS:]):
        shown[Look("other sections", "…", NEUTRAL)] = rest
    return shown


def _fate(result: BudgetResult, name: str) -> str:
    if result.section_usage.get(name, 0) == result.requested[name]:
        return "kept"
    return "shortened" if result.sections.get(name) else "cut by the budget"


def _section(result: BudgetResult, look: Look, most: int) -> Html:
    texts = result.sections.get(look.name, [])
    used = result.section_usage.get(look.name, 0)
    wanted = result.requested[look.name]
    reason = f"it asked for {counted(wanted, 'token')}" if used < wanted else ""
    characters = allowance(min(sum(map(len, result.sections.values())), _MOST_BUDGET_TEXTS))
    body = abridged(texts, most, lambda text: passage(text, characters), "item") or note("Nothing of it was kept.")
    preview = counted(len(texts), "item") if len(texts) > 1 else "".join(texts)
    return row(chip(look), look.name, preview, body, reason=reason, end=(badge(_fate(result, look.name)), tokens(used)))
