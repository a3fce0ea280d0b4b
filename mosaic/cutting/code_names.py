"""Names in code, such as `models.Model` or `QuerySet`. By its form alone, one could as well be a standard library's.

So a name counts only if a text shows that the project defines it: in a definition, or as a folder.
"""

from __future__ import annotations

import re
from collections.abc import Set
from typing import NamedTuple

_SEARCHED_CHARACTERS = 30_000
_MOST_USED = 60
_DEFINITION = re.compile(r"\b(?:class|def|fn|func|function|interface|struct) ([A-Za-z_]\w{2,60}) ?[(:{<]")
_FOLDER = re.compile(r"/([A-Za-z_]\w{2,40})(?=/)")
_COMPOUND = re.compile(
    r"(?<![\w./])(?:[A-Za-z_]\w{0,40}(?:\.[A-Za-z_]\w{0,40}){1,4}|[A-Za-z][a-z]{1,30}[A-Z]\w{1,40})\b"
)


class CodeNames(NamedTuple):
    """What one text says of the names in a project."""

    defined: frozenset[str]
    """The classes and functions that it defines, and each folder that it shows, with a slash after it."""
    used: tuple[str, ...]
    """The dotted and mixed-case names that it has, in order."""


def code_names(text: str) -> CodeNames:
    """The names that the start of a text defines and uses."""
    start = text[:_SEARCHED_CHARACTERS]
    folders = [f"{folder}/" for folder in _FOLDER.findall(start)]
    defined = frozenset([*_DEFINITION.findall(start), *folders])
    used = tuple(dict.fromkeys(_COMPOUND.findall(start)))
    return CodeNames(defined, used[:_MOST_USED])


def is_projects_own(name: str, defined: Set[str]) -> bool:
    """Whether the first or the last part of a name is `defined`, or its first part is a folder."""
    parts = name.split(".")
    return f"{parts[0]}/" in defined or parts[0] in defined or parts[-1] in defined
