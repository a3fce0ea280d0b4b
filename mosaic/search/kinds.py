"""Changes to the few kinds of fact whose correction shares neither words nor a close vector with them.

"I moved to York" corrects "My address is 12 Elm Street".
"""

from __future__ import annotations

import numpy as np

from mosaic import tuning
from mosaic.search import cues
from mosaic.search.index import TELLS_OF_A_CHANGE, Index


def changes_of_the_same_kind(index: Index, statements: list[int]) -> dict[int, list[int]]:
    """For each statement with a word of some kind of fact, the latest later passage that tells of a change to one."""
    changes = index.marked(TELLS_OF_A_CHANGE, tuning.COMPARED_CHANGES)
    found: dict[int, list[int]] = {}
    if not (statements and len(changes)):
        return found
    among = np.union1d(np.array(statements, np.intp), changes)
    for kind in cues.kinds_of_fact():
        of_kind = among[index.match(dict.fromkeys(kind, 1.0), among) > 0]
        in_order = index.by_day(of_kind)
        latest = np.flatnonzero(np.isin(in_order, changes))[-1:]
        for place in latest.tolist():
            for statement in in_order[:place].tolist():
                found.setdefault(statement, []).append(int(in_order[place]))
    return found
