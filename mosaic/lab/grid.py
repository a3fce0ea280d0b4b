"""The settings that an evaluation tries."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from mosaic.context.manager import ContextManager
from mosaic.context.requests import CompileKeywords
from mosaic.display.comparison import as_limits
from mosaic.errors import InputError
from mosaic.lab.baselines import NO_LIMIT, Trimmer
from mosaic.lab.players import Compiler, Player
from mosaic.lab.recording import Recording
from mosaic.lenses import LensLike, as_lens
from mosaic.values import checks
from mosaic.values.messages import Message, leading_system, plain_text
from mosaic.values.text import one_line, rough_tokens

MOSAIC = "Mosaic"
TRIMMING = "plain trimming"
TODAY = "today"

_USUAL_LIMITS = sorted([250 * 2**step for step in range(10)] + [375 * 2**step for step in range(9)])  # up to 128,000
_MOST_USUAL_LIMITS = 8
_LEAST_SHARE_OF_CHAT = 1 / 32
# Plain trimming is run again for each value of these, and is the same whatever the other options are.
_SHARED_WITH_TRIMMING = ("system", "tools", "response_format", "reserve", "model", "counter")


class Setting(NamedTuple):
    """One way to make requests. `labels` names its value of each option that the grid varies. Today has no limit."""

    method: str
    limit: int | None
    labels: Mapping[str, Any]
    options: Mapping[str, Any]

    @property
    def series(self) -> str:
        """Its name without the limit."""
        return ", ".join([self.method, *(f"{key}={label}" for key, label in self.labels.items())])

    def player(self, recording: Recording) -> Player:
        options = dict(self.options)
        kind = Compiler if self.method == MOSAIC else Trimmer
        return kind(recording, options.pop("lens"), NO_LIMIT if self.limit is None else self.limit, options)


def settings_for(
    chats: Sequence[ContextManager],
    limits: Iterable[int] | None,
    grid: Mapping[str, Iterable[Any]] | None,
    lens: LensLike | None,
    options: Mapping[str, Any],
) -> list[Setting]:
    if "limit" in options:
        raise InputError("An evaluation takes a list of limits, as in limits=[4000, 8000].")
    if not isinstance(options.get("model"), str | None):
        raise InputError("model is the name by which tokens are counted. A model that answers goes in answerer=.")
    varied = dict(checks.known_keys("grid", grid or {}, ["lens", "limit", *CompileKeywords.__annotations__]))
    fixed = {"lens": lens, **options}
    if twice := [key for key in varied if {**fixed, "limit": limits}.get(key) is not None]:
        raise InputError(f"{twice[0]} is given both in the grid and beside it. Give it once.")
    limits = varied.pop("limit", limits)
    tried = _usual_limits(chats, options) if limits is None else as_limits(limits)
    choices = {key: _labelled(key, values) for key, values in varied.items()}
    shared = {key: values for key, values in choices.items() if key in _SHARED_WITH_TRIMMING}
    settings = []
    for method, own_choices in ((MOSAIC, choices), (TRIMMING, shared)):
        for combination in product(*own_choices.values()):
            labels = dict(zip(own_choices, combination, strict=True))
            chosen = {key: own_choices[key][label] for key, label in labels.items()}
            settings += [Setting(method, limit, labels, fixed | chosen) for limit in tried]
    return settings


def _labelled(key: str, values: Iterable[Any]) -> dict[Any, Any]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else []
    if not listed:
        raise InputError(f"The grid needs a list of values for {key}. Got {checks.brief(values)}.")
    labelled: dict[Any, Any] = {}
    for number, value in enumerate(listed, 1):
        label = as_lens(value).name if key == "lens" else _label(value)
        labelled[f"{label} ({number})" if label in labelled else label] = value
    return labelled


def _label(value: Any) -> Any:
    """A model goes by its class, since its repr may hold a key."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str | Mapping | list | tuple):
        return one_line(str(value), 40)
    return getattr(value, "__name__", type(value).__name__)


def _usual_limits(chats: Sequence[ContextManager], options: Mapping[str, Any]) -> list[int]:
    """Round numbers, from a little above what every request needs up to the first that holds the longest chat."""
    given = {key: value for key, value in options.items() if key in _SHARED_WITH_TRIMMING}
    longest = max(chats, key=lambda chat: _rough_size(chat._state.messages))
    bare = ContextManager()
    bare.add_messages(leading_system(longest._state.messages))
    least, whole = (
        chat.compile(limit=10**9, question="?", recall=False, **given).tokens + given.get("reserve", 0)
        for chat in (bare, longest)
    )
    top = next((limit for limit in _USUAL_LIMITS if limit >= whole), _USUAL_LIMITS[-1])
    floor = least + max(min(whole, top) - least, 0) * _LEAST_SHARE_OF_CHAT
    limits = [limit for limit in _USUAL_LIMITS if floor < limit <= top] or [whole]
    for place in range(1, len(limits) - _MOST_USUAL_LIMITS + 1):
        del limits[place]  # every other one of the least, where a step changes the bill least
    return limits


def _rough_size(messages: Iterable[Message]) -> int:
    return sum(rough_tokens(plain_text(message)) for message in messages)
