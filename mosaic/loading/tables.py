"""A table with a row for each message, or for each question and its answer: a CSV file or a DataFrame."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from io import StringIO
from typing import Any, NamedTuple

from mosaic.errors import InputError
from mosaic.loading import messages
from mosaic.loading.dates import TIME_KEYS, time_of
from mosaic.loading.entries import Chat, Entries, Entry, Losses
from mosaic.loading.records import Record, as_record, as_text
from mosaic.values import checks
from mosaic.values.messages import ROLES

_CHAT_WORDS = ("chat", "conversation", "session", "thread", "ticket")
_USUAL_NAMES = {
    "role": ("role", "sender", "speaker", "author", "from"),
    "content": ("content", "text", "message", "body"),
    "chat": (*_CHAT_WORDS, *(f"{word}_id" for word in _CHAT_WORDS)),
    "time": (*TIME_KEYS, "sent_at"),
    "user": (),
    "assistant": (),
}
_USUAL_SPEAKERS = {**{role: role for role in ROLES}, **messages.ROLE_NAMES, "customer": "user", "agent": "assistant"}
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_HOW_TO_NAME = "Name them, as in columns={'role': 'Sender', 'content': 'Body', 'chat': 'Ticket'}."


class Row(NamedTuple):
    """A row's cells by their columns' names, and where the row stands, for errors."""

    place: str
    cells: Record


class Table:
    """How to read rows as chats: which column holds what, and which speaker has which role."""

    def __init__(self, columns: Mapping[str, str] | None, roles: Mapping[Any, str] | None, losses: Losses) -> None:
        self._named = checks.known_keys("columns", columns or {}, _USUAL_NAMES)
        if not isinstance(roles, Mapping | None):
            raise InputError(f"roles must be a dict, such as {{'Client': 'user'}}. Got {checks.brief(roles)}.")
        self._roles = dict(_USUAL_SPEAKERS)
        for speaker, role in (roles or {}).items():
            checks.one_of("role", role, ROLES)
            self._roles[str(speaker).strip().lower()] = role
        self._losses = losses

    def chats_in_csv(self, text: str) -> list[Chat]:
        usual_limit = csv.field_size_limit(checks.MAX_CHARACTERS)
        try:
            return self._chats(list(self._csv_rows(text)))
        finally:
            csv.field_size_limit(usual_limit)

    def chats_in_records(self, records: list[Any]) -> list[Chat]:
        return self._chats([Row(f"Row {number}: ", as_record(record)) for number, record in enumerate(records, 1)])

    def _csv_rows(self, text: str) -> Iterator[Row]:
        lines = StringIO(text, newline="").readlines()
        delimiter, start = self._find_header(lines)
        if title_rows := sum(bool(line.strip(delimiter + " \r\n")) for line in lines[:start]):
            self._losses["rows above the header"] += title_rows
        is_spaced = f"{delimiter} " in lines[start]
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
        line = start + 1
        try:
            header = next(reader)
            names = [name.strip() for name in header]
            self._columns(names)  # a name that stands twice would not show in a row's dict
            line = start + reader.line_num + 1
            for cells in reader:
                if any(map(str.strip, cells[len(header) :])):
                    raise csv.Error(f"it has {len(cells)} cells, and the header has {len(header)}")
                if cells != header:  # files that were joined repeat it
                    yield Row(f"Line {line}: ", dict(zip(names, cells, strict=False)))
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"The row at line {line} is not valid CSV ({error}). Put text that has a {delimiter!r} in double "
                "quotes, and double any quote inside it."
            ) from error

    def _find_header(self, lines: list[str]) -> tuple[str, int]:
        """The delimiter under which a line names the needed columns, and that line's index."""
        for index, line in enumerate(lines[:_MOST_TITLE_ROWS]):
            for delimiter in _DELIMITERS:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if all(self._candidates(field, cells) for field in self._needed):
                    return delimiter, index
        raise InputError(
            f"It is not JSON, nor a CSV file with columns for {' and '.join(self._needed)}. It starts with "
            f"{lines[0].strip()[:200]!r}. If it has such columns: {_HOW_TO_NAME}"
        )

    @property
    def _needed(self) -> tuple[str, str]:
        if "user" in self._named or "assistant" in self._named:
            return "user", "assistant"
        return "role", "content"

    def _candidates(self, field: str, names: Iterable[str]) -> list[str]:
        """The columns that may hold a field: the one that the caller named, or else those with a usual name."""
        if field in self._named:
            return [name for name in names if _plain(name) == _plain(self._named[field])]
        usual = set(map(_plain, _USUAL_NAMES[field]))
        found = [name for name in names if _plain(name) in usual]
        if field in ("role", "content"):
            return [name for name in found if _plain(name) == field] or found
        return found

    def _columns(self, names: list[str]) -> dict[str, str]:
        """For each field that the table has, the name of its column."""
        columns = {}
        for field in (*self._needed, "chat", "time"):
            found = self._candidates(field, names)
            if len(found) > 1:
                raise InputError(f"Any of {found} could be the {field}. Choose with columns={{{field!r}: ...}}.")
            if found:
                columns[field] = found[0]
            elif field in self._needed or field in self._named:
                raise InputError(f"It has no column for the {field}, only {checks.brief(names)}. {_HOW_TO_NAME}")
        return columns

    def _chats(self, rows: list[Row]) -> list[Chat]:
        names = list(dict.fromkeys(name for row in rows for name in row.cells))
        rows = [row for row in rows if not all(map(_is_empty, row.cells.values()))]
        if not rows:
            raise InputError("It has no messages.")
        columns = self._columns(names)
        if "chat" not in columns and any(_plain(name).endswith("id") for name in set(names) - {"id", "tool_call_id"}):
            self._losses["which chat each row is in, since no column is known to say; give columns={'chat': ...}"] += 1
        by_chat: dict[str, list[Row]] = {}
        for row in rows:
            chat = row.cells.get(columns["chat"]) if "chat" in columns else "the only one"
            if _is_empty(chat):
                raise InputError(f"{row.place}Its {columns['chat']!r} is empty, so it is in no chat. Fill it in.")
            by_chat.setdefault(str(chat).strip(), []).append(row)
        return [Chat("a table", lambda own: self._read(own, columns), own) for own in by_chat.values()]

    def _read(self, rows: list[Row], columns: dict[str, str]) -> Entries:
        for row in _oldest_first(rows, columns.get("time")):
            try:
                for message in self._messages(row.cells, columns):
                    for entry in messages.read(message):
                        if isinstance(entry, Entry):
                            entry.place = row.place
                        yield entry
            except InputError as error:
                raise InputError(f"{row.place}{error}") from error

    def _messages(self, cells: Record, columns: dict[str, str]) -> Iterator[Record]:
        """A row as messages in OpenAI's form. Its other cells are kept as their metadata."""
        said = [columns[field] for field in self._needed]
        rest = {name: cell for name, cell in cells.items() if name not in said and not _is_empty(cell)}
        if "time" in columns:
            rest["timestamp"] = rest.pop(columns["time"], None)
        if isinstance(rest.get("tool_calls"), str):
            try:
                rest["tool_calls"] = json.loads(rest["tool_calls"])
            except ValueError as error:
                raise InputError(f"Its tool_calls must be JSON. Got {checks.brief(rest['tool_calls'])}.") from error
        if "role" in columns:
            role = self._role_of(cells.get(columns["role"]))
            yield rest | {"role": role, "content": _content(cells.get(columns["content"]))}
            return
        for role in ("user", "assistant"):
            if not _is_empty(cells.get(columns[role])):
                yield rest | {"role": role, "content": _content(cells[columns[role]])}

    def _role_of(self, speaker: Any) -> str:
        if _is_empty(speaker):
            raise InputError("It names no speaker. Fill that in, or remove the row if it is not a message.")
        role = self._roles.get(str(speaker).strip().lower())
        if role is None:
            written = checks.brief(speaker)
            raise InputError(
                f"The speaker {written} has no known role. Give it one, as in roles={{{written}: 'user'}}."
            )
        return role


