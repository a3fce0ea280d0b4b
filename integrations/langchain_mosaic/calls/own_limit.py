"""A model from `with_limit` under one of Mosaic's own chains or agents, whose request is fitted once and not twice.

A second fit takes the request for a list. It would drop the first message, which has the memories and the pins.
"""

from __future__ import annotations

from typing import Any

from mosaic import estimate_tokens
from mosaic.adapters import Model, Options
from mosaic.calls.lists.limited import Limited
from mosaic.lenses import EVERYTHING


class _ModelWithLimit(Model):
    """A model whose window is its limit, which a caller's larger limit cannot pass."""

    __slots__ = ()

    def complete(self, options: Options, *, within_window: bool = False) -> Options:
        return super().complete(options, within_window=True)


def within_own_limit(described: Model, model: object) -> Model:
    """The description of a model, with its own limit as its window if it has one."""
    if not isinstance(model, Limited) or model.mosaic_settings.options.limit is None:
        return described
    window = described.complete(model.mosaic_settings.options).usable
    if estimate_tokens(str(described.tools)) > window // 2:  # it may choose among them, which a chain cannot
        return described
    return _ModelWithLimit(*described)._replace(window=window, output=0, greatest_output=None)


def receiver(model: Any, described: Model) -> Any:
    """The model to send a fitted request to: without its limit, unless it has a lens or options of its own to apply."""
    if isinstance(model, Limited) and isinstance(described, _ModelWithLimit):
        settings = model.mosaic_settings
        is_plain = settings.lens is EVERYTHING and settings.given <= {"limit", "reserve"}
        if is_plain and described.api != "ollama":  # there its own call sets `num_ctx`
            return model.unlimited
    return model
