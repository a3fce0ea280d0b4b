"""The few kinds of fact whose statements, corrections and questions share neither words nor a close vector.

"I moved to York" corrects "My address is 12 Elm Street", and answers "What is my address?".
"""

from __future__ import annotations

from collections.abc import Set
from functools import cache

import numpy as np

from mosaic import tuning
from mosaic.search.columns import Selection
from mosaic.search.index import TELLS_OF_A_CHANGE, Index
from mosaic.search.terms import terms

KINDRED_WEIGHT = 0.3  # for "street" in a question about an address

_KINDS_OF_FACT = (  # the first word names the kind
    "address street road avenue lane drive boulevard flat apartment live moved",
    "phone mobile number",
    "job work employer company hired joined quit",
)


def kindred_terms(asked: Set[str]) -> dict[str, float]:
    """The terms of each kind of fact that a question's terms name, with their weight in a query."""
    return {term: KINDRED_WEIGHT for name, kind in _kinds().items() if name in asked for term in kind}


def changes_of_the_same_kind(index: Index, statements: list[int]) -> dict[int, list[int]]:
    """For each statement with a word of some kind of fact, the latest later passage that tells of a change to one."""
    changes = index.marked(TELLS_OF_A_CHANGE, tuning.COMPARED_CHANGES)
    found: dict[int, list[int]] = {}
    if not (statements and len(changes)):
        return found
    among = Selection(np.union1d(np.array(statements, np.intp), changes))
    for kind in _kinds().values():
        of_kind = among.numbers[index.match(dict.fromkeys(kind, 1.0), among) > 0]
        in_order = index.by_day(of_kind)
        latest = np.flatnonzero(np.isin(in_order, changes))[-1:]
        for place in latest.tolist():
            for statement in in_order[:place].tolist():
                found.setdefault(statement, []).append(int(in_order[place]))
    return found


@cache
def _kinds() -> dict[str, list[str]]:
    return {kind[0]: kind for kind in map(terms, _KINDS_OF_FACT)}
