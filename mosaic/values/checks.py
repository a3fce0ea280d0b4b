"""Checking input: arguments, the limits on size, and JSON data that is frozen so that it can be shared.

A check raises `InputError`, and most return the value that passed. `what` is how the error names the value.
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from numbers import Real
from typing import Any, NoReturn

from mosaic.errors import InputError

MAX_CHARACTERS = 50_000_000
MAX_NESTING = 100
MAX_INTEGER_BITS = 14_000  # Python refuses to write much longer ones as text


class _Brief(reprlib.Repr):
    """A short `repr` of any value, for quoting in an error."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 70
        self.maxlevel = 3

    def repr_int(self, x: int, level: int) -> str:
        if x.bit_length() > MAX_INTEGER_BITS:
            return "a number of over 4,000 digits"
        return super().repr_int(x, level)


brief = _Brief().repr


def one_of(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {what} {brief(value)}. Use one of: {', '.join(choices)}.")


def known_keys(what: str, options: object, keys: Collection[str]) -> Mapping[str, Any]:
    if not isinstance(options, (dict, Mapping)):  # dict first: checking an abstract class is slow
        raise InputError(f"The {what} must be a dict with keys from: {', '.join(keys)}. Got {brief(options)}.")
    for key in options:
        if key not in keys:
            one_of(f"key of the {what}:", key, keys)
    return options


def whole_number(what: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(f"{what} must be a whole number, {least} or more. Got {brief(value)}.")
    return value


def finite_number(what: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(value):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{what} must be a finite number, not NaN or infinity. Got {brief(value)}.")


def text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} must be a string. Got {type(value).__name__}: {brief(value)}.")
    within_size(what, len(value))
    return value


def name(what: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{what} must be a string that is not blank. Got {brief(value)}.")
    return value


def names(what: str, value: str | Iterable[str]) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (name(what, value),)
    return tuple(name(what, item) for item in value)


def function(what: str, value: object) -> None:
    """Refuse anything but a callable or `None`."""
    if value is not None and not callable(value):
        raise InputError(f"{what} must be a function. Got {brief(value)}.")


def model(what: str, value: object, *methods: str) -> None:
    """Refuse anything but a function, or a framework's model that has one of these methods."""
    can_be_called = callable(value) or any(hasattr(value, method) for method in methods)
    if isinstance(value, str) or not can_be_called:  # a string has an `encode` method too
        raise InputError(f"{what} must be a function, or a LangChain or LlamaIndex model. Got {brief(value)}.")


def within_size(what: str, characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise InputError(
            f"{what} has {characters:,} characters or more, and the limit is {MAX_CHARACTERS:,}. "
            "Split it, or keep it elsewhere and store a reference."
        )


def clamped(count: float) -> int:
    """A count as the queries read it: rounded down, and zero if negative or NaN."""
    if not isinstance(count, int | float | Real):
        raise InputError(f"A count must be a number. Got {brief(count)}.")
    return int(min(count, 2**62)) if count > 0 else 0


def counter(count: Callable[..., Any]) -> Callable[..., int]:
    """A user's counter, with what it returns checked and rounded up."""

    def checked(*arguments: Any) -> int:
        tokens = count(*arguments)
        if type(tokens) is int and tokens >= 0:
            return tokens
        if isinstance(tokens, bool) or not isinstance(tokens, Real) or not 0 <= float(tokens) < math.inf:
            raise InputError(
                f"The counter returned {brief(tokens)}, and must return a number of tokens, 0 or more. "
                "For a function that returns the tokens, use `lambda text: len(encode(text))`."
            )
        return math.ceil(float(tokens))

    return checked


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("Stored data is read-only. Change a copy, such as copy.deepcopy(value).")


class FrozenDict(dict[str, Any]):
    """A dict that cannot be changed. A copy or a pickle of it is a plain dict."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    """A list that cannot be changed. A copy or a pickle of it is a plain list."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


EMPTY: Mapping[str, Any] = FrozenDict()


def freeze(value: Any, what: str, *, opaque: bool = False, depth: int = 0) -> Any:
    """A read-only copy of JSON data. With `opaque`, other objects inside it are kept as they are."""
    if value is None or isinstance(value, str) or (isinstance(value, int) and value.bit_length() <= MAX_INTEGER_BITS):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    _check_depth(what, depth)
    if isinstance(value, list) or (isinstance(value, tuple) and not opaque):
        # Strings are most of the items, and skipping the call for them is much faster.
        return FrozenList([v if type(v) is str else freeze(v, what, opaque=opaque, depth=depth + 1) for v in value])
    if isinstance(value, (dict, Mapping)) and (opaque or all(isinstance(key, str) for key in value)):
        items = value.items()
        return FrozenDict(
            {k: v if type(v) is str else freeze(v, what, opaque=opaque, depth=depth + 1) for k, v in items}
        )
    if opaque:
        return value
    raise InputError(
        f"{what} holds {brief(value)} ({type(value).__name__}), which JSON cannot store. "
        "Use strings, finite numbers, booleans, None, lists, and dicts with string keys."
    )


def freeze_mapping(value: Mapping[str, Any] | None, what: str, *, opaque: bool = False) -> Mapping[str, Any]:
    """A read-only copy of a dict of JSON data. `None` and an empty dict both give the shared `EMPTY`."""
    if value is None or value is EMPTY:
        return EMPTY
    if not isinstance(value, (dict, Mapping)):
        raise InputError(f"{what} must be a dict. Got {brief(value)}.")
    return freeze(value, what, opaque=opaque) or EMPTY


def thaw(value: Any) -> Any:
    """A plain, changeable copy of frozen data."""
    if isinstance(value, dict):
        return {key: thaw(item) for key, item in value.items()}
    if isinstance(value, list):
        return [thaw(item) for item in value]
    return value


def check_limits(what: str, *values: Any) -> None:
    """Refuse data that is too large or too deep, having read no more of it than the limit."""
    size = 0
    pending: list[tuple[Iterable[Any], int]] = [(values, 0)]
    while pending and size <= MAX_CHARACTERS:
        items, depth = pending.pop()
        for item in items:
            if isinstance(item, str | bytes):
                size += len(item)
            elif isinstance(item, dict | list | tuple | set | frozenset):
                _check_depth(what, depth)
                size += len(item)
                inner = chain(item, item.values()) if isinstance(item, dict) else item
                pending.append((inner, depth + 1))
    within_size(what, size)


def _check_depth(what: str, depth: int) -> None:
    if depth >= MAX_NESTING:
        raise InputError(f"{what} is nested more than {MAX_NESTING} levels deep, or contains itself. Flatten it.")


def characters_in(value: Any) -> int:
    """The size of JSON data: the characters of its strings and keys, and 1 for any other value."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        return sum(map(len, value)) + sum(map(characters_in, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(characters_in, value))
    return 1
