"""Safe HTML, and the pieces that pages share. Each piece bounds its own size, whatever it is given."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple, TypeVar

from mosaic.compiler.layout import FRAMING
from mosaic.compiler.sections import SECTIONS
from mosaic.errors import InputError
from mosaic.values.text import character_boundary, counted, legible, one_line

_DOCUMENT = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
{title}
<body style="max-width: 960px; margin: 24px auto; padding: 0 16px">
{body}
</body>
</html>
"""

T = TypeVar("T")
_PREVIEW_CHARACTERS = 140
_PAGE_CHARACTERS = 40_000
_MOST_UNGROUPED = 4
_MARKER = re.compile(
    r"(\[\.\.\.\]|\[[^][\n]{0,40} omitted[^][\n]{0,400}\]|</?chat_steps>"
    r"|\[(?:Not the real value|The user got this reply)[^][\n]{0,120}\])"
)
NEUTRAL = "#cbc6bd"


class Html(str):
    """Finished markup."""


Node = str | Iterable["Node"] | None


def tag(name: str, classes: str = "", *children: Node, **attributes: str | None) -> Html:
    """An HTML element. Children that are not `Html` are escaped, and attributes with no value are left out."""
    pairs = {"class": classes, **attributes}.items()
    written = "".join(f' {key.replace("_", "-")}="{_escaped(value)}"' for key, value in pairs if value)
    return Html(f"<{name}{written}>{_joined(children)}</{name}>")


def page(title: Node, facts: Iterable[str], *body: Node) -> Html:
    """A view with its styles. Notebooks would otherwise typeset whatever stands between two dollar signs."""
    head = tag("div", "mo-head", tag("b", "mo-title", title), tag("span", "mo-soft", " · ".join(filter(None, facts))))
    return tag("div", "mosaic tex2jax_ignore mathjax_ignore", _stylesheet(), head, *body, dir="ltr")


def save_page(path: str | os.PathLike[str], title: str, body: str) -> Path:
    """Write `body` as a whole HTML document, and return its path. Raises `InputError` if it cannot be written."""
    try:
        target = Path(path).expanduser()
        target.write_text(_DOCUMENT.format(title=tag("title", "", title), body=body), encoding="utf-8")
    except (OSError, TypeError) as error:
        raise InputError(
            f"Cannot save the page: {error}. Give a file's path in a folder that you can write."
        ) from error
    return target


def _joined(node: Node) -> str:
    if isinstance(node, str):
        return node if isinstance(node, Html) else _escaped(node)
    # With spaces between them, the parts still read well where a notebook viewer strips the styles.
    return " ".join(filter(None, map(_joined, node or ())))


def _escaped(text: str) -> str:
    return escape(legible(text))


@cache
def _stylesheet() -> Html:
    rules = files("mosaic.display").joinpath("style.css").read_text(encoding="utf-8")
    return tag("style", "", Html(" ".join(rules.rpartition("*/")[2].split())))


class Look(NamedTuple):
    """How a section is drawn. Its `code` tells it apart without colour."""

    name: str
    code: str
    colour: str

    @property
    def style(self) -> str:
        """Inline, since a notebook that is not yet trusted loses its stylesheets but keeps this."""
        return f"background-color:{self.colour};color:#15181d"


LOOKS = {section.name: Look(section.name, *section.look) for section in SECTIONS}
LOOKS[FRAMING] = Look(FRAMING, "F", NEUTRAL)
SIGNS = {
    "kept": "●",
    "shortened": "◐",
    "recalled": "↺",
    "added": "+",
    "cut by the budget": "✕",
    "cut by the lens": "⊘",
    "left out": "–",
}


def chip(look: Look) -> Html:
    return tag("span", "mo-chip", look.code, style=look.style, title=one_line(look.name, 60))


def badge(fate: str, detail: str = "") -> Html:
    return tag("span", "mo-fate", sign(fate), fate, words(detail, "mo-soft") if detail else None)


