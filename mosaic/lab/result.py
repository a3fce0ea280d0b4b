"""What the lab's results share: a page with a plot, which can be saved."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mosaic.display.markup import Node, image, note, page, save_page

if TYPE_CHECKING:
    from mosaic.lab.plots import Plot

NEEDS_MATPLOTLIB = "Plots need matplotlib. Install it with: pip install matplotlib"


class Page(ABC):
    """A result that shows itself in a notebook, and can be saved."""

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page as one HTML file that needs nothing else.

        Args:
            path: Where to write. A file that is already there is replaced.

        Returns:
            The path of the file.

        Raises:
            InputError: If the file cannot be written.
        """
        return save_page(path, self._title, self._repr_html_())

    @abstractmethod
    def _repr_html_(self) -> str: ...

    @property
    @abstractmethod
    def _title(self) -> str: ...


class Result(Page):
    """A result whose page has a plot."""

    rows: list[dict[str, Any]]

    def plot(self) -> Plot:
        """Draw the page's plot.

        Returns:
            A matplotlib figure.

        Raises:
            ModuleNotFoundError: If matplotlib is not installed.
        """
        if not find_spec("matplotlib"):
            raise ModuleNotFoundError(NEEDS_MATPLOTLIB, name="matplotlib")
        return self._plot()

    def _repr_html_(self) -> str:
        picture = image(self._png, self._title) if find_spec("matplotlib") else note(NEEDS_MATPLOTLIB)
        return page(self._title, self._facts, map(note, self._notes), picture, self._details())

    @cached_property
    def _png(self) -> bytes:
        return self._plot().png(transparent=True)

    @property
    @abstractmethod
    def _facts(self) -> list[str]: ...

    @property
    @abstractmethod
    def _notes(self) -> list[str]: ...

    @abstractmethod
    def _plot(self) -> Plot: ...

    @abstractmethod
    def _details(self) -> Node: ...


def money(amount: float) -> str:
    """An amount with two decimals, or three significant digits if it is below 1. The prices name no currency."""
    if amount >= 1 or not amount:
        return f"{amount:,.2f}"
    decimals = 2 - math.floor(math.log10(amount))
    return f"{amount:.{decimals}f}"
