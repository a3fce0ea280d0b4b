"""How history's room is divided. This is arithmetic alone: it reads no chat, and changes nothing.

History has three tiers:

- The stable tier has the summary, the earlier lines, the kept steps and the window. Its size does not depend on the
  question, so that a provider's cache keeps it.
- The question's tier has the quotes that recall finds.
- The loop's tier has lines on the tool steps of earlier turns, and their identifiers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from mosaic import tuning
from mosaic.compiler.history.window import KEPT_STEPS_SHARE

PAST_STEPS_TOKENS = 500  # for the lines and identifiers of earlier turns' steps, which are never cached
EARLIER_SHARE = 0.5  # of what recall leaves; users write a tenth of a chat, so this reaches many times further back
PASTE_SHARE = 0.25  # the earlier lines give way to a message of the user's that is this large, such as a document
LASTING_SHARE = 0.1  # for the messages that say that they last; few users set more rules than fit in this
LEAST_LASTING_ROOM = 100  # holds two rules
STEADY_RECALL_SHARE = 0.2  # is left free for recall, so that most questions move nothing
STEADY_RECALL_ROOT = 20  # times the room's square root is the most that is left free, as each further quote finds less
WIDEST_RECALL_SHARE = 0.9  # of the room, at most, for a question about the past

_EARLIER_GRADES = 4  # the earlier lines give way to a paste a quarter at a time, since each change loses the cache


class RecentMessage(NamedTuple):
    """The tokens of one of the user's latest messages, and of the history from that message on."""

    tokens: int
    tokens_to_end: int


class Demand(NamedTuple):
    """What a history that does not fit asks of its room. All figures are tokens."""

    offer: int
    """The room that history has in this request."""
    protected: int = 0
    """What the latest exchanges take, and do not give up."""
    question: int = 0
    """What the question takes. It differs from turn to turn, so stable sizes are worked out as if it took nothing."""
    past_offers: Sequence[int] = ()
    """The room that history had in earlier turns, where that may have been less."""
    masked_slack: float = -math.inf
    """What is left over if every message is kept, with old tool results masked. Below zero, messages are dropped."""
    summary: int = 0
    """What the summary asks for."""
    summary_in_loop: int = 0
    """What the summary has instead in the open tool loop, whose room is not history's."""
    identifiers: int = 0
    """What the identifiers of earlier turns' masked results would take."""
    step_lines: int = 0
    """What a line for each of their steps would take, if steps are dropped."""
    recent_messages: Sequence[RecentMessage] = ()
    """Oldest first."""
    grid_slack: float = 0
    """What the window may leave unused, because it starts on a grid."""
    is_mostly_steps: bool = False
    """Whether most of the chat is large tool calls and results."""


class Limits(NamedTuple):
    """What the caller's options say about history's room."""

    recalls: bool = True
    caps: Mapping[str, int] = MappingProxyType({})
    """The tokens that `shares=` gives to `earlier` or `recall`, in place of the default."""
    steps_share: float | None = None
    """The share that `shares=` gives to `steps`, in place of the default."""


class Tiers(NamedTuple):
    """The tokens of each tier. The window takes what the other parts leave of `shared`."""

    summary: int
    steps: int
    shared: int
    """For the window, the earlier lines, the kept steps and recall together."""
    spare: int = 0
    """The part of `shared` that the latest exchanges do not need."""
    steady: int = 0
    """`shared` as it is on every turn, whatever the question's length."""
    earlier: int = 0
    """At most, for the lines from before the window."""
    lasting: int = 0
    """At most, for the messages that say that they last. They come before earlier lines and recall."""
    recall: int = 0
    """Kept free for recall."""
    usual_recall: int = 0
    """At most, for recall, where the window and the earlier lines leave more than was kept free."""
    widest_recall: int = 0
    """At most, for a question that is worth pushing the window aside."""
    kept_steps: int = 0
    """At most, for whole calls and results from before the window."""


