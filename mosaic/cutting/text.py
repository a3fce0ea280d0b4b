"""Any output, whatever its form: shortened to a size, or reduced to one line."""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import lru_cache

from mosaic import tuning
from mosaic.cutting import identifiers
from mosaic.cutting.lines import Lines
from mosaic.cutting.structures import Structure, identifiers_in_json, parsed
from mosaic.search.terms import terms
from mosaic.values.text import characters_for

_TASK_CHARACTERS = 6000


@lru_cache(maxsize=16)
def focus_of(task: str) -> tuple[str, ...]:
    """The stems of a task's longest words, to be looked for inside lines."""
    stems = {term for term in terms(task[:_TASK_CHARACTERS]) if len(term) > (2 if term.isascii() else 1)}
    return tuple(sorted(stems, key=lambda stem: (-len(stem), stem))[: tuning.FOCUS_WORDS])


def condenser(text: str, focus: Sequence[str]) -> Lines | Structure:
    return Structure(data, focus) if (data := parsed(text)) else Lines(text, focus)


def gist(text: str, tokens: int, focus: Sequence[str], known: Container[str] = ()) -> str:
    """One line of about that many tokens: how the output ended, and its identifiers that are not `known`."""
    size = characters_for(tokens, text)
    if (in_json := identifiers_in_json(text)) is not None:
        return identifiers.listed(in_json, size, known)
    if len(text) <= size:
        return " ".join(text.split())
    found = [identifier for identifier in identifiers.in_text(text) if identifier.value not in known]
    spared = min(sum([len(label + value) + 2 for _, label, value in found]), int(size * tuning.GIST_IDENTIFIERS_SHARE))
    lines = Lines(text, focus).gist(size - spared)
    return " ... ".join(filter(None, [lines, identifiers.listed(found, size - len(lines), lines)]))