def sign(fate: str, title: str | None = None) -> Html:
    return tag("span", f"mo-sign mo-{fate.split()[-1]}", SIGNS[fate], title=title)


def words(text: str, classes: str = "", most: int = _PREVIEW_CHARACTERS) -> Html:
    """Users' text on one line, isolated so that its direction cannot affect its neighbours."""
    return tag("bdi", classes, one_line(text, most))


def name_of(text: str, most: int = 60) -> Html:
    return tag("b", "mo-label", one_line(text, most), dir="auto")


def note(text: str) -> Html:
    return tag("div", "mo-note mo-soft", text)


def image(png: bytes, description: str) -> Html:
    source = f"data:image/png;base64,{b64encode(png).decode()}"
    return Html(f'<img class="mo-plot" style="width:100%" alt="{_escaped(description)}" src="{source}">')


def heading(title: str, detail: str = "") -> Html:
    return tag("div", "mo-heading", tag("b", "", title), tag("span", "mo-soft", detail))


def allowance(texts: int) -> int:
    """The characters that each of a page's texts may show."""
    return _PAGE_CHARACTERS // max(texts, 8)


def passage(text: str, most: int, *, is_sent: bool = False) -> Html:
    """Users' text as it is, or its start and end. In a text that `is_sent`, the markers of its cuts stand out."""
    shown = _with_markers if is_sent else str
    if len(text) <= most + 60:
        return tag("div", "mo-text", shown(text) or tag("i", "mo-soft", "No text."), dir="auto")
    head, tail = character_boundary(text, most * 2 // 3), character_boundary(text, len(text) - most // 3)
    gap = tag("i", "mo-gap mo-soft", f"{counted(tail - head, 'character')} not shown on this page", dir="ltr")
    return tag("div", "mo-text", shown(text[:head]), gap, shown(text[tail:]), dir="auto")


def _with_markers(text: str) -> str:
    parts = enumerate(_MARKER.split(text))
    return Html("".join(tag("span", "mo-marker", part) if index % 2 else _escaped(part) for index, part in parts))


def row(mark: Node, label: str, preview: str, body: Node, *, reason: str = "", end: Node = None) -> Html:
    """A line that opens to show `body`."""
    line = tag("span", "mo-line", name_of(label), words(preview, "mo-preview mo-soft"))
    middle = tag("span", "mo-middle", line, words(reason, "mo-reason", 200) if reason else None)
    summary = tag("summary", "", mark, middle, tag("span", "mo-end", end) if end else None)
    return tag("details", "mo-row", summary, tag("div", "mo-body", body))


def tokens(count: int) -> Html:
    return tag("span", "mo-tokens", f"{count:,}")


def grouped(things: Sequence[T], key: Callable[[T], Hashable], few: int = _MOST_UNGROUPED) -> list[list[T]]:
    """In their order, with those that share a key taken together if there are more than a `few`."""
    keys = list(map(key, things))
    sizes = Counter(keys)
    groups: dict[Hashable, list[T]] = {}
    for index, (thing, shared) in enumerate(zip(things, keys, strict=True)):
        groups.setdefault(shared if sizes[shared] > few else index, []).append(thing)
    return list(groups.values())


def abridged(
    things: Sequence[T], most: int, show: Callable[[T], Node], noun: str, gap: Callable[[str], Node] = note
) -> list[Node]:
    """The first and the last few, and how many lie between."""
    if len(things) <= most + 1:
        return list(map(show, things))
    head = most // 2
    between = gap(f"⋯ {counted(len(things) - most, f'more {noun}')} ⋯")
    return [*map(show, things[:head]), between, *map(show, things[len(things) - most + head :])]


def table(classes: str, header: Iterable[Node], rows: Node) -> Html:
    head = tag("thead", "", tag("tr", "", (tag("th", "", name, scope="col") for name in header)))
    return tag("div", "mo-scroll", tag("table", classes, head, tag("tbody", "", rows)))


def table_gap(columns: int) -> Callable[[str], Node]:
    return lambda text: tag("tr", "", tag("td", "", note(text), colspan=str(columns)))
