"""Reading tools and response formats, and their cost, from the text that a model is shown for them."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mosaic.counting.vocabulary import Count
from mosaic.errors import InputError
from mosaic.providers.costs import TokenCosts
from mosaic.values import checks
from mosaic.values.checks import MAX_NESTING, characters_in, freeze, thaw

Schema = Mapping[str, Any]

_SCHEMA_KEYS = ("parameters", "input_schema", "parameters_json_schema", "parametersJsonSchema", "inputSchema")
_EXAMPLE = '{"type": "function", "function": {"name": ..., "description": ..., "parameters": {...}}}'

_DEFINITIONS = ("$defs", "definitions")
_ALTERNATIVES = {"anyOf": " | ", "oneOf": " | ", "allOf": " & "}
_SHAPE = ("type", "properties", "required", "items", "enum", "const", "$ref", "$schema", *_ALTERNATIVES, *_DEFINITIONS)
# Gemini unrolls a type that contains itself. One recorded request paid for it about this many times.
_UNROLLINGS = 8


class Declaration(NamedTuple):
    """A function or a response format."""

    name: str
    description: str
    schema: Schema

    def as_function(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.schema}


class Tools(NamedTuple):
    """A request's tools: the application's `functions`, and the `builtins` that the provider defines."""

    functions: list[Declaration]
    builtins: list[Schema]


def read_tools(tools: object) -> Tools:
    """Read the tools that the model is shown, in any provider's form. Raises `InputError` for one that is faulty."""
    read = Tools([], [])
    for index, tool in enumerate(_schemas(tools)):
        bodies = _function_bodies(tool)
        functions = [_function(body, index) for body in bodies or ()]
        if is_deferred(tool):
            continue
        if bodies is None:
            read.builtins.append(_without_deferred_members(tool))
        else:
            read.functions.extend(functions)
    return read


def is_deferred(tool: Schema) -> bool:
    """Whether a tool stays out of the model's context until the provider's own search loads it."""
    holders = (tool, tool.get("function"), tool.get("default_config"))
    return any(isinstance(holder, Mapping) and holder.get("defer_loading") for holder in holders)


def deferred_tools(tools: Sequence[Schema]) -> dict[str, str]:
    """The JSON text of each deferred function, by its name."""
    deferred = read_tools([_undeferred(tool) for tool in tools if is_deferred(tool)])
    return {function.name: _json(function.as_function()) for function in deferred.functions}


def _undeferred(tool: Schema) -> Schema:
    body = tool.get("function", tool)
    return {key: value for key, value in body.items() if key != "defer_loading"}


def _without_deferred_members(tool: Schema) -> Schema:
    """A group of tools, such as OpenAI's namespace, with only those that are loaded from the start."""
    members = tool.get("tools")
    if not isinstance(members, list):
        return tool
    return {
        **tool,
        "tools": [member for member in members if not (isinstance(member, Mapping) and is_deferred(member))],
    }


def as_openai(tools: object) -> list[dict[str, Any]] | None:
    """The tools as chat templates take them. Those that are in that form already stay exactly as they are."""
    written: list[dict[str, Any]] = []
    for index, tool in enumerate(_schemas(tools)):
        functions = [_function(body, index) for body in _function_bodies(tool) or ()]
        if functions and "function" not in tool:
            written += [{"type": "function", "function": thaw(item.as_function())} for item in functions]
        else:
            written.append(thaw(tool))
    return written or None


def read_format(response_format: Any) -> Declaration | None:
    """The schema that the reply must follow, if there is one."""
    if response_format is None:
        return None
    if isinstance(response_format, type) and hasattr(response_format, "model_json_schema"):
        return Declaration(response_format.__name__, "", response_format.model_json_schema())
    if not isinstance(response_format, Mapping):
        raise InputError(f"response_format must be a dict or a pydantic class. Got {checks.brief(response_format)}.")
    body = _json_data(response_format, "response_format")
    if not body or (body.get("type") in ("text", "json_object") and "schema" not in body):
        return None
    if isinstance(body.get("json_schema"), Mapping):
        body = body["json_schema"]
    if isinstance(body.get("schema"), Mapping):
        return Declaration(str(body.get("name", "")), str(body.get("description") or ""), body["schema"])
    return Declaration(str(body.get("title", "")), "", body)


def _schemas(tools: object) -> Iterator[Schema]:
    if tools is not None and (isinstance(tools, str) or not isinstance(tools, Sequence)):
        raise InputError(f"tools must be a list of schemas such as {_EXAMPLE}. Got {checks.brief(tools)}.")
    for index, tool in enumerate(tools or ()):
        if not isinstance(tool, Mapping) or not tool:
            raise InputError(f"Tool {index} must be a schema such as {_EXAMPLE}. Got {checks.brief(tool)}.")
        yield _json_data(tool, f"Tool {index}")


