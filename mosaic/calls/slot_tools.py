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
    """A tool by which a model sets a slot in the running turn. Its one argument, `value`, has the slot's schema.

    Args:
        slot: The slot to set.
        name: The tool's name, or `None` for `set_` and the slot's name.
        description: What the model is told of the tool, or `None` for a default.
        writer: The name under which it writes, which the slot's owners are checked against.

    Attributes:
        name: The tool's name.
        description: The tool's description.
        parameters: The JSON schema of its arguments.

    Raises:
        InputError: If the slot is internal.
    """

    def __init__(self, slot: Slot[Any], name: str | None, description: str | None, writer: str) -> None:
        if checked_slot(slot).persistence == "internal":
            raise InputError(f"Slot {slot.name!r} is internal, and a call would show its value. Use another slot.")
        self._slot = slot
        self._writer = checks.name("A writer's name", writer)
        self.name = name or re.sub(r"[^A-Za-z0-9_-]", "_", f"set_{slot.name}")[:_LONGEST_NAME]
        self.description = description or f"Save {slot.name}, in the place of its old value. You will keep seeing it."
        value = slot.json_schema()
        self.parameters: dict[str, Any] = {"type": "object", "properties": {"value": value}, "required": ["value"]}
        if "$defs" in value:  # references start from the root of a schema
            self.parameters["$defs"] = value.pop("$defs")

    def run(self, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        """Set the slot.

        Args:
            arguments: The arguments of the model's call.

        Returns:
            What to tell the model, and whether that is an error, as for a value that the slot refuses.

        Raises:
            TransactionError: If no turn is running.
        """
        if "value" not in arguments:
            return "Error: pass the whole new value as `value`.", True
        context = current_context()
        try:
            self._slot.check_writer(self._writer)
            context.as_(self._writer).set(self._slot, self._slot.parse(arguments["value"]))
        except (OwnershipError, SlotValueError) as error:
            return f"Error: {error}", True
        return wording.SAVED, False
