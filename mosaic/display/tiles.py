"""The mosaic: tiles that run like lines of text, each with the area of its tokens."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from mosaic.display.markup import NEUTRAL, Html, Look, Node, chip, tag, words
from mosaic.values.text import counted, one_line

_MOST_ROWS = 5
_TILES_A_ROW = 4
_LEAST_FILL = 0.25  # below this, tiles at the limit's scale would be too small to read
_ZOOMED_FILL = 0.9
_SNAP_TOKENS = 12  # framing can put the pin this far from the edge that it stands for
_TILE_STYLE = "overflow:hidden;margin:0 2px 2px 0"


class Tile(NamedTuple):
    """`size` is in tokens. A tile with no look is free room."""

    look: Look | None
    size: float
    label: str
    hint: str
    shortened: bool = False


def mosaic(tiles: Sequence[Tile], sections: Mapping[Look, int], limit: int, stable: int = 0, pin: str = "") -> Node:
    """The tiles in rows, with a legend of the `sections`. A pin, captioned `pin`, stands after `stable` tokens."""
    used = sum(sections.values())
    free = f"{limit - used:,} free"
    scale: float = max(limit, used, 1)
    true_scale_bar = None
    if 0 < used < limit * _LEAST_FILL:
        scale = used / _ZOOMED_FILL
        free += ", not to scale"
        true_scale_bar = bar({Look("used", "", "#808894"): used}, limit, limit, "mo-thin")

    pin_at = _nearest_edge(tiles, stable) if stable else 0
    with_free_room = [*tiles, Tile(None, scale - used, free, free)]
    height = min(len(tiles) // _TILES_A_ROW + 1, _MOST_ROWS)
    row_tokens = scale / height
    rows = (_row(with_free_room, row_tokens * index, row_tokens, pin_at) for index in range(height))

    keys: list[Node] = [
        (chip(look), words(look.name, most=30), tag("b", "", f"{size:,}")) for look, size in sections.items()
    ]
    if any(tile.shortened for tile in tiles):
        keys.append((tag("span", "mo-chip mo-hatched", style=f"background-color:{NEUTRAL}"), "shortened"))
    if pin_at:
        keys.append((tag("span", "mo-pin"), pin, tag("b", "", f"{stable:,}")))

    described = ", ".join(f"{one_line(look.name, 30)} {size}" for look, size in sections.items())
    wall = tag("div", "mo-wall", rows, role="img", aria_label=f"{counted(used, 'token')} of {limit:,}: {described}")
    return [true_scale_bar, wall, legend(keys)]


def _nearest_edge(tiles: Sequence[Tile], tokens: int) -> float:
    """The end of the tile that is nearest to this many tokens, or else `tokens` itself if none is close."""
    near = [edge for edge in accumulate(tile.size for tile in tiles) if abs(edge - tokens) <= _SNAP_TOKENS]
    return min(near, key=lambda edge: abs(edge - tokens), default=tokens)


def bar(sections: Mapping[Look, int], limit: int, scale: int, classes: str = "") -> Html:
    """One row, with a tile for each section. The full width stands for `scale` tokens."""
    tiles = [Tile(look, size, look.name, f"{look.name}: {counted(size, 'token')}") for look, size in sections.items()]
    room = limit - sum(sections.values())
    tiles.append(Tile(None, room, "", f"{room:,} free"))
    return tag("div", f"mo-bar {classes}", _row(tiles, 0, max(scale, 1)))


def legend(entries: Iterable[Node]) -> Html:
    return tag("div", "mo-legend", (tag("span", "", entry) for entry in entries if entry))


def _row(tiles: Sequence[Tile], start: float, width: float, pin_at: float = 0) -> Html:
    place = (pin_at - start) / width
    pin = tag("span", "mo-pin", style=f"left:{place:.2%}") if 1e-9 < place <= 1 + 1e-9 else None
    return tag("div", "mo-course", _pieces(tiles, start, width), pin, style="display:flex;white-space:nowrap")


def _pieces(tiles: Sequence[Tile], start: float, width: float) -> Iterator[Html]:
    """The parts of the tiles that fall in one row."""
    for tile, end in zip(tiles, accumulate(tile.size for tile in tiles), strict=True):
        begin = end - tile.size
        size = min(end, start + width) - max(begin, start)
        if size > width * 1e-6:
            face = _face(tile, began_earlier=begin < start - 1e-6, goes_on=end > start + width + 1e-6)
            style = f"width:{size / width:.3%};overflow:hidden"
            yield tag("div", "mo-tile", face, style=style, title=one_line(tile.hint, 120))


def _face(tile: Tile, *, began_earlier: bool, goes_on: bool) -> Html:
    """What one row shows of a tile, which may have begun in the row above, and may go on in the row below."""
    classes = {"mo-free": tile.look is None, "mo-hatched": tile.shortened, "mo-from": began_earlier, "mo-on": goes_on}
    names = " ".join(name for name, applies in classes.items() if applies)
    label = words(tile.label, most=64)
    if tile.look:
        return tag("div", names, tag("b", "", tile.look.code), label, style=f"{_TILE_STYLE};{tile.look.style}")
    return tag("div", names, None if goes_on else label, style=_TILE_STYLE)  # free room is named once, at its end
