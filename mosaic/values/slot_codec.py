"""Checking a slot's values, and turning them into JSON data and back."""

from __future__ import annotations

import copy
import dataclasses
import json
import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from types import UnionType
from typing import (
    Annotated,
    Any,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import typing_extensions
from pydantic import ConfigDict, GetPydanticSchema, PydanticUserError, RootModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from mosaic.errors import SlotValueError
from mosaic.values import checks
from mosaic.values.checks import check_limits, freeze, thaw

_SCALARS = (str, int, bool)
_MISMATCH = re.compile(r"Expected `(.+?)` - .*?\[(.*)\]")


class SlotCodec:
    """Converts one slot's values to JSON data and back. Every failure is a `SlotValueError` that starts with `label`.

    Errors are raised after their `except` block, so that the original, which may quote a secret value, is not attached.
    """

    def __init__(
        self,
        label: str,
        value_type: Any,
        serialize: Callable[[Any], Any] | None,
        deserialize: Callable[[Any], Any] | None,
        *,
        is_secret: bool,
    ) -> None:
        self._is_secret = is_secret
        self._label = label
        self._serialize = serialize
        self._deserialize = deserialize
        self._scalar = value_type if value_type in _SCALARS and not serialize else None
        try:
            # In a 1-tuple, since pydantic takes no config beside a model or dataclass.
            self._adapter = _adapter_for(tuple[value_type])
        except (NameError, PydanticUserError, TypeError) as error:
            raise SlotValueError(f"{label} has a type that cannot be checked: {error}") from error

    def encode(self, value: Any) -> Any:
        try:
            check_limits("It", value)  # before pydantic spends time on it
            if type(value) is self._scalar:
                return freeze(value, "It")
            return self._round_trip(value)
        except Exception as error:  # users' validators and serializers may raise anything
            remedy = "Write a value of the slot's type, or give the slot another type or serialize and deserialize."
            failure = self._failure("take", value, error, remedy)
        raise failure

    def decode(self, data: Any) -> Any:
        try:
            return data if type(data) is self._scalar else self._load(data)
        except Exception as error:
            remedy = "Declare the type that it was written with, or set a new value."
            failure = self._failure("read its stored value", data, error, remedy)
        raise failure

    def parse(self, data: Any) -> Any:
        try:
            return self._load(data)
        except Exception as error:
            failure = self._failure("take", data, error, "Send a value that fits the schema.")
        raise failure

    def json_schema(self) -> dict[str, Any]:
        """The JSON schema of the slot's values. With `serialize` the form is unknown, so the schema allows anything."""
        if self._serialize:
            return {}
        try:
            tuple_schema = self._adapter.json_schema(by_alias=False)
        except PydanticUserError as error:
            raise SlotValueError(f"{self._label} has no JSON schema. Give it a type that has one.") from error
        schema = dict(tuple_schema["prefixItems"][0])
        if "$defs" in tuple_schema:
            schema["$defs"] = tuple_schema["$defs"]
        return schema

    def _failure(self, action: str, value: Any, error: Exception, remedy: str) -> SlotValueError:
        """The error to raise. Errors reach traces and models, so an internal slot's has no value and no cause."""
        if self._is_secret:
            return SlotValueError(f"{self._label} cannot {action} ({type(value).__name__}, not shown). {remedy}")
        failure = SlotValueError(f"{self._label} cannot {action} {checks.brief(value)}: {_cause(error)} {remedy}")
        failure.__cause__ = error
        return failure

    def _round_trip(self, value: Any) -> Any:
        """The value as JSON data, once it is certain that the data gives an equal value back."""
        self._adapter.validate_python((value,), strict=True)
        data = self._dump(value)
        check_limits("It", data)
        back = self._load(data)
        if _same(value, back):
            return data
        # Objects with no `__eq__` never equal a copy, so their data is compared instead.
        if self._serialize and _lacks_equality(value) and self._dump(back) == data:
            return data
        raise ValueError(f"it would come back from storage as {checks.brief(back)}.")

    def _dump(self, value: Any) -> Any:
        if self._serialize:
            return freeze(to_jsonable_python(self._serialize(value)), "It")
        options: dict[str, Any] = {"by_alias": False, "round_trip": True, "warnings": "error"}
        data = self._adapter.dump_python((value,), mode="json", **options)[0]
        return freeze(_with_sets_sorted(data, value), "It")

    def _load(self, data: Any) -> Any:
        if self._deserialize:
            return self._deserialize(thaw(data))
        return self._adapter.validate_python((thaw(data),), strict=False, by_name=True)[0]


@lru_cache(maxsize=512)
def _adapter_for(value_type: Any) -> TypeAdapter[Any]:
    if sys.version_info < (3, 12):  # where pydantic refuses `typing.TypedDict`
        value_type = portable(value_type, {})
    config = ConfigDict(arbitrary_types_allowed=True, ser_json_bytes="base64", val_json_bytes="base64")
    return TypeAdapter(value_type, config=config)


def _with_sets_sorted(data: Any, value: Any) -> Any:
    """A value's JSON data, with each list that came from a set sorted.

    Sets iterate in an order that differs between processes, and equal state must give equal data.
    """
    if not isinstance(data, list | dict):
        return data
    if isinstance(value, RootModel):
        value = value.root
    if isinstance(data, dict) and not isinstance(value, Mapping):
        return {key: _with_sets_sorted(item, getattr(value, key, None)) for key, item in data.items()}
    if not isinstance(value, Collection) or len(value) != len(data):
        return data
    if isinstance(data, dict) and isinstance(value, Mapping):
        return dict(zip(data, map(_with_sets_sorted, data.values(), value.values()), strict=True))
    items = list(map(_with_sets_sorted, data, value))
    if isinstance(value, set | frozenset):
        items.sort(key=json.dumps)
    return items


def _same(value: Any, back: Any) -> bool:
    equal = value == back
    return bool(equal.all() if hasattr(equal, "all") else equal)  # arrays compare element by element


def _lacks_equality(value: Any) -> bool:
    """Whether the value is or holds an object whose class defines no `__eq__`."""
    if isinstance(value, dict):
        return any(map(_lacks_equality, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_lacks_equality, value))
    classes_but_object = type(value).__mro__[:-1]
    return value is not None and all("__eq__" not in vars(base) for base in classes_but_object)


def _cause(error: Exception) -> str:
    """What went wrong, in one sentence."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:]))
        if place:
            return f"{first['msg']} (at {place})."
        return f"{first['msg']}."
    if mismatch := _MISMATCH.search(str(error)):
        return f"Input should be of type {mismatch[1]} ({mismatch[2][:200]})."
    return str(error).rstrip(".") + "."


def portable(form: Any, replacements: dict[type, Any]) -> Any:
    """The type with each `typing.TypedDict` in it replaced by a `typing_extensions` one, which pydantic takes.

    The user's own classes are not changed. `replacements` has the classes seen so far, since a type may contain itself.
    """
    if get_origin(form) is not None:
        return _portable_generic(form, replacements)
    if not isinstance(form, type):
        return form
    if form not in replacements:
        if dataclasses.is_dataclass(form):
            replacements[form] = form
            with suppress(NameError):  # pydantic may still resolve the name, and otherwise says what is missing
                replacements[form] = _portable_dataclass(form, replacements)
        elif is_typeddict(form):
            # A field of the class's own type gets this reference, which is looked up once the replacement is made.
            reference = GetPydanticSchema(lambda _, handler: handler.generate_schema(replacements[form]))
            replacements[form] = Annotated[Any, reference]
            replacements[form] = _portable_typed_dict(form, replacements)
    return replacements.get(form, form)


def _portable_generic(form: Any, replacements: dict[type, Any]) -> Any:
    """A type such as `list[X]` or `X | Y`, made again from portable parts if any part changes."""
    origin = get_origin(form)
    arguments = get_args(form)
    new_arguments = tuple(portable(argument, replacements) for argument in arguments)
    new_origin = Union if origin is UnionType else portable(origin, replacements)
    if new_origin in (origin, Union) and new_arguments == arguments:
        return form
    if len(new_arguments) == 1:
        return new_origin[new_arguments[0]]
    return new_origin[new_arguments]


def _portable_typed_dict(form: Any, replacements: dict[type, Any]) -> Any:
    fields = {}
    for key, hint in get_type_hints(form, localns={form.__name__: form}, include_extras=True).items():
        is_required = key in form.__required_keys__ or get_origin(hint) is Required
        hint = portable(hint, replacements)
        fields[key] = hint if is_required else NotRequired[hint]
    define: Any = typing_extensions.TypedDict
    return define(form.__name__, fields)


def _portable_dataclass(form: Any, replacements: dict[type, Any]) -> Any:
    """The dataclass, checked by the schema of a subclass whose fields have portable types."""
    hints = get_type_hints(form, localns={form.__name__: form}, include_extras=True)
    fields = [(f.name, portable(hints[f.name], replacements), copy.copy(f)) for f in dataclasses.fields(form)]
    if all(hint == hints[name] for name, hint, _ in fields):
        return form
    subclass = dataclasses.make_dataclass(form.__name__, fields, bases=(form,), frozen=form.__dataclass_params__.frozen)

    def schema_of(_: Any, handler: Any) -> Any:
        schema = handler.generate_schema(subclass)
        handler.resolve_ref_schema(schema)["cls"] = form  # values are still made as the user's own class
        return schema

    return Annotated[Any, GetPydanticSchema(schema_of)]
