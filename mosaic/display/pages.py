"""Which page each of the engine's objects gets."""

from __future__ import annotations

import os
from functools import singledispatch
from pathlib import Path

from mosaic.basics.drawing import Drawable
from mosaic.budget import BudgetResult
from mosaic.compiler.reporting.report import Report
from mosaic.context.manager import ContextManager
from mosaic.display.chat_page import context_page, view_page
from mosaic.display.markup import save_page
from mosaic.display.prompt_page import budget_page, prompt_page
from mosaic.views import View


@singledispatch
def page_of(value: Drawable) -> str:
    """The value as HTML."""
    raise TypeError(f"There is no page for a {type(value).__name__}.")


page_of.register(BudgetResult, budget_page)
page_of.register(ContextManager, context_page)
page_of.register(Report, prompt_page)
page_of.register(View, view_page)


def save_page_of(value: Drawable, path: str | os.PathLike[str], title: str) -> Path:
    """Write the value's page as one HTML file."""
    return save_page(path, title, page_of(value))
