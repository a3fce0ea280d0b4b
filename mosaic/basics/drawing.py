"""The one way from the engine to `mosaic.display`, which is imported only when something is drawn."""

from __future__ import annotations

import os
from pathlib import Path


class Drawable:
    """An object that a notebook shows as a page."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        from mosaic.display.pages import page_of

        return page_of(self)


def save_as_page(value: Drawable, path: str | os.PathLike[str], title: str) -> Path:
    """Write the value's page as one HTML file."""
    from mosaic.display.pages import save_page_of

    return save_page_of(value, path, title)