def records_of_frame(frame: Any) -> list[Any]:
    """The rows of a pandas DataFrame as JSON data. An index that has a name counts as a column."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    if not frame.columns.is_unique:
        raise InputError("Two of its columns have the same name. Rename or drop one.")
    records: list[Any] = json.loads(frame.to_json(orient="records", date_format="iso", default_handler=str))
    return records


def _oldest_first(rows: list[Row], time_column: str | None) -> list[Row]:
    """One chat's rows in the order of their times, if all have one."""
    times = [time_of(row.cells.get(time_column or "")) for row in rows]
    timed = [(time, row) for time, row in zip(times, rows, strict=True) if time]
    if len(timed) < len(rows):
        return rows
    if [time for time, _ in timed] != sorted(time for time, _ in timed) and timed[0][0] > timed[-1][0]:
        timed.reverse()  # the newest come first, and so they do among rows with the same time
    return [row for _, row in sorted(timed, key=lambda pair: pair[0])]


def _content(cell: Any) -> Any:
    if isinstance(cell, list | None):
        return cell
    return as_text(cell).replace("\r\n", "\n")


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _plain(name: object) -> str:
    """A column's name without case, spaces or underscores, so that "Chat ID" is "chat_id"."""
    return re.sub(r"[\s_-]", "", str(name)).lower()
