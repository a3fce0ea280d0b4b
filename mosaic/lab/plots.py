"""The lab's two plots. Their ink is a grey that reads on light and dark pages alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from io import BytesIO
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from mosaic.compiler.prompt import Prompt
from mosaic.display.markup import LOOKS
from mosaic.lab.grid import MOSAIC

Row = Mapping[str, Any]

_INK = "#7f848d"
_RED = "#e5483d"
_AMBER = "#e39a2d"
_SERIES_COLOURS = ("#3b82d6", "#d6479a", "#1fa055", "#d98a00", "#8f6ad6", "#1aa3a3")
_WIDTH = 9.6
_DOTS_AN_INCH = 150
_MOST_TICKS = 8
_LEGEND_CHARACTERS = 130  # across the figure
_MOST_COLUMNS = 200  # each takes a compile
_WHOLE = "whole"
_SHORTENED = "shortened"
_QUOTED = "quoted"
_FORMS = {_WHOLE: LOOKS["history"].colour, _SHORTENED: _AMBER, _QUOTED: "#d6479a"}


class Plot(Figure):
    """A figure that draws itself in a notebook, without pyplot's global state."""

    def png(self, *, transparent: bool = False) -> bytes:
        self.savefig(file := BytesIO(), format="png", dpi=_DOTS_AN_INCH, transparent=transparent)
        return file.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png(), {"width": round(self.get_figwidth() * 100)}


def timeline(rows: Sequence[Row], limit: int, prompt_of: Callable[[int], Prompt]) -> Plot:
    """Each call's tokens by section, and below, the form in which it sent each message."""
    figure = Plot(figsize=(_WIDTH, 5.6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True)
    _draw_tokens(upper, rows, limit)
    _draw_messages(lower, rows, prompt_of)
    return figure


def _draw_tokens(axes: Axes, rows: Sequence[Row], limit: int) -> None:
    edges = np.arange(len(rows) + 1) - 0.5
    base = np.array([max(row.get("unlogged", 0), 0) for row in rows])
    if base.any():
        axes.stairs(base, edges, fill=True, color=_INK, alpha=0.3, linewidth=0, label="unlogged")
    limits = limit + base  # the limit is for the chat's own part
    for look in (look for look in LOOKS.values() if look.name in rows[0]):
        top = base + [row[look.name] for row in rows]
        axes.stairs(top, edges, baseline=base, fill=True, color=look.colour, linewidth=0, label=look.name)
        base = top
    size = 4 if len(rows) <= 100 else 2
    axes.plot([row["cached"] for row in rows], "o", color="#2a6fd0", markersize=size, mew=0, label="cached up to")
    height = base.max()
    if height * 2 > limits.max():
        height = limits.max()
        axes.stairs(limits, edges, baseline=None, color=_INK, linestyle="--", linewidth=0.8, label="limit")
    for column, marker, colour, label in (("moved", "v", _INK, "window moves"), ("error", "x", _RED, "does not fit")):
        if calls := [row["call"] for row in rows if row[column]]:
            axes.plot(calls, [height * 1.05] * len(calls), marker, color=colour, markersize=4, label=label)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, height * 1.1))
    _style(axes, "", "Tokens")
    _legend_beside(axes, axes.get_legend_handles_labels()[0][::-1])


def _draw_messages(axes: Axes, rows: Sequence[Row], prompt_of: Callable[[int], Prompt]) -> None:
    columns = min(len(rows), _MOST_COLUMNS)
    messages = max(rows[-1]["message"], 1)
    picture = np.zeros((messages, columns, 4), np.float32)
    used = set()
    for column in range(columns):
        row = rows[int((column + 0.5) * len(rows) / columns)]
        picture[: row["message"], column] = to_rgba(_INK, 0.14)
        for form, positions in ({} if row["error"] else _forms(prompt_of(row["call"]))).items():
            picture[positions, column] = to_rgba(_FORMS[form])
            used.add(form)
    extent = (-0.5, len(rows) - 0.5, -0.5, messages - 0.5)
    axes.imshow(picture, aspect="auto", origin="lower", extent=extent, interpolation="nearest")
    keys = [Patch(color=colour, label=form) for form, colour in _FORMS.items() if form in used]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    _style(axes, "Model call", "Message")
    _legend_beside(axes, [*keys, Patch(color=_INK, alpha=0.14, linewidth=0, label="not sent")])


