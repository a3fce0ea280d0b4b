"""Reading chats from files: exports, providers' messages, frameworks' saved forms and coding agents' logs.

`files` gives a file's JSON records, and `formats` picks their reader. A reader turns records into `entries`, and
`assembly` makes messages and turns of those.
"""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from mosaic.context.manager import ContextManager
from mosaic.errors import InputError
from mosaic.values import checks

if TYPE_CHECKING:
    from mosaic.loading.entries import Chat

__all__ = ["load_transcript", "load_transcripts"]

_logger = logging.getLogger("mosaic.loading")


def load_transcript(path: str | os.PathLike[str], *, chat: int | None = None) -> ContextManager:
    """Read one chat from an export, a log or saved messages. The format is told from the content.

    Whatever cannot be read is named in a warning on the `mosaic.loading` logger.

    Args:
        path: A file of JSON or JSON Lines in UTF-8, or the zip of an export.
        chat: Which chat to read, counting from 0. It is needed only if the file holds several.

    Returns:
        A context with the chat's messages, in which a new turn starts whenever the user speaks again.

    Raises:
        InputError: If the file cannot be read or has no messages, or if `chat` does not pick one of its chats.
    """
    return _load(path, lambda chats: [_chosen(chats, chat)])[0]


def load_transcripts(path: str | os.PathLike[str]) -> list[ContextManager]:
    """Read every chat from an export, a log or saved messages. The format is told from the content.

    Whatever cannot be read is named in a warning on the `mosaic.loading` logger.

    Args:
        path: A file of JSON or JSON Lines in UTF-8, or the zip of an export.

    Returns:
        A context for each chat, in the order in which `load_transcript` numbers them. A chat without messages gives
        an empty context.

    Raises:
        InputError: If the file cannot be read, or has no messages at all.
    """
    return _load(path, lambda chats: list(range(len(chats))))


def _load(path: str | os.PathLike[str], pick: Callable[[list[Chat]], list[int]]) -> list[ContextManager]:
    # The readers are imported on first use, to keep `import mosaic` quick.
    from mosaic.loading.assembly import contexts_of
    from mosaic.loading.files import records_in
    from mosaic.loading.formats import chats_in

    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"A transcript is loaded from a file's path. Got {checks.brief(path)}; for a list, use add_messages."
        )
    name = os.fspath(path)[:200]
    losses: Counter[str] = Counter()
    try:
        chats = chats_in(records_in(path))
        contexts = contexts_of(chats, pick(chats), losses)
    except InputError as error:
        raise InputError(f"Cannot load {name}: {error}") from error
    except RecursionError:
        raise InputError(f"Cannot load {name}: It is nested too deeply to be a chat.") from None
    if losses:
        _logger.warning("Not read from %s: %s.", name, "; ".join(f"{what} ({n})" for what, n in losses.items()))
    return contexts


def _chosen(chats: list[Chat], index: int | None) -> int:
    if index is None and len(chats) == 1:
        return 0
    if index is None or checks.whole_number("chat", index) >= len(chats):
        raise InputError(
            f"Pick one of its chats with chat=, from 0 to {len(chats) - 1}, "
            "or load them all with mosaic.loading.load_transcripts."
        )
    return index
