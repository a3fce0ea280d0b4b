"""The arguments that every adapter's component takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mosaic.compiler.request import Options
from mosaic.context.manager import ContextManager
from mosaic.errors import InputError
from mosaic.lenses import EVERYTHING, Lens, LensLike, as_lens
from mosaic.values import checks


@dataclass(frozen=True, slots=True, repr=False)
class Settings:
    """The checked arguments that every component takes. The options that are `given` win over those around it."""

    context: ContextManager | None = None
    lens: Lens = EVERYTHING
    options: Options = field(default_factory=Options)
    given: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, context: ContextManager | None, lens: LensLike | None, limit: int | None, keywords: Mapping[str, Any]
    ) -> Settings:
        if context is not None and not isinstance(context, ContextManager):
            raise InputError(f"context must be a mosaic.ContextManager. Got {checks.brief(context)}.")
        given = frozenset([*keywords, *(() if limit is None else ("limit",))])
        return cls(context, as_lens(lens), Options.of(limit, keywords), given)

    def over(self, other: Settings) -> Settings:
        """These settings, with what they leave open taken from the other. A model and a counter exclude each other."""
        own = {*self.given, *(("model", "counter") if self.given & {"model", "counter"} else ())}
        options = (
            replace(other.options, **{name: getattr(self.options, name) for name in own}) if own else other.options
        )
        lens = other.lens if self.lens is EVERYTHING else self.lens
        return Settings(self.context or other.context, lens, options, self.given | other.given)

    def __deepcopy__(self, memo: object) -> Settings:
        return self  # frameworks copy their components freely, and a copy must still reach the same chat