def _json_data(value: Schema, what: str) -> Any:
    data = freeze(value, what)
    checks.within_size(what, characters_in(data))
    return data


def _function_bodies(tool: Schema) -> list[Any] | None:
    """The parts of a tool's schema that each declare a function, or `None` for a tool that the provider defines."""
    for key in ("function", "custom", "toolSpec"):
        if key in tool:
            return [tool[key]]
    several = tool.get("function_declarations", tool.get("functionDeclarations"))  # Gemini's
    if isinstance(several, list):
        return several
    if "name" not in tool and tool.get("type") not in (None, "function", "custom", "object"):
        return None  # such as `tool_search`, which may have parameters
    if tool.get("type") in ("function", "custom") or any(key in tool for key in _SCHEMA_KEYS):
        return [tool]
    if "properties" in tool:  # a bare JSON schema, named by its title
        return [{"name": tool.get("title"), "description": tool.get("description"), "parameters": tool}]
    if "type" in tool or all(isinstance(item, Mapping) for item in tool.values()):  # such as {"google_search": {}}
        return None
    return [tool]


def _function(body: object, index: int) -> Declaration:
    if not isinstance(body, Mapping) or not isinstance(body.get("name"), str) or not body["name"]:
        raise InputError(f"Tool {index} needs a name, as in {_EXAMPLE}. Got {checks.brief(body)}.")
    schema: Any = next((body[key] for key in _SCHEMA_KEYS if body.get(key) is not None), {})
    if not isinstance(schema, Mapping):
        raise InputError(f"The parameters of tool {body['name']!r} must be a dict. Got {checks.brief(schema)}.")
    notes = [json.dumps(body[key], ensure_ascii=False) for key in ("format", "input_examples") if key in body]
    description = "\n".join([str(body.get("description") or ""), *notes])
    if "inputSchema" in body:  # Bedrock wraps the schema once more
        schema = schema.get("json", schema)
    return Declaration(body["name"], description, schema)


def tools_tokens(tools: Tools, costs: TokenCosts, count: Count, has_system: bool) -> int:
    """The raw tokens that tools add to a request, with the provider's hidden prompt for them."""
    if not tools.functions and not tools.builtins:
        return 0
    tokens = _before_margin(costs.tool_prompt, costs) + costs.per_tool * len(tools.functions)
    tokens += sum(_before_margin(costs.builtin_tool, costs) + count(_json(tool)) for tool in tools.builtins)
    if costs.schema_style == "typescript":
        if has_system:  # OpenAI writes the tools into the system message, so they share its framing
            tokens = max(0, tokens - costs.per_message)
        functions = tools.functions
        if costs.trims_descriptions:
            functions = list(map(_trimmed, functions))
        return tokens + _namespace_tokens(functions, count)
    if costs.schema_style == "inlined-json":
        return tokens + sum(_inlined_json_tokens(function, count) for function in tools.functions)
    return tokens + sum(count(_json(function.as_function())) for function in tools.functions)


def format_tokens(declared: Declaration | None, costs: TokenCosts, count: Count) -> int:
    """The raw tokens that a response format adds to a request."""
    if declared is None:
        return 0
    if costs.schema_style == "typescript":  # OpenAI's models
        schema = _json(_unenforced(declared.schema), separators=(",", ":"))
    else:
        schema = _json(declared.schema)
    text = f"# Response Formats\n\n## {declared.name}\n\n{_comment(declared.description)}{schema}"
    return _before_margin(costs.format_prompt, costs) + count(text)


def _before_margin(tokens: int, costs: TokenCosts) -> int:
    """The raw count for a figure that is already in the provider's tokens, and that the margin must not raise."""
    return math.ceil(tokens / costs.margin)


def _json(value: Any, separators: tuple[str, str] | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, separators=separators)


def _unenforced(value: Any) -> Any:
    """A schema without the keywords that OpenAI enforces while decoding, and does not show."""
    if isinstance(value, list):
        return list(map(_unenforced, value))
    if not isinstance(value, Mapping):
        return value
    return {key: _unenforced(item) for key, item in value.items() if not _is_enforced(key, item)}


def _is_enforced(key: str, value: Any) -> bool:
    if key == "required":
        return isinstance(value, list)
    return key == "additionalProperties" and value is False


def _inlined_json_tokens(function: Declaration, count: Count) -> int:
    """The tokens of a function as Gemini shows it: JSON, with each `$ref` replaced by its target."""
    root = {key: value for key, value in function.schema.items() if key not in _DEFINITIONS}
    referred = _inlined_tokens(function.schema, lambda part: count(_json(part)), _UNROLLINGS)
    return count(_json(function._replace(schema=root).as_function())) + referred


