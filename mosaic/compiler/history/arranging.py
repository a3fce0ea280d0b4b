"""Filling history's tiers: the summary, the earlier lines, the window, the recalled quotes and the past steps."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from mosaic import tuning
from mosaic.compiler.history.earlier_pages import EARLIER_STEP_SHARE, NO_EARLIER, Earlier, EarlierPages
from mosaic.compiler.history.summary import NO_SUMMARY, ShownSummary, show_summary, summary_demand
from mosaic.compiler.history.tiers import Demand, Limits, RecentMessage, Tiers, size_tiers
from mosaic.compiler.history.window import Window, WindowConstraint, Windows, narrowed
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.kept_steps import NO_KEPT_STEPS, KeptSteps, choose_kept_steps, kept_steps_demand
from mosaic.compiler.loop.past_steps import NO_PAST_STEPS, PastSteps, choose_past_steps, past_steps_demand

if TYPE_CHECKING:
    from mosaic.compiler.history.recall import Recall
    from mosaic.compiler.history.recalled_quotes import RecalledQuotes

MOST_UNUSED_SHARE = 0.25  # of history's room; what is free beyond this goes to identifiers and lines
GRADED_STEP_SHARE = 0.65  # of the usual step, for a window that has only part of the room
TODAY_SHARE = 0.3  # of history's room, at most, for the note on today's date
PASTE_EXCHANGES = 5  # for so many exchanges, the earlier lines give way to something pasted
PRICE_OF_THE_CACHE = 2e-5  # for each token of the room: the share of its matches' score that wider recall must gain


class TodayNote(NamedTuple):
    """The tokens of the note on today's date: in this request, and in one with no change of day."""

    tokens: int
    steady_tokens: int
    is_sure: bool
    """Whether the request shows dates even if all of history fits."""


class Offer(NamedTuple):
    """The room that the plan gives history, and what history must know of the other sections."""

    tokens: int
    past_turns: Sequence[WindowConstraint]
    plan_room: int
    """What the fractions in `shares=` are fractions of."""
    question: int
    """The question's tokens."""
    before_recall: int
    """The tokens of transient slots, which recall must leave free."""
    pinned: Collection[int]
    """The positions of the pinned messages, which need no recalling."""
    summary_in_loop: ShownSummary | None
    today: TodayNote
    is_preparing: bool


class Recalled(NamedTuple):
    """What recall found, in how much room. There is no `ranking` if nothing was searched for."""

    ranking: Recall | None = None
    room: int = 0
    quotes: RecalledQuotes | None = None

    @property
    def cost(self) -> int:
        return self.quotes.cost if self.quotes else 0


NOT_RECALLED = Recalled()


class Arrangement(NamedTuple):
    """All that one request shows of the finished turns. Several sections each send their part of it."""

    cost: int
    window: Window
    summary: ShownSummary = NO_SUMMARY
    earlier: Earlier = NO_EARLIER
    recalled: Recalled = NOT_RECALLED
    steps: PastSteps = NO_PAST_STEPS
    kept_steps: KeptSteps = NO_KEPT_STEPS
    has_room_for_today: bool = False


class _StableTier(NamedTuple):
    window: Window
    earlier: Earlier
    kept_steps: KeptSteps = NO_KEPT_STEPS

    @property
    def cost(self) -> int:
        return self.window.cost + self.earlier.cost + self.kept_steps.cost


