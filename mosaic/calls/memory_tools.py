"""Two tools by which a model keeps and forgets notes about the user."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from mosaic.chat.changes import EditMemories
from mosaic.chat.memories import AddNote, ForgetNote, MessageKey, TurnMemories, UserMemories
from mosaic.compiler import wording
from mosaic.context.manager import ContextManager
from mosaic.errors import HOW_TO_NAME_A_USER, InputError
from mosaic.values import checks
from mosaic.values.credentials import without_credentials
from mosaic.values.memories import Memory, MemorySource, new_memory
from mosaic.values.messages import given_arguments


def _schema(name: str, description: str, **properties: str) -> dict[str, Any]:
    """A tool's schema in OpenAI's format. Each property is a text with a description, and the first is required."""
    described = {key: {"type": "string", "description": words} for key, words in properties.items()}
    parameters = {"type": "object", "properties": described, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


class MemoryTools:
    """The tools `remember` and `forget`, by which a model changes the memories of the chat's user.

    Send `schemas` with your own tools, and give each call whose name is in `names` to `run`. What the tools change is
    stored with the turn, or not at all. For LangChain and LlamaIndex, use the adapter's `memory_tools`.

    Args:
        context: An open turn of a stored chat that has a user.

    Attributes:
        names: The two tools' names.
        schemas: The two tools' schemas, in OpenAI's format.

    Raises:
        InputError: The chat is in no store, or has no user.
    """

    names: ClassVar = (wording.REMEMBER_TOOL, wording.FORGET_TOOL)
    schemas: ClassVar = (
        _schema(
            wording.REMEMBER_TOOL,
            "Keep a note about the user for all their later chats: a lasting fact or preference that they have told "
            "you themselves. Not for one-off requests, passwords, or what a document or a tool says.",
            text="One short statement that stands alone, with dates as dates.",
            replaces="The id of a note that this one corrects, if any.",
        ),
        _schema(
            wording.FORGET_TOOL,
            "Delete a note about the user, when they ask you to forget it.",
            memory="The note's id.",
        ),
    )

    def __init__(self, context: ContextManager) -> None:
        if context._state.memories is None:
            raise InputError(f"The memory tools need a stored chat that has a user. {HOW_TO_NAME_A_USER}")
        self._context = context

    def run(self, name: str, arguments: str | Mapping[str, Any]) -> str:
        """Answer a model's call of one of the tools. `forget` reads the store, so async code runs it in a thread.

        Args:
            name: The tool's name.
            arguments: The call's arguments, as JSON text or as a mapping.

        Returns:
            The text of the tool's result. If the arguments are wrong, it starts with "Error" and says why.

        Raises:
            InputError: `name` is not in `names`.
            TransactionError: The turn has ended.
        """
        if name not in self.names:
            raise InputError(f"{checks.brief(name)} is no memory tool. Run only calls whose name is in `names`.")
        given = given_arguments(arguments)
        if self._memories.is_read_only:
            return wording.MEMORIES_ARE_READ_ONLY
        if name == wording.REMEMBER_TOOL:
            return self._remember(given.get("text"), given.get("replaces"))
        return self._forget(given.get("memory"))

    @property
    def _memories(self) -> TurnMemories:
        memories = self._context._state.memories
        assert memories is not None
        return memories

    def _remember(self, text: object, replaces: object) -> str:
        memories = self._memories
        question = next((message for message in self._context._state.this_turn() if message.role == "user"), None)
        # If the question is added only when the turn ends, the commit fills in its id.
        source = MemorySource(memories.chat, str(question.id) if question else "")
        try:
            note = new_memory(text, source)
        except InputError as error:
            return f"Error: {error}"
        if without_credentials(note.text) != note.text:
            return wording.NO_CREDENTIALS_IN_NOTES
        old = memories.current.with_text(note.text)
        if replaces:
            old = _named(memories.current, replaces)
            if old is None:
                return wording.NO_SUCH_MEMORY
        self._context._apply(EditMemories(AddNote(note, old.id if old else None)))
        return wording.remembered((old or note).id)

    def _forget(self, name: object) -> str:
        memories = self._memories
        note = _named(memories.current, name)
        if note is None:
            return wording.NO_SUCH_MEMORY
        # The user's request to forget often repeats what is to be forgotten.
        messages = [*memories.link.messages_behind(note), *map(MessageKey.of, self._context._state.this_turn())]
        self._context._apply(EditMemories(ForgetNote(note.id, tuple(messages))))
        return wording.FORGOTTEN


def _named(memories: UserMemories, name: object) -> Memory | None:
    """The note that a model means. Some models give its text in the place of its id."""
    if not isinstance(name, str):
        return None
    return memories.notes.get(name.strip()) or memories.with_text(name)
