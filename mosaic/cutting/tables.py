"""Finding tables in plain text: Markdown's and reStructuredText's, CSV, and values separated by tabs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

_DELIMITERS = "|\t,;"
_DELIMITED_LINES = re.compile(r"^(?:(?:[^\n|\t,;]*+[|\t,;][^\n]*+|[ \t]*+\+[-=+]++\r?)(?:\n|\Z)){2,}+", re.MULTILINE)
_LINE = re.compile(r"[^\n]++\n?|\n")
_CSV_ROW = re.compile(r'(?:[^"\n]++|(?<![^,;\n])"(?:[^"]|""){0,4000}+"|")++\n?|\n')  # a quoted value may span lines
_QUOTED = re.compile(r'"[^"]*+"')
_RULE = re.compile(r"[ \t|+:]*+[-=][-=|+: \t]*+\s*")
_JUDGED_ROWS = 6
_TITLE_LINES = 3  # that may stand above a table, with a delimiter in them by chance


def tables(text: str, start: int, end: int) -> Iterator[list[tuple[int, int]]]:
    """The rows of each table between two places of a text. The first row is the header, with any rules around it."""
    while run := _DELIMITED_LINES.search(text, start, end):
        start = run.end()
        for line in islice(_LINE.finditer(text, *run.span()), _TITLE_LINES + 1):
            if rows := _table_at(text, line.start(), end):
                yield rows
                start = max(start, rows[-1][1])
                break


def _table_at(text: str, start: int, end: int) -> list[tuple[int, int]]:
    opening = _LINE.match(text, start, end)
    for delimiter in _DELIMITERS:
        if opening and (delimiter in opening[0] or (delimiter == "|" and _RULE.fullmatch(opening[0]))):
            sample = [row[0] for row in islice(_rows(text, start, end, delimiter), _JUDGED_ROWS)]
            if _is_table(sample, delimiter):
                return _with_header(list(_rows(text, start, end, delimiter)))
    return []


def _rows(text: str, start: int, end: int, delimiter: str) -> Iterator[re.Match[str]]:
    pattern = _CSV_ROW if delimiter in ",;" else _LINE
    for row in pattern.finditer(text, start, end):
        if delimiter not in row[0] and not _RULE.fullmatch(row[0]):
            return
        yield row


def _is_table(rows: list[str], delimiter: str) -> bool:
    """Whether most rows have as many columns as the first. Prose has commas too, but a space after each."""
    if delimiter == "|" and len(rows) > 2 and _RULE.fullmatch(rows[1]):
        return True
    bare = [_QUOTED.sub("x", row).strip(" \r\n").lstrip("\t") for row in rows if not _RULE.fullmatch(row)]
    if len(bare) < 3:
        return False
    columns = bare[0].count(delimiter)
    alike = sum([row.count(delimiter) == columns for row in bare])
    if not columns or alike < 3 or alike * 3 < len(bare) * 2:
        return False
    if delimiter in "|\t":
        return True
    if any(f"{delimiter} " in row for row in bare) or bare[0].endswith(delimiter):
        return columns > 1 and alike == _JUDGED_ROWS
    return True


def _with_header(rows: list[re.Match[str]]) -> list[tuple[int, int]]:
    """The rows' spans. A rule belongs to the row above it, or at the very top to the row below."""
    spans: list[tuple[int, int]] = []
    opens_with_rule = bool(_RULE.fullmatch(rows[0][0]))
    for number, row in enumerate(rows):
        if spans and (_RULE.fullmatch(row[0]) or (number == 1 and opens_with_rule)):
            spans[-1] = (spans[-1][0], row.end())
        else:
            spans.append(row.span())
    return spans
