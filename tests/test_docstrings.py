"""Every public class, function, method and property has a docstring that names each of its parameters."""

import importlib
import inspect
import re
from functools import cached_property

import pytest

PACKAGES = ("mosaic", "langchain_mosaic", "llama_index_mosaic")
MODULES = (*PACKAGES, "mosaic.adapters", "mosaic.display", "mosaic.lab", "mosaic.loading")
CLASSES_IN_SUBMODULES = (
    ("langchain_mosaic.classic", "MosaicMemory"),
    ("langchain_mosaic.history", "MosaicChatMessageHistory"),
)
PUBLIC_NAMES = [
    *((module, name) for module in MODULES for name in importlib.import_module(module).__all__),
    *CLASSES_IN_SUBMODULES,
]
# Users get these as results and never construct them, so their constructors' arguments are not public.
RESULT_CLASSES = {"Comparison", "Evaluation", "Prompt", "Replay", "Retrieval", "View"}


def is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] in PACKAGES


def function_of(member):
    """The function behind a method or property, or `None` for any other attribute."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, cached_property):
        return member.func
    if isinstance(member, classmethod | staticmethod):
        return member.__func__
    if callable(member) and inspect.isfunction(inspect.unwrap(member)):
        return inspect.unwrap(member)
    return None


def parameters_of(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def constructor_parameters(cls):
    """The arguments that Mosaic gives a class, which leaves out those of a framework's base class."""
    if cls.__name__ in RESULT_CLASSES:
        return []
    if hasattr(cls, "_fields"):  # a NamedTuple
        return list(cls._fields)
    owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
    if is_ours(owner) and not getattr(cls, "_is_protocol", False):
        return parameters_of(owner.__init__)
    inherited = {name for base in cls.__mro__ if not is_ours(base) for name in getattr(base, "model_fields", ())}
    return [name for name in getattr(cls, "model_fields", ()) if name not in inherited]


def own_docstring(cls):
    """The docstring as written, and not the signature that a dataclass or NamedTuple makes up in its absence."""
    docstring = vars(cls).get("__doc__") or ""
    return "" if docstring.startswith(f"{cls.__name__}(") else docstring


def faults_in(label, docstring, parameters):
    if not docstring:
        return [f"{label} has no docstring"]
    # A parameter needs an entry of its own or backticks, since a name such as `text` is also a common word.
    return [
        f"{label} does not explain `{name}`"
        for name in parameters
        if not name.startswith("_") and not re.search(rf"(?m)^\s*\**(\w+, )*{name}(, \w+)*:|`\**{name}\b", docstring)
    ]


def faults_in_class(cls):
    faults = faults_in(cls.__name__, own_docstring(cls), constructor_parameters(cls))
    for name in dir(cls):
        owners = [base for base in cls.__mro__ if name in vars(base)]
        if name.startswith("_") or not owners or not all(map(is_ours, owners)):  # a framework documents its own methods
            continue
        function = function_of(vars(owners[0])[name])
        if is_ours(function):
            docstring = inspect.getdoc(function)
            faults += faults_in(f"{cls.__name__}.{name}", docstring, parameters_of(function))
    return faults


def faults_of(value):
    if inspect.isclass(value):
        return faults_in_class(value)
    if function := function_of(value):
        return faults_in(function.__name__, value.__doc__, parameters_of(function))
    return []  # a constant or a type alias


@pytest.mark.parametrize(("module", "name"), PUBLIC_NAMES)
def test_a_public_name_explains_its_parameters(module, name):
    faults = faults_of(getattr(importlib.import_module(module), name))
    assert not faults, "\n".join(faults)


def test_a_missing_docstring_or_parameter_is_found():
    class Ferry:
        """A boat with a name.

        Args:
            seats: How many may board.
        """

        __module__ = "mosaic"

        def __init__(self, name, seats): ...

        def sail(self): ...

        sail.__module__ = "mosaic"

    assert faults_of(Ferry) == ["Ferry does not explain `name`", "Ferry.sail has no docstring"]