class Arranger:
    """Arranges one request's history for any offer of room. `size_tiers` decides the sizes, and this fills them."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._windows = Windows(inputs.transcript, inputs.first, inputs.budget)
        self.whole_cost = self._windows.whole.cost

    def arrange(self, offer: Offer) -> Arrangement:
        """Choose what to send of history within `offer.tokens`, less the note on today's date if one may be needed."""
        note = offer.today
        constraints = [WindowConstraint(self._windows.end, offer.tokens), *offer.past_turns]
        slack = self._windows.slack(constraints, masked=False)
        may_quote = slack < 0 and bool(self._inputs.options.recall or offer.pinned)
        has_room = note.tokens <= max(min(slack, offer.tokens), offer.tokens * TODAY_SHARE)
        if not ((note.is_sure or may_quote) and has_room):
            return self._arranged(offer)
        beside_note = offer._replace(
            tokens=offer.tokens - note.tokens,
            past_turns=narrowed(offer.past_turns, note.steady_tokens),
            question=offer.question + note.tokens - note.steady_tokens,
        )
        arrangement = self._arranged(beside_note)
        return arrangement._replace(cost=arrangement.cost + note.tokens, has_room_for_today=True)

    def _arranged(self, offer: Offer) -> Arrangement:
        inputs = self._inputs
        constraints = [WindowConstraint(self._windows.end, offer.tokens), *offer.past_turns]
        if self._windows.slack(constraints, masked=False) >= 0:
            return Arrangement(self.whole_cost, self._windows.whole)

        demand = self._demand(offer, constraints)
        tiers = size_tiers(demand, self._limits(offer))
        summary = show_summary(inputs, tiers.summary)
        constraints = narrowed(constraints, tiers.summary + tiers.steps)
        if inputs.options.recall:
            stable, recalled = self._with_recall(offer, demand, tiers, constraints)
        else:
            stable, recalled = _StableTier(self._windows.place(constraints), NO_EARLIER), NOT_RECALLED

        cost = stable.cost + recalled.cost
        steps = NO_PAST_STEPS
        if tiers.steps:
            unused = tiers.shared - cost
            # These tokens are never cached, so they grow further only in a request that would be half empty.
            extra = max(min(unused, tiers.steps), unused - int(offer.tokens * MOST_UNUSED_SHARE))
            steps = choose_past_steps(inputs, stable.window, stable.kept_steps, tiers.steps + extra)
        if summary.message:
            cost += inputs.meter.message(summary.message)
        return Arrangement(
            cost + steps.cost, stable.window, summary, stable.earlier, recalled, steps, stable.kept_steps
        )

    def _demand(self, offer: Offer, constraints: Sequence[WindowConstraint]) -> Demand:
        inputs = self._inputs
        summary = 0
        if offer.summary_in_loop is None:
            summary = summary_demand(inputs, offer.plan_room, is_preparing=offer.is_preparing)
        identifiers, step_lines = past_steps_demand(inputs) if inputs.options.recall else (0, 0)
        totals = inputs.transcript.masked_totals
        recent = [
            RecentMessage(totals[entry + 1] - totals[entry], totals[-1] - totals[entry])
            for entry in inputs.transcript.openings[-PASTE_EXCHANGES:]
            if entry >= inputs.first
        ]
        return Demand(
            offer=offer.tokens,
            protected=self._windows.protected(offer.tokens).tokens,
            question=offer.question,
            past_offers=[turn.room for turn in offer.past_turns],
            masked_slack=self._windows.slack(constraints, masked=True),
            summary=summary,
            summary_in_loop=offer.summary_in_loop.room if offer.summary_in_loop else 0,
            identifiers=identifiers,
            step_lines=step_lines,
            recent_messages=recent,
            grid_slack=inputs.budget * tuning.WINDOW_STEP_SHARE * GRADED_STEP_SHARE,
            is_mostly_steps=2 * (totals[-1] - totals[inputs.first]) < self.whole_cost,
        )

    def _limits(self, offer: Offer) -> Limits:
        options = self._inputs.options
        if not options.shares:
            return Limits(recalls=bool(options.recall))
        greatest = {name: share[1] for name, share in options.shares.items()}
        caps = {name: int(share * offer.plan_room) for name, share in greatest.items()}
        return Limits(bool(options.recall), caps, greatest.get("steps"))

    def _with_recall(
        self, offer: Offer, demand: Demand, tiers: Tiers, constraints: Sequence[WindowConstraint]
    ) -> tuple[_StableTier, Recalled]:
        """Place the stable tier, and recall into the room that it leaves.

        Only a question about the past whose matches lie well beyond that room pushes the stable tier aside, for that
        one request.
        """
        inputs = self._inputs
        # With a summary, each move of the window also costs a model call, so it moves in larger steps.
        windows = self._windows if tiers.summary or demand.summary_in_loop else self._finer_windows
        stable = self._stable_tier(tiers, constraints, windows)
        if offer.is_preparing or not (inputs.query and tiers.usual_recall and inputs.transcript.entries):
            return stable, NOT_RECALLED

        pinned = [entry for entry in map(inputs.transcript.index_of, offer.pinned) if entry < self._windows.end]
        room = tiers.shared - offer.before_recall
        most = tiers.usual_recall
        if wider := self._room_worth_the_cache(tiers, stable, pinned, room - stable.cost):
            tiers = size_tiers(demand, self._limits(offer), recall=wider + offer.before_recall)
            off_the_grid = Windows(inputs.transcript, inputs.first, 0)
            stable = self._stable_tier(tiers, constraints[:1], off_the_grid)
            most = tiers.widest_recall

        room = min(room - stable.cost, self._room_for_need(most, tiers.spare))
        quoted = {*stable.earlier.whole, *stable.kept_steps.quotes, *pinned}
        quotes = self._ranking.fill(stable.window, quoted, room, is_first=not stable.earlier.pages)
        return stable, Recalled(self._ranking, room, quotes)

    def _room_worth_the_cache(self, tiers: Tiers, stable: _StableTier, pinned: Sequence[int], free: int) -> int:
        """The tokens to free for this question at the price of the cached prefix, or 0 if that does not pay."""
        need = self._ranking.need
        wanted = min(int(tiers.widest_recall * need), tiers.spare)
        price = tiers.steady * PRICE_OF_THE_CACHE
        if need < tuning.STRONG_NEED or wanted <= free or price >= tuning.MEANING_GAIN:
            return 0
        matches, gain = self._ranking.demand(stable.window, [*stable.earlier.whole, *pinned], free, wanted)
        return min(wanted, 2 * matches) if gain > price else 0

    def _room_for_need(self, most: int, spare: int) -> int:
        """The tokens that the question may use if they are free: the more of `most`, the more it asks of the past."""
        need = self._ranking.need
        if need >= 1 and "recall" not in (self._inputs.options.shares or ()):
            return int(most * tuning.FULL_NEED_LIFT)
        return max(min(int(most * need), spare), min(most, tuning.LEAST_RECALL_ROOM))

    def _stable_tier(self, tiers: Tiers, constraints: Sequence[WindowConstraint], windows: Windows) -> _StableTier:
        """Place the window and the earlier lines so that recall's room stays free, unless lasting messages need it."""
        pages = self._pages
        # If masking results keeps all the talk, only results give way.
        keeps_all = self._windows.slack(constraints, masked=True) >= 0

        def window_beside(quotes: int) -> Window:
            aside = min(tiers.recall + quotes, tiers.spare)
            return windows.place(narrowed(constraints, aside), keep_all=keeps_all)

        window = window_beside(tiers.earlier)
        room = min(pages.room_wanted(window.start, tiers.earlier), tiers.spare - tiers.recall)
        room = max(room, pages.lasting_room(window.start, tiers.lasting))
        steps_room = 0
        if tiers.kept_steps:
            grid = max(int(self._inputs.budget * EARLIER_STEP_SHARE), 1)
            most = min(tiers.kept_steps + grid // 2, tiers.spare - tiers.recall - room)
            most -= most % grid
            steps_room = kept_steps_demand(self._inputs, window.start, max(most, 0))
        if room + steps_room != tiers.earlier:
            window = window_beside(room + steps_room)
        end = min([window.start, *window.partial])
        room = min(max(room, pages.lasting_room(end, tiers.lasting)), tiers.shared - window.cost)
        earlier = pages.place(end, room, tiers.lasting)
        steps_room = min(steps_room, tiers.shared - window.cost - earlier.cost)
        return _StableTier(window, earlier, choose_kept_steps(self._inputs, window, steps_room))

    @cached_property
    def _pages(self) -> EarlierPages:
        return EarlierPages(self._inputs)

    @cached_property
    def _ranking(self) -> Recall:
        from mosaic.compiler.history.recall import recall_for  # on first use, as it needs numpy

        return recall_for(self._inputs)

    @cached_property
    def _finer_windows(self) -> Windows:
        """A window that has only part of the room moves in smaller steps."""
        inputs = self._inputs
        return Windows(inputs.transcript, inputs.first, int(inputs.budget * GRADED_STEP_SHARE))
