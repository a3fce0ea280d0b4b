"""A tool's output, whether it is JSON or text: shortened to a size, or reduced to one line."""

from __future__ import annotations

from collections.abc import Container

from mosaic.cutting import identifiers
from mosaic.cutting.relevance import Focus
from mosaic.cutting.structures import NAMING_SHARE, JsonCutter, identifiers_in_json, parsed
from mosaic.cutting.text import Cutter
from mosaic.values.text import characters_for


def cutter_for(output: str, focus: Focus | None) -> Cutter | JsonCutter:
    if data := parsed(output):
        return JsonCutter(data, focus)
    return Cutter.of_output(output, focus)


def gist(output: str, tokens: int, focus: Focus | None, known: Container[str] = ()) -> str:
    """One line of about so many tokens: the best sentences or lines, and the identifiers that are not `known`."""
    size = characters_for(tokens, output)
    in_json = identifiers_in_json(output)
    if in_json is not None:
        line = identifiers.listed(in_json, size, known)
        is_whole = all(value and (value in line or value in known) for _, _, value in in_json)
        return f"{line}; ..." if line and not (is_whole or line.endswith("...")) else line
    if len(output) <= size:
        return " ".join(output.split())
    found = [identifier for identifier in identifiers.in_text(output) if identifier.value not in known]
    wanted = sum([len(identifier.label) + len(identifier.value) + 2 for identifier in found])
    spared = min(wanted, int(size * NAMING_SHARE))
    best = Cutter.of_output(output, focus, is_quick=True).gist(size - spared)
    return " ... ".join(filter(None, [best, identifiers.listed(found, size - len(best), best)]))