def _namespace_tokens(functions: list[Declaration], count: Count) -> int:
    """The tokens of functions as OpenAI shows them: a TypeScript namespace."""
    text = f"namespace functions {{\n\n{''.join(map(_signature, functions))}}} // namespace functions"
    referred = (_inlined_tokens(item.schema, lambda part: count(_notes(part) + _type(part)), 1) for item in functions)
    return count(text) + sum(referred)


def _signature(function: Declaration) -> str:
    schema = function.schema
    takes_arguments = schema.get("properties") or any(key in schema for key in ("$ref", *_ALTERNATIVES))
    parameter = f"_: {_notes(schema)}{_type(schema)}" if takes_arguments else ""
    return f"{_comment(function.description)}type {function.name} = ({parameter}) => any;\n\n"


def _type(schema: Any) -> str:
    """The schema as TypeScript. A reference is left blank, and paid for by `_inlined_tokens`."""
    if isinstance(schema, list):
        return " | ".join(map(_type, schema))
    if not isinstance(schema, Mapping):
        return "any"
    if isinstance(schema.get("enum"), list):
        return " | ".join(map(_json, schema["enum"]))
    if "const" in schema and "enum" not in schema:
        return _json(schema["const"])
    parts = [_named_type(kind, schema) for kind in _type_names(schema)]
    for key, separator in _ALTERNATIVES.items():
        if isinstance(schema.get(key), list):
            parts.append(separator.join(_notes(option) + _type(option) for option in schema[key]))
    written = " | ".join(parts)
    if written or "$ref" in schema:
        return written
    return "any"


def _type_names(schema: Schema) -> list[str]:
    """The JSON types that a schema allows. One that names none but has properties is an object."""
    stated = schema.get("type")
    if not stated:
        return ["object"] if "properties" in schema else []
    if isinstance(stated, list):
        return list(map(str, stated))
    return [str(stated)]


def _named_type(kind: str, schema: Schema) -> str:
    """One of a schema's JSON types as TypeScript."""
    if kind == "integer":
        return "number"
    if kind.lower() == "array":
        return f"{_notes(schema.get('items'))}{_type(schema.get('items'))}[]"
    properties = schema.get("properties")
    if kind.lower() != "object" or not isinstance(properties, Mapping):
        return kind
    required = schema.get("required")
    required_keys = set(map(str, required)) if isinstance(required, list) else ()
    lines = []
    for key, item in properties.items():
        optional = "" if key in required_keys else "?"
        lines.append(f"{_notes(item)}{key}{optional}: {_type(item)},\n")
    return "{\n" + "".join(lines) + "}"


def _notes(schema: Any) -> str:
    """The description, and whatever else a type cannot say (defaults, bounds, formats), as comments."""
    if not isinstance(schema, Mapping):
        return ""
    comments = []
    for key, value in schema.items():
        if key in _SHAPE or (key == "additionalProperties" and isinstance(value, bool)):
            continue
        if key in ("title", "description"):
            comments.append(_comment(str(value or "")))
        else:
            comments.append(_comment(f"{key}: {_json(value)}"))
    return "".join(comments)


def _comment(text: str) -> str:
    return "".join(f"// {line}\n" for line in text.splitlines())


def _trimmed(function: Declaration) -> Declaration:
    """The function with no indentation or blank lines in its description."""
    lines = (line.strip() for line in function.description.splitlines())
    return function._replace(description="\n".join(line for line in lines if line))


def _inlined_tokens(root: Schema, own_tokens: Callable[[Any], int], unrollings: int) -> int:
    """What a schema's references add when each is replaced by its target. Nothing is expanded, as that can explode."""
    known: dict[str, int] = {}

    def added_by(reference: str, path: tuple[str, ...]) -> int:
        if reference in known:
            return known[reference]
        target = _resolved(root, reference)
        if reference in path:
            return unrollings * own_tokens(target)
        if len(path) >= MAX_NESTING:
            raise InputError(f"A tool's $ref chain is more than {MAX_NESTING} levels deep. Flatten it.")
        inner = sum(added_by(inner, (*path, reference)) for inner in _references(target))
        known[reference] = own_tokens(target) + inner
        return known[reference]

    return sum(added_by(reference, ()) for reference in _references(root))


def _resolved(root: Schema, reference: str) -> Any:
    """The part of a schema that a `$ref` such as "#/$defs/Trip" points to, or `None` if there is none."""
    target: Any = root
    for step in reference.split("/")[1:]:
        if not isinstance(target, Mapping):
            return None
        target = target.get(step.replace("~1", "/").replace("~0", "~"))  # JSON Pointer's escapes
    return target


def _references(value: Any) -> Iterator[str]:
    """Each `$ref` in a schema, leaving out those in its definitions."""
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    elif isinstance(value, Mapping):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        yield from _references([item for key, item in value.items() if key not in _DEFINITIONS])
