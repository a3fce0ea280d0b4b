"""Putting a limit on a framework's model, in a way that the framework cannot tell from the model itself.

Frameworks choose what to do by a model's class and fields: which middleware applies, how to ask for structured output,
which files it takes. A wrapper object would hide those. So a limited model is an instance of a subclass of the model's
own class, with an adapter's mixin in front, and it shares the model's state. Both frameworks' models are Pydantic's.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from mosaic.calls.lists.chats import check_list_options
from mosaic.calls.settings import Settings
from mosaic.compiler.request import Options
from mosaic.lenses import EVERYTHING, LensLike

M = TypeVar("M")

_STATE = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


class Limited:
    """The base of an adapter's mixin, whose methods fit a call and pass it on to `unlimited`."""

    __slots__ = ()
    if TYPE_CHECKING:  # or else Pydantic would make a field of it
        mosaic_settings: Settings

    @property
    def unlimited(self) -> Any:
        """The same model, without the limit."""
        _, model_class = type(self).__bases__
        return _sharing_state(self, model_class)

    def __copy__(self) -> Any:
        return self._on(copy.copy(self.unlimited))

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self._on(copy.deepcopy(self.unlimited, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        mixin, _ = type(self).__bases__
        return limited, (self.unlimited, mixin, self.mosaic_settings)

    def _on(self, model: Any) -> Any:
        mixin, _ = type(self).__bases__
        return limited(model, mixin, self.mosaic_settings)


def limit_settings(limit: int | None, lens: LensLike | None, options: Mapping[str, Any]) -> Settings:
    """Check the arguments of `with_limit`."""
    settings = Settings.of(None, lens, limit, options)
    check_list_options(settings.options)
    return settings


def limited(model: M, mixin: type, settings: Settings) -> M:
    """The model with a mixin's methods in front of its own. If it has a limit already, the new one replaces that."""
    if isinstance(model, Limited):
        model = model.unlimited
    model_class: type = type(model)
    result = _sharing_state(model, _subclass(mixin, model_class))
    object.__setattr__(result, "mosaic_settings", settings)
    return cast(M, result)


def own_options_of(model: object) -> Options | None:
    """The options that a model was given by `with_limit`, or `None` if it has no limit."""
    return model.mosaic_settings.options if isinstance(model, Limited) else None


def fitting_once(model: M) -> M:
    """The model to send a request to that was fitted by `own_options_of(model)`: the one behind the limit.

    A second fit would take the request for a list, and might drop its first message, which has the memories and the
    pins. Only a lens of the model's own needs that fit.
    """
    if isinstance(model, Limited) and model.mosaic_settings.lens is EVERYTHING:
        return cast(M, model.unlimited)
    return model


@lru_cache(maxsize=128)
def _subclass(mixin: type, model_class: type) -> type:
    """It has the model's name and module, which traces and some middleware go by."""
    namespace = {
        "__module__": model_class.__module__,
        "__qualname__": model_class.__qualname__,
        "__slots__": ("mosaic_settings",),  # apart from the fields, which are shared
    }
    metaclass: Any = type(model_class)
    return cast(type, metaclass(model_class.__name__, (mixin, model_class), namespace))


def _sharing_state(model: object, new_class: type) -> Any:
    other: Any = object.__new__(new_class)
    for name in _STATE:
        object.__setattr__(other, name, getattr(model, name))
    return other