def size_tiers(demand: Demand, limits: Limits, *, recall: int | None = None) -> Tiers:
    """Divide the room of a history that does not fit.

    Args:
        demand: What each part asks for.
        limits: What the caller allows.
        recall: The tokens to keep free for one question about the past. Without it, the sizes are those of every turn.

    For example, take an offer of 4,000 tokens, with 400 protected, a summary of 500 and no tool steps. The summary
    leaves 3,500 `shared`, of which 3,100 are `spare`. A fifth of the 3,500 is kept free for `recall`: 700. The summary
    and the `earlier` lines may have half of the other 2,800, which is 900 for the lines. The window has the last 1,900.
    """
    unprotected = demand.offer - demand.protected
    summary = max(min(demand.summary, unprotected), 0)
    beside_summary = demand.offer - summary
    if not limits.recalls:
        return Tiers(summary=summary, steps=0, shared=beside_summary)

    # Past steps may take a third of the room even if the latest exchanges want it.
    most_for_steps = max(unprotected - summary, beside_summary // 3)
    steps = min(_steps_wanted(demand, limits, summary), most_for_steps)
    shared = beside_summary - steps
    spare = max(shared - demand.protected, 0)
    steady_offer = min([demand.offer + demand.question, *demand.past_offers])
    steady = max(steady_offer - summary - steps, 0)

    kept_free = min(steady * STEADY_RECALL_SHARE, STEADY_RECALL_ROOT * math.sqrt(steady))
    default_recall = max(kept_free, min(steady * WIDEST_RECALL_SHARE, tuning.RECALL_TOKENS))
    usual_recall = limits.caps.get("recall", int(default_recall))
    widest_recall = limits.caps.get("recall", int(steady * WIDEST_RECALL_SHARE))
    if demand.is_mostly_steps:
        widest_recall = usual_recall  # the next step may quote a recent result, whatever the question is about
    is_for_every_turn = recall is None
    if recall is None:
        recall = min(int(kept_free), usual_recall)

    earlier = limits.caps.get("earlier", _earlier_room(demand, beside_recall=steady - recall, summary=summary))
    if is_for_every_turn and demand.is_mostly_steps and "recall" not in limits.caps:
        recall = 0  # an agent needs its results more, and recall still has what the window's grid leaves
    lasting_wanted = max(int(steady * LASTING_SHARE), LEAST_LASTING_ROOM)
    lasting = min(lasting_wanted, spare, limits.caps.get("earlier", spare))
    return Tiers(
        summary=summary,
        steps=steps,
        shared=shared,
        spare=spare,
        steady=steady,
        earlier=earlier,
        lasting=lasting,
        recall=recall,
        usual_recall=usual_recall,
        widest_recall=widest_recall,
        kept_steps=int(steady * KEPT_STEPS_SHARE) if steps else 0,
    )


def _steps_wanted(demand: Demand, limits: Limits, summary: int) -> int:
    if not demand.step_lines:
        return 0
    if limits.steps_share is not None:
        return int(limits.steps_share * demand.offer)
    wanted = demand.identifiers
    if demand.masked_slack < summary:
        wanted += demand.step_lines
    return int(min(demand.offer // 2, PAST_STEPS_TOKENS, wanted))


def _earlier_room(demand: Demand, *, beside_recall: int, summary: int) -> int:
    """The earlier lines' part of the room that recall leaves: less, while the window holds something pasted."""
    usual = max(beside_recall * EARLIER_SHARE - summary - demand.summary_in_loop, 0)
    smallest_paste = max(beside_recall * PASTE_SHARE, 2 * tuning.EARLIER_MESSAGE_TOKENS)
    for message in demand.recent_messages:
        if message.tokens >= smallest_paste and message.tokens_to_end <= beside_recall:
            left = beside_recall - message.tokens_to_end - demand.grid_slack
            grades = [usual * grade / _EARLIER_GRADES for grade in range(_EARLIER_GRADES + 1)]
            return int(max([size for size in grades if size <= left], default=0))
    return int(usual)
