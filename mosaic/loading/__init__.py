"""Reading chats from files: exports, providers' messages, frameworks' saved forms, traces, tables and agents' logs.

`files` gives a file's records, and `formats` picks their reader. A reader turns records into `entries`, and
`assembly` makes messages and turns of those.
"""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from mosaic.context.manager import ContextManager
from mosaic.errors import InputError
from mosaic.values import checks

if TYPE_CHECKING:
    from mosaic.loading.entries import Chat, Losses

__all__ = ["load_transcript", "load_transcripts"]

_logger = logging.getLogger("mosaic.loading")


class DataFrame(Protocol):
    def to_json(self, *arguments: Any, **keywords: Any) -> Any: ...


Source = str | os.PathLike[str] | DataFrame


def load_transcript(
    path: Source,
    *,
    chat: int | None = None,
    columns: Mapping[str, str] | None = None,
    roles: Mapping[Any, str] | None = None,
) -> ContextManager:
    """Read one chat from an export, a log, a trace or a table. The format is told from the content.

    Whatever cannot be read is named in a warning on the `mosaic.loading` logger.

    Of a chat with branches, the current one is read. Where an agent compacted its context and its log still has the
    original messages, you get those. What an agent wrote in the user's name, and ChatGPT's custom instructions, are
    system text. A request's `tools` are not read, so pass them to `compile` yourself.

    A message's date comes from a key such as `timestamp` or `created_at`, or else from its chat's. Its other keys
    become its `metadata`, where an export keeps only ids, the title, the model and usage. Reasoning that no provider
    would take back is in `metadata["reasoning"]`. Where calls have no ids, results are matched by tool and order.

    In a trace, a call that was sent no earlier reply starts a chat of its own. Of two calls that continue the same
    reply, the later one counts.

    Args:
        path: A file of JSON, JSON Lines or CSV in UTF-8, the zip of an export, or a pandas DataFrame.
        chat: Which chat to read, counting from 0. It is needed only if the file holds several.
        columns: For a table, the names of its columns by what they hold: "role", "content", "chat" and "time". Where a
            row has a question and its answer, name "user" and "assistant" in place of the first two. Usual names,
            such as "sender" or "conversation_id", are found without this.
        roles: For a table, the role of each speaker that is not known, as in `{"Client": "user"}`.

    Returns:
        A context with the chat's messages, in which a new turn starts whenever the user speaks again.

    Raises:
        InputError: If the file cannot be read or has no messages, or if `chat` does not pick one of its chats.
    """
    return _load(path, columns, roles, lambda chats: [_chosen(chats, chat)])[0]


def load_transcripts(
    path: Source, *, columns: Mapping[str, str] | None = None, roles: Mapping[Any, str] | None = None
) -> list[ContextManager]:
    """Read every chat from an export, a log, a trace or a table. The format is told from the content.

    Whatever cannot be read is named in a warning on the `mosaic.loading` logger.

    Args:
        path: A file of JSON, JSON Lines or CSV in UTF-8, the zip of an export, or a pandas DataFrame.
        columns: For a table, the names of its columns by what they hold: "role", "content", "chat" and "time". Where a
            row has a question and its answer, name "user" and "assistant" in place of the first two. Usual names,
            such as "sender" or "conversation_id", are found without this.
        roles: For a table, the role of each speaker that is not known, as in `{"Client": "user"}`.

    Returns:
        A context for each chat, in the order in which `load_transcript` numbers them. A chat without messages gives
        an empty context.

    Raises:
        InputError: If the file cannot be read, or has no messages at all.
    """
    return _load(path, columns, roles, lambda chats: list(range(len(chats))))


def _load(
    source: Source,
    columns: Mapping[str, str] | None,
    roles: Mapping[Any, str] | None,
    pick: Callable[[list[Chat]], list[int]],
) -> list[ContextManager]:
    # The readers are imported on first use, to keep `import mosaic` quick.
    from mosaic.loading.assembly import contexts_of
    from mosaic.loading.files import content_of
    from mosaic.loading.formats import chats_in
    from mosaic.loading.tables import Table, records_of_frame

    is_path = isinstance(source, str | os.PathLike)
    if not is_path and not (hasattr(source, "to_json") and hasattr(source, "columns")):
        raise InputError(
            f"A transcript is loaded from a file's path or a DataFrame. Got {checks.brief(source)}; for a list, use "
            "add_messages."
        )
    name = os.fspath(source)[:200] if isinstance(source, str | os.PathLike) else "the DataFrame"
    losses: Losses = Counter()
    table = Table(columns, roles, losses)
    try:
        content = content_of(source, losses) if isinstance(source, str | os.PathLike) else records_of_frame(source)
        if isinstance(content, str):
            chats = table.chats_in_csv(content)
        elif columns or roles or not is_path:
            chats = table.chats_in_records(content)
        else:
            chats = chats_in(content, losses)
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
