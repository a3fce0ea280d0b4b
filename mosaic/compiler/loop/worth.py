"""The one order in which tool results, with their calls, stay whole: by size, age, rarity of the tool and reuse."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from itertools import chain
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.cutting import identifiers
from mosaic.cutting.structures import parsed
from mosaic.values.messages import Message, memoized

if TYPE_CHECKING:
    from mosaic.compiler.history.transcript import Transcript

AGE_EXPONENT = 0.25  # worth falls slowly with the messages since a result, so that a rare one lasts
SIZE_EXPONENT = 0.7  # worth for a token falls with a result's size, since a large one is seldom needed whole
REUSE_WEIGHT = 8  # for a call whose path or id the agent has come back to

_RANKED_RESULTS = 300  # shared between the tools, which keeps a turn's cost flat
_RANKED_OF_A_TOOL = (4, 60)  # the least and the most of one tool's results that are ranked


def worthiest_first(transcript: Transcript, start: int, end: int) -> list[int]:
    """The entries of the results from entry `start` up to `end`, with the most worth for their tokens first.

    Only each tool's latest results are ranked, so the cost does not grow with the chat. Nothing from `end` on counts,
    so the order holds while the chat grows.
    """
    least, most = _RANKED_OF_A_TOOL
    tools = [results for results in transcript.by_tool.values() if results and results[0] < end]
    per_tool = min(max(_RANKED_RESULTS // max(len(tools), 1), least), most)
    rarity: dict[int, float] = {}  # it falls with each later call of a result's tool
    for results in tools:
        stop = bisect_left(results, end)
        first = max(bisect_left(results, start), stop - per_tool)
        for number in range(first, stop):
            rarity[results[number]] = 1 / (stop - number)

    ranked = [result for result in sorted(rarity, reverse=True) if asking_entry(transcript, result) >= start]
    subjects = {result: _subjects(transcript, result) for result in ranked}
    uses = Counter(chain.from_iterable(subjects.values()))

    worth = {}
    for result in ranked:
        age = end - result + tuning.RECENT_MESSAGES
        size = tokens_with_call(transcript, result) + tuning.GIST_TOKENS
        worth[result] = rarity[result] / (age**AGE_EXPONENT * size**SIZE_EXPONENT)
        if any(uses[subject] > 1 for subject in subjects[result]):
            worth[result] *= REUSE_WEIGHT
    return sorted(worth, key=worth.__getitem__, reverse=True)


def asking_entry(transcript: Transcript, result: int) -> int:
    """The entry with the call that the result at this entry answers."""
    return transcript.calls[bisect_left(transcript.calls, result) - 1]


def tokens_with_call(transcript: Transcript, result: int) -> int:
    """The tokens of the result at this entry, and its share of the message that made the call."""
    totals = transcript.totals
    call = asking_entry(transcript, result)
    asking = (totals[call + 1] - totals[call]) // len(transcript.shown[call].tool_calls)
    return asking + totals[result + 1] - totals[result]


def _subjects(transcript: Transcript, result: int) -> list[str]:
    """The paths and ids that the result's call was given as arguments."""
    by_call_id = memoized(transcript.shown[asking_entry(transcript, result)], _subjects, _subjects_by_call)
    return by_call_id.get(transcript.shown[result].tool_call_id or "", [])


def _subjects_by_call(message: Message) -> dict[str, list[str]]:
    subjects = {}
    for call in message.tool_calls:
        data = parsed(call.arguments)
        if isinstance(data, dict):
            words = [value for value in data.values() if isinstance(value, str) and " " not in value]
            subjects[call.id] = [found.value for found in identifiers.in_data(words) if found.rank <= identifiers.NAME]
    return subjects