def _forms(prompt: Prompt) -> dict[str, list[int]]:
    """The messages' positions, by how they were sent. The whole report would also explain all that were not."""
    plan = prompt._plan
    names = {"kept": _WHOLE, "shortened": _SHORTENED, "recalled": _QUOTED}
    forms = {_WHOLE: [position for position, _ in prompt._inputs.selection.system]}
    for item in (item for section in plan.sections for item in section.explain(plan)):
        if item.position is not None and item.fate in names:
            forms.setdefault(names[item.fate], []).append(item.position)
    return forms


def trade_off(
    series: Mapping[str, Sequence[Row]], today: Row, best: Row | None, score: str, bill: str, target: float
) -> Plot:
    """Two panels over the limit, with a line for each series: the `score` with its interval, and the `bill`."""
    figure = Plot(figsize=(_WIDTH, 3.8), layout="constrained")
    risk, cost = figure.subplots(1, 2, gridspec_kw={"wspace": 0.06})
    limits = sorted({row["limit"] for rows in series.values() for row in rows})

    def draw(axes: Axes, column: str, rows: Sequence[Row], style: str, **look: Any) -> None:
        axes.plot([limits.index(row["limit"]) for row in rows], [row[column] for row in rows], style, **look)

    colours = cycle(_SERIES_COLOURS)
    for name, rows in series.items():
        is_mosaic = name.startswith(MOSAIC)
        colour = next(colours) if is_mosaic else _INK
        look = {"color": colour, "markersize": 4.5, "linewidth": 1.4, "zorder": 3 if is_mosaic else 2}
        style = "o-" if is_mosaic else "s--"
        draw(risk, score, rows, style, label=_as_text(name), **look)
        draw(cost, bill, [row for row in rows if not row["refused"]], style, **look)
        lows = [row[f"{score}_low"] for row in rows]
        highs = [row[f"{score}_high"] for row in rows]
        risk.fill_between(range(len(limits)), lows, highs, color=colour, alpha=0.14, linewidth=0)
    if refusing := [row for rows in series.values() for row in rows if row["refused"]]:
        draw(risk, score, refusing, "x", color=_RED, markersize=9, zorder=4, label="refuses calls")
    if best:
        ring = {"color": _AMBER, "mfc": "none", "markersize": 13, "mew": 2, "zorder": 4}
        draw(risk, score, [best], "o", label="recommended", **ring)
        draw(cost, bill, [best], "o", **ring)
    risk.axhline(target, color=_INK, linestyle=":", linewidth=1, label="target")
    cost.axhline(today[bill], color=_RED, linewidth=1.2, label="today")

    _style(risk, "Limit", f"{score.capitalize()}, with its 95% interval")
    _style(cost, "Limit", "Cost of all calls" if bill == "cost" else "Billed tokens a call")
    risk.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    risk.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    cost.set_ylim(0, cost.get_ylim()[1] * 1.05)
    named = range(0, len(limits), math.ceil(len(limits) / _MOST_TICKS))
    for axes in (risk, cost):
        axes.set_xticks(named, [_short(limits[place]) for place in named])
        axes.set_xlim(-0.3, len(limits) - 0.7)
    figure.legend(loc="outside lower center", ncols=_legend_columns(series), frameon=False, labelcolor=_INK, fontsize=9)
    return figure


def _legend_columns(names: Iterable[str]) -> int:
    return max(_LEGEND_CHARACTERS // (max(map(len, names)) + 6), 1)


def _short(limit: int) -> str:
    return f"{limit / 1000:.4g}k" if limit >= 1000 else str(limit)


def _as_text(name: str) -> str:
    """matplotlib would typeset what stands between dollar signs, and warn of each character that its font lacks."""
    drawable = get_font(findfont(FontProperties())).get_charmap()
    return "".join(letter if ord(letter) in drawable else "?" for letter in name).replace("$", r"\$")


def _style(axes: Axes, across: str, up: str) -> None:
    axes.set_xlabel(across, color=_INK)
    axes.set_ylabel(up, color=_INK)
    axes.tick_params(colors=_INK, which="both", labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_INK)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))


def _legend_beside(axes: Axes, keys: Sequence[Any]) -> None:
    axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, labelcolor=_INK, fontsize=9)
