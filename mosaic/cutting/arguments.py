"""Shortening a call's arguments. A model imitates its own calls, so each value is whole, or else is only a note."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mosaic import tuning
from mosaic.cutting.structures import compact, parsed

LONG_ARGUMENTS = 2 * tuning.SHORTEST_CUT  # characters; a call with no more is always whole

_OMITTED = "_omitted"  # after the key of a value that is left out


def without_long_values(arguments: str, size: int, note: Callable[[str], str]) -> str:
    """The arguments in about `size` characters, with `note(value)` in the place of each of their longest values.

    A JSON object stays one. A note stands under another key than its value did, so that a call which imitates it
    lacks an argument and is refused, where it would have written the note into a file. Strings inside a list or an
    object go before the whole of that does.
    """
    if len(arguments) <= max(size, LONG_ARGUMENTS):
        return arguments
    data = parsed(arguments)
    if not isinstance(data, dict):
        return note(arguments)
    excess = len(compact(data)) - size
    originals = {key: compact(value) for key, value in data.items() if isinstance(value, list | dict)}
    strings = _strings_in(data)
    for holder, key in sorted(strings, key=lambda place: len(place[0][place[1]]), reverse=True):
        if excess > 0:
            excess -= _replace(holder, key, note(holder[key]))
    for name in sorted(originals, key=lambda name: len(compact(data[name])), reverse=True):
        if excess > 0:
            excess -= _replace(data, name, note(originals[name]))
    return compact(data)


def _strings_in(data: list[Any] | dict[str, Any]) -> list[tuple[Any, Any]]:
    """The list or object that holds each long string, and the string's index or key there."""
    places = []
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if isinstance(value, list | dict):
            places += _strings_in(value)
        elif isinstance(value, str) and len(value) > tuning.SHORTEST_CUT:
            places.append((data, key))
    return places


def _replace(holder: Any, key: Any, note: str) -> int:
    """Put the note in a value's place if that is worth it, and give the characters that it saves."""
    saved = len(compact(holder[key])) - len(note) - len(_OMITTED)
    if saved < len(note):
        return 0
    if isinstance(holder, dict) and key + _OMITTED not in holder:
        del holder[key]
        key += _OMITTED
    holder[key] = note
    return saved
