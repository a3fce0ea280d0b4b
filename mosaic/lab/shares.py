"""A score with its interval, and how many cases it takes to show that a target is met."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

_Z_SQUARED = 1.96**2  # for an interval of 95%
_HIGHEST_SHOWN = 0.99  # no number of cases shows 100%, so a higher target asks for no miss and this lower bound


class Share(NamedTuple):
    """A mean of scores from 0 to 1, with the ends of its 95% Wilson interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, scores: Sequence[float]) -> Share:
        mean = fmean(scores)
        count = len(scores)
        middle = (mean * count + _Z_SQUARED / 2) / (count + _Z_SQUARED)
        spread = math.sqrt(_Z_SQUARED * (count * mean * (1 - mean) + _Z_SQUARED / 4)) / (count + _Z_SQUARED)
        return cls(mean, max(min(middle - spread, mean), 0.0), min(max(middle + spread, mean), 1.0))

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.mean, f"{name}_low": self.low, f"{name}_high": self.high}


def bound_for(target: float) -> float:
    """The lower bound that shows a target to be met."""
    return min(target, _HIGHEST_SHOWN)


def cases_needed(target: float) -> int:
    """The fewest cases that can show a target to be met, which they do only if none is missed."""
    bound = bound_for(target)
    return math.ceil(_Z_SQUARED * bound / (1 - bound))


def percent(share: float) -> str:
    """A share as a percentage, rounded down, so that nothing seems to meet a target that it misses."""
    return f"{math.floor(share * 1000 + 1e-6) / 10:g}%"


def with_interval(row: Mapping[str, Any], name: str) -> str:
    """A row's score as a percentage, with its interval in brackets."""
    return f"{percent(row[name])} ({percent(row[f'{name}_low'])[:-1]}–{percent(row[f'{name}_high'])})"
