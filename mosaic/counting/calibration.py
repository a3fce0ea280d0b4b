"""What a chat learns from reported usage: a ratio for its text, and apart from that a fixed hidden cost."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

# Margins move in steps, and rarely, since each change can move the history's window and lose the prompt cache.
_STEPS_PER_UNIT = 20
# An estimate aims this far above what was reported.
_HEADROOM = 1.05
# A hidden cost is rounded up to a multiple of this.
_HIDDEN_STEP = 16
# Nothing is learned from a report of fewer tokens.
_LEAST_REPORT = 32
# A request with less text can be the baseline, and is too small to lower a margin.
_SMALL_REQUEST = 1000
# A request must exceed the baseline by so many tokens for the difference to give a ratio.
_LEAST_SPAN = 200
# Below this, the report leaves out cached tokens, or the request's media cost less than was allowed for them.
_LEAST_RATIO = 0.8
_LEAST_FIXED_RATIO = 0.2  # Gemini charges little for schemas
# A report that exceeds the estimate by more does not become the baseline.
_MOST_HIDDEN = 2000


class Calibration(NamedTuple):
    """How to correct a raw count for one model, as learned from the usage that its provider reported.

    A request's fixed part is all but its messages. The smallest reported request is the baseline for later ones with
    the same fixed part. So whatever the provider makes of that part is in the estimate once, and the margin is for the
    text alone. The field names are part of the stored keys.

    Attributes:
        margin: What a raw count is multiplied by.
        least_raw: The baseline's raw count, or 0 if there is no baseline yet.
        least_fixed: The raw count of the baseline's fixed part.
        least_reported: The tokens that the provider reported for the baseline.
    """

    margin: float
    least_raw: int = 0
    least_fixed: int = 0
    least_reported: int = 0

    def correction(self, fixed: int) -> int:
        """The raw tokens to add to a request with this fixed part."""
        if not self.least_raw or fixed != self.least_fixed:
            return 0
        missing = self.least_reported * _HEADROOM / self.margin - self.least_raw
        return max(math.ceil(missing / _HIDDEN_STEP) * _HIDDEN_STEP, -fixed)

    def after(self, raw: int, fixed: int, reported: int, greatest: float) -> Calibration:
        """The calibration to use once the provider has reported a request's tokens.

        Args:
            raw: The request's raw count.
            fixed: The part of `raw` that is not messages.
            reported: The tokens that the provider reported.
            greatest: The highest ratio of reported to raw tokens that a tokenizer could explain.
        """
        text = raw - fixed
        estimate = math.ceil((raw + self.correction(fixed)) * self.margin)
        has_baseline = bool(self.least_raw) and fixed == self.least_fixed
        is_close = reported <= estimate <= reported * _HEADROOM + 2 * _HIDDEN_STEP
        is_implausible = reported < max(_LEAST_REPORT, text * _LEAST_RATIO + fixed * _LEAST_FIXED_RATIO)
        if is_implausible or (is_close and not has_baseline):
            return self

        learned = self
        baseline = self if has_baseline else Calibration(self.margin)
        is_smallest = not 0 < baseline.least_raw <= raw
        if is_smallest and text < _SMALL_REQUEST and reported <= estimate + _MOST_HIDDEN:
            baseline = Calibration(self.margin, raw, fixed, reported)
            learned = baseline

        span = raw - baseline.least_raw  # the raw tokens over which the ratio is measured
        if span < _LEAST_SPAN and baseline.least_raw:  # too close to tell the ratio from the hidden cost
            span = 0
            ratio = reported / raw
        else:
            ratio = (reported - baseline.least_reported) / span
        if ratio > greatest:
            return learned
        return learned._replace(margin=self._next_margin(ratio, span, was_undercounted=reported > estimate))

    def _next_margin(self, ratio: float, span: int, *, was_undercounted: bool) -> float:
        """A margin that is too low rises at once. One that is too high comes halfway down, after a large request."""
        wanted = max(_steps(1), _steps(ratio * _HEADROOM))
        current = _steps(self.margin)
        if was_undercounted or (span and ratio > self.margin):
            return max(wanted, current) / _STEPS_PER_UNIT
        if span < _SMALL_REQUEST or current - wanted < 2:
            return self.margin
        return (current - (current - wanted) // 2) / _STEPS_PER_UNIT


class StoredCalibration:
    """A chat's stored figures for one counter.

    A turn keeps the calibration that it began with, so that nothing moves between its steps.
    """

    def __init__(self, figures: Mapping[str, float], counter: str, margin: float) -> None:
        self._figures = figures
        self._counter = counter
        self._default = Calibration(margin)

    @property
    def latest(self) -> Calibration:
        """The calibration with all that the chat has learned so far."""
        if not self._figures:
            return self._default
        return self._read(self._counter)

    def in_turn(self, asked: int) -> Calibration:
        """The calibration that the turn began with, for the turn whose question is at position `asked`."""
        if self._figures.get(f"{self._counter}: turn") == asked:  # this turn has learned something since it began
            return self._read(f"{self._counter} before")
        return self.latest

    def changes(self, new: Calibration, asked: int) -> dict[str, float]:
        """The figures to store so that `new` counts from the turn after the one whose question is at `asked`."""
        if new == self.latest:
            return {}
        before = dict(zip(_keys(f"{self._counter} before"), self.in_turn(asked), strict=True))
        latest = dict(zip(_keys(self._counter), new, strict=True))
        return {**before, **latest, f"{self._counter}: turn": asked}

    def _read(self, name: str) -> Calibration:
        margin, *least = map(self._figures.get, _keys(name), self._default)
        return Calibration(max(1.0, margin), *map(int, least))


def _keys(name: str) -> list[str]:
    """The key under which each field of a `Calibration` is stored. The margin's is the name itself."""
    return [name, *(f"{name}: {field}" for field in Calibration._fields[1:])]


def _steps(ratio: float) -> int:
    return math.ceil(round(ratio * _STEPS_PER_UNIT, 6))
