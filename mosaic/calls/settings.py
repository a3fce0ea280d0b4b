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
    """The checked arguments that every component takes. Make them with `Settings.of`.

    Attributes:
        context: The chat that the component was given, if any.
        lens: What its requests may hold.
        options: Its limit and its other options.
        given: The names of the options that the caller passed. The rest are defaults.
    """

    context: ContextManager | None = None
    lens: Lens = EVERYTHING
    options: Options = field(default_factory=Options)
    given: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, context: ContextManager | None, lens: LensLike | None, limit: int | None, keywords: Mapping[str, Any]
    ) -> Settings:
        """Check a component's arguments.

        Args:
            context: A chat, or `None`.
            lens: A lens or its definition, or `None` for everything.
            limit: The tokens that a request may use, or `None` to leave that open.
            keywords: Other options, as for `ContextManager.compile`.

        Returns:
            The settings.

        Raises:
            InputError: If an argument is of the wrong kind, or an option is unknown.
        """
        if context is not None and not isinstance(context, ContextManager):
            raise InputError(f"context must be a mosaic.ContextManager. Got {checks.brief(context)}.")
        given = set(keywords)
        if limit is not None:
            given.add("limit")
        return cls(context, as_lens(lens), Options.of(limit, keywords), frozenset(given))

    def over(self, other: Settings) -> Settings:
        """Return these settings, with whatever they leave open taken from `other`."""
        own = set(self.given)
        if own & {"model", "counter"}:  # each says how to count, so neither may come from the other settings
            own |= {"model", "counter"}
        options = other.options
        if own:
            options = replace(options, **{name: getattr(self.options, name) for name in own})
        lens = other.lens if self.lens is EVERYTHING else self.lens
        return Settings(self.context or other.context, lens, options, self.given | other.given)

    def __deepcopy__(self, memo: object) -> Settings:
        return self  # frameworks copy their components freely, and a copy must still reach the same chat
