"""How the older steps of a long tool loop give way: by their value, and not only by their age."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.step_notes import ChosenSteps, OlderSteps, StepNotes
from mosaic.compiler.loop.steps import LONGEST_REDUCED_CALL, Steps
from mosaic.compiler.loop.worth import tokens_with_call, worthiest_first
from mosaic.compiler.shorten import shortened, shortened_together
from mosaic.compiler.wire.repair import Entry, Unit
from mosaic.counting.meter import Meter

WORTHIEST_SHARE = 0.5  # of the room, for the worthiest results, whole, before recent steps have any
STEP_LINES_SHARE = 0.35  # of what those leave, for one line on each dropped step
MENTIONS_SHARE = 0.2  # of the room, for the identifiers of what is cut
LEAST_MENTIONS_ROOM = 250  # in a small room, identifiers say more than steps would

_GAP_TOKENS = 24  # to say that steps were dropped


class OlderStepsFitter:
    """Fits the steps before step `end` into a room.

    In order of value: the newest step, the identifiers of what is cut, the worthiest results, the recent steps with
    their bulk reduced, a line for each older one, and as many more whole results as there is room for.
    """

    def __init__(self, inputs: Inputs, end: int) -> None:
        self._inputs = inputs
        self._newest = end - 1
        self._steps = Steps.of(inputs.loop)
        self._forms: dict[int, Unit] = {}  # what is sent of each step that is kept
        self._lines: dict[int, str] = {}
        self._notes = StepNotes(inputs, end)
        self._free = 0
        self._mentions_room = 0
        self._unpaid_gaps = min(self._newest, 1)  # the runs of dropped steps whose notes must still fit in `_free`
        self._gap_tokens = _gap_note_tokens(inputs, end)
        self._has_room_for_gaps = False

    def fit(self, room: int, summary: str, summary_room: int) -> OlderSteps:
        """What is sent in `room`. `summary` stands for what is cut, and is given `summary_room` whatever its length."""
        self._free = room - summary_room
        spared = self._keep_newest()

        self._mentions_room = min(max(int(room * MENTIONS_SHARE), LEAST_MENTIONS_ROOM), max(self._free - spared, 0))
        self._free -= self._mentions_room

        ranked = worthiest_first(self._inputs.loop, 0, self._steps.start(self._newest))
        self._keep_whole(ranked, min(int(room * WORTHIEST_SHARE), self._free))
        self._free_unused_mentions_room()
        self._keep_recent()
        if self._unpaid_gaps:
            self._pay_for_gaps()
            self._keep_lines()

        self._free_unused_mentions_room()
        reduced = self._reduced_results(ranked)
        self._keep_whole(reduced, self._free)
        self._fill_with_part(reduced)
        return self._notes.added_to(self._chosen(), summary, self._mentions_room + max(self._free, 0))

    def _free_unused_mentions_room(self) -> None:
        """The more is kept, the fewer identifiers need listing."""
        needed = self._notes.mentions_cost(self._chosen(), self._mentions_room)
        self._free += self._mentions_room - needed
        self._mentions_room = needed

    def _chosen(self) -> ChosenSteps:
        return ChosenSteps(dict(sorted(self._forms.items())), self._lines, self._has_room_for_gaps)

    def _reduced_results(self, ranked: Sequence[int]) -> list[int]:
        """The results of the older steps that are kept but not whole: the `ranked` ones, and then the newest."""
        results: list[int] = []
        for step, form in self._forms.items():
            if step < self._newest and any(entry.cut for entry in form):
                results += range(self._inputs.loop.calls[step] + 1, self._steps.start(step + 1))
        places = {result: place for place, result in enumerate(ranked)}
        return sorted(results, key=lambda result: (places.get(result, len(places)), -result))

    def _keep_newest(self) -> int:
        """Keep the newest step, and give the tokens to spare for the others: all that they need, if that is little."""
        room = self._free
        most = int(room * tuning.OLDER_CALLS_SHARE)
        older = self._older_steps_demand(most)
        form = self._steps.whole(self._newest)
        if self._cost(form) > room - min(older, most // 2):
            form = fitted_step(form, room - min(older, most), self._inputs)
        self._forms[self._newest] = form
        self._free -= self._cost(form)
        return older if 0 < older < most else _GAP_TOKENS

    def _older_steps_demand(self, most: int) -> int:
        """The tokens of the older steps with their bulk reduced. They are counted only until they reach `most`."""
        tokens = 0
        for step in reversed(range(self._newest)):
            tokens += self._cost(self._reduced(step))
            if tokens >= most:
                break
        return tokens

    def _keep_whole(self, results: Sequence[int], room: int) -> None:
        """Keep each of these results whole with its call, or else only the call, while they fit in `room`."""
        loop = self._inputs.loop
        floor = self._free - room
        for result in results:
            step = self._step_of(result)
            call = loop.calls[step]
            left = self._free - floor
            may_fit = step in self._forms or tokens_with_call(loop, result) <= left
            if may_fit and self._keep(step, self._with_whole(step, [call, result]), left):
                continue
            if LONGEST_REDUCED_CALL < loop.totals[call + 1] - loop.totals[call] <= left:
                self._keep(step, self._with_whole(step, [call]), left)

    def _with_whole(self, step: int, entries: Sequence[int]) -> Unit:
        """The step as it is kept so far, or else reduced, but with these entries whole."""
        form = list(self._forms.get(step) or self._reduced(step))
        for entry in entries:
            form[entry - self._steps.start(step)] = self._inputs.loop.entries[entry]
        return form

    def _keep_recent(self) -> None:
        """Keep the latest steps with their bulk reduced. If not all fit, leave room for lines."""
        reduced = {}
        left = self._free
        for step in reversed(range(self._newest)):
            if left < 0:
                break
            if step not in self._forms:
                reduced[step] = self._reduced(step)
                left -= self._cost(reduced[step])
        lines_room = 0 if left >= 0 else int(self._free * STEP_LINES_SHARE)
        for step, form in reduced.items():
            if not self._keep(step, form, self._free - lines_room):
                break

    def _fill_with_part(self, results: Sequence[int]) -> None:
        """Give the room that no whole result fits in to the first of these results that is still shortened."""
        if self._free < tuning.WORTH_FILLING:
            return
        inputs = self._inputs
        for result in results:
            step = self._step_of(result)
            place = result - self._steps.start(step)
            form = list(self._forms[step])
            if form[place].cut:
                room = self._free + inputs.meter.message(form[place].message)
                form[place] = shortened(inputs.loop.entries[result], room, inputs.meter, inputs.query)
                self._keep(step, form, self._free)
                return

    def _keep_lines(self) -> None:
        """Give the newest of the dropped steps a line each."""
        for step in reversed(range(self._newest)):
            if step in self._forms:
                continue
            line = self._steps.line(step, self._inputs.query, shows_refs=self._inputs.shows_refs)
            tokens = self._inputs.count(line)
            if tokens > self._free:
                return
            self._lines[step] = line
            self._free -= tokens

    def _pay_for_gaps(self) -> None:
        """Set aside what it takes to tell of each run of dropped steps, and then the tags around its lines."""
        self._free -= self._unpaid_gaps * self._gap_tokens
        self._has_room_for_gaps = self._free >= 0
        self._free -= self._unpaid_gaps * (sum(map(self._inputs.count, wording.STEPS)) + 2)
        self._unpaid_gaps = 0

    def _step_of(self, result: int) -> int:
        return bisect_left(self._inputs.loop.calls, result) - 1

    def _reduced(self, step: int) -> Unit:
        return self._steps.reduced(step, self._inputs.query)

    def _keep(self, step: int, form: Unit, room: int) -> bool:
        """Keep the step in this form if what that adds fits in `room` and the gaps can be told of, and say if so."""
        tokens = self._cost(form) - self._cost(self._forms.get(step, []))
        gaps = self._unpaid_gaps + self._gaps_added_by(step)
        if tokens > min(room, self._free - gaps * self._gap_tokens):
            return False
        self._forms[step] = form
        self._free -= tokens
        self._unpaid_gaps = gaps
        return True

    def _gaps_added_by(self, step: int) -> int:
        """Keeping a step may split a run of dropped steps in two, shorten it, or close it."""
        if step in self._forms:
            return 0
        dropped_beside = [other for other in (step - 1, step + 1) if other >= 0 and other not in self._forms]
        return len(dropped_beside) - 1

    def _cost(self, form: Unit) -> int:
        return cost_of(form, self._inputs.meter)


def _gap_note_tokens(inputs: Inputs, steps: int) -> int:
    """The most that it takes to say that a run of a loop's so many steps was dropped."""
    large = 10 * steps  # as many digits as any figure in the note
    large_ref = max(large, inputs.loop.entries[0].ref)
    refs = (large_ref, large_ref) if inputs.shows_refs else None
    return inputs.count(wording.omitted_steps(large, refs)) + 2


def fitted_step(step: Unit, room: int, inputs: Inputs) -> Unit:
    """The step within `room`, or else as small as it gets. Notes from the user's side stay whole."""
    notes = [entry for entry in step if entry.message.role == "user"]
    others = [entry for entry in step if entry.message.role != "user"]
    short = iter(shortened_together(others, room - cost_of(notes, inputs.meter), inputs.meter, inputs.query))
    return [entry if entry.message.role == "user" else next(short) for entry in step]


def cost_of(entries: Sequence[Entry], meter: Meter) -> int:
    """The entries' tokens, with the filler that a note needs after the results before it."""
    tokens = sum([meter.message(entry.message) for entry in entries])
    if entries and entries[0].message.role == "user":
        tokens += meter.message(wording.NO_REPLY)
    return tokens
