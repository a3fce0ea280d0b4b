"""`find_tools`: the tool by which a model learns of, and loads, the tools that its request does not offer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mosaic import tuning
from mosaic.counting.schemas import Schema
from mosaic.values.messages import arguments_object

FIND_TOOLS = "find_tools"
FOUND_TOOLS = "found_tools"
"""The key in a reply's metadata for the tools that were loaded by calls which the chat does not hold."""

_PURPOSE = (
    "Load more tools, by their exact names or by words for what you need to do. "
    "Use it whenever none of your tools suits the task. These can be loaded: "
)
_LOADED = "Loaded, and ready to call: "
_NO_QUERY = "Error: give a query."
_NO_MATCH = "No tool matches. Try other words, or a name from this tool's description."
_SUMMARY_CHARACTERS = 120
_NAME = re.compile(r"[\w.:-]+")
_FIRST_WORD = re.compile(r"[A-Za-z][a-z0-9]*|.")


def finder_schema(like: Schema, listing: str) -> dict[str, Any]:
    """The schema of `find_tools`, in the same provider's form as the schema `like`."""
    named = {"name": FIND_TOOLS, "description": _PURPOSE + listing}
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    if "toolSpec" in like:
        return {"toolSpec": {**named, "inputSchema": {"json": parameters}}}
    for key in ("input_schema", "inputSchema"):
        if key in like:
            return {**named, key: parameters}
    function = {**named, "parameters": parameters}
    for key in ("function_declarations", "functionDeclarations"):
        if key in like:
            return {key: [function]}
    if "name" not in like:
        return {"type": "function", "function": function}
    return {"type": "function", **function} if "type" in like else function


def listing(names: Sequence[str], room: int, count: Callable[[str], int]) -> str:
    """The names within `room` tokens: all, or else how they start, such as "github* (40)", or else their number."""
    whole = " ".join(names)
    if count(whole) <= room:
        return whole
    starts = Counter(start[0] for name in names if (start := _FIRST_WORD.match(name))).most_common()
    while starts:
        others = len(names) - sum(times for _, times in starts)
        text = ", ".join(f"{start}* ({times})" for start, times in starts)
        if others:
            text += f", and {others} others"
        if count(text) <= room:
            return text
        starts = starts[: len(starts) * 3 // 4]
    return f"{len(names)} tools"


def find_tools(tools: Sequence[Schema], arguments: str | Mapping[str, Any], *, by_meaning: bool = True) -> str:
    """The result of a call of `find_tools`: the tools that it names, or else those that match it best."""
    from mosaic.compiler.tools.catalog import catalog_of  # on first use, as it needs numpy

    given = arguments_object(arguments) if isinstance(arguments, str) else arguments
    query = str((given or {}).get("query") or "").strip()
    if not query:
        return _NO_QUERY
    catalog = catalog_of(tools)
    words = [word.strip(".:") for word in _NAME.findall(query)]
    found = [catalog.numbers[word] for word in words if word in catalog.numbers]
    if len(found) < len(words):
        found += catalog.ranking(query, by_meaning=by_meaning).order[: tuning.FOUND_TOOLS]
    functions = [catalog.functions[number] for number in dict.fromkeys(found)]
    if not functions:
        return _NO_MATCH
    lines = [f"{item.name}: {' '.join(item.description.split())[:_SUMMARY_CHARACTERS]}" for item in functions]
    return "\n".join([_LOADED + ", ".join(item.name for item in functions), *lines])


def names_loaded_by(result: str) -> list[str]:
    """The names of the tools that a result of `find_tools` has loaded, the best match first."""
    first_line, _, _ = result.partition("\n")
    if not first_line.startswith(_LOADED):
        return []
    return first_line.removeprefix(_LOADED).split(", ")
