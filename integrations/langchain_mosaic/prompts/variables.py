"""What each of a template's variables is for: history, the question, knowledge or an agent's steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate, MessagesPlaceholder

from mosaic import InputError, Lens

KNOWLEDGE_KEY = "context"
HISTORY_KEYS = ("history", "chat_history")
SCRATCHPAD = "agent_scratchpad"


def has_logic(template: Any) -> bool:
    """Whether a part of the template is in Jinja or Mustache, and so may loop over Documents itself."""
    for part in getattr(template, "messages", [template]):
        prompt = getattr(part, "prompt", part)
        pieces = prompt if isinstance(prompt, list) else [prompt]
        if any(getattr(piece, "template_format", "f-string") != "f-string" for piece in pieces):
            return True
    return False


def placeholders_of(template: BasePromptTemplate[Any]) -> list[str]:
    """Return the names of the template's placeholders that history may fill."""
    if not isinstance(template, ChatPromptTemplate):
        return []
    names = [part.variable_name for part in template.messages if isinstance(part, MessagesPlaceholder)]
    return [name for name in names if name != SCRATCHPAD and not template.partial_variables.get(name)]


def history_variable(template: BasePromptTemplate[Any], key: str | None, given: Mapping[str, Any]) -> str | None:
    """Return the variable that history fills: `key`, or one with a usual name, or the placeholder not in `given`."""
    placeholders = placeholders_of(template)
    for name in (key, *HISTORY_KEYS):
        if name in placeholders or name in template.input_variables:
            return name
    free = [name for name in placeholders if not given.get(name)]
    if len(free) > 1:
        raise InputError(f"History could fill any of the placeholders {free}. Name one with history_messages_key=.")
    return free[0] if free else None


def input_variable(template: BasePromptTemplate[Any], lens: Lens, history_key: str | None) -> str | None:
    """Return the template's only variable that the chat does not fill, if it has just one. Text beats placeholders."""
    placeholders = placeholders_of(template)
    variables = dict.fromkeys([*template.input_variables, *placeholders])
    filled = {history_key, *HISTORY_KEYS, KNOWLEDGE_KEY, SCRATCHPAD, *lens.slots}
    unfilled = [name for name in variables if name not in filled]
    candidates = [name for name in unfilled if name not in placeholders] or unfilled
    return candidates[0] if len(candidates) == 1 else None
