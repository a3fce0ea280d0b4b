"""A tool by which a model writes a slot. Adapters give it their framework's form."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from mosaic.compiler import wording
from mosaic.context.current import current_context
from mosaic.errors import InputError, OwnershipError, SlotValueError
from mosaic.values import checks
from mosaic.values.slots import Slot, checked_slot

_LONGEST_NAME = 64


class SlotTool:
    """Its one argument, `value`, has the slot's schema. It writes as `writer`, in the running turn."""

    SAVED, NOT_SAVED = wording.SAVED, wording.NOT_SAVED

    def __init__(self, slot: Slot[Any], name: str | None, description: str | None, writer: str) -> None:
        if checked_slot(slot).persistence == "internal":
            raise InputError(f"Slot {slot.name!r} is internal, and a call would show its value. Use another slot.")
        self._slot, self._writer = slot, checks.name("A writer's name", writer)
        self.name = name or re.sub(r"[^A-Za-z0-9_-]", "_", f"set_{slot.name}")[:_LONGEST_NAME]
        self.description = description or f"Save {slot.name}, in the place of its old value. You will keep seeing it."
        value = slot.json_schema()
        definitions = {"$defs": value.pop("$defs")} if "$defs" in value else {}
        self.parameters = {"type": "object", "properties": {"value": value}, "required": ["value"], **definitions}

    def run(self, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        """What to tell the model, and whether that is an error."""
        if "value" not in arguments:
            return "Error: pass the whole new value as `value`.", True
        context = current_context()
        try:
            self._slot.check_writer(self._writer)
            context.as_(self._writer).set(self._slot, self._slot.parse(arguments["value"]))
        except (OwnershipError, SlotValueError) as error:
            return f"Error: {error}", True
        return wording.SAVED, False
